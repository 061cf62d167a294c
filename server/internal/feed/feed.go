// Package feed shares one backend watch among all the readers of a site and scope.
package feed

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// catchUpTime is how long a watch may lag behind what a call has read from the platform.
const catchUpTime = 2 * time.Minute

// Feed holds the latest report on each machine in one scope.
type Feed struct {
	clock clockwork.Clock
	// retryNow cuts short the wait after a failed watch.
	retryNow chan struct{}

	mu      sync.RWMutex
	entries map[string]entry
	health  Health
	// readers are by the name that they follow; "" follows all.
	readers map[string]map[*Reader]struct{}
}

// entry keeps the watch's word apart from a call's. A call's word lets a caller read its own writes, and
// expires, so that nothing which the watch never sees can stay for ever.
type entry struct {
	watched  *Report
	answered *Report
}

func (e entry) latest() *Report {
	if e.watched == nil || e.answered != nil && e.answered.newerThan(e.watched) {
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

// New returns an empty feed, which Run fills.
func New(clock clockwork.Clock) *Feed {
	return &Feed{
		clock:    clock,
		retryNow: make(chan struct{}, 1),
		entries:  map[string]entry{},
		health:   Health{State: Connecting, Since: clock.Now()},
		readers:  map[string]map[*Reader]struct{}{},
	}
}

// Get returns the latest report on name, or nil, and the health that says how far to trust it.
func (f *Feed) Get(name string) (*Report, Health) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.entries[name].present(), f.health
}

// Health says whether the watch is working.
func (f *Feed) Health() Health {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.health
}

// List returns every machine, in order of name.
func (f *Feed) List() []*Report {
	f.mu.RLock()
	reports := make([]*Report, 0, len(f.entries))
	for _, e := range f.entries {
		if report := e.present(); report != nil {
			reports = append(reports, report)
		}
	}
	f.mu.RUnlock()
	slices.SortFunc(reports, func(a, b *Report) int { return strings.Compare(a.Name, b.Name) })
	return reports
}

// Record adds what a call has read from the platform.
func (f *Feed) Record(report *Report) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.platformAnswered()
	// Nothing shows that an unmarked build is Lathe's, so only a caller who names it hears of it.
	if report.Unmarked {
		return
	}
	if e := f.entries[report.Name]; e.answered == nil || report.newerThan(e.answered) {
		f.set(report.Name, entry{watched: e.watched, answered: report})
	}
}

// RecordAbsent adds that a read which began at observed found no machine.
func (f *Feed) RecordAbsent(name string, observed time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.platformAnswered()
	e := f.entries[name]
	// A machine seen since the read began may have been made since.
	if report := e.present(); report != nil && !report.Observed.After(observed) {
		f.set(name, entry{watched: e.watched, answered: report.tombstone(observed)})
	}
}

// watched takes the watch's word on one name. f.mu is held.
func (f *Feed) watched(name string, machines []backend.Machine, now time.Time) {
	e := f.entries[name]
	switch {
	case len(machines) > 0:
		e.watched = NewReport(machines, now)
	case e.watched != nil && !e.watched.absent:
		e.watched = e.watched.tombstone(now)
	default:
		return
	}
	f.set(name, e)
}

// expire forgets calls' words and tombstones that the watch has had time to catch up with.
func (f *Feed) expire() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.health.State != Healthy {
		return
	}
	limit := f.clock.Now().Add(-catchUpTime)
	for name, e := range f.entries {
		kept := e
		if e.answered != nil && e.answered.Observed.Before(limit) {
			kept.answered = nil
		}
		if kept.answered == nil && e.watched != nil && e.watched.absent && e.watched.Observed.Before(limit) {
			kept.watched = nil
		}
		if kept != e {
			f.set(name, kept)
		}
	}
}

// set stores an entry, and wakes its readers if they would see a change. f.mu is held.
func (f *Feed) set(name string, e entry) {
	before := f.entries[name].present()
	if e == (entry{}) {
		delete(f.entries, name)
	} else {
		f.entries[name] = e
	}
	if Same(before, e.present()) {
		return
	}
	for _, followed := range []string{"", name} {
		for reader := range f.readers[followed] {
			reader.changed[name] = struct{}{}
			reader.wake()
		}
	}
}
