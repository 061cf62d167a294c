// Package importsource reconciles LatheImportSources. It gives Forklift a Provider for vCenter and one for this
// cluster, and a Host for each transfer host, reports Forklift's tests of them, and publishes the list of VMs.
package importsource

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/forklift"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
)

type reconciler struct {
	env      objects.Env
	settings forklift.Settings
	children *owned.Keeper
	actions  objects.Runner[action, listing]
}

// Add registers the reconciler.
func Add(mgr manager.Manager, env objects.Env, settings forklift.Settings) error {
	children, err := owned.New(mgr, "lathe.cluster.x-k8s.io/import-source", env.Namespace)
	if err != nil {
		return err
	}
	r := &reconciler{env: env, settings: settings, children: children}
	r.actions.Limiter = &sites.Limiter{}
	r.actions.Clock = env.Clock
	children.Controller, err = builder.ControllerManagedBy(mgr).For(&infrav1.LatheImportSource{}).
		WithOptions(objects.ControllerOptions()).
		Watches(&corev1.Secret{}, env.UsingSecret(&infrav1.LatheImportSourceList{})).
		Watches(&infrav1.LatheImport{}, handler.EnqueueRequestsFromMapFunc(sourceOf), objects.WhenChanged((*infrav1.LatheImport).GetFinalizers)).
		WatchesRawSource(r.actions.Limiter).
		Build(r)
	return err
}

func sourceOf(_ context.Context, object client.Object) []reconcile.Request {
	name := object.(*infrav1.LatheImport).Spec.Source
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: object.GetNamespace(), Name: name}}}
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	source, err := objects.Find[infrav1.LatheImportSource](ctx, r.env.Client, request.Namespace, request.Name)
	if err != nil {
		return reconcile.Result{}, err
	}
	if source == nil || !r.env.MatchesWatchFilter(source) {
		r.actions.Forget(request.NamespacedName)
		return reconcile.Result{}, nil
	}
	o, err := r.observe(ctx, source)
	if err != nil {
		return reconcile.Result{}, err
	}
	result, err := r.apply(ctx, o, decide(o))
	return result, objects.IgnoreStale(err)
}
