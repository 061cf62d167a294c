package objects

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/events"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/verdict"
	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
	"github.com/cluster-api-lathe/lathe/internal/target"
)

// clusterctl sets this before it deletes an object that it has moved.
const deleteForMove = "clusterctl.cluster.x-k8s.io/delete-for-move"

// CacheLabel is on the Secrets and address claims that the controller caches. Its value says what each is for.
const CacheLabel = "lathe.cluster.x-k8s.io/used-as"

// Env is what every reconciler works with.
type Env struct {
	// Client reads the cache, and Live the API server.
	Client client.Client
	Live   client.Reader
	Events events.EventRecorder
	Hub    *workers.Hub
	// WatchFilter, if set, is the value of Cluster API's watch label on the objects to reconcile.
	WatchFilter string
	// Namespace, if set, is the only one to look in.
	Namespace string
}

// Watches is false of an object that is left to another controller.
func (e Env) Watches(object client.Object) bool {
	return e.WatchFilter == "" || object.GetLabels()[clusterv1.WatchLabel] == e.WatchFilter
}

// Pointer is to an object of a kind.
type Pointer[T any] interface {
	*T
	client.Object
}

// Find returns nil for an object that is not there.
func Find[T any, P Pointer[T]](ctx context.Context, reader client.Reader, namespace, name string) (P, error) {
	if name == "" {
		return nil, nil
	}
	object := P(new(T))
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return object, nil
}

// OwnerName returns the name of the object's owner of one of Cluster API's kinds, or "".
func OwnerName(object client.Object, kind string) string {
	for _, owner := range object.GetOwnerReferences() {
		if schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() == clusterv1.GroupVersion.WithKind(kind).GroupKind() {
			return owner.Name
		}
	}
	return ""
}

// Named returns the name in a reference to one of Lathe's kinds, or "".
func Named(ref clusterv1.ContractVersionedObjectReference, kind string) string {
	if ref.APIGroup != infrav1.GroupVersion.Group || ref.Kind != kind {
		return ""
	}
	return ref.Name
}

// Infrastructure returns a Cluster's LatheCluster, or nil.
func (e Env) Infrastructure(ctx context.Context, cluster *clusterv1.Cluster) (*infrav1.LatheCluster, error) {
	if cluster == nil {
		return nil, nil
	}
	return Find[infrav1.LatheCluster](ctx, e.Client, cluster.Namespace, Named(cluster.Spec.InfrastructureRef, "LatheCluster"))
}

// Paused is also true of an object that is deleted because it has moved. The cluster may be nil.
func Paused(object client.Object, cluster *clusterv1.Cluster) bool {
	return annotated(object, clusterv1.PausedAnnotation) || annotated(object, deleteForMove) ||
		cluster != nil && cluster.Spec.Paused != nil && *cluster.Spec.Paused
}

// ExternallyManaged is true of a LatheCluster that something else reconciles.
func ExternallyManaged(object client.Object) bool {
	return annotated(object, clusterv1.ManagedByAnnotation)
}

func annotated(object metav1.Object, key string) bool {
	_, found := object.GetAnnotations()[key]
	return found
}

// Asks is true if the user has switched one of Lathe's annotations on.
func Asks(object metav1.Object, annotation string) bool {
	return object.GetAnnotations()[annotation] == "true"
}

// Owner is the id of a cluster that has none yet. The UID keeps namesakes in other management clusters apart.
func Owner(cluster *clusterv1.Cluster) string {
	return target.Name(cluster.Name) + "/" + string(cluster.UID)
}

// Hindrance is an error that a condition can tell, and that a change to some watched object ends.
type Hindrance struct{ verdict.Verdict }

func (h Hindrance) Error() string { return h.Message }

// Explain splits a step's error into what to show and what to retry.
func Explain(err error) (verdict.Verdict, error) {
	if hindrance, ok := errors.AsType[Hindrance](err); ok {
		return hindrance.Verdict, nil
	}
	if err == nil || errors.Is(err, ErrStale) {
		return verdict.Verdict{}, err
	}
	return verdict.KubernetesError.Trouble("%v", err).AsUnknown(), err
}

// Resolve reads a site's Secret, if it has one. The backend may be empty.
func (e Env) Resolve(ctx context.Context, namespace string, site infrav1.Site, backend, scope string) (target.Target, error) {
	t := target.Target{Site: site.Name, Backend: backend, Tenant: namespace, Scope: scope}
	if site.SecretName == "" {
		return t, nil
	}
	secret, err := Find[corev1.Secret](ctx, e.Client, namespace, site.SecretName)
	if err != nil {
		return t, err
	}
	// Nothing may be built with credentials that could go before it does.
	if secret == nil || !controllerutil.ContainsFinalizer(secret, infrav1.Finalizer) {
		return t, Hindrance{verdict.WaitingForSecret.Waiting("waiting for the site's Secret %s to exist in this namespace", site.SecretName)}
	}
	if t.Inline, t.Backend, err = target.Inline(site, backend, secret.Data); err != nil {
		return t, Hindrance{verdict.InvalidSecret.Trouble("Secret %s: %v", site.SecretName, err)}
	}
	return t, nil
}
