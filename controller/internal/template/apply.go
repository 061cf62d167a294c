package template

import (
	"cmp"
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
)

// apply patches the status, and then makes the call if one is due.
func (r *reconciler) apply(ctx context.Context, o observed, d decision) (reconcile.Result, error) {
	updated := o.template.DeepCopy()
	if d.capacity != nil {
		updated.Status.Capacity = d.capacity
		updated.Status.NodeInfo = d.nodeInfo
	}
	changed := objects.SetCondition(updated, &updated.Status.Conditions, infrav1.ValidCondition, d.valid)
	if err := r.env.Patch(ctx, o.template, updated); err != nil {
		return reconcile.Result{}, fmt.Errorf("patching the status: %w", err)
	}
	if changed && d.valid.Warning {
		r.env.RecordEvent(updated, d.valid)
	}

	switch {
	case d.validate:
		return r.validate(ctx, o), nil
	case !d.requeueAt.IsZero():
		return r.env.RequeueAt(d.requeueAt), nil
	default:
		return reconcile.Result{}, d.err
	}
}

// validate asks the site, and records the outcome for the next reconcile to decide on.
func (r *reconciler) validate(ctx context.Context, o observed) reconcile.Result {
	key := client.ObjectKeyFromObject(o.template)
	job := objects.Job[string]{Object: key, Action: validateAction, Inputs: o.inputs, Queue: o.site.Queue(validateAction)}
	return r.actions.Run(ctx, job, func() (answer, error) {
		response, err := sites.Call(ctx, r.sites, o.site.Client.Sites.Validate, o.request)
		return answer{response: cmp.Or(response, o.last.Answer.response)}, err
	})
}
