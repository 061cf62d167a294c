package testbed

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cluster-api-lathe/lathe/internal/safetext"
	"github.com/cluster-api-lathe/lathe/internal/sim/containers"
	"github.com/cluster-api-lathe/lathe/internal/telemetry"
	"github.com/cluster-api-lathe/lathe/internal/version"
)

// Main is the lathe-sandbox program. It runs until ctx ends, and returns the exit code.
func Main(ctx context.Context, args []string) int {
	var (
		options Options
		logs    telemetry.LogFlags
		code    int
		// auditHasLevel makes --log-level apply to the audit lines too, which a worker logs at any level.
		auditHasLevel bool
	)
	// withSandbox starts a sandbox, runs work, and stops it. With --guests, the program first runs itself again in isolation.
	withSandbox := func(work func(context.Context, *Sandbox) error) (err error) {
		options.Logger, err = logs.Logger(os.Stderr)
		if err != nil {
			return err
		}
		if auditHasLevel {
			options.Logger = slog.New(levelFilter{options.Logger.Handler()})
		}
		if options.BootTime < 0 {
			return errors.New("--boot-time must not be negative")
		}
		if options.Guests && !options.Kubernetes {
			return errors.New("--guests needs --kubernetes")
		}
		if options.Guests && !containers.IsIsolated() {
			code, err = Isolate(ctx, args)
			return err
		}
		s, err := Start(ctx, options)
		if err != nil {
			return err
		}
		defer s.Stop()
		if options.Guests {
			if err := s.forwardPorts(options); err != nil {
				return err
			}
		}
		return work(ctx, s)
	}
	root := &cobra.Command{
		Use:           "lathe-sandbox",
		Short:         "Run a real Lathe worker against simulated platforms",
		Version:       version.String(),
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE:          func(*cobra.Command, []string) error { return withSandbox(serve) },
	}
	root.AddCommand(&cobra.Command{
		Use:   "demo",
		Short: "Take a few machines through their whole life, then exit",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			setQuietDefaults(command)
			auditHasLevel = true
			return withSandbox(demo)
		},
	})
	root.AddCommand(&cobra.Command{
		Use:   "cluster",
		Short: "Build a Kubernetes cluster on real guests, and keep it until Ctrl-C",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			setQuietDefaults(command)
			options.Kubernetes = true
			options.Guests = true
			began := time.Now()
			if containers.IsIsolated() {
				restore, err := LogToFile()
				if err != nil {
					return err
				}
				defer restore()
			}
			return withSandbox(func(ctx context.Context, s *Sandbox) error { return buildCluster(ctx, s, began) })
		},
	})
	flags := root.PersistentFlags()
	flags.StringVar(&options.Listen, "listen", "127.0.0.1:7443", "the worker's `address`, on loopback")
	flags.StringVar(&options.MetricsListen, "metrics-listen", "", "`address` for the worker's metrics (default: none)")
	flags.StringVar(&options.Dir, "dir", "", "`directory` for lathe.yaml, which other workers can use (default: a temporary one)")
	flags.DurationVar(&options.BootTime, "boot-time", time.Second, "how long a simulated guest takes to get its address")
	flags.BoolVar(&options.Kubernetes, "kubernetes", false,
		"add a real etcd and kube-apiserver, site kubevirt, Cluster API and the controller")
	flags.BoolVar(&options.Guests, "guests", false, "run a real Linux guest for each machine; needs --kubernetes, Linux and root")
	logs.Register(flags)

	root.SetArgs(append([]string{}, args...))
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "lathe-sandbox:", safetext.Escape(err.Error()))
		return 1
	}
	return code
}

// setQuietDefaults changes two defaults for a command that prints its own progress: a free port, so that it can run beside
// another sandbox, and a quieter log.
func setQuietDefaults(command *cobra.Command) {
	for name, value := range map[string]string{"listen": "127.0.0.1:0", "log-level": "warn"} {
		if !command.Flags().Changed(name) {
			_ = command.Flags().Set(name, value) // Both flags exist, and take any text.
		}
	}
}

const thingsToTry = `
In another terminal, in the checkout:

  export KUBECONFIG=%q LATHE_SERVER=%s PATH="$PATH:$PWD/bin:"%q
  kubectl apply -f deploy/examples/mixed.yaml
  kubectl get lathemachines --watch
  lathe machine describe default/mixed-control-plane
  kubectl scale machinedeployment mixed-vsphere --replicas 5
  kubectl delete cluster mixed
  kubectl apply -f deploy/examples/import.yaml
  lathe import status legacy --wait
  kubectl get virtualmachine legacy-app

`

const thingsToTryWithGuests = `
In another terminal:

  export KUBECONFIG=%[1]q LATHE_SERVER=%[2]s PATH="$PATH:"%[3]q
  kubectl apply -f %[4]q
  kubectl get machines --watch
  kubectl --kubeconfig %[5]q get nodes

`

// serve prints how to use the sandbox, and waits until ctx ends.
func serve(ctx context.Context, s *Sandbox) error {
	sites := slices.Sorted(maps.Keys(s.sites))
	fmt.Printf("worker: %s\nsites: %s\nconfig: %s\n", s.Worker.Addr(), strings.Join(sites, ", "), s.Config)
	if s.Kubeconfig != "" {
		fmt.Println("kubeconfig:", s.Kubeconfig)
	}
	if s.Guests != nil {
		fmt.Println("boot logs:", s.Guests.LogDir())
		fmt.Printf(thingsToTryWithGuests, s.Kubeconfig, s.Worker.Addr(), filepath.Dir(s.Kubectl()),
			filepath.Join(s.dir, planFile), filepath.Join(s.dir, kubeconfigFile(demoCluster)))
	} else if s.Kubeconfig != "" {
		fmt.Printf(thingsToTry, s.Kubeconfig, s.Worker.Addr(), filepath.Join(s.Management.Tools, "kubernetes"))
	}
	fmt.Println("sandbox ready")
	<-ctx.Done()
	return nil
}
