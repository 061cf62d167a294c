// Package secrets protects a Secret with credentials for as long as anything names it. A finalizer delays its
// deletion, and labels have the controller cache it and clusterctl move it.
package secrets

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
)

type reconciler struct {
	env     objects.Env
	limiter sites.Limiter
	history backoff.History[action, struct{}]
}

// Add registers the reconciler.
func Add(mgr manager.Manager, env objects.Env) error {
	r := &reconciler{env: env}
	b := builder.ControllerManagedBy(mgr).Named("sitesecret").For(&corev1.Secret{}).
		WithOptions(objects.ControllerOptions()).
		WatchesRawSource(&r.limiter)
	for kind := range objects.SecretUsers() {
		b = b.Watches(kind, handler.EnqueueRequestsFromMapFunc(secretsOf), objects.WhenChanged(objects.Secrets))
	}
	return b.Complete(r)
}

func secretsOf(_ context.Context, user client.Object) (requests []reconcile.Request) {
	for _, name := range objects.Secrets(user) {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKey{Namespace: user.GetNamespace(), Name: name}})
	}
	return requests
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	o, err := r.observe(ctx, request.NamespacedName)
	if err != nil {
		return reconcile.Result{}, err
	}
	result, err := r.apply(ctx, o, decide(o))
	return result, objects.IgnoreStale(err)
}
