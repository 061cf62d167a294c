package objects

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
)

// Edit is one reconcile's work on an object. Changes to the spec and metadata are saved before any to the status is
// made, since saving reads the status back.
type Edit[T client.Object] struct {
	Env
	Object T

	saved     T
	written   *client.Object
	firstSeen time.Time
	after     time.Duration
}

// Begin starts on the newest known version of an object. For one that is gone, or another controller's, it forgets
// what it knew and returns nil.
func Begin[T any, P Pointer[T], Memory any](ctx context.Context, env Env, tracker *Tracker[Memory], key client.ObjectKey) (*Edit[P], *Tracked[Memory], error) {
	cached, err := Find[T, P](ctx, env.Client, key.Namespace, key.Name)
	if err != nil {
		return nil, nil, err
	}
	if cached == nil || !env.Watches(cached) {
		tracker.forget(key)
		return nil, nil, nil
	}
	tracked := tracker.get(cached)
	object := tracked.latest(cached).(P)
	return &Edit[P]{Env: env, Object: object, saved: object.DeepCopyObject().(P), written: &tracked.written, firstSeen: tracked.firstSeen}, tracked, nil
}

// Save writes the spec and metadata if they have changed, whatever else has happened to the object.
func (e *Edit[T]) Save(ctx context.Context) error {
	return e.write(func(base T) error { return e.Client.Patch(ctx, e.Object, client.MergeFrom(base)) })
}

// SaveIfUnchanged is Save for a decision that rests on all that was read.
func (e *Edit[T]) SaveIfUnchanged(ctx context.Context) error {
	return e.write(func(base T) error {
		return e.Client.Patch(ctx, e.Object, client.MergeFromWithOptions(base, client.MergeFromWithOptimisticLock{}))
	})
}

// KeepFinalizer puts the finalizer on an object that needs it, also where someone has taken it off.
func (e *Edit[T]) KeepFinalizer(ctx context.Context, needed bool) error {
	if !needed || !controllerutil.AddFinalizer(e.Object, infrav1.Finalizer) {
		return nil
	}
	return e.SaveIfUnchanged(ctx)
}

// DropFinalizer lets the object go.
func (e *Edit[T]) DropFinalizer(ctx context.Context) error {
	controllerutil.RemoveFinalizer(e.Object, infrav1.Finalizer)
	return e.SaveIfUnchanged(ctx)
}

// SaveStatus writes the status if it has changed.
func (e *Edit[T]) SaveStatus(ctx context.Context) error {
	return e.write(func(base T) error { return e.Client.Status().Patch(ctx, e.Object, client.MergeFrom(base)) })
}

func (e *Edit[T]) write(patch func(base T) error) error {
	if equality.Semantic.DeepEqual(e.saved, e.Object) {
		return nil
	}
	// This puts the UID in the patch, so that it cannot reach a later object of the same name.
	base := e.saved.DeepCopyObject().(T)
	base.SetUID("")
	if err := patch(base); err != nil {
		e.Object = e.saved.DeepCopyObject().(T)
		if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
			return ErrStale
		}
		return err
	}
	e.Object.SetManagedFields(nil)
	e.saved = e.Object.DeepCopyObject().(T)
	*e.written = e.saved
	return nil
}

// Wait asks for another reconcile after a delay, and reports whether any of that is left.
func (e *Edit[T]) Wait(delay time.Duration) bool {
	if delay > 0 && (e.after == 0 || delay < e.after) {
		e.after = delay
	}
	return delay > 0
}

// Settling is true in an object's first second, when most waits end before they are worth a write.
func (e *Edit[T]) Settling() bool { return e.Wait(time.Second - time.Since(e.firstSeen)) }

// Result ends the reconcile.
func (e *Edit[T]) Result(err error) (reconcile.Result, error) {
	// A repeat would otherwise keep the urgency of this pass.
	result := reconcile.Result{Priority: new(int(workers.Usual))}
	if err != nil && !errors.Is(err, ErrStale) {
		return result, err
	}
	result.RequeueAfter = e.after
	return result, nil
}
