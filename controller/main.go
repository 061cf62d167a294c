// Package controller is Lathe's Cluster API provider: it calls workers, and turns their answers into conditions.
package controller

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/cluster-api-lathe/lathe/controller/internal/forklift"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	"github.com/cluster-api-lathe/lathe/internal/telemetry"
	"github.com/cluster-api-lathe/lathe/internal/version"
)

// sharedFlags has the flags that the controller and the operator share.
type sharedFlags struct {
	kubeconfig                  string
	metricsListen, healthListen string
	leaderElect                 bool
	leaseNamespace              string
	logs                        telemetry.LogFlags
}

// options are the controller's flags.
type options struct {
	*sharedFlags
	namespace, watchFilter        string
	webhookListen, webhookCertDir string
	pools                         poolFlags
	timing                        sites.Timing
	imports                       bool
	forklift                      forklift.Settings
}

// Main is the lathe-controller program. It runs until ctx ends, and returns the exit code.
func Main(ctx context.Context, args []string) int {
	o := options{sharedFlags: &sharedFlags{}}
	command := &cobra.Command{
		Use: "lathe-controller", Short: "Lathe's Cluster API infrastructure provider",
		Version: version.String(), Args: cobra.NoArgs, SilenceUsage: true, SilenceErrors: true,
		RunE: func(*cobra.Command, []string) error { return o.run(ctx) },
	}
	o.register(command.PersistentFlags())
	flags := command.Flags()
	flags.StringVar(&o.namespace, "namespace", "", "reconcile only this `namespace` (default: all)")
	flags.StringVar(&o.watchFilter, "watch-filter", "", "reconcile only objects whose cluster.x-k8s.io/watch-filter label has this `value`")
	flags.StringVar(&o.webhookListen, "webhook-listen", "", "`address` for the webhooks (default: none)")
	flags.StringVar(&o.webhookCertDir, "webhook-cert-dir", "", "`directory` with the webhooks' tls.crt, tls.key and ca.crt")
	flags.DurationVar(&o.timing.Grace, "outage-grace", 15*time.Second, "how long a worker or site may be away before its objects turn Unknown")
	flags.DurationVar(&o.timing.CallTimeout, "call-timeout", time.Minute, "how long a call may take, and so how long an unanswered Create holds a deletion up")
	flags.BoolVar(&o.imports, "imports", true, "reconcile LatheImportSources and LatheImports")
	flags.StringVar(&o.forklift.VDDKImage, "vddk-image", "", "the `image` with VMware's VDDK, for Forklift (default: none, so no warm imports)")
	flags.StringSliceVar(&o.forklift.Addresses, "import-addresses", nil, "the host `names` and ranges that a source may name (default: all but loopback and link-local)")
	flags.StringVar(&o.forklift.InventoryURL, "inventory-url", "https://forklift-inventory.konveyor-forklift.svc:8443", "the `URL` of Forklift's inventory service")
	flags.StringVar(&o.forklift.CAFile, "inventory-ca-file", "", "`file` with the CA of that service (default: the system's roots)")
	flags.StringVar(&o.forklift.TokenFile, "inventory-token-file", "/var/run/secrets/kubernetes.io/serviceaccount/token", "`file` with the token to show that service")
	flags.DurationVar(&o.forklift.Recheck, "inventory-recheck", 5*time.Minute, "how often a source's VMs are listed")
	o.pools.register(flags)
	command.AddCommand(operatorCommand(ctx, o.sharedFlags))

	// With nil, cobra would read the process's own arguments.
	command.SetArgs(append([]string{}, args...))
	if err := command.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "lathe-controller:", err)
		return 1
	}
	return 0
}

func (c *sharedFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&c.kubeconfig, "kubeconfig", "", "the management cluster's `file` (default: KUBECONFIG, ~/.kube/config, or the pod's own)")
	flags.StringVar(&c.metricsListen, "metrics-listen", "", "`address` for Prometheus metrics at /metrics (default: none)")
	flags.StringVar(&c.healthListen, "health-listen", "", "`address` for /healthz and /readyz (default: none)")
	flags.BoolVar(&c.leaderElect, "leader-elect", false, "act only while holding a Lease, so that replicas can stand by")
	flags.StringVar(&c.leaseNamespace, "leader-elect-namespace", "", "the Lease's `namespace` (default: the pod's own)")
	c.logs.Register(flags)
}

// connect sets the logs up, and reads how to reach the API server.
func (c *sharedFlags) connect() (*rest.Config, logr.Logger, error) {
	logger, err := c.logs.Logger(os.Stderr)
	if err != nil {
		return nil, logr.Logger{}, err
	}
	sink := logr.FromSlogHandler(logger.Handler())
	log.SetLogger(sink)
	klog.SetLogger(sink)

	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, sink, fmt.Errorf("--kubeconfig: %w", err)
	}
	// The API server's priority and fairness does the limiting.
	config.QPS, config.UserAgent = -1, "lathe-controller/"+version.String()
	return config, sink, nil
}
