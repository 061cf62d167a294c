package machine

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

// delete needs no object but this one, and its site's Secret.
func (p *pass) delete(ctx context.Context) error {
	p.workloads.Release(p.key())
	m := p.memory
	switch binding := p.Object.Spec.Binding; {
	case binding == nil || m.deletion.GetGone() || !controllerutil.ContainsFinalizer(p.Object, infrav1.Finalizer):
		return p.release(ctx, condition.Condition{})
	case objects.IsAnnotated(p.Object, infrav1.AbandonAnnotation):
		return p.release(ctx, condition.Abandoned.Trouble("machine %s of owner %s is left at its site, if it exists", binding.Name, binding.Owner))
	case clients.Reason(p.session.Err) == lathev1.ErrorReason_ERROR_REASON_NOT_OWNED && m.deletion != nil:
		return p.release(ctx, condition.NotOwned.Trouble("the machine is left alone: %s", condition.FromError(p.session.Err).Message))
	}
	if err := p.saveHandle(ctx); err != nil {
		return err
	}
	if err := p.attach(ctx); err != nil {
		return err
	}
	if m.deletion == nil && !p.session.Busy() {
		// An earlier call's failure is no reason to wait.
		p.session.Forgive()
	}
	p.provisioned = cmp.Or(condition.FromError(p.session.Err), p.view.Outage, condition.Deleting.Waiting("asking the site to delete the machine"))
	if left := m.deletion.GetMachine(); left != nil && p.session.Err == nil {
		p.provisioned = condition.FromMachine(left)
	}
	if p.view.Client != nil && p.ready() && !p.Wait(p.nextDelete()) {
		p.sendDelete()
	}
	return nil
}

// nextDelete is the worker's delay, cut short when the stream shows that the machine has moved on.
func (p *pass) nextDelete() time.Duration {
	last, event := p.memory.deletion, p.view.Event.GetMachine()
	movedOn := clients.Newer(event, last.GetMachine()) && event.GetReason() != last.GetMachine().GetReason() && event.GetNext().GetAfter().AsDuration() == 0
	if p.view.RemovedAt.After(p.session.Began) || movedOn {
		return time.Until(p.session.Began.Add(100 * time.Millisecond))
	}
	return time.Until(p.session.Ended.Add(last.GetRetryAfter().AsDuration()))
}

func (p *pass) sendDelete() {
	binding, m := p.Object.Spec.Binding, p.memory
	request := &lathev1.DeleteMachineRequest{
		Ref: p.view.Ref(binding), InlineSite: p.view.Inline, Handle: cmp.Or(m.deletion.GetHandle(), binding.Handle), NotAfter: p.session.Outstanding(binding),
	}
	workers.Call(p.session, p.view.Client.Machines.Delete, request, func(answer *lathev1.DeleteMachineResponse, _ error) {
		m.deletion = cmp.Or(answer, m.deletion, &lathev1.DeleteMachineResponse{})
	})
}

func (p *pass) release(ctx context.Context, why condition.Condition) error {
	if err := p.releaseAddresses(ctx); err != nil {
		return err
	}
	if err := p.DropFinalizer(ctx); err != nil {
		return err
	}
	p.memory.released = true
	p.rest()
	p.Announce(p.Object, why)
	return nil
}
