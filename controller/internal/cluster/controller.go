// Package cluster reconciles LatheClusters.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const maxFailureDomains = 100

// memory is what one reconcile leaves for the next.
type memory struct {
	// report is the last on the spec whose fingerprint is about, and next is when to ask again.
	report *lathev1.Cluster
	about  string
	next   time.Time
	// handle is the last answer's, until it is saved.
	handle string
	// missing is true if a Get found nothing.
	missing bool

	// deletion is the last answer to Delete, and released is true once the finalizer is off.
	deletion *lathev1.DeleteClusterResponse
	released bool
}

type reconciler struct {
	env     objects.Env
	tracker *objects.Tracker[memory]
}

// Add registers the reconciler.
func Add(runner manager.Manager, env objects.Env) error {
	r, list := reconciler{env, &objects.Tracker[memory]{Hub: env.Hub}}, &infrav1.LatheClusterList{}
	onlyDeletions := predicate.Funcs{
		CreateFunc: func(event.CreateEvent) bool { return false },
		UpdateFunc: func(event.UpdateEvent) bool { return false },
	}
	return builder.ControllerManagedBy(runner).For(&infrav1.LatheCluster{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4}).
		Watches(&clusterv1.Cluster{}, env.InCluster(list), objects.WhenClusterChanges()).
		Watches(&infrav1.LatheMachine{}, env.InCluster(list), builder.WithPredicates(onlyDeletions)).
		Watches(&corev1.Secret{}, env.UsingSecret(list)).
		WatchesRawSource(r.tracker).
		Complete(r)
}

func (r reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	edit, tracked, err := objects.Begin[infrav1.LatheCluster](ctx, r.env, r.tracker, request.NamespacedName)
	if edit == nil {
		return reconcile.Result{}, err
	}
	if tracked.Fresh {
		// Whatever an earlier controller sent may have gone unanswered.
		tracked.Unanswered = edit.Object.Spec.Binding != nil
	}
	if objects.ExternallyManaged(edit.Object) {
		tracked.Detach()
		return reconcile.Result{}, nil
	}
	p := &pass{Edit: edit, session: tracked.Session, memory: &tracked.Memory}
	return p.Result(p.run(ctx))
}

// pass is one reconcile.
type pass struct {
	*objects.Edit[*infrav1.LatheCluster]
	session *workers.Session
	memory  *memory

	// cluster is nil if there is none.
	cluster *clusterv1.Cluster
	site    *infrav1.Site
	view    workers.View
	ready   condition.Condition
}

func (p *pass) run(ctx context.Context) (err error) {
	p.cluster, err = objects.Find[clusterv1.Cluster](ctx, p.Client, p.Object.Namespace, objects.OwnerName(p.Object, "Cluster"))
	if err != nil || p.memory.released {
		return err
	}
	// Pause comes before deletion, since a move deletes the objects that it has paused.
	if objects.Paused(p.Object, p.cluster) {
		p.session.Detach()
		objects.SetReady(p.Object, &p.Object.Status.Progress, condition.Condition{}, true)
		return p.SaveStatus(ctx)
	}
	step := p.keep
	if p.Object.DeletionTimestamp != nil {
		step = p.delete
	}
	hindrance, err := objects.Explain(step(ctx))
	if errors.Is(err, objects.ErrStale) || p.memory.released {
		return err
	}
	if p.Object.Status.Initialization.Provisioned != nil && p.Object.DeletionTimestamp == nil {
		hindrance = hindrance.AsUnknown()
	}
	p.ready = cmp.Or(hindrance, p.ready)
	return errors.Join(err, p.publish(ctx))
}

func (p *pass) binding() *infrav1.Binding {
	if p.Object.Spec.Binding == nil {
		return nil
	}
	return &p.Object.Spec.Binding.Binding
}

// attach finds the cluster's site, and whether that works.
func (p *pass) attach(ctx context.Context) error {
	binding, scope := p.binding(), p.Object.Spec.Scope
	if binding != nil {
		scope = binding.Scope
	}
	p.site = p.session.SiteFor(&p.Object.Spec.Site, binding).DeepCopy()
	where, err := p.Resolve(ctx, p.Object.Namespace, *p.site, p.Object.Spec.Blocks.Backend(), scope)
	if err != nil {
		p.session.Detach()
		return err
	}
	p.view = p.session.Attach(where, "")
	if binding == nil || !p.view.Live || equality.Semantic.DeepEqual(binding.Site, *p.site) {
		return nil
	}
	binding.Site = *p.site
	return p.Save(ctx)
}

func (p *pass) publish(ctx context.Context) error {
	status := &p.Object.Status
	if len(status.Conditions) == 0 && !p.ready.IsTrue() && !p.ready.Warning && p.Settling() {
		return nil
	}
	if p.ready.IsTrue() {
		status.Initialization.Provisioned, status.FailureDomains = new(true), nil
		domains := p.memory.report.GetFailureDomains()
		for _, domain := range domains[:min(len(domains), maxFailureDomains)] {
			status.FailureDomains = append(status.FailureDomains,
				clusterv1.FailureDomain{Name: domain.GetName(), ControlPlane: new(domain.GetControlPlane()), Attributes: domain.GetAttributes()})
		}
	}
	return p.SaveTurn(ctx, objects.SetReady(p.Object, &status.Progress, p.ready, false), p.ready)
}
