package share

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/cluster-api-lathe/lathe/server/internal/keylock"
)

// Slots is a semaphore at which clients take turns, and so do the tenants of each client. One holder's calls keep their
// order.
type Slots struct {
	slots   *semaphore.Weighted
	clients keylock.Locks[string]
	tenants keylock.Locks[Holder]
}

// NewSlots returns a number of free slots.
func NewSlots(count int) *Slots { return &Slots{slots: semaphore.NewWeighted(int64(count))} }

// TryAcquire takes a slot if one is free, and reports whether it did.
func (s *Slots) TryAcquire() bool { return s.slots.TryAcquire(1) }

// Acquire waits for a slot until ctx ends.
func (s *Slots) Acquire(ctx context.Context, holder Holder) error {
	// All three waits are first come, first served. Only one call of each tenant waits for its client's lock, and only
	// one call of each client for a slot, so a long line of one holder's calls is never ahead of another holder.
	unlockTenant, err := s.tenants.Lock(ctx, holder)
	if err != nil {
		return err
	}
	defer unlockTenant()
	unlockClient, err := s.clients.Lock(ctx, holder.Client)
	if err != nil {
		return err
	}
	defer unlockClient()
	return s.slots.Acquire(ctx, 1)
}

// Release frees a slot.
func (s *Slots) Release() { s.slots.Release(1) }
