package machine

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

// apply patches the status, and then performs the next action if it is due. The status comes first, so that it is true
// while a call hangs. The next reconcile decides on the action's result.
func (r *reconciler) apply(ctx context.Context, o *observed, d decision) (reconcile.Result, error) {
	isStored, err := r.storeStatus(ctx, o, d)
	if err != nil {
		return reconcile.Result{}, objects.IgnoreStale(err)
	}

	switch {
	case !isStored, d.next.action == "":
		return reconcile.Result{}, nil
	case d.next.at.After(o.now):
		return r.RequeueAt(d.next.at), nil
	// An action is performed only on the version of the object that it was decided on. So if the status has just
	// changed, the action is left to the next reconcile.
	case !r.IsCurrent(ctx, o.object):
		return objects.Requeue(), nil
	}

	job := objects.Job[action]{Object: client.ObjectKeyFromObject(o.object), Action: d.next.action, Inputs: o.inputs, Queue: queueFor(o, d.next.action)}
	result := r.actions.Run(ctx, job, func() (answer, error) {
		answered, err := r.perform(ctx, o, d)
		answered.evacuationID = o.evacuationID()
		return answered, err
	})
	return result, nil
}

// The queues of status patches. They keep one namespace's burst from filling the API server, where all others would wait
// behind it. An action waits for its machine's status, so control-plane machines and deletions each have their own, as
// they do for calls. So do readiness and trouble, which then wait behind neither steps nor deletions.
const (
	controlPlanesQueue = "status: control planes"
	deletionsQueue     = "status: deletions"
	outcomesQueue      = "status: outcomes"
	stepsQueue         = "status: steps"
)

var statusQueues = []string{controlPlanesQueue, deletionsQueue, outcomesQueue, stepsQueue}

func statusQueueFor(o *observed, d decision) string {
	ready := d.ready()
	switch {
	case o.machine != nil && util.IsControlPlaneMachine(o.machine):
		return controlPlanesQueue
	case o.object.DeletionTimestamp != nil:
		return deletionsQueue
	case ready.IsTrue() || ready.Warning:
		return outcomesQueue
	default:
		return stepsQueue
	}
}

// storeStatus patches the status if it has changed. It returns false if the patch has to wait for its turn, which brings
// another reconcile.
func (r *reconciler) storeStatus(ctx context.Context, o *observed, d decision) (isStored bool, err error) {
	// Saving the binding raises the generation, which would outdate the patch at once. And the provider ID that is saved
	// with it, which readiness needs, would wait for the patch's turn.
	if d.onlySavesBinding() {
		return true, nil
	}
	changed, readyChanged := withStatus(o, d)
	key := client.ObjectKeyFromObject(o.object)
	if equality.Semantic.DeepEqual(o.object.Status, changed.Status) {
		return true, nil
	}

	queue := statusQueueFor(o, d)
	// A place that the machine kept in another queue would use up a turn there.
	for _, other := range statusQueues {
		if other != queue {
			r.sites.StopWaiting(key, other)
		}
	}
	release, ok := r.sites.TryAcquire(key, queue)
	if !ok {
		return false, nil
	}
	defer release()
	if err := r.Patch(ctx, o.object, changed); err != nil {
		return false, err
	}
	if readyChanged {
		r.RecordEvent(changed, d.ready())
	}
	return true, nil
}

// queueFor returns the queue of an action that leaves the management cluster, and so may hang. Deletes and
// control-plane machines never wait behind the creation of other machines.
func queueFor(o *observed, next action) string {
	switch next {
	case setNodeProviderID, drainNode, restoreNode:
		return "workload cluster " + client.ObjectKeyFromObject(o.cluster).String()
	case deleteVM:
		return o.site.Queue("urgent")
	case startVM, restartElsewhere, advancePower:
		return o.site.Queue("power")
	case createVM, getVM, deliverData, advanceBootstrap, confirmJoin:
		switch {
		// An SSH check of a guest that drops packets takes seconds.
		case next == advanceBootstrap && o.object.Spec.SSHCheck != nil:
			return o.site.Queue("check")
		case util.IsControlPlaneMachine(o.machine):
			return o.site.Queue("urgent")
		// A worker may keep a confirmation waiting while creates use the site's rate limit. One that has steps left to
		// take, such as joining a load balancer, does not wait.
		case next == confirmJoin && latestReport(o).Machine.GetNext() == nil:
			return o.site.Queue("confirm")
		case next == createVM:
			return o.site.Queue("create")
		default:
			return o.site.Queue("other")
		}
	default:
		return ""
	}
}

func (r *reconciler) perform(ctx context.Context, o *observed, d decision) (answer, error) {
	switch d.next.action {
	case createVM:
		return r.createVM(ctx, o)
	case getVM:
		return r.getVM(ctx, o)
	case deliverData, advanceBootstrap, confirmJoin:
		return r.bootstrapVM(ctx, o, d.next.action)
	case deleteVM:
		return r.deleteVM(ctx, o)
	case startVM, advancePower:
		return r.powerVM(ctx, o, d.next.action)
	case beginEvacuation:
		return r.beginEvacuation(ctx, o)
	case drainNode:
		return r.drainNode(ctx, o)
	case restartElsewhere:
		return r.restartElsewhere(ctx, o, d)
	case requestReplacement:
		return r.requestReplacement(ctx, o)
	case skipMachineDrain:
		return answer{}, r.skipMachineDrain(ctx, o.machine)
	case markEvacuated:
		return answer{}, r.markEvacuated(ctx, o)
	case restoreNode:
		return r.restoreNode(ctx, o)
	case endEvacuation:
		return answer{}, r.endEvacuation(ctx, o)
	case saveBinding:
		return answer{}, r.saveBinding(ctx, o, d)
	case claimAddresses:
		return answer{}, r.claimAddresses(ctx, o)
	case setNodeProviderID:
		return answer{}, r.setNodeProviderID(ctx, o)
	case promptNodeLookup:
		return answer{}, r.promptNodeLookup(ctx, o)
	case markForRemediation:
		return answer{}, r.markForRemediation(ctx, o.machine)
	case markForEvacuation:
		return answer{}, r.markForEvacuation(ctx, o.machine)
	case withdrawRemediation:
		return answer{}, r.withdrawRemediation(ctx, o.machine)
	case deleteOwnerMachine:
		return answer{}, client.IgnoreNotFound(r.Client.Delete(ctx, o.machine, client.Preconditions{UID: &o.machine.UID}))
	case removeFinalizer:
		return answer{}, r.finalize(ctx, o, d)
	default:
		return answer{}, fmt.Errorf("action %s cannot be performed", d.next.action)
	}
}

func (r *reconciler) saveBinding(ctx context.Context, o *observed, d decision) error {
	changed := o.object.DeepCopy()
	controllerutil.AddFinalizer(changed, infrav1.Finalizer)
	changed.Spec.Binding = d.binding.DeepCopy()
	changed.Spec.ProviderID = d.providerID
	if d.binding == nil {
		// The machine starts anew at another site, where it may be given other pools.
		if err := r.releaseClaims(ctx, o.object, d.abandons()); err != nil {
			return err
		}
		// The annotation was for the previous site. If it stayed, it would leak the VM at the new one.
		delete(changed.Annotations, infrav1.AbandonAnnotation)
	}
	if err := r.PatchIfUnchanged(ctx, o.object, changed); err != nil {
		return err
	}
	r.RecordEvent(changed, d.event)
	return nil
}

func (r *reconciler) markForRemediation(ctx context.Context, machine *clusterv1.Machine) error {
	marked := machine.DeepCopy()
	metav1.SetMetaDataAnnotation(&marked.ObjectMeta, clusterv1.RemediateMachineAnnotation, "")
	return r.Patch(ctx, machine, marked)
}

// finalize lets a deleted object go. Its addresses are freed, unless the VM is abandoned and may still use them.
func (r *reconciler) finalize(ctx context.Context, o *observed, d decision) error {
	if err := r.releaseClaims(ctx, o.object, d.abandons()); err != nil {
		return err
	}
	if err := r.RemoveFinalizer(ctx, o.object); err != nil {
		return err
	}
	r.RecordEvent(o.object, d.event)
	return nil
}
