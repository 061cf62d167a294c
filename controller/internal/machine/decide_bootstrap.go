package machine

import (
	"time"

	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// stepDelay is how long a step of the build, such as cloning or starting, is left to the worker, which goes on by
// itself after it has answered. The controller's Bootstrap is the safety net for a worker that was stopped.
const stepDelay = 3 * time.Second

// decideBootstrap calls Bootstrap to deliver the data, to confirm the join, or for a step that no worker is taking.
func decideBootstrap(o *observed, d *decision, report sites.Report) {
	vm := report.Machine
	hasStepsLeft := vm.GetNext().GetCall() == lathev1.Call_CALL_BOOTSTRAP
	isUnconfirmed := vm.GetState() == stateRunning && !vm.GetBootstrap().GetConfirmed()
	switch {
	case lacksData(vm) && o.hasData:
		d.schedule(o, deliverData, firstDueAt(o, deliverData, report))
	case lacksData(vm):
		if hasStepsLeft && vm.GetState() != stateHeld {
			d.schedule(o, advanceBootstrap, repeatDueAt(o, advanceBootstrap, report))
		}
		waitForData(o, d)
	// The confirmation makes the worker erase the bootstrap data, unless the spec has keepBootstrapData.
	case isUnconfirmed && hasJoined(o):
		d.schedule(o, confirmJoin, firstDueAt(o, confirmJoin, report))
	case hasStepsLeft:
		d.schedule(o, advanceBootstrap, repeatDueAt(o, advanceBootstrap, report))
	}
}

// firstDueAt makes the first call at once. A call that has succeeded, and had no effect, is repeated like any other.
func firstDueAt(o *observed, call action, report sites.Report) time.Time {
	if o.attempts[call].Succeeded() {
		return repeatDueAt(o, call, report)
	}
	return o.now
}

// repeatDueAt returns when to call Bootstrap for a VM that has not moved on. The calls back off until the next event.
func repeatDueAt(o *observed, call action, report sites.Report) time.Time {
	attempt := o.attempts[call]
	last := backoff.Later(attempt.Ended, report.Received)
	pause := max(stepDelay, report.Machine.GetNext().GetAfter().AsDuration())
	// Each call runs the SSH check once, and no event would bring its result, so those calls keep the worker's pace.
	isChecking := o.object.Spec.SSHCheck != nil && report.Machine.GetState() == stateRunning
	if isChecking || !attempt.Succeeded() {
		return last.Add(pause)
	}
	// Only an event of the stream restarts the back-off, since each of these calls brings a new answer.
	stepBegan := backoff.Later(attempt.Since, o.site.Report.Received)
	return backoff.Later(last.Add(pause), backoff.Short.Next(stepBegan, last))
}
