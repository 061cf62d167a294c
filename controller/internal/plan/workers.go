package plan

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// workerChanges applies the groups of worker nodes, and deletes dropped groups and unused templates. A template stays
// for as long as a MachineSet could make a machine from it.
func workerChanges(o observed) changes {
	keep := slices.Concat(o.wanted.ControlPlane, o.wanted.Workers)
	for _, name := range o.wanted.Outgoing {
		keep = append(keep, owned.Named(plan.MachineDeployment, name))
	}
	for _, set := range o.machineSets {
		spec := set.Spec.Template.Spec
		for _, ref := range []clusterv1.ContractVersionedObjectReference{spec.InfrastructureRef, spec.Bootstrap.ConfigRef} {
			keep = append(keep, owned.Named(schema.GroupVersionKind{Kind: ref.Kind}, ref.Name))
		}
	}
	return changes{
		apply: o.wanted.Workers,
		prune: []schema.GroupVersionKind{plan.MachineDeployment, plan.MachineTemplate, plan.ConfigTemplate},
		keep:  keep,
	}
}

func decideWorkersReady(o observed, d *decision) (condition.Condition, error) {
	applied := o.results[workersReady]
	if applied.err != nil {
		return condition.Condition{}, applied.err
	}
	var behind []string
	for _, object := range applied.live {
		if object.GroupVersionKind() != plan.MachineDeployment {
			continue
		}
		deployment, err := owned.As[clusterv1.MachineDeployment](object)
		if err != nil {
			return condition.Condition{}, fmt.Errorf("reading MachineDeployment %s: %w", object.GetName(), err)
		}
		status := deployment.Status
		wanted := ptr.Deref(deployment.Spec.Replicas, 0)
		existing := ptr.Deref(status.Replicas, 0)
		current := max(existing-outdatedReplicas(&deployment, o.machineSets), 0)
		ready := min(ptr.Deref(status.ReadyReplicas, 0), ptr.Deref(status.UpToDateReplicas, 0), current)
		if status.ObservedGeneration != deployment.Generation || ready != wanted || existing != wanted {
			behind = append(behind, fmt.Sprintf("%s has %d of %d machines ready and up to date", deployment.Name, ready, wanted))
		}
	}
	for _, name := range o.wanted.Outgoing {
		behind = append(behind, name+" stays until the machines that replace it are ready")
	}
	stuck := findStuck(o, d, isWorker)
	if len(behind) > 0 {
		return stuck.explain(condition.WaitingForWorkers.Waiting("%s", strings.Join(behind, "; "))), nil
	}
	return stuck.explain(condition.Ready.Good("every group is ready and up to date")), nil
}

// outdatedReplicas counts the machines that a MachineDeployment has yet to replace. Its own status does not tell at
// first: Cluster API reports a new spec as observed while the old machines still count as up to date.
func outdatedReplicas(deployment *clusterv1.MachineDeployment, sets []clusterv1.MachineSet) (count int32) {
	wanted := deployment.Spec.Template.Spec
	for _, set := range sets {
		has := set.Spec.Template.Spec
		isCurrent := has.Version == wanted.Version && has.FailureDomain == wanted.FailureDomain &&
			has.InfrastructureRef == wanted.InfrastructureRef && has.Bootstrap.ConfigRef == wanted.Bootstrap.ConfigRef
		if metav1.IsControlledBy(&set, deployment) && !isCurrent {
			count += ptr.Deref(set.Status.Replicas, 0)
		}
	}
	return count
}
