package cluster

import (
	"context"
	"fmt"
	"maps"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// maxFailureDomains is the limit in Cluster API's schema.
const maxFailureDomains = 100

// apply patches the status, and then performs the action if it is due. The status comes first, so that it is true
// while a call hangs. The next reconcile decides on the action's result.
func (r *reconciler) apply(ctx context.Context, o *observed, d decision) (reconcile.Result, error) {
	if err := r.patchStatus(ctx, o, d); err != nil {
		return reconcile.Result{}, objects.IgnoreStale(err)
	}

	switch {
	case d.action == "":
		return reconcile.Result{}, nil
	case d.at.After(o.now):
		return r.RequeueAt(d.at), nil
	// An action is performed only on the version of the object that it was decided on. So if the status has just
	// changed, the action is left to the next reconcile.
	case !r.IsCurrent(ctx, o.object):
		return objects.Requeue(), nil
	}

	job := objects.Job[action]{Object: client.ObjectKeyFromObject(o.object), Action: d.action, Inputs: o.inputs}
	callsWorker := d.action == ensureCluster || d.action == getCluster || d.action == deleteCluster
	if callsWorker {
		job.Queue = o.site.Queue(string(d.action))
	}
	return r.actions.Run(ctx, job, func() (answer, error) { return r.perform(ctx, o, d) }), nil
}

func (r *reconciler) patchStatus(ctx context.Context, o *observed, d decision) error {
	changed := o.object.DeepCopy()
	status := &changed.Status
	objects.SetPausedCondition(changed, &status.Progress, o.isPaused())
	readyChanged := objects.SetReadyCondition(changed, &status.Progress, d.ready, o.now)
	if d.ready.IsTrue() {
		status.Initialization.Provisioned = new(true)
		status.FailureDomains = failureDomains(d.report)
		status.ResourceIDs = maps.Clone(d.report.GetResourceIds())
		status.SiteSettings = maps.Clone(d.report.GetSiteSettings())
	}
	if err := r.Patch(ctx, o.object, changed); err != nil {
		return err
	}
	if readyChanged {
		r.RecordEvent(changed, d.ready)
	}
	return nil
}

func failureDomains(report *lathev1.Cluster) (domains []clusterv1.FailureDomain) {
	for _, domain := range report.GetFailureDomains() {
		domains = append(domains, clusterv1.FailureDomain{
			Name:         domain.GetName(),
			ControlPlane: new(domain.GetControlPlane()),
			Attributes:   domain.GetAttributes(),
		})
	}
	return domains[:min(len(domains), maxFailureDomains)]
}

func (r *reconciler) perform(ctx context.Context, o *observed, d decision) (answer, error) {
	switch d.action {
	case ensureCluster:
		return r.ensureCluster(ctx, o)
	case getCluster:
		return r.getCluster(ctx, o)
	case deleteCluster:
		return r.deleteCluster(ctx, o)
	case saveSpec:
		return answer{}, r.saveSpec(ctx, o, d)
	case removeFinalizer:
		if err := r.RemoveFinalizer(ctx, o.object); err != nil {
			return answer{}, err
		}
		r.RecordEvent(o.object, d.event)
		return answer{}, nil
	default:
		return answer{}, fmt.Errorf("action %s cannot be performed", d.action)
	}
}

func (r *reconciler) saveSpec(ctx context.Context, o *observed, d decision) error {
	changed := o.object.DeepCopy()
	controllerutil.AddFinalizer(changed, infrav1.Finalizer)
	changed.Spec = *d.spec.DeepCopy()
	if d.spec.Binding == nil {
		// The annotation was for the previous site. If it stayed, it would leak what is built at the new one.
		delete(changed.Annotations, infrav1.AbandonAnnotation)
	}
	if err := r.PatchIfUnchanged(ctx, o.object, changed); err != nil {
		return err
	}
	r.RecordEvent(changed, d.event)
	return nil
}

// ensureCluster calls Ensure, and stores the handle.
//
// An Ensure whose answer is lost may still build something, until its not_after. So that time is stored in the binding
// before the call, and Delete waits until it has passed. An answer restores the time that was stored before, since an
// earlier Ensure may have gone unanswered.
func (r *reconciler) ensureCluster(ctx context.Context, o *observed) (answer, error) {
	sending := o.object.DeepCopy()
	sending.Spec.Binding.NotAfter = r.sites.NotAfter(r.Clock.Now())
	if err := r.PatchIfUnchanged(ctx, o.object, sending); err != nil {
		return answer{}, fmt.Errorf("saving spec.binding.notAfter: %w", err)
	}
	binding := &sending.Spec.Binding.Binding
	request := &lathev1.EnsureClusterRequest{
		Ref:        o.site.Ref(binding),
		InlineSite: o.site.Inline,
		Handle:     binding.Handle,
		Spec:       o.spec,
		NotAfter:   sites.NotAfterOf(binding),
	}

	response, callErr := sites.Call(ctx, r.sites, o.site.Client.Clusters.Ensure, request)
	if condition.MayTakeEffect(callErr) {
		return answer{}, callErr
	}

	answered := sending.DeepCopy()
	// A refused Ensure may have begun to make again what had gone, which an earlier handle does not name. Delete
	// removes that only if it is given the time.
	if callErr == nil || binding.Handle == "" {
		answered.Spec.Binding.NotAfter = o.binding().NotAfter
	}
	if callErr == nil {
		answered.Spec.Binding.Handle = response.GetHandle()
	}
	if err := r.Patch(ctx, sending, answered); err != nil {
		return answer{}, fmt.Errorf("saving the result of Ensure: %w", err)
	}
	return answer{cluster: response.GetCluster(), handle: response.GetHandle(), retryAfter: response.GetRetryAfter().AsDuration()}, callErr
}

func (r *reconciler) getCluster(ctx context.Context, o *observed) (answer, error) {
	request := &lathev1.GetClusterRequest{
		Ref:        o.site.Ref(o.binding()),
		InlineSite: o.site.Inline,
		Handle:     o.binding().Handle,
		Spec:       o.spec,
	}
	response, err := sites.Call(ctx, r.sites, o.site.Client.Clusters.Get, request)
	if err != nil {
		return answer{}, err
	}
	// Get reads a cluster of any owner. Another's handle and endpoint must not end up in this object.
	found := response.GetCluster().GetRef()
	if found.GetOwner() != request.GetRef().GetOwner() || found.GetTenant() != request.GetRef().GetTenant() {
		return answer{}, condition.BlockedError{Condition: condition.NotOwned.Trouble("the site's cluster of this name has another owner")}
	}
	return answer{cluster: response.GetCluster(), handle: response.GetHandle()}, nil
}

func (r *reconciler) deleteCluster(ctx context.Context, o *observed) (answer, error) {
	request := &lathev1.DeleteClusterRequest{
		Ref:        o.site.Ref(o.binding()),
		InlineSite: o.site.Inline,
		Handle:     o.binding().Handle,
		NotAfter:   sites.NotAfterOf(o.binding()),
	}
	response, err := sites.Call(ctx, r.sites, o.site.Client.Clusters.Delete, request)
	return answer{cluster: response.GetCluster(), retryAfter: response.GetRetryAfter().AsDuration(), gone: response.GetGone()}, err
}
