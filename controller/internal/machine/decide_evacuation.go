package machine

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/annotations"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// A VM must leave its host if that is being drained, and the VM cannot migrate. Its evacuation is a series of actions:
//
//  1. BeginEvacuation stores a record on the LatheMachine. A control-plane machine first waits for its turn.
//  2. DrainNode is repeated until the Node is empty, or the deadline has passed.
//  3. RestartElsewhere asks a worker to reboot the VM on another host.
//  4. MarkEvacuated notes that the VM runs and no longer has to leave, which is also so if the host's drain is cancelled.
//  5. RestoreNode undoes the cordon, and is repeated until a control-plane Node is back.
//  6. EndEvacuation removes the record, which ends the machine's turn.
//
// A machine that a restart would ruin is replaced in place of steps 2 and 3.

const (
	defaultDrainTimeout = 10 * time.Minute
	maxDrainTimeout     = 24 * time.Hour
	// addressDelay is how long a VM may have been running before its guest has reported all its addresses.
	addressDelay = 5 * time.Minute
)

// polling paces an action that waits for something which no watch covers.
var polling = backoff.Policy{Min: time.Second, Max: 10 * time.Second}

func decideEvacuation(o *observed, d *decision, report sites.Report) {
	vm := report.Machine
	record := o.evacuation
	switch {
	case hasOwnRemediationRequest(o.machine) && !wantsRemediation(o, vm):
		d.consider(o, withdrawRemediation, o.now)
	// If the site's credentials lack the right to restart the VM, a health check may still replace it.
	case isRestartForbidden(o, vm) && !annotations.HasRemediateMachine(o.machine):
		d.consider(o, markForEvacuation, o.now)
	case !vm.GetMustLeaveHost():
		decideReturn(o, d, vm)
	// The platform has lost touch with the host, so the VM cannot be stopped there.
	case vm.GetSeverity() == lathev1.ReasonSeverity_REASON_SEVERITY_UNKNOWN:
	// This is the evacuation's own restart, or someone's request that a restart would supersede.
	case isPowerInProgress(vm):
	case record == nil, record.Evacuated, hasSpentRequest(o, vm):
		decideBegin(o, d, report)
	case o.machine.DeletionTimestamp != nil:
		decideDeletionDeadline(o, d)
	// A move loses the Cluster's status, and the control plane's size decides between a restart and a replacement.
	case isOwnedByKubeadmControlPlane(o.machine) && desiredControlPlaneReplicas(o.cluster) == 0:
		d.addMessage("waiting for the Cluster's status to show the size of its control plane")
		d.alsoConsider(recheckSoon(o))
	case mustReplace(o, vm):
		decideReplacement(o, d)
	default:
		decideRestart(o, d)
	}
}

func decideBegin(o *observed, d *decision, report sites.Report) {
	due := o.now
	// A report can show that a reboot is done before it shows the new instance. That must not bring a second reboot.
	if report.Machine.GetPower() != nil {
		due = report.Received.Add(stepDelay)
	}
	d.poll(o, beginEvacuation, due)
}

// hasSpentRequest is true if the evacuation's power request has ended, so that another restart needs a new id.
func hasSpentRequest(o *observed, vm *lathev1.Machine) bool {
	isSuperseded := o.evacuationAttempt(restartElsewhere).Answer.power == lathev1.PowerState_POWER_STATE_SUPERSEDED
	return isSuperseded || vm.GetPower().GetRequestId() == o.evacuation.RequestID
}

func decideRestart(o *observed, d *decision) {
	deadline := drainDeadline(o, d, o.evacuation.StartedAt)
	isDrained := !mayHaveNode(o, d.vm) || isDone(o.evacuationAttempt(drainNode))
	if !isDrained && o.now.Before(deadline) {
		d.addMessage("its Node is being drained until " + deadline.UTC().Format(time.RFC3339) + " at the latest")
		d.poll(o, drainNode, o.now)
		d.alsoConsider(dueAction{action: recheck, at: deadline})
		return
	}
	if !isDrained {
		d.event = condition.DrainTimedOut.Trouble("the machine is restarted on another host, although its Node was not drained in time")
	}
	d.addMessage("it is being restarted on another host")
	d.poll(o, restartElsewhere, o.now)
}

// mayHaveNode is also true while Cluster API has yet to find the Node of a machine that has joined, as after a move.
func mayHaveNode(o *observed, vm *lathev1.Machine) bool {
	// An SSH check confirms a machine that has no Node, too.
	isKnownToHaveJoined := vm.GetBootstrap().GetConfirmed() && o.object.Spec.SSHCheck == nil
	return o.nodeName() != "" || isKnownToHaveJoined
}

// mustReplace is true of a VM that cannot be restarted on another host, or would be of no use afterwards.
func mustReplace(o *observed, vm *lathev1.Machine) bool {
	isRefused := clients.Reason(o.evacuationAttempt(restartElsewhere).Err) == lathev1.ErrorReason_ERROR_REASON_POWER_REFUSED
	isAsked := o.inheritedAnnotation(infrav1.ReplaceOnHostDrainAnnotation) == "true"
	return vm.GetEphemeralRootDisk() || isRefused || isAsked || risksWholeControlPlane(o)
}

// risksWholeControlPlane is true of a KubeadmControlPlane's only machine, unless its spec gives it an address. Should
// it come back with another, its etcd would not start, and no member would be left to repair the cluster from.
func risksWholeControlPlane(o *observed) bool {
	spec := o.object.Spec
	if !isOwnedByKubeadmControlPlane(o.machine) || len(spec.StaticAddresses) > 0 || len(spec.AddressesFromPools) > 0 {
		return false
	}
	return desiredControlPlaneReplicas(o.cluster) == 1
}

// hasLostEtcdAddress is true of a control plane's machine that has come back with none of its addresses. Its etcd member
// and its certificates do not follow.
func hasLostEtcdAddress(o *observed, vm *lathev1.Machine) bool {
	if o.evacuation == nil || !util.IsControlPlaneMachine(o.machine) || metav1.GetControllerOf(o.machine) == nil {
		return false
	}
	before, after := o.evacuation.Addresses, internalIPs(reportedAddresses(vm))
	keepsOne := slices.ContainsFunc(before, func(address string) bool { return slices.Contains(after, address) })
	// The pod network's address is known at once, and a lasting one on another network only once the guest is up.
	hasAll := len(after) >= len(before) || o.now.Sub(latestReport(o).Received) >= addressDelay
	return len(before) > 0 && len(after) > 0 && hasAll && !keepsOne
}

func isRestartForbidden(o *observed, vm *lathev1.Machine) bool {
	isForbidden := func(a action) bool {
		return clients.Reason(o.evacuationAttempt(a).Err) == lathev1.ErrorReason_ERROR_REASON_BACKEND_FORBIDDEN
	}
	return vm.GetMustLeaveHost() && (isForbidden(restartElsewhere) || isForbidden(advancePower))
}

// wantsRemediation is true while the controller's request for remediation has a reason.
func wantsRemediation(o *observed, vm *lathev1.Machine) bool {
	cannotStay := vm.GetMustLeaveHost() && mustReplace(o, vm)
	return cannotStay || isRestartForbidden(o, vm) || hasLostEtcdAddress(o, vm)
}

// decideReplacement deletes a worker node's Machine. A control-plane Machine is left to its owner, which alone can take
// it out of etcd safely. A Machine without an owner is left to the user, since nothing would take its place.
func decideReplacement(o *observed, d *decision) {
	hasOwner := metav1.GetControllerOf(o.machine) != nil
	isControlPlane := util.IsControlPlaneMachine(o.machine)
	d.addMessage("it must be replaced")
	switch {
	case annotations.HasSkipRemediation(o.machine), annotations.HasPaused(o.machine):
		d.addMessage("its Machine is paused or exempt from remediation, so delete that yourself")
	case hasOwner && isControlPlane:
		d.poll(o, requestReplacement, o.now)
	case hasOwner, isDeletedOnFailure(o):
		d.consider(o, deleteOwnerMachine, o.now)
	case isControlPlane:
		d.addMessage("no control plane owns its Machine, so take it out of etcd and delete the Machine yourself")
	default:
		d.addMessage("its Machine has no owner that would make another, so delete that yourself")
	}
}

// decideDeletionDeadline bounds Cluster API's own drain of a Machine that is being deleted, which by default has no limit.
func decideDeletionDeadline(o *observed, d *decision) {
	deadline := drainDeadline(o, d, backoff.Later(o.evacuation.StartedAt, o.machine.DeletionTimestamp.Time))
	d.addMessage("its Machine is being deleted")
	if !metav1.HasAnnotation(o.machine.ObjectMeta, clusterv1.ExcludeNodeDrainingAnnotation) {
		d.consider(o, skipMachineDrain, deadline)
	}
}

// decideReturn ends the evacuation of a VM that no longer has to leave its host.
func decideReturn(o *observed, d *decision, vm *lathev1.Machine) {
	switch {
	case o.evacuation == nil:
	case vm.GetState() != stateRunning, isPowerInProgress(vm):
	case !o.evacuation.Evacuated:
		d.consider(o, markEvacuated, o.now)
	// Cluster API has cordoned the Node for the deletion, or soon will.
	case o.machine.DeletionTimestamp != nil:
	case hasLostEtcdAddress(o, vm):
		d.addMessage("it has come back with another address, which etcd does not follow")
		decideReplacement(o, d)
	case o.nodeName() != "" && !isDone(o.evacuationAttempt(restoreNode)):
		d.poll(o, restoreNode, o.now)
	default:
		d.consider(o, endEvacuation, o.now)
	}
}

// drainDeadline returns when a drain is given up. A timeout that is not valid is reported, and the default applies.
func drainDeadline(o *observed, d *decision, start time.Time) time.Time {
	text := o.inheritedAnnotation(infrav1.HostDrainTimeoutAnnotation)
	if text == "" {
		return start.Add(defaultDrainTimeout)
	}
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout < 0 || timeout > maxDrainTimeout {
		d.addMessage(fmt.Sprintf("the annotation %s is ignored, because %.32q is not a duration from 0s to 24h", infrav1.HostDrainTimeoutAnnotation, text))
		timeout = defaultDrainTimeout
	}
	return start.Add(timeout)
}

// poll considers an action of the evacuation that is repeated while it waits for something, and says what that is.
func (d *decision) poll(o *observed, next action, notBefore time.Time) {
	last := o.evacuationAttempt(next)
	if last.Answer.waitingFor != "" {
		d.addMessage("waiting for " + last.Answer.waitingFor)
	}
	if last.Succeeded() {
		since := last.Since
		if o.evacuation != nil {
			since = backoff.Later(since, o.evacuation.StartedAt)
		}
		notBefore = backoff.Later(notBefore, polling.Next(since, last.Ended))
	}
	d.consider(o, next, notBefore)
}

func isDone(attempt backoff.Attempt[answer]) bool {
	return attempt.Succeeded() && attempt.Answer.waitingFor == ""
}
