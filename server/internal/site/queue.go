package site

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/cluster-api-lathe/lathe/server/internal/config"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/share"
)

// QueueName names one of the queues that each site has, one for each kind of work.
type QueueName string

// The queues.
const (
	Creates       QueueName = "create"
	ControlPlanes QueueName = "control_plane"
	Bootstraps    QueueName = "bootstrap"
	Deletes       QueueName = "delete"
	Reads         QueueName = "read"
	Checks        QueueName = "check"
	Powers        QueueName = "power"
	Consoles      QueueName = "console"
	// Confirmations has the calls that only record that a node has joined. They run in the background.
	Confirmations QueueName = "confirmation"
)

// queueConcurrency is how many calls run at once in each queue but Creates, which the site's limits set, and Consoles.
const queueConcurrency = 32

// consoleConcurrency is lower, because each call holds megabytes.
const consoleConcurrency = 8

// maxWaitingBytes bounds the requests that wait in one queue, each of which may carry large bootstrap data.
const maxWaitingBytes = 32 << 20

// queue admits a few calls at once, for each client and tenant in turn, and refuses them when too many wait.
type queue struct {
	queueName QueueName
	slots     *share.Slots
	// length and bytes limit the calls that wait.
	length, bytes *share.Limit
	waiting       atomic.Int64
	running       atomic.Int64
}

func newQueues(limits config.Limits) map[QueueName]*queue {
	queues := map[QueueName]*queue{}
	for _, queueName := range []QueueName{Creates, ControlPlanes, Bootstraps, Deletes, Reads, Checks, Powers, Consoles, Confirmations} {
		width := queueConcurrency
		switch queueName {
		case Creates:
			width = limits.ConcurrentCreates
		case Consoles:
			width = consoleConcurrency
		}
		queues[queueName] = &queue{
			queueName: queueName,
			slots:     share.NewSlots(width),
			length:    share.NewLimit(int64(limits.QueueLength), fmt.Sprintf("its limit of %d waiting calls", limits.QueueLength)),
			bytes:     share.NewLimit(maxWaitingBytes, fmt.Sprintf("its limit of %d MiB of waiting requests", maxWaitingBytes>>20)),
		}
	}
	return queues
}

func (q *queue) enter(ctx context.Context, holder share.Holder, size int64) error {
	acquired := q.slots.TryAcquire()
	if !acquired {
		if err := q.wait(ctx, holder, size); err != nil {
			return err
		}
	}
	q.running.Add(1)
	return nil
}

// wait takes a slot when the holder's turn comes, unless the queue has no room for the call.
func (q *queue) wait(ctx context.Context, holder share.Holder, size int64) error {
	releasePlace, err := q.length.Take(holder, 1)
	if err != nil {
		return q.full(err)
	}
	defer releasePlace()
	releaseBytes, err := q.bytes.Take(holder, size)
	if err != nil {
		return q.full(err)
	}
	defer releaseBytes()

	q.waiting.Add(1)
	defer q.waiting.Add(-1)
	if err := q.slots.Acquire(ctx, holder); err != nil {
		return fmt.Errorf("waiting in the site's %s queue: %w", q.queueName, err)
	}
	return nil
}

func (q *queue) hasCalls() bool { return q.running.Load() > 0 || q.waiting.Load() > 0 }

func (q *queue) full(cause error) error {
	return fault.New(fault.QueueFull, "the site's %s queue is full: %v", q.queueName, cause)
}

func (q *queue) leave() {
	q.running.Add(-1)
	q.slots.Release()
}
