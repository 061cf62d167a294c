// Package liveplan reads a LatheClusterPlan and its cluster from the management cluster. It says how far the plan has
// come, and what an edit would do to the machines. It changes nothing.
package liveplan

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// state has a plan and its live objects. A pointer is nil for an object that does not exist.
type state struct {
	plan         *infrav1.LatheClusterPlan
	cluster      *clusterv1.Cluster
	latheCluster *infrav1.LatheCluster
	controlPlane *controlplanev1.KubeadmControlPlane
	deployments  []clusterv1.MachineDeployment
	// machines are in the order of their names, and latheMachines are by name.
	machines      []clusterv1.Machine
	latheMachines map[string]*infrav1.LatheMachine
}

// readState reads the objects of a live plan.
func readState(ctx context.Context, c client.Reader, live *infrav1.LatheClusterPlan) (s state, err error) {
	s.plan = live
	s.latheCluster, err = getOwned[infrav1.LatheCluster](ctx, c, live, live.Name)
	if err != nil {
		return s, err
	}
	s.cluster, err = getOwned[clusterv1.Cluster](ctx, c, live, live.Name)
	if err != nil || s.cluster == nil {
		return s, err
	}
	s.controlPlane, err = getOwned[controlplanev1.KubeadmControlPlane](ctx, c, live, plan.ControlPlaneName(live.Name))
	if err != nil {
		return s, err
	}

	var (
		deployments   clusterv1.MachineDeploymentList
		machines      clusterv1.MachineList
		latheMachines infrav1.LatheMachineList
	)
	if err := listOfCluster(ctx, c, live, &deployments, &machines, &latheMachines); err != nil {
		return s, err
	}
	s.deployments = slices.DeleteFunc(deployments.Items, func(d clusterv1.MachineDeployment) bool { return !manifest.Owns(live, &d) })
	s.machines = machines.Items
	slices.SortFunc(s.machines, func(a, b clusterv1.Machine) int { return strings.Compare(a.Name, b.Name) })
	s.latheMachines = byName(latheMachines.Items)
	return s, nil
}

// objectPointer is a pointer to a Kubernetes object of type T.
type objectPointer[T any] interface {
	*T
	client.Object
}

// getOwned returns nil unless the object exists and is the plan's.
func getOwned[T any, P objectPointer[T]](ctx context.Context, c client.Reader, owner *infrav1.LatheClusterPlan, name string) (P, error) {
	object := P(new(T))
	err := c.Get(ctx, client.ObjectKey{Namespace: owner.Namespace, Name: name}, object)
	if err != nil || !manifest.Owns(owner, object) {
		return nil, client.IgnoreNotFound(err)
	}
	return object, nil
}

// listOfCluster fills each list with the objects that have the label of the plan's Cluster.
func listOfCluster(ctx context.Context, c client.Reader, live *infrav1.LatheClusterPlan, lists ...client.ObjectList) error {
	for _, list := range lists {
		err := c.List(ctx, list, client.InNamespace(live.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: live.Name})
		if err != nil {
			return err
		}
	}
	return nil
}

func byName[T any, P objectPointer[T]](items []T) map[string]*T {
	named := map[string]*T{}
	for i := range items {
		named[P(&items[i]).GetName()] = &items[i]
	}
	return named
}

// machinesOf returns the machines of the KubeadmControlPlane or the MachineDeployment that has a name.
func (s state) machinesOf(name string) (machines []*clusterv1.Machine) {
	for i, machine := range s.machines {
		if machine.Labels[clusterv1.MachineControlPlaneNameLabel] == name || machine.Labels[clusterv1.MachineDeploymentNameLabel] == name {
			machines = append(machines, &s.machines[i])
		}
	}
	return machines
}

// isPaused is true while the controller applies nothing of the plan.
func (s state) isPaused() bool {
	if s.cluster != nil && s.cluster.Spec.Paused != nil && *s.cluster.Spec.Paused {
		return true
	}
	return metav1.HasAnnotation(s.plan.ObjectMeta, clusterv1.PausedAnnotation)
}
