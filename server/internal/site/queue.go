package site

import (
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/cluster-api-lathe/lathe/server/internal/config"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Lane is a kind of work with a queue of its own at each site.
type Lane string

// The lanes.
const (
	Creates       Lane = "create"
	ControlPlanes Lane = "control_plane"
	Bootstraps    Lane = "bootstrap"
	Deletes       Lane = "delete"
	Reads         Lane = "read"
	Checks        Lane = "check"
)

// laneWidth is how many calls run at once in each lane but Creates, which the site's limits set.
const laneWidth = 32

// maxWaitingBytes bounds the requests that wait in one queue, each of which may carry large bootstrap data.
const maxWaitingBytes = 32 << 20

// queue admits a few calls at once, in order, and refuses them when too many wait.
type queue struct {
	lane    Lane
	slots   *semaphore.Weighted
	length  int64
	waiting atomic.Int64
	running atomic.Int64
	bytes   atomic.Int64
}

func newQueues(limits config.Limits) map[Lane]*queue {
	queues := map[Lane]*queue{}
	for _, lane := range []Lane{Creates, ControlPlanes, Bootstraps, Deletes, Reads, Checks} {
		width := laneWidth
		if lane == Creates {
			width = limits.ConcurrentCreates
		}
		queues[lane] = &queue{lane: lane, slots: semaphore.NewWeighted(int64(width)), length: int64(limits.QueueLength)}
	}
	return queues
}

func (q *queue) enter(ctx context.Context, size int64) error {
	if !q.slots.TryAcquire(1) {
		defer q.waiting.Add(-1)
		if q.waiting.Add(1) > q.length {
			return fault.New(fault.QueueFull, "the site's %s queue is full: its limit is %d waiting calls", q.lane, q.length)
		}
		defer q.bytes.Add(-size)
		if q.bytes.Add(size) > maxWaitingBytes {
			return fault.New(fault.QueueFull, "the site's %s queue is full: its limit is %d MiB of waiting requests", q.lane, maxWaitingBytes>>20)
		}
		if err := q.slots.Acquire(ctx, 1); err != nil {
			return fmt.Errorf("waiting in the site's %s queue: %w", q.lane, err)
		}
	}
	q.running.Add(1)
	return nil
}

func (q *queue) leave() {
	q.running.Add(-1)
	q.slots.Release(1)
}
