package cluster

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// action is something that a reconcile does besides patching the status. Logs show its value.
type action string

const (
	saveSpec        action = "SaveSpec"
	ensureCluster   action = "Ensure"
	getCluster      action = "Get"
	deleteCluster   action = "Delete"
	removeFinalizer action = "RemoveFinalizer"
)

const (
	// minPause follows every action before it is repeated, so that none can spin.
	minPause = 100 * time.Millisecond
	// resyncInterval is how often a ready cluster is compared with its site, since no watch covers what it is made of.
	resyncInterval = 10 * time.Minute
	// Each Ensure takes three writes to the object, so a cluster that is stuck is asked about less often.
	stuckAfter = time.Minute
	stuckPause = 10 * time.Second
)

// decision is what the status should say, and what to do next.
type decision struct {
	// ready stays as it is if unset. When it is true, report has the failure domains and the resource ids.
	ready  condition.Condition
	report *lathev1.Cluster

	// action is due from at on. It is empty if there is nothing to do.
	action action
	at     time.Time
	// spec is what saveSpec stores, with the finalizer.
	spec infrav1.LatheClusterSpec
	// event is the Kubernetes Event that follows the action.
	event condition.Condition
}

// decide says what the Ready condition is and what to do next. It reads nothing but its argument, and changes nothing.
func decide(o *observed) decision {
	switch {
	// Pause comes before deletion, since clusterctl move deletes the objects that it has paused.
	case o.isPaused():
		return decision{}
	case o.isDeleting():
		return decideDelete(o)
	case o.cluster == nil:
		return blocked(o, condition.WaitingForOwner.Waiting("waiting for a Cluster to own this object"))
	// Someone has taken the finalizer off.
	case o.object.Spec.Binding != nil && !controllerutil.ContainsFinalizer(o.object, infrav1.Finalizer):
		return save(o, o.object.Spec)
	case o.mustClearOldSite():
		return decideChangeSite(o)
	case o.siteErr != nil:
		return blocked(o, condition.FromError(o.siteErr))
	// No binding is saved for a site that is not known to work, so a mistake in naming it is free to correct.
	case !o.site.Live && !o.site.Outage.IsSet() && o.object.Spec.Binding == nil:
		return blocked(o, condition.Creating.Waiting("connecting to the site"))
	case !o.site.Live:
		return blocked(o, o.site.Outage)
	case o.specErr != nil:
		return blocked(o, condition.InvalidSpec.Trouble("spec: %v", o.specErr))
	// Nothing is saved or made until then, so a cluster that never gets its endpoint has nothing to delete.
	case o.isWaitingForEndpoint():
		return blocked(o, condition.WaitingForControlPlaneEndpoint.Waiting(
			"waiting for the control plane to write spec.controlPlaneEndpoint, here or in Cluster %s", o.cluster.Name))
	}

	spec := wantedSpec(o)
	if !equality.Semantic.DeepEqual(spec, o.object.Spec) {
		return save(o, spec)
	}
	return decideNextCall(o)
}

// wantedSpec returns the spec with the parts that the controller writes: the binding and the endpoint.
func wantedSpec(o *observed) infrav1.LatheClusterSpec {
	spec := *o.object.Spec.DeepCopy()
	if spec.Binding == nil {
		spec.Binding = &infrav1.ClusterBinding{Binding: infrav1.Binding{
			Object: o.object.Name,
			Name:   target.Name(o.cluster.Name),
			Owner:  target.NewOwnerID(o.cluster),
			Scope:  spec.Scope,
		}}
	}
	binding := spec.Binding
	binding.Site = spec.Site
	_, last := lastCall(o)
	binding.Handle = cmp.Or(last.Answer.handle, binding.Handle)

	// A cluster whose name is taken at the site takes another, as long as nothing of it can exist.
	isNameTaken := hasReason(last.Err, lathev1.ErrorReason_ERROR_REASON_NOT_OWNED) || hasReason(last.Err, lathev1.ErrorReason_ERROR_REASON_NAME_TAKEN)
	mayExist := binding.Handle != "" || binding.NotAfter.After(o.now)
	if isNameTaken && !mayExist && binding.Name == target.Name(o.cluster.Name) {
		binding.Name = target.Distinct(o.cluster.Name, binding.Owner)
	}

	fillEndpoint(o, &spec)
	return spec
}

// fillEndpoint completes the control-plane endpoint of a spec that has a binding.
func fillEndpoint(o *observed, spec *infrav1.LatheClusterSpec) {
	_, last := lastCall(o)
	binding := spec.Binding
	endpoint := &spec.ControlPlaneEndpoint
	reported := last.Answer.cluster.GetEndpoint()
	switch {
	case endpoint.Host != "":
		endpoint.Port = cmp.Or(endpoint.Port, reported.GetPort())
	case spec.WaitForEndpoint:
		*endpoint = o.cluster.Spec.ControlPlaneEndpoint
	// Lathe has made the endpoint. The binding keeps the port that the user asked for, so that later calls send the same
	// request, and the worker does not take the endpoint for the user's own.
	case isReady(last.Answer.cluster):
		binding.MadeEndpointPort = new(endpoint.Port)
		*endpoint = clusterv1.APIEndpoint{Host: reported.GetHost(), Port: reported.GetPort()}
	// The user may give the endpoint in the Cluster instead, until Lathe has begun to make one.
	case o.cluster.Spec.ControlPlaneEndpoint.Host != "" && binding.Handle == "":
		*endpoint = o.cluster.Spec.ControlPlaneEndpoint
	}
}

// decideNextCall repeats Ensure until the cluster is ready. Then a Get will do, which unlike Ensure needs no write first.
func decideNextCall(o *observed) decision {
	var d decision
	call, last := lastCall(o)
	report := last.Answer.cluster
	switch {
	case call == "" && wasReady(o.object):
		d.schedule(o, getCluster, o.now)
	case call == "":
		if !o.isProvisioned() {
			d.ready = condition.Creating.Waiting("waiting for a worker to start on the cluster")
		}
		d.schedule(o, ensureCluster, o.now)
	// What was made for the cluster has gone, and is made again.
	case hasReason(last.Err, lathev1.ErrorReason_ERROR_REASON_CLUSTER_NOT_FOUND):
		d.schedule(o, ensureCluster, o.now)
	case last.Err != nil:
		d.schedule(o, call, o.now)
	// The report is from before an outage, or a break in the stream.
	case isReady(report) && last.Started.Before(o.site.LiveSince):
		d.schedule(o, getCluster, o.now)
	case isReady(report):
		d.ready, d.report = condition.FromCluster(report), report
		d.action, d.at = getCluster, last.Ended.Add(resyncInterval)
	default:
		d.ready = condition.FromCluster(report)
		d.action, d.at = ensureCluster, last.Next(ensurePause(o, last.Answer))
	}
	return d
}

// ensurePause is the delay that the worker asked for, until the cluster has been stuck at one reason for a while.
func ensurePause(o *observed, last answer) time.Duration {
	pause := max(last.retryAfter, minPause)
	since := o.object.Status.Since
	if !since.IsZero() && o.now.Sub(since.Time) > stuckAfter {
		return max(pause, stuckPause)
	}
	return pause
}

// lastCall returns the later of the last Ensure and the last Get. The action is empty if there was neither.
func lastCall(o *observed) (action, backoff.Attempt[answer]) {
	ensure, get := o.attempts[ensureCluster], o.attempts[getCluster]
	switch {
	case get.Ended.After(ensure.Ended):
		return getCluster, get
	case ensure.Ended.IsZero():
		return "", ensure
	default:
		return ensureCluster, ensure
	}
}

// wasReady is true if the stored status calls the present spec ready.
func wasReady(object *infrav1.LatheCluster) bool {
	ready := meta.FindStatusCondition(object.Status.Conditions, infrav1.ReadyCondition)
	return ready != nil && ready.Status == metav1.ConditionTrue && ready.ObservedGeneration == object.Generation
}

func isReady(report *lathev1.Cluster) bool {
	return report.GetState() == lathev1.ClusterState_CLUSTER_STATE_READY
}

func hasReason(err error, reason lathev1.ErrorReason) bool { return clients.Reason(err) == reason }

// schedule makes an action the next one, no earlier than notBefore and than its back-off allows. If its last attempt
// failed, Ready shows that.
func (d *decision) schedule(o *observed, next action, notBefore time.Time) {
	last := o.attempts[next]
	d.action = next
	d.at = backoff.Later(notBefore, last.Next(minPause))
	problem := condition.FromClusterError(last.Err, o.object.Spec)
	// A refusal that is no trouble, such as a worker's full queue, says nothing about a cluster that is up.
	isUp := o.isProvisioned() && !o.isDeleting()
	if problem.Warning || (problem.IsSet() && !isUp) {
		d.ready = problem
	}
}

// blocked is the decision to do nothing until a watch shows that a problem has ended. That is Unknown for a cluster
// that is up, which goes on working meanwhile.
func blocked(o *observed, problem condition.Condition) decision {
	if o.isProvisioned() && !o.isDeleting() {
		problem = problem.AsUnknown()
	}
	return decision{ready: problem}
}

func save(o *observed, spec infrav1.LatheClusterSpec) decision {
	d := decision{spec: spec}
	d.schedule(o, saveSpec, o.now)
	return d
}
