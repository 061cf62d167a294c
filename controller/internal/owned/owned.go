// Package owned manages the objects that a plan or an import makes. It applies them when they differ, deletes those
// that are no longer wanted, logs each write, and never takes over an object of another owner. A kind is watched only
// from its first use, so its CRD need not be installed.
package owned

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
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

	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

// appliedAnnotation is an annotation with a digest of what was last applied. Only it shows that a field has been dropped.
const appliedAnnotation = "lathe.cluster.x-k8s.io/applied"

// Object is an object of any kind.
type Object = unstructured.Unstructured

// ErrNotInstalled is for a kind that the API server does not serve, and ErrForeign for a name that another's object has.
var (
	ErrNotInstalled = errors.New("is not installed")
	ErrForeign      = errors.New("exists, and belongs to something else")
)

// Keeper reads and writes the owned objects of one controller.
type Keeper struct {
	// Controller reconciles an owner when one of its objects changes. Set it before the manager starts.
	Controller controller.Controller

	client client.Client
	live   client.Reader
	cache  cache.Cache
	// label has the owner's name on each object.
	label string
	// watched is the set of kinds that have a watch.
	watched sync.Map
}

// New returns a Keeper that caches the objects with a label, in one namespace or, if that is empty, in all.
func New(mgr manager.Manager, label, namespace string) (*Keeper, error) {
	selector, err := labels.Parse(label)
	if err != nil {
		return nil, fmt.Errorf("parsing label %s: %w", label, err)
	}
	options := cache.Options{
		HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(),
		DefaultLabelSelector: selector, DefaultTransform: cache.TransformStripManagedFields(),
	}
	if namespace != "" {
		options.DefaultNamespaces = map[string]cache.Config{namespace: {}}
	}
	labeled, err := cache.New(mgr.GetConfig(), options)
	if err != nil {
		return nil, fmt.Errorf("making the cache for label %s: %w", label, err)
	}
	if err := mgr.Add(earlyCache{Cache: labeled}); err != nil {
		return nil, fmt.Errorf("adding the cache for label %s: %w", label, err)
	}
	writer := client.WithFieldOwner(mgr.GetClient(), manifest.FieldOwner)
	return &Keeper{client: writer, live: mgr.GetAPIReader(), cache: labeled, label: label}, nil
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

// watch starts the watch on a kind, unless it has one.
func (k *Keeper) watch(kind schema.GroupVersionKind) error {
	_, err := k.client.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
	if meta.IsNoMatchError(err) {
		return fmt.Errorf("the kind %s %w", kind.GroupKind(), ErrNotInstalled)
	}
	if err != nil {
		return err
	}
	_, watched := k.watched.LoadOrStore(kind, true)
	if watched {
		return nil
	}
	return k.Controller.Watch(source.Kind(k.cache, Empty(kind), handler.TypedEnqueueRequestsFromMapFunc(k.toOwner)))
}

func (k *Keeper) toOwner(_ context.Context, object *Object) []reconcile.Request {
	owner := client.ObjectKey{Namespace: object.GetNamespace(), Name: object.GetLabels()[k.label]}
	return []reconcile.Request{{NamespacedName: owner}}
}

// Get returns one of the owner's objects, or nil if the API server has none of that name.
func (k *Keeper) Get(ctx context.Context, owner client.Object, kind schema.GroupVersionKind, name string) (*Object, error) {
	if err := k.watch(kind); err != nil {
		return nil, err
	}
	object := Empty(kind)
	key := client.ObjectKey{Namespace: owner.GetNamespace(), Name: name}
	err := k.cache.Get(ctx, key, object)
	if err == nil && manifest.Owns(owner, object) {
		return object, nil
	}
	// The cache may lag, and it has no object without the label.
	if err := k.live.Get(ctx, key, object); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	if !manifest.Owns(owner, object) {
		return nil, fmt.Errorf("%s %s %w", kind.Kind, name, ErrForeign)
	}
	return object, nil
}

// Apply writes an object by server-side apply, unless the live one is up to date. It returns the live object.
func (k *Keeper) Apply(ctx context.Context, owner client.Object, wanted *Object, options ...client.ApplyOption) (*Object, error) {
	live, err := k.Get(ctx, owner, wanted.GroupVersionKind(), wanted.GetName())
	if err != nil {
		return nil, err
	}
	return k.write(ctx, owner, live, k.marked(owner, wanted), options...)
}

// Applied is a live object, with what applying it has undone.
type Applied struct {
	Live *Object
	// Reverted has the path of each field that someone else had changed. It is empty if the wanted object itself has
	// changed since it was last applied, because the two kinds of difference cannot then be told apart.
	Reverted []string
}

// ApplyAndCompare is like Apply, and also says which of someone else's changes it has undone.
func (k *Keeper) ApplyAndCompare(ctx context.Context, owner client.Object, wanted *Object) (Applied, error) {
	live, err := k.Get(ctx, owner, wanted.GroupVersionKind(), wanted.GetName())
	if err != nil {
		return Applied{}, err
	}
	next := k.marked(owner, wanted)
	changed := drift(live, next)
	if len(changed) > 0 {
		// The cache may still show a change that has been undone.
		stored := Empty(wanted.GroupVersionKind())
		if err := k.live.Get(ctx, client.ObjectKeyFromObject(live), stored); client.IgnoreNotFound(err) != nil {
			return Applied{}, err
		}
		changed = drift(stored, next)
	}
	written, err := k.write(ctx, owner, live, next)
	if err != nil {
		return Applied{}, err
	}
	if len(changed) > 0 {
		// A field that a webhook changes on every write has not been put back.
		remaining := drift(written, next)
		changed = slices.DeleteFunc(changed, func(path string) bool { return slices.Contains(remaining, path) })
	}
	return Applied{Live: written, Reverted: changed}, nil
}

// drift returns the fields in which a live object, which may be nil, has come to differ from what was last applied.
func drift(live, marked *Object) []string {
	if live == nil || live.GetAnnotations()[appliedAnnotation] != marked.GetAnnotations()[appliedAnnotation] {
		return nil
	}
	return differences("", live.Object, marked.Object)
}

// marked returns a copy of an object with the owner's namespace and label, and with a digest of itself.
func (k *Keeper) marked(owner client.Object, wanted *Object) *Object {
	next := wanted.DeepCopy()
	next.SetNamespace(owner.GetNamespace())
	next.SetLabels(labels.Merge(next.GetLabels(), labels.Set{k.label: owner.GetName()}))
	next.SetAnnotations(labels.Merge(next.GetAnnotations(), labels.Set{appliedAnnotation: manifest.Digest(next)[:16]}))
	return next
}

// write applies a marked object unless live, which may be nil, has all of it. It returns the live object.
func (k *Keeper) write(ctx context.Context, owner client.Object, live, wanted *Object, options ...client.ApplyOption) (*Object, error) {
	if live != nil && contains(live.Object, wanted.Object) {
		return live, nil
	}
	next := wanted.DeepCopy()
	if err := controllerutil.SetOwnerReference(owner, next, k.client.Scheme()); err != nil {
		return nil, err
	}
	if live != nil {
		// With the UID, the request fails if the cached object has been deleted, and does not create it again.
		next.SetUID(live.GetUID())
	}
	err := k.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(next), append(options, client.ForceOwnership)...)
	isDryRun := len(new(client.ApplyOptions).ApplyOptions(options).DryRun) > 0
	if !isDryRun {
		objects.LogAction(ctx, "Apply "+wanted.GetKind()+" "+wanted.GetName(), err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", wanted.GetKind(), wanted.GetName(), err)
	}
	return next, nil
}

// List returns the cached objects of a kind that have the owner's label, and none for a kind that is not installed.
func (k *Keeper) List(ctx context.Context, owner client.Object, kind schema.GroupVersionKind) ([]Object, error) {
	err := k.watch(kind)
	if errors.Is(err, ErrNotInstalled) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	err = k.cache.List(ctx, &list, client.InNamespace(owner.GetNamespace()), client.MatchingLabels{k.label: owner.GetName()})
	return list.Items, err
}

// Prune deletes the owner's objects of some kinds that are not among those to keep.
func (k *Keeper) Prune(ctx context.Context, owner client.Object, keep []*Object, kinds ...schema.GroupVersionKind) error {
	for _, kind := range kinds {
		list, err := k.List(ctx, owner, kind)
		if err != nil {
			return err
		}
		var errs []error
		for _, object := range list {
			isKept := slices.ContainsFunc(keep, func(kept *Object) bool {
				return kept.GetKind() == kind.Kind && kept.GetName() == object.GetName()
			})
			if !isKept && manifest.Owns(owner, &object) {
				errs = append(errs, k.Delete(ctx, &object))
			}
		}
		if err := errors.Join(errs...); err != nil {
			return err
		}
	}
	return nil
}

// Delete deletes an object unless its deletion has begun. It never deletes a later object of the same name.
func (k *Keeper) Delete(ctx context.Context, object *Object) error {
	if object.GetDeletionTimestamp() != nil {
		return nil
	}
	err := k.client.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())})
	if apierrors.IsNotFound(err) {
		return nil
	}
	objects.LogAction(ctx, "Delete "+object.GetKind()+" "+object.GetName(), err)
	return err
}
