package remediation

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// settleTime is how long a Node has to report after its site has come back, since the outage may have cut it off too.
const settleTime = time.Minute

// refusals are the errors of Power that no repeat would get past. Any other is waited out.
var refusals = []lathev1.ErrorReason{
	lathev1.ErrorReason_ERROR_REASON_POWER_REFUSED,
	lathev1.ErrorReason_ERROR_REASON_BACKEND_FORBIDDEN,
	lathev1.ErrorReason_ERROR_REASON_MACHINE_NOT_FOUND,
	lathev1.ErrorReason_ERROR_REASON_MACHINE_DELETING,
	lathev1.ErrorReason_ERROR_REASON_NOT_OWNED,
}

// decideBegin stores the next attempt, or asks for a replacement if none is left.
func decideBegin(o *observed, vm *lathev1.Machine) decision {
	next := nextAttempt(o.request, vm)
	isUsedUp := next.Number > retryLimit(o.request)
	// Starting a machine that is off harms nothing, and may be what brings the workload cluster back.
	if next.Action == infrav1.RemediationActionStart && !isUsedUp {
		return decision{ready: describeAttempt(o, next), action: beginAttempt, attempt: next}
	}
	if unseen := nodeUnseen(o); unseen.IsSet() {
		return decision{ready: unseen}
	}
	if isUsedUp {
		return decideReplace(o, fmt.Sprintf("it is still unhealthy after attempt %d of %d", next.Number-1, retryLimit(o.request)))
	}
	if held, isHeld := holdForControlPlane(o); isHeld {
		return held
	}
	return decision{ready: describeAttempt(o, next), action: beginAttempt, attempt: next}
}

func nextAttempt(request *infrav1.LatheRemediation, vm *lathev1.Machine) *infrav1.RemediationAttempt {
	var last infrav1.RemediationAttempt
	if request.Spec.Attempt != nil {
		last = *request.Spec.Attempt
	}
	next := &infrav1.RemediationAttempt{Number: last.Number + 1, Action: infrav1.RemediationActionReboot}
	// An outage can make an attempt expire, so that is repeated. Only once, since a platform without room can too.
	if last.Outcome == infrav1.RemediationOutcomeExpired && last.Action != infrav1.RemediationActionExternal && !last.Repeat {
		next.Number = last.Number
		next.Repeat = true
	}
	next.RequestID = fmt.Sprintf("remediation-%s-%d", request.UID, next.Number)
	if next.Repeat {
		next.RequestID += "-again"
	}

	switch {
	case isOff(vm):
		next.Action = infrav1.RemediationActionStart
	case last.Outcome == infrav1.RemediationOutcomeUnconfirmed:
		next.Action = infrav1.RemediationActionForcedReboot
	}
	return next
}

// recordExternal waits for someone else's start or reboot like one of ours, so that a booting machine is left alone.
func recordExternal(o *observed, power *lathev1.PowerStatus) decision {
	attempt := &infrav1.RemediationAttempt{RequestID: power.GetRequestId(), Action: infrav1.RemediationActionExternal}
	if last := o.request.Spec.Attempt; last != nil {
		attempt.Number = last.Number
	}
	return decision{ready: describeAttempt(o, attempt), action: recordAttempt, attempt: attempt}
}

// decideUnfinished calls Power until the stored attempt has ended.
func decideUnfinished(o *observed, vm *lathev1.Machine) decision {
	attempt := o.request.Spec.Attempt
	call := o.history[powerKey(attempt.RequestID)]
	status := call.Answer.GetPower()
	if vm.GetPower().GetRequestId() == attempt.RequestID && (status == nil || isInProgress(status)) {
		status = vm.GetPower()
	}
	isExternal := attempt.Action == infrav1.RemediationActionExternal

	switch {
	case isExternal && isInProgress(status):
		return decision{ready: describeAttempt(o, attempt)}
	case isExternal, status != nil && !isInProgress(status):
		return finish(o, outcomeOf(status), "")
	case slices.Contains(refusals, clients.Reason(call.Err)):
		return finish(o, infrav1.RemediationOutcomeRefused, condition.FromError(call.Err).Message)
	}

	request := powerRequest(o, attempt)
	if status == nil {
		// The machine does not have the request yet, and much can have changed since the attempt was stored.
		request.AfterRequestId = new(vm.GetPower().GetRequestId())
		interrupts := attempt.Action != infrav1.RemediationActionStart && !isOff(vm)
		if held, isHeld := holdForControlPlane(o); isHeld && interrupts {
			return held
		}
	}
	return decision{ready: describeAttempt(o, attempt), action: callPower, power: request}
}

func powerRequest(o *observed, attempt *infrav1.RemediationAttempt) *lathev1.PowerMachineRequest {
	binding := o.latheMachine.Spec.Binding
	request := &lathev1.PowerMachineRequest{
		Ref:        o.site.Ref(binding),
		InlineSite: o.site.Inline,
		Handle:     binding.Handle,
		RequestId:  attempt.RequestID,
		Action:     lathev1.PowerAction_POWER_ACTION_REBOOT,
		Force:      attempt.Action == infrav1.RemediationActionForcedReboot,
	}
	if attempt.Action == infrav1.RemediationActionStart {
		request.Action = lathev1.PowerAction_POWER_ACTION_START
	}
	return request
}

// outcomeOf counts a superseded request as done, since a later one has acted in its place.
func outcomeOf(status *lathev1.PowerStatus) infrav1.RemediationOutcome {
	switch status.GetState() {
	case lathev1.PowerState_POWER_STATE_UNCONFIRMED:
		return infrav1.RemediationOutcomeUnconfirmed
	case lathev1.PowerState_POWER_STATE_EXPIRED:
		return infrav1.RemediationOutcomeExpired
	default:
		return infrav1.RemediationOutcomeDone
	}
}

func finish(o *observed, outcome infrav1.RemediationOutcome, refusal string) decision {
	finished := o.request.Spec.Attempt.DeepCopy()
	finished.Outcome = outcome
	finished.Finished = metav1.NewTime(o.now).Rfc3339Copy()
	finished.Refusal = refusal
	return decision{action: recordAttempt, attempt: finished}
}

// decideFinished gives the Machine time to pass its health check, which would end the request.
func decideFinished(o *observed, vm *lathev1.Machine) decision {
	attempt := o.request.Spec.Attempt
	if attempt.Outcome == infrav1.RemediationOutcomeRefused {
		return decideReplace(o, "it cannot be rebooted: "+attempt.Refusal)
	}
	deadline := attempt.Finished.Add(timeout(o.request))
	if o.now.Before(deadline) {
		const format = "%s has ended as %s; the Machine has until %s to pass its health check"
		waiting := condition.WaitingForHealth.Waiting(format, nameAttempt(o, attempt), attempt.Outcome, deadline.UTC().Format(time.RFC3339))
		return decision{ready: waiting, at: deadline}
	}

	return onceSettled(o, decideBegin(o, vm))
}

// decideFirst begins at once, unless the request has lost its cause or has waited through an outage.
func decideFirst(o *observed, vm *lathev1.Machine) decision {
	if waiting, isWaiting := awaitCheckAfterWithdrawal(o); isWaiting {
		return waiting
	}
	stored := o.storedReady()
	if stored.Status == metav1.ConditionUnknown || stored.Reason == string(condition.WaitingForHealth) {
		return onceSettled(o, decideBegin(o, vm))
	}
	return decideBegin(o, vm)
}

// awaitCheckAfterWithdrawal is for a request that was made for a remediate-machine annotation which is now gone, as when
// a host's drain is cancelled. The health check takes some seconds to delete the request of a healthy Machine. It never
// updates the condition of one that is unhealthy for another reason, so the wait ends after one timeout.
func awaitCheckAfterWithdrawal(o *observed) (d decision, isWaiting bool) {
	check := meta.FindStatusCondition(o.machine.Status.Conditions, clusterv1.MachineHealthCheckSucceededCondition)
	if check == nil || check.Reason != clusterv1.MachineHealthCheckHasRemediateAnnotationReason {
		return decision{}, false
	}
	since := o.now
	switch condition.Reason(o.storedReady().Reason) {
	case condition.WaitingForHealth:
		since = o.request.Status.Since.Time
	// These come only after the wait.
	case condition.Rebooting, condition.WaitingForTurn, condition.WaitingForQuorum:
		return decision{}, false
	default:
	}
	deadline := since.Add(timeout(o.request))
	waiting := condition.WaitingForHealth.Waiting("the annotation %s has been removed, so the health check may yet pass", clusterv1.RemediateMachineAnnotation)
	return decision{ready: waiting, at: deadline}, o.now.Before(deadline)
}

// onceSettled puts an action off while the health check may be about to pass: just after the site has been reached,
// and just after the Node has turned Ready.
func onceSettled(o *observed, d decision) decision {
	since := o.site.LiveSince
	node := meta.FindStatusCondition(o.machine.Status.Conditions, clusterv1.MachineNodeReadyCondition)
	if node != nil && node.Status == metav1.ConditionTrue {
		since = backoff.Later(since, node.LastTransitionTime.Time)
	}
	settled := since.Add(min(settleTime, timeout(o.request)))
	if d.action == "" || !o.now.Before(settled) {
		return d
	}
	return decision{ready: condition.WaitingForHealth.Waiting("the site or the Node has only just come back, so the health check may yet pass"), at: settled}
}

func describeAttempt(o *observed, attempt *infrav1.RemediationAttempt) condition.Condition {
	var doing string
	switch attempt.Action {
	case infrav1.RemediationActionExternal:
		doing = "the machine is being started or rebooted"
	case infrav1.RemediationActionStart:
		doing = "starting the machine, which is off"
	case infrav1.RemediationActionForcedReboot:
		doing = "rebooting the machine by force, since the last reboot could not be confirmed"
	default:
		doing = "rebooting the machine, which fails its health check"
	}
	return condition.Rebooting.Waiting("%s: %s", nameAttempt(o, attempt), doing)
}

func nameAttempt(o *observed, attempt *infrav1.RemediationAttempt) string {
	if attempt.Action == infrav1.RemediationActionExternal {
		return "someone else's request " + attempt.RequestID
	}
	return fmt.Sprintf("attempt %d of %d", attempt.Number, retryLimit(o.request))
}
