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

var errGuestStopping = errors.New("the guest is shutting down")

func (f *foundVM) Delete(ctx context.Context) (*backend.Machine, error) {
	for range maxRounds {
		if !f.vm.reachable() || (f.cloning && !f.vm.progress.Prepared) {
			return f.remains(), nil
		}
		err := f.take(ctx, f.removeStep)
		failed, isFailure := errors.AsType[taskFailure](err)
		switch {
		case err == nil:
		case errors.Is(err, errVMGone):
			f.datacenter.lastSeen.destroyed(f.vm.marks.Name, f.vm.ref)
			return nil, nil
		case errors.Is(err, errStillRunning), errors.Is(err, errGuestStopping):
			return f.remains(), nil
		case isFailure:
			m := f.remains()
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

func (f *foundVM) remains() *backend.Machine {
	m := f.Report()
	if m.Status != backend.StatusDeleting && f.vm.reachable() {
		m.Reason, m.Message = backend.ReasonRemoving, "waiting for a task on the VM to end"
	}
	m.Status = backend.StatusDeleting
	m.Step = backend.Step{}
	return &m
}

func (f *foundVM) removeStep(ctx context.Context) error {
	now := f.datacenter.site.Clock.Now()
	next := f.vm.progress
	detach := detachForeignDisks(f.vm)
	switch {
	case next.OffBy.IsZero():
		// The shutdown deadline is decided once and stored. VMware Tools stops early in a shutdown, so deciding again
		// would cut the power of a guest that is still shutting down.
		next.OffBy = now.UTC().Truncate(time.Second)
		if f.vm.on() && f.vm.toolsRunning && f.vm.marks.ShutdownSeconds > 0 {
			next.OffBy = now.UTC().Add(time.Duration(f.vm.marks.ShutdownSeconds) * time.Second)
		}
		return f.reconfigure(ctx, next, types.VirtualMachineConfigSpec{})
	case f.vm.on() && now.Before(next.OffBy):
		return f.shutDown(ctx)
	case !f.vm.off():
		return f.powerOff(ctx)
	case f.outdated:
		// A volume may have been attached since the VM was read.
		return f.reread(ctx)
	case len(detach) > 0:
		return f.reconfigure(ctx, next, types.VirtualMachineConfigSpec{DeviceChange: detach})
	}
	started, err := methods.Destroy_Task(ctx, f.datacenter, &types.Destroy_Task{This: f.vm.ref})
	if err != nil {
		return fmt.Errorf("destroying %s: %w", f.vm.ref.Value, err)
	}
	if err := f.finish(ctx, started.Returnval); err != nil {
		return err
	}
	return errVMGone
}

func (f *foundVM) shutDown(ctx context.Context) error {
	asked := slices.ContainsFunc(f.vm.tasks, func(t task) bool {
		return t.kind == shutdownTask && !t.failed() && !f.restartedSince(t)
	})
	if asked || !f.vm.toolsRunning {
		return errGuestStopping
	}
	_, err := methods.ShutdownGuest(ctx, f.datacenter, &types.ShutdownGuest{This: f.vm.ref})
	switch {
	case isFault[*types.ToolsUnavailable](err):
		return f.powerOff(ctx)
	case err != nil && !fault.Is(err, fault.BackendBusy):
		return fmt.Errorf("asking the guest of %s to shut down: %w", f.vm.ref.Value, err)
	}
	if err := f.reread(ctx); err != nil {
		return err
	}
	if f.vm.off() {
		return nil
	}
	return errGuestStopping
}

func (f *foundVM) restartedSince(earlier task) bool {
	return slices.ContainsFunc(f.vm.tasks, func(t task) bool {
		return t.kind == powerOnTask && compareAge(t.ref, earlier.ref) > 0
	})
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
