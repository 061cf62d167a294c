package objects

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
)

// Runner performs a reconciler's actions, and keeps how each one ended for the next reconcile to decide on.
type Runner[Action ~string, Answer any] struct {
	backoff.History[Action, Answer]
	Limiter *sites.Limiter
	Clock   clock.PassiveClock
}

// Job is one action on one object.
type Job[Action ~string] struct {
	Object types.NamespacedName
	Action Action
	// Inputs is the fingerprint under which the history keeps the attempt.
	Inputs string
	// Queue names the Limiter's queue for an action that may hang. An action without one is never held back.
	Queue string
}

// Run performs a job, logs it and records it, and asks for another reconcile. If the job's queue is full it does
// nothing, and the object is reconciled again when its turn comes.
func (r *Runner[Action, Answer]) Run(ctx context.Context, job Job[Action], perform func() (Answer, error)) reconcile.Result {
	if job.Queue != "" {
		release, ok := r.Limiter.TryAcquire(job.Object, job.Queue)
		if !ok {
			return reconcile.Result{}
		}
		defer release()
	}

	attempt := backoff.Attempt[Answer]{Started: r.Clock.Now()}
	attempt.Answer, attempt.Err = perform()
	attempt.Ended = r.Clock.Now()
	if errors.Is(attempt.Err, ErrStale) {
		// The watch brings the object's new version, and with it another reconcile.
		return reconcile.Result{}
	}
	LogAction(ctx, string(job.Action), attempt.Err)
	r.Record(job.Object, job.Inputs, job.Action, attempt)
	return Requeue()
}
