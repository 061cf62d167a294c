package remediation

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/collections"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// action is what a reconcile does besides patching the status. Logs show its value.
type action string

const (
	beginAttempt  action = "BeginAttempt"
	callPower     action = "Power"
	recordAttempt action = "RecordAttempt"
	replace       action = "Replace"
	deleteRequest action = "DeleteRequest"
)

const (
	// The defaults are Metal3's.
	defaultRetryLimit     = 1
	defaultTimeoutSeconds = 600

	// minPause follows every action before it is repeated, so that none can spin.
	minPause = 100 * time.Millisecond
	// recheckInterval is for what no watch shows, such as the health of the other control-plane machines.
	recheckInterval = 5 * time.Second
	// recoveredGrace is how long Cluster API has to delete the request of a healthy Machine, or to correct its condition.
	recoveredGrace = 30 * time.Second
)

// decision is what the status should say, and what to do next. The zero value does nothing.
type decision struct {
	ready  condition.Condition
	action action
	// at is when the action is due or, without one, when to look again.
	at time.Time

	// attempt is what beginAttempt and recordAttempt store.
	attempt *infrav1.RemediationAttempt
	// power is the request for callPower.
	power *lathev1.PowerMachineRequest
	// why is the cause for replace.
	why string
}

// historyKey is the name under which the history keeps the decision's action.
func (d decision) historyKey() string {
	if d.action == callPower {
		return powerKey(d.power.GetRequestId())
	}
	return string(d.action)
}

func powerKey(requestID string) string { return string(callPower) + " " + requestID }

// decide says what the condition is and what to do next. It reads nothing but its argument, and changes nothing.
func decide(o *observed) decision {
	d := decideStep(o)
	if d.action == "" {
		return d
	}
	last := o.history[d.historyKey()]
	pause := max(minPause, last.Answer.GetRetryAfter().AsDuration())
	d.at = backoff.Later(d.at, last.Next(pause))
	d.ready = cmp.Or(condition.FromError(last.Err), d.ready)
	return d
}

func decideStep(o *observed) decision {
	switch {
	case o.isPaused():
		return decision{}
	case o.machine == nil || o.cluster == nil:
		return decision{ready: condition.WaitingForOwner.Waiting("waiting for Machine %s and its Cluster: "+
			"only a request that a MachineHealthCheck has made for that Machine is acted on", o.request.Name)}
	case o.machine.DeletionTimestamp != nil || o.cluster.DeletionTimestamp != nil:
		return decideDeleting(o)
	case meta.IsStatusConditionTrue(o.machine.Status.Conditions, clusterv1.MachineHealthCheckSucceededCondition):
		return decideRecovered(o)
	case o.latheMachine == nil:
		return decideReplace(o, "it has no LatheMachine to reboot")
	case o.latheMachine.Status.Failure != nil:
		return decideReplace(o, "it will not recover: "+o.latheMachine.Status.Failure.Message)
	case annotations.HasRemediateMachine(o.machine):
		return decideReplace(o, "it has the annotation "+clusterv1.RemediateMachineAnnotation)
	case !o.isBuilt():
		return decideUnbuilt(o)
	case o.siteErr != nil:
		return decision{ready: condition.FromError(o.siteErr).AsUnknown(), at: o.now.Add(recheckInterval)}
	// Outage is unset during the grace period, so the condition then stays as it is.
	case !o.site.Live:
		return decision{ready: o.site.Outage}
	default:
		return decideFromReport(o, o.vm())
	}
}

// decideDeleting keeps the condition that says why the Machine is being replaced.
func decideDeleting(o *observed) decision {
	if o.storedReady().Reason == string(condition.Replacing) {
		return decision{}
	}
	return decision{ready: condition.Deleting.Waiting("the Machine is being deleted")}
}

// decideRecovered deletes a request that Cluster API has left. It does so while too many machines are unhealthy, and
// when the health check has stopped naming the template. While a request exists, it would not mark the Machine
// unhealthy again. If the Machine is unhealthy after all, it makes a new request.
func decideRecovered(o *observed) decision {
	healthy := meta.FindStatusCondition(o.machine.Status.Conditions, clusterv1.MachineHealthCheckSucceededCondition)
	created := o.request.CreationTimestamp.Time
	d := decision{action: deleteRequest, at: backoff.Later(created, healthy.LastTransitionTime.Time).Add(recoveredGrace)}
	// Cluster API makes the request a moment before it changes the condition, so an older condition says nothing yet.
	if healthy.LastTransitionTime.After(created) {
		d.ready = condition.Recovered.Waiting("the Machine passes its health check")
	}
	return d
}

// decideUnbuilt replaces a machine that has no VM, unless an outage keeps it from having one.
func decideUnbuilt(o *observed) decision {
	ready := meta.FindStatusCondition(o.latheMachine.Status.Conditions, infrav1.ReadyCondition)
	if ready == nil || ready.Status == metav1.ConditionUnknown {
		return awaitReport(o)
	}
	return decideReplace(o, "it was never started: "+ready.Message)
}

// awaitReport leaves it to the LatheMachine's reconciler to find out whether the VM is gone.
func awaitReport(o *observed) decision {
	message := "the site does not show the machine"
	if ready := meta.FindStatusCondition(o.latheMachine.Status.Conditions, infrav1.ReadyCondition); ready != nil {
		message += fmt.Sprintf("; its LatheMachine is at %s: %s", ready.Reason, ready.Message)
	}
	return decision{ready: condition.WaitingForReport.Waiting("%s", message).AsUnknown()}
}

// decideFromReport follows what a lathe-server says of the VM, which may be nil.
func decideFromReport(o *observed, vm *lathev1.Machine) decision {
	attempt := o.request.Spec.Attempt
	switch {
	case vm == nil:
		return awaitReport(o)
	case vm.GetState() == lathev1.MachineState_MACHINE_STATE_FAILED, vm.GetState() == lathev1.MachineState_MACHINE_STATE_DELETING:
		return decideReplace(o, "it will not recover: "+vm.GetMessage())
	case vm.GetBootstrap().GetState() == lathev1.BootstrapState_BOOTSTRAP_STATE_WAITING:
		return decideReplace(o, "it was never started: "+vm.GetMessage())
	case isStoppedOnPurpose(vm):
		return decideReplace(o, "it was stopped through Power, so it is not switched on")
	case vm.GetSeverity() == lathev1.ReasonSeverity_REASON_SEVERITY_UNKNOWN:
		return decideOutOfReach(o, vm)
	case isInProgress(vm.GetPower()) && (attempt == nil || attempt.RequestID != vm.GetPower().GetRequestId()):
		return recordExternal(o, vm.GetPower())
	case attempt == nil:
		return decideFirst(o, vm)
	case attempt.Outcome == "":
		return decideUnfinished(o, vm)
	default:
		return decideFinished(o, vm)
	}
}

// decideOutOfReach is for a VM that its site cannot reach, as on a dead host. The site works and the Node does not, so
// this is no outage. The platform gets one timeout to bring the VM back.
func decideOutOfReach(o *observed, vm *lathev1.Machine) decision {
	report := condition.FromMachine(vm)
	since := o.now
	if o.storedReady().Reason == report.Reason {
		since = o.request.Status.Since.Time
	}
	deadline := since.Add(timeout(o.request))
	if o.now.Before(deadline) && o.storedReady().Reason != string(condition.Replacing) {
		return decision{ready: report, at: deadline}
	}
	if unseen := nodeUnseen(o); unseen.IsSet() {
		return decision{ready: unseen}
	}
	return decideReplace(o, "the site cannot reach it for a reboot: "+vm.GetMessage())
}

// nodeUnseen is set while Cluster API cannot reach the workload cluster. It then keeps the request even if the Node is
// well again.
func nodeUnseen(o *observed) condition.Condition {
	ready := meta.FindStatusCondition(o.machine.Status.Conditions, clusterv1.MachineNodeReadyCondition)
	if ready == nil || ready.Reason != clusterv1.MachineNodeConnectionDownReason {
		return condition.Condition{}
	}
	return condition.WaitingForReport.Trouble("Cluster API cannot reach the workload cluster, so the Node may be healthy").AsUnknown()
}

// decideReplace asks the Machine's owner for a replacement. Deleting the Machine would skip the owner's own checks,
// such as a KubeadmControlPlane's for etcd.
func decideReplace(o *observed, why string) decision {
	message := "the Machine is to be replaced, because " + why
	if metav1.GetControllerOf(o.machine) == nil {
		message += "; it has no owner to do that, so delete it"
	}
	if !collections.IsUnhealthyAndOwnerRemediated(o.machine) {
		return decision{ready: condition.Replacing.Trouble("%s", message), action: replace, why: why}
	}
	answer := meta.FindStatusCondition(o.machine.Status.Conditions, clusterv1.MachineOwnerRemediatedCondition)
	if answer.Reason != clusterv1.MachineOwnerRemediatedWaitingForRemediationReason {
		message += "; its owner says: " + answer.Message
	}
	return decision{ready: condition.Replacing.Trouble("%s", message)}
}

func retryLimit(request *infrav1.LatheRemediation) int32 {
	return cmp.Or(request.Spec.Strategy.RetryLimit, defaultRetryLimit)
}

func timeout(request *infrav1.LatheRemediation) time.Duration {
	return time.Duration(cmp.Or(request.Spec.Strategy.TimeoutSeconds, defaultTimeoutSeconds)) * time.Second
}

func isInProgress(power *lathev1.PowerStatus) bool {
	return power.GetState() == lathev1.PowerState_POWER_STATE_IN_PROGRESS
}

// isStoppedOnPurpose is false again once someone has switched the VM on at the platform.
func isStoppedOnPurpose(vm *lathev1.Machine) bool {
	power := vm.GetPower()
	if power.GetAction() != lathev1.PowerAction_POWER_ACTION_STOP || power.GetState() == lathev1.PowerState_POWER_STATE_EXPIRED {
		return false
	}
	return isInProgress(power) || vm.GetState() == lathev1.MachineState_MACHINE_STATE_STOPPED
}

// isOff is false for a paused VM, which is on and needs a reboot.
func isOff(vm *lathev1.Machine) bool {
	return vm.GetState() == lathev1.MachineState_MACHINE_STATE_STOPPED && vm.GetReason() != "PAUSED"
}
