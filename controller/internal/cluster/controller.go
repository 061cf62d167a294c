// Package cluster reconciles LatheClusters.
//
// Each reconcile reads what is there (observe.go), decides in a pure function (decide.go), then patches the status and
// performs at most one action (apply.go). The controller saves spec.binding, repeats Ensure until a worker calls the
// cluster ready, and saves the endpoint. From then on it compares the cluster with its site now and then. On deletion
// it waits for the machines to go, and repeats Delete until nothing is left. With spec.waitForEndpoint, none of
// this begins until the control plane has given the endpoint.
package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
)

type reconciler struct {
	objects.Env
	sites   *sites.Source
	actions objects.Runner[action, answer]
}

// Add registers the reconciler.
func Add(mgr manager.Manager, env objects.Env) error {
	r := &reconciler{Env: env, sites: env.Sites.NewSource()}
	r.actions.Limiter = r.sites.Limiter
	r.actions.Clock = env.Clock
	list := &infrav1.LatheClusterList{}
	onlyDeletions := predicate.Funcs{
		CreateFunc: func(event.CreateEvent) bool { return false },
		UpdateFunc: func(event.UpdateEvent) bool { return false },
	}
	return builder.ControllerManagedBy(mgr).
		For(&infrav1.LatheCluster{}).
		WithOptions(objects.ControllerOptions()).
		Watches(&clusterv1.Cluster{}, env.InCluster(list), objects.WhenClusterChanges()).
		Watches(&infrav1.LatheMachine{}, env.InCluster(list), builder.WithPredicates(onlyDeletions)).
		Watches(&corev1.Secret{}, env.UsingSecret(list)).
		WatchesRawSource(r.sites).
		Complete(r)
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	object, err := objects.Find[infrav1.LatheCluster](ctx, r.Client, request.Namespace, request.Name)
	if err != nil {
		return reconcile.Result{}, err
	}
	if object == nil || !r.MatchesWatchFilter(object) || annotations.IsExternallyManaged(object) {
		r.sites.Unsubscribe(request.NamespacedName)
		r.actions.Forget(request.NamespacedName)
		return reconcile.Result{}, nil
	}

	observed, err := r.observe(ctx, object)
	if err != nil {
		return reconcile.Result{}, err
	}
	decision := decide(observed)
	return r.apply(ctx, observed, decision)
}
