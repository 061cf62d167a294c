package secrets

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

func (r *reconciler) apply(ctx context.Context, o observed, d decision) (reconcile.Result, error) {
	if d.action == "" {
		if d.requeueAt.IsZero() {
			return reconcile.Result{}, nil
		}
		return r.env.RequeueAt(d.requeueAt), nil
	}
	// Each namespace has its own queue, so one with many missing Secrets delays no other.
	done, ok := r.limiter.TryAcquire(o.key, o.key.Namespace)
	if !ok {
		return reconcile.Result{}, nil
	}
	defer done()
	switch d.action {
	case search:
		err := r.search(ctx, o)
		r.history.Record(o.key, o.inputs(), search, backoff.Attempt[struct{}]{Started: o.now, Ended: r.env.Clock.Now(), Err: err})
		if objects.IgnoreStale(err) != nil {
			return reconcile.Result{}, err
		}
		return objects.Requeue(), nil
	case protect:
		return reconcile.Result{}, r.patch(ctx, protect, o.secret, protected(o.secret, o.moves))
	default:
		return reconcile.Result{}, r.release(ctx, o.secret)
	}
}

func (r *reconciler) search(ctx context.Context, o observed) error {
	secret, err := objects.Find[corev1.Secret](ctx, r.env.APIReader, o.key.Namespace, o.key.Name)
	if err != nil {
		return fmt.Errorf("reading the Secret: %w", err)
	}
	if secret == nil || !needsProtection(secret, o.moves) {
		return nil
	}
	return r.patch(ctx, protect, secret, protected(secret, o.moves))
}

// release asks the API server for the Secret's users first, since the cache may lack one that was made just now.
func (r *reconciler) release(ctx context.Context, secret *corev1.Secret) error {
	for _, list := range objects.SecretUsers() {
		if err := r.env.APIReader.List(ctx, list, client.InNamespace(secret.Namespace)); err != nil {
			return fmt.Errorf("listing the Secret's users: %w", err)
		}
		users, err := meta.ExtractList(list)
		if err != nil {
			return err
		}
		for _, user := range users {
			if slices.Contains(objects.Secrets(user.(client.Object)), secret.Name) {
				return nil
			}
		}
	}
	return r.patch(ctx, release, secret, released(secret))
}

func (r *reconciler) patch(ctx context.Context, a action, before, after *corev1.Secret) error {
	err := r.env.PatchIfUnchanged(ctx, before, after)
	objects.LogAction(ctx, string(a), err)
	return err
}
