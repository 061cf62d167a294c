package objects

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
)

// maxNote is the API server's limit on an event's text.
const maxNote = 1024

// Set puts a verdict in a condition, and reports whether its status or reason is new.
func Set(object client.Object, conditions *[]metav1.Condition, kind string, v condition.Condition) (turned bool) {
	if !v.IsSet() {
		return false
	}
	old := meta.FindStatusCondition(*conditions, kind)
	turned = old == nil || old.Status != v.Status || old.Reason != v.Reason
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: kind, Status: v.Status, Reason: v.Reason, Message: v.Message, ObservedGeneration: object.GetGeneration(),
	})
	return turned
}

// SetReady also keeps the time of the present step, and the Paused condition.
func SetReady(object client.Object, progress *infrav1.Progress, v condition.Condition, paused bool) (turned bool) {
	pause := condition.Condition{Status: metav1.ConditionFalse, Reason: clusterv1.NotPausedReason}
	if paused {
		pause = condition.Condition{Status: metav1.ConditionTrue, Reason: clusterv1.PausedReason}
	}
	Set(object, &progress.Conditions, clusterv1.PausedCondition, pause)
	if turned = Set(object, &progress.Conditions, infrav1.ReadyCondition, v); turned {
		progress.Since = metav1.Now().Rfc3339Copy()
	}
	return turned
}

// SaveReady sets Ready among the object's conditions, writes the status, and announces a turn.
func (e *Edit[T]) SaveReady(ctx context.Context, conditions *[]metav1.Condition, ready condition.Condition) error {
	return e.SaveTurn(ctx, Set(e.Object, conditions, infrav1.ReadyCondition, ready), ready)
}

// SaveTurn writes the status, and then announces a verdict that is new.
func (e *Edit[T]) SaveTurn(ctx context.Context, turned bool, v condition.Condition) error {
	err := e.SaveStatus(ctx)
	if err == nil && turned {
		e.Announce(e.Object, v)
	}
	return err
}

// Announce makes an event of good or bad news. Steps on the way show only in conditions.
func (e Env) Announce(object client.Object, v condition.Condition) {
	kind := corev1.EventTypeNormal
	if v.Warning {
		kind = corev1.EventTypeWarning
	}
	if v.Warning || v.IsTrue() {
		e.Events.Eventf(object, nil, kind, v.Reason, "Reconcile", "%s", condition.Clip(v.Message, maxNote))
	}
}
