package watchcache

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
	// steadyTime is how long a watch must last for the retry backoff to be reset.
	steadyTime = 30 * time.Second
)

// Run keeps a watch on scope open until ctx ends.
func (c *Cache) Run(ctx context.Context, platform backend.Backend, scope string, log *slog.Logger) {
	var expiring sync.WaitGroup
	defer expiring.Wait()
	expiring.Go(func() { c.expireUntil(ctx) })

	delay := firstRetry
	for {
		began := c.clock.Now()
		err := c.watch(ctx, platform, scope, log)
		if ctx.Err() != nil {
			return
		}
		if c.clock.Since(began) > steadyTime {
			delay = firstRetry
		}
		cause := fault.From(err)
		c.failed(cause, log)

		wait := delay/2 + rand.N(delay/2)
		if cause.Reason == fault.BackendThrottled {
			wait = max(wait, cause.RetryAfter)
		}
		select {
		case <-ctx.Done():
			return
		case <-c.retryNow:
		case <-c.clock.After(wait):
		}
		delay = min(2*delay, lastRetry)
	}
}

func (c *Cache) watch(ctx context.Context, platform backend.Backend, scope string, log *slog.Logger) (err error) {
	defer fault.Recover(log, &err)
	platformID, err := platform.Locate(ctx)
	if err != nil {
		return err
	}
	reports := sink{cache: c, platformID: platformID, began: c.clock.Now(), log: log}
	if err := platform.Watch(ctx, scope, reports); err != nil {
		return err
	}
	return errors.New("the platform ended the watch")
}

func (c *Cache) failed(cause *fault.Error, log *slog.Logger) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// An expired session cuts a watch too, so the site is unhealthy only if the next attempt also fails.
	if c.health.State == Healthy {
		c.setHealth(Connecting, nil)
		log.Info("watch cut", "error", cause)
		return
	}
	if changed := c.setHealth(Unhealthy, cause); changed {
		log.Warn("site unhealthy", "reason", fault.Word(cause.Reason), "error", cause)
	}
}

func (c *Cache) expireUntil(ctx context.Context) {
	ticker := c.clock.NewTicker(catchUpTime / 4)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.Chan():
			c.expire()
		}
	}
}

// sink takes the reports of one backend watch.
type sink struct {
	cache      *Cache
	platformID backend.PlatformID
	began      time.Time
	log        *slog.Logger
}

func (s sink) Snapshot(machines map[string][]backend.Machine) {
	c := s.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.clock.Now()
	if c.health.PlatformID.Known() && !c.health.PlatformID.Is(s.platformID) {
		// The address now leads to another platform, where nothing known so far holds.
		for name := range c.entries {
			c.set(name, entry{})
		}
	}
	c.health.PlatformID = s.platformID
	for name := range c.entries {
		if len(machines[name]) == 0 {
			c.watched(name, nil, now)
			c.dropMissedAnswer(name, s.began)
		}
	}
	for name, named := range machines {
		c.watched(name, named, now)
	}
	if changed := c.setHealth(Healthy, nil); changed {
		s.log.Info("site healthy", "machines", len(machines))
	}
}

func (s sink) Update(name string, machines []backend.Machine) {
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	s.cache.watched(name, machines, s.cache.clock.Now())
}
