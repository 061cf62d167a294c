package commands

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/labels/format"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/clients/cli/internal/liveplan"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/orphan"
)

// ensureMachine creates the orphan's Machine, or returns the one that an interrupted run has left.
//
// No MachineSet selects the Machine. One that did would have a replica too many, and would delete a running machine.
func (o orphanAdoption) ensureMachine(ctx context.Context, cluster *clusterv1.Cluster) (*clusterv1.Machine, error) {
	machine := &clusterv1.Machine{ObjectMeta: o.newObjectMeta(cluster)}
	machine.Spec = clusterv1.MachineSpec{
		ClusterName:   cluster.Name,
		FailureDomain: o.machine.vm.GetFailureDomain(),
		// The machine has had its data, so nothing reads this Secret. Its name keeps a bootstrap provider from making more.
		Bootstrap:         clusterv1.Bootstrap{DataSecretName: new(machine.Name)},
		InfrastructureRef: clusterv1.ContractVersionedObjectReference{APIGroup: infrav1.GroupVersion.Group, Kind: "LatheMachine", Name: machine.Name},
	}

	existing := &clusterv1.Machine{}
	err := o.Get(ctx, client.ObjectKeyFromObject(machine), existing)
	switch {
	case apierrors.IsNotFound(err):
	case err != nil:
		return nil, fmt.Errorf("reading Machine %s: %w", machine.Name, err)
	case existing.DeletionTimestamp != nil:
		return nil, wrongState("Machine %s is being deleted; repeat this once it has gone", machine.Name)
	case existing.Spec.ClusterName != cluster.Name || existing.Spec.InfrastructureRef != machine.Spec.InfrastructureRef:
		return nil, wrongState("Machine %s exists, and is for another machine", machine.Name)
	default:
		return existing, nil
	}

	if orphan.IsControlPlane(o.machine.vm) {
		if err := o.joinControlPlane(ctx, cluster, machine); err != nil {
			return nil, err
		}
	}
	if err := o.Create(ctx, machine); err != nil {
		return nil, fmt.Errorf("creating Machine %s: %w", machine.Name, err)
	}
	return machine, nil
}

// joinControlPlane makes a new Machine one of its Cluster's control plane. A KubeadmControlPlane takes over such a
// Machine by itself, but stops reconciling if that has no KubeadmConfig.
func (o orphanAdoption) joinControlPlane(ctx context.Context, cluster *clusterv1.Cluster, machine *clusterv1.Machine) error {
	machine.Labels[clusterv1.MachineControlPlaneLabel] = ""
	ref := cluster.Spec.ControlPlaneRef
	if !ref.IsDefined() {
		return nil
	}
	if ref.Kind != "KubeadmControlPlane" {
		return wrongState("%s is a control-plane machine, and only a KubeadmControlPlane is known to take one back, not a %s", o.machine.name(), ref.Kind)
	}
	var controlPlane controlplanev1.KubeadmControlPlane
	if err := o.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: ref.Name}, &controlPlane); err != nil {
		return fmt.Errorf("reading KubeadmControlPlane %s: %w", ref.Name, err)
	}
	machine.Labels[clusterv1.MachineControlPlaneNameLabel] = format.MustFormatValue(controlPlane.Name)
	config := &bootstrapv1.KubeadmConfig{ObjectMeta: o.newObjectMeta(cluster), Spec: liveplan.JoinConfig(&controlPlane)}
	// The control plane's manager caches only the configs that have its machines' labels.
	config.Labels = machine.Labels
	if err := o.Create(ctx, config); client.IgnoreAlreadyExists(err) != nil {
		return fmt.Errorf("creating KubeadmConfig %s: %w", config.Name, err)
	}
	machine.Spec.Version = controlPlane.Spec.Version
	machine.Spec.Bootstrap.ConfigRef = clusterv1.ContractVersionedObjectReference{
		APIGroup: bootstrapv1.GroupVersion.Group, Kind: "KubeadmConfig", Name: config.Name,
	}
	return nil
}
