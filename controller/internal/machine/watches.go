package machine

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/nodes"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

// byNodeKey indexes a LatheMachine by what its Node may be found by: its names and its provider ID.
const byNodeKey = "nodeKey"

// byNameAtSite indexes a LatheMachine by the name that it has at its site, or else the one that it will ask for.
const byNameAtSite = "nameAtSite"

// Add registers the reconciler.
func Add(ctx context.Context, mgr manager.Manager, env objects.Env, workloads *nodes.Clusters) error {
	err := mgr.GetFieldIndexer().IndexField(ctx, &infrav1.LatheMachine{}, byNodeKey, nodeKeys)
	if err != nil {
		return err
	}
	err = mgr.GetFieldIndexer().IndexField(ctx, &infrav1.LatheMachine{}, byNameAtSite, func(object client.Object) []string {
		alone := observed{object: object.(*infrav1.LatheMachine)}
		return []string{alone.nameAtSite()}
	})
	if err != nil {
		return err
	}
	list := &infrav1.LatheMachineList{}
	infrastructureOf := util.MachineToInfrastructureMapFunc(infrav1.GroupVersion.WithKind("LatheMachine"))
	machinesOf := func(ctx context.Context, cluster client.Object) []reconcile.Request {
		return env.Lookup(ctx, list, cluster.GetNamespace(), objects.ByCluster, cluster.GetName())
	}
	r := &reconciler{Env: env, sites: env.Sites.NewSource(), workloads: workloads, dataSecrets: newDataSecrets(env.APIReader)}
	r.actions.Limiter = r.sites.Limiter
	r.actions.Clock = env.Clock
	r.controller, err = builder.ControllerManagedBy(mgr).
		For(&infrav1.LatheMachine{}).
		WithOptions(objects.ControllerOptions()).
		Owns(&ipamv1.IPAddressClaim{}).
		Watches(&clusterv1.Machine{}, handler.EnqueueRequestsFromMapFunc(infrastructureOf), objects.WhenChanged(relevantPart)).
		Watches(&clusterv1.Cluster{}, env.InCluster(list), objects.WhenClusterChanges()).
		Watches(&infrav1.LatheCluster{}, env.InCluster(list), objects.WhenLatheClusterChanges()).
		Watches(&corev1.Secret{}, env.UsingSecret(list)).
		WatchesRawSource(r.sites).
		WatchesRawSource(workloads.GetClusterSource("lathemachine", machinesOf)).
		Build(r)
	if err != nil {
		return err
	}
	return metrics.Registry.Register(machineCollector{env})
}

// Slim is the cache's transform for Machines. It keeps only the part of a status that a reconcile reads.
func Slim(object any) (any, error) {
	machine, ok := object.(*clusterv1.Machine)
	if !ok {
		return object, nil
	}
	status := clusterv1.MachineStatus{NodeRef: machine.Status.NodeRef}
	if ready := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineNodeReadyCondition); ready != nil {
		status.Conditions = []metav1.Condition{{Type: ready.Type, Reason: ready.Reason}}
	}
	// A plan says why a machine gets no bootstrap data, or is not deleted.
	if bootstrap := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineBootstrapConfigReadyCondition); bootstrap != nil && bootstrap.Message != "" {
		status.Conditions = append(status.Conditions, *bootstrap)
	}
	if deleting := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineDeletingCondition); deleting != nil && deleting.Message != "" {
		status.Conditions = append(status.Conditions, *deleting)
	}
	machine.Status = status
	machine.ManagedFields = nil
	return machine, nil
}

// ownerPart is the part of a Machine whose change is worth a reconcile.
type ownerPart struct {
	Generation           int64
	Annotations          map[string]string
	Joined, AwaitingNode bool
}

func relevantPart(machine *clusterv1.Machine) ownerPart {
	return ownerPart{
		Generation:   machine.Generation,
		Annotations:  machine.Annotations,
		Joined:       hasNodeRef(machine),
		AwaitingNode: awaitsNode(machine),
	}
}

func nodeKeys(object client.Object) []string {
	machine := object.(*infrav1.LatheMachine)
	keys := nodeNames(machine)
	if machine.Spec.ProviderID != "" {
		keys = append(keys, machine.Spec.ProviderID)
	}
	return keys
}

// nodeWatcher reconciles a LatheMachine when its Node changes in the workload cluster.
func (r *reconciler) nodeWatcher(namespace string) clustercache.Watcher {
	machinesOf := func(ctx context.Context, node client.Object) []reconcile.Request {
		list := &infrav1.LatheMachineList{}
		byName := r.Lookup(ctx, list, namespace, byNodeKey, node.GetName())
		byProviderID := r.Lookup(ctx, list, namespace, byNodeKey, node.(*corev1.Node).Spec.ProviderID)
		return slices.Concat(byName, byProviderID)
	}
	return clustercache.NewWatcher(clustercache.WatcherOptions{
		Name:         "lathemachine-nodes",
		Watcher:      r.controller,
		Kind:         &corev1.Node{},
		EventHandler: handler.EnqueueRequestsFromMapFunc(machinesOf),
	})
}
