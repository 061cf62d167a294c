package vsphere

import (
	"fmt"
	"slices"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

var cloningStep = backend.Step{State: backend.StepWaiting, Reason: backend.ReasonCloning, Message: "vCenter is cloning the template"}

// report describes a machine from its VM and that VM's recent tasks. cloning means that a clone of its name is
// still running, so a VM that is not prepared yet may be unfinished.
func report(vm *vmSummary, host string, tasks []task, cloning bool) backend.Machine {
	m := backend.Machine{
		Marks:           vm.marks.Marks,
		UID:             vm.marks.BIOSUUID,
		Progress:        backend.Progress{Phase: vm.phase(), Check: vm.progress.Check},
		DataKeptBecause: vm.progress.DataKeptBecause,
		FailureDomain:   vm.marks.FailureDomain,
		ID:              vm.ref.Value,
		Host:            host,
		LookupHint:      backend.Encode(vm.lookupHint()),
		Power:           vm.powerRecord.Request,
		Cluster:         vm.marks.Cluster,
		Size:            vm.size,
	}
	// The watch does not read devices, so it goes by what the VM was made with.
	if vm.marks.NonPersistentRoot {
		m.EphemeralRootDisk = nonPersistentRoot
	}
	// A failed VM has a provider ID too. Without one, a caller would take it for a clone that left nothing, and repeat Create.
	hasFailed := vm.progress.Broken != "" || vm.badProgress
	if vm.progress.Prepared || hasFailed {
		m.ProviderID = providerIDPrefix + vm.biosUUID
	}
	if m.Started() && vm.on() {
		m.Addresses = vm.addresses()
	}
	switch {
	case !vm.reachable():
		describeUnreachable(&m, vm)
	case !vm.progress.OffBy.IsZero():
		describeDeleting(&m, vm, tasks)
	case vm.badProgress:
		m.SetStatus(backend.StatusFailed, backend.ReasonConfigureFailed, "the VM's "+progressKey+" key is damaged")
	case vm.progress.Broken != "":
		m.SetStatus(backend.StatusFailed, backend.ReasonConfigureFailed, vm.progress.Broken)
	default:
		describePower(&m, vm)
		m.MarksOutdated = m.Started() && vm.hasOutdatedStamp()
		m.Step = stepLeft(&m, vm, tasks, cloning)
	}
	return m
}

// phase returns how far provisioning has come. A prepared VM that has its bootstrap data and is not powered off counts
// as started, even before its progress records that.
func (v *vmSummary) phase() backend.Phase {
	done := v.progress
	switch {
	case done.Confirmed:
		return backend.PhaseConfirmed
	case done.Started:
		return backend.PhaseStarted
	case !done.Prepared && done.HasData:
		return backend.PhaseBuildingWithData
	case !done.Prepared:
		return backend.PhaseBuilding
	case !done.HasData:
		return backend.PhaseBuilt
	case v.off():
		return backend.PhaseStarting
	default:
		return backend.PhaseStarted
	}
}

func describePower(m *backend.Machine, vm *vmSummary) {
	switch {
	case vm.question != nil && vm.off():
		m.Status = backend.StatusOff
		m.Message = describeQuestion(vm.question)
	case vm.question != nil:
		m.Status = backend.StatusPaused
		m.Message = describeQuestion(vm.question)
	case vm.on():
		m.Status = backend.StatusOn
		if m.Started() && len(m.Addresses) == 0 {
			m.Message = "the VM is on, and VMware Tools has reported no address"
		}
		if missing := vm.describeMissingAddress(); m.Started() && missing != "" {
			m.Message = missing
		}
	case vm.power == types.VirtualMachinePowerStateSuspended:
		m.Status = backend.StatusPaused
	default:
		m.Status = backend.StatusOff
	}
}

// stepLeft describes what Advance has to do next, if anything.
func stepLeft(m *backend.Machine, vm *vmSummary, tasks []task, cloning bool) backend.Step {
	switch {
	case !vm.progress.Prepared && cloning:
		return cloningStep
	case !vm.progress.Prepared:
		return nextStep(m, tasks, backend.ReasonConfiguring, "configuring the VM", backend.ReasonConfigureFailed, reconfigureTask, upgradeTask)
	case m.Phase == backend.PhaseStarting:
		return nextStep(m, tasks, backend.ReasonStarting, "switching the VM on", backend.ReasonStartFailed, powerOnTask)
	case m.Started() && !vm.progress.Started:
		return nextStep(m, tasks, backend.ReasonStarting, "recording that the VM has started", backend.ReasonConfigureFailed, reconfigureTask)
	default:
		return backend.Step{}
	}
}

// nextStep describes a step that tasks of the given kinds carry out. It sets m.Task to the running or failed task, if
// any.
func nextStep(m *backend.Machine, tasks []task, reason backend.Reason, doing string, failed backend.Reason, kinds ...taskKind) backend.Step {
	if running, ok := runningTask(tasks); ok {
		m.Task = running.ref.Value
		return backend.Step{State: backend.StepWaiting, Reason: reason, Message: doing}
	}
	if last, ok := failedTask(tasks, kinds...); ok {
		m.Task = last.ref.Value
		return backend.Step{State: backend.StepFailed, Reason: failed, Message: failure(doing, last.err)}
	}
	return backend.Step{State: backend.StepDue, Reason: reason, Message: doing}
}

func failure(doing string, err error) string {
	return fault.Clip(fmt.Sprintf("%s failed: %v", doing, err))
}

func describeDeleting(m *backend.Machine, vm *vmSummary, tasks []task) {
	reason, doing := backend.ReasonRemoving, "removing the VM"
	kinds := []taskKind{reconfigureTask, powerOffTask, destroyTask}
	if !vm.off() {
		reason, doing = backend.ReasonShuttingDown, "shutting the VM down"
		// The shutdown goes on even if its deadline could not be stored.
		kinds = []taskKind{powerOffTask, destroyTask}
	}
	step := nextStep(m, tasks, reason, doing, backend.ReasonRemoveFailed, kinds...)
	if vm.question != nil {
		step.Message = describeQuestion(vm.question)
	}
	m.SetStatus(backend.StatusDeleting, step.Reason, step.Message)
}

func describeUnreachable(m *backend.Machine, vm *vmSummary) {
	message := fmt.Sprintf("vCenter cannot reach the VM, which it reports as %s", vm.connection)
	if vm.orphaned() {
		message += ": its host no longer has it. If that lasts, Delete removes it from the inventory and leaves its files"
	}
	if !vm.progress.OffBy.IsZero() {
		m.SetStatus(backend.StatusDeleting, backend.ReasonHostUnreachable, message)
		return
	}
	m.SetStatus(backend.StatusUnknown, backend.ReasonHostUnreachable, message)
	if !m.Started() {
		m.Step = backend.Step{State: backend.StepWaiting}
	}
}

// reportClone describes a machine that has a clone task and no VM.
func reportClone(clone task) backend.Machine {
	m := backend.Machine{Task: clone.ref.Value, LookupHint: backend.Encode(lookupHint{Task: clone.ref.Value})}
	if clone.note != nil {
		m.Marks = clone.note.Marks
		m.Cluster = clone.note.Cluster
		m.Size = clone.note.Size
	} else {
		m.Name = clone.name
		m.Unmarked = true
	}
	if clone.failed() {
		m.SetStatus(backend.StatusFailedAndGone, backend.ReasonCloneFailed, failure("cloning the template", clone.err))
		return m
	}
	if clone.note != nil && clone.note.HasData {
		m.Phase = backend.PhaseBuildingWithData
	}
	m.SetStatus(backend.StatusPending, cloningStep.Reason, cloningStep.Message)
	m.Step = cloningStep
	return m
}

// runningTask returns a task that is changing the VM.
func runningTask(tasks []task) (task, bool) {
	i := slices.IndexFunc(tasks, func(t task) bool { return t.kind.changesVM() && !t.ended() })
	if i < 0 {
		return task{}, false
	}
	return tasks[i], true
}

// failedTask returns the latest task that changed the VM, if it failed and is of one of the kinds.
func failedTask(tasks []task, kinds ...taskKind) (task, bool) {
	var last task
	for _, t := range tasks {
		if t.kind.changesVM() && !lostRace(t.err) && compareAge(t.ref, last.ref) > 0 {
			last = t
		}
	}
	return last, last.failed() && slices.Contains(kinds, last.kind)
}
