package machine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// create asks for a machine that has no provider ID yet.
func (p *pass) create(ctx context.Context) error {
	if p.machine.DeletionTimestamp != nil {
		return condition.BlockedError{Condition: condition.Deleting.Waiting("its Machine is being deleted, so nothing is built")}
	}
	request, err := p.order()
	if err != nil {
		return condition.BlockedError{Condition: condition.InvalidSpec.Trouble("%v", err)}
	}
	noData := p.awaitData()
	needsData := p.Object.Spec.Build == infrav1.BuildWithData || p.view.CannotHold
	if noData.IsSet() && needsData {
		return condition.BlockedError{Condition: noData}
	}
	p.session.Track(target.Fingerprint(request) + noData.Reason)
	p.hinder(condition.FromError(p.session.Err))
	// An answer that gave no handle was about a build whose marks cannot be read yet.
	if !p.ready() || p.memory.answer != nil && p.Wait(time.Until(p.session.Ended.Add(time.Second))) {
		// Most calls are answered before this would be worth a write.
		if p.session.Err == nil && !p.Wait(time.Second-time.Since(p.session.Began)) {
			p.hinder(condition.Creating.Waiting("waiting for a worker to start on the machine"))
		}
		return nil
	}
	if request.Bootstrap, noData, err = p.readData(ctx); err != nil {
		return err
	}
	if noData.IsSet() && needsData {
		return condition.BlockedError{Condition: noData}
	}
	if err := p.addPoolAddresses(ctx, request.GetSpec()); err != nil {
		return err
	}
	return p.send(ctx, request)
}

// createAgain repeats a build that failed and left nothing, which may then try another place.
func (p *pass) createAgain(ctx context.Context) error {
	if p.Wait(time.Until(p.nextTry(5*time.Second, 5*time.Minute))) {
		return nil
	}
	return p.create(ctx)
}

// nextTry is when to repeat a call that has not moved the machine on from its present step.
func (p *pass) nextTry(first, limit time.Duration) time.Time {
	since := p.memory.stepSince
	if p.session.Ended.After(since) {
		since = p.session.Ended
	}
	return since.Add(min(first<<min(p.memory.repeats, 16), limit))
}

func (p *pass) send(ctx context.Context, request *lathev1.CreateMachineRequest) error {
	binding, err := p.binding(ctx)
	if err != nil {
		return err
	}
	request.Ref, request.InlineSite, request.Handle, request.NotAfter = p.view.Ref(binding), p.view.Inline, binding.Handle, p.session.Reserve(binding)
	if err := p.SaveIfUnchanged(ctx); err != nil {
		return err
	}
	session, m := p.session, p.memory
	m.repeats++
	withData, record := request.GetBootstrap() != nil, recorder[*lathev1.CreateMachineResponse](session, m)
	workers.Call(session, p.view.Client.Machines.Create, request, func(answer *lathev1.CreateMachineResponse, err error) {
		record(answer, err)
		m.sentData = err == nil && withData
		session.Unanswered = session.Unanswered || condition.MayTakeEffect(err)
		if clients.Reason(err) == lathev1.ErrorReason_ERROR_REASON_BOOTSTRAP_DATA_REQUIRED {
			session.NoteCannotHold()
		}
	})
	p.Wait(time.Second)
	return nil
}

// bind saves the finalizer and the machine's whole ref, before anything is made for it.
func (p *pass) bind(ctx context.Context) error {
	if _, err := p.binding(ctx); err != nil {
		return err
	}
	return p.SaveIfUnchanged(ctx)
}

// binding puts the finalizer and a binding on the object, unless it has them. The caller saves it.
func (p *pass) binding(ctx context.Context) (*infrav1.Binding, error) {
	if p.Object.Spec.Binding == nil {
		owner, err := p.owner(ctx)
		if err != nil {
			return nil, err
		}
		p.Object.Spec.Binding = &infrav1.Binding{Object: p.Object.Name, Site: *p.site, Name: target.Name(p.Object.Name), Owner: owner, Scope: p.view.Scope}
	}
	controllerutil.AddFinalizer(p.Object, infrav1.Finalizer)
	return p.Object.Spec.Binding, nil
}

// owner is the id that the cluster's machines share. A move changes the Cluster's UID, so others' ids come first.
func (p *pass) owner(ctx context.Context) (string, error) {
	if p.infra != nil && p.infra.Spec.Binding != nil {
		return p.infra.Spec.Binding.Owner, nil
	}
	var siblings infrav1.LatheMachineList
	err := p.Client.List(ctx, &siblings, client.InNamespace(p.Object.Namespace), client.MatchingFields{objects.ByCluster: p.cluster.Name}, client.UnsafeDisableDeepCopy)
	for _, sibling := range siblings.Items {
		if sibling.Spec.Binding != nil {
			return sibling.Spec.Binding.Owner, nil
		}
	}
	return objects.Owner(p.cluster), err
}

// order has the parts of a Create that come from cached objects.
func (p *pass) order() (*lathev1.CreateMachineRequest, error) {
	spec, err := target.MachineSpec(p.Object.Spec)
	if err != nil {
		return nil, fmt.Errorf("spec: %w", err)
	}
	spec.FailureDomain = p.machine.Spec.FailureDomain
	if isControlPlane(p.machine) {
		spec.Role = "ControlPlane"
	}
	cluster := &lathev1.ClusterInfo{Name: target.Name(p.cluster.Name), InfrastructureKind: p.cluster.Spec.InfrastructureRef.Kind}
	if p.infra != nil && p.infra.Spec.Binding != nil {
		cluster.Name = p.infra.Spec.Binding.Name
	}
	if p.sharesPlace() {
		if cluster.Spec, err = target.ClusterSpec(p.infra.Spec); err != nil {
			return nil, fmt.Errorf("LatheCluster %s: %w", p.infra.Name, err)
		}
	}
	return &lathev1.CreateMachineRequest{Spec: spec, Cluster: cluster}, nil
}

// sharesPlace is true if the LatheCluster's spec is about where this machine goes. Lathe has made nothing for one that
// is managed elsewhere, so only a block of its own says anything.
func (p *pass) sharesPlace() bool {
	return p.infra != nil && p.view.Scope == p.infra.Spec.Scope &&
		equality.Semantic.DeepEqual(cmp.Or(p.Object.Spec.Site, &p.infra.Spec.Site), &p.infra.Spec.Site) &&
		(p.infra.Spec.Binding != nil || len(p.infra.Spec.Blocks) > 0)
}

func isControlPlane(machine *clusterv1.Machine) bool {
	_, is := machine.Labels[clusterv1.MachineControlPlaneLabel]
	return is
}
