package clients

import (
	"context"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	firstBackoff = 100 * time.Millisecond
	maxBackoff   = 5 * time.Second
	// shortestAttempt is the least time that is worth starting another attempt with.
	shortestAttempt = 100 * time.Millisecond
)

// retryPolicy applies to every unary call, since each is safe to repeat on any worker. For Power, that is because a retry
// has the same request id.
type retryPolicy struct {
	timeout     time.Duration
	maxAttempts int
}

func (p retryPolicy) intercept(
	ctx context.Context, method string, request, reply any,
	conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(p.timeout)
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for attempt := 1; ; attempt++ {
		start := time.Now()
		err := invoke(ctx, method, request, reply, conn, options...)
		if err == nil || attempt == p.maxAttempts {
			return err
		}
		wait, transient := retryWait(err, attempt)
		// An attempt that the deadline cuts short would only replace the worker's error with a timeout.
		if !transient || wait > time.Until(deadline)-max(time.Since(start), shortestAttempt) {
			return err
		}
		if err := sleep(ctx, wait); err != nil {
			return err
		}
	}
}

// retryWait returns how long to wait after a number of failures, and whether waiting can help.
func retryWait(err error, failures int) (time.Duration, bool) {
	if delay := RetryDelay(err); delay > 0 {
		// Jitter only adds, since the worker's delay is the least that it asks for.
		return max(delay, delay+rand.N(delay/5+1)), true
	}
	ceiling := min(firstBackoff<<min(failures-1, 10), maxBackoff)
	return ceiling/2 + rand.N(ceiling/2), status.Code(err) == codes.Unavailable
}

func sleep(ctx context.Context, wait time.Duration) error {
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}
