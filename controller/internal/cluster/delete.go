package cluster

import (
	"cmp"
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func (p *pass) delete(ctx context.Context) error {
	m := p.memory
	switch binding := p.binding(); {
	case binding == nil || m.deletion.GetGone() || !controllerutil.ContainsFinalizer(p.Object, infrav1.Finalizer):
		return p.release(ctx, condition.Condition{})
	case objects.IsAnnotated(p.Object, infrav1.AbandonAnnotation):
		return p.release(ctx, condition.Abandoned.Trouble("what was made for cluster %s of owner %s is left at its site", binding.Name, binding.Owner))
	case clients.Reason(p.session.Err) == lathev1.ErrorReason_ERROR_REASON_NOT_OWNED && m.deletion != nil:
		return p.release(ctx, condition.NotOwned.Trouble("the cluster is left alone: %s", condition.FromError(p.session.Err).Message))
	}
	if name := objects.ClusterName(p.Object); name != "" && len(p.Lookup(ctx, &infrav1.LatheMachineList{}, p.Object.Namespace, objects.ByCluster, name)) > 0 {
		return condition.BlockedError{Condition: condition.WaitingForMachines.Waiting("waiting for the cluster's LatheMachines to be deleted")}
	}
	p.binding().Handle = cmp.Or(m.handle, p.binding().Handle)
	if err := p.Save(ctx); err != nil {
		return err
	}
	if err := p.attach(ctx); err != nil {
		return err
	}
	if m.deletion == nil && !p.session.Busy() {
		// An earlier call's failure is no reason to wait.
		p.session.Forgive()
	}
	p.ready = cmp.Or(condition.FromError(p.session.Err), p.view.Outage, condition.Deleting.Waiting("asking the site to delete the cluster"))
	if left := m.deletion.GetCluster(); left != nil && p.session.Err == nil {
		p.ready = condition.FromCluster(left)
	}
	due := p.session.Ended.Add(m.deletion.GetRetryAfter().AsDuration())
	if p.view.Client == nil || p.session.Busy() || p.Wait(max(p.session.RetryIn(), time.Until(due))) {
		return nil
	}
	binding := p.binding()
	request := &lathev1.DeleteClusterRequest{Ref: p.view.Ref(binding), InlineSite: p.view.Inline, Handle: binding.Handle, NotAfter: p.session.Outstanding(binding)}
	workers.Call(p.session, p.view.Client.Clusters.Delete, request, func(answer *lathev1.DeleteClusterResponse, _ error) {
		m.deletion = cmp.Or(answer, m.deletion, &lathev1.DeleteClusterResponse{})
	})
	return nil
}

func (p *pass) release(ctx context.Context, why condition.Condition) error {
	if err := p.DropFinalizer(ctx); err != nil {
		return err
	}
	p.memory.released = true
	p.session.Detach()
	p.Announce(p.Object, why)
	return nil
}
