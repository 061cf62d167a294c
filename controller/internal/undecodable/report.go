package undecodable

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/events"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// reason is that of the condition and the event. docs/troubleshooting.md explains it.
const reason = "Undecodable"

// reporter tells the user which fields of an object of one kind cannot be decoded.
type reporter struct {
	kind        schema.GroupVersionKind
	watchFilter string
	client      client.Client
	live        client.Reader
	events      events.EventRecorder
}

// AddReporters registers a reporter for each of the kinds. A watchFilter that is not empty limits them to the objects
// with that value in Cluster API's watch label.
func AddReporters(mgr manager.Manager, watchFilter string, kinds ...client.Object) error {
	isOrWasPlaceholder := predicate.NewPredicateFuncs(func(object client.Object) bool { return isPlaceholder(object) })
	isOrWasPlaceholder.UpdateFunc = func(update event.UpdateEvent) bool {
		return isPlaceholder(update.ObjectOld) || isPlaceholder(update.ObjectNew)
	}
	for _, object := range kinds {
		kind, err := mgr.GetClient().GroupVersionKindFor(object)
		if err != nil {
			return err
		}
		r := reporter{
			kind:        kind,
			watchFilter: watchFilter,
			client:      mgr.GetClient(),
			live:        mgr.GetAPIReader(),
			events:      mgr.GetEventRecorder("lathe-controller"),
		}
		name := "undecodable-" + strings.ToLower(kind.Kind)
		if err := builder.ControllerManagedBy(mgr).Named(name).For(object, builder.WithPredicates(isOrWasPlaceholder)).Complete(r); err != nil {
			return fmt.Errorf("adding the controller %s: %w", name, err)
		}
	}
	return nil
}

// Reconcile works on the untyped object, so that its patch keeps the values that cannot be decoded.
func (r reporter) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	stored := &unstructured.Unstructured{}
	stored.SetGroupVersionKind(r.kind)
	if err := r.live.Get(ctx, request.NamespacedName, stored); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if r.watchFilter != "" && stored.GetLabels()[clusterv1.WatchLabel] != r.watchFilter {
		return reconcile.Result{}, nil
	}

	fields := removeBadValues(r.client.Scheme(), stored.DeepCopy())
	next := decide(stored, fields, time.Now())
	if next.warn {
		log.FromContext(ctx).Info("Leaving an object alone that cannot be decoded", "fields", fields)
		r.events.Eventf(stored, nil, corev1.EventTypeWarning, reason, "Decode", "%s", describe(fields))
	}
	if next.conditions == nil {
		return reconcile.Result{}, nil
	}
	changed := stored.DeepCopy()
	if err := unstructured.SetNestedSlice(changed.Object, next.conditions, "status", "conditions"); err != nil {
		return reconcile.Result{}, fmt.Errorf("setting the conditions: %w", err)
	}
	err := r.client.Status().Patch(ctx, changed, client.MergeFromWithOptions(stored, client.MergeFromWithOptimisticLock{}))
	return reconcile.Result{}, client.IgnoreNotFound(err)
}

// report is what to write about one object.
type report struct {
	// warn asks for a Warning event.
	warn bool
	// conditions replace the object's, unless they are nil.
	conditions []any
}

// decide says what to write about an object with these undecodable fields. The condition is Unknown, not False, so
// that a health check does not replace a healthy machine.
func decide(stored *unstructured.Unstructured, fields []string, now time.Time) report {
	conditionType := summaryCondition(stored)
	if conditionType == "" {
		return report{warn: len(fields) > 0}
	}
	others := []any{}
	var current map[string]any
	conditions, _, _ := unstructured.NestedSlice(stored.Object, "status", "conditions") // The schema makes it a list.
	for _, each := range conditions {
		condition, _ := each.(map[string]any)
		if condition["type"] == conditionType {
			current = condition
		} else {
			others = append(others, each)
		}
	}

	isReported := current["reason"] == reason
	switch {
	case len(fields) == 0 && isReported:
		// The object's own reconciler would overwrite the condition, but not while the object is paused.
		return report{conditions: others}
	case len(fields) == 0:
		return report{}
	case isReported && current["message"] == describe(fields):
		return report{}
	}
	unknown := map[string]any{
		"type":               conditionType,
		"status":             string(metav1.ConditionUnknown),
		"reason":             reason,
		"message":            describe(fields),
		"observedGeneration": stored.GetGeneration(),
		"lastTransitionTime": now.UTC().Format(time.RFC3339),
	}
	return report{warn: true, conditions: slices.Insert(others, 0, any(unknown))}
}

// summaryCondition returns the type of the condition that sums an object up, or "" if that is not Lathe's to change.
func summaryCondition(object *unstructured.Unstructured) string {
	// A finished import's Ready is the only record of how it ended, and nothing would write it again.
	isFinished, _, _ := unstructured.NestedBool(object.Object, "status", "finished")
	switch {
	case object.GroupVersionKind().GroupVersion() != infrav1.GroupVersion || isFinished:
		return ""
	case object.GetKind() == "LatheMachineTemplate":
		return infrav1.ValidCondition
	}
	return infrav1.ReadyCondition
}
