package capi

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// HoldKey is an annotation on a Cluster that keeps the stand-in from reporting on its control plane.
const HoldKey = "sim.lathe.cluster.x-k8s.io/hold-control-plane"

// RealManagerKey is an annotation on a KubeadmControlPlane that gives it back to its real manager. That one finds no
// healthy etcd and so replaces no machine, but it does say which machines are up to date.
const RealManagerKey = "sim.lathe.cluster.x-k8s.io/real-manager"

// remindedKey is an annotation on a Cluster, with the time at which the stand-in last made Cluster API look at it.
const remindedKey = "sim.lathe.cluster.x-k8s.io/reminded"

// standIn makes a workload cluster look up and running to Cluster API, though no guest runs Kubernetes.
type standIn struct {
	client.Client
	kubeconfig []byte
}

// RunStandIn gives every Cluster the workload kubeconfig, and reports each KubeadmControlPlane available once its
// first machine has a Node. It runs until StopManagers or Close.
func (m *Management) RunStandIn(workload []byte) error {
	return m.Run(func(runner manager.Manager) error {
		s := standIn{runner.GetClient(), workload}
		return errors.Join(
			builder.ControllerManagedBy(runner).For(&clusterv1.Cluster{}, builder.WithPredicates(onCreation)).
				Complete(reconcile.AsReconciler(s, reconcileFunc[*clusterv1.Cluster](s.giveKubeconfig))),
			builder.ControllerManagedBy(runner).For(&controlplanev1.KubeadmControlPlane{}).Owns(&clusterv1.Machine{}).Watches(&clusterv1.Cluster{}, toControlPlane).
				Complete(reconcile.AsReconciler(s, reconcileFunc[*controlplanev1.KubeadmControlPlane](s.report))),
			builder.ControllerManagedBy(runner).For(&clusterv1.Cluster{}).Owns(&controlplanev1.KubeadmControlPlane{}, builder.MatchEveryOwner).
				Complete(reconcile.AsReconciler[*clusterv1.Cluster](s, reminder{s})))
	})
}

// Run runs the controllers of a stand-in until StopManagers or Close.
func (m *Management) Run(add func(manager.Manager) error) error {
	runner, err := manager.New(m.Config, manager.Options{
		Scheme: m.Client.Scheme(), Metrics: metrics.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
		Client: client.Options{Cache: &client.CacheOptions{DisableFor: []client.Object{&corev1.Secret{}}}},
	})
	if err == nil {
		err = add(runner)
	}
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = runner.Start(ctx) }) // It fails only when stopped early.
	m.stops = append(m.stops, running.Wait, stop)
	return nil
}

type reconcileFunc[T client.Object] func(context.Context, T) error

func (f reconcileFunc[T]) Reconcile(ctx context.Context, object T) (reconcile.Result, error) {
	return reconcile.Result{}, client.IgnoreNotFound(f(ctx, object))
}

var (
	onCreation     = predicate.Funcs{UpdateFunc: func(event.UpdateEvent) bool { return false }}
	toControlPlane = handler.EnqueueRequestsFromMapFunc(func(_ context.Context, cluster client.Object) []reconcile.Request {
		name := cluster.(*clusterv1.Cluster).Spec.ControlPlaneRef.Name
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: cluster.GetNamespace(), Name: name}}}
	})
)

func (s standIn) giveKubeconfig(ctx context.Context, cluster *clusterv1.Cluster) error {
	if cluster.Spec.Paused != nil && *cluster.Spec.Paused {
		// It is being moved here, and its kubeconfig with it.
		return nil
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cluster.Namespace, Name: cluster.Name + "-kubeconfig", Labels: map[string]string{clusterv1.ClusterNameLabel: cluster.Name},
		},
		Data: map[string][]byte{"value": s.kubeconfig},
	}
	if err := controllerutil.SetOwnerReference(cluster, secret, s.Scheme()); err != nil {
		return err
	}
	err := s.Create(ctx, secret)
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	return s.replaceControlPlanesKubeconfig(ctx, secret)
}

// replaceControlPlanesKubeconfig is for when the real KubeadmControlPlane manager was first, as it can be after a restart
// of the API server. Its kubeconfig leads to an endpoint where nothing runs. One that a test has made stays.
func (s standIn) replaceControlPlanesKubeconfig(ctx context.Context, wanted *corev1.Secret) error {
	var existing corev1.Secret
	if err := s.Get(ctx, client.ObjectKeyFromObject(wanted), &existing); err != nil {
		return err
	}
	owner := metav1.GetControllerOf(&existing)
	if owner == nil || owner.Kind != "KubeadmControlPlane" {
		return nil
	}
	// The manager would take back a Secret of its own type, and a Secret's type cannot be changed.
	if err := s.Delete(ctx, &existing); err != nil {
		return err
	}
	return s.Create(ctx, wanted)
}

// report pauses a KubeadmControlPlane and writes its status in place of the real manager, which would wait for etcd
// and static pods for ever. It unpauses one that is being deleted, so that the real manager deletes it.
func (s standIn) report(ctx context.Context, plane *controlplanev1.KubeadmControlPlane) error {
	var (
		machines clusterv1.MachineList
		cluster  clusterv1.Cluster
	)
	if err := s.List(ctx, &machines, client.InNamespace(plane.Namespace), client.HasLabels{clusterv1.MachineControlPlaneLabel}); err != nil {
		return err
	}
	joined := slices.IndexFunc(machines.Items, func(m clusterv1.Machine) bool {
		return metav1.IsControlledBy(&m, plane) && m.Status.NodeRef.IsDefined()
	})
	base := plane.DeepCopy()
	switch _, paused := plane.Annotations[clusterv1.PausedAnnotation]; {
	case plane.DeletionTimestamp != nil, metav1.HasAnnotation(plane.ObjectMeta, RealManagerKey):
		// Were the control plane still reported as initialized, the real manager would wait for etcd at each reconcile.
		if paused && meta.IsStatusConditionTrue(plane.Status.Conditions, controlplanev1.KubeadmControlPlaneInitializedCondition) {
			meta.RemoveStatusCondition(&plane.Status.Conditions, controlplanev1.KubeadmControlPlaneInitializedCondition)
			plane.Status.Initialization.ControlPlaneInitialized = new(false)
			return s.Status().Patch(ctx, plane, client.MergeFromWithOptions(base, client.MergeFromWithOptimisticLock{}))
		}
		delete(plane.Annotations, clusterv1.PausedAnnotation)
	case joined < 0:
	case !paused:
		metav1.SetMetaDataAnnotation(&plane.ObjectMeta, clusterv1.PausedAnnotation, "")
	default:
		err := s.Get(ctx, client.ObjectKey{Namespace: plane.Namespace, Name: machines.Items[joined].Spec.ClusterName}, &cluster)
		if err != nil || metav1.HasAnnotation(cluster.ObjectMeta, HoldKey) {
			return err
		}
		markAvailable(plane)
		if !equality.Semantic.DeepEqual(base, plane) {
			return s.Status().Patch(ctx, plane, client.MergeFromWithOptions(base, client.MergeFromWithOptimisticLock{}))
		}
	}
	if equality.Semantic.DeepEqual(base, plane) {
		return nil
	}
	return s.Patch(ctx, plane, client.MergeFrom(base))
}

func markAvailable(plane *controlplanev1.KubeadmControlPlane) {
	status, count := &plane.Status, plane.Spec.Replicas
	status.Initialization.ControlPlaneInitialized, status.ObservedGeneration = new(true), plane.Generation
	status.Version = plane.Spec.Version //nolint:staticcheck // The real manager still sets both.
	status.Replicas, status.ReadyReplicas, status.AvailableReplicas, status.UpToDateReplicas = count, count, count, count
	status.Versions = []clusterv1.StatusVersion{{Version: plane.Spec.Version, Replicas: *count}}
	for kind, holds := range map[string]metav1.ConditionStatus{
		clusterv1.AvailableCondition: metav1.ConditionTrue, controlplanev1.KubeadmControlPlaneInitializedCondition: metav1.ConditionTrue,
		clusterv1.RollingOutCondition: metav1.ConditionFalse, clusterv1.ScalingUpCondition: metav1.ConditionFalse,
	} {
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{Type: kind, Status: holds, Reason: "StandIn", ObservedGeneration: plane.Generation})
	}
}

// reminder touches a Cluster each second until its status has what the stand-in reported. Cluster API drops the events
// of a paused control plane, and its cache may not have the report at the first touch.
type reminder struct{ client.Client }

func (r reminder) Reconcile(ctx context.Context, cluster *clusterv1.Cluster) (reconcile.Result, error) {
	var plane controlplanev1.KubeadmControlPlane
	err := r.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: cluster.Spec.ControlPlaneRef.Name}, &plane)
	reported := meta.IsStatusConditionTrue(plane.Status.Conditions, clusterv1.AvailableCondition)
	copied := meta.IsStatusConditionTrue(cluster.Status.Conditions, clusterv1.ClusterControlPlaneAvailableCondition) &&
		cluster.Status.ControlPlane != nil && ptr.Equal(cluster.Status.ControlPlane.AvailableReplicas, plane.Status.AvailableReplicas)
	if err != nil || !reported || copied || ptr.Deref(cluster.Spec.Paused, false) || cluster.DeletionTimestamp != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	base := cluster.DeepCopy()
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, remindedKey, time.Now().Format(time.RFC3339))
	return reconcile.Result{RequeueAfter: time.Second}, client.IgnoreNotFound(r.Patch(ctx, cluster, client.MergeFrom(base)))
}
