package vsphere

import (
	"fmt"
	"slices"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

var cloningStep = backend.Step{Reason: backend.ReasonCloning, Message: "vCenter is cloning the template"}

// report describes a machine from its VM and that VM's recent tasks. cloning means that a clone of its name is
// still running, so a VM that is not prepared yet may be unfinished.
func report(vm *vmSummary, host string, tasks []task, cloning bool) backend.Machine {
	done := vm.progress
	m := backend.Machine{
		Marks: vm.marks.Marks,
		Progress: backend.Progress{
			Built:     done.Prepared,
			HasData:   done.HasData,
			Started:   done.Started || (done.Prepared && done.HasData && !vm.off()),
			Confirmed: done.Confirmed,
		},
		Check: done.Check, FailureDomain: vm.marks.FailureDomain,
		ID:    vm.ref.Value,
		Host:  host,
		Trail: backend.Encode(vm.trail()),
	}
	m.DataKeptBecause = done.DataKeptBecause
	if m.Built {
		m.ProviderID = "vsphere://" + vm.biosUUID
	}
	if m.Started && vm.on() {
		m.Addresses = vm.addresses()
	}
	switch {
	case !vm.reachable():
		describeUnreachable(&m, vm)
	case !done.OffBy.IsZero():
		describeDeleting(&m, vm, tasks)
	case vm.badProgress:
		m.State, m.Reason, m.Message = backend.Failed, backend.ReasonConfigureFailed, "the VM's "+progressKey+" key is damaged"
	case done.Broken != "":
		m.State, m.Reason, m.Message = backend.Failed, backend.ReasonConfigureFailed, done.Broken
	case !m.Built && cloning:
		provisioning(&m, cloningStep)
	case !m.Built:
		provisioning(&m, nextStep(&m, tasks, backend.ReasonConfiguring, "configuring the VM",
			backend.ReasonConfigureFailed, reconfigureTask, upgradeTask))
	case !m.HasData:
		m.State, m.Reason, m.Message = backend.Held, backend.ReasonWaitingForData, "the VM is built and waits for bootstrap data"
	case !m.Started:
		provisioning(&m, nextStep(&m, tasks, backend.ReasonStarting, "switching the VM on",
			backend.ReasonStartFailed, powerOnTask))
	default:
		describeStarted(&m, vm, tasks)
	}
	return m
}

func provisioning(m *backend.Machine, step backend.Step) {
	m.State, m.Reason, m.Message, m.Step = backend.Provisioning, step.Reason, step.Message, step
}

// nextStep describes a step that tasks of the given kinds carry out, and names the task that runs or failed.
func nextStep(m *backend.Machine, tasks []task, reason backend.Reason, doing string, failed backend.Reason, kinds ...taskKind) backend.Step {
	if running, ok := runningTask(tasks); ok {
		m.Task = running.ref.Value
		return backend.Step{Reason: reason, Message: doing}
	}
	if last, ok := failedTask(tasks, kinds...); ok {
		m.Task = last.ref.Value
		return backend.Step{Reason: failed, Message: failure(doing, last.err), Due: true, Retry: true}
	}
	return backend.Step{Reason: reason, Message: doing, Due: true}
}

func failure(doing string, err error) string {
	return fault.Clip(fmt.Sprintf("%s failed: %v", doing, err))
}

func describeStarted(m *backend.Machine, vm *vmSummary, tasks []task) {
	if !vm.progress.Started {
		m.Step = nextStep(m, tasks, backend.ReasonStarting, "recording that the VM has started",
			backend.ReasonConfigureFailed, reconfigureTask)
	}
	switch {
	case vm.power == types.VirtualMachinePowerStateSuspended:
		m.State, m.Reason, m.Message = backend.Stopped, backend.ReasonPaused, "the VM is suspended"
	case !vm.on():
		m.State, m.Reason, m.Message = backend.Stopped, backend.ReasonPoweredOff, "the VM was switched off"
	case len(m.Addresses) == 0:
		m.State, m.Reason = backend.Provisioning, backend.ReasonWaitingForAddress
		m.Message = "the VM is on, and VMware Tools has reported no address"
	default:
		m.State, m.Reason, m.Message = backend.Running, backend.ReasonRunning, "the VM is on and has an address"
	}
}

func describeDeleting(m *backend.Machine, vm *vmSummary, tasks []task) {
	reason, doing := backend.ReasonRemoving, "removing the VM"
	if !vm.off() {
		reason, doing = backend.ReasonShuttingDown, "shutting the VM down"
	}
	step := nextStep(m, tasks, reason, doing, backend.ReasonRemoveFailed, reconfigureTask, powerOffTask, destroyTask)
	m.State, m.Reason, m.Message = backend.Deleting, step.Reason, step.Message
}

func describeUnreachable(m *backend.Machine, vm *vmSummary) {
	m.Reason = backend.ReasonHostUnreachable
	m.Message = fmt.Sprintf("vCenter cannot reach the VM, which it reports as %s", vm.connection)
	switch {
	case !vm.progress.OffBy.IsZero():
		m.State = backend.Deleting
	case m.Started:
		m.State = backend.Stopped
	default:
		m.State = backend.Provisioning
		m.Step = backend.Step{Reason: m.Reason, Message: m.Message}
	}
}

// reportClone describes a machine that has a clone task and no VM.
func reportClone(clone task) backend.Machine {
	m := backend.Machine{Task: clone.ref.Value, Trail: backend.Encode(trail{Task: clone.ref.Value})}
	if clone.note != nil {
		m.Marks, m.HasData = clone.note.Marks, clone.note.HasData
	} else {
		m.Name, m.Unmarked = clone.name, true
	}
	if clone.failed() {
		m.Void, m.HasData = true, false
		m.State, m.Reason, m.Message = backend.Failed, backend.ReasonCloneFailed, failure("cloning the template", clone.err)
	} else {
		provisioning(&m, cloningStep)
	}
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
