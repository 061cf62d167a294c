// Package watchcache shares one backend watch among all the readers of a site and scope.
package watchcache

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/quota"
)

// catchUpTime is how long a watch may lag behind what a call has read from the platform.
const catchUpTime = 2 * time.Minute

// Cache holds the latest report on each machine in one scope.
type Cache struct {
	clock clockwork.Clock
	// settleTime is how long a new machine may be missing from the platform's lists.
	settleTime time.Duration
	// retryNow cuts short the wait after a failed watch.
	retryNow chan struct{}

	mu      sync.RWMutex
	entries map[string]entry
	// usage has the sum of each tenant's machines, which set keeps up to date.
	usage  map[string]quota.Usage
	health Health
	// readers are by the name that they follow; "" follows all.
	readers map[string]map[*Reader]struct{}
}

// entry holds two reports on one name: the watch's, and the latest that an RPC read from the platform. The RPC's report
// lets a caller read its own writes. It expires, so that a machine which the watch never sees cannot stay in the cache
// for ever.
type entry struct {
	watched  *Report
	answered *Report
}

func (e entry) latest() *Report {
	if e.watched == nil || (e.answered != nil && e.answered.newerThan(e.watched)) {
		return e.answered
	}
	return e.watched
}

func (e entry) present() *Report {
	if latest := e.latest(); latest != nil && !latest.absent {
		return latest
	}
	return nil
}

// New returns an empty watch cache, which Run fills.
func New(clock clockwork.Clock, settleTime time.Duration) *Cache {
	return &Cache{
		clock:      clock,
		settleTime: settleTime,
		retryNow:   make(chan struct{}, 1),
		entries:    map[string]entry{},
		usage:      map[string]quota.Usage{},
		health:     Health{State: Connecting, Since: clock.Now()},
		readers:    map[string]map[*Reader]struct{}{},
	}
}

// Get returns the latest report on name, or nil, and the health that says how far to trust it.
func (c *Cache) Get(name string) (*Report, Health) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.entries[name].present(), c.health
}

// WatchedCopies returns the copies that the watch has seen of a tenant's machine. It sees some that a search by the
// machine's name does not find.
func (c *Cache) WatchedCopies(name, tenant string) []backend.Machine {
	c.mu.RLock()
	defer c.mu.RUnlock()
	watched := c.entries[name].watched
	if watched == nil || watched.Tenant != tenant {
		return nil
	}
	var copies []backend.Machine
	for _, id := range watched.Copies {
		copies = append(copies, backend.Copy(watched.Marks, id))
	}
	return copies
}

// Health says whether the watch is working.
func (c *Cache) Health() Health {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.health
}

// List returns every machine, in order of name.
func (c *Cache) List() []*Report {
	c.mu.RLock()
	reports := make([]*Report, 0, len(c.entries))
	for _, e := range c.entries {
		if report := e.present(); report != nil {
			reports = append(reports, report)
		}
	}
	c.mu.RUnlock()
	slices.SortFunc(reports, func(a, b *Report) int { return strings.Compare(a.Name, b.Name) })
	return reports
}

// Record adds what a call has read from the platform.
func (c *Cache) Record(report *Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.platformAnswered()
	// An unmarked build may not be Lathe's, so it is not cached. Only a caller that asks for it by name is told of it.
	if report.Unmarked {
		return
	}
	e := c.entries[report.Name]
	if e.answered == nil || report.newerThan(e.answered) {
		c.set(report.Name, entry{watched: e.watched, answered: report.datedAfter(e.latest())})
	}
}

// Freshest returns the report to answer a call with. That is the call's own, unless the cache knows of a later step of the
// machine's power requests. No event would follow to correct such an answer.
func (c *Cache) Freshest(own *Report) *Report {
	cached, _ := c.Get(own.Name)
	if cached != nil && cached.hasLaterPowerStep(own) {
		return cached
	}
	return own
}

// RecordAbsent records that a read which started at observed found no machine.
func (c *Cache) RecordAbsent(name string, observed time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.platformAnswered()
	e := c.entries[name]
	// Keep a report that is newer than the read: the machine may have been created after the read began.
	if report := e.present(); report != nil && !report.Observed.After(observed) {
		c.set(name, entry{watched: e.watched, answered: report.tombstone(observed)})
	}
}

// RecordReleased records that a machine is no longer Lathe's. Unlike RecordAbsent it names the machine, since the cache
// may already show that its VM has been adopted again.
func (c *Cache) RecordReleased(released *Report) {
	c.Record(released.tombstone(c.clock.Now()))
}

// DropAnswer forgets what calls have read under a name, which leaves only the watch's report. A record of absence stays,
// since the watch may still show a machine that has been released.
func (c *Cache) DropAnswer(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[name]; e.answered == nil || !e.answered.absent {
		c.set(name, entry{watched: e.watched})
	}
}

// dropMissedAnswer is for a name that a new watch has not found. If a call read a machine of that name so long before
// the watch began that lists must have shown it, the machine has gone, and no watch will report that. c.mu is held.
func (c *Cache) dropMissedAnswer(name string, watchBegan time.Time) {
	e := c.entries[name]
	if e.answered == nil || e.answered.absent {
		return
	}
	listedBy := e.answered.Observed.Add(c.settleTime)
	if listedBy.Before(watchBegan) {
		c.set(name, entry{watched: e.watched})
	}
}

// watched stores the watch's report on one name. c.mu is held.
func (c *Cache) watched(name string, machines []backend.Machine, now time.Time) {
	e := c.entries[name]
	switch {
	case len(machines) > 0:
		report := NewReport(machines, now)
		// A watch reports in order, so a step back means that someone has reverted the machine. What an RPC read
		// before that would otherwise count as newer.
		if report.isRevertOf(e.watched) {
			e.answered = nil
		}
		e.watched = report
	case e.watched != nil && !e.watched.absent:
		e.watched = e.watched.tombstone(now)
	default:
		return
	}
	c.set(name, e)
}

// expire drops RPCs' reports and tombstones that are older than catchUpTime, by when the watch has caught up with them.
func (c *Cache) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.health.State != Healthy {
		return
	}
	limit := c.clock.Now().Add(-catchUpTime)
	for name, e := range c.entries {
		kept := e
		if e.answered != nil && e.answered.Observed.Before(limit) {
			kept.answered = nil
		}
		if kept.answered == nil && e.watched != nil && e.watched.absent && e.watched.Observed.Before(limit) {
			kept.watched = nil
		}
		if kept != e {
			c.set(name, kept)
		}
	}
}

// set stores an entry, and wakes its readers if they would see a change. c.mu is held.
func (c *Cache) set(name string, e entry) {
	before := c.entries[name].present()
	if e == (entry{}) {
		delete(c.entries, name)
	} else {
		c.entries[name] = e
	}
	c.addToUsage(before, -1)
	c.addToUsage(e.present(), 1)
	if Same(before, e.present()) {
		return
	}
	for _, followed := range []string{"", name} {
		for reader := range c.readers[followed] {
			reader.changed[name] = struct{}{}
			reader.wake()
		}
	}
}
