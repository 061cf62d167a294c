package adopt

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// referrer is an object of Cluster API's that refers to an infrastructure object.
type referrer interface {
	client.Object
	GetConditions() []metav1.Condition
}

// referenceOf returns the reference within a referrer, so that it can be changed.
func referenceOf(object referrer) *reference {
	switch o := object.(type) {
	case *clusterv1.Cluster:
		return &o.Spec.InfrastructureRef
	case *clusterv1.Machine:
		return &o.Spec.InfrastructureRef
	case *clusterv1.MachineSet:
		return &o.Spec.Template.Spec.InfrastructureRef
	case *clusterv1.MachineDeployment:
		return &o.Spec.Template.Spec.InfrastructureRef
	case *controlplanev1.KubeadmControlPlane:
		return &o.Spec.MachineTemplate.Spec.InfrastructureRef
	}
	panic(fmt.Sprintf("%T has no infrastructure reference", object))
}

// inventory has Cluster API's objects of one cluster.
type inventory struct {
	cluster *clusterv1.Cluster
	// controlPlane is nil unless the cluster has a KubeadmControlPlane.
	controlPlane *controlplanev1.KubeadmControlPlane
	deployments  []*clusterv1.MachineDeployment
	sets         []*clusterv1.MachineSet
	machines     []*clusterv1.Machine
	healthChecks []*clusterv1.MachineHealthCheck

	// others are the namespace's objects that refer to machine templates, and are not this cluster's.
	others []referrer
}

func (r *run) readInventory(ctx context.Context) (*inventory, error) {
	cluster, err := r.getCluster(ctx)
	if err != nil {
		return nil, err
	}
	var (
		controlPlanes controlplanev1.KubeadmControlPlaneList
		deployments   clusterv1.MachineDeploymentList
		sets          clusterv1.MachineSetList
		machines      clusterv1.MachineList
		healthChecks  clusterv1.MachineHealthCheckList
	)
	for _, list := range []client.ObjectList{&controlPlanes, &deployments, &sets, &machines, &healthChecks} {
		err := r.Kubernetes.List(ctx, list, client.InNamespace(r.Namespace))
		// The kubeadm control plane provider need not be installed.
		if err != nil && !meta.IsNoMatchError(err) {
			return nil, err
		}
	}

	inv := &inventory{cluster: cluster}
	for _, plane := range pointers(controlPlanes.Items) {
		if hasKubeadmControlPlane(cluster) && plane.Name == cluster.Spec.ControlPlaneRef.Name {
			inv.controlPlane = plane
		} else {
			inv.others = append(inv.others, plane)
		}
	}
	for _, deployment := range pointers(deployments.Items) {
		if deployment.Spec.ClusterName == cluster.Name {
			inv.deployments = append(inv.deployments, deployment)
		} else {
			inv.others = append(inv.others, deployment)
		}
	}
	for _, set := range pointers(sets.Items) {
		if set.Spec.ClusterName == cluster.Name {
			inv.sets = append(inv.sets, set)
		} else {
			inv.others = append(inv.others, set)
		}
	}
	for _, machine := range pointers(machines.Items) {
		if machine.Spec.ClusterName == cluster.Name {
			inv.machines = append(inv.machines, machine)
		}
	}
	for _, check := range pointers(healthChecks.Items) {
		if check.Spec.ClusterName == cluster.Name {
			inv.healthChecks = append(inv.healthChecks, check)
		}
	}
	return inv, nil
}

func hasKubeadmControlPlane(cluster *clusterv1.Cluster) bool {
	ref := cluster.Spec.ControlPlaneRef
	return ref.APIGroup == controlplanev1.GroupVersion.Group && ref.Kind == "KubeadmControlPlane"
}

// groups returns the objects that make machines from a template.
func (inv *inventory) groups() (all []referrer) {
	for _, set := range inv.sets {
		all = append(all, set)
	}
	for _, deployment := range inv.deployments {
		all = append(all, deployment)
	}
	if inv.controlPlane != nil {
		all = append(all, inv.controlPlane)
	}
	return all
}

// referrers returns each object before its owner.
func (inv *inventory) referrers() (all []referrer) {
	for _, machine := range inv.machines {
		all = append(all, machine)
	}
	all = append(all, inv.groups()...)
	return append(all, inv.cluster)
}

// isUsedByOthers reports whether an object of another cluster refers to a template.
func (inv *inventory) isUsedByOthers(template reference) bool {
	for _, other := range inv.others {
		if *referenceOf(other) == template {
			return true
		}
	}
	return false
}

// isRetired is true of a MachineSet that its MachineDeployment has moved on from. It makes no more machines.
func (inv *inventory) isRetired(group referrer) bool {
	for _, deployment := range inv.deployments {
		if metav1.IsControlledBy(group, deployment) {
			return *referenceOf(group) != *referenceOf(deployment)
		}
	}
	return false
}

// failureDomainsOf returns the failure domains that a group puts machines in, or one empty name if it chooses none.
func (inv *inventory) failureDomainsOf(group referrer) (names []string) {
	switch g := group.(type) {
	case *clusterv1.MachineSet:
		return []string{g.Spec.Template.Spec.FailureDomain}
	case *clusterv1.MachineDeployment:
		return []string{g.Spec.Template.Spec.FailureDomain}
	}
	for _, domain := range inv.cluster.Status.FailureDomains {
		if domain.ControlPlane != nil && *domain.ControlPlane {
			names = append(names, domain.Name)
		}
	}
	if len(names) == 0 {
		return []string{""}
	}
	return names
}
