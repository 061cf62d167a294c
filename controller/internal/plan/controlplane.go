package plan

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// infrastructureChanges applies the LatheCluster, which has the failure domains. It is the plan's first object.
func infrastructureChanges(o observed) changes {
	return changes{
		addFinalizer: !controllerutil.ContainsFinalizer(o.plan, infrav1.Finalizer),
		apply:        []*owned.Object{o.wanted.Infrastructure},
	}
}

func decideInfrastructureApplied(o observed, _ *decision) (condition.Condition, error) {
	return condition.Applied.Good("LatheCluster " + o.plan.Name + " has them"), o.results[failureDomainsApplied].err
}

// controlPlaneChanges deletes a group's dropped health check before the shared one selects its machines, and a dropped
// remediation template after the health checks have stopped naming it.
func controlPlaneChanges(o observed) changes {
	return changes{
		pruneFirst: []schema.GroupVersionKind{plan.MachineHealthCheck},
		apply:      o.wanted.ControlPlane,
		prune:      []schema.GroupVersionKind{plan.RemediationTemplate},
		keep:       o.wanted.ControlPlane,
	}
}

func decideControlPlaneApplied(o observed, _ *decision) (condition.Condition, error) {
	message := "KubeadmControlPlane " + plan.ControlPlaneName(o.plan.Name) + " is as planned"
	return condition.Applied.Good(message), o.results[controlPlaneApplied].err
}

// decideControlPlaneAvailable holds up the worker nodes, whose version must not be ahead of the control plane's.
func decideControlPlaneAvailable(o observed, d *decision) (condition.Condition, error) {
	applied := o.results[controlPlaneApplied].live
	i := slices.IndexFunc(applied, func(object *owned.Object) bool { return object.GroupVersionKind() == plan.KubeadmControlPlane })
	controlPlane, err := owned.As[controlplanev1.KubeadmControlPlane](applied[i])
	if err != nil {
		return condition.Condition{}, fmt.Errorf("reading the KubeadmControlPlane: %w", err)
	}
	wanted := o.plan.Spec.Version
	available := meta.FindStatusCondition(controlPlane.Status.Conditions, clusterv1.AvailableCondition)
	stuck := findStuck(o, d, isControlPlane)
	var why string
	switch generation := controlPlane.Generation; {
	case controlPlane.Status.ObservedGeneration != generation, available == nil, available.ObservedGeneration != generation:
		why = "it has not seen its latest spec"
	case available.Status != metav1.ConditionTrue:
		why = cmp.Or(available.Message, available.Reason)
	case !slices.Equal(plan.MachineVersions(controlPlane), []string{wanted}):
		why = "not all of its machines have " + wanted
	default:
		// A stuck machine of an available control plane is reported, and does not hold up the worker nodes.
		return stuck.explain(condition.Ready.Good("the control plane is available at " + wanted)), nil
	}
	// A LatheCluster that is not ready is the likelier cause.
	if o.latheCluster != nil {
		ready := meta.FindStatusCondition(o.latheCluster.Status.Conditions, infrav1.ReadyCondition)
		if ready != nil && ready.Status != metav1.ConditionTrue {
			why = "its LatheCluster is at " + ready.Reason + ": " + ready.Message
		}
	}
	waiting := condition.WaitingForControlPlane.Waiting("waiting for the control plane: %s", why)
	return condition.Condition{}, condition.BlockedError{Condition: stuck.explain(waiting)}
}
