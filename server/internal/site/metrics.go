package site

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/cluster-api-lathe/lathe/server/internal/watchcache"
)

type metrics struct {
	requests, failures, errors *prometheus.CounterVec
	seconds                    *prometheus.HistogramVec
}

func newMetrics() *metrics {
	perOperation := []string{"site", "backend", "operation"}
	counter := func(name, help string, labels []string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &metrics{
		requests: counter("lathe_backend_requests_total", "Requests sent to a platform.", perOperation),
		failures: counter("lathe_backend_request_failures_total", "Requests to a platform that failed.", perOperation),
		errors:   counter("lathe_site_errors_total", "Queued work at a site that ended in an error.", []string{"site", "reason"}),
		seconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "lathe_backend_request_seconds", Help: "How long requests to a platform took, without long polls.",
			Buckets: prometheus.ExponentialBuckets(0.005, 3, 9),
		}, perOperation),
	}
}

func (m *metrics) vectors() []*prometheus.MetricVec {
	return []*prometheus.MetricVec{m.requests.MetricVec, m.failures.MetricVec, m.errors.MetricVec, m.seconds.MetricVec}
}

// forget drops the series of a site that the config no longer has.
func (m *metrics) forget(site string) {
	for _, vector := range m.vectors() {
		vector.DeletePartialMatch(prometheus.Labels{"site": site})
	}
}

var (
	queueDepth   = prometheus.NewDesc("lathe_queue_depth", "Calls waiting in a site's queue.", []string{"site", "queue"}, nil)
	queueRunning = prometheus.NewDesc("lathe_queue_running", "Calls that a site's queue has admitted.", []string{"site", "queue"}, nil)
	siteHealthy  = prometheus.NewDesc("lathe_site_healthy", "1 while the watch on a site is working.", []string{"site"}, nil)
	configValid  = prometheus.NewDesc("lathe_config_valid", "0 while the latest edit of the config is refused.", nil, nil)
)

// Describe makes the registry a prometheus.Collector.
func (r *Registry) Describe(out chan<- *prometheus.Desc) {
	for _, vector := range r.metrics.vectors() {
		vector.Describe(out)
	}
	for _, desc := range []*prometheus.Desc{queueDepth, queueRunning, siteHealthy, configValid} {
		out <- desc
	}
}

// Collect makes the registry a prometheus.Collector.
func (r *Registry) Collect(out chan<- prometheus.Metric) {
	for _, vector := range r.metrics.vectors() {
		vector.Collect(out)
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}

	r.mu.RLock()
	defer r.mu.RUnlock()
	gauge(configValid, oneIf(r.configError == nil))
	for name, defaultScope := range r.defaultScopes {
		gauge(siteHealthy, oneIf(defaultScope.scope.cache.Health().State == watchcache.Healthy), name)
	}
	// Inline sites share a label, so their queues are added up.
	waiting := map[[2]string]int64{}
	running := map[[2]string]int64{}
	for _, c := range r.connections {
		for queueName, q := range c.queues {
			labels := [2]string{*c.label.Load(), string(queueName)}
			waiting[labels] += q.waiting.Load()
			running[labels] += q.running.Load()
		}
	}
	for labels := range waiting {
		gauge(queueDepth, float64(waiting[labels]), labels[:]...)
		gauge(queueRunning, float64(running[labels]), labels[:]...)
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
