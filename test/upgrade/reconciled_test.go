package upgrade

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// A controller that agrees with an object's status writes nothing, so nothing shows that it has looked. This file gives
// each object a harmless flaw while no controller runs, and waits for the next controller to correct it.

const staleMessage = "no controller has reconciled this since the test marked it"

var reconciledKinds = latheKinds("LatheCluster", "LatheMachine", "LatheClusterPlan", "LatheImportSource", "LatheImport")

// markStale replaces the message of each Ready condition in a namespace. A finished import's status is never written
// again, so that gets its finalizer back instead.
func (l *lab) markStale(namespace string) {
	for _, object := range l.list(namespace, reconciledKinds) {
		if isFinishedImport(&object) {
			l.patch(namespace, object.GetName(), &infrav1.LatheImport{}, "metadata: {finalizers: ["+infrav1.Finalizer+"]}")
			continue
		}
		index := slices.IndexFunc(l.conditions(&object), func(c metav1.Condition) bool { return c.Type == infrav1.ReadyCondition })
		if index < 0 {
			continue
		}
		change := fmt.Appendf(nil, `[{"op": "replace", "path": "/status/conditions/%d/message", "value": %q}]`, index, staleMessage)
		require.NoError(l, l.management.Client.Status().Patch(l.Context(), &object, client.RawPatch(types.JSONPatchType, change)))
	}
}

func isFinishedImport(object *unstructured.Unstructured) bool {
	finished, _, _ := unstructured.NestedBool(object.Object, "status", "finished")
	return finished
}

// isReconciled is true once a controller has corrected markStale's flaw, and knows how the object stands.
func (l *lab) isReconciled(object *unstructured.Unstructured) bool {
	if isFinishedImport(object) {
		return len(object.GetFinalizers()) == 0
	}
	ready := l.condition(object, infrav1.ReadyCondition)
	known := ready.Status == metav1.ConditionTrue || ready.Status == metav1.ConditionFalse
	return known && ready.Message != staleMessage
}

// isDone is true for a reconciled object that is ready. A machine must have joined its cluster too.
func (l *lab) isDone(object *unstructured.Unstructured) bool {
	if object.GetKind() == "LatheMachine" && l.condition(object, infrav1.BootstrappedCondition).Reason != "Confirmed" {
		return false
	}
	isReady := l.condition(object, infrav1.ReadyCondition).Status == metav1.ConditionTrue
	return isReady && object.GetDeletionTimestamp() == nil && l.isReconciled(object)
}

// awaitAll waits until each of Lathe's objects in a namespace passes a check, or has gone.
func (l *lab) awaitAll(namespace, what string, passes func(*unstructured.Unstructured) bool) {
	l.Helper()
	wait.For(l, "everything in namespace "+namespace+" to be "+what, func() string {
		var others []string
		for _, object := range l.list(namespace, reconciledKinds) {
			if !passes(&object) {
				ready := l.condition(&object, infrav1.ReadyCondition)
				others = append(others, fmt.Sprintf("\n%s: Ready is %s, %s: %s", describe(&object), ready.Status, ready.Reason, ready.Message))
			}
		}
		return strings.Join(others, "")
	})
}
