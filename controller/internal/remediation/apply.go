package remediation

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
)

// maxEventLength is the API server's limit on an event's text.
const maxEventLength = 1024

// apply patches the status, and then performs the action if it is due. The next reconcile decides on its result.
func (r *reconciler) apply(ctx context.Context, o *observed, d decision) (reconcile.Result, error) {
	updated := o.request.DeepCopy()
	objects.SetPausedCondition(updated, &updated.Status.Progress, o.isPaused())
	changed := objects.SetReadyCondition(updated, &updated.Status.Progress, d.ready, o.now)
	if err := r.env.Patch(ctx, o.request, updated); err != nil {
		return reconcile.Result{}, objects.IgnoreStale(err)
	}
	if changed {
		r.recordEvents(o, d.ready)
	}

	switch {
	case d.at.After(o.now):
		return r.env.RequeueAt(d.at), nil
	case d.action == "":
		return reconcile.Result{}, nil
	// An action is performed only on the version of the request that it was decided on.
	case !r.env.IsCurrent(ctx, o.request):
		return objects.Requeue(), nil
	case d.action == beginAttempt && util.IsControlPlaneMachine(o.machine):
		return r.takeTurn(ctx, o, d)
	default:
		return r.run(ctx, o, d), nil
	}
}

// recordEvents tells the Machine too, since the request is deleted with the cure.
func (r *reconciler) recordEvents(o *observed, c condition.Condition) {
	eventType := corev1.EventTypeNormal
	if c.Warning {
		eventType = corev1.EventTypeWarning
	}
	message := condition.Clip(c.Message, maxEventLength)
	r.env.Events.Eventf(o.request, nil, eventType, c.Reason, "Remediate", "%s", message)
	if o.machine != nil {
		r.env.Events.Eventf(o.machine, nil, eventType, c.Reason, "Remediate", "%s", message)
	}
}

// takeTurn begins an attempt on a control-plane machine. It reads the peers and decides once more under a lock, so that
// of two machines that were decided on together, the second sees the first's attempt.
func (r *reconciler) takeTurn(ctx context.Context, o *observed, d decision) (reconcile.Result, error) {
	r.turn.Lock()
	defer r.turn.Unlock()
	var err error
	o.peers, err = r.observePeers(ctx, o.machine)
	if err != nil {
		return reconcile.Result{}, err
	}
	if decide(o).action != beginAttempt {
		return objects.Requeue(), nil
	}
	return r.run(ctx, o, d), nil
}

func (r *reconciler) run(ctx context.Context, o *observed, d decision) reconcile.Result {
	job := objects.Job[string]{Object: client.ObjectKeyFromObject(o.request), Action: d.historyKey(), Inputs: o.inputs}
	if d.action == callPower {
		job.Queue = o.site.Queue(string(callPower))
	}
	return r.actions.Run(ctx, job, func() (*powerAnswer, error) {
		switch d.action {
		case callPower:
			return sites.Call(ctx, r.sites, o.site.Client.Machines.Power, d.power)
		case beginAttempt, recordAttempt:
			return nil, r.saveAttempt(ctx, o.request, d.attempt)
		case replace:
			return nil, r.handToOwner(ctx, o.machine, d.why)
		case deleteRequest:
			return nil, client.IgnoreNotFound(r.env.Client.Delete(ctx, o.request, client.Preconditions{UID: &o.request.UID}))
		default:
			return nil, fmt.Errorf("action %s cannot be performed", d.action)
		}
	})
}

func (r *reconciler) saveAttempt(ctx context.Context, request *infrav1.LatheRemediation, attempt *infrav1.RemediationAttempt) error {
	changed := request.DeepCopy()
	changed.Spec.Attempt = attempt
	return r.env.PatchIfUnchanged(ctx, request, changed)
}

// handToOwner sets the two conditions on which a MachineSet or a control plane replaces a Machine. It writes only to
// the version that was read, so that it never undoes a health check that has just passed.
func (r *reconciler) handToOwner(ctx context.Context, machine *clusterv1.Machine, why string) error {
	marked := machine.DeepCopy()
	conditions.Set(marked, metav1.Condition{
		Type:    clusterv1.MachineOwnerRemediatedCondition,
		Status:  metav1.ConditionFalse,
		Reason:  clusterv1.MachineOwnerRemediatedWaitingForRemediationReason,
		Message: "Waiting for remediation, because " + why,
	})
	// clusterctl move drops this condition, and a health check does not set it again while the request exists.
	if !conditions.IsFalse(marked, clusterv1.MachineHealthCheckSucceededCondition) {
		conditions.Set(marked, metav1.Condition{
			Type:    clusterv1.MachineHealthCheckSucceededCondition,
			Status:  metav1.ConditionFalse,
			Reason:  clusterv1.MachineHealthCheckUnhealthyMachineReason,
			Message: "Health check failed: the Machine has a LatheRemediation",
		})
	}
	err := r.env.Client.Status().Patch(ctx, marked, client.MergeFromWithOptions(machine, client.MergeFromWithOptimisticLock{}))
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return objects.ErrStale
	}
	return err
}
