package nodes

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// The functions here take one step and return, so that a reconcile never waits for a pod. They need an uncached client.
// Cluster API's drain package is not used because it would link an API server into the controller.

// cordonAnnotation is on a Node that Lathe has cordoned. It is written together with the cordon, and is stored data.
const cordonAnnotation = "lathe.cluster.x-k8s.io/cordoned"

const (
	concurrentEvictions = 16
	// maxNamedPods is how many pods a description names.
	maxNamedPods = 3
)

// Drain cordons a Node, and asks for the eviction of each pod that has to leave it. It returns what the drain still
// waits for, or "" once it is done. A Node that does not exist is drained.
func Drain(ctx context.Context, workload client.Client, name string) (waitingFor string, err error) {
	var node corev1.Node
	if err := workload.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil {
		return "", client.IgnoreNotFound(err)
	}
	if err := cordon(ctx, workload, &node); err != nil {
		return "", fmt.Errorf("cordoning it: %w", err)
	}
	var pods corev1.PodList
	if err := workload.List(ctx, &pods, client.MatchingFields{"spec.nodeName": name}); err != nil {
		return "", fmt.Errorf("listing its pods: %w", err)
	}
	leaving := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return mayStay(&pod, &node) })

	states := make([]string, len(leaving))
	var evictions errgroup.Group
	evictions.SetLimit(concurrentEvictions)
	for i := range leaving {
		evictions.Go(func() error {
			pod := &leaving[i]
			states[i] = fmt.Sprintf("%s/%s (%s)", pod.Namespace, pod.Name, evict(ctx, workload, pod))
			return nil
		})
	}
	if err := evictions.Wait(); err != nil {
		return "", err
	}
	return describePods("pods to leave Node "+name, states), nil
}

// cordon leaves someone else's cordon unmarked, so that Uncordon keeps it.
func cordon(ctx context.Context, workload client.Client, node *corev1.Node) error {
	if node.Spec.Unschedulable {
		return nil
	}
	ifUnchanged := client.MergeFromWithOptions(node.DeepCopy(), client.MergeFromWithOptimisticLock{})
	node.Spec.Unschedulable = true
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, cordonAnnotation, "true")
	return workload.Patch(ctx, node, ifUnchanged)
}

// mayStay is true of a pod that a drain neither evicts nor waits for.
func mayStay(pod *corev1.Pod, node *corev1.Node) bool {
	owner := metav1.GetControllerOf(pod)
	switch {
	case hasFinished(pod), metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey):
		return true
	case owner != nil && owner.Kind == "DaemonSet":
		return true
	case strings.EqualFold(pod.Labels[clusterv1.PodDrainLabel], "skip"):
		return true
	default:
		// A kubelet that is out of reach never confirms that a pod has stopped.
		return pod.DeletionTimestamp != nil && readiness(node) == corev1.ConditionUnknown
	}
}

// evict returns the pod's state in a few words. The API server refuses an eviction that would break a disruption budget.
func evict(ctx context.Context, workload client.Client, pod *corev1.Pod) string {
	switch {
	case pod.DeletionTimestamp != nil:
		return "terminating"
	case strings.EqualFold(pod.Labels[clusterv1.PodDrainLabel], "wait-completed"):
		return "left to complete"
	}
	eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}}}
	err := workload.SubResource("eviction").Create(ctx, pod, eviction)
	if client.IgnoreNotFound(err) != nil {
		return err.Error()
	}
	log.FromContext(ctx).Info("Evicted a pod", "pod", client.ObjectKeyFromObject(pod).String())
	return "terminating"
}

// Uncordon undoes the cordon that Drain has set, and no other.
func Uncordon(ctx context.Context, workload client.Client, name string) error {
	var node corev1.Node
	if err := workload.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil {
		return client.IgnoreNotFound(err)
	}
	if !metav1.HasAnnotation(node.ObjectMeta, cordonAnnotation) {
		return nil
	}
	ifUnchanged := client.MergeFromWithOptions(node.DeepCopy(), client.MergeFromWithOptimisticLock{})
	node.Spec.Unschedulable = false
	delete(node.Annotations, cordonAnnotation)
	return workload.Patch(ctx, &node, ifUnchanged)
}

// Restart has the times that tell a status from before a machine's restart from one after it.
type Restart struct {
	// Began is a time before the machine went down. If it is zero, containers of any age count.
	Began time.Time
	// Ended is a time at which the machine was running again.
	Ended time.Time
}

// CheckControlPlane returns what a control-plane Node lacks to be back from a restart, or "" if that is nothing. A Node
// and its pods stay Ready for a while without their kubelet, so its lease and their containers must be new too.
func CheckControlPlane(ctx context.Context, workload client.Client, name string, restart Restart) (waitingFor string, err error) {
	var node corev1.Node
	err = workload.Get(ctx, client.ObjectKey{Name: name}, &node)
	if client.IgnoreNotFound(err) != nil {
		return "", err
	}
	if readiness(&node) != corev1.ConditionTrue {
		return "Node " + name + " to be Ready", nil
	}

	var lease coordinationv1.Lease
	err = workload.Get(ctx, client.ObjectKey{Namespace: corev1.NamespaceNodeLease, Name: name}, &lease)
	if err != nil && !apierrors.IsNotFound(err) {
		return "", fmt.Errorf("reading its lease: %w", err)
	}
	if renewed := lease.Spec.RenewTime; renewed != nil && !renewed.After(restart.Ended) {
		return "the kubelet of Node " + name + " to renew its lease", nil
	}

	// kubeadm gives this label to the static pods of etcd and the API server, among others.
	var pods corev1.PodList
	err = workload.List(ctx, &pods, client.InNamespace(metav1.NamespaceSystem),
		client.MatchingLabels{"tier": "control-plane"}, client.MatchingFields{"spec.nodeName": name})
	if err != nil {
		return "", fmt.Errorf("listing its pods: %w", err)
	}
	var unready []string
	for _, pod := range pods.Items {
		if !isReady(&pod) || hasContainerFromBefore(&pod, restart.Began) {
			unready = append(unready, pod.Namespace+"/"+pod.Name)
		}
	}
	return describePods("pods to be Ready", unready), nil
}

func describePods(what string, pods []string) string {
	if len(pods) == 0 {
		return ""
	}
	slices.Sort(pods)
	text := what + ": " + strings.Join(pods[:min(len(pods), maxNamedPods)], ", ")
	if len(pods) > maxNamedPods {
		text += fmt.Sprintf(" and %d more", len(pods)-maxNamedPods)
	}
	return text
}

func readiness(node *corev1.Node) corev1.ConditionStatus {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status
		}
	}
	return corev1.ConditionUnknown
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	})
}

func hasContainerFromBefore(pod *corev1.Pod, limit time.Time) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(container corev1.ContainerStatus) bool {
		running := container.State.Running
		return running != nil && running.StartedAt.Time.Before(limit)
	})
}

func hasFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
