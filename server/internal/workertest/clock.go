package workertest

import (
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
)

// Clock is a fake clock that advances with real time. A test can also skip ahead, which fires the timers in between.
type Clock struct {
	*clockwork.FakeClock
}

func startClock(t testing.TB) *Clock {
	c := &Clock{clockwork.NewFakeClockAt(time.Now())}
	go func() {
		last := time.Now()
		ticks := time.Tick(2 * time.Millisecond)
		for t.Context().Err() == nil {
			now := <-ticks
			c.Advance(now.Sub(last))
			last = now
		}
	}()
	return c
}

// Skip moves the time on.
func (c *Clock) Skip(d time.Duration) { c.Advance(d) }

// Now returns a later time at each call, as the real clock does. That matters because reports are ordered by time.
func (c *Clock) Now() time.Time {
	c.Advance(time.Nanosecond)
	return c.FakeClock.Now()
}
