package orphans

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

var orphansDesc = prometheus.NewDesc("lathe_controller_orphaned_machines",
	"Machines that were made for a cluster and have no LatheMachine.", []string{"namespace", "cluster"}, nil)

// collector gives each of the cache's Clusters a sample, so that a cluster without orphans shows zero.
type collector struct {
	objects.Env

	mu     sync.Mutex
	counts map[client.ObjectKey]int
}

func (c *collector) set(counts map[client.ObjectKey]int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts = counts
}

func (*collector) Describe(out chan<- *prometheus.Desc) { out <- orphansDesc }

func (c *collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	var clusters clusterv1.ClusterList
	// Until the cache has filled, there is nothing to count.
	_ = c.Client.List(ctx, &clusters, client.UnsafeDisableDeepCopy)

	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range clusters.Items {
		cluster := &clusters.Items[i]
		if c.MatchesWatchFilter(cluster) {
			count := c.counts[client.ObjectKeyFromObject(cluster)]
			out <- prometheus.MustNewConstMetric(orphansDesc, prometheus.GaugeValue, float64(count), cluster.Namespace, cluster.Name)
		}
	}
}
