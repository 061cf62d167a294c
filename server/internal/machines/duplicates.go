package machines

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/watchcache"
)

// Where a platform lets two lathe-servers build one name at the same time, the oldest build is the machine. The others
// are never started, and whichever call sees them next removes them.

// platformClockLag is how far a platform's clock is assumed to be behind a lathe-server's, at most.
const platformClockLag = 10 * time.Second

// errWithdrawn ends a follow-up as any missing machine does.
var errWithdrawn = fault.New(fault.MachineNotFound, "nothing is left of the refused build")

// settleRace follows the start of a build on such a platform. It returns the report on the machine, which is own unless
// an older build has won.
func (c *call) settleRace(ctx context.Context, finder backend.RaceFinder, own *watchcache.Report) *watchcache.Report {
	began := c.now()
	result, err := finder.FindRace(ctx, c.key())
	if err == nil {
		// The search may have logged in again, and reached another platform.
		err = c.locate(ctx)
	}
	if err != nil || len(result.Machines) == 0 {
		// The platform has accepted the build, so the call has succeeded. The follow-up looks again.
		return own
	}
	seen := c.recordFound(result, began)
	isAlone := len(seen.found) == 1 && backend.SameBuild(seen.report.Marks, own.Marks)
	if isAlone {
		return own
	}
	if c.checkIsRequested(seen.report.Machine, own.SpecHash) != nil {
		c.followUp(seen.report, job{withdraw: &own.Marks})
	}
	return seen.report
}

// extendHandleToWinner is for a handle of the first release, which has no Until. If its build has lost a race to one that
// was asked for later, it stands for that one.
func (c *call) extendHandleToWinner(ctx context.Context, seen observation) error {
	finder, mayRace := c.Backend.(backend.RaceFinder)
	isOfFirstRelease := c.handle.UID == "" && c.handle.Until == 0
	if !mayRace || !isOfFirstRelease || seen.report == nil || c.handleNames(seen.report.Machine) {
		return nil
	}
	lost, err := finder.LostRaceAt(ctx, c.handle.LookupHint)
	if err != nil || lost.IsZero() {
		return err
	}
	// The winner was asked for before the loser ended. A machine that was asked for after that is another one.
	c.handle.Until = min(lost.Add(platformClockLag).UnixMilli(), c.handle.Created+maxRace.Milliseconds())
	return nil
}

// withdraw takes the next steps towards removing the build of a Create that was refused. It does so even if that build
// has become the oldest, since its caller no longer expects a machine.
func (c *call) withdraw(ctx context.Context, build backend.Marks) (*watchcache.Report, error) {
	seen, err := c.findByName(ctx)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(reportsOf(seen.found), func(machine backend.Machine) bool { return isToWithdraw(machine, build) })
	if i < 0 {
		return nil, errWithdrawn
	}
	left, err := seen.found[i].Delete(ctx)
	if err != nil {
		return nil, fmt.Errorf("removing the refused build: %w", err)
	}
	if left == nil {
		return nil, errWithdrawn
	}
	return seen.report, nil
}

func isToWithdraw(machine backend.Machine, build backend.Marks) bool {
	return backend.SameBuild(machine.Marks, build) && machine.IsDisposable()
}

// removeDuplicates takes the next steps towards removing the builds that lost a race to machine, whoever asked for
// them. It records and returns the report on machine.
func (c *call) removeDuplicates(ctx context.Context, seen observation, machine backend.Machine) (*watchcache.Report, error) {
	left := []backend.Machine{machine}
	for _, found := range seen.found[1:] {
		duplicate := new(found.Report())
		if duplicate.IsDisposable() && !machine.Status.Final() {
			var err error
			duplicate, err = found.Delete(ctx)
			if err != nil {
				return nil, fmt.Errorf("removing a duplicate: %w", err)
			}
		}
		if duplicate != nil {
			left = append(left, *duplicate)
		}
	}
	// Advance may return what Find read without reading again, so the report keeps Find's observation time.
	return c.record(slices.Concat(left, seen.copies), seen.report.Observed), nil
}
