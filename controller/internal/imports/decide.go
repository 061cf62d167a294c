package imports

import (
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/forklift"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
)

type action string

// An import has its finalizer only while Forklift may be at work on it. A deleted source waits for such imports.
const (
	lookUpVMs       action = "LookUpVMs"
	addFinalizer    action = "AddFinalizer"
	createMigration action = "CreateMigration"
	markStarted     action = "MarkStarted"
	removeFinalizer action = "RemoveFinalizer"
)

// decision is what one reconcile does. A field that is empty changes nothing.
type decision struct {
	ready    condition.Condition
	vms      []infrav1.ImportedVM
	finished bool
	// children are applied first. The rest of the decision holds only if they were already as desired.
	children  []forklift.Child
	action    action
	requeueAt time.Time
}

func decide(o observed) decision {
	deleted := o.object.DeletionTimestamp != nil
	abandoned := deleted && objects.IsAnnotated(o.object, infrav1.AbandonAnnotation)
	err := o.migration.Err
	mayExist := err != nil && !errors.Is(err, owned.ErrNotInstalled) && !errors.Is(err, owned.ErrForeign)
	switch {
	case o.object.Status.Finished || abandoned:
		return withoutFinalizer(o, decision{})
	case o.migration.Live != nil:
		return decideRunning(o)
	case mayExist:
		return unreadable(o, err)
	case deleted:
		return withoutFinalizer(o, decision{})
	case o.object.Spec.Started != nil:
		lost := condition.MigrationLost.Trouble("its Migration is gone, and an import never runs twice; look for the VMs in this namespace")
		return decision{ready: lost, finished: true}
	case err != nil:
		return unreadable(o, err)
	}
	return decideStart(o)
}

// withoutFinalizer puts a decision off until the finalizer has been removed.
func withoutFinalizer(o observed, d decision) decision {
	if controllerutil.ContainsFinalizer(o.object, infrav1.Finalizer) {
		return decision{action: removeFinalizer}
	}
	return d
}

// unreadable reports that one of Forklift's objects could not be read.
func unreadable(o observed, err error) decision {
	return decision{ready: forklift.FromError(err), requeueAt: o.now.Add(forklift.PollInterval)}
}

// decideStart is for an import that has no Migration yet.
func decideStart(o observed) decision {
	if o.object.Spec.Mode == infrav1.ImportWarm && !o.hasVDDK {
		return decision{ready: condition.NoVDDK.Trouble(forklift.NoVDDK)}
	}
	if problem := sourceProblem(o.source); problem != "" {
		waiting := condition.WaitingForSource.Waiting("LatheImportSource %s %s", o.object.Spec.Source, problem)
		return withoutFinalizer(o, decision{ready: waiting})
	}
	if !o.lookup.Succeeded() {
		return decideLookup(o)
	}

	var d decision
	for _, vm := range o.lookup.Answer.vms {
		d.vms = append(d.vms, infrav1.ImportedVM{ID: vm.ID, Name: vm.Name, Phase: "Pending"})
	}
	o.networkMap.Desired = desiredNetworkMap(o.object, o.lookup.Answer)
	o.storageMap.Desired = desiredStorageMap(o.object, o.lookup.Answer)
	o.plan.Desired = desiredPlan(o.object, o.lookup.Answer)
	d.children = []forklift.Child{o.networkMap, o.storageMap, o.plan}
	var tests []condition.Condition
	for _, child := range d.children {
		if child.Err != nil {
			return unreadable(o, child.Err)
		}
		tests = append(tests, forklift.Readiness("the "+child.Desired.GetKind(), child.Live, nil))
	}
	d.ready = forklift.Summary(tests)
	if d.ready.IsSet() {
		return d
	}
	d.action = addFinalizer
	if controllerutil.ContainsFinalizer(o.object, infrav1.Finalizer) {
		d.action = createMigration
	}
	return d
}

// sourceProblem says why no import can start from a source, or is empty if one can.
func sourceProblem(source *infrav1.LatheImportSource) string {
	if source == nil || source.DeletionTimestamp != nil {
		return "does not exist, or is being deleted"
	}
	ready := meta.FindStatusCondition(source.Status.Conditions, infrav1.ReadyCondition)
	if ready == nil || ready.ObservedGeneration != source.Generation {
		return "has not been tested yet"
	}
	if ready.Status != metav1.ConditionTrue {
		return "is at " + ready.Reason + ": " + ready.Message
	}
	return ""
}

// decideLookup repeats the lookup until it succeeds, also after a mistake in the spec: a missing VM may yet appear.
func decideLookup(o observed) decision {
	d := decision{ready: condition.WaitingForInventory.Waiting("looking the VMs up").AsUnknown()}
	if o.lookup.Err != nil {
		d.ready = condition.FromError(o.lookup.Err)
	}
	if due := o.lookup.Next(0); due.After(o.now) {
		d.requeueAt = due
	} else {
		d.action = lookUpVMs
	}
	return d
}

// decideRunning reports on the Migration, and passes a cutover or a cancellation on to it.
func decideRunning(o observed) decision {
	// The mark comes after the Migration, so that a crash between the two cannot leave an import that never runs.
	if o.object.Spec.Started == nil {
		return decision{action: markStarted}
	}
	migration, err := owned.As[struct {
		Status migrationStatus `json:"status"`
	}](o.migration.Live)
	if err != nil {
		return unreadable(o, err)
	}
	d := progress(o.object, migration.Status)
	switch {
	case d.finished:
		return d
	case o.object.DeletionTimestamp == nil:
		o.migration.Desired = desiredMigration(o.object, nil)
	case o.plan.Err != nil:
		return unreadable(o, o.plan.Err)
	case o.plan.Live == nil:
		// Without its Plan, Forklift does nothing more.
		d.finished = true
		return d
	default:
		d.ready = condition.Deleting.Waiting("waiting for Forklift to cancel the import")
		o.migration.Desired = desiredMigration(o.object, vmsOf(o.plan.Live))
	}
	d.children = []forklift.Child{o.migration}
	return d
}
