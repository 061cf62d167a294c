package machine

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

var machinesDesc = prometheus.NewDesc("lathe_controller_machines", "LatheMachines by their Ready condition.", []string{"ready", "reason"}, nil)

// machineCollector counts the cache's machines at each scrape.
type machineCollector struct{ objects.Env }

func (machineCollector) Describe(out chan<- *prometheus.Desc) { out <- machinesDesc }

func (c machineCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	var list infrav1.LatheMachineList
	// Until the cache has filled, there is nothing to count.
	_ = c.Client.List(ctx, &list, client.UnsafeDisableDeepCopy)
	counts := map[[2]string]float64{}
	for i := range list.Items {
		ready := meta.FindStatusCondition(list.Items[i].Status.Conditions, infrav1.ReadyCondition)
		if ready != nil && c.MatchesWatchFilter(&list.Items[i]) {
			counts[[2]string{string(ready.Status), ready.Reason}]++
		}
	}
	for labels, count := range counts {
		out <- prometheus.MustNewConstMetric(machinesDesc, prometheus.GaugeValue, count, labels[:]...)
	}
}
