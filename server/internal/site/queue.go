package site

import (
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/cluster-api-lathe/lathe/server/internal/config"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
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
)

// queueConcurrency is how many calls run at once in each queue but Creates, which the site's limits set.
const queueConcurrency = 32

// maxWaitingBytes bounds the requests that wait in one queue, each of which may carry large bootstrap data.
const maxWaitingBytes = 32 << 20

// queue admits a few calls at once, in order, and refuses them when too many wait.
type queue struct {
	queueName QueueName
	slots     *semaphore.Weighted
	length    int64
	waiting   atomic.Int64
	running   atomic.Int64
	bytes     atomic.Int64
}

func newQueues(limits config.Limits) map[QueueName]*queue {
	queues := map[QueueName]*queue{}
	for _, queueName := range []QueueName{Creates, ControlPlanes, Bootstraps, Deletes, Reads, Checks} {
		width := queueConcurrency
		if queueName == Creates {
			width = limits.ConcurrentCreates
		}
		queues[queueName] = &queue{queueName: queueName, slots: semaphore.NewWeighted(int64(width)), length: int64(limits.QueueLength)}
	}
	return queues
}

func (q *queue) enter(ctx context.Context, size int64) error {
	if !q.slots.TryAcquire(1) {
		defer q.waiting.Add(-1)
		if waiting := q.waiting.Add(1); waiting > q.length {
			return fault.New(fault.QueueFull, "the site's %s queue is full: its limit is %d waiting calls", q.queueName, q.length)
		}
		defer q.bytes.Add(-size)
		if waitingBytes := q.bytes.Add(size); waitingBytes > maxWaitingBytes {
			return fault.New(fault.QueueFull, "the site's %s queue is full: its limit is %d MiB of waiting requests", q.queueName, maxWaitingBytes>>20)
		}
		if err := q.slots.Acquire(ctx, 1); err != nil {
			return fmt.Errorf("waiting in the site's %s queue: %w", q.queueName, err)
		}
	}
	q.running.Add(1)
	return nil
}

func (q *queue) leave() {
	q.running.Add(-1)
	q.slots.Release(1)
}
