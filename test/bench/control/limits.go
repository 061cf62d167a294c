package main

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

// These are the defaults of a Lathe site.
const (
	concurrentCreates = 16
	concurrentDeletes = 32
	idleConnections   = 64

	kubeVirtRequestsPerSecond = 200
	vSphereRequestsPerSecond  = 100
	ociRequestsPerSecond      = 10
	// ociPollInterval is the pause between polls while a machine is changing.
	ociPollInterval = 2 * time.Second
)

// newLimiter allows a burst of one second's requests, as a worker's does.
func newLimiter(perSecond int) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(perSecond), perSecond)
}

func withSlot(ctx context.Context, slots *semaphore.Weighted, work func() error) error {
	if err := slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer slots.Release(1)
	return work()
}
