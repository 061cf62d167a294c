package machine

import (
	"cmp"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// decideDelete repeats Delete until the VM is gone. It needs no object but the LatheMachine and its site's Secret.
func decideDelete(o *observed) decision {
	var d decision
	binding := o.object.Spec.Binding
	last := o.attempts[deleteVM]
	switch {
	case !controllerutil.ContainsFinalizer(o.object, infrav1.Finalizer):
		// Only other controllers' finalizers are left.
	case last.Answer.gone && len(last.Answer.copies) > 0:
		d.event = condition.CopiesLeft.Trouble("the machine is gone, and these copies of it are left alone: %s", strings.Join(last.Answer.copies, ", "))
		d.schedule(o, removeFinalizer, o.now)
	case binding == nil || last.Answer.gone:
		d.schedule(o, removeFinalizer, o.now)
	case objects.IsAnnotated(o.object, infrav1.AbandonAnnotation):
		d.event = abandoned(o.object)
		d.schedule(o, removeFinalizer, o.now)
	case isNotOwned(last.Err):
		d.event = condition.NotOwned.Trouble("the machine is left alone: %s", condition.FromError(last.Err).Message)
		d.schedule(o, removeFinalizer, o.now)
	case o.readErr != nil:
		return unreadable(o)
	case o.handle() == "" && isFromAfterDeletion(o.object, o.site.Report.Machine):
		d.event = condition.NotOwned.Trouble(
			"machine %s is left alone, since it was made after this object was deleted; see 'lathe machine orphans'", binding.Name)
		d.schedule(o, removeFinalizer, o.now)
	default:
		d.provisioned = cmp.Or(o.site.Outage, condition.Deleting.Waiting("asking the site to delete the machine"))
		if last.Answer.vm != nil {
			d.provisioned = condition.FromMachine(last.Answer.vm)
		}
		// Delete is tried during an outage too, since it may be only the watch that fails. Without a handle it removes
		// whichever VM has the name, so the stream must then have shown which that is.
		isSafe := o.handle() != "" || o.site.Live
		if o.site.Client != nil && isSafe {
			d.schedule(o, deleteVM, deleteDueAt(o))
		}
	}
	return d
}

// isFromAfterDeletion reports whether a VM has run, and is too young for any Create of a deleted object. That happens if
// the object comes back with a backup, and its name has been used again since. A Create that was refused has no
// not_after in the binding, but what it leaves never runs.
//
// The comparison has no margin for the site's settle time or the platform's clock. The object's own late VM may
// therefore be left, and is then an orphan. With a margin, a later VM that is in use could be deleted.
func isFromAfterDeletion(object *infrav1.LatheMachine, vm *lathev1.Machine) bool {
	created := vm.GetCreatedAt().AsTime()
	return hasBeenOn(vm) && created.After(object.DeletionTimestamp.Time) && created.After(object.Spec.Binding.NotAfter.Time)
}

func hasBeenOn(vm *lathev1.Machine) bool {
	return vm.GetState() == stateRunning || vm.GetState() == stateStopped
}

// deleteDueAt keeps the delay that the last Delete asked for. It is cut short if the stream has since shown the VM gone,
// or with a new reason that asks for no delay, as when its shutdown has ended.
func deleteDueAt(o *observed) time.Time {
	last := o.attempts[deleteVM]
	event := o.site.Report.Machine
	hasNewStep := o.site.Report.Received.After(last.Started) && clients.Newer(event, last.Answer.vm) &&
		event.GetReason() != last.Answer.vm.GetReason()
	isStepDue := hasNewStep && event.GetNext().GetAfter().AsDuration() == 0
	if isStepDue || o.site.RemovedAt.After(last.Started) {
		return o.now
	}
	return last.Ended.Add(last.Answer.vm.GetNext().GetAfter().AsDuration())
}

func abandoned(object *infrav1.LatheMachine) condition.Condition {
	const left = "machine %s of owner %s is left at its site, if it exists"
	binding := object.Spec.Binding
	claims := claimNames(object)
	if len(claims) == 0 {
		return condition.Abandoned.Trouble(left, binding.Name, binding.Owner)
	}
	return condition.Abandoned.Trouble(left+"; its IPAddressClaims stay, since it may still use the addresses: delete %s once it is gone",
		binding.Name, binding.Owner, strings.Join(claims, ", "))
}
