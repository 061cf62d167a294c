package feed

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 10 * time.Second
	// steadyTime is how long a watch must last for its end to count as a first failure.
	steadyTime = 30 * time.Second
)

// Run keeps a watch on scope open until ctx ends.
func (f *Feed) Run(ctx context.Context, platform backend.Backend, scope string, log *slog.Logger) {
	var expiring sync.WaitGroup
	defer expiring.Wait()
	expiring.Go(func() { f.expireUntil(ctx) })

	delay := firstRetry
	for {
		began := f.clock.Now()
		err := f.watch(ctx, platform, scope, log)
		if ctx.Err() != nil {
			return
		}
		if f.clock.Since(began) > steadyTime {
			delay = firstRetry
		}
		cause := fault.From(err)
		f.failed(cause, log)

		wait := delay/2 + rand.N(delay/2)
		if cause.Reason == fault.BackendThrottled {
			wait = max(wait, cause.RetryAfter)
		}
		select {
		case <-ctx.Done():
			return
		case <-f.retryNow:
		case <-f.clock.After(wait):
		}
		delay = min(2*delay, lastRetry)
	}
}

func (f *Feed) watch(ctx context.Context, platform backend.Backend, scope string, log *slog.Logger) (err error) {
	defer fault.Recover(log, &err)
	platformID, err := platform.Locate(ctx)
	if err != nil {
		return err
	}
	if err := platform.Watch(ctx, scope, sink{feed: f, platformID: platformID, log: log}); err != nil {
		return err
	}
	return errors.New("the platform ended the watch")
}

func (f *Feed) failed(cause *fault.Error, log *slog.Logger) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// An expired session cuts a watch too, so the site is unhealthy only if the next attempt also fails.
	if f.health.State == Healthy {
		f.setHealth(Connecting, nil)
		log.Info("watch cut", "error", cause)
	} else if f.setHealth(Unhealthy, cause) {
		log.Warn("site unhealthy", "reason", fault.Word(cause.Reason), "error", cause)
	}
}

func (f *Feed) expireUntil(ctx context.Context) {
	ticker := f.clock.NewTicker(catchUpTime / 4)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.Chan():
			f.expire()
		}
	}
}

// sink takes the reports of one backend watch.
type sink struct {
	feed       *Feed
	platformID backend.PlatformID
	log        *slog.Logger
}

func (s sink) Snapshot(machines map[string][]backend.Machine) {
	f := s.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	now := f.clock.Now()
	if f.health.PlatformID.Known() && !f.health.PlatformID.Is(s.platformID) {
		// The address now leads to another platform, where nothing known so far holds.
		for name := range f.entries {
			f.set(name, entry{})
		}
	}
	f.health.PlatformID = s.platformID
	for name := range f.entries {
		if len(machines[name]) == 0 {
			f.watched(name, nil, now)
		}
	}
	for name, named := range machines {
		f.watched(name, named, now)
	}
	if f.setHealth(Healthy, nil) {
		s.log.Info("site healthy", "machines", len(machines))
	}
}

func (s sink) Update(name string, machines []backend.Machine) {
	s.feed.mu.Lock()
	defer s.feed.mu.Unlock()
	s.feed.watched(name, machines, s.feed.clock.Now())
}
