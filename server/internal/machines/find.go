package machines

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/watchcache"
)

// maxRace is the most by which the creation times of two racing builds can differ. A call lasts two minutes at most.
const maxRace = 5 * time.Minute

// observation is what the platform had under the machine's name.
type observation struct {
	// found has the machine and then its duplicates.
	found  []backend.Found
	copies []backend.Machine
	// report describes the machine, and is nil if there is none.
	report *watchcache.Report
	// unconfirmed says why there may be a machine although none was found.
	unconfirmed string
	// successor is set if the caller's machine is gone, and another has its name.
	successor *backend.Machine
}

func newObservation(found []backend.Found, copies []backend.Machine, observed time.Time) observation {
	seen := observation{found: found, copies: copies}
	if len(found) > 0 {
		seen.report = watchcache.NewReport(slices.Concat(reportsOf(found), copies), observed)
	}
	return seen
}

func reportsOf(found []backend.Found) []backend.Machine {
	machines := make([]backend.Machine, len(found))
	for i, one := range found {
		machines[i] = one.Report()
	}
	return machines
}

// findByName reads whichever machine has the name from the platform, and records the result in the watch cache.
func (c *call) findByName(ctx context.Context) (observation, error) {
	began := c.now()
	result, err := c.Backend.Find(ctx, c.key(), c.handle.LookupHint)
	if fault.Is(err, fault.MarksRemoved) || fault.Is(err, fault.MarkedAsTemplate) {
		// A watch that has not seen the machine yet never will, and Get would go on answering with an earlier read.
		c.Cache.DropAnswer(c.ref.GetName())
	}
	if err != nil {
		return observation{}, err
	}
	// Find may have logged in again, and the site's address may now reach a different platform.
	if err := c.locate(ctx); err != nil {
		return observation{}, err
	}
	if result.Unconfirmed != "" {
		return observation{unconfirmed: result.Unconfirmed}, nil
	}
	if len(result.Machines) == 0 {
		c.Cache.RecordAbsent(c.ref.GetName(), began)
		return observation{copies: result.Copies}, nil
	}
	return c.recordFound(result, began), nil
}

// recordFound records a result that has a machine in the watch cache. The search for it started at began.
func (c *call) recordFound(result backend.FindResult, began time.Time) observation {
	watched := c.Cache.WatchedCopies(c.ref.GetName(), result.Machines[0].Report().Tenant)
	seen := newObservation(result.Machines, slices.Concat(result.Copies, watched), began)
	c.Cache.Record(seen.report)
	return seen
}

// find is findByName for the machine that the request's handle names, with that machine's duplicates. It adds the
// copies that it sees to c.copies.
func (c *call) find(ctx context.Context) (observation, error) {
	seen, err := c.findByName(ctx)
	if err != nil {
		return observation{}, err
	}
	// A copy of a machine from an earlier release may pass for the machine once this call has deleted the original.
	found := slices.DeleteFunc(slices.Clone(seen.found), func(one backend.Found) bool {
		return slices.Contains(c.copies, one.Report().ID)
	})
	c.noteCopies(seen.copies)
	if err := c.extendHandleToWinner(ctx, seen); err != nil {
		return observation{}, err
	}
	found = c.namedByHandle(found)
	if len(found) == len(seen.found) {
		return seen, nil
	}
	named := newObservation(found, seen.copies, seen.report.Observed)
	if len(found) == 0 {
		named.successor = &seen.report.Machine
	}
	return named, nil
}

func (c *call) noteCopies(copies []backend.Machine) {
	for _, one := range copies {
		isNew := !slices.Contains(c.copies, one.ID)
		if isNew && one.Tenant == c.ref.GetTenant() {
			c.copies = append(c.copies, one.ID)
		}
	}
}

// namedByHandle returns the handle's machine, and the builds that raced with it.
func (c *call) namedByHandle(found []backend.Found) []backend.Found {
	named := slices.DeleteFunc(reportsOf(found), func(machine backend.Machine) bool { return !c.handleNames(machine) })
	return slices.DeleteFunc(found, func(one backend.Found) bool {
		created := one.Report().Created
		return !slices.ContainsFunc(named, func(machine backend.Machine) bool { return created.Sub(machine.Created).Abs() <= maxRace })
	})
}

// handleNames reports whether the request's handle stands for a machine. It may stand for a build whose marks cannot be
// read yet, which nothing changes until they can.
func (c *call) handleNames(machine backend.Machine) bool {
	return machine.Unmarked || c.handle.names(backend.Origin{UID: machine.UID, Created: machine.Created}, c.settled)
}

// findExisting is find for a call that needs the machine. It fails if there is none.
func (c *call) findExisting(ctx context.Context) (observation, error) {
	seen, err := c.find(ctx)
	switch {
	case err != nil:
		return observation{}, err
	case seen.unconfirmed != "":
		return observation{}, fault.New(fault.BackendBusy, "%s", seen.unconfirmed)
	case seen.report == nil:
		return observation{}, c.notFound(seen)
	}
	return seen, nil
}

func (c *call) notFound(seen observation) error {
	message := fmt.Sprintf("there is no machine %q", c.ref.GetName())
	if seen.successor != nil && c.handle.given() {
		message = fmt.Sprintf("the handle's machine is gone, and a later one is called %q", c.ref.GetName())
	}
	if len(c.copies) > 0 {
		message += "; copies of it, which Lathe leaves alone: " + strings.Join(firstCopies(c.copies), ", ")
	}
	return fault.New(fault.MachineNotFound, "%s", message)
}

// record updates the watch cache with the state after a change, which started at began. machines is as for
// watchcache.NewReport.
func (c *call) record(machines []backend.Machine, began time.Time) *watchcache.Report {
	report := watchcache.NewReport(machines, began)
	c.Cache.Record(report)
	return c.Cache.Freshest(report)
}
