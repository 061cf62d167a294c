package vsphere

import (
	"context"
	"errors"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Release removes all of Lathe's keys in one reconfiguration. The VM stays in any DRS group and cluster module.
func (f *foundVM) Release(ctx context.Context) error {
	var removals []types.BaseOptionValue
	for _, key := range []string{marksKey, planKey, progressKey, stampKey, disksKey, powerKey} {
		removals = append(removals, option(key, ""))
	}
	for range maxRounds {
		if err := f.checkReleasable(); err != nil {
			return err
		}
		err := f.datacenter.writeKeys(ctx, f.vm, removals)
		if errors.Is(err, errVMChanged) {
			err = f.reread(ctx)
			if err == nil {
				continue
			}
		}
		// With errVMGone, another call has released or deleted the VM first.
		if err != nil && !errors.Is(err, errVMGone) {
			return err
		}
		f.datacenter.lastSeen.forgetVM(f.vm.marks.Name, f.vm.ref)
		return nil
	}
	return errContended
}

// checkReleasable also repeats the caller's checks, since another lathe-server may have begun some work since Find.
func (f *foundVM) checkReleasable() error {
	switch {
	case !f.vm.progress.OffBy.IsZero():
		return fault.New(fault.MachineDeleting, "the machine is being deleted")
	case f.vm.powerRecord.Request.InProgress():
		return fault.New(fault.ReleaseRefused, "the machine cannot be released while a power request is in progress")
	case !f.vm.reachable(), f.vm.question != nil:
		return fault.New(fault.ReleaseRefused, "the machine cannot be released now: %s", f.Report().Message)
	default:
		return nil
	}
}

func (foundClone) Release(context.Context) error {
	return fault.New(fault.ReleaseRefused, "the machine has no VM yet")
}
