package objects

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// clusterctl sets this annotation before it deletes an object that it has moved.
const deleteForMoveAnnotation = "clusterctl.cluster.x-k8s.io/delete-for-move"

// Paused reports whether an object or its Cluster, which may be nil, is paused. So is an object that clusterctl has
// moved, since deleting that must not delete its machine.
func Paused(object client.Object, cluster *clusterv1.Cluster) bool {
	if _, moved := object.GetAnnotations()[deleteForMoveAnnotation]; moved {
		return true
	}
	if cluster == nil {
		return annotations.HasPaused(object)
	}
	return annotations.IsPaused(cluster, object)
}

// IsAnnotated is true if the user has set one of Lathe's annotations to "true".
func IsAnnotated(object metav1.Object, annotation string) bool {
	return object.GetAnnotations()[annotation] == "true"
}

// ClusterName returns the name of the Cluster that an object belongs to, or "".
func ClusterName(object client.Object) string {
	for _, owner := range object.GetOwnerReferences() {
		kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)
		if kind.Group == clusterv1.GroupVersion.Group && kind.Kind == clusterv1.ClusterKind {
			return owner.Name
		}
	}
	return object.GetLabels()[clusterv1.ClusterNameLabel]
}

// LatheClusterName returns the name of a Cluster's LatheCluster, or "" if its infrastructure is another provider's.
func LatheClusterName(cluster *clusterv1.Cluster) string {
	ref := cluster.Spec.InfrastructureRef
	if ref.APIGroup != infrav1.GroupVersion.Group || ref.Kind != "LatheCluster" {
		return ""
	}
	return ref.Name
}

// IsControlPlaneInitialized reports whether a Cluster's control plane is initialized. It reads the condition, since Cluster API
// never sets the field of the same name for a control plane of bare Machines.
func IsControlPlaneInitialized(cluster *clusterv1.Cluster) bool {
	return meta.IsStatusConditionTrue(cluster.Status.Conditions, clusterv1.ClusterControlPlaneInitializedCondition)
}
