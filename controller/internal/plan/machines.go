package plan

import (
	"context"
	"fmt"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// observeMachines returns the machines of a plan's control plane and groups.
func (r *reconciler) observeMachines(ctx context.Context, object *infrav1.LatheClusterPlan) ([]machine, error) {
	inCluster := []client.ListOption{
		client.InNamespace(object.Namespace), client.MatchingFields{objects.ByCluster: object.Name}, client.UnsafeDisableDeepCopy,
	}
	var owners clusterv1.MachineList
	if err := r.env.Client.List(ctx, &owners, inCluster...); err != nil {
		return nil, fmt.Errorf("listing the Machines: %w", err)
	}
	var latheMachines infrav1.LatheMachineList
	if err := r.env.Client.List(ctx, &latheMachines, inCluster...); err != nil {
		return nil, fmt.Errorf("listing the LatheMachines: %w", err)
	}
	byName := map[string]*infrav1.LatheMachine{}
	for i := range latheMachines.Items {
		byName[latheMachines.Items[i].Name] = &latheMachines.Items[i]
	}
	var machines []machine
	for i := range owners.Items {
		m := machine{Machine: &owners.Items[i], infrastructure: byName[owners.Items[i].Spec.InfrastructureRef.Name]}
		if isControlPlane(m) || m.Labels[plan.Label] == object.Name {
			machines = append(machines, m)
		}
	}
	return machines, nil
}

// machineToPlan maps a Machine or a LatheMachine to the plan of its cluster, if that has one.
func (r *reconciler) machineToPlan(ctx context.Context, object client.Object) []reconcile.Request {
	key := client.ObjectKey{Namespace: object.GetNamespace(), Name: objects.ClusterName(object)}
	if err := r.env.Client.Get(ctx, key, &infrav1.LatheClusterPlan{}, client.UnsafeDisableDeepCopy); err != nil {
		return nil
	}
	return []reconcile.Request{{NamespacedName: key}}
}

// watchedPart is the part of a machine whose change is worth a reconcile of its plan. An ordinary step is not.
type watchedPart struct {
	// Error and Delay are the texts of problems.
	Error, Delay string
	// DelayFrom is when the plan has to look again.
	DelayFrom int64
}

func watchedPartOfMachine(object *clusterv1.Machine, now time.Time) watchedPart {
	delay := machine{Machine: object}.delay()
	part := watchedPart{Error: machineProblem(object).text, DelayFrom: delay.from.Unix()}
	if !now.Before(delay.from) {
		part.Delay = delay.text
	}
	return part
}

func watchedPartOfLatheMachine(object *infrav1.LatheMachine, now time.Time) watchedPart {
	part := watchedPart{Error: infrastructureProblem(object).text}
	ready := readyOf(object)
	// The Machine's deletion began at some earlier time, so it may be late already.
	mayBeLate := object.DeletionTimestamp != nil || now.Sub(object.CreationTimestamp.Time) >= joinPatience
	if ready != nil && mayBeLate {
		part.Delay = isAt(ready)
	}
	return part
}
