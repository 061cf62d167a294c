package vsphere

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// vCenter's power calls take no changeVersion, so a slow lathe-server's shutdown could reach a guest that another has
// rebooted meanwhile. To prevent that, a lathe-server stores a claim on the VM before each such call, and gives the call
// up when the claim expires. While a claim stands, no request takes a step.

// claimLife has to cover the task that stores a claim, and the call that follows it.
const claimLife = 20 * time.Second

var errClaimExpired = fault.New(fault.BackendBusy, "vCenter took more than %v to record a power step", claimLife)

// claimAndCall stores next with a claim, and then makes the call that starts a task of the kind. If vCenter's answer is
// lost, it fails and leaves the claim. Otherwise it keeps the answer for releaseStep.
func (c *powerChange) claimAndCall(ctx context.Context, next powerRecord, kind taskKind) error {
	clock := c.datacenter.site.Clock
	until := clock.Now().Add(claimLife)
	next.Claim = powerClaim{RequestID: next.Request.ID, Kind: kind, Until: until.UnixMilli(), AfterTask: newestTask(c.vm.tasks).Value}
	if err := c.writeRecord(ctx, next); err != nil {
		return err
	}
	err := c.callWithin(ctx, kind, clock.Until(until))
	_, hasFailed := errors.AsType[taskFailure](err)
	_, wasRefused := errors.AsType[*vimError](err)
	wasNotTaken := errors.Is(err, errClaimExpired) || fault.Is(err, fault.BackendThrottled)
	if err != nil && !hasFailed && !wasRefused && !wasNotTaken {
		return err
	}
	c.answered = next.Claim
	c.answer = err
	return c.reread(ctx)
}

// callWithin makes a power call, and waits for its task. The call, but not the wait, is cut off once left has passed.
func (c *powerChange) callWithin(ctx context.Context, kind taskKind, left time.Duration) error {
	if left <= 0 {
		return errClaimExpired
	}
	claimed, cancel := context.WithTimeout(ctx, left)
	defer cancel()
	vm := c.vm.ref
	switch kind {
	case shutdownTask:
		if _, err := methods.ShutdownGuest(claimed, c.datacenter, &types.ShutdownGuest{This: vm}); err != nil {
			return fmt.Errorf("asking the guest of %s to shut down: %w", vm.Value, err)
		}
		return nil
	case powerOffTask:
		started, err := methods.PowerOffVM_Task(claimed, c.datacenter, &types.PowerOffVM_Task{This: vm})
		if err != nil {
			return fmt.Errorf("switching %s off: %w", vm.Value, err)
		}
		return c.finish(ctx, started.Returnval)
	default:
		started, err := methods.PowerOnVM_Task(claimed, c.datacenter, &types.PowerOnVM_Task{This: vm})
		if err != nil {
			return fmt.Errorf("switching %s on: %w", vm.Value, err)
		}
		return c.finish(ctx, started.Returnval)
	}
}

// releaseStep returns the step that ends the VM's claim, or nil while the claim's call can still reach vCenter.
func (c *powerChange) releaseStep() func(context.Context) error {
	site := c.datacenter.site
	claim := c.vm.powerRecord.Claim
	started, hasArrived := c.taskOf(claim)
	// The settle time covers a call that was cut off on its way, and lathe-servers whose clocks differ.
	hasExpired := site.Clock.Now().After(time.UnixMilli(claim.Until).Add(site.SettleTime))
	switch {
	case claim == c.answered:
		return c.releaseOwnClaim
	case hasArrived && started.ended():
		return func(ctx context.Context) error { return c.release(ctx, c.vm.powerRecord.afterCall(!started.failed())) }
	case hasExpired:
		// The call may have acted or not. The VM's state decides what comes next.
		return func(ctx context.Context) error { return c.release(ctx, c.vm.powerRecord) }
	default:
		return nil
	}
}

// releaseOwnClaim returns vCenter's answer to the claimed call, unless the next step deals with it.
func (c *powerChange) releaseOwnClaim(ctx context.Context) error {
	if err := c.release(ctx, c.vm.powerRecord.afterCall(c.answer == nil)); err != nil {
		return err
	}
	if isFault[*types.ToolsUnavailable](c.answer) {
		c.toolsUnavailable = true
		return nil
	}
	return c.answer
}

func (c *powerChange) release(ctx context.Context, next powerRecord) error {
	next.Claim = powerClaim{}
	if err := c.writeRecord(ctx, next); err != nil {
		return err
	}
	return c.reread(ctx)
}

// afterCall returns the record with the result of its claim's call.
func (r powerRecord) afterCall(succeeded bool) powerRecord {
	if r.Claim.RequestID != r.Request.ID {
		return r
	}
	switch {
	case r.Claim.Kind == shutdownTask && succeeded:
		r.Asked = true
	case r.Claim.Kind == shutdownTask:
		r.ShutdownBy = 0
	case r.Claim.Kind == powerOffTask:
		r.Forced = succeeded
	case succeeded:
		return r.finished()
	}
	return r
}

// taskOf returns the task that a claim's call has started. It shows that the call has arrived, so nobody has to wait
// for the claim of a lathe-server that was killed afterwards.
func (c *powerChange) taskOf(claim powerClaim) (task, bool) {
	i := slices.IndexFunc(c.vm.tasks, func(t task) bool {
		isNewer := compareAge(t.ref, moref{Value: claim.AfterTask}) > 0
		return t.kind == claim.Kind && isNewer && c.datacenter.mayHaveStarted(&t)
	})
	if i < 0 {
		return task{}, false
	}
	return c.vm.tasks[i], true
}

func newestTask(tasks []task) (newest moref) {
	for _, t := range tasks {
		if compareAge(t.ref, newest) > 0 {
			newest = t.ref
		}
	}
	return newest
}
