package machine

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

var (
	machinesDesc = prometheus.NewDesc("lathe_controller_machines", "LatheMachines by their Ready condition.", []string{"ready", "reason"}, nil)

	clusterLabels       = []string{"namespace", "cluster", "state", "reason"}
	clusterMachinesDesc = prometheus.NewDesc("lathe_controller_cluster_machines",
		"A cluster's LatheMachines by state (ready, not_ready, unknown, failed or deleting), and by their Ready condition's reason.", clusterLabels, nil)
	clusterOldestDesc = prometheus.NewDesc("lathe_controller_cluster_machines_since_timestamp_seconds",
		"When the first of those machines came to that state and reason, or was deleted.", clusterLabels, nil)
)

// machineCollector counts the cache's machines at each scrape.
type machineCollector struct{ objects.Env }

// clusterGroup has the labels that some machines of one cluster share.
type clusterGroup struct{ namespace, cluster, state, reason string }

func (machineCollector) Describe(out chan<- *prometheus.Desc) {
	out <- machinesDesc
	out <- clusterMachinesDesc
	out <- clusterOldestDesc
}

func (c machineCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	var list infrav1.LatheMachineList
	// Until the cache has filled, there is nothing to count.
	_ = c.Client.List(ctx, &list, client.UnsafeDisableDeepCopy)

	totals := map[[2]string]float64{}
	counts := map[clusterGroup]float64{}
	oldest := map[clusterGroup]time.Time{}
	for i := range list.Items {
		object := &list.Items[i]
		ready := meta.FindStatusCondition(object.Status.Conditions, infrav1.ReadyCondition)
		if ready == nil || !c.MatchesWatchFilter(object) {
			continue
		}
		totals[[2]string{string(ready.Status), ready.Reason}]++
		state, since := metricState(object, ready)
		group := clusterGroup{namespace: object.Namespace, cluster: objects.ClusterName(object), state: state, reason: ready.Reason}
		if counts[group] == 0 || since.Before(oldest[group]) {
			oldest[group] = since
		}
		counts[group]++
	}

	for labels, count := range totals {
		out <- prometheus.MustNewConstMetric(machinesDesc, prometheus.GaugeValue, count, labels[:]...)
	}
	for group, count := range counts {
		labels := []string{group.namespace, group.cluster, group.state, group.reason}
		out <- prometheus.MustNewConstMetric(clusterMachinesDesc, prometheus.GaugeValue, count, labels...)
		out <- prometheus.MustNewConstMetric(clusterOldestDesc, prometheus.GaugeValue, float64(oldest[group].Unix()), labels...)
	}
}

// metricState returns the value of a machine's label "state", and since when it has had that.
func metricState(object *infrav1.LatheMachine, ready *metav1.Condition) (string, time.Time) {
	since := object.Status.Since.Time
	if since.IsZero() {
		since = ready.LastTransitionTime.Time
	}
	switch {
	case object.DeletionTimestamp != nil:
		return "deleting", object.DeletionTimestamp.Time
	case object.Status.Failure != nil:
		return "failed", since
	case ready.Status == metav1.ConditionTrue:
		return "ready", since
	case ready.Status == metav1.ConditionFalse:
		return "not_ready", since
	default:
		return "unknown", since
	}
}
