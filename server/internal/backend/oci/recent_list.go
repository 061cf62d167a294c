package oci

import (
	"context"
	"time"
)

// OCI cannot list instances by their tags, so only a list of the whole compartment shows that a name has none. Create
// does without a list of its own if a recent one, usually the watch's, showed none. Two things can have got the name
// since then:
//
//   - An instance that another worker has launched. The retry token covers that, as it does while lists lag.
//   - An instance that was adopted, and so has no token. Adopt does not answer while a worker could still go by a list
//     from before the adoption.

// listLife is how long after a list began Create may go by it. That spans the time between two polls of a busy watch.
func (c *compartment) listLife() time.Duration { return 2 * c.quickInterval() }

// looksFree reports whether a recent list showed no instance of a name, and this worker has had no other sign of one.
func (c *compartment) looksFree(name string) bool {
	if c.hasIdentityPerNode {
		// The workers may not share their retry tokens.
		return false
	}
	c.memoryMu.Lock()
	defer c.memoryMu.Unlock()
	named := c.machines[name]
	hasSign := named != nil && (len(named.instances) > 0 || len(named.blockedAt) > 0)
	return !hasSign && c.Clock.Since(c.listedAt) < c.listLife()
}

// outwaitEarlierLists is called once a list has shown an instance's marks. If the instance has just been adopted, it
// waits until no worker goes by a list from before that one.
func (c *compartment) outwaitEarlierLists(ctx context.Context, i *instance) error {
	if !i.adopted() || c.Clock.Since(i.marks.Created) > c.SettleTime+c.listLife() {
		return nil
	}
	select {
	case <-c.Clock.After(c.listLife()):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
