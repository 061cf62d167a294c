package controller

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/cluster"
	"github.com/cluster-api-lathe/lathe/controller/internal/imports"
	"github.com/cluster-api-lathe/lathe/controller/internal/importsource"
	"github.com/cluster-api-lathe/lathe/controller/internal/machine"
	"github.com/cluster-api-lathe/lathe/controller/internal/nodes"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/plan"
	"github.com/cluster-api-lathe/lathe/controller/internal/secrets"
	"github.com/cluster-api-lathe/lathe/controller/internal/template"
	"github.com/cluster-api-lathe/lathe/controller/internal/webhooks"
	"github.com/cluster-api-lathe/lathe/controller/internal/workers"
	"github.com/cluster-api-lathe/lathe/internal/pki"
	"github.com/cluster-api-lathe/lathe/internal/target"
)

// managerOptions has what follows from the common flags.
func (c *common) managerOptions(logger logr.Logger, lease string) (manager.Options, error) {
	kinds := runtime.NewScheme()
	err := errors.Join(scheme.AddToScheme(kinds), clusterv1.AddToScheme(kinds), ipamv1.AddToScheme(kinds), infrav1.AddToScheme(kinds))
	return manager.Options{
		Scheme: kinds, Logger: logger, Controller: config.Controller{SkipNameValidation: new(true)},
		Metrics: metrics.Options{BindAddress: cmp.Or(c.metricsListen, "0")}, HealthProbeBindAddress: c.healthListen,
		LeaderElection: c.leaderElect, LeaderElectionID: lease, LeaderElectionNamespace: c.leaseNamespace, LeaderElectionReleaseOnCancel: true,
		Cache: cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
	}, err
}

func (o options) run(ctx context.Context) error {
	if o.timing.Grace < 0 || o.timing.CallTimeout < time.Second || o.timing.CallTimeout > 2*time.Minute {
		return errors.New("--outage-grace must not be negative, and --call-timeout must be from 1s to 2m")
	}
	if err := o.forklift.Check(); err != nil {
		return err
	}
	pools, err := o.pools.open()
	if err != nil {
		return err
	}
	defer func() { _ = pools.Close() }()
	config, logger, err := o.connect()
	if err != nil {
		return err
	}
	runner, err := o.newManager(config, logger)
	if err != nil {
		return err
	}
	env := objects.Env{
		Client: runner.GetClient(), Live: runner.GetAPIReader(), Events: runner.GetEventRecorder("lathe-controller"),
		Hub: workers.NewHub(ctx, pools, o.timing), WatchFilter: o.watchFilter, Namespace: o.namespace,
	}
	if err := o.addReconcilers(ctx, runner, env); err != nil {
		return err
	}
	ready := healthz.Ping
	if o.webhookListen != "" {
		ready, err = runner.GetWebhookServer().StartedChecker(), webhooks.Add(runner)
	}
	if err = errors.Join(err, runner.AddHealthzCheck("ping", healthz.Ping), runner.AddReadyzCheck("serving", ready)); err != nil {
		return err
	}
	return runner.Start(ctx)
}

func (o options) newManager(config *rest.Config, logger logr.Logger) (manager.Manager, error) {
	lease := "lathe-controller"
	if o.namespace != "" || o.watchFilter != "" {
		// Controllers that share the objects out between them each need a leader.
		lease = target.Distinct(lease, o.namespace+"/"+o.watchFilter)
	}
	settings, err := o.managerOptions(logger, lease)
	ours, labelErr := labels.Parse(objects.CacheLabel)
	if err = errors.Join(err, labelErr); err != nil {
		return nil, err
	}
	settings.Cache.ByObject = map[client.Object]cache.ByObject{
		&corev1.Secret{}: {Label: ours}, &ipamv1.IPAddressClaim{}: {Label: ours}, &clusterv1.Machine{}: {Transform: machine.Slim},
	}
	if o.namespace != "" {
		settings.Cache.DefaultNamespaces = map[string]cache.Config{o.namespace: {}}
	}
	if o.webhookListen != "" {
		host, portText, _ := net.SplitHostPort(o.webhookListen)
		port, err := strconv.ParseUint(portText, 10, 16)
		if err != nil || port == 0 || o.webhookCertDir == "" {
			return nil, fmt.Errorf("--webhook-listen: %q must be host:port, and needs --webhook-cert-dir", o.webhookListen)
		}
		files, err := pki.Open(o.webhookCertDir, slog.New(logr.ToSlogHandler(logger)))
		if err != nil {
			return nil, fmt.Errorf("--webhook-cert-dir: %w", err)
		}
		// controller-runtime's own watcher can be ten seconds late.
		settings.WebhookServer = webhook.NewServer(webhook.Options{Host: host, Port: int(port), TLSOpts: []func(*tls.Config){func(config *tls.Config) {
			config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return files.Certificate(), nil }
		}}})
	}
	return manager.New(config, settings)
}

func (o options) addReconcilers(ctx context.Context, runner manager.Manager, env objects.Env) error {
	if err := objects.AddIndexes(ctx, runner.GetFieldIndexer()); err != nil {
		return err
	}
	workloads, err := nodes.New(ctx, runner)
	if err != nil {
		return err
	}
	if o.imports {
		err = errors.Join(importsource.Add(runner, env, o.forklift), imports.Add(ctx, runner, env, o.forklift))
	}
	return errors.Join(err, secrets.Add(runner, env), cluster.Add(runner, env), machine.Add(ctx, runner, env, workloads), template.Add(runner, env),
		plan.Add(runner, env, workloads))
}
