package adopt

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// conflictBackoff paces the retries of a write to an object that a controller has changed meanwhile.
var conflictBackoff = wait.Backoff{Steps: 12, Duration: 10 * time.Millisecond, Factor: 1.5, Jitter: 0.2}

func (r *run) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: r.Namespace, Name: name}
}

// isAbsent is true if the object does not exist, or its kind is not installed.
func isAbsent(err error) bool { return apierrors.IsNotFound(err) || meta.IsNoMatchError(err) }

func ignoreAbsent(err error) error {
	if isAbsent(err) {
		return nil
	}
	return err
}

// kindOf also works for a typed object, whose kind the client leaves empty.
func kindOf(object client.Object) string {
	if generic, ok := object.(*unstructured.Unstructured); ok {
		return generic.GetKind()
	}
	return reflect.TypeOf(object).Elem().Name()
}

// describe returns an object's kind and name.
func describe(object client.Object) string { return kindOf(object) + " " + object.GetName() }

func textAt(object *unstructured.Unstructured, path ...string) string {
	text, _, _ := unstructured.NestedString(object.Object, path...)
	return text
}

// getByKind reads an object in the version that the API server prefers.
func (r *run) getByKind(ctx context.Context, kind schema.GroupKind, key client.ObjectKey) (*unstructured.Unstructured, error) {
	mapping, err := r.Kubernetes.RESTMapper().RESTMapping(kind)
	if err != nil {
		return nil, err
	}
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(mapping.GroupVersionKind)
	if err := r.Kubernetes.Get(ctx, key, object); err != nil {
		return nil, err
	}
	return object, nil
}

// listByKind lists the objects in the Cluster's namespace, or all of a kind without one. A kind that is not installed has none.
func (r *run) listByKind(ctx context.Context, kind schema.GroupKind, options ...client.ListOption) ([]*unstructured.Unstructured, error) {
	mapping, err := r.Kubernetes.RESTMapper().RESTMapping(kind)
	if err != nil {
		return nil, ignoreAbsent(err)
	}
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(mapping.GroupVersionKind)
	if err := r.Kubernetes.List(ctx, list, append(options, client.InNamespace(r.Namespace))...); err != nil {
		return nil, ignoreAbsent(err)
	}
	return pointers(list.Items), nil
}

func pointers[T any](items []T) (all []*T) {
	for i := range items {
		all = append(all, &items[i])
	}
	return all
}

// getLive reads the present state of an object into a new one of the same type.
func getLive[T client.Object](ctx context.Context, r *run, like T) (T, error) {
	live := reflect.New(reflect.TypeOf(like).Elem()).Interface().(T)
	live.GetObjectKind().SetGroupVersionKind(like.GetObjectKind().GroupVersionKind())
	return live, r.Kubernetes.Get(ctx, r.key(like.GetName()), live)
}

// update applies change to the present state of an object, and writes the result if it differs.
func update[T client.Object](ctx context.Context, r *run, like T, change func(T)) error {
	err := retry.RetryOnConflict(conflictBackoff, func() error {
		live, err := getLive(ctx, r, like)
		if err != nil {
			return err
		}
		changed := live.DeepCopyObject().(T)
		change(changed)
		patch, err := client.MergeFrom(live).Data(changed)
		if err != nil || string(patch) == "{}" {
			return err
		}
		if err := r.checkMayWrite(ctx); err != nil {
			return err
		}
		return r.Kubernetes.Patch(ctx, changed, client.MergeFromWithOptions(live, client.MergeFromWithOptimisticLock{}))
	})
	if err != nil {
		return fmt.Errorf("%s: %w", describe(like), err)
	}
	return nil
}

func (r *run) create(ctx context.Context, object client.Object) error {
	if err := r.checkMayWrite(ctx); err != nil {
		return err
	}
	if err := r.Kubernetes.Create(ctx, object); err != nil {
		return fmt.Errorf("%s: %w", describe(object), err)
	}
	return nil
}

// remove deletes an object without its controller's help. mayDelete is asked about the very version that is deleted.
// The finalizer goes only after that, since a controller may put it back on an object that is not being deleted.
func remove[T client.Object](
	ctx context.Context, r *run, like T, finalizer string, propagation metav1.DeletionPropagation, mayDelete func(T) error,
) error {
	err := retry.RetryOnConflict(conflictBackoff, func() error {
		live, err := getLive(ctx, r, like)
		if err != nil {
			return err
		}
		if err := mayDelete(live); err != nil || live.GetDeletionTimestamp() != nil {
			return err
		}
		if err := r.checkMayWrite(ctx); err != nil {
			return err
		}
		unchanged := client.Preconditions{UID: new(live.GetUID()), ResourceVersion: new(live.GetResourceVersion())}
		return r.Kubernetes.Delete(ctx, live, unchanged, client.PropagationPolicy(propagation))
	})
	if err != nil {
		return ignoreAbsent(fmt.Errorf("%s: %w", describe(like), err))
	}
	return ignoreAbsent(update(ctx, r, like, func(live T) {
		if live.GetDeletionTimestamp() != nil {
			controllerutil.RemoveFinalizer(live, finalizer)
		}
	}))
}

// awaitGone waits for objects that have been deleted.
func awaitGone[T client.Object](ctx context.Context, r *run, objects []T) error {
	return r.await(ctx, func() (pending []string, _ error) {
		for _, object := range objects {
			live, err := getLive(ctx, r, object)
			if ignoreAbsent(err) != nil {
				return nil, err
			}
			if err == nil && live.GetDeletionTimestamp() != nil {
				pending = append(pending, fmt.Sprintf("%s to lose the finalizers %s", describe(object), strings.Join(live.GetFinalizers(), ", ")))
			}
		}
		return pending, nil
	})
}

const (
	firstPoll = 20 * time.Millisecond
	lastPoll  = 2 * time.Second
	// maxNamed is the most objects that a message about waiting names.
	maxNamed = 5
)

// await calls check until nothing is pending. Each phrase of check's completes "waiting for".
func (r *run) await(ctx context.Context, check func() (pending []string, _ error)) error {
	var shown string
	waitingFor := "the API server"
	for delay := firstPoll; ; delay = min(delay*3/2, lastPoll) {
		pending, err := check()
		if ctx.Err() != nil {
			return fmt.Errorf("waiting for %s: %w", waitingFor, ctx.Err())
		}
		if err != nil || len(pending) == 0 {
			return err
		}
		waitingFor = strings.Join(pending[:min(len(pending), maxNamed)], "; ")
		if len(pending) > maxNamed {
			waitingFor += fmt.Sprintf("; and %d more", len(pending)-maxNamed)
		}
		if delay == lastPoll && waitingFor != shown {
			r.printf("  waiting for %s", waitingFor)
			shown = waitingFor
		}
		sleep(ctx, delay)
	}
}

func sleep(ctx context.Context, delay time.Duration) {
	select {
	case <-time.After(delay):
	case <-ctx.Done():
	}
}

// withLiveUIDs returns the references with the UIDs that their objects have now. A move or an undo changes them.
func (r *run) withLiveUIDs(ctx context.Context, owners ...metav1.OwnerReference) ([]metav1.OwnerReference, error) {
	var live []metav1.OwnerReference
	for _, owner := range owners {
		kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
		object, err := r.getByKind(ctx, kind, r.key(owner.Name))
		if err != nil {
			return nil, fmt.Errorf("the owner %s %s: %w", owner.Kind, owner.Name, err)
		}
		owner.UID = object.GetUID()
		live = append(live, owner)
	}
	return live, nil
}

func isSameOwner(a, b metav1.OwnerReference) bool { return a.Kind == b.Kind && a.Name == b.Name }

func removeOwners(object metav1.Object, isUnwanted func(metav1.OwnerReference) bool) {
	if slices.ContainsFunc(object.GetOwnerReferences(), isUnwanted) {
		object.SetOwnerReferences(slices.DeleteFunc(object.GetOwnerReferences(), isUnwanted))
	}
}

// addOwners adds each owner that the object lacks, or has with another UID.
func addOwners(object metav1.Object, owners []metav1.OwnerReference) {
	for _, owner := range owners {
		isThere := slices.ContainsFunc(object.GetOwnerReferences(), func(has metav1.OwnerReference) bool { return has.UID == owner.UID })
		if !isThere {
			removeOwners(object, func(has metav1.OwnerReference) bool { return isSameOwner(has, owner) })
			object.SetOwnerReferences(append(object.GetOwnerReferences(), owner))
		}
	}
}
