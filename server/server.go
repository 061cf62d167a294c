// Package server is Lathe's worker: a stateless gRPC server that makes machines.
package server

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"

	"github.com/jonboulle/clockwork"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/cluster-api-lathe/lathe/internal/version"
	"github.com/cluster-api-lathe/lathe/server/internal/config"
	"github.com/cluster-api-lathe/lathe/server/internal/machines"
	"github.com/cluster-api-lathe/lathe/server/internal/rpc"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
)

const defaultListen = "127.0.0.1:7443"

// Options are a worker's settings. Each is also a flag of lathe-server.
type Options struct {
	// Config is the file of sites. If empty, there is one site, made from govc's GOVC_* variables.
	Config string
	// ConfigOptional lets the worker start with no sites, and wait for the file.
	ConfigOptional bool
	// Listen is the gRPC address, which must be on loopback without TLSDir. The default is 127.0.0.1:7443.
	Listen string
	// TLSDir has tls.crt, tls.key and the clients' ca.crt. With it, every caller needs a certificate and rights.
	TLSDir string
	// Writers and Readers are clients with that access to everything, besides those in the config.
	Writers, Readers []string
	// Adopters are writers that may also adopt and release machines.
	Adopters []string
	// MetricsListen is where to serve /metrics and /healthz. The default is nowhere.
	MetricsListen string
	// Backends limits the worker to the sites of these backends. The default is all.
	Backends []string
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Server is a running worker.
type Server struct {
	log      *slog.Logger
	sites    *site.Registry
	machines *machines.Service
	grpc     *grpc.Server
	health   *health.Server
	metrics  *http.Server

	addr, metricsAddr string
	beginStopping     context.CancelFunc
	stopOnce          sync.Once
	running           sync.WaitGroup
	// failed has the error of a listener that broke.
	failed chan error
}

// Start runs a worker until Stop. It returns once the worker listens, whether or not its sites answer.
func Start(options Options) (*Server, error) {
	drivers, err := selectDrivers(options.Backends)
	if err != nil {
		return nil, err
	}
	return start(options, drivers, clockwork.NewRealClock())
}

func start(options Options, drivers config.Drivers, clock clockwork.Clock) (*Server, error) {
	address := cmp.Or(options.Listen, defaultListen)
	log := cmp.Or(options.Logger, slog.Default())
	guard, err := newGuard(options, address, log)
	if err != nil {
		return nil, err
	}
	initial, watcher, err := loadConfig(options, drivers, log)
	if err != nil {
		return nil, err
	}
	listener, metricsListener, err := listen(address, options.MetricsListen, guard != nil)
	if err != nil {
		return nil, err
	}

	stopping, beginStopping := context.WithCancel(context.Background())
	sites := site.NewRegistry(initial, drivers, clock, log)
	registry := prometheus.NewRegistry()
	if guard != nil {
		guard.Clients = sites.Clients
		registry.MustRegister(expiryMetric(guard.Files))
	}
	s := &Server{
		log: log, sites: sites, machines: machines.New(sites, clock, log),
		grpc: rpc.NewServer(stopping, log, registry, guard), health: health.NewServer(),
		addr: listener.Addr().String(), beginStopping: beginStopping, failed: make(chan error, 2),
	}
	s.registerServices()
	if watcher != nil {
		s.running.Go(func() { watcher.Run(stopping, log, sites.Reload) })
	}
	if metricsListener != nil {
		s.metrics = metricsServer(registry, sites)
		s.metricsAddr = metricsListener.Addr().String()
		s.serve(s.metrics.Serve, metricsListener)
	}
	s.serve(s.grpc.Serve, listener)
	log.Info("serving", "address", s.addr, "metrics", s.metricsAddr, "sites", len(initial.Sites), "version", version.String())
	return s, nil
}

func loadConfig(options Options, drivers config.Drivers, log *slog.Logger) (*config.Config, *config.Watcher, error) {
	if options.Config == "" {
		fixed, err := configFromEnv(os.Getenv, drivers, log)
		return fixed, nil, err
	}
	watcher := config.NewWatcher(options.Config, drivers)
	initial, err := watcher.Load()
	if options.ConfigOptional && errors.Is(err, fs.ErrNotExist) {
		return &config.Config{}, watcher, nil
	}
	return initial, watcher, err
}

func (s *Server) registerServices() {
	s.machines.Register(rpc.Paced{Server: s.grpc})
	for name := range s.grpc.GetServiceInfo() {
		s.health.SetServingStatus(name, grpc_health_v1.HealthCheckResponse_SERVING)
	}
	grpc_health_v1.RegisterHealthServer(s.grpc, s.health)
	reflection.Register(s.grpc)
}

func (s *Server) serve(serve func(net.Listener) error, listener net.Listener) {
	s.running.Go(func() {
		if err := serve(listener); err != nil && !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, grpc.ErrServerStopped) {
			s.log.Error("stopped listening", "address", listener.Addr().String(), "error", err)
			s.failed <- err
		}
	})
}

// Addr returns the address of the gRPC listener.
func (s *Server) Addr() string { return s.addr }

// MetricsAddr returns the address of the metrics listener, or "" if there is none.
func (s *Server) MetricsAddr() string { return s.metricsAddr }

// Stop takes no more calls, ends streams, lets calls in flight finish until ctx ends, and logs out of
// every site. It may be called more than once.
func (s *Server) Stop(ctx context.Context) {
	s.stopOnce.Do(func() {
		s.health.Shutdown()
		s.beginStopping()
		defer context.AfterFunc(ctx, s.grpc.Stop)()
		s.grpc.GracefulStop()
		s.machines.Stop(ctx)
		s.sites.Close()
		if s.metrics != nil {
			_ = s.metrics.Close()
		}
		s.running.Wait()
		s.log.Info("stopped")
	})
}
