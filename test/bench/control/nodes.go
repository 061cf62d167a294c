package main

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// workload is a workload cluster, whose Nodes are watched for their names only.
type workload struct {
	nodes metadata.ResourceInterface
	// registered has an id for each Node that is there.
	registered inventory
}

// workloads has one connection to each workload cluster.
type workloads struct{ connections sync.Map }

func (w *workloads) get(ctx context.Context, secrets client.Reader, cluster client.ObjectKey) (*workload, error) {
	connection, _ := w.connections.LoadOrStore(cluster, sync.OnceValues(func() (*workload, error) {
		return connectToWorkload(ctx, secrets, cluster)
	}))
	return connection.(func() (*workload, error))()
}

func connectToWorkload(ctx context.Context, secrets client.Reader, cluster client.ObjectKey) (*workload, error) {
	var secret corev1.Secret
	if err := secrets.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: cluster.Name + "-kubeconfig"}, &secret); err != nil {
		return nil, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(secret.Data["value"])
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	api, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	nodes := corev1.SchemeGroupVersion.WithResource("nodes")
	w := &workload{nodes: api.Resource(nodes)}
	informer := metadatainformer.NewFilteredMetadataInformer(api, nodes, "", 0, nil, nil).Informer()
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(object any) {
		node := object.(*metav1.PartialObjectMetadata)
		w.registered.update(node.Name, func(vm *vmState) { vm.id = string(node.UID) })
	}})
	if err != nil {
		return nil, err
	}
	go informer.RunWithContext(ctx)
	return w, nil
}

// setProviderID waits for a Node. It registers without a provider ID, and Cluster API finds it only by that.
func (w *workload) setProviderID(ctx context.Context, name, providerID string) error {
	w.registered.awaitID(name)
	patch := fmt.Appendf(nil, `{"spec": {"providerID": %q}}`, providerID)
	_, err := w.nodes.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
