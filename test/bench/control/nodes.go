package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// workloads has a client of each workload cluster's Nodes.
type workloads struct{ connections sync.Map }

func (w *workloads) get(ctx context.Context, secrets client.Reader, cluster client.ObjectKey) (corev1client.NodeInterface, error) {
	connection, _ := w.connections.LoadOrStore(cluster, sync.OnceValues(func() (corev1client.NodeInterface, error) {
		return connectToWorkload(ctx, secrets, cluster)
	}))
	return connection.(func() (corev1client.NodeInterface, error))()
}

func connectToWorkload(ctx context.Context, secrets client.Reader, cluster client.ObjectKey) (corev1client.NodeInterface, error) {
	var secret corev1.Secret
	if err := secrets.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: cluster.Name + "-kubeconfig"}, &secret); err != nil {
		return nil, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(secret.Data["value"])
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return core.Nodes(), nil
}

// setNodeProviderID lets Cluster API find a Node that has registered without a provider ID. A simulated guest registers
// as it comes up, so asking again costs less than a watch would.
func setNodeProviderID(ctx context.Context, nodes corev1client.NodeInterface, name, providerID string) error {
	patch := fmt.Appendf(nil, `{"spec": {"providerID": %q}}`, providerID)
	return wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		_, err := nodes.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err == nil, client.IgnoreNotFound(err)
	})
}
