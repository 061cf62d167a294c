package machine

import (
	"crypto/sha256"
	"fmt"
	"time"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const (
	// poweredOff is a worker's reason for a VM that is off. One that is paused, or whose host is out of reach, has another.
	poweredOff = "POWERED_OFF"
	// powerMargin is how long after a power request's deadline the platform may still show its effects.
	powerMargin = time.Minute
)

// decidePower finishes anyone's power request, in case its caller or worker has died, and starts a VM that is off if
// its spec asks for that.
func decidePower(o *observed, d *decision, report sites.Report) {
	vm := report.Machine
	switch {
	case vm.GetNext().GetCall() == lathev1.Call_CALL_POWER:
		last := backoff.Later(o.attempts[advancePower].Ended, report.Received)
		pause := max(stepDelay, vm.GetNext().GetAfter().AsDuration())
		d.consider(o, advancePower, last.Add(pause))
	case shouldStart(o, vm):
		due := report.Received.Add(stepDelay)
		// A guest that keeps shutting down is started less and less often.
		if last := o.attempts[startVM]; last.Succeeded() {
			due = backoff.Later(due, backoff.Long.Next(last.Since, last.Ended))
		}
		d.addMessage("it will be started again, since spec.restartPolicy is " + string(infrav1.RestartUnlessStopped))
		d.consider(o, startVM, due)
	}
}

func shouldStart(o *observed, vm *lathev1.Machine) bool {
	if o.object.Spec.RestartPolicy != infrav1.RestartUnlessStopped || o.machine.DeletionTimestamp != nil {
		return false
	}
	isOff := vm.GetState() == stateStopped && vm.GetReason() == poweredOff
	return isOff && !isPowerInProgress(vm) && !isStoppedOnPurpose(vm)
}

func isPowerInProgress(vm *lathev1.Machine) bool {
	return vm.GetPower().GetState() == lathev1.PowerState_POWER_STATE_IN_PROGRESS
}

func isStoppedOnPurpose(vm *lathev1.Machine) bool {
	power := vm.GetPower()
	return power.GetAction() == lathev1.PowerAction_POWER_ACTION_STOP && power.GetState() != lathev1.PowerState_POWER_STATE_EXPIRED
}

// endOfPowerEffects returns the time until which a VM's last stop or reboot may explain what its platform shows. It
// is the zero time if there was none.
func endOfPowerEffects(vm *lathev1.Machine) time.Time {
	forceAt := vm.GetPower().GetForceAt()
	if forceAt == nil {
		return time.Time{}
	}
	return forceAt.AsTime().Add(powerMargin)
}

// powerRequest returns the parts of a Power call that say what to do. Each request holds only if the report shows the
// VM's last one, so the controller never undoes a stop that it has yet to see.
func powerRequest(o *observed, purpose action) *lathev1.PowerMachineRequest {
	last := latestReport(o).Machine.GetPower()
	request := &lathev1.PowerMachineRequest{AfterRequestId: new(last.GetRequestId())}
	switch purpose {
	case startVM:
		// An id that follows from the last one is the same on every retry, and new for the next start.
		digest := sha256.Sum256([]byte(last.GetRequestId()))
		request.Action = lathev1.PowerAction_POWER_ACTION_START
		request.RequestId = fmt.Sprintf("restart-policy-%x", digest[:12])
	case restartElsewhere:
		request.Action = lathev1.PowerAction_POWER_ACTION_REBOOT
		request.RequestId = o.evacuation.RequestID
		request.LeaveHost = true
	default:
		request.Action = last.GetAction()
		request.RequestId = last.GetRequestId()
	}
	return request
}
