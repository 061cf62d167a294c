// Package orphan tells which of a site's machines no LatheMachine stands for, as after the management cluster was
// restored from a backup. The controller and the lathe program share it, so that they report the same machines.
package orphan

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// With these reasons a LatheMachine says that the machine which has its name is not the one that it asked for.
const (
	vanishedReason     = "Vanished"
	specMismatchReason = "SpecMismatch"
)

// Index has a management cluster's objects, by the marks that their machines have.
type Index struct {
	clusters      map[client.ObjectKey]*clusterv1.Cluster
	latheClusters map[client.ObjectKey]*infrav1.LatheCluster
	// owners has the name of the Cluster that uses each owner id.
	owners map[ownerKey]string
	bound  map[machineKey]*infrav1.LatheMachine
	// wanted has the names that LatheMachines without a binding may ask for.
	wanted map[client.ObjectKey]bool
}

type ownerKey struct{ tenant, owner string }

type machineKey struct{ tenant, owner, name string }

// Read lists the Clusters, LatheClusters and LatheMachines. Call it after listing the machines: a binding is saved
// before its machine is made, so no new machine then looks like an orphan.
func Read(ctx context.Context, reader client.Reader, options ...client.ListOption) (*Index, error) {
	var (
		clusters      clusterv1.ClusterList
		latheClusters infrav1.LatheClusterList
		machines      infrav1.LatheMachineList
	)
	for _, list := range []client.ObjectList{&clusters, &latheClusters, &machines} {
		if err := reader.List(ctx, list, options...); err != nil {
			return nil, fmt.Errorf("listing the management cluster's objects: %w", err)
		}
	}
	index := &Index{
		clusters:      map[client.ObjectKey]*clusterv1.Cluster{},
		latheClusters: map[client.ObjectKey]*infrav1.LatheCluster{},
		owners:        map[ownerKey]string{},
		bound:         map[machineKey]*infrav1.LatheMachine{},
		wanted:        map[client.ObjectKey]bool{},
	}
	for i := range latheClusters.Items {
		latheCluster := &latheClusters.Items[i]
		index.latheClusters[client.ObjectKeyFromObject(latheCluster)] = latheCluster
	}
	for i := range clusters.Items {
		index.addCluster(&clusters.Items[i])
	}
	for i := range machines.Items {
		index.addMachine(&machines.Items[i])
	}
	return index, nil
}

func (x *Index) addCluster(cluster *clusterv1.Cluster) {
	x.clusters[client.ObjectKeyFromObject(cluster)] = cluster
	x.owners[ownerKey{cluster.Namespace, target.NewOwnerID(cluster)}] = cluster.Name
	// A Cluster that has been moved has a new UID, and its earlier owner id.
	if latheCluster := x.LatheClusterOf(cluster); latheCluster != nil && latheCluster.Spec.Binding != nil {
		x.owners[ownerKey{cluster.Namespace, latheCluster.Spec.Binding.Owner}] = cluster.Name
	}
}

func (x *Index) addMachine(object *infrav1.LatheMachine) {
	binding := object.Spec.Binding
	switch {
	case binding != nil:
		x.bound[machineKey{object.Namespace, binding.Owner, binding.Name}] = object
		if cluster := object.Labels[clusterv1.ClusterNameLabel]; cluster != "" {
			x.owners[ownerKey{object.Namespace, binding.Owner}] = cluster
		}
	case object.DeletionTimestamp == nil:
		name, _ := target.MachineName(object) // With a template that is not valid, this is the object's own name.
		x.wanted[client.ObjectKey{Namespace: object.Namespace, Name: name}] = true
		x.wanted[client.ObjectKey{Namespace: object.Namespace, Name: target.DistinctMachineName(object)}] = true
	}
}

// ClusterOf returns the Cluster that a machine was made for. It returns nil if there is none here, as for a machine of
// another management cluster or one that was made by hand.
func (x *Index) ClusterOf(vm *lathev1.Machine) *clusterv1.Cluster {
	ref := vm.GetRef()
	name := x.owners[ownerKey{ref.GetTenant(), ref.GetOwner()}]
	return x.clusters[client.ObjectKey{Namespace: ref.GetTenant(), Name: name}]
}

// LatheClusterOf returns a Cluster's LatheCluster, or nil.
func (x *Index) LatheClusterOf(cluster *clusterv1.Cluster) *infrav1.LatheCluster {
	ref := cluster.Spec.InfrastructureRef
	if ref.APIGroup != infrav1.GroupVersion.Group || ref.Kind != "LatheCluster" {
		return nil
	}
	return x.latheClusters[client.ObjectKey{Namespace: cluster.Namespace, Name: ref.Name}]
}

// Namesake returns the LatheMachine whose binding has a machine's name, owner and tenant, or nil.
func (x *Index) Namesake(vm *lathev1.Machine) *infrav1.LatheMachine {
	ref := vm.GetRef()
	return x.bound[machineKey{ref.GetTenant(), ref.GetOwner(), ref.GetName()}]
}

// IsOrphan reports whether no LatheMachine has a machine, and none is about to find it.
func (x *Index) IsOrphan(vm *lathev1.Machine) bool {
	if object := x.Namesake(vm); object != nil {
		return isForAnother(object, vm)
	}
	// A backup can have a LatheMachine from before it was bound. Its Create finds the machine.
	isWanted := x.wanted[client.ObjectKey{Namespace: vm.GetRef().GetTenant(), Name: vm.GetRef().GetName()}]
	return !isWanted || x.ClusterOf(vm) == nil
}

// isForAnother reports whether a LatheMachine stands for an earlier machine of vm's name, or asks for another spec.
func isForAnother(object *infrav1.LatheMachine, vm *lathev1.Machine) bool {
	if failure := object.Status.Failure; failure != nil && failure.Reason == vanishedReason {
		return true
	}
	saved, reported := object.Spec.ProviderID, vm.GetProviderId()
	if saved != "" {
		return reported != "" && reported != saved
	}
	ready := meta.FindStatusCondition(object.Status.Conditions, infrav1.ReadyCondition)
	return ready != nil && ready.Reason == specMismatchReason
}

// IsControlPlane reports whether a machine was made for a control plane. Such an orphan may be a live etcd member.
func IsControlPlane(vm *lathev1.Machine) bool {
	return vm.GetRole() == "ControlPlane"
}
