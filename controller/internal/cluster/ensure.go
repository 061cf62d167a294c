package cluster

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// recheck is how often a ready cluster is compared with its site, since no watch covers what it is made of.
const recheck = 10 * time.Minute

// keep takes a cluster that is wanted one step further.
func (p *pass) keep(ctx context.Context) error {
	if p.cluster == nil {
		return condition.BlockedError{Condition: condition.WaitingForOwner.Waiting("waiting for a Cluster to own this object")}
	}
	if err := cmp.Or(p.saveAnswer(ctx), p.KeepFinalizer(ctx, p.binding() != nil)); err != nil {
		return err
	}
	if err := p.attach(ctx); err != nil || !p.view.Live {
		p.ready = p.view.Outage
		return err
	}
	spec, err := target.ClusterSpec(p.Object.Spec)
	if err != nil {
		return condition.BlockedError{Condition: condition.InvalidSpec.Trouble("spec: %v", err)}
	}
	m, about := p.memory, target.Fingerprint(spec, p.view.Selector(), p.view.Inline)
	if p.session.Track(about); m.about != about || p.view.RemovedAt.After(p.session.Began) {
		m.report, m.next = nil, time.Time{}
	}
	if p.ready = condition.FromError(p.session.Err); m.report != nil {
		p.ready = cmp.Or(p.ready, condition.FromCluster(m.report))
	}
	if p.session.Busy() || !p.takeOtherName() && (p.Wait(p.session.RetryIn()) || p.session.Err == nil && p.Wait(time.Until(m.next))) {
		return nil
	}
	if p.isSettled() {
		p.get(spec, about)
		return nil
	}
	return p.ensure(ctx, spec, about)
}

// saveAnswer saves the handle and the endpoint. A user's endpoint may also come from the Cluster.
func (p *pass) saveAnswer(ctx context.Context) error {
	spec, m := &p.Object.Spec, p.memory
	if spec.Binding != nil {
		spec.Binding.Handle = cmp.Or(m.handle, spec.Binding.Handle)
	}
	switch own, made := &spec.ControlPlaneEndpoint, m.report.GetEndpoint(); {
	case own.Host != "":
		own.Port = cmp.Or(own.Port, made.GetPort())
	case m.report.GetState() == lathev1.ClusterState_CLUSTER_STATE_READY && spec.Binding != nil:
		spec.Binding.MadeEndpointPort = new(own.Port)
		*own = clusterv1.APIEndpoint{Host: made.GetHost(), Port: made.GetPort()}
	case p.cluster.Spec.ControlPlaneEndpoint.Host != "" && (spec.Binding == nil || spec.Binding.Handle == "") && !p.session.Busy():
		*own = p.cluster.Spec.ControlPlaneEndpoint
	}
	if err := p.Save(ctx); err != nil {
		return err
	}
	m.handle = ""
	return nil
}

// takeOtherName steps aside for a namesake from another namespace, if nothing of this cluster can exist yet.
func (p *pass) takeOtherName() bool {
	reason, binding := clients.Reason(p.session.Err), p.binding()
	if reason != lathev1.ErrorReason_ERROR_REASON_NOT_OWNED && reason != lathev1.ErrorReason_ERROR_REASON_NAME_TAKEN ||
		binding == nil || binding.Handle != "" || binding.Name != target.Name(p.cluster.Name) {
		return false
	}
	binding.Name, p.ready = target.Distinct(p.cluster.Name, binding.Owner), condition.Condition{}
	p.session.Forgive()
	return true
}

// isSettled is true if a Get will do, which unlike an Ensure needs no write first.
func (p *pass) isSettled() bool {
	if m := p.memory; m.missing || m.report != nil {
		return m.report.GetState() == lathev1.ClusterState_CLUSTER_STATE_READY
	}
	ready := meta.FindStatusCondition(p.Object.Status.Conditions, infrav1.ReadyCondition)
	return p.binding() != nil && ready != nil && ready.Status == metav1.ConditionTrue && ready.ObservedGeneration == p.Object.Generation
}

func (m *memory) record(about string, report *lathev1.Cluster, handle string, delay time.Duration) {
	if report.GetState() == lathev1.ClusterState_CLUSTER_STATE_READY {
		delay = workers.Backoff(recheck, 0, recheck)
	}
	m.about, m.report, m.handle, m.next, m.missing = about, report, handle, time.Now().Add(delay), report == nil
}

func (p *pass) get(spec *lathev1.ClusterSpec, about string) {
	binding, session, m := p.binding(), p.session, p.memory
	request := &lathev1.GetClusterRequest{Ref: p.view.Ref(binding), InlineSite: p.view.Inline, Handle: binding.Handle, Spec: spec}
	workers.Call(session, p.view.Client.Clusters.Get, request, func(answer *lathev1.GetClusterResponse, err error) {
		if err == nil || clients.Reason(err) == lathev1.ErrorReason_ERROR_REASON_CLUSTER_NOT_FOUND {
			m.record(about, answer.GetCluster(), answer.GetHandle(), 0)
			session.Forgive()
		}
	})
}

func (p *pass) ensure(ctx context.Context, spec *lathev1.ClusterSpec, about string) error {
	if p.Object.Spec.Binding == nil {
		p.Object.Spec.Binding = &infrav1.ClusterBinding{Binding: infrav1.Binding{
			Object: p.Object.Name, Site: *p.site, Name: target.Name(p.cluster.Name), Owner: objects.Owner(p.cluster), Scope: p.view.Scope,
		}}
	}
	controllerutil.AddFinalizer(p.Object, infrav1.Finalizer)
	binding, session, m := p.binding(), p.session, p.memory
	request := &lathev1.EnsureClusterRequest{
		Ref: p.view.Ref(binding), InlineSite: p.view.Inline, Handle: binding.Handle, Spec: spec, NotAfter: session.Reserve(binding),
	}
	if err := p.SaveIfUnchanged(ctx); err != nil {
		return err
	}
	workers.Call(session, p.view.Client.Clusters.Ensure, request, func(answer *lathev1.EnsureClusterResponse, err error) {
		session.Unanswered = session.Unanswered || condition.MayTakeEffect(err)
		if err == nil {
			m.record(about, answer.GetCluster(), answer.GetHandle(), answer.GetRetryAfter().AsDuration())
		}
	})
	return nil
}
