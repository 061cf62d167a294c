package machine

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllertest"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// A worker may keep a confirmation waiting, which must not use up the calls that build or start machines.
func TestAWorkersConfirmationSharesNoQueueWithOtherCalls(t *testing.T) {
	o := observeWith(up)
	for _, other := range []action{createVM, getVM, deliverData, advanceBootstrap, deleteVM} {
		assert.NotEqual(t, queueFor(o, other), queueFor(o, confirmJoin), other)
	}

	joining := observeWith(up, event(vm(stateRunning, "RUNNING", nextCall(lathev1.Call_CALL_BOOTSTRAP, 0))))
	assert.Equal(t, queueFor(joining, advanceBootstrap), queueFor(joining, confirmJoin), "the call also takes the steps that are left")
}

func TestAControlPlanesConfirmationWaitsBehindNoWorkers(t *testing.T) {
	o := observeWith(up)
	o.machine.Labels = map[string]string{clusterv1.MachineControlPlaneLabel: ""}
	assert.Equal(t, queueFor(o, deleteVM), queueFor(o, confirmJoin))
}

func TestAConfirmationThatGivesWayIsNotShownAsAFailure(t *testing.T) {
	unasked := decide(observeWith(up, node(ownID)))
	gaveWay := decide(observeWith(up, node(ownID), refused(confirmJoin, "QUEUE_FULL", "PROGRESS")))
	assert.Equal(t, unasked.bootstrapped, gaveWay.bootstrapped)
	assert.Equal(t, confirmJoin, gaveWay.next.action)

	throttled := decide(observeWith(up, node(ownID), refused(confirmJoin, "BACKEND_THROTTLED", "UNKNOWN")))
	assert.Contains(t, throttled.bootstrapped.Message, "the last step failed")
}

func newReconciler(t *testing.T) *reconciler {
	kinds := runtime.NewScheme()
	require.NoError(t, infrav1.AddToScheme(kinds))
	api := fake.NewClientBuilder().WithScheme(kinds).WithStatusSubresource(&infrav1.LatheMachine{}).Build()
	r := &reconciler{Env: objects.Env{Client: api, Events: &events.FakeRecorder{}}, sites: &sites.Source{Limiter: &sites.Limiter{}}}
	require.NoError(t, r.sites.Start(t.Context(), &controllertest.Queue{TypedInterface: workqueue.NewTyped[reconcile.Request]()}))
	r.actions.Clock = clock.RealClock{}
	return r
}

// newBusyReconciler has no room for the status of another step in the namespace "team".
func newBusyReconciler(t *testing.T) *reconciler {
	r := newReconciler(t)
	for hasRoom := true; hasRoom; {
		_, hasRoom = r.sites.TryAcquire(client.ObjectKey{Namespace: "team", Name: "busy"}, stepsQueue)
	}
	return r
}

func TestABurstOfStepsHoldsUpNoProviderID(t *testing.T) {
	r := newBusyReconciler(t)
	o := observeWith(created, event(vm(stateRunning, "RUNNING")))
	require.NoError(t, r.Client.Create(t.Context(), o.object))
	_, err := r.apply(t.Context(), o, decide(o))
	require.NoError(t, err)
	require.NoError(t, r.Client.Get(t.Context(), client.ObjectKeyFromObject(o.object), o.object))
	assert.Equal(t, ownID, o.object.Spec.ProviderID)
}

func TestAFailureToSaveTheProviderIDIsShown(t *testing.T) {
	r := newReconciler(t)
	o := observeWith(created, event(vm(stateRunning, "RUNNING")), attempted(saveBinding, answer{}, errors.New("denied")))
	require.NoError(t, r.Client.Create(t.Context(), o.object))
	_, err := r.storeStatus(t.Context(), o, decide(o))
	require.NoError(t, err)
	require.NoError(t, r.Client.Get(t.Context(), client.ObjectKeyFromObject(o.object), o.object))
	ready := ptr.Deref(meta.FindStatusCondition(o.object.Status.Conditions, infrav1.ReadyCondition), metav1.Condition{})
	assert.Contains(t, ready.Message, "denied")
}

func TestABurstOfStepsHoldsUpNoOtherStatus(t *testing.T) {
	r := newBusyReconciler(t)
	api := r.Client
	// applied returns the reason of Ready that a reconcile has stored, if any.
	applied := func(namespace, name string, d decision) string {
		o := newObserved()
		o.object.Namespace, o.object.Name = namespace, name
		require.NoError(t, api.Create(t.Context(), o.object))
		_, err := r.apply(t.Context(), o, d)
		require.NoError(t, err)
		require.NoError(t, api.Get(t.Context(), client.ObjectKeyFromObject(o.object), o.object))
		return ptr.Deref(meta.FindStatusCondition(o.object.Status.Conditions, infrav1.ReadyCondition), metav1.Condition{}).Reason
	}

	step := decision{provisioned: condition.Creating.Waiting("soon")}
	assert.Empty(t, applied("team", "step", step))
	assert.Equal(t, "Creating", applied("other", "step", step))
	assert.Equal(t, "InvalidSpec", applied("team", "trouble", decision{provisioned: condition.InvalidSpec.Trouble("wrong")}))
	assert.Equal(t, "Ready", applied("team", "ready", decision{provisioned: condition.Ready.Good("on"), bootstrapped: condition.Ready.Good("on")}))
}

func TestWhichStatusesShareAQueue(t *testing.T) {
	controlPlane := func(o *observed) { o.machine.Labels = map[string]string{clusterv1.MachineControlPlaneLabel: ""} }
	noMachine := func(o *observed) { o.machine = nil }
	creating := decision{provisioned: condition.Creating.Waiting("soon")}
	deleting := decision{provisioned: condition.Deleting.Waiting("soon")}
	ready := decision{provisioned: condition.Ready.Good("on"), bootstrapped: condition.Ready.Good("on")}

	assert.Equal(t, stepsQueue, statusQueueFor(observeWith(), creating))
	assert.Equal(t, outcomesQueue, statusQueueFor(observeWith(), ready))
	assert.Equal(t, deletionsQueue, statusQueueFor(observeWith(deleted), deleting))
	assert.Equal(t, deletionsQueue, statusQueueFor(observeWith(deleted, noMachine), deleting))
	assert.Equal(t, controlPlanesQueue, statusQueueFor(observeWith(controlPlane), creating))
	assert.Equal(t, controlPlanesQueue, statusQueueFor(observeWith(controlPlane), ready))
}
