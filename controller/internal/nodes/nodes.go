// Package nodes connects to a workload cluster for as long as a reconciler waits for something there, such as a Node.
package nodes

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// reconnectDelay replaces ClusterCache's 30 s. A new cluster's API server refuses the first attempts, and its first
// Node would wait that long for its provider ID.
const reconnectDelay = 3 * time.Second

// Clusters is Cluster API's ClusterCache, connected to the clusters that are wanted.
type Clusters struct {
	clustercache.ClusterCache

	mu sync.Mutex
	// wanted maps each object that waits to its cluster.
	wanted map[client.ObjectKey]client.ObjectKey
	// counts has the number of waiting objects for each cluster.
	counts map[client.ObjectKey]int
	queue  workqueue.TypedRateLimitingInterface[reconcile.Request]
}

// New adds the cache to a manager.
func New(ctx context.Context, mgr manager.Manager) (*Clusters, error) {
	c := &Clusters{wanted: map[client.ObjectKey]client.ObjectKey{}, counts: map[client.ObjectKey]int{}}
	var err error
	c.ClusterCache, err = clustercache.SetupWithManager(ctx, mgr, clustercache.Options{
		// A kubeconfig is read once for each connection, so none is cached.
		SecretClient:  kubeconfigReader{mgr.GetAPIReader()},
		ClusterFilter: c.isWanted,
		Cache:         clustercache.CacheOptions{ByObject: map[client.Object]cache.ByObject{&corev1.Node{}: {Transform: toolscache.TransformFunc(slim)}}},
		Client:        clustercache.ClientOptions{UserAgent: "lathe-controller", QPS: 200, Burst: 400},
	}, controller.Options{MaxConcurrentReconciles: 16, NewQueue: c.newQueue})
	if err != nil {
		return nil, err
	}
	if err := setReconnectDelay(c.ClusterCache); err != nil {
		return nil, err
	}
	return c, nil
}

// setReconnectDelay uses a method that Cluster API keeps out of the ClusterCache interface, since no option sets the
// delay. It fails if a new version drops the method, so that the tests notice and reconnecting does not silently slow down.
func setReconnectDelay(clusters clustercache.ClusterCache) error {
	tunable, ok := clusters.(interface{ SetConnectionCreationRetryInterval(time.Duration) })
	if !ok {
		return errors.New("this version of ClusterCache has no SetConnectionCreationRetryInterval")
	}
	tunable.SetConnectionCreationRetryInterval(reconnectDelay)
	return nil
}

// slim is the cache's transform for Nodes. It keeps only what a reconcile reads.
func slim(object any) (any, error) {
	node, ok := object.(*corev1.Node)
	if !ok {
		return object, nil
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion, CreationTimestamp: node.CreationTimestamp},
		Spec:       corev1.NodeSpec{ProviderID: node.Spec.ProviderID},
	}, nil
}

// newQueue makes the ClusterCache controller's work queue, and keeps it. Adding a Cluster to that queue is the only
// way to make the controller call isWanted again.
func (c *Clusters) newQueue(name string, limiter workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue = priorityqueue.New(name, func(options *priorityqueue.Opts[reconcile.Request]) { options.RateLimiter = limiter })
	return c.queue
}

func (c *Clusters) isWanted(cluster *clusterv1.Cluster) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts[client.ObjectKeyFromObject(cluster)] > 0
}

// Want has a cluster connected for an object, until Release.
func (c *Clusters) Want(object, cluster client.ObjectKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.wanted[object]; known {
		return
	}
	c.wanted[object] = cluster
	c.counts[cluster]++
	if c.counts[cluster] == 1 && c.queue != nil {
		c.queue.Add(reconcile.Request{NamespacedName: cluster})
	}
}

// Release lets the connection go at its next health check, unless something else wants it.
func (c *Clusters) Release(object client.ObjectKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cluster, known := c.wanted[object]
	if !known {
		return
	}
	delete(c.wanted, object)
	c.counts[cluster]--
	if c.counts[cluster] == 0 {
		delete(c.counts, cluster)
	}
}

// Connect starts a watch and returns a client, or nil while the cluster cannot be reached.
func (c *Clusters) Connect(ctx context.Context, cluster client.ObjectKey, watcher clustercache.Watcher) (client.Client, error) {
	workload, err := c.GetClient(ctx, cluster)
	if err == nil {
		err = c.Watch(ctx, cluster, watcher)
	}
	if errors.Is(err, clustercache.ErrClusterNotConnected) {
		return nil, nil
	}
	return workload, err
}
