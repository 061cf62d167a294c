package objects

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
)

// maxEventLength is the API server's limit on an event's text.
const maxEventLength = 1024

// conditionSetter lets Cluster API's conditions package work on one of Lathe's objects. The kinds do not have these
// methods themselves, because the patch helper would then write conditions before the rest of the status, and a
// machine would be Ready before it had addresses.
type conditionSetter struct {
	metav1.Object
	list *[]metav1.Condition
}

func (s conditionSetter) GetConditions() []metav1.Condition { return *s.list }

func (s conditionSetter) SetConditions(list []metav1.Condition) { *s.list = list }

// SetCondition puts a condition in an object's list, and reports whether its status or reason is new. A condition
// that is unset changes nothing.
func SetCondition(object metav1.Object, list *[]metav1.Condition, conditionType string, c condition.Condition) (changed bool) {
	if !c.IsSet() {
		return false
	}
	old := meta.FindStatusCondition(*list, conditionType)
	changed = old == nil || old.Status != c.Status || old.Reason != c.Reason
	conditions.Set(conditionSetter{Object: object, list: list},
		metav1.Condition{Type: conditionType, Status: c.Status, Reason: c.Reason, Message: c.Message})
	return changed
}

// SetReadyCondition is SetCondition for Ready. It also keeps status.since.
func SetReadyCondition(object metav1.Object, progress *infrav1.Progress, ready condition.Condition, now time.Time) (changed bool) {
	changed = SetCondition(object, &progress.Conditions, infrav1.ReadyCondition, ready)
	if changed {
		progress.Since = metav1.NewTime(now).Rfc3339Copy()
	}
	return changed
}

// SetPausedCondition sets the condition that Cluster API's contract asks for.
func SetPausedCondition(object metav1.Object, progress *infrav1.Progress, paused bool) {
	c := condition.Condition{Status: metav1.ConditionFalse, Reason: clusterv1.NotPausedReason}
	if paused {
		c = condition.Condition{Status: metav1.ConditionTrue, Reason: clusterv1.PausedReason}
	}
	SetCondition(object, &progress.Conditions, clusterv1.PausedCondition, c)
}

// RecordEvent makes an event of a condition that is true or a warning. Steps on the way show only in conditions.
func (e Env) RecordEvent(object client.Object, c condition.Condition) {
	e.RecordRelatedEvent(object, nil, c)
}

// RecordRelatedEvent is like RecordEvent, for an event that also concerns a second object.
func (e Env) RecordRelatedEvent(object client.Object, related runtime.Object, c condition.Condition) {
	message := condition.Clip(c.Message, maxEventLength)
	switch {
	case c.Warning:
		e.Events.Eventf(object, related, corev1.EventTypeWarning, c.Reason, "Reconcile", "%s", message)
	case c.IsTrue():
		e.Events.Eventf(object, related, corev1.EventTypeNormal, c.Reason, "Reconcile", "%s", message)
	}
}
