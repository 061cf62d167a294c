package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// applyChanges makes the writes of one phase. Package owned skips an object that is up to date, and logs the others.
func (r *reconciler) applyChanges(ctx context.Context, o observed, c changes) result {
	object := o.plan
	if c.addFinalizer {
		before := object.DeepCopy()
		controllerutil.AddFinalizer(object, infrav1.Finalizer)
		err := r.env.PatchIfUnchanged(ctx, before, object)
		objects.LogAction(ctx, "AddFinalizer", err)
		if err != nil {
			return result{err: err}
		}
	}
	if err := r.owned.Prune(ctx, object, c.keep, c.pruneFirst...); err != nil {
		return result{err: err}
	}
	var applied result
	for _, wanted := range c.apply {
		written, err := r.owned.ApplyAndCompare(ctx, object, wanted)
		if c.skipMissingKinds && errors.Is(err, owned.ErrNotInstalled) {
			applied.err = err
			continue
		}
		if err != nil {
			return result{err: err}
		}
		r.reportDrift(o, written)
		applied.live = append(applied.live, written.Live)
	}
	if applied.err == nil {
		applied.err = r.owned.Prune(ctx, object, c.keep, c.prune...)
	}
	return applied
}

// apply carries out a reconcile's last decision: it patches the status, and then performs the action.
func (r *reconciler) apply(ctx context.Context, o observed, d decision) (reconcile.Result, error) {
	key := client.ObjectKeyFromObject(o.plan)
	if d.needsConnection {
		r.workloads.Want(connectionUser(key), key)
	} else {
		r.workloads.Release(connectionUser(key))
	}

	// A write to the plan itself brings another reconcile, which patches the status.
	switch {
	case errors.Is(d.err, objects.ErrStale):
		return reconcile.Result{}, d.err
	case d.action == recordMade:
		updated := o.plan.DeepCopy()
		updated.Spec.Made = d.made
		err := r.env.PatchIfUnchanged(ctx, o.plan, updated)
		objects.LogAction(ctx, string(recordMade), err)
		if objects.IgnoreStale(err) == nil {
			return reconcile.Result{}, nil
		}
		d.err = fmt.Errorf("saving spec.made: %w", err)
		d.ready = condition.FromError(d.err)
	case d.action == removeFinalizer:
		err := r.env.RemoveFinalizer(ctx, o.plan)
		objects.LogAction(ctx, string(removeFinalizer), err)
		return reconcile.Result{}, err
	}

	if err := r.patchStatus(ctx, o, d); err != nil {
		return reconcile.Result{}, fmt.Errorf("patching the status: %w", err)
	}
	switch d.action {
	case validateSite, dryRun, readCNI:
		return r.call(ctx, o, d), nil
	case deleteCluster:
		cluster := owned.Named(plan.Cluster, o.cluster.Name)
		cluster.SetNamespace(o.cluster.Namespace)
		cluster.SetUID(o.cluster.UID)
		return reconcile.Result{}, r.owned.Delete(ctx, cluster)
	}
	if d.err != nil || d.requeueAt.IsZero() {
		return reconcile.Result{}, d.err
	}
	return r.env.RequeueAt(d.requeueAt), nil
}

func (r *reconciler) patchStatus(ctx context.Context, o observed, d decision) error {
	updated := o.plan.DeepCopy()
	status := &updated.Status
	status.Findings = d.findings
	status.Validated = d.validated
	for _, p := range phases {
		c := d.conditions[p.conditionType]
		if meta.FindStatusCondition(status.Conditions, p.conditionType) == nil {
			c = cmp.Or(c, condition.Pending.Waiting("an earlier phase has to finish first"))
		}
		objects.SetCondition(updated, &status.Conditions, p.conditionType, c)
	}
	objects.SetPausedCondition(updated, &status.Progress, o.paused)
	changed := objects.SetReadyCondition(updated, &status.Progress, d.ready, o.now)
	if err := r.env.Patch(ctx, o.plan, updated); err != nil {
		return err
	}
	if changed {
		r.env.RecordEvent(updated, d.ready)
	}
	return nil
}
