package objects

import (
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// WhenChanged lets through only the updates that change a part of an object.
func WhenChanged[T client.Object, Part any](part func(T) Part) builder.Predicates {
	return builder.WithPredicates(predicate.Funcs{UpdateFunc: func(update event.UpdateEvent) bool {
		return !equality.Semantic.DeepEqual(part(update.ObjectOld.(T)), part(update.ObjectNew.(T)))
	}})
}

// WhenClusterTurns skips the counts in a Cluster's status, which change with every machine.
func WhenClusterTurns() builder.Predicates {
	type part struct {
		Generation                   int64
		Infrastructure, ControlPlane bool
	}
	return WhenChanged(func(cluster *clusterv1.Cluster) part {
		return part{cluster.Generation, ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false), HasControlPlane(cluster)}
	})
}

// HasControlPlane reads the condition, since the field of the same name is never set for a control plane of bare Machines.
func HasControlPlane(cluster *clusterv1.Cluster) bool {
	return meta.IsStatusConditionTrue(cluster.Status.Conditions, clusterv1.ClusterControlPlaneInitializedCondition)
}

// WhenInfrastructureTurns skips a LatheCluster's status.
func WhenInfrastructureTurns() builder.Predicates {
	type part struct {
		Generation int64
		Cluster    string
	}
	return WhenChanged(func(infra *infrav1.LatheCluster) part { return part{infra.Generation, ClusterName(infra)} })
}
