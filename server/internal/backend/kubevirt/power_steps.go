package kubevirt

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virt "kubevirt.io/api/core/v1"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// This file decides what a power request needs next, and power.go does it.
//
// Stops and starts change the run strategy in the write that stores the record, so they act once. KubeVirt's subresources
// take no precondition, so a worker first claims the call in the record, and only the worker whose write won sends it.

// powerStep is one write to the VM, and at most one request after it.
type powerStep struct {
	record powerRecord
	// strategy, if not empty, is written together with the record.
	strategy virt.VirtualMachineRunStrategy
	// call is claimed in the record, unless it is callUnpause, which is harmless to repeat.
	call subresource
	// deletesInstance asks for the deletion of record.Instance.
	deletesInstance bool
}

// powerRecord returns the zero record if the annotation is absent or damaged.
func (p parts) powerRecord() powerRecord {
	if record, ok := decode[powerRecord](&p.vm.ObjectMeta, powerKey); ok {
		return record
	}
	return powerRecord{}
}

func (i *instance) hasEnded() bool {
	return i.Status.Phase == virt.Succeeded || i.Status.Phase == virt.Failed
}

func (i *instance) isPaused() bool {
	return i.Status.Conditions.find(string(virt.VirtualMachineInstancePaused), metav1.ConditionTrue) != condition{}
}

// agentSince returns when the guest agent connected, or "" if it is not connected. KubeVirt removes the condition when
// the agent goes, and sets its lastProbeTime only when it adds it again.
func (i *instance) agentSince() string {
	return i.Status.Conditions.find(string(virt.VirtualMachineInstanceAgentConnected), metav1.ConditionTrue).LastProbeTime
}

// liveInstance returns the VM's instance, unless that has ended or is about to.
func (p parts) liveInstance() *instance {
	current := p.ownInstance()
	if current == nil || current.hasEnded() || current.DeletionTimestamp != nil || p.strategy() == virt.RunStrategyHalted {
		return nil
	}
	return current
}

// hasQueuedStart is true from a failure under RerunOnFailure, or from "virtctl restart", until the next instance exists.
func (p parts) hasQueuedStart() bool {
	return slices.Contains(p.vm.Status.StateChangeRequests, stateChange{Action: virt.StartRequest})
}

// newPowerRecord chooses how a new request is carried out, or refuses it.
func (p parts) newPowerRecord(request backend.PowerRequest) (powerRecord, error) {
	last := p.powerRecord()
	record := powerRecord{Request: request, CallEnds: last.CallEnds}
	if p.strategy() == virt.RunStrategyHalted {
		record.RunStrategy = last.RunStrategy
	}
	current := p.ownInstance()
	live := p.liveInstance()
	isRunning := live != nil && live.Status.Phase == virt.Running
	isReboot := request.Action == backend.Reboot
	// An instance that has yet to run has no guest to reboot, so the request only lets it start.
	onlyStarts := request.Action == backend.Start || (isReboot && live != nil && !isRunning && !request.LeaveHost)
	if current != nil && !onlyStarts {
		record.Instance = current.UID
	}
	record.InPlace = isReboot && isRunning && !request.LeaveHost && live.Spec.Domain.RebootPolicy != virt.RebootPolicyTerminate

	keepsInstance := record.InPlace || (onlyStarts && live != nil)
	if keepsInstance || !request.InProgress() {
		return record, nil
	}
	done, _ := decode[progress](&p.vm.ObjectMeta, progressKey)
	switch ephemeral := p.ephemeralRoot(); {
	case p.strategy() == virt.RunStrategyManual:
		return record, fault.New(fault.PowerRefused, "someone has set the VM's run strategy to Manual, so only virtctl starts and stops it")
	case ephemeral != "" && isRunning && isReboot && !request.LeaveHost:
		return record, fault.New(fault.PowerRefused, "a reboot would wipe the machine's root disk: its rebootPolicy is Terminate, and %s", ephemeral)
	case ephemeral != "" && live != nil:
		return record, fault.New(fault.PowerRefused, "ending the machine's instance would wipe its root disk: %s", ephemeral)
	case done.RootHolder.UID != "":
		return record, fault.New(fault.PowerRefused, "the machine lost its bootstrapped root disk when it stopped, so it can only be replaced")
	}
	return record, nil
}

// nextPowerStep returns a step with the record unchanged if there is only waiting to do.
func (p parts) nextPowerStep(record powerRecord, now time.Time) powerStep {
	var step powerStep
	current := p.ownInstance()
	isSameInstance := current != nil && current.UID == record.Instance
	switch {
	case !record.Request.InProgress():
		return powerStep{record: record}
	case record.Request.Action == backend.Stop:
		step = p.stopStep(record, now)
	case isSameInstance && record.InPlace:
		step = p.rebootStep(record, now)
	case record.InPlace && record.Call != "" && p.liveInstance() == nil:
		// The guest has switched off, or someone has stopped it. That is not this request's to undo.
		step = record.finish(backend.PowerUnconfirmed)
	case isSameInstance:
		step = p.endInstanceStep(record, now)
	default:
		step = p.startStep(record)
	}
	if step.strategy == virt.RunStrategyHalted && p.hasQueuedStart() {
		// KubeVirt would start the halted VM all the same, and set its run strategy to Always for good.
		record.HaltDeferred = true
		return powerStep{record: record}
	}
	// A call that is still on its way would hit whatever this step starts, and must not overlap another.
	mustWait := record.mayBeCalling(now) && (step.call != "" || (step.strategy != "" && step.strategy != virt.RunStrategyHalted))
	if mustWait {
		return powerStep{record: record}
	}
	return step
}

func (r powerRecord) mayBeCalling(now time.Time) bool { return now.Unix() < r.CallEnds }

func (r powerRecord) finish(outcome backend.PowerOutcome) powerStep {
	r.Request.Outcome = outcome
	return powerStep{record: r}
}

// outcome is that of a request that has had its effect.
func (r powerRecord) outcome() backend.PowerOutcome {
	if r.Call == callStop || r.Call == callReset {
		return backend.PowerForced
	}
	return backend.PowerDone
}

func (r powerRecord) claim(call subresource, now time.Time) powerStep {
	r.Call = call
	r.Answered = false
	r.CallEnds = now.Add(callTimeout).Unix() + 1
	return powerStep{record: r, call: call}
}

// halted adds to a step that the VM is halted, and keeps its run strategy for the next start.
func (p parts) halted(step powerStep) powerStep {
	step.record.HaltDeferred = false
	if strategy := p.strategy(); strategy != virt.RunStrategyHalted {
		step.record.RunStrategy = strategy
		step.strategy = virt.RunStrategyHalted
	}
	return step
}

func (p parts) stopStep(record powerRecord, now time.Time) powerStep {
	hasHalted := p.powerRecord().Request.ID == record.Request.ID && !record.HaltDeferred
	current := p.ownInstance()
	switch {
	case hasHalted && p.strategy() != virt.RunStrategyHalted:
		// Someone has started the VM since this request halted it.
		return record.finish(record.outcome())
	case current == nil || current.hasEnded():
		return p.halted(record.finish(record.outcome()))
	}
	return p.halted(cutPowerIfDue(record, now))
}

// cutPowerIfDue claims the call that ends the grace period of a halted VM. That call does nothing more to a VM that is
// halted, so it is claimed again if it had no answer.
func cutPowerIfDue(record powerRecord, now time.Time) powerStep {
	if !record.Request.ShouldForce(now) || record.Answered || record.mayBeCalling(now) {
		return powerStep{record: record}
	}
	return record.claim(callStop, now)
}

// endInstanceStep is the first half of a reboot that replaces the instance.
func (p parts) endInstanceStep(record powerRecord, now time.Time) powerStep {
	strategy := p.strategy()
	// With these two, KubeVirt replaces a deleted instance by itself, so the VM comes back even if nobody repeats the call.
	comesBack := strategy == virt.RunStrategyAlways || strategy == virt.RunStrategyOnce
	switch {
	case record.Request.ShouldForce(now) && !p.instance.hasEnded():
		return p.halted(cutPowerIfDue(record, now))
	case comesBack:
		return powerStep{record: record, deletesInstance: p.instance.DeletionTimestamp == nil}
	}
	return p.halted(powerStep{record: record})
}

func (p parts) startStep(record powerRecord) powerStep {
	current := p.ownInstance()
	live := p.liveInstance()
	strategy := p.strategy()
	switch {
	case live != nil && live.isPaused():
		return powerStep{record: record, call: callUnpause}
	case live != nil:
		return record.finish(record.outcome())
	case strategy == virt.RunStrategyRerunOnFailure && current != nil:
		// KubeVirt would not replace an instance that is shutting down, except after Halted.
		return p.halted(powerStep{record: record})
	case current != nil:
		return powerStep{record: record}
	case strategy != virt.RunStrategyHalted:
		return record.finish(record.outcome())
	case cmp.Or(p.vm.Status.RunStrategy, strategy) != strategy:
		// RerunOnFailure starts a VM only if KubeVirt last saw another run strategy.
		return powerStep{record: record}
	}
	todo, _ := decode[plan](&p.vm.ObjectMeta, planKey)
	step := record.finish(record.outcome())
	step.strategy = cmp.Or(record.RunStrategy, virt.VirtualMachineRunStrategy(todo.RunStrategy), virt.RunStrategyAlways)
	step.record.RunStrategy = ""
	return step
}

// rebootStep reboots the guest within its instance. Only the guest agent shows that a guest has obeyed.
func (p parts) rebootStep(record powerRecord, now time.Time) powerStep {
	wait := powerStep{record: record}
	agent := p.instance.agentSince()
	hasReconnected := record.Agent != "" && agent != "" && agent != record.Agent
	hasDisconnected := record.Agent != "" && agent == ""
	isDue := record.Request.ShouldForce(now)
	isLive := p.liveInstance() != nil
	switch {
	case record.Call == "" && !isLive:
		// Someone else is stopping it.
		return wait
	case record.Call == "" && p.instance.isPaused():
		return powerStep{record: record, call: callUnpause}
	case record.Call == "":
		record.Agent = agent
		canBeAsked := agent != "" || ptr.Deref(p.instance.Spec.Domain.Features.ACPI.Enabled, true)
		if isDue || !canBeAsked {
			return record.claim(callReset, now)
		}
		return record.claim(callSoftReboot, now)
	case hasReconnected, record.Call == callReset && (record.Answered || hasDisconnected):
		return record.finish(record.outcome())
	case record.mayBeCalling(now):
		return wait
	case record.Call == callReset, record.Agent == "":
		return record.finish(backend.PowerUnconfirmed)
	case !isDue:
		return wait
	case hasDisconnected, !isLive:
		// The guest is shutting down or booting, and a reset could be its second boot.
		return record.finish(backend.PowerUnconfirmed)
	}
	return record.claim(callReset, now)
}
