package vsphere

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// maxRounds bounds the steps of one call, counting steps that are repeated because another lathe-server changed
// the object first.
const maxRounds = 16

var (
	errStillRunning = errors.New("a task is still running")
	errVMGone       = fault.New(fault.BackendBusy, "the VM was removed or released while it was being changed")
	errContended    = fault.New(fault.BackendBusy, "something else keeps changing the VM")
)

// taskFailure is the error of a task that vCenter accepted.
type taskFailure struct{ error }

func (f taskFailure) Unwrap() error { return f.error }

// foundVM is a machine that has a VM.
type foundVM struct {
	datacenter *datacenter
	vm         *vmDetail
	cloning    bool
	// outdated means that this call has changed the VM since reading it. vm includes those changes, but its
	// changeVersion is stale.
	outdated bool
}

func (f *foundVM) Report() backend.Machine {
	m := report(&f.vm.vmSummary, f.vm.hostName, f.vm.tasks, f.cloning)
	m.EphemeralRootDisk = f.vm.ephemeralRootDisk()
	return m
}

func (f *foundVM) Advance(ctx context.Context, goal backend.Goal) (backend.Machine, error) {
	for range maxRounds {
		step := f.nextStep(goal)
		if step == nil {
			return f.Report(), nil
		}
		err := f.take(ctx, step)
		_, failed := errors.AsType[taskFailure](err)
		switch {
		case err == nil:
		case errors.Is(err, errStillRunning), failed && f.Report().Step.State == backend.StepFailed:
			return f.Report(), nil
		default:
			return backend.Machine{}, err
		}
	}
	return backend.Machine{}, errContended
}

func (f *foundVM) nextStep(goal backend.Goal) func(context.Context) error {
	m := f.Report()
	done := f.vm.progress
	switch {
	case !f.vm.reachable(), m.Status.Final():
		return nil
	case !done.Prepared && f.cloning:
		return nil
	case !done.Prepared, m.Phase == backend.PhaseBuilt && goal.Data != nil:
		return func(ctx context.Context) error { return f.prepare(ctx, goal.Data) }
	case m.Phase == backend.PhaseBuilt:
		return nil
	case m.Phase == backend.PhaseStarting:
		return f.powerOn
	}
	wanted := goal.Merge(m.Progress)
	if done.Started && wanted == m.Progress && !m.MarksOutdated {
		return nil
	}
	return func(ctx context.Context) error { return f.storeProgress(ctx, wanted) }
}

// take runs step, or, if a task is already changing the VM, waits for that task instead. A conflict with another
// lathe-server is not an error: the VM is read again, and the next round does what is left.
func (f *foundVM) take(ctx context.Context, step func(context.Context) error) error {
	var err error
	if running, ok := runningTask(f.vm.tasks); ok {
		var last task
		last, err = f.datacenter.await(ctx, running.ref)
		if err != nil {
			return err
		}
		if !last.ended() {
			err = errStillRunning
		}
	} else {
		err = step(ctx)
		if err == nil {
			return nil
		}
	}
	_, failed := errors.AsType[taskFailure](err)
	if errors.Is(err, errVMGone) {
		return err
	}
	if err != nil && !failed && !lostRace(err) && !isGone(err) && !errors.Is(err, errStillRunning) {
		return err
	}
	if readErr := f.reread(ctx); readErr != nil {
		return readErr
	}
	if lostRace(err) {
		return nil
	}
	return err
}

func (f *foundVM) reread(ctx context.Context) error {
	vms, _, err := f.datacenter.readVMs(ctx, []moref{f.vm.ref}, nil)
	if err != nil {
		return err
	}
	if len(vms) == 0 {
		return errVMGone
	}
	ours, err := f.datacenter.isNamed(vms[0], f.vm.marks.Name, f.vm.lookupHint())
	if err != nil {
		return err
	}
	// A VM that was released and adopted again under its name is another machine, and may have another owner.
	if !ours || !backend.SameBuild(vms[0].marks.Marks, f.vm.marks.Marks) {
		return errVMGone
	}
	f.vm = vms[0]
	f.outdated = false
	return nil
}

// finish waits for a task that was just started on the VM.
func (f *foundVM) finish(ctx context.Context, ref moref) error {
	last, err := f.datacenter.await(ctx, ref)
	switch {
	case err != nil:
		return err
	case !last.ended():
		return errStillRunning
	case last.failed():
		return taskFailure{last.err}
	}
	f.vm.tasks = append(f.vm.tasks, last)
	f.outdated = true
	return nil
}

// reconfigure applies spec and stores the VM's progress, next, and its stamp, in one task. It sends the changeVersion,
// so vCenter rejects the task if the VM has changed since it was read.
func (f *foundVM) reconfigure(ctx context.Context, next progress, spec types.VirtualMachineConfigSpec) error {
	spec.ChangeVersion = f.vm.changeVersion
	current := stamp{VM: f.vm.ref.Value, VMXPath: f.vm.vmxPath, Held: !next.HasData}
	spec.ExtraConfig = append(spec.ExtraConfig, option(progressKey, backend.Encode(next)), option(stampKey, backend.Encode(current)))
	spec.ExtraConfig = append(spec.ExtraConfig, recordDisks(f.vm)...)
	started, err := methods.ReconfigVM_Task(ctx, f.datacenter, &types.ReconfigVM_Task{This: f.vm.ref, Spec: spec})
	if err != nil {
		return fmt.Errorf("reconfiguring %s: %w", f.vm.ref.Value, err)
	}
	if err := f.finish(ctx, started.Returnval); err != nil {
		return err
	}
	f.vm.progress = next
	f.vm.stamp = current
	f.vm.badProgress = false
	return nil
}

// prepare applies the plan, which is the configuration that has to follow the clone, and writes the cloud-init
// metadata. It also writes the bootstrap data, if data is given and the VM has none yet.
func (f *foundVM) prepare(ctx context.Context, data *backend.Data) error {
	if f.outdated {
		return f.reread(ctx)
	}
	if !f.vm.off() {
		// Someone else powered it on before Lathe ever had. Power it off, because a guest reads its bootstrap data only
		// at boot.
		return f.powerOff(ctx)
	}
	next := f.vm.progress
	var todo plan
	if err := json.Unmarshal([]byte(f.vm.plan), &todo); err != nil {
		return f.giveUp(ctx, "the VM's "+planKey+" key is damaged")
	}
	cards := networkCards(f.vm.devices)
	if len(cards) < len(todo.Interfaces) {
		return f.giveUp(ctx, fmt.Sprintf("the VM has %d network cards instead of %d", len(cards), len(todo.Interfaces)))
	}
	var spec types.VirtualMachineConfigSpec
	if !next.Prepared {
		if hardwareNumber(todo.HardwareVersion) > hardwareNumber(f.vm.hardwareVersion) {
			err := f.upgrade(ctx, todo.HardwareVersion)
			return f.giveUpIfFinal(ctx, "upgrading the VM's hardware", err)
		}
		growth, missing := growDisks(f.vm.devices, todo.DiskKiB)
		if missing != "" {
			return f.giveUp(ctx, "the clone has no disk at "+missing)
		}
		deletedTag, err := f.datacenter.site.attachTags(ctx, f.vm.ref, todo.Tags)
		if err != nil {
			return err
		}
		if deletedTag != "" {
			return f.giveUp(ctx, "tag "+deletedTag+" no longer exists")
		}
		if err := f.datacenter.joinRules(ctx, f.vm.marks.Affinity); err != nil {
			return err
		}
		spec.DeviceChange = slices.Concat(growth, addPCIDevices(todo.PCI))
		if err := f.addMissingPolicy(ctx, todo.StoragePolicy, &spec); err != nil {
			return err
		}
		next.Prepared = true
	}
	if data != nil && !next.HasData {
		spec.ExtraConfig = dataOptions(data)
		next = next.deliver(data)
	}
	meta, err := newMetadata(f.vm.marks, next.HasData, todo.Interfaces, cards).encode()
	if err != nil {
		return fmt.Errorf("encoding the metadata of %s: %w", f.vm.ref.Value, err)
	}
	spec.ExtraConfig = append(spec.ExtraConfig, guestInfo(metadataKey, meta)...)
	// Arguments that the spec or the template has set stay.
	if args := networkArgs(todo.Interfaces, cards); args != "" && next.Format == backend.Ignition && !f.vm.hasNetworkArgs {
		spec.ExtraConfig = append(spec.ExtraConfig, option(networkArgsKey, args))
	}
	err = f.reconfigure(ctx, next, spec)
	return f.giveUpIfFinal(ctx, "configuring the VM", err)
}

// giveUpIfFinal handles the error of a step that prepares the VM. If vCenter rejected the change as invalid, it
// marks the VM as failed, because every retry would be rejected too. Otherwise it returns err.
func (f *foundVM) giveUpIfFinal(ctx context.Context, doing string, err error) error {
	if f.vm.progress.Prepared || !isFinalRefusal(err) {
		return err
	}
	// The failed task may have moved the changeVersion, or another lathe-server may have built the VM meanwhile.
	if readErr := f.reread(ctx); readErr != nil {
		return readErr
	}
	if f.vm.progress.Prepared {
		return nil
	}
	return f.giveUp(ctx, failure(doing, err))
}

// giveUp records on the VM why it can never match its spec, so that every lathe-server reports it as failed.
// It is only for a VM that has not booted with its bootstrap data, and so cannot be a Node.
func (f *foundVM) giveUp(ctx context.Context, why string) error {
	next := f.vm.progress
	next.Broken = why
	return f.reconfigure(ctx, next, types.VirtualMachineConfigSpec{})
}

func (f *foundVM) upgrade(ctx context.Context, version string) error {
	started, err := methods.UpgradeVM_Task(ctx, f.datacenter, &types.UpgradeVM_Task{This: f.vm.ref, Version: version})
	if err != nil {
		return fmt.Errorf("upgrading the hardware of %s: %w", f.vm.ref.Value, err)
	}
	return f.finish(ctx, started.Returnval)
}

func (f *foundVM) powerOn(ctx context.Context) error {
	started, err := methods.PowerOnVM_Task(ctx, f.datacenter, &types.PowerOnVM_Task{This: f.vm.ref})
	if err != nil {
		return fmt.Errorf("switching %s on: %w", f.vm.ref.Value, err)
	}
	if err := f.finish(ctx, started.Returnval); err != nil {
		return err
	}
	return f.reread(ctx)
}

// storeProgress records the progress of a VM that has started. Recording that the guest has finished
// bootstrapping (Confirmed) also erases the bootstrap data.
func (f *foundVM) storeProgress(ctx context.Context, wanted backend.Progress) error {
	if f.outdated {
		return f.reread(ctx)
	}
	next := f.vm.progress
	next.Started = true
	next.Check = wanted.Check
	var spec types.VirtualMachineConfigSpec
	if wanted.Confirmed() && !next.Confirmed {
		planned, err := f.planErasure(ctx)
		if err != nil {
			return err
		}
		spec.ExtraConfig = planned.options
		next.DataKeptBecause = planned.keptBecause
		next.Confirmed = true
	}
	return f.reconfigure(ctx, next, spec)
}
