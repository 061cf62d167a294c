package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

func (p *pass) applyWorkers(ctx context.Context) (condition.Condition, error) {
	var behind []string
	for _, object := range p.wanted.Workers {
		live, err := p.apply(ctx, object)
		if err != nil {
			return condition.Condition{}, err
		}
		if object.GroupVersionKind() != plan.MachineDeployment {
			continue
		}
		deployment, err := owned.As[clusterv1.MachineDeployment](live)
		if err != nil {
			return condition.Condition{}, err
		}
		status, wanted := deployment.Status, ptr.Deref(deployment.Spec.Replicas, 0)
		ready := min(ptr.Deref(status.ReadyReplicas, 0), ptr.Deref(status.UpToDateReplicas, 0))
		if status.ObservedGeneration != deployment.Generation || ready != wanted || ptr.Deref(status.Replicas, 0) != wanted {
			behind = append(behind, fmt.Sprintf("%s has %d of %d machines ready and up to date", deployment.Name, ready, wanted))
		}
	}
	if err := p.prune(ctx); err != nil {
		return condition.Condition{}, err
	}
	if len(behind) > 0 {
		return condition.WaitingForWorkers.Waiting("%s", strings.Join(behind, "; ")), nil
	}
	return condition.Ready.Good("every group is ready and up to date"), nil
}

// updateWorkerCount fits the workers' health check to the live MachineDeployments, which the autoscaler may have resized.
func (p *pass) updateWorkerCount(ctx context.Context) error {
	deployments, err := p.keeper.List(ctx, p.Object, plan.MachineDeployment)
	if err != nil {
		return err
	}
	if len(deployments) == 0 {
		return nil
	}
	var count int32
	for i := range deployments {
		deployment, err := owned.As[clusterv1.MachineDeployment](&deployments[i])
		if err != nil {
			return err
		}
		count += ptr.Deref(deployment.Spec.Replicas, 0)
	}
	return p.wanted.SetWorkerCount(count)
}

// prune keeps a template for as long as a MachineSet could make a machine from it.
func (p *pass) prune(ctx context.Context) error {
	keep := slices.Concat(p.wanted.ControlPlane, p.wanted.Workers)
	sets, err := p.keeper.List(ctx, p.Object, plan.MachineSet)
	if err != nil {
		return err
	}
	for i := range sets {
		set, err := owned.As[clusterv1.MachineSet](&sets[i])
		if err != nil {
			return err
		}
		for _, ref := range []clusterv1.ContractVersionedObjectReference{set.Spec.Template.Spec.InfrastructureRef, set.Spec.Template.Spec.Bootstrap.ConfigRef} {
			keep = append(keep, owned.Named(schema.GroupVersionKind{Kind: ref.Kind}, ref.Name))
		}
	}
	return p.keeper.Prune(ctx, p.Object, keep, plan.MachineDeployment, plan.MachineTemplate, plan.ConfigTemplate)
}
