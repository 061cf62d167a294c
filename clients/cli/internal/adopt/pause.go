package adopt

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// ourPause is the value of a paused annotation that this command has set. Any other is the user's, and stays.
const ourPause = "lathe-adopt"

func hasPausedAnnotation(object metav1.Object) bool {
	_, has := object.GetAnnotations()[clusterv1.PausedAnnotation]
	return has
}

func pauseObject[T client.Object](object T) {
	if !hasPausedAnnotation(object) {
		setOrRemoveAnnotation(object, clusterv1.PausedAnnotation, ourPause)
	}
}

func unpauseObject[T client.Object](object T) {
	if object.GetAnnotations()[clusterv1.PausedAnnotation] == ourPause {
		setOrRemoveAnnotation(object, clusterv1.PausedAnnotation, "")
	}
}

// pauseMachines follows the Cluster's pause. Cluster API's Machine controller does not watch for that (SetupWithManager in
// machine_controller.go), so without a change of its own a Machine would confirm neither the pause nor its end.
func (r *run) pauseMachines(ctx context.Context, j *journal) error {
	if err := r.updateMachines(ctx, pauseObject); err != nil {
		return err
	}
	return r.awaitPaused(ctx, j)
}

// unpauseMachines first waits until Cluster API has seen the Cluster's pause end, or a Machine would stay paused by that.
func (r *run) unpauseMachines(ctx context.Context, _ *journal) error {
	err := r.awaitInventory(ctx, func(inv *inventory) ([]string, error) {
		if meta.IsStatusConditionTrue(inv.cluster.Status.Conditions, clusterv1.PausedCondition) {
			return []string{"Cluster API to resume " + describe(inv.cluster)}, nil
		}
		return nil, nil
	})
	if err != nil {
		return err
	}
	return r.updateMachines(ctx, unpauseObject)
}

func (r *run) updateMachines(ctx context.Context, change func(*clusterv1.Machine)) error {
	inv, err := r.readInventory(ctx)
	if err != nil {
		return err
	}
	for _, machine := range inv.machines {
		if err := update(ctx, r, machine, change); ignoreAbsent(err) != nil {
			return err
		}
	}
	return nil
}

// callOff ends a pause in which nothing was changed. The Cluster passes through one phase, and ends in the last.
func (r *run) callOff(ctx context.Context, through, last phase) error {
	if err := r.enter(ctx, through); err != nil {
		return err
	}
	if err := r.unpauseMachines(ctx, nil); err != nil {
		return err
	}
	if err := r.unpauseHealthChecks(ctx, nil); err != nil {
		return err
	}
	return r.endIn(ctx, last)
}

// pauseHealthChecks keeps them paused after the Cluster resumes, until the new provider has reported on each machine.
func (r *run) pauseHealthChecks(ctx context.Context, _ *journal) error {
	return r.updateHealthChecks(ctx, pauseObject)
}

func (r *run) unpauseHealthChecks(ctx context.Context, _ *journal) error {
	return r.updateHealthChecks(ctx, unpauseObject)
}

func (r *run) updateHealthChecks(ctx context.Context, change func(*clusterv1.MachineHealthCheck)) error {
	inv, err := r.readInventory(ctx)
	if err != nil {
		return err
	}
	for _, check := range inv.healthChecks {
		if err := update(ctx, r, check, change); ignoreAbsent(err) != nil {
			return err
		}
	}
	return nil
}

// awaitInventory is await for a check of Cluster API's objects.
func (r *run) awaitInventory(ctx context.Context, check func(*inventory) ([]string, error)) error {
	return r.await(ctx, func() ([]string, error) {
		if err := r.checkMayWrite(ctx); err != nil {
			return nil, err
		}
		inv, err := r.readInventory(ctx)
		if err != nil {
			return nil, err
		}
		return check(inv)
	})
}

// awaitPaused waits until Cluster API has seen the pause, and the present spec of each object. No reconcile from before
// is then under way, and no manager has an earlier reference of an object that it reconciles. Nothing shows what the
// control plane's manager has of the Machines, so their references are switched first.
func (r *run) awaitPaused(ctx context.Context, _ *journal) error {
	return r.awaitInventory(ctx, func(inv *inventory) (pending []string, _ error) {
		objects := inv.referrers()
		for _, check := range inv.healthChecks {
			objects = append(objects, check)
		}
		for _, object := range objects {
			if !hasReportedPause(object, metav1.ConditionTrue) {
				pending = append(pending, "Cluster API to report "+describe(object)+" paused")
			}
		}
		return pending, nil
	})
}

// hasReportedPause is true if the Paused condition has that status, and was written for the object's present spec.
func hasReportedPause(object referrer, status metav1.ConditionStatus) bool {
	paused := meta.FindStatusCondition(object.GetConditions(), clusterv1.PausedCondition)
	return paused != nil && paused.Status == status && paused.ObservedGeneration == object.GetGeneration()
}

// awaitMachines waits until Cluster API has resumed each Machine with its present spec, and finds its infrastructure ready.
func (r *run) awaitMachines(ctx context.Context, _ *journal) error {
	return r.awaitInventory(ctx, func(inv *inventory) (pending []string, _ error) {
		for _, machine := range inv.machines {
			// A machine that is coming or going has not been moved.
			if machine.DeletionTimestamp != nil || !machine.Status.NodeRef.IsDefined() || hasPausedAnnotation(machine) {
				continue
			}
			if !hasReportedPause(machine, metav1.ConditionFalse) {
				pending = append(pending, "Cluster API to resume "+describe(machine))
				continue
			}
			pending = appendUnlessTrue(pending, machine, machine.Status.Conditions, clusterv1.MachineInfrastructureReadyCondition)
		}
		return pending, nil
	})
}

// awaitLathe waits until Lathe's controller reports the cluster and each adopted machine ready.
func (r *run) awaitLathe(ctx context.Context, j *journal) error {
	return r.await(ctx, func() ([]string, error) {
		if err := r.checkMayWrite(ctx); err != nil {
			return nil, err
		}
		cluster, err := getLive(ctx, r, j.Cluster)
		if err != nil {
			return nil, err
		}
		machines, err := r.listAdoptedMachines(ctx)
		if err != nil {
			return nil, err
		}
		pending := appendUnlessTrue(nil, cluster, cluster.Status.Conditions, infrav1.ReadyCondition)
		for _, machine := range machines {
			if machine.DeletionTimestamp == nil {
				pending = appendUnlessTrue(pending, machine, machine.Status.Conditions, infrav1.ReadyCondition)
			}
		}
		return pending, nil
	})
}

func appendUnlessTrue(pending []string, object client.Object, conditions []metav1.Condition, wanted string) []string {
	phrase := fmt.Sprintf("%s to be %s", describe(object), wanted)
	switch condition := meta.FindStatusCondition(conditions, wanted); {
	case condition == nil:
		return append(pending, phrase)
	case condition.Status != metav1.ConditionTrue:
		return append(pending, fmt.Sprintf("%s (%s: %s)", phrase, condition.Reason, condition.Message))
	}
	return pending
}
