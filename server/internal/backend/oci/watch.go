package oci

import (
	"context"
	"reflect"
	"time"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

const (
	busyPoll = 2 * time.Second
	// terminatedRetention is how long the watch reports an instance after seeing it become terminated. OCI lists it for
	// half a day, but the list does not show whether another worker has since handled a Delete for the machine.
	terminatedRetention = 10 * time.Minute
)

func (c *compartment) watch(ctx context.Context, sink backend.Sink) error {
	var reported map[string][]backend.Machine
	for {
		machines, busy, err := c.poll(ctx)
		if err != nil {
			return err
		}
		if reported == nil {
			sink.Snapshot(machines)
		} else {
			for name := range reported {
				if machines[name] == nil {
					sink.Update(name, nil)
				}
			}
			for name, named := range machines {
				if !reflect.DeepEqual(named, reported[name]) {
					sink.Update(name, named)
				}
			}
		}
		reported = machines
		if err := c.rest(ctx, busy); err != nil {
			return err
		}
	}
}

// quickInterval is the time between polls while a machine is changing.
func (c *compartment) quickInterval() time.Duration { return min(busyPoll, c.pollInterval) }

// rest waits for the next poll. However often calls wake the watch, polls are at least the quick interval apart.
func (c *compartment) rest(ctx context.Context, busy bool) error {
	steady := c.Clock.NewTimer(c.pollInterval)
	defer steady.Stop()
	select {
	case <-ctx.Done():
	case <-c.Clock.After(c.quickInterval()):
	}
	if !busy {
		select {
		case <-ctx.Done():
		case <-c.wake:
		case <-steady.Chan():
		}
	}
	return ctx.Err()
}

// poll reports on every machine, and says whether any is changing. It does not share a list with RPCs, because theirs
// may be waiting behind others for the site's rate limit.
func (c *compartment) poll(ctx context.Context) (machines map[string][]backend.Machine, busy bool, err error) {
	began := c.Clock.Now()
	listed, err := c.readInstances(ctx, func() {})
	if err != nil {
		return nil, false, err
	}
	machines = map[string][]backend.Machine{}
	busy = c.awaited(began)
	addressesListed := false
	for name, instances := range listed {
		originals, copies := sortOut(instances, name)
		for _, i := range c.worthReporting(originals) {
			if i.damaged || (i.terminated() && c.Clock.Since(c.memoryOf(i).endedAt) > terminatedRetention) {
				continue
			}
			switch {
			case i.endedWithoutDelete():
				err = c.fetchDetails(ctx, i)
			case !addressesListed && c.needsAddresses(i):
				// One listing covers every instance, so do not repeat it for those for which it found no address.
				addressesListed = true
				err = c.listAddresses(ctx, i)
			}
			if err != nil {
				return nil, false, err
			}
			m := c.report(i)
			machines[name] = append(machines[name], m)
			readsLaunchSoon := m.Status == backend.StatusPendingAndGone && c.memoryOf(i).launchPause < c.pollInterval
			busy = busy || !i.steady() || expectsChange(m) || readsLaunchSoon
		}
		if len(machines[name]) > 0 {
			machines[name] = append(machines[name], copies...)
		}
	}
	return machines, busy, nil
}

// expectsChange reports whether a machine is about to change although its instance's state is steady.
func expectsChange(m backend.Machine) bool {
	lacksAddress := m.Status == backend.StatusOn && len(m.Addresses) == 0
	isUnderWay := m.Status == backend.StatusPending || m.Status == backend.StatusDeleting
	return lacksAddress || isUnderWay || m.Step.State == backend.StepDue
}
