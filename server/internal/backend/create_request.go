package backend

import (
	"context"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Admit fails if a machine of this size would exceed its tenant's quota. Backend.Create calls it once it knows the size,
// and before it makes anything.
func (o CreateRequest) Admit(size Size) error {
	if o.Reserve == nil {
		return nil
	}
	return o.Reserve(size)
}

// Build runs start, the platform call that makes something, and cuts it off at the request's NotAfter.
// Delete relies on that: once NotAfter and the settle time have passed, no build can still appear.
func (o CreateRequest) Build(ctx context.Context, clock clockwork.Clock, start func(context.Context) error) error {
	left := o.NotAfter.Sub(clock.Now())
	if left <= 0 {
		return fault.New(fault.CreateExpired, "not_after (%s) has passed, so nothing was built",
			o.NotAfter.UTC().Format(time.RFC3339))
	}
	ctx, cancel := context.WithTimeout(ctx, left)
	defer cancel()
	return start(ctx)
}
