package capi

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// badTime passes the API server's check of a date-time, and Go cannot parse it.
const badTime = "2026-01-01t00:00:00z"

var (
	planKind    = infrav1.GroupVersion.WithKind("LatheClusterPlan")
	machineKind = infrav1.GroupVersion.WithKind("LatheMachine")
)

// planWith has one worker group with more fields. Its site does not exist, so that nothing is built for it.
func planWith(name, groupFields string) string {
	return "{" + lathe + ", kind: LatheClusterPlan, metadata: {name: " + name + "}, spec: {site: {name: nowhere}, version: v1.34.3, images: {v1.34.3: {a: b}}, " +
		"controlPlane: {machine: {" + vsphereVM + "}}, workers: [{name: a, machine: {" + vsphereVM + "}, " + groupFields + "}]}}"
}

func taintedAt(time string) string {
	return `replicas: 1, taints: [{key: a, effect: NoExecute, timeAdded: "` + time + `"}]`
}

func (l *lab) dryRun(text string) error {
	return l.Create(l.Context(), must(manifest.Read([]byte(text)))[0], client.DryRunAll)
}

func TestWhatCannotBeDecodedIsRefused(t *testing.T) {
	t.Parallel()
	l := bareLab(t, shared)
	for _, time := range []string{badTime, "2026-01-01T00:00:00z", "2026-01-01T00:00:00x1Z", "2026-01-01T00:00:00+25:00", "2026-01-01T00:00:00Ztail"} {
		assert.ErrorContains(t, l.dryRun(planWith("a", taintedAt(time))), "spec.workers[0].taints[0].timeAdded", time)
	}
	for _, time := range []string{"2026-01-01T00:00:00Z", "2026-01-01T00:00:00,5-24:60"} {
		assert.NoError(t, l.dryRun(planWith("a", taintedAt(time))), time)
	}
	assert.ErrorContains(t, l.dryRun(planWith("a", "replicas: 1, taints: [{key: a, effect: NoExecute, timeAdded: []}]")), "spec.workers[0].taints[0].timeAdded")
	const lease = "spec: {made: {ciliumVersion: a, kubeVIPImage: a, kubeVIPLease: {durationSeconds: 2147483648, renewDeadlineSeconds: 2, retryPeriodSeconds: 1}}, "
	assert.ErrorContains(t, l.dryRun(strings.Replace(planWith("a", "replicas: 1"), "spec: {", lease, 1)), "spec.made.kubeVIPLease.durationSeconds")
}

func TestAStoredObjectThatCannotBeDecodedStopsNoOther(t *testing.T) {
	t.Parallel()
	home := newHome(t, "lathe-system")
	home.serveWebhooks()
	l := bareLab(t, home)
	l.configure(func(map[string]map[string]any) {})
	l.startWorker()
	l.startController()
	l.addCluster(onVSphere)
	l.addSiteSecret("login", vsphereCredentials())
	l.addMachine("$-bad", withData, "site: {secretName: login, "+vsphereEndpoint()+"}, "+vsphereVM)
	l.awaitRunning(1)
	vms := l.vms()

	// The running controller gets these in watch events.
	l.withoutSchema(planKind, func() error { return l.tryApply(planWith("bad", taintedAt(badTime))) })
	l.withoutMachineWebhook("$-bad", func() {
		l.withoutSchema(machineKind, func() error { return l.patchUntyped(machineKind, "$-bad", "spec: {binding: {notAfter: "+badTime+"}}") })
	})
	l.awaitUntyped(planKind, "bad", `Unknown Undecodable: .*spec\.workers\[0\]\.taints\[0\]\.timeAdded`)
	l.awaitUntyped(machineKind, "$-bad", `Unknown Undecodable: .*spec\.binding\.notAfter`)
	l.awaitWarning("LatheClusterPlan", "bad", `.*spec\.workers\[0\]\.taints\[0\]\.timeAdded`)

	// A new controller gets them as it starts, with one more that it must report under the shipped schema.
	l.controller.Stop(terminate)
	l.withoutSchema(planKind, func() error { return l.tryApply(planWith("old", taintedAt(badTime))) })
	l.await("the shipped schema", func() string { return wait.Unless(l.dryRun(planWith("a", taintedAt(badTime))) != nil, "none") })
	l.startController()
	l.controller.Await(l.expand("LatheMachine $-bad: Lathe leaves this object alone"))
	l.awaitUntyped(planKind, "old", "Unknown Undecodable")
	l.apply(planWith("good", "replicas: 1"))
	l.awaitUntyped(planKind, "good", "False InvalidSpec")
	l.addMachine("$-good", withData, vsphereVM)
	l.awaitReady("$-good", "True")

	// Releasing a Secret takes a list of its possible users from the API server.
	l.addSiteSecret("spare", vsphereCredentials())
	for _, secret := range []string{"login", "spare"} {
		l.addTemplate(secret, "site: {secretName: "+secret+", "+vsphereEndpoint()+"}, "+vsphereVM)
	}
	l.awaitFinalizers("spare", 1)
	remove[infrav1.LatheMachineTemplate](l, "login")
	remove[infrav1.LatheMachineTemplate](l, "spare")
	l.awaitFinalizers("spare", 0)
	assert.Len(t, find[corev1.Secret](l, "login").Finalizers, 1, "the undecodable machine still uses it")

	require.NoError(t, l.patchUntyped(machineKind, "$-bad", "spec: {binding: {notAfter: '2026-01-01T00:00:00Z'}}"))
	l.awaitReady("$-bad", "True")
	assert.Subset(t, l.vms(), vms, "the VM has been neither deleted nor replaced")
	correction := client.RawPatch(types.JSONPatchType, []byte(`[{"op": "remove", "path": "/spec/workers/0/taints/0/timeAdded"}]`))
	require.NoError(t, l.Patch(t.Context(), l.untyped(planKind, "old"), correction))
	l.awaitUntyped(planKind, "old", "False InvalidSpec")
	require.NoError(t, l.Delete(t.Context(), l.untyped(planKind, "bad")))
	awaitGone[infrav1.LatheClusterPlan](l, "bad")

	// Cluster API's own schema admits the value, and no webhook checks a status.
	setExpiry := func(time string) {
		machine := l.untyped(clusterv1.GroupVersion.WithKind("Machine"), "$-bad")
		require.NoError(t, l.Status().Patch(t.Context(), machine, l.mergePatch("status: {certificatesExpiryDate: '"+time+"'}")))
	}
	setExpiry(badTime)
	l.awaitWarning("Machine", "$-bad", `.*status\.certificatesExpiryDate`)
	l.restartController()
	l.apply(planWith("later", "replicas: 1"))
	l.awaitUntyped(planKind, "later", "False InvalidSpec")
	assert.Subset(t, l.vms(), vms)
	setExpiry("2036-01-01T00:00:00Z")
	l.deleteCluster()
}

func (l *lab) untyped(kind schema.GroupVersionKind, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	object.SetName(l.expand(name))
	return object
}

func (l *lab) patchUntyped(kind schema.GroupVersionKind, name, change string) error {
	return l.Patch(l.Context(), l.untyped(kind, name), l.mergePatch(change))
}

// awaitUntyped waits for the Ready condition of an object that the test cannot decode either.
func (l *lab) awaitUntyped(kind schema.GroupVersionKind, name, pattern string) {
	l.Helper()
	l.awaitMatch(name+"'s Ready", pattern, func() string {
		object := l.untyped(kind, name)
		require.NoError(l, l.Get(l.Context(), client.ObjectKeyFromObject(object), object))
		conditions, _, _ := unstructured.NestedSlice(object.Object, "status", "conditions")
		for _, each := range conditions {
			if fields := each.(map[string]any); fields["type"] == "Ready" {
				return fmt.Sprintf("%s %s: %s", fields["status"], fields["reason"], fields["message"])
			}
		}
		return "absent"
	})
}

func (l *lab) awaitWarning(kind, name, pattern string) {
	l.Helper()
	l.awaitMatch("an event on "+kind+" "+name, "Warning "+pattern, func() string {
		var list eventsv1.EventList
		require.NoError(l, l.List(l.Context(), &list))
		for _, event := range list.Items {
			if event.Regarding.Kind == kind && event.Regarding.Name == l.expand(name) && event.Reason == "Undecodable" {
				return event.Type + " " + event.Note
			}
		}
		return "absent"
	})
}

func (l *lab) awaitFinalizers(secret string, count int) {
	l.Helper()
	l.await(fmt.Sprint(count, " finalizers on Secret ", secret), func() string {
		finalizers := find[corev1.Secret](l, secret).Finalizers
		return wait.Unless(len(finalizers) == count, finalizers)
	})
}

// awaitSuccess repeats a request, since the API server takes a moment to use a changed CRD or webhook configuration.
func (l *lab) awaitSuccess(request func() error) {
	l.Helper()
	l.await("the request to succeed", func() string {
		err := request()
		return wait.Unless(err == nil, err)
	})
}

// withoutSchema makes a write while a CRD checks nothing, which stores what an earlier release's CRD admitted.
func (l *lab) withoutSchema(kind schema.GroupVersionKind, write func() error) {
	crd := &apiextensions.CustomResourceDefinition{}
	require.NoError(l, l.home.Client.Get(l.Context(), client.ObjectKey{Name: strings.ToLower(kind.Kind) + "s." + kind.Group}, crd))
	setSchema := func(next *apiextensions.JSONSchemaProps) {
		base := crd.DeepCopy()
		crd.Spec.Versions[0].Schema.OpenAPIV3Schema = next
		require.NoError(l, l.home.Client.Patch(l.Context(), crd, client.MergeFrom(base)))
	}
	shipped := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.DeepCopy()
	setSchema(&apiextensions.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)})
	l.awaitSuccess(write)
	setSchema(shipped)
}

// withoutMachineWebhook hides one LatheMachine from the validating webhook for a while.
func (l *lab) withoutMachineWebhook(name string, write func()) {
	// The operator leaves a configuration of a later revision alone.
	const change = `[{"op": "replace", "path": "/metadata/annotations/lathe.cluster.x-k8s.io~1revision", "value": "1000"},
		{"op": "replace", "path": "/webhooks/1/objectSelector", "value": {"matchExpressions": [{"key": "unchecked", "operator": "DoesNotExist"}]}}]`
	webhooks := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "lathe"}}
	require.NoError(l, l.home.Client.Patch(l.Context(), webhooks, client.RawPatch(types.JSONPatchType, []byte(change))))
	require.NoError(l, l.patchUntyped(machineKind, name, "metadata: {labels: {unchecked: 'true'}}"))
	write()
	require.NoError(l, l.patchUntyped(machineKind, name, "metadata: {labels: {unchecked: null}}"))
}

func TestReadyzWaitsForTheCaches(t *testing.T) {
	t.Parallel()
	l := bareLab(t, shared)
	start := func(kubeconfig string) (health string) {
		p := shared.pod("lathe-controller", nil)
		l.start(p, "--kubeconfig", kubeconfig, "--namespace", l.name)
		return "http://" + p.addresses["--health-listen"]
	}

	// The account of lathe-server may list nothing, so these caches never sync.
	forbidden := newProxy(shared.account("lathe-workers"), t.TempDir())
	t.Cleanup(forbidden.Close)
	stuck := start(forbidden.kubeconfig)
	var deployment appsv1.Deployment
	require.NoError(t, shared.Client.Get(t.Context(), client.ObjectKey{Namespace: shared.namespace, Name: "lathe-controller"}, &deployment))
	probe := deployment.Spec.Template.Spec.Containers[0].ReadinessProbe.HTTPGet.Path
	l.awaitMatch("the probe that keeps the webhooks in their Service", "200", func() string { return httpGet(stuck + probe) })
	assert.Regexp(t, `(?s)^500 .*\[-\]caches failed`, httpGet(stuck+"/readyz"))

	// These two share a Lease, so one of them stands by.
	for _, replica := range []string{start(l.requests.kubeconfig), start(l.requests.kubeconfig)} {
		l.awaitMatch("a replica's /readyz", "200", func() string { return httpGet(replica + "/readyz") })
	}
}

// httpGet returns the status code and the body, or the error.
func httpGet(url string) string {
	answer, err := http.Get(url) //nolint:gosec // The address is on loopback.
	if err != nil {
		return err.Error()
	}
	defer func() { _ = answer.Body.Close() }()
	return fmt.Sprintf("%d %s", answer.StatusCode, must(io.ReadAll(answer.Body)))
}
