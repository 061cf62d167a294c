package plan

import (
	"cmp"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
)

// pollInterval is for what no watch would show: a CRD being installed, another's object going, a CNI rolling out.
const pollInterval = 5 * time.Second

// action is what a reconcile does besides patching the status. Its value is for logs.
type action string

const (
	applyPhase      action = "ApplyPhase"
	validateSite    action = "Validate"
	dryRun          action = "DryRun"
	readCNI         action = "ReadCNI"
	recordMade      action = "RecordMade"
	deleteCluster   action = "DeleteCluster"
	removeFinalizer action = "RemoveFinalizer"
)

// decision is what a reconcile does.
type decision struct {
	// conditions has those of the phases that were reached. The others keep what they had.
	conditions map[string]condition.Condition
	ready      condition.Condition
	findings   []infrav1.Finding
	validated  string

	action action
	// phase and changes are for applyPhase, check for validateSite and dryRun, and made for recordMade.
	phase   string
	changes changes
	check   *check
	made    *infrav1.Made

	// needsConnection keeps the connection to the workload cluster open.
	needsConnection bool
	requeueAt       time.Time
	// err is for controller-runtime to log and retry.
	err error
}

// changes are the writes of one phase, in their order.
type changes struct {
	addFinalizer bool
	// pruneFirst is like prune, but comes before anything is applied.
	pruneFirst []schema.GroupVersionKind
	apply      []*owned.Object
	// skipMissingKinds goes on to the next object when a kind is not installed.
	skipMissingKinds bool
	// Once all is applied, the plan's objects of the kinds in prune are deleted, except for those in keep.
	prune []schema.GroupVersionKind
	keep  []*owned.Object
}

// The types of the phases' conditions, after Valid.
const (
	failureDomainsApplied = "FailureDomainsApplied"
	controlPlaneApplied   = "ControlPlaneApplied"
	addonsApplied         = "AddonsApplied"
	controlPlaneAvailable = "ControlPlaneAvailable"
	cniReady              = "CNIReady"
	workersReady          = "WorkersReady"
)

type phase struct {
	conditionType string
	// changes is nil for a phase that writes nothing.
	changes func(observed) changes
	// decide returns the phase's condition once its changes are applied, and may add a call to the decision. An error
	// holds up the later phases, and a False condition does not.
	decide func(observed, *decision) (condition.Condition, error)
}

var phases = []phase{
	{conditionType: infrav1.ValidCondition, decide: decideValid},
	{conditionType: failureDomainsApplied, changes: infrastructureChanges, decide: decideInfrastructureApplied},
	{conditionType: controlPlaneApplied, changes: controlPlaneChanges, decide: decideControlPlaneApplied},
	{conditionType: addonsApplied, changes: addonChanges, decide: decideAddonsApplied},
	{conditionType: controlPlaneAvailable, decide: decideControlPlaneAvailable},
	{conditionType: cniReady, decide: decideCNIReady},
	{conditionType: workersReady, changes: workerChanges, decide: decideWorkersReady},
}

func decide(o observed) decision {
	d := decision{conditions: map[string]condition.Condition{}, findings: o.plan.Status.Findings, validated: o.plan.Status.Validated}
	switch {
	case o.paused:
	case o.plan.DeletionTimestamp != nil:
		decideDelete(o, &d)
	case isClusterAbsent(o):
		d.ready = condition.ClusterAbsent.Waiting("the Cluster that this plan made is absent or being deleted; " +
			"if a clusterctl move is under way, let it finish; otherwise remove spec.made to make another")
	case o.cluster != nil && o.plan.Spec.Made == nil:
		// The Cluster is new, or `kubectl replace` has dropped spec.made. Without that field, a later release would
		// render the plan with its own defaults, which could roll the machines.
		d.made, d.err = madeWith(o.cluster)
		d.ready = condition.FromError(d.err)
		if d.err == nil {
			d.action = recordMade
		}
	default:
		decidePhases(o, &d)
	}
	return d
}

// isClusterAbsent is true of a plan that must not make its Cluster again. clusterctl moves the plan before the Cluster.
func isClusterAbsent(o observed) bool {
	if o.cluster == nil {
		return o.plan.Spec.Made != nil
	}
	return o.cluster.DeletionTimestamp != nil
}

// decideDelete waits for the Cluster alone. The garbage collector takes the rest, which the plan owns.
func decideDelete(o observed, d *decision) {
	if o.cluster == nil || controllerutil.ContainsFinalizer(o.plan, metav1.FinalizerOrphanDependents) {
		if controllerutil.ContainsFinalizer(o.plan, infrav1.Finalizer) {
			d.action = removeFinalizer
		}
		return
	}
	if o.cluster.DeletionTimestamp == nil {
		d.action = deleteCluster
	}
	message := "waiting for the Cluster to go"
	deleting := meta.FindStatusCondition(o.cluster.Status.Conditions, clusterv1.DeletingCondition)
	if deleting != nil && deleting.Message != "" {
		message += ": " + deleting.Message
	}
	if stuck := findStuck(o, d, isBeingDeleted).stuck; len(stuck) > 0 {
		message = nameSome(stuck) + "; " + message
	}
	d.ready = condition.Deleting.Waiting("%s", message)
}

// decidePhases goes through the phases until one has changes to apply, or holds up the rest. Ready is the first of
// their conditions that is not True, but a stuck machine comes before a mere wait, of which it may be the cause.
func decidePhases(o observed, d *decision) {
	for _, p := range phases {
		_, applied := o.results[p.conditionType]
		if p.changes != nil && !applied {
			d.action, d.phase, d.changes = applyPhase, p.conditionType, p.changes(o)
			return
		}
		c, err := p.decide(o, d)
		if err != nil {
			c = decideError(o, d, err)
		}
		d.conditions[p.conditionType] = c
		if !c.IsTrue() {
			d.ready = cmp.Or(d.ready, c)
		}
		if c.Reason == string(condition.MachineStuck) && !d.ready.Warning {
			d.ready = c
		}
		if err != nil {
			return
		}
	}
	d.ready = cmp.Or(d.ready, condition.Ready.Good("the cluster is as planned"))
}

// decideError returns the condition for a phase's error, and arranges another try where no watch would bring one.
func decideError(o observed, d *decision, err error) condition.Condition {
	if errors.Is(err, owned.ErrNotInstalled) {
		d.requeueBy(o.now.Add(pollInterval))
		return condition.ProviderMissing.Trouble("%v; `clusterctl init --bootstrap kubeadm --control-plane kubeadm --addon helm` installs what a plan needs", err)
	}
	if errors.Is(err, owned.ErrForeign) {
		d.requeueBy(o.now.Add(pollInterval))
		return condition.NotOwned.Trouble("%v", err)
	}
	if _, isExpected := errors.AsType[condition.BlockedError](err); !isExpected {
		d.err = err
	}
	return condition.FromError(err)
}

// requeueBy asks for another reconcile no later than a time.
func (d *decision) requeueBy(at time.Time) {
	if d.requeueAt.IsZero() || at.Before(d.requeueAt) {
		d.requeueAt = at
	}
}
