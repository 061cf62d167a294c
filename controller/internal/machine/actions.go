package machine

import (
	"time"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// action is something that a reconcile does besides patching the status. Logs show its value.
type action string

const (
	// These call a worker.
	createVM         action = "Create"
	getVM            action = "Get"
	deliverData      action = "DeliverData"
	advanceBootstrap action = "AdvanceBootstrap"
	confirmJoin      action = "ConfirmJoin"
	deleteVM         action = "Delete"
	startVM          action = "Start"
	restartElsewhere action = "RestartElsewhere"
	advancePower     action = "AdvancePower"

	// These write to Kubernetes.
	saveBinding         action = "SaveBinding"
	claimAddresses      action = "ClaimAddresses"
	setNodeProviderID   action = "SetNodeProviderID"
	promptNodeLookup    action = "PromptNodeLookup"
	markForRemediation  action = "MarkForRemediation"
	markForEvacuation   action = "MarkForEvacuation"
	withdrawRemediation action = "WithdrawRemediation"
	deleteOwnerMachine  action = "DeleteOwnerMachine"
	removeFinalizer     action = "RemoveFinalizer"
	beginEvacuation     action = "BeginEvacuation"
	drainNode           action = "DrainNode"
	requestReplacement  action = "RequestReplacement"
	skipMachineDrain    action = "SkipMachineDrain"
	markEvacuated       action = "MarkEvacuated"
	restoreNode         action = "RestoreNode"
	endEvacuation       action = "EndEvacuation"

	// recheck only reconciles again, for something that no watch covers.
	recheck action = "Recheck"
)

const (
	// minPause follows every action before it is repeated, so that none can spin.
	minPause = 100 * time.Millisecond
	// recheckInterval is the time between two rechecks.
	recheckInterval = 5 * time.Second
)

// dueAction is an action and the time from which it is due. The zero value means that there is nothing to do.
type dueAction struct {
	action action
	at     time.Time
}

// decision is what the status should say, and what to do next.
type decision struct {
	// A condition that is unset stays as it is.
	provisioned, bootstrapped condition.Condition
	// vm is the report that the conditions come from, if there is one.
	vm      *lathev1.Machine
	failure *infrav1.Failure

	next dueAction
	// binding and providerID are what saveBinding stores. A nil binding is removed.
	binding    *infrav1.Binding
	providerID string
	// event is the Kubernetes Event that follows the action.
	event condition.Condition
}

// abandons is true if the machine leaves its site without a Delete, as the user has asked with an annotation.
func (d *decision) abandons() bool { return d.event.Reason == string(condition.Abandoned) }

// onlySavesBinding is true if the decision is to save the binding, and has no condition to show meanwhile.
func (d *decision) onlySavesBinding() bool {
	return d.next.action == saveBinding && !d.provisioned.IsSet() && !d.bootstrapped.IsSet()
}

// schedule makes an action the next one, no earlier than notBefore and than its back-off allows. If its last attempt
// failed, that error replaces a condition that was set before the call, until an attempt succeeds.
func (d *decision) schedule(o *observed, next action, notBefore time.Time) {
	last := o.attempts[next]
	d.next = dueAction{action: next, at: backoff.Later(notBefore, last.Next(minPause))}
	// A worker tells a confirmation to come back while creates use the site's rate limit, which is a normal wait.
	if next == confirmJoin && clients.Reason(last.Err) == lathev1.ErrorReason_ERROR_REASON_QUEUE_FULL {
		return
	}
	d.showProblem(o, condition.FromMachineError(last.Err, o.object.Spec))
}

// alsoConsider makes an action the next one if it is due no later.
func (d *decision) alsoConsider(other dueAction) {
	if other.action == "" {
		return
	}
	if d.next.action == "" || !other.at.After(d.next.at) {
		d.next = other
	}
}

// consider makes an action the next one if it is due no later, given notBefore and its back-off. It is for a VM with a
// report: if the last attempt failed, the error is added to the report's message.
func (d *decision) consider(o *observed, next action, notBefore time.Time) {
	last := o.attempts[next]
	if last.Err != nil {
		d.addMessage(string(next) + " failed: " + condition.FromError(last.Err).Message)
	}
	d.alsoConsider(dueAction{action: next, at: backoff.Later(notBefore, last.Next(minPause))})
}

// addMessage adds a clause to the message of Provisioned.
func (d *decision) addMessage(clause string) { d.provisioned = d.provisioned.WithClause(clause) }

// showProblem puts in the conditions what keeps the controller from its next action. That never makes Provisioned False
// for a VM that exists, so that a health check does not replace a healthy machine.
func (d *decision) showProblem(o *observed, problem condition.Condition) {
	switch {
	case !problem.IsSet():
		return
	case o.isDeleting():
		d.provisioned = problem
	// The machine works, and only a later step has failed, such as erasing its data. It stays Ready.
	case d.vm != nil && d.bootstrapped.IsTrue():
		message := d.bootstrapped.Message + "; the last step failed: " + problem.Message
		d.bootstrapped = condition.Reason(d.bootstrapped.Reason).Good(message)
	// Provisioned has the worker's report on the VM, so the problem goes in Bootstrapped.
	case d.vm != nil:
		d.bootstrapped = problem
	// There is a VM, but no report on it.
	case o.object.Spec.ProviderID != "":
		d.provisioned = problem.AsUnknown()
	default:
		d.provisioned = problem
	}
}

// blocked is the decision to do nothing until a watch shows that a problem has ended.
func blocked(o *observed, problem condition.Condition) decision {
	var d decision
	d.showProblem(o, problem)
	return d
}

// unreadable is the decision for observed.readErr.
func unreadable(o *observed) decision {
	problem := condition.FromError(o.readErr)
	d := blocked(o, problem)
	if problem.Reason == string(condition.KubernetesError) {
		d.next = recheckSoon(o)
	}
	return d
}

func recheckSoon(o *observed) dueAction {
	return dueAction{action: recheck, at: o.now.Add(recheckInterval)}
}

// save is the decision to store a binding and a provider ID, with the finalizer.
func save(o *observed, binding *infrav1.Binding, providerID string) decision {
	d := decision{binding: binding, providerID: providerID}
	d.schedule(o, saveBinding, o.now)
	return d
}
