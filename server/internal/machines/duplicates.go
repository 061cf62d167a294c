package machines

import (
	"context"
	"fmt"
	"slices"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/watchcache"
)

// Where a platform lets two lathe-servers build one name at the same time, the oldest build is the machine. The others
// are never started, and whichever call sees them next removes them.

// settleRace follows the start of a build on such a platform. It returns the report on the machine, which is own unless
// an older build has won.
func (c *call) settleRace(ctx context.Context, own *watchcache.Report) *watchcache.Report {
	seen, err := c.findByName(ctx)
	if err != nil || seen.report == nil {
		// The platform has accepted the build, so the call has succeeded. The follow-up looks again.
		return own
	}
	isAlone := len(seen.found) == 1 && backend.SameBuild(seen.report.Marks, own.Marks)
	if isAlone {
		return own
	}
	// The loser's Create may be refused, and then has no follow-up of its own.
	c.followUp(seen.report, job{onlyDuplicates: true})
	return seen.report
}

// removeDuplicates takes the next steps towards removing the builds that lost a race to machine, whoever asked for
// them. It records and returns the report on machine.
func (c *call) removeDuplicates(ctx context.Context, seen observation, machine backend.Machine) (*watchcache.Report, error) {
	left := []backend.Machine{machine}
	for _, found := range seen.found[1:] {
		duplicate := new(found.Report())
		if duplicate.LostRace() && !machine.Status.Final() {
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
