// Package objects has what the reconcilers share: how they read and patch objects, set conditions and record events,
// and Cluster API's rules for pausing and owners.
package objects

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	"github.com/cluster-api-lathe/lathe/internal/target"
)

// CacheLabel is on the Secrets and address claims that the controller caches. Its value says what each is for.
const CacheLabel = "lathe.cluster.x-k8s.io/used-as"

// Env is what every reconciler works with.
type Env struct {
	// Client reads the cache, and APIReader the API server.
	Client    client.Client
	APIReader client.Reader
	Events    events.EventRecorder
	Sites     *sites.Hub
	Clock     clock.PassiveClock
	// WatchFilter, if set, is the value of Cluster API's watch label on the objects to reconcile.
	WatchFilter string
	// Namespace, if set, is the only one to look in.
	Namespace string
}

// MatchesWatchFilter is false for an object that --watch-filter leaves to another controller.
func (e Env) MatchesWatchFilter(object client.Object) bool {
	return e.WatchFilter == "" || labels.HasWatchLabel(object, e.WatchFilter)
}

// Pointer is a pointer to an object of kind T.
type Pointer[T any] interface {
	*T
	client.Object
}

// Find reads an object. It returns nil if there is none, or if the name is empty.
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

// LatheClusterOf returns a Cluster's LatheCluster. It returns nil if there is none, or if the cluster is nil.
func (e Env) LatheClusterOf(ctx context.Context, cluster *clusterv1.Cluster) (*infrav1.LatheCluster, error) {
	if cluster == nil {
		return nil, nil
	}
	return Find[infrav1.LatheCluster](ctx, e.Client, cluster.Namespace, LatheClusterName(cluster))
}

// Resolve turns a site in a spec into the target of calls, with the credentials from its Secret if it names one. The
// backend may be empty. A Secret that is missing or invalid gives a condition.BlockedError.
func (e Env) Resolve(ctx context.Context, namespace string, site infrav1.Site, backend, scope string) (target.Target, error) {
	t := target.Target{Site: site.Name, Backend: backend, Tenant: namespace, Scope: scope}
	if site.SecretName == "" {
		return t, nil
	}
	secret, err := Find[corev1.Secret](ctx, e.Client, namespace, site.SecretName)
	if err != nil {
		return t, err
	}
	// Package secrets adds the finalizer. Without it, the credentials could be deleted before what is built with them.
	if secret == nil || !controllerutil.ContainsFinalizer(secret, infrav1.Finalizer) {
		waiting := condition.WaitingForSecret.Waiting("waiting for the site's Secret %s to exist in this namespace", site.SecretName)
		return t, condition.BlockedError{Condition: waiting}
	}
	t.Inline, t.Backend, err = target.Inline(site, backend, secret.Data)
	if err != nil {
		return t, condition.BlockedError{Condition: condition.InvalidSecret.Trouble("Secret %s: %v", site.SecretName, err)}
	}
	return t, nil
}
