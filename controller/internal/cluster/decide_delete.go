package cluster

import (
	"cmp"

	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// decideDelete waits for the cluster's machines to go, and then repeats Delete until nothing is left.
func decideDelete(o *observed) decision {
	var d decision
	last := o.attempts[deleteCluster]
	switch {
	case !controllerutil.ContainsFinalizer(o.object, infrav1.Finalizer):
		// Only other controllers' finalizers are left.
	case o.object.Spec.Binding == nil || last.Answer.gone:
		d.schedule(o, removeFinalizer, o.now)
	case objects.IsAnnotated(o.object, infrav1.AbandonAnnotation):
		d.event = abandoned(o.binding())
		d.schedule(o, removeFinalizer, o.now)
	case hasReason(last.Err, lathev1.ErrorReason_ERROR_REASON_NOT_OWNED):
		d.event = condition.NotOwned.Trouble("the cluster is left alone: %s", condition.FromError(last.Err).Message)
		d.schedule(o, removeFinalizer, o.now)
	case o.hasMachines:
		d.ready = condition.WaitingForMachines.Waiting("waiting for the cluster's LatheMachines to be deleted")
	case o.siteErr != nil:
		d.ready = condition.FromError(o.siteErr)
	default:
		d.ready = cmp.Or(o.site.Outage, condition.Deleting.Waiting("asking the site to delete the cluster"))
		if last.Answer.cluster != nil {
			d.ready = condition.FromCluster(last.Answer.cluster)
		}
		// Delete is tried during an outage too, since it may be only the watch that fails.
		if o.site.Client != nil {
			d.schedule(o, deleteCluster, last.Ended.Add(last.Answer.retryAfter))
		}
	}
	return d
}

func abandoned(binding *infrav1.Binding) condition.Condition {
	return condition.Abandoned.Trouble("what was made for cluster %s of owner %s is left at its site", binding.Name, binding.Owner)
}

// decideChangeSite deletes whatever an unsuccessful Ensure left at the old site. Only then is the binding dropped, and
// the cluster starts anew.
func decideChangeSite(o *observed) decision {
	last := o.attempts[deleteCluster]
	d := decision{ready: condition.ChangingSite.Waiting("deleting what may have been built at the previous site")}
	unbound := *o.object.Spec.DeepCopy()
	unbound.Binding = nil
	switch {
	case last.Answer.gone || hasReason(last.Err, lathev1.ErrorReason_ERROR_REASON_NOT_OWNED):
		return save(o, unbound)
	case objects.IsAnnotated(o.object, infrav1.AbandonAnnotation):
		d = save(o, unbound)
		d.event = abandoned(o.binding())
	case o.siteErr != nil:
		d.ready = condition.PreviousSiteOutage(condition.FromError(o.siteErr))
	case o.site.Live:
		d.schedule(o, deleteCluster, last.Ended.Add(last.Answer.retryAfter))
	case o.site.Outage.IsSet():
		d.ready = condition.PreviousSiteOutage(o.site.Outage)
	}
	return d
}
