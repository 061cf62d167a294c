package vsphere

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// orphanGrace is how long a VM must stay orphaned before Delete unregisters it. A VM can be orphaned for a moment while
// it passes from one host to another.
const orphanGrace = 5 * time.Minute

var errMustWait = errors.New("no step of the deletion is possible now")

// deletion is one call of Delete.
type deletion struct {
	*foundVM
	// unstoredOffBy is the shutdown deadline, once this call has failed to store it on the VM.
	unstoredOffBy time.Time
}

func (f *foundVM) Delete(ctx context.Context) (*backend.Machine, error) {
	d := &deletion{foundVM: f}
	for range maxRounds {
		err := d.round(ctx)
		failed, isFailure := errors.AsType[taskFailure](err)
		switch {
		case err == nil:
		case errors.Is(err, errVMGone):
			d.datacenter.lastSeen.forgetVM(d.vm.marks.Name, d.vm.ref)
			d.datacenter.forgetDeadlines(d.vm.ref)
			return nil, nil
		case errors.Is(err, errStillRunning), errors.Is(err, errMustWait):
			return d.remains(), nil
		case isFailure:
			m := d.remains()
			if m.Reason != backend.ReasonRemoveFailed {
				m.Reason, m.Message = backend.ReasonRemoveFailed, failure("removing the VM", failed)
			}
			return m, nil
		default:
			return nil, err
		}
	}
	return nil, errContended
}

// round takes the next step. It returns errVMGone once the VM is removed.
func (d *deletion) round(ctx context.Context) error {
	if d.vm.orphaned() {
		return d.unregisterOrphan(ctx)
	}
	d.datacenter.orphanDeadlines.forget(d.vm.ref)
	switch {
	case !d.vm.reachable(), d.cloning && !d.vm.progress.Prepared:
		return errMustWait
	case d.vm.question != nil:
		// This does not wait for a running task, because the task may be waiting for the answer.
		return d.cancelQuestion(ctx)
	default:
		return d.take(ctx, d.removeStep)
	}
}

// progress returns the VM's progress, with the shutdown deadline even if that is not stored.
func (d *deletion) progress() progress {
	current := d.vm.progress
	if current.OffBy.IsZero() {
		current.OffBy = d.unstoredOffBy
	}
	return current
}

func (d *deletion) remains() *backend.Machine {
	d.vm.progress = d.progress()
	m := d.Report()
	if m.Status != backend.StatusDeleting && d.vm.reachable() {
		m.Reason, m.Message = backend.ReasonRemoving, "waiting for a task on the VM to end"
	}
	m.Status = backend.StatusDeleting
	m.Step = backend.Step{}
	return &m
}

func (d *deletion) removeStep(ctx context.Context) error {
	next := d.progress()
	detach := detachForeignDisks(d.vm)
	switch {
	case next.OffBy.IsZero():
		return d.storeDeadline(ctx)
	case d.vm.on() && d.datacenter.site.Clock.Now().Before(next.OffBy):
		return d.shutDown(ctx)
	case !d.vm.off():
		return d.powerOff(ctx)
	case d.outdated:
		// A volume may have been attached since the VM was read.
		return d.reread(ctx)
	case len(detach) > 0:
		return d.reconfigure(ctx, next, types.VirtualMachineConfigSpec{DeviceChange: detach})
	}
	started, err := methods.Destroy_Task(ctx, d.datacenter, &types.Destroy_Task{This: d.vm.ref})
	if err != nil {
		return fmt.Errorf("destroying %s: %w", d.vm.ref.Value, err)
	}
	if err := d.finish(ctx, started.Returnval); err != nil {
		return err
	}
	return errVMGone
}

// storeDeadline writes the shutdown deadline on the VM. If vCenter refuses, the deletion goes on with the deadline in
// memory: a full datastore causes that, and deleting the VM is what frees it.
func (d *deletion) storeDeadline(ctx context.Context) error {
	next := d.vm.progress
	next.OffBy = d.shutdownDeadline()
	err := d.reconfigure(ctx, next, types.VirtualMachineConfigSpec{})
	_, hasFailed := errors.AsType[taskFailure](err)
	_, wasRefused := errors.AsType[*vimError](err)
	if lostRace(err) || (!hasFailed && !wasRefused) {
		return err
	}
	d.unstoredOffBy = d.datacenter.shutdownDeadlines.setOnce(d.vm.ref, next.OffBy)
	return d.reread(ctx)
}

// shutdownDeadline returns when to cut the power. That is decided once, because VMware Tools stops early in a shutdown,
// and deciding again would cut the power of a guest that is still shutting down.
func (d *deletion) shutdownDeadline() time.Time {
	if decided := d.datacenter.shutdownDeadlines.get(d.vm.ref); !decided.IsZero() {
		return decided
	}
	now := d.datacenter.site.Clock.Now().UTC()
	canShutDown := d.vm.on() && (d.vm.toolsRunning || d.wasAskedToShutDown())
	if !canShutDown || d.vm.marks.ShutdownSeconds == 0 {
		return now.Truncate(time.Second)
	}
	return now.Add(time.Duration(d.vm.marks.ShutdownSeconds) * time.Second)
}

func (d *deletion) shutDown(ctx context.Context) error {
	if d.wasAskedToShutDown() || !d.vm.toolsRunning {
		return errMustWait
	}
	_, err := methods.ShutdownGuest(ctx, d.datacenter, &types.ShutdownGuest{This: d.vm.ref})
	switch {
	case isFault[*types.ToolsUnavailable](err):
		return d.powerOff(ctx)
	case err != nil && !fault.Is(err, fault.BackendBusy):
		return fmt.Errorf("asking the guest of %s to shut down: %w", d.vm.ref.Value, err)
	}
	if err := d.reread(ctx); err != nil {
		return err
	}
	if d.vm.off() {
		return nil
	}
	return errMustWait
}

func (d *deletion) wasAskedToShutDown() bool {
	return slices.ContainsFunc(d.vm.tasks, func(t task) bool {
		return t.kind == shutdownTask && !t.failed() && !d.restartedSince(t)
	})
}

func (d *deletion) restartedSince(earlier task) bool {
	return slices.ContainsFunc(d.vm.tasks, func(t task) bool {
		return t.kind == powerOnTask && compareAge(t.ref, earlier.ref) > 0
	})
}

// unregisterOrphan removes a VM that its host no longer has from vCenter's inventory, once that has lasted. It leaves
// any files, because no host can detach the volumes that destroying the VM would delete.
func (d *deletion) unregisterOrphan(ctx context.Context) error {
	now := d.datacenter.site.Clock.Now()
	deadline := d.datacenter.orphanDeadlines.setOnce(d.vm.ref, now.Add(orphanGrace))
	if now.Before(deadline) {
		return errMustWait
	}
	_, err := methods.UnregisterVM(ctx, d.datacenter, &types.UnregisterVM{This: d.vm.ref})
	if err != nil && !isGone(err) {
		return fmt.Errorf("unregistering %s, which is orphaned: %w", d.vm.ref.Value, err)
	}
	d.datacenter.site.Log.Warn("unregistered an orphaned VM; any files of it are still on the datastore",
		"machine", d.vm.marks.Name, "vm", d.vm.ref.Value, "vmx", d.vm.vmxPath)
	return errVMGone
}

func (f *foundVM) powerOff(ctx context.Context) error {
	started, err := methods.PowerOffVM_Task(ctx, f.datacenter, &types.PowerOffVM_Task{This: f.vm.ref})
	if err != nil {
		return fmt.Errorf("switching %s off: %w", f.vm.ref.Value, err)
	}
	if err := f.finish(ctx, started.Returnval); err != nil {
		return err
	}
	return f.reread(ctx)
}
