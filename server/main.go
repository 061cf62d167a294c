package server

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/cluster-api-lathe/lathe/internal/telemetry"
	"github.com/cluster-api-lathe/lathe/internal/version"
)

// Main is the lathe-server program. It serves until ctx ends, and returns the exit code.
func Main(ctx context.Context, args []string) int {
	var (
		options   Options
		logs      telemetry.LogFlags
		drainTime time.Duration
	)
	command := &cobra.Command{
		Use:           "lathe-server",
		Short:         "A stateless gRPC worker that creates, bootstraps and deletes machines",
		Version:       version.String(),
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(*cobra.Command, []string) (err error) {
			options.Logger, err = logs.Logger(os.Stderr)
			if err != nil {
				return err
			}
			return run(ctx, options, drainTime)
		},
	}
	flags := command.Flags()
	flags.StringVar(&options.Config, "config", "", "`file` of sites, reloaded on change (default: one site from the GOVC_* variables)")
	flags.StringVar(&options.Listen, "listen", defaultListen, "gRPC `address`, on loopback unless --tls-dir is given")
	flags.BoolVar(&options.ConfigOptional, "config-optional", false, "start without sites if the --config file does not exist yet")
	flags.StringVar(&options.TLSDir, "tls-dir", "", "`directory` with tls.crt, tls.key and the clients' ca.crt, reloaded on change")
	flags.StringSliceVar(&options.Adopters, "adopters", nil, "`names` of clients that may do anything; * matches any text")
	flags.StringSliceVar(&options.Writers, "writers", nil, "`names` of clients that may do anything but adopt and release machines")
	flags.StringSliceVar(&options.Readers, "readers", nil, "`names` of clients that may read anything")
	flags.StringVar(&options.MetricsListen, "metrics-listen", "", "`address` for Prometheus metrics at /metrics, and /healthz (default: none)")
	flags.StringSliceVar(&options.Backends, "backends", nil, "serve only the sites of these `backends` (default: all)")
	flags.DurationVar(&drainTime, "drain-time", 20*time.Second, "how long calls in flight may take at shutdown")
	logs.Register(flags)

	// With nil, cobra would read the process's own arguments.
	command.SetArgs(append([]string{}, args...))
	if err := command.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "lathe-server:", err)
		return 1
	}
	return 0
}

func run(ctx context.Context, options Options, drainTime time.Duration) error {
	flushTraces, err := telemetry.StartTracing(ctx, "lathe-server", options.Logger)
	if err != nil {
		return err
	}
	defer flushTraces()

	s, err := Start(options)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case err = <-s.failed:
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTime)
	defer cancel()
	s.Stop(drain)
	return err
}
