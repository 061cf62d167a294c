package objects

import (
	"k8s.io/apimachinery/pkg/api/equality"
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

// WhenClusterChanges skips the counts in a Cluster's status, which change with every machine.
func WhenClusterChanges() builder.Predicates {
	type part struct {
		Generation                   int64
		Infrastructure, ControlPlane bool
	}
	return WhenChanged(func(cluster *clusterv1.Cluster) part {
		return part{
			Generation:     cluster.Generation,
			Infrastructure: ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false),
			ControlPlane:   IsControlPlaneInitialized(cluster),
		}
	})
}

// WhenLatheClusterChanges skips a LatheCluster's status.
func WhenLatheClusterChanges() builder.Predicates {
	type part struct {
		Generation int64
		Cluster    string
	}
	return WhenChanged(func(latheCluster *infrav1.LatheCluster) part {
		return part{Generation: latheCluster.Generation, Cluster: ClusterName(latheCluster)}
	})
}
