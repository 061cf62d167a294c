package machine

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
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

const (
	ownID             = "vsphere://1"
	stateProvisioning = lathev1.MachineState_MACHINE_STATE_PROVISIONING
)

// change alters what was observed. A test applies its changes in order to newObserved.
type change func(*observed)

// newObserved is a new machine with its owners, its bootstrap data and a site that works.
func newObserved() *observed {
	o := &observed{
		now:          now,
		object:       &infrav1.LatheMachine{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "a"}},
		machine:      &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Name: "a"}},
		cluster:      &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "c"}},
		latheCluster: &infrav1.LatheCluster{},
		site:         sites.Snapshot{Live: true, Client: &clients.Client{}},
		attempts:     map[action]backoff.Attempt[answer]{},
		newOwnerID:   "c/1",
		hasData:      true,
	}
	o.object.Spec.Blocks = infrav1.Blocks{"vsphere": json.RawMessage(`{"template": "ubuntu"}`)}
	o.machine.Spec.Bootstrap.DataSecretName = new("data")
	o.cluster.Spec.InfrastructureRef = clusterv1.ContractVersionedObjectReference{APIGroup: infrav1.GroupVersion.Group, Kind: "LatheCluster", Name: "c"}
	o.cluster.Status.Initialization.InfrastructureProvisioned = new(true)
	o.latheCluster.Spec.Site.Name = "lab"
	o.latheCluster.Spec.Binding = &infrav1.ClusterBinding{}
	return o
}

func bound(o *observed) {
	o.object.Finalizers = []string{infrav1.Finalizer}
	o.object.Spec.Binding = newBinding(o)
}

func created(o *observed) {
	bound(o)
	o.object.Spec.Binding.Handle = "handle"
}

func built(o *observed) {
	created(o)
	o.object.Spec.ProviderID = ownID
}

// up is a machine that is running with its data.
func up(o *observed) {
	built(o)
	o.object.Status.Initialization.Provisioned = new(true)
	event(vm(stateRunning, "RUNNING", bootstrapAt("SUCCEEDED", "DELIVERED")))(o)
}

func deleted(o *observed) { o.object.DeletionTimestamp = new(metav1.NewTime(now)) }

func noData(o *observed) {
	o.machine.Spec.Bootstrap.DataSecretName = nil
	o.hasData = false
}

func otherSite(o *observed) { o.object.Spec.Site = &infrav1.Site{Name: "other"} }

func outage(o *observed) {
	o.site.Live = false
	o.site.Outage = condition.FromHealth(&lathev1.SiteHealth{Reason: "SITE_UNREACHABLE"})
}

func annotated(key string) change {
	return func(o *observed) { metav1.SetMetaDataAnnotation(&o.object.ObjectMeta, key, "true") }
}

func node(providerID string) change {
	return func(o *observed) { o.node.byName = &corev1.Node{Spec: corev1.NodeSpec{ProviderID: providerID}} }
}

// vm is a report on the machine's own VM, which has its data and is on its way unless an option says otherwise.
func vm(state lathev1.MachineState, reason string, options ...func(*lathev1.Machine)) *lathev1.Machine {
	report := &lathev1.Machine{
		Ref:        &lathev1.Ref{Name: "a", Tenant: "team", Owner: "c/1"},
		State:      state,
		Reason:     reason,
		Severity:   lathev1.ReasonSeverity_REASON_SEVERITY_PROGRESS,
		ProviderId: ownID,
		ObservedAt: timestamppb.New(now.Add(-time.Second)),
	}
	bootstrapAt("IN_PROGRESS", reason)(report)
	for _, option := range options {
		option(report)
	}
	return report
}

func bootstrapAt(state, reason string) func(*lathev1.Machine) {
	return func(report *lathev1.Machine) {
		report.Bootstrap = &lathev1.BootstrapStatus{
			State:     lathev1.BootstrapState(lathev1.BootstrapState_value["BOOTSTRAP_STATE_"+state]),
			Reason:    reason,
			Confirmed: reason == "CONFIRMED",
		}
	}
}

func severity(name string) func(*lathev1.Machine) {
	return func(report *lathev1.Machine) {
		report.Severity = lathev1.ReasonSeverity(lathev1.ReasonSeverity_value["REASON_SEVERITY_"+name])
	}
}

func nextCall(call lathev1.Call, after time.Duration) func(*lathev1.Machine) {
	return func(report *lathev1.Machine) {
		report.Next = &lathev1.NextCall{Call: call, After: durationpb.New(after)}
	}
}

func providerID(id string) func(*lathev1.Machine) {
	return func(report *lathev1.Machine) { report.ProviderId = id }
}

func owner(id string) func(*lathev1.Machine) {
	return func(report *lathev1.Machine) { report.Ref.Owner = id }
}

func older(report *lathev1.Machine) { report.ObservedAt = timestamppb.New(now.Add(-time.Minute)) }

// event has the stream deliver a report a second ago.
func event(report *lathev1.Machine) change {
	return func(o *observed) {
		o.site.Report = sites.Report{Machine: report, Handle: "from-event", Received: now.Add(-time.Second)}
	}
}

// removed has the stream lose the VM just now.
func removed(o *observed) {
	o.site.Report = sites.Report{}
	o.site.RemovedAt = now
}

// attempted has an action end just now, for the first time.
func attempted(a action, result answer, err error) change {
	return func(o *observed) {
		o.attempts[a] = backoff.Attempt[answer]{Answer: result, Err: err, Started: now.Add(-time.Millisecond), Ended: now, Since: now}
	}
}

func answered(a action, report *lathev1.Machine) change { return attempted(a, answer{vm: report}, nil) }

func refused(a action, reason, severity string) change {
	info := &errdetails.ErrorInfo{Domain: "lathe.cluster.x-k8s.io", Reason: reason, Metadata: map[string]string{"severity": severity}}
	failure, err := status.New(codes.Unknown, "the worker's words").WithDetails(info)
	if err != nil {
		panic(err)
	}
	return attempted(a, answer{}, failure.Err())
}

// repeatedFor backdates the first of an action's attempts, and the event before them.
func repeatedFor(a action, d time.Duration) change {
	return func(o *observed) {
		attempt := o.attempts[a]
		attempt.Since = now.Add(-d)
		o.attempts[a] = attempt
		o.site.Report.Received = attempt.Since
	}
}

func later(d time.Duration) change { return func(o *observed) { o.now = o.now.Add(d) } }

// describeCondition reads as "False Reason", and is empty for a condition that is absent.
func describeCondition(object *infrav1.LatheMachine, conditionType string) string {
	found := meta.FindStatusCondition(object.Status.Conditions, conditionType)
	if found == nil {
		return ""
	}
	return fmt.Sprint(found.Status, " ", found.Reason)
}

// describeStep reads as "Create" if that is due, and else as "Create in 5s".
func describeStep(o *observed, next dueAction) string {
	words := []string{string(next.action)}
	if next.at.After(o.now) {
		words = append(words, "in", next.at.Sub(o.now).String())
	}
	return strings.Join(words, " ")
}
