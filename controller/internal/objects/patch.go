package objects

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/cluster-api/util/patch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// ErrStale means that a write was refused because the object has changed or gone. The watch brings another reconcile.
var ErrStale = errors.New("the object has changed")

// FieldManager is on PatchIfUnchanged's writes, which the webhooks let through. It differs from the one under which a
// plan's objects are applied, since those carry a user's edits, and the webhooks must judge them.
const FieldManager = "lathe-reconciler"

const (
	cachePollInterval = 10 * time.Millisecond
	cacheTimeout      = time.Minute
)

// Patch writes what differs between two copies of a cached object, in its metadata, spec or status. It overwrites
// other changes to the same fields. It returns once the cache shows the write, so the next reconcile sees it.
func (e Env) Patch(ctx context.Context, before, after client.Object) error {
	if equality.Semantic.DeepEqual(before, after) {
		return nil
	}
	// A reconcile can be long enough for its object to be deleted and made again.
	cached, err := readCached(ctx, e.Client, before)
	if err != nil {
		return staleIfChanged(err)
	}
	if cached.GetUID() != before.GetUID() {
		return ErrStale
	}
	helper, err := patch.NewHelper(before, waitingClient{e.Client})
	if err != nil {
		return err
	}
	return helper.Patch(ctx, after)
}

// PatchIfUnchanged writes a change to the metadata or spec that is right only for the version that was read, and
// fails with ErrStale otherwise. Cluster API's patch helper has no such lock. On success, after is the stored object.
func (e Env) PatchIfUnchanged(ctx context.Context, before, after client.Object) error {
	locked := client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
	return waitingClient{e.Client}.Patch(ctx, after, locked, client.FieldOwner(FieldManager))
}

// RemoveFinalizer lets a deleted object go.
func (e Env) RemoveFinalizer(ctx context.Context, object client.Object) error {
	released := object.DeepCopyObject().(client.Object)
	controllerutil.RemoveFinalizer(released, infrav1.Finalizer)
	if err := e.PatchIfUnchanged(ctx, object, released); err != nil {
		return err
	}
	// The API server answers the removal of the last finalizer with the old resource version.
	return waitForCache(ctx, e.Client, object, func(cached client.Object) (bool, error) {
		return !controllerutil.ContainsFinalizer(cached, infrav1.Finalizer), nil
	})
}

// IsCurrent is false if the cache has a later version of the object. That version gets a reconcile of its own.
func (e Env) IsCurrent(ctx context.Context, object client.Object) bool {
	cached, err := readCached(ctx, e.Client, object)
	return err == nil && cached.GetResourceVersion() == object.GetResourceVersion()
}

// waitingClient is a client whose patches return once its cache shows them.
type waitingClient struct{ client.Client }

func (c waitingClient) Patch(ctx context.Context, object client.Object, change client.Patch, options ...client.PatchOption) error {
	if err := c.Client.Patch(ctx, object, change, options...); err != nil {
		return staleIfChanged(err)
	}
	return waitForVersion(ctx, c.Client, object)
}

func (c waitingClient) Status() client.SubResourceWriter {
	return waitingStatusWriter{SubResourceWriter: c.Client.Status(), cache: c.Client}
}

type waitingStatusWriter struct {
	client.SubResourceWriter
	cache client.Reader
}

func (w waitingStatusWriter) Patch(ctx context.Context, object client.Object, change client.Patch, options ...client.SubResourcePatchOption) error {
	if err := w.SubResourceWriter.Patch(ctx, object, change, options...); err != nil {
		return staleIfChanged(err)
	}
	return waitForVersion(ctx, w.cache, object)
}

func staleIfChanged(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return ErrStale
	}
	return err
}

func waitForVersion(ctx context.Context, cache client.Reader, written client.Object) error {
	return waitForCache(ctx, cache, written, func(cached client.Object) (bool, error) {
		order, err := resourceversion.CompareResourceVersion(cached.GetResourceVersion(), written.GetResourceVersion())
		return order >= 0, err
	})
}

// waitForCache returns once the cached object passes a test, or is gone.
func waitForCache(ctx context.Context, cache client.Reader, object client.Object, passes func(cached client.Object) (bool, error)) error {
	err := wait.PollUntilContextTimeout(ctx, cachePollInterval, cacheTimeout, true, func(ctx context.Context) (bool, error) {
		cached, err := readCached(ctx, cache, object)
		if err != nil {
			return true, client.IgnoreNotFound(err)
		}
		if cached.GetUID() != object.GetUID() {
			return true, nil
		}
		return passes(cached)
	})
	if err != nil {
		return fmt.Errorf("waiting for the cache to show a write: %w", err)
	}
	return nil
}

// readCached returns the cache's version of an object. It shares its memory with the cache, and must not be changed.
func readCached(ctx context.Context, cache client.Reader, object client.Object) (client.Object, error) {
	cached := reflect.New(reflect.TypeOf(object).Elem()).Interface().(client.Object)
	// An unstructured object has no other way to say which kind to read.
	cached.GetObjectKind().SetGroupVersionKind(object.GetObjectKind().GroupVersionKind())
	err := cache.Get(ctx, client.ObjectKeyFromObject(object), cached, client.UnsafeDisableDeepCopy)
	return cached, err
}
