// Package owned keeps the objects that one of Lathe's makes: it applies them when they differ, prunes them by owner,
// and never takes over another's. Their kinds cost nothing until they are used, and need not be installed.
package owned

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

// appliedKey has a digest of what was last applied, which shows when a field has been dropped.
const appliedKey = "lathe.cluster.x-k8s.io/applied"

// Object is an object of any kind.
type Object = unstructured.Unstructured

// ErrNotInstalled is for a kind that the API server does not serve, and ErrForeign for a namesake with another owner.
var (
	ErrNotInstalled = errors.New("is not installed")
	ErrForeign      = errors.New("exists, and belongs to something else")
)

// Keeper works for the owners of one kind.
type Keeper struct {
	// Controller is woken for an owner when one of its objects changes.
	Controller controller.Controller

	client client.Client
	live   client.Reader
	cache  cache.Cache
	// label has the owner's name on each object.
	label   string
	watched sync.Map
}

// New makes a keeper for a namespace, or for all.
func New(runner manager.Manager, label, namespace string) (*Keeper, error) {
	selector, err := labels.Parse(label)
	if err != nil {
		return nil, err
	}
	options := cache.Options{
		HTTPClient: runner.GetHTTPClient(), Scheme: runner.GetScheme(), Mapper: runner.GetRESTMapper(),
		DefaultLabelSelector: selector, DefaultTransform: cache.TransformStripManagedFields(),
	}
	if namespace != "" {
		options.DefaultNamespaces = map[string]cache.Config{namespace: {}}
	}
	k := &Keeper{client: client.WithFieldOwner(runner.GetClient(), "lathe-controller"), live: runner.GetAPIReader(), label: label}
	if k.cache, err = cache.New(runner.GetConfig(), options); err != nil {
		return nil, err
	}
	return k, runner.Add(earlyCache{k.cache})
}

// earlyCache has the manager start a cache before any controller.
type earlyCache struct{ cache.Cache }

func (c earlyCache) GetCache() cache.Cache { return c.Cache }

// Empty returns an object with only its kind.
func Empty(kind schema.GroupVersionKind) *Object {
	object := &Object{}
	object.SetGroupVersionKind(kind)
	return object
}

// Named returns an object with only its kind and name.
func Named(kind schema.GroupVersionKind, name string) *Object {
	object := Empty(kind)
	object.SetName(name)
	return object
}

// As reads an object into a type.
func As[T any](object *Object) (typed T, err error) {
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed)
	return typed, err
}

func (k *Keeper) watch(kind schema.GroupVersionKind) error {
	if _, err := k.client.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version); meta.IsNoMatchError(err) {
		return fmt.Errorf("the kind %s %w", kind.GroupKind(), ErrNotInstalled)
	} else if err != nil {
		return err
	}
	if _, watched := k.watched.LoadOrStore(kind, true); watched {
		return nil
	}
	return k.Controller.Watch(source.Kind(k.cache, Empty(kind), handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, object *Object) []reconcile.Request {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: object.GetNamespace(), Name: object.GetLabels()[k.label]}}}
	})))
}

// Owns goes by UID.
func Owns(owner client.Object, object metav1.Object) bool {
	return slices.ContainsFunc(object.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == owner.GetUID() })
}

// Get returns one of the owner's objects, or nil if the API server has none of that name.
func (k *Keeper) Get(ctx context.Context, owner client.Object, kind schema.GroupVersionKind, name string) (*Object, error) {
	if err := k.watch(kind); err != nil {
		return nil, err
	}
	object, key := Empty(kind), client.ObjectKey{Namespace: owner.GetNamespace(), Name: name}
	if k.cache.Get(ctx, key, object) == nil && Owns(owner, object) {
		return object, nil
	}
	if err := k.live.Get(ctx, key, object); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	if !Owns(owner, object) {
		return nil, fmt.Errorf("%s %s %w", kind.Kind, name, ErrForeign)
	}
	return object, nil
}

// Apply writes an object unless the last one applied was the same and still stands. It returns the live object.
func (k *Keeper) Apply(ctx context.Context, owner client.Object, wanted *Object, options ...client.ApplyOption) (*Object, error) {
	live, err := k.Get(ctx, owner, wanted.GroupVersionKind(), wanted.GetName())
	if err != nil {
		return nil, err
	}
	next := wanted.DeepCopy()
	next.SetNamespace(owner.GetNamespace())
	next.SetLabels(labels.Merge(next.GetLabels(), labels.Set{k.label: owner.GetName()}))
	next.SetAnnotations(labels.Merge(next.GetAnnotations(), labels.Set{appliedKey: manifest.Digest(next)[:16]}))
	if live != nil && holds(live.Object, next.Object) {
		return live, nil
	}
	if err := controllerutil.SetOwnerReference(owner, next, k.client.Scheme()); err != nil {
		return nil, err
	}
	if live != nil {
		// An object that has gone meanwhile is not made again on the cache's word.
		next.SetUID(live.GetUID())
	}
	if err := k.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(next), append(options, client.ForceOwnership)...); err != nil {
		return nil, fmt.Errorf("%s %s: %w", wanted.GetKind(), wanted.GetName(), err)
	}
	return next, nil
}

// holds is true if live has all that is wanted. What others add, such as defaults, is no difference.
func holds(live, wanted any) bool {
	switch wanted := wanted.(type) {
	case map[string]any:
		fields, _ := live.(map[string]any)
		for key, value := range wanted {
			if !holds(fields[key], value) {
				return false
			}
		}
		return true
	case []any:
		items, _ := live.([]any)
		return slices.EqualFunc(items, wanted, holds)
	}
	return reflect.DeepEqual(live, wanted) || live == nil && (wanted == nil || reflect.ValueOf(wanted).IsZero())
}

// List returns the cached objects of a kind that have the owner's label, and none for a kind that is not installed.
func (k *Keeper) List(ctx context.Context, owner client.Object, kind schema.GroupVersionKind) ([]Object, error) {
	if err := k.watch(kind); errors.Is(err, ErrNotInstalled) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	err := k.cache.List(ctx, &list, client.InNamespace(owner.GetNamespace()), client.MatchingLabels{k.label: owner.GetName()})
	return list.Items, err
}

// Prune deletes the owner's objects of some kinds that are not among those to keep.
func (k *Keeper) Prune(ctx context.Context, owner client.Object, keep []*Object, kinds ...schema.GroupVersionKind) error {
	for _, kind := range kinds {
		objects, err := k.List(ctx, owner, kind)
		for i := range objects {
			object := &objects[i]
			kept := slices.ContainsFunc(keep, func(other *Object) bool { return other.GetKind() == kind.Kind && other.GetName() == object.GetName() })
			if !kept && Owns(owner, object) {
				err = errors.Join(err, k.Delete(ctx, object))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Delete deletes just this object, once.
func (k *Keeper) Delete(ctx context.Context, object *Object) error {
	if object.GetDeletionTimestamp() != nil {
		return nil
	}
	return client.IgnoreNotFound(k.client.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}))
}
