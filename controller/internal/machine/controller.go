// Package machine reconciles LatheMachines.
package machine

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/nodes"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

// A reconcile waits only for API servers.
const concurrency = 16

type reconciler struct {
	env        objects.Env
	tracker    *objects.Tracker[memory]
	workloads  *nodes.Clusters
	controller controller.Controller
	underway   underway
}

// Add registers the reconciler.
func Add(ctx context.Context, runner manager.Manager, env objects.Env, workloads *nodes.Clusters) (err error) {
	if err := runner.GetFieldIndexer().IndexField(ctx, &infrav1.LatheMachine{}, byNodeKey, indexNodeKeys); err != nil {
		return err
	}
	r, list := &reconciler{env: env, tracker: &objects.Tracker[memory]{Hub: env.Hub}, workloads: workloads}, &infrav1.LatheMachineList{}
	r.underway.machines = map[client.ObjectKey]bool{}
	r.controller, err = builder.ControllerManagedBy(runner).For(&infrav1.LatheMachine{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: concurrency}).
		Owns(&ipamv1.IPAddressClaim{}).
		Watches(&clusterv1.Machine{}, handler.EnqueueRequestsFromMapFunc(infrastructureOf), objects.WhenChanged(relevantPart)).
		Watches(&clusterv1.Cluster{}, env.InCluster(list), objects.WhenClusterChanges()).
		Watches(&infrav1.LatheCluster{}, env.InCluster(list), objects.WhenLatheClusterChanges()).
		Watches(&corev1.Secret{}, env.UsingSecret(list)).
		WatchesRawSource(r.tracker).
		WatchesRawSource(workloads.GetClusterSource("lathemachine", func(ctx context.Context, cluster client.Object) []reconcile.Request {
			return env.Lookup(ctx, list, cluster.GetNamespace(), objects.ByCluster, cluster.GetName())
		})).
		Build(r)
	return errors.Join(err, metrics.Registry.Register(census{env}))
}

func infrastructureOf(_ context.Context, machine client.Object) []reconcile.Request {
	name := objects.Named(machine.(*clusterv1.Machine).Spec.InfrastructureRef, "LatheMachine")
	if name == "" {
		return nil
	}
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: machine.GetNamespace(), Name: name}}}
}

// Slim is the cache's transform for Machines. It keeps only the part of a status that a reconcile reads.
func Slim(object any) (any, error) {
	if machine, ok := object.(*clusterv1.Machine); ok {
		status := clusterv1.MachineStatus{NodeRef: machine.Status.NodeRef}
		if ready := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineNodeReadyCondition); ready != nil {
			status.Conditions = []metav1.Condition{{Type: ready.Type, Reason: ready.Reason}}
		}
		machine.ManagedFields, machine.Status = nil, status
	}
	return object, nil
}

// ownerPart is what a reconcile reads of a Machine, and can change.
type ownerPart struct {
	Generation           int64
	Annotations          map[string]string
	Joined, AwaitingNode bool
}

func relevantPart(machine *clusterv1.Machine) ownerPart {
	return ownerPart{machine.Generation, machine.Annotations, hasJoined(machine), awaitsNode(machine)}
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	edit, tracked, err := objects.Begin[infrav1.LatheMachine](ctx, r.env, r.tracker, request.NamespacedName)
	if edit == nil {
		r.workloads.Release(request.NamespacedName)
		r.underway.set(request.NamespacedName, false)
		return reconcile.Result{}, err
	}
	if tracked.Fresh {
		// Whatever an earlier controller sent may have gone unanswered.
		tracked.Unanswered = edit.Object.Spec.Binding != nil && !edit.Object.Spec.Binding.NotAfter.IsZero()
	}
	p := &pass{Edit: edit, reconciler: r, session: tracked.Session, memory: &tracked.Memory}
	return p.Result(p.run(ctx))
}
