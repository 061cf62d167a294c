package controller

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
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
	"github.com/cluster-api-lathe/lathe/controller/internal/orphans"
	"github.com/cluster-api-lathe/lathe/controller/internal/plan"
	"github.com/cluster-api-lathe/lathe/controller/internal/remediation"
	"github.com/cluster-api-lathe/lathe/controller/internal/secrets"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	"github.com/cluster-api-lathe/lathe/controller/internal/template"
	"github.com/cluster-api-lathe/lathe/controller/internal/undecodable"
	"github.com/cluster-api-lathe/lathe/controller/internal/webhooks"
	"github.com/cluster-api-lathe/lathe/internal/pki"
	"github.com/cluster-api-lathe/lathe/internal/target"
)

// managerOptions returns the options that the controller's and the operator's managers share.
func (c *sharedFlags) managerOptions(logger logr.Logger, lease string) (manager.Options, error) {
	kinds := runtime.NewScheme()
	schemes := runtime.NewSchemeBuilder(scheme.AddToScheme, clusterv1.AddToScheme, ipamv1.AddToScheme, infrav1.AddToScheme)
	if err := schemes.AddToScheme(kinds); err != nil {
		return manager.Options{}, fmt.Errorf("registering the kinds: %w", err)
	}
	return manager.Options{
		Scheme:     kinds,
		Logger:     logger,
		Controller: config.Controller{SkipNameValidation: new(true)},
		Cache:      cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
		// The address "0" turns the metrics off.
		Metrics:                metrics.Options{BindAddress: cmp.Or(c.metricsListen, "0")},
		HealthProbeBindAddress: c.healthListen,

		LeaderElection:                c.leaderElect,
		LeaderElectionID:              lease,
		LeaderElectionNamespace:       c.leaseNamespace,
		LeaderElectionReleaseOnCancel: true,
	}, nil
}

// run runs the controller until ctx ends.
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
	mgr, err := o.newManager(config, logger)
	if err != nil {
		return err
	}
	env := objects.Env{
		Client:      mgr.GetClient(),
		APIReader:   mgr.GetAPIReader(),
		Events:      mgr.GetEventRecorder("lathe-controller"),
		Sites:       sites.NewHub(ctx, pools, o.timing),
		Clock:       clock.RealClock{},
		WatchFilter: o.watchFilter,
		Namespace:   o.namespace,
	}
	if err := o.addReconcilers(ctx, mgr, env); err != nil {
		return err
	}
	if err := undecodable.AddReporters(mgr, o.watchFilter, o.cachedCustomKinds()...); err != nil {
		return err
	}
	serving := healthz.Ping
	if o.webhookListen != "" {
		if err := webhooks.Add(mgr); err != nil {
			return fmt.Errorf("adding the webhooks: %w", err)
		}
		serving = mgr.GetWebhookServer().StartedChecker()
	}
	if err := addHealthChecks(mgr, "serving", serving); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

// cachedCustomKinds returns the custom resources that the reconcilers read from the manager's cache.
func (o options) cachedCustomKinds() []client.Object {
	kinds := []client.Object{
		&infrav1.LatheCluster{}, &infrav1.LatheMachine{}, &infrav1.LatheMachineTemplate{}, &infrav1.LatheClusterPlan{},
		&clusterv1.Cluster{}, &clusterv1.Machine{}, &ipamv1.IPAddressClaim{},
	}
	if o.imports {
		kinds = append(kinds, &infrav1.LatheImportSource{}, &infrav1.LatheImport{})
	}
	return kinds
}

// addHealthChecks sets up /healthz, and /readyz with the program's own check and one that the caches have synced.
// A replica that stands by has started its cache too, so readiness does not depend on being the leader.
func addHealthChecks(mgr manager.Manager, name string, ready healthz.Checker) error {
	if err := mgr.AddHealthzCheck("ping", healthz.Ping); err != nil {
		return err
	}
	if err := mgr.AddReadyzCheck(name, ready); err != nil {
		return err
	}
	return mgr.AddReadyzCheck("caches", func(request *http.Request) error {
		ctx, cancel := context.WithTimeout(request.Context(), time.Second)
		defer cancel()
		if !mgr.GetCache().WaitForCacheSync(ctx) {
			return errors.New("the caches have not synced")
		}
		return nil
	})
}

func (o options) newManager(config *rest.Config, logger logr.Logger) (manager.Manager, error) {
	lease := "lathe-controller"
	if o.namespace != "" || o.watchFilter != "" {
		// Controllers that reconcile different objects each need a leader of their own.
		lease = target.Distinct(lease, o.namespace+"/"+o.watchFilter)
	}
	settings, err := o.managerOptions(logger, lease)
	if err != nil {
		return nil, err
	}
	usedByLathe, err := labels.Parse(objects.CacheLabel)
	if err != nil {
		return nil, err
	}
	settings.Cache.ByObject = map[client.Object]cache.ByObject{
		&corev1.Secret{}:         {Label: usedByLathe},
		&ipamv1.IPAddressClaim{}: {Label: usedByLathe},
		&clusterv1.Machine{}:     {Transform: machine.Slim},
	}
	if o.namespace != "" {
		settings.Cache.DefaultNamespaces = map[string]cache.Config{o.namespace: {}}
	}
	if o.webhookListen != "" {
		settings.WebhookServer, err = o.newWebhookServer(logger)
		if err != nil {
			return nil, err
		}
	}
	return undecodable.NewManager(config, settings)
}

func (o options) newWebhookServer(logger logr.Logger) (webhook.Server, error) {
	host, portText, _ := net.SplitHostPort(o.webhookListen) // A bad address has no port, which is refused below.
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 || o.webhookCertDir == "" {
		return nil, fmt.Errorf("--webhook-listen: %q must be host:port, and needs --webhook-cert-dir", o.webhookListen)
	}
	files, err := pki.Open(o.webhookCertDir, slog.New(logr.ToSlogHandler(logger)))
	if err != nil {
		return nil, fmt.Errorf("--webhook-cert-dir: %w", err)
	}
	// controller-runtime's own certificate watcher can take ten seconds to notice a rotation.
	useCurrentCertificate := func(config *tls.Config) {
		config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return files.Certificate(), nil }
	}
	return webhook.NewServer(webhook.Options{Host: host, Port: int(port), TLSOpts: []func(*tls.Config){useCurrentCertificate}}), nil
}

func (o options) addReconcilers(ctx context.Context, mgr manager.Manager, env objects.Env) error {
	if err := objects.AddIndexes(ctx, mgr.GetFieldIndexer()); err != nil {
		return err
	}
	workloads, err := nodes.New(ctx, mgr)
	if err != nil {
		return err
	}
	if o.imports {
		if err := importsource.Add(mgr, env, o.forklift); err != nil {
			return err
		}
		if err := imports.Add(ctx, mgr, env, o.forklift); err != nil {
			return err
		}
	}
	if err := secrets.Add(mgr, env); err != nil {
		return err
	}
	if err := cluster.Add(mgr, env); err != nil {
		return err
	}
	if err := machine.Add(ctx, mgr, env, workloads); err != nil {
		return err
	}
	// A stream can show a machine for a while after it was deleted, so an orphan gets several times an outage's grace.
	if err := orphans.Add(mgr, env, 4*o.timing.Grace); err != nil {
		return err
	}
	if err := template.Add(mgr, env); err != nil {
		return err
	}
	if err := remediation.Add(mgr, env); err != nil {
		return err
	}
	return plan.Add(mgr, env, workloads)
}
