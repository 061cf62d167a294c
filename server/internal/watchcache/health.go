package watchcache

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// The health states, under shorter names.
const (
	Connecting = lathev1.HealthState_HEALTH_STATE_CONNECTING
	Healthy    = lathev1.HealthState_HEALTH_STATE_HEALTHY
	Unhealthy  = lathev1.HealthState_HEALTH_STATE_UNHEALTHY
)

// Health is the state of a watch cache's watch. Two values are equal if nothing has changed between them.
type Health struct {
	State lathev1.HealthState
	// Cause is set when the state is Unhealthy.
	Cause *fault.Error
	Since time.Time
	// PlatformID identifies the platform that the reports come from.
	PlatformID backend.PlatformID
}

// Proto returns the health as the API gives it.
func (h Health) Proto() *lathev1.SiteHealth {
	health := &lathev1.SiteHealth{State: h.State, Since: timestamppb.New(h.Since)}
	if h.Cause != nil {
		health.Reason = fault.Word(h.Cause.Reason)
		health.Message = fault.Clip(h.Cause.Message)
	}
	return health
}

// Ready waits while the watch is connecting, then returns why it is unhealthy, if it is.
func (c *Cache) Ready(ctx context.Context) error {
	// No machine has this name, so only health wakes the reader.
	reader := c.Follow("-")
	defer reader.Close()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-reader.Changed():
		}
		if health := c.Health(); health.Cause != nil {
			return health.Cause
		} else if health.State == Healthy {
			return nil
		}
	}
}

// setHealth wakes every reader, and reports true, if the health has changed. c.mu is held.
func (c *Cache) setHealth(state lathev1.HealthState, cause *fault.Error) bool {
	// Compare only the reason, because a network error's message has a different port at each attempt.
	if c.health.State == state && (cause == nil || cause.Reason == c.health.Cause.Reason) {
		return false
	}
	if c.health.State != state {
		c.health.Since = c.clock.Now()
	}
	c.health.State = state
	c.health.Cause = cause
	for _, readers := range c.readers {
		for reader := range readers {
			reader.wake()
		}
	}
	return true
}

// platformAnswered is called when an RPC has reached the platform. If the watch is backing off because the platform was
// unreachable, it makes it retry now. c.mu is held.
func (c *Cache) platformAnswered() {
	if c.health.Cause != nil && c.health.Cause.Reason == fault.SiteUnreachable {
		select {
		case c.retryNow <- struct{}{}:
		default:
		}
	}
}
