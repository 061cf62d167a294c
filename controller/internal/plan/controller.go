// Package plan reconciles LatheClusterPlans. decide.go lists the phases, and each has a file for its part of the decision.
package plan

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/nodes"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

type reconciler struct {
	env       objects.Env
	sites     *sites.Source
	owned     *owned.Keeper
	workloads *nodes.Clusters
	// actions has the last call of each check, by the check's name, and the last read of the CNI.
	actions objects.Runner[string, answer]
	uids    objectUIDs
}

// Add registers the reconciler.
func Add(mgr manager.Manager, env objects.Env, workloads *nodes.Clusters) error {
	keeper, err := owned.New(mgr, plan.Label, env.Namespace)
	if err != nil {
		return err
	}
	r := &reconciler{env: env, sites: env.Sites.NewSource(), owned: keeper, workloads: workloads}
	r.uids.byPlan = map[client.ObjectKey]specUIDs{}
	r.actions.Limiter = r.sites.Limiter
	r.actions.Clock = env.Clock
	toPlan := handler.EnqueueRequestsFromMapFunc(r.machineToPlan)
	ofMachine := func(m *clusterv1.Machine) watchedPart { return watchedPartOfMachine(m, env.Clock.Now()) }
	ofLatheMachine := func(m *infrav1.LatheMachine) watchedPart { return watchedPartOfLatheMachine(m, env.Clock.Now()) }
	keeper.Controller, err = builder.ControllerManagedBy(mgr).For(&infrav1.LatheClusterPlan{}).
		WithOptions(objects.ControllerOptions()).
		Watches(&corev1.Secret{}, env.UsingSecret(&infrav1.LatheClusterPlanList{})).
		Watches(&clusterv1.Machine{}, toPlan, objects.WhenChanged(ofMachine)).
		Watches(&infrav1.LatheMachine{}, toPlan, objects.WhenChanged(ofLatheMachine)).
		// The LatheCluster is read from the manager's cache, which can lag behind that of the owned objects.
		Watches(&infrav1.LatheCluster{}, handler.EnqueueRequestsFromMapFunc(clusterToPlan)).
		WatchesRawSource(r.sites).
		WatchesRawSource(workloads.GetClusterSource("latheclusterplan", clusterToPlan)).
		Build(r)
	return err
}

// clusterToPlan relies on a plan's Cluster and LatheCluster having the plan's name.
func clusterToPlan(_ context.Context, cluster client.Object) []reconcile.Request {
	return []reconcile.Request{{NamespacedName: client.ObjectKeyFromObject(cluster)}}
}

// connectionUser names a plan among the users of a workload cluster's connection, where a LatheMachine may have its name.
func connectionUser(key client.ObjectKey) client.ObjectKey {
	return client.ObjectKey{Namespace: key.Namespace, Name: "plan/" + key.Name}
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	object, err := objects.Find[infrav1.LatheClusterPlan](ctx, r.env.Client, request.Namespace, request.Name)
	if err != nil {
		return reconcile.Result{}, err
	}
	if object == nil || !r.env.MatchesWatchFilter(object) {
		r.sites.Unsubscribe(request.NamespacedName)
		r.workloads.Release(connectionUser(request.NamespacedName))
		r.actions.Forget(request.NamespacedName)
		r.uids.forget(request.NamespacedName)
		return reconcile.Result{}, nil
	}
	o, err := r.observe(ctx, object)
	if err != nil {
		return reconcile.Result{}, err
	}
	// A phase is judged by its objects as they are once applied: a control plane that has just got a new spec is not
	// available, whatever the cache says. So each phase's result is observed in turn, before the next is decided.
	d := decide(o)
	for d.action == applyPhase {
		o.results[d.phase] = r.applyChanges(ctx, o, d.changes)
		d = decide(o)
	}
	result, err := r.apply(ctx, o, d)
	return result, objects.IgnoreStale(err)
}
