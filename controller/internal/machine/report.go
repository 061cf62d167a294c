package machine

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// Reports on a VM come from two places: the events of the Watch stream, and the answers to calls. Either can be ahead.

// answerLife is how long an answer is believed while the stream does not show the VM.
const answerLife = 30 * time.Second

// maxStreamLag is how long the stream may take to show what an answer has shown, before the answer is doubted.
const maxStreamLag = 10 * time.Second

// answer is the result of an action, which is mostly what a worker said to a call.
type answer struct {
	vm     *lathev1.Machine
	handle string
	// gone is Delete's word that nothing is left.
	gone bool
	// copies are the VMs with this one's marks that Delete has left alone.
	copies []string
	// power is what has become of the request that Power was given.
	power lathev1.PowerState

	// waitingFor says why an action that is repeated is not done yet.
	waitingFor string
	// evacuationID is the id of the evacuation that was under way, if any.
	evacuationID string
}

// latestReport returns the newest report on this object's VM. Its Machine is nil if there is none.
func latestReport(o *observed) sites.Report {
	event := o.site.Report
	call := lastCall(o)
	answered := sites.Report{Machine: call.Answer.vm, Handle: call.Answer.handle, Received: call.Ended}
	hasEvent := isOwnVM(o.object, event.Machine)
	hasAnswer := isOwnVM(o.object, answered.Machine)
	switch {
	// Of two reports from the same moment the answer wins, since only that says why an SSH check has not passed.
	case hasEvent && hasAnswer && !clients.Newer(event.Machine, answered.Machine):
		return answered
	case hasEvent:
		return event
	case hasAnswer && o.now.Sub(call.Ended) < answerLife:
		return answered
	default:
		return sites.Report{}
	}
}

// disagreesWithStream reports whether the stream shows the VM otherwise than a report does. Usually the stream lags. But
// an answer is dated by when its worker began to read, so it can pass for newer than an event that shows a later state,
// and then no event follows to correct it.
func disagreesWithStream(o *observed, report sites.Report) bool {
	streamed, vm := o.site.Report.Machine, report.Machine
	isSameAddress := func(a, b *lathev1.Address) bool { return proto.Equal(a, b) }
	return streamed.GetState() != vm.GetState() ||
		streamed.GetReason() != vm.GetReason() ||
		streamed.GetMustLeaveHost() != vm.GetMustLeaveHost() ||
		!slices.EqualFunc(streamed.GetAddresses(), vm.GetAddresses(), isSameAddress)
}

// lastCall returns the last call that found a VM of this name, or found that there is none. A call from before the
// stream saw a VM go, or be reverted, does not count.
func lastCall(o *observed) backoff.Attempt[answer] {
	var last backoff.Attempt[answer]
	for call, attempt := range o.attempts {
		foundAnotherTenants := call == getVM && isNotOwned(attempt.Err)
		isInformative := attempt.Answer.vm != nil || isNotFound(attempt.Err) || foundAnotherTenants
		isCurrent := attempt.Started.After(o.site.RemovedAt) && attempt.Started.After(o.site.RevertedAt)
		if isInformative && isCurrent && attempt.Ended.After(last.Ended) {
			last = attempt
		}
	}
	return last
}

// isConfirmedAbsent is true if a worker has asked the platform and found no VM, and no event has shown one since. A VM
// that is only missing from the stream is not absent.
func isConfirmedAbsent(o *observed) bool {
	call := lastCall(o)
	return isNotFound(call.Err) && !o.site.Report.Received.After(call.Started)
}

// isOwnVM reports whether vm is this object's VM, and not another of the same name. It is false for nil.
func isOwnVM(object *infrav1.LatheMachine, vm *lathev1.Machine) bool {
	binding := object.Spec.Binding
	if binding == nil || vm.GetRef().GetTenant() != object.Namespace || vm.GetRef().GetOwner() != binding.Owner {
		return false
	}
	return !hasOtherProviderID(object, vm)
}

// mayBeLaterVM reports whether the stream's VM may be a later one of this object's name, as after a restore from a backup.
// Usually the provider ID tells. Where that is only the name, as on KubeVirt, only a call with the saved handle can.
func mayBeLaterVM(o *observed) bool {
	event := o.site.Report
	isOnlyName := strings.HasSuffix(o.object.Spec.ProviderID, "://"+o.nameAtSite())
	answered := lastCall(o).Answer.vm
	isConfirmed := answered != nil && proto.Equal(answered.GetCreatedAt(), event.Machine.GetCreatedAt())
	return isOnlyName && event.Handle != o.handle() && !isConfirmed
}

func hasOtherProviderID(object *infrav1.LatheMachine, vm *lathev1.Machine) bool {
	saved, reported := object.Spec.ProviderID, vm.GetProviderId()
	return saved != "" && reported != "" && saved != reported
}

func isNotFound(err error) bool {
	return clients.Reason(err) == lathev1.ErrorReason_ERROR_REASON_MACHINE_NOT_FOUND
}

func isNotOwned(err error) bool {
	return clients.Reason(err) == lathev1.ErrorReason_ERROR_REASON_NOT_OWNED
}

// The states of a VM, under shorter names.
const (
	stateHeld     = lathev1.MachineState_MACHINE_STATE_HELD
	stateRunning  = lathev1.MachineState_MACHINE_STATE_RUNNING
	stateStopped  = lathev1.MachineState_MACHINE_STATE_STOPPED
	stateFailed   = lathev1.MachineState_MACHINE_STATE_FAILED
	stateDeleting = lathev1.MachineState_MACHINE_STATE_DELETING
)
