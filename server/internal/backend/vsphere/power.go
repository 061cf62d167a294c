package vsphere

import (
	"context"
	"errors"
	"slices"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// vCenter cannot show that a guest has rebooted, and does not recognize a repeated call. So a reboot is a shutdown, a
// record that the VM was off, and a power-on. Each call that changes the VM's power is claimed first: see powerclaim.go.

var errRequestChanged = fault.New(fault.BackendBusy, "the machine's power request has just changed")

// powerChange is one call of Power.
type powerChange struct {
	*foundVM
	request backend.PowerRequest
	// answered is the last claim that this call has held and got vCenter's answer for, and answer is that answer.
	answered powerClaim
	answer   error
	// toolsUnavailable means that vCenter has refused to pass a shutdown on to the guest.
	toolsUnavailable bool
}

func (f *foundVM) Power(ctx context.Context, request backend.PowerRequest) (backend.Machine, error) {
	c := &powerChange{foundVM: f, request: request}
	if err := c.storeRequest(ctx); err != nil {
		return backend.Machine{}, err
	}
	for range maxRounds {
		step := c.nextPowerStep()
		if step == nil {
			return f.Report(), nil
		}
		err := f.take(ctx, step)
		if errors.Is(err, errStillRunning) {
			return f.Report(), nil
		}
		if err != nil {
			return backend.Machine{}, err
		}
	}
	return backend.Machine{}, errContended
}

func (foundClone) Power(context.Context, backend.PowerRequest) (backend.Machine, error) {
	return backend.Machine{}, fault.New(fault.PowerRefused, "the machine has no VM yet")
}

// storeRequest puts the request on the VM, unless it is there already.
func (c *powerChange) storeRequest(ctx context.Context) error {
	found := c.vm.powerRecord.Request
	endsFound := found.InProgress() && !c.request.InProgress()
	if found.ID == c.request.ID && !endsFound {
		return nil
	}
	for range maxRounds {
		if err := c.checkRequest(); err != nil {
			return err
		}
		next := c.newRecord()
		isStored := false
		err := c.take(ctx, func(ctx context.Context) error {
			if err := c.writeRecord(ctx, next); err != nil {
				return err
			}
			isStored = true
			return c.reread(ctx)
		})
		switch {
		case errors.Is(err, errStillRunning):
			return fault.New(fault.BackendBusy, "a task is running on %s", c.vm.ref.Value)
		case err != nil, isStored:
			return err
		case c.vm.powerRecord.Request != found:
			return errRequestChanged
		}
	}
	return errContended
}

// newRecord returns the record with which the request begins. A superseded request's call may still be on its way, and
// its guest may be shutting down. Such a guest has until the later of the two deadlines, unless the request forces it.
func (c *powerChange) newRecord() powerRecord {
	earlier := c.vm.powerRecord
	next := powerRecord{Request: c.request, Claim: earlier.Claim}
	if c.mayObeyShutdown() {
		next.ShutdownBy = max(earlier.ShutdownBy, c.request.Deadline)
	}
	return next
}

// checkRequest returns why the request cannot be stored on the VM as it is now.
func (c *powerChange) checkRequest() error {
	m := c.Report()
	switchesOff := c.request.InProgress() && c.request.Action != backend.Start && !c.vm.off()
	switch {
	case m.Status == backend.StatusDeleting:
		return fault.New(fault.MachineDeleting, "the machine is being deleted")
	case m.Status.Failed(), !m.Started():
		return fault.New(fault.PowerRefused, "the machine has failed, or has not been started")
	case !c.vm.reachable(), c.vm.question != nil:
		return fault.New(fault.PowerRefused, "%s", m.Message)
	case c.request.LeaveHost:
		return fault.New(fault.PowerRefused, "vSphere has no reboot that leaves the host; migrate the VM instead")
	case switchesOff && m.EphemeralRootDisk != "":
		return fault.New(fault.PowerRefused, "switching the VM off, which a reboot does too, would lose its data: %s", m.EphemeralRootDisk)
	}
	return nil
}

// nextPowerStep returns nil if the request has ended, or has to wait.
func (c *powerChange) nextPowerStep() func(context.Context) error {
	record := c.vm.powerRecord
	m := c.Report()
	// Since this call began, the request may have been superseded, and the VM deleted or reverted to a snapshot.
	isCurrent := record.Request.ID == c.request.ID && m.Started() && !m.Status.Final()
	canChange := c.vm.reachable() && c.vm.question == nil
	switch {
	case !isCurrent, !canChange, !record.Request.InProgress():
		return nil
	case record.Claim != powerClaim{}:
		return c.releaseStep()
	case record.Request.Action == backend.Start, record.WasOff:
		return c.startStep()
	case !c.vm.off():
		return c.stopStep()
	case record.Request.Action == backend.Reboot:
		return c.startStep()
	default:
		return c.storeOutcome
	}
}

// stopStep is for a VM that is on or suspended, and has to go off.
func (c *powerChange) stopStep() func(context.Context) error {
	record := c.vm.powerRecord
	switch {
	case !c.vm.on(), record.Request.ShouldForce(c.datacenter.site.Clock.Now()):
		return c.cutPower
	case record.Asked, c.isShuttingDown():
		return nil
	case c.vm.toolsRunning && !c.toolsUnavailable:
		return c.askGuest
	default:
		return c.cutPower
	}
}

// startStep is for a VM that has to end up on.
func (c *powerChange) startStep() func(context.Context) error {
	hasQueuedShutdown := slices.ContainsFunc(c.vm.tasks, func(t task) bool { return t.kind == shutdownTask && !t.ended() })
	switch {
	case hasQueuedShutdown, c.mayObeyShutdown():
		return nil
	case c.vm.on():
		return c.storeOutcome
	default:
		return c.switchOn
	}
}

// mayObeyShutdown reports whether the guest is on, and still has time to obey a shutdown that this request or a
// superseded one has asked for. Nothing shows that a guest has ignored one.
func (c *powerChange) mayObeyShutdown() bool {
	return c.vm.on() && c.datacenter.site.Clock.Now().Unix() < c.vm.powerRecord.ShutdownBy
}

// isShuttingDown reports whether the guest has come so far in a shutdown that VMware Tools has stopped.
func (c *powerChange) isShuttingDown() bool { return c.mayObeyShutdown() && !c.vm.toolsRunning }

func (c *powerChange) askGuest(ctx context.Context) error {
	next := c.vm.powerRecord
	next.ShutdownBy = next.Request.Deadline
	return c.claimAndCall(ctx, next, shutdownTask)
}

func (c *powerChange) cutPower(ctx context.Context) error {
	next := c.vm.powerRecord
	next.Forced = true
	return c.claimAndCall(ctx, next, powerOffTask)
}

// switchOn also resumes a suspended VM.
func (c *powerChange) switchOn(ctx context.Context) error {
	next := c.vm.powerRecord
	next.WasOff = true
	next.ShutdownBy = 0
	return c.claimAndCall(ctx, next, powerOnTask)
}

func (c *powerChange) storeOutcome(ctx context.Context) error {
	if err := c.writeRecord(ctx, c.vm.powerRecord.finished()); err != nil {
		return err
	}
	return c.reread(ctx)
}

// finished returns the record of a request whose last step is done.
func (r powerRecord) finished() powerRecord {
	request := r.Request
	request.Outcome = backend.PowerDone
	if r.Forced {
		request.Outcome = backend.PowerForced
	}
	return powerRecord{Request: request}
}

// writeRecord fails if the VM has changed since it was read.
func (c *powerChange) writeRecord(ctx context.Context, next powerRecord) error {
	// Advance switches on a VM that is off unless its progress says that it has been started.
	done := c.vm.progress
	done.Started = true
	return c.reconfigure(ctx, done, types.VirtualMachineConfigSpec{
		ExtraConfig: []types.BaseOptionValue{option(powerKey, backend.Encode(next))},
	})
}
