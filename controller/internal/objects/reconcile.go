package objects

import (
	"context"
	"errors"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
)

// ControllerOptions are those of a controller whose reconciles wait for calls. A reconcile that returns an error is
// repeated within the same bounds as an action that failed.
func ControllerOptions() controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: sites.Concurrency,
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](backoff.Short.Min, backoff.Short.Max),
	}
}

// RequeueAt asks for a reconcile at a time, or at once if that has passed.
func (e Env) RequeueAt(at time.Time) reconcile.Result {
	return reconcile.Result{RequeueAfter: max(at.Sub(e.Clock.Now()), time.Nanosecond)}
}

// Requeue asks for another reconcile at once.
func Requeue() reconcile.Result { return reconcile.Result{RequeueAfter: time.Nanosecond} }

// IgnoreStale returns nil for ErrStale, since the watch brings another reconcile.
func IgnoreStale(err error) error {
	if errors.Is(err, ErrStale) {
		return nil
	}
	return err
}

// LogAction logs an action with its result. The context's logger names the object.
func LogAction(ctx context.Context, action string, err error) {
	logger := log.FromContext(ctx).WithValues("action", action)
	if err != nil {
		failure := condition.FromError(err)
		logger.Info("Action failed", "reason", failure.Reason, "message", failure.Message)
		return
	}
	logger.Info("Action succeeded")
}
