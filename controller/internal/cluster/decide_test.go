package cluster

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var now = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// change alters what was observed of a new cluster at a site that works.
type change func(*observed)

func given(changes ...change) *observed {
	o := &observed{
		now:      now,
		object:   &infrav1.LatheCluster{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "c"}},
		cluster:  &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "c", UID: "1"}},
		site:     sites.Snapshot{Live: true, Client: &clients.Client{}},
		attempts: map[action]backoff.Attempt[answer]{},
	}
	o.object.Spec.Site.Name = "lab"
	for _, apply := range changes {
		apply(o)
	}
	return o
}

func bound(o *observed) {
	o.object.Finalizers = []string{infrav1.Finalizer}
	o.object.Spec = wantedSpec(o)
}

func up(o *observed) {
	bound(o)
	o.object.Spec.Binding.Handle = "handle"
	o.object.Spec.ControlPlaneEndpoint = clusterv1.APIEndpoint{Host: "192.0.2.10", Port: 6443}
	o.object.Status.Initialization.Provisioned = new(true)
	o.object.Status.Conditions = []metav1.Condition{{Type: infrav1.ReadyCondition, Status: metav1.ConditionTrue}}
}

func hosted(o *observed) { o.object.Spec.WaitForEndpoint = true }

func deleted(o *observed) { o.object.DeletionTimestamp = new(metav1.NewTime(now)) }

func stuck(o *observed) { o.object.Status.Since = metav1.NewTime(now.Add(-time.Hour)) }

func otherSite(o *observed) { o.object.Spec.Site.Name = "other" }

func outage(o *observed) {
	o.site.Live = false
	o.site.Outage = condition.FromHealth(&lathev1.SiteHealth{Reason: "SITE_UNREACHABLE"})
}

func noSecret(o *observed) {
	o.siteErr = condition.BlockedError{Condition: condition.WaitingForSecret.Waiting("none")}
}

func annotated(key string) change {
	return func(o *observed) { o.object.Annotations = map[string]string{key: "true"} }
}

func attempted(a action, result answer, err error) change {
	return func(o *observed) {
		o.attempts[a] = backoff.Attempt[answer]{Answer: result, Err: err, Ended: now, Since: now}
	}
}

func answered(a action, state, reason string) change {
	report := &lathev1.Cluster{
		State:    lathev1.ClusterState(lathev1.ClusterState_value["CLUSTER_STATE_"+state]),
		Reason:   reason,
		Endpoint: &lathev1.Endpoint{Host: "192.0.2.10", Port: 6443},
	}
	return attempted(a, answer{cluster: report, retryAfter: 2 * time.Second}, nil)
}

func refused(a action, reason, severity string) change {
	info := &errdetails.ErrorInfo{Domain: "lathe.cluster.x-k8s.io", Reason: reason, Metadata: map[string]string{"severity": severity}}
	failure, err := status.New(codes.Unknown, "the worker's words").WithDetails(info)
	if err != nil {
		panic(err)
	}
	return attempted(a, answer{}, failure.Err())
}

func TestDecide(t *testing.T) {
	gone := attempted(deleteCluster, answer{gone: true}, nil)
	for _, test := range []struct {
		name     string
		observed *observed
		// An empty ready leaves the condition as it is.
		ready, next string
	}{
		{"no Cluster", given(func(o *observed) { o.cluster = nil }), "False WaitingForOwner", ""},
		{"paused", given(annotated(clusterv1.PausedAnnotation)), "", ""},
		{"no credentials", given(noSecret), "False WaitingForSecret", ""},
		{"connecting", given(func(o *observed) { o.site.Live = false }), "False Creating", ""},
		{"an outage", given(outage), "Unknown SiteUnreachable", ""},
		{"an invalid block", given(func(o *observed) { o.specErr = errors.New("bad") }), "False InvalidSpec", ""},
		{"the binding comes first", given(), "", "SaveSpec"},
		{"the binding is refused", given(attempted(saveSpec, answer{}, errors.New("no"))), "Unknown KubernetesError", "SaveSpec in 500ms"},
		{"the finalizer was removed", given(bound, func(o *observed) { o.object.Finalizers = nil }), "", "SaveSpec"},
		{"bound", given(bound), "False Creating", "Ensure"},
		{"refused", given(bound, refused(ensureCluster, "INVALID_SPEC", "TROUBLE")), "False InvalidSpec", "Ensure in 500ms"},
		{"queued", given(bound, refused(ensureCluster, "QUEUE_FULL", "PROGRESS")), "False QueueFull", "Ensure in 500ms"},
		{"its name is taken", given(bound, refused(ensureCluster, "NAME_TAKEN", "TROUBLE")), "", "SaveSpec"},
		{"under way", given(bound, answered(ensureCluster, "PROVISIONING", "BUILDING")), "False Building", "Ensure in 2s"},
		{"stuck", given(bound, answered(ensureCluster, "PROVISIONING", "BUILDING"), stuck), "False Building", "Ensure in 10s"},
		{"the endpoint is saved before Ready", given(bound, answered(ensureCluster, "READY", "READY")), "", "SaveSpec"},

		{"hosted", given(hosted), "False WaitingForControlPlaneEndpoint", ""},
		{"hosted, with only a port", given(hosted, func(o *observed) { o.object.Spec.ControlPlaneEndpoint.Port = 443 }), "False WaitingForControlPlaneEndpoint", ""},
		{"hosted, after an Ensure was refused", given(bound, hosted, refused(ensureCluster, "INVALID_SPEC", "TROUBLE")), "False WaitingForControlPlaneEndpoint", ""},
		{"hosted, without credentials", given(hosted, noSecret), "False WaitingForSecret", ""},
		{"hosted, with its endpoint", given(hosted, func(o *observed) { o.object.Spec.ControlPlaneEndpoint.Host = "a" }), "", "SaveSpec"},
		{"hosted, and deleted", given(hosted, deleted), "", ""},

		{"another site", given(bound, otherSite), "False ChangingSite", "Delete"},
		{"another site while the old one is away", given(bound, otherSite, outage), "Unknown SiteUnreachable", ""},
		{"another site, and the old one's Secret has gone", given(bound, otherSite, noSecret), "Unknown WaitingForSecret", ""},
		{"another site, and the old one is abandoned", given(bound, otherSite, outage, annotated(infrav1.AbandonAnnotation)), "", "SaveSpec"},
		{"another site once the old one is empty", given(bound, otherSite, gone), "", "SaveSpec"},

		{"ready", given(up, answered(ensureCluster, "READY", "READY")), "True Ready", "Get in 10m0s"},
		{"after an outage", given(up, answered(ensureCluster, "READY", "READY"), func(o *observed) { o.site.LiveSince = now }), "", "Get"},
		{"after a restart", given(up), "", "Get"},
		{"after an edit", given(up, func(o *observed) { o.object.Generation++ }), "", "Ensure"},
		{"another name for its site", given(up, otherSite), "", "SaveSpec"},
		{"a full queue", given(up, refused(getCluster, "QUEUE_FULL", "PROGRESS")), "", "Get in 500ms"},
		{"a full queue after an edit", given(up, refused(ensureCluster, "QUEUE_FULL", "PROGRESS")), "", "Ensure in 500ms"},
		{"an edit is refused", given(up, refused(ensureCluster, "SPEC_MISMATCH", "TROUBLE")), "False SpecMismatch", "Ensure in 500ms"},
		{"Get fails", given(up, refused(getCluster, "TIMED_OUT", "UNKNOWN")), "Unknown TimedOut", "Get in 500ms"},
		{"a part has gone", given(up, answered(getCluster, "PROVISIONING", "BUILDING")), "False Building", "Ensure in 2s"},
		{"all has gone", given(up, refused(getCluster, "CLUSTER_NOT_FOUND", "UNKNOWN")), "", "Ensure"},
		{"its credentials have gone", given(up, noSecret), "Unknown WaitingForSecret", ""},

		{"deleted while paused", given(up, deleted, annotated(clusterv1.PausedAnnotation)), "", ""},
		{"deleted before its machines", given(up, deleted, func(o *observed) { o.hasMachines = true }), "False WaitingForMachines", ""},
		{"deleted without credentials", given(up, deleted, noSecret), "False WaitingForSecret", ""},
		{"deleted", given(up, deleted), "False Deleting", "Delete"},
		{"deleted during an outage", given(up, deleted, outage), "Unknown SiteUnreachable", "Delete"},
		{"being removed", given(up, deleted, answered(deleteCluster, "DELETING", "REMOVING")), "False Removing", "Delete in 2s"},
		{"still in use", given(up, deleted, refused(deleteCluster, "CLUSTER_IN_USE", "TROUBLE")), "False ClusterInUse", "Delete in 500ms"},
		{"gone", given(up, deleted, gone), "", "RemoveFinalizer"},
		{"another's", given(up, deleted, refused(deleteCluster, "NOT_OWNED", "TROUBLE")), "", "RemoveFinalizer"},
		{"abandoned", given(up, deleted, annotated(infrav1.AbandonAnnotation)), "", "RemoveFinalizer"},
	} {
		t.Run(test.name, func(t *testing.T) {
			d := decide(test.observed)
			next := string(d.action)
			if d.at.After(now) {
				next += " in " + d.at.Sub(now).String()
			}
			assert.Equal(t, test.ready, strings.TrimSpace(fmt.Sprint(d.ready.Status, " ", d.ready.Reason)))
			assert.Equal(t, test.next, next)
		})
	}
}

func TestWhatIsSaved(t *testing.T) {
	endpoint := clusterv1.APIEndpoint{Host: "192.0.2.10", Port: 6443}
	assert.Equal(t, infrav1.Binding{Object: "c", Site: infrav1.Site{Name: "lab"}, Name: "c", Owner: "c/1"}, decide(given()).spec.Binding.Binding)

	made := decide(given(bound, answered(ensureCluster, "READY", "READY"))).spec
	assert.Equal(t, endpoint, made.ControlPlaneEndpoint)
	assert.NotNil(t, made.Binding.MadeEndpointPort)

	brought := decide(given(func(o *observed) { o.cluster.Spec.ControlPlaneEndpoint = endpoint })).spec
	assert.Equal(t, endpoint, brought.ControlPlaneEndpoint)
	assert.Nil(t, brought.Binding.MadeEndpointPort)

	renamed := decide(given(bound, refused(ensureCluster, "NOT_OWNED", "TROUBLE"))).spec
	assert.Regexp(t, "^c-[0-9a-f]{8}$", renamed.Binding.Name)

	assert.Nil(t, decide(given(bound, otherSite, attempted(deleteCluster, answer{gone: true}, nil))).spec.Binding)
}
