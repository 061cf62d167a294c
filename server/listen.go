package server

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// requireLoopback refuses plaintext where other machines could reach it.
func requireLoopback(address string) error {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	if ip, err := netip.ParseAddr(host); host != "localhost" && (err != nil || !ip.IsLoopback()) {
		return fmt.Errorf("--listen: refusing to serve plaintext on %q, which is not a loopback address; give --tls-dir", address)
	}
	return nil
}

// listen opens the gRPC listener and the metrics listener, and leaves neither open on an error. metrics is nil if
// metricsAddress is empty.
func listen(address, metricsAddress string, secure bool) (calls, metrics net.Listener, err error) {
	calls, err = net.Listen("tcp", address)
	if err != nil {
		return nil, nil, fmt.Errorf("--listen: %w", err)
	}
	if !secure {
		// Check the address that was actually bound, because "localhost" could resolve to any address.
		err = requireLoopback(calls.Addr().String())
	}
	if err == nil && metricsAddress != "" {
		metrics, err = net.Listen("tcp", metricsAddress)
		if err != nil {
			err = fmt.Errorf("--metrics-listen: %w", err)
		}
	}
	if err != nil {
		_ = calls.Close()
		return nil, nil, err
	}
	return calls, metrics, nil
}

func metricsServer(registry *prometheus.Registry, sites prometheus.Collector) *http.Server {
	registry.MustRegister(sites, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	// Probes use plain HTTP, because a kubelet has no client certificate with which to call gRPC's health service.
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	return &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
}
