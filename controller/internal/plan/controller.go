// Package plan reconciles LatheClusterPlans, one phase after another.
package plan

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/nodes"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// poll is for what no watch would show: a kind being installed, a namesake going, a CNI rolling out.
const poll = 5 * time.Second

type reconciler struct {
	env       objects.Env
	tracker   *objects.Tracker[memory]
	keeper    *owned.Keeper
	workloads *nodes.Clusters
}

// Add registers the reconciler.
func Add(runner manager.Manager, env objects.Env, workloads *nodes.Clusters) error {
	keeper, err := owned.New(runner, plan.Label, env.Namespace)
	if err != nil {
		return err
	}
	r := &reconciler{env, &objects.Tracker[memory]{Hub: env.Hub}, keeper, workloads}
	keeper.Controller, err = builder.ControllerManagedBy(runner).For(&infrav1.LatheClusterPlan{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4}).
		Watches(&corev1.Secret{}, env.UsingSecret(&infrav1.LatheClusterPlanList{})).
		WatchesRawSource(r.tracker).
		WatchesRawSource(workloads.GetClusterSource("latheclusterplan", func(_ context.Context, cluster client.Object) []reconcile.Request {
			return []reconcile.Request{{NamespacedName: client.ObjectKeyFromObject(cluster)}}
		})).
		Build(r)
	return err
}

// wanter keeps a plan apart from a LatheMachine of its name, among those that want a workload cluster.
func wanter(key client.ObjectKey) client.ObjectKey {
	return client.ObjectKey{Namespace: key.Namespace, Name: "plan/" + key.Name}
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	edit, tracked, err := objects.Begin[infrav1.LatheClusterPlan](ctx, r.env, r.tracker, request.NamespacedName)
	if edit == nil {
		r.workloads.Release(wanter(request.NamespacedName))
		return reconcile.Result{}, err
	}
	p := &pass{Edit: edit, reconciler: r, session: tracked.Session, memory: &tracked.Memory, verdicts: map[string]condition.Condition{}}
	p.findings, p.validated = p.Object.Status.Findings, p.Object.Status.Validated
	return p.Result(p.run(ctx))
}

// pass is one reconcile.
type pass struct {
	*objects.Edit[*infrav1.LatheClusterPlan]
	*reconciler
	session *workers.Session
	memory  *memory

	wanted *plan.Objects
	// cluster is nil until the plan has one, and controlPlane until its phase has run.
	cluster      *clusterv1.Cluster
	controlPlane *owned.Object
	// addons has the live HelmChartProxies and ClusterResourceSets, and missingProvider says why one could not be applied.
	addons          []*owned.Object
	missingProvider error

	// What was found, for the status.
	verdicts  map[string]condition.Condition
	findings  []infrav1.Finding
	validated string
}

// A phase lets the next one run unless it fails. To wait, it fails with a hindrance.
type phase struct {
	condition string
	run       func(*pass, context.Context) (condition.Condition, error)
}

const cniCondition = "CNIReady"

var phases = []phase{
	{infrav1.ValidCondition, (*pass).validate},
	{"FailureDomainsApplied", (*pass).applyInfrastructure},
	{"ControlPlaneApplied", (*pass).applyControlPlane},
	{"AddonsApplied", (*pass).applyAddons},
	{"ControlPlaneAvailable", (*pass).awaitControlPlane},
	{cniCondition, (*pass).checkAddons},
	{"WorkersReady", (*pass).applyWorkers},
}

func (p *pass) run(ctx context.Context) error {
	live, err := p.keeper.Get(ctx, p.Object, plan.Cluster, p.Object.Name)
	if live != nil {
		p.cluster = &clusterv1.Cluster{}
		*p.cluster, err = owned.As[clusterv1.Cluster](live)
	}
	// Validation reports a namesake.
	if err != nil && !errors.Is(err, owned.ErrForeign) {
		return err
	}
	switch {
	case objects.Paused(p.Object, p.cluster):
		return p.idle(ctx, condition.Condition{}, true)
	case p.Object.DeletionTimestamp != nil:
		return p.delete(ctx, live)
	case p.cluster == nil && p.Object.Spec.Made != nil || p.cluster != nil && p.cluster.DeletionTimestamp != nil:
		// A move brings the plan first, and its Cluster later.
		return p.idle(ctx, condition.ClusterAbsent.Waiting(
			"the Cluster that this plan made is absent or being deleted; if a clusterctl move is under way, let it finish; otherwise remove spec.made to make another"), false)
	}
	if err := p.restoreMade(ctx); err != nil {
		return err
	}
	ready, err := p.runPhases(ctx)
	if errors.Is(err, objects.ErrStale) {
		return err
	}
	return errors.Join(err, p.publish(ctx, ready, false))
}

// runPhases returns the first verdict that is not good.
func (p *pass) runPhases(ctx context.Context) (ready condition.Condition, _ error) {
	for _, phase := range phases {
		found, stop := phase.run(p, ctx)
		hindrance, err := p.explain(stop)
		found = cmp.Or(hindrance, found)
		if p.verdicts[phase.condition] = found; !found.IsTrue() {
			ready = cmp.Or(ready, found)
		}
		if stop != nil {
			return ready, err
		}
	}
	return cmp.Or(ready, condition.Ready.Good("the cluster is as planned")), nil
}

func (p *pass) explain(err error) (condition.Condition, error) {
	switch {
	case errors.Is(err, owned.ErrNotInstalled):
		p.Wait(poll)
		return condition.ProviderMissing.Trouble("%v; `clusterctl init --bootstrap kubeadm --control-plane kubeadm --addon helm` installs what a plan needs", err), nil
	case errors.Is(err, owned.ErrForeign):
		p.Wait(poll)
		return condition.NotOwned.Trouble("%v", err), nil
	}
	return objects.Explain(err)
}

func (p *pass) idle(ctx context.Context, why condition.Condition, paused bool) error {
	p.session.Detach()
	p.workloads.Release(wanter(client.ObjectKeyFromObject(p.Object)))
	return p.publish(ctx, why, paused)
}

func (p *pass) publish(ctx context.Context, ready condition.Condition, paused bool) error {
	status := &p.Object.Status
	status.Findings, status.Validated = p.findings, p.validated
	for _, phase := range phases {
		found := p.verdicts[phase.condition]
		if meta.FindStatusCondition(status.Conditions, phase.condition) == nil {
			found = cmp.Or(found, condition.Pending.Waiting("an earlier phase has to finish first"))
		}
		objects.Set(p.Object, &status.Conditions, phase.condition, found)
	}
	return p.SaveTurn(ctx, objects.SetReady(p.Object, &status.Progress, ready, paused), ready)
}

// delete waits for the Cluster alone. The garbage collector takes the rest, which the plan owns.
func (p *pass) delete(ctx context.Context, cluster *owned.Object) error {
	if cluster == nil || slices.Contains(p.Object.Finalizers, metav1.FinalizerOrphanDependents) {
		return p.DropFinalizer(ctx)
	}
	progress := "waiting for the Cluster to go"
	if deleting := meta.FindStatusCondition(p.cluster.Status.Conditions, clusterv1.DeletingCondition); deleting != nil && deleting.Message != "" {
		progress += ": " + deleting.Message
	}
	return errors.Join(p.keeper.Delete(ctx, cluster), p.idle(ctx, condition.Deleting.Waiting("%s", progress), false))
}
