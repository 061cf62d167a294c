// Package template has each LatheMachineTemplate validated by its site, which also tells the machine's size.
package template

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
)

// validateAction is the reconciler's only action: a call of SiteService.Validate.
const validateAction = "Validate"

type reconciler struct {
	env     objects.Env
	sites   *sites.Source
	actions objects.Runner[string, answer]
}

// Add registers the reconciler.
func Add(mgr manager.Manager, env objects.Env) error {
	r := &reconciler{env: env, sites: env.Sites.NewSource()}
	r.actions.Limiter = r.sites.Limiter
	r.actions.Clock = env.Clock
	list := &infrav1.LatheMachineTemplateList{}
	return builder.ControllerManagedBy(mgr).For(&infrav1.LatheMachineTemplate{}).
		WithOptions(objects.ControllerOptions()).
		Watches(&clusterv1.Cluster{}, env.InCluster(list), objects.WhenClusterChanges()).
		Watches(&infrav1.LatheCluster{}, env.InCluster(list), objects.WhenLatheClusterChanges()).
		Watches(&corev1.Secret{}, env.UsingSecret(list)).
		WatchesRawSource(r.sites).
		Complete(r)
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	template, err := objects.Find[infrav1.LatheMachineTemplate](ctx, r.env.Client, request.Namespace, request.Name)
	if err != nil {
		return reconcile.Result{}, err
	}
	if template == nil || !r.env.MatchesWatchFilter(template) {
		r.sites.Unsubscribe(request.NamespacedName)
		r.actions.Forget(request.NamespacedName)
		return reconcile.Result{}, nil
	}
	o, err := r.observe(ctx, template)
	if err != nil {
		return reconcile.Result{}, err
	}
	result, err := r.apply(ctx, o, decide(o))
	return result, objects.IgnoreStale(err)
}
