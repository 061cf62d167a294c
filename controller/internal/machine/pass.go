package machine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// memory is what one reconcile leaves for the next.
type memory struct {
	// answer is the last that a call gave, and asked is when that call began. With absent, it found no machine.
	answer *lathev1.Machine
	absent bool
	asked  time.Time
	// handle is the last answer's, until it is saved.
	handle string

	// step is the last report's reasons, stepSince when they were first seen, and repeats the calls made since.
	step      string
	stepSince time.Time
	repeats   int
	// reason is the Ready condition's, written or not, and showsProgress is true if the one written is no trouble.
	reason        string
	reasonSince   time.Time
	showsProgress bool
	// sentData and confirmed are true once a call has carried the bootstrap data, and the news that the Node joined.
	sentData, confirmed bool
	// node is the one that was last seen with the provider ID, and claimRefusal why the last attempt to set that failed.
	node         types.UID
	claimRefusal error
	// lookups spaces the prompts that make Cluster API look for the Node.
	lookups lookupBackoff
	// confirmAt ends the time for which the confirmation gives way to other machines.
	confirmAt time.Time

	// deletion is the last answer to Delete, and released is true once the finalizer is off.
	deletion *lathev1.DeleteMachineResponse
	released bool
}

// pass is one reconcile.
type pass struct {
	*objects.Edit[*infrav1.LatheMachine]
	*reconciler
	session *workers.Session
	memory  *memory

	// Each of these is nil if there is none.
	machine *clusterv1.Machine
	cluster *clusterv1.Cluster
	infra   *infrav1.LatheCluster

	site *infrav1.Site
	view workers.View
	// unclaimed waits until the status is written, so that a slow workload cluster holds up no news.
	unclaimed *unclaimedNode

	// What was found, for the status.
	report                    *lathev1.Machine
	provisioned, bootstrapped condition.Condition
	failure                   *infrav1.Failure
}

func (p *pass) key() client.ObjectKey { return client.ObjectKeyFromObject(p.Object) }

func (p *pass) run(ctx context.Context) error {
	if err := p.readOwners(ctx); err != nil || p.memory.released {
		return err
	}
	// Pause comes before deletion, since a move deletes the objects that it has paused.
	if objects.Paused(p.Object, p.cluster) {
		p.rest()
		p.memory.showsProgress = false
		p.underway.set(p.key(), false)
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
	p.hinder(hindrance)
	return errors.Join(err, p.publish(ctx), p.claimNode(ctx))
}

// rest lets go of the site's stream and of the workload cluster.
func (p *pass) rest() {
	p.session.Detach()
	p.workloads.Release(p.key())
}

func (p *pass) readOwners(ctx context.Context) (err error) {
	namespace, clusterName := p.Object.Namespace, objects.ClusterName(p.Object)
	if p.machine, err = objects.Find[clusterv1.Machine](ctx, p.Client, namespace, objects.OwnerName(p.Object, "Machine")); err != nil {
		return err
	}
	if p.machine != nil {
		clusterName = p.machine.Spec.ClusterName
	}
	if p.cluster, err = objects.Find[clusterv1.Cluster](ctx, p.Client, namespace, clusterName); err != nil {
		return err
	}
	p.infra, err = p.Infrastructure(ctx, p.cluster)
	return err
}

// keep takes a machine that is wanted one step further.
func (p *pass) keep(ctx context.Context) error {
	if p.failure = p.Object.Status.Failure; p.failure != nil {
		p.rest()
		return nil
	}
	if err := cmp.Or(p.saveHandle(ctx), p.KeepFinalizer(ctx, p.Object.Spec.Binding != nil)); err != nil {
		return err
	}
	if waiting := p.awaitOwners(); waiting.IsSet() {
		return condition.BlockedError{Condition: waiting}
	}
	err := p.attach(ctx)
	switch {
	case err != nil:
	case p.view.Live:
		err = p.advance(ctx)
	default:
		// Nothing is built at a site that is not known to work, so a mistake in naming it is free to correct.
		p.hinder(p.view.Outage)
	}
	if errors.Is(err, objects.ErrStale) {
		return err
	}
	return cmp.Or(p.tendNode(ctx), err)
}

func (p *pass) awaitOwners() condition.Condition {
	switch {
	case p.machine == nil:
		return condition.WaitingForOwner.Waiting("waiting for a Machine to own this object")
	case p.cluster == nil:
		return condition.WaitingForOwner.Waiting("waiting for Cluster %s to exist", p.machine.Spec.ClusterName)
	case p.Object.Spec.Binding != nil:
		return condition.Condition{}
	case !ptr.Deref(p.cluster.Status.Initialization.InfrastructureProvisioned, false) || !p.infraIsBound():
		return condition.WaitingForClusterInfrastructure.Waiting("waiting for the infrastructure of Cluster %s", p.cluster.Name)
	}
	return condition.Condition{}
}

// infraIsBound is false while the cache lacks the owner id that the machine must share.
func (p *pass) infraIsBound() bool {
	if objects.Named(p.cluster.Spec.InfrastructureRef, "LatheCluster") == "" {
		return true
	}
	return p.infra != nil && (p.infra.Spec.Binding != nil || objects.ExternallyManaged(p.infra))
}

// attach finds the machine's site, and what its stream knows.
func (p *pass) attach(ctx context.Context) error {
	spec := &p.Object.Spec
	named, scope, name := spec.Site, spec.Scope, target.Name(p.Object.Name)
	if named == nil && p.infra != nil {
		named, scope = &p.infra.Spec.Site, cmp.Or(scope, p.infra.Spec.Scope)
	}
	if spec.Binding != nil {
		scope, name = spec.Binding.Scope, spec.Binding.Name
	}
	if p.site = p.session.SiteFor(named, spec.Binding).DeepCopy(); p.site == nil {
		return condition.BlockedError{Condition: condition.NoSite.Trouble("spec.site is required, since Cluster %s has no LatheCluster", p.cluster.Name)}
	}
	where, err := p.Resolve(ctx, p.Object.Namespace, *p.site, spec.Blocks.Backend(), scope)
	if err != nil {
		p.session.Detach()
		return err
	}
	p.view = p.session.Attach(where, name)
	if spec.Binding == nil || !p.view.Live || equality.Semantic.DeepEqual(spec.Binding.Site, *p.site) {
		return nil
	}
	spec.Binding.Site = *p.site
	return p.Save(ctx)
}

// saveHandle also saves the provider ID, if the answer or a later event has it, which spares a write.
func (p *pass) saveHandle(ctx context.Context) error {
	spec, answer := &p.Object.Spec, p.memory.answer
	if p.memory.handle == "" || spec.Binding == nil {
		return nil
	}
	if p.isOurs(answer) {
		spec.Binding.Handle, spec.ProviderID = p.memory.handle, cmp.Or(spec.ProviderID, answer.GetProviderId())
		if event := p.session.Event(); spec.ProviderID == "" && event.GetMachine().GetProviderId() != "" && p.isOurs(event.GetMachine()) && clients.Newer(event.GetMachine(), answer) {
			spec.Binding.Handle, spec.ProviderID = event.GetHandle(), event.GetMachine().GetProviderId()
		}
	}
	if err := p.Save(ctx); err != nil {
		return err
	}
	p.memory.handle = ""
	return nil
}

// isOurs is false of another machine that has this one's name.
func (p *pass) isOurs(report *lathev1.Machine) bool {
	saved, reported := p.Object.Spec.ProviderID, report.GetProviderId()
	return report.GetRef().GetTenant() == p.Object.Namespace && report.GetRef().GetOwner() == p.Object.Spec.Binding.Owner &&
		(saved == "" || reported == "" || saved == reported)
}

// hinder shows what keeps the controller from the machine. That is never held against one that exists.
func (p *pass) hinder(v condition.Condition) {
	switch {
	case !v.IsSet():
	case p.report != nil && p.Object.DeletionTimestamp == nil:
		if !p.bootstrapped.IsTrue() {
			p.bootstrapped = v
		}
	case p.Object.Spec.ProviderID != "" && p.Object.DeletionTimestamp == nil:
		p.provisioned = v.AsUnknown()
	default:
		p.provisioned = v
	}
}

// ready is true if a call can be made now. Otherwise its end, or a timer, brings the next reconcile.
func (p *pass) ready() bool { return !p.session.Busy() && !p.Wait(p.session.RetryIn()) }
