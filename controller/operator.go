package controller

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/cluster-api-lathe/lathe/controller/internal/operator"
)

// operatorCommand is `lathe-controller operator`, which runs in a Deployment of its own, with rights of its own.
func operatorCommand(ctx context.Context, shared *sharedFlags) *cobra.Command {
	var (
		o      operator.Options
		issuer string
	)
	command := &cobra.Command{
		Use:   "operator",
		Short: "Issue and rotate an installation's certificates, and repair its objects",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if issuer != "operator" && issuer != "cert-manager" {
				return fmt.Errorf("--certificates: %q is none of: operator, cert-manager", issuer)
			}
			o.CertManager = issuer == "cert-manager"
			return runOperator(ctx, shared, o)
		},
	}
	const day = 24 * time.Hour
	flags := command.Flags()
	flags.StringVar(&o.Namespace, "namespace", "lathe-system", "the `namespace` that Lathe is installed in")
	flags.BoolVar(&o.Repair, "repair", true, "keep Lathe's Services, accounts, roles and webhooks as shipped")
	flags.StringVar(&issuer, "certificates", "operator", "`who` issues certificates: operator or cert-manager")
	flags.StringSliceVar(&o.WorkerServices, "worker-services", []string{"lathe-workers"}, "the `Services` that the workers' certificate is for")
	flags.DurationVar(&o.CA.Lifetime, "ca-lifetime", 90*day, "how long a CA is valid")
	flags.DurationVar(&o.CA.RenewBefore, "ca-renew-before", 30*day, "how long before a CA expires its rotation starts")
	flags.DurationVar(&o.Leaf.Lifetime, "leaf-lifetime", 14*day, "how long the other certificates are valid")
	flags.DurationVar(&o.Leaf.RenewBefore, "leaf-renew-before", 7*day, "how long before they expire they are renewed")
	flags.DurationVar(&o.Propagation, "propagation", 10*time.Minute, "how long a changed Secret or ConfigMap may take to reach every pod")
	flags.DurationVar(&o.Overlap, "ca-overlap", day, "how long an old CA is trusted once the new one signs")
	return command
}

func runOperator(ctx context.Context, shared *sharedFlags, o operator.Options) error {
	if err := o.Check(); err != nil {
		return err
	}
	config, logger, err := shared.connect()
	if err != nil {
		return err
	}
	settings, err := shared.managerOptions(logger, "lathe-operator")
	if err != nil {
		return err
	}
	o.LimitCache(&settings.Cache)
	mgr, err := manager.New(config, settings)
	if err != nil {
		return err
	}
	if err := operator.Add(mgr, o); err != nil {
		return err
	}
	if err := addHealthChecks(mgr, "ping", healthz.Ping); err != nil {
		return err
	}
	return mgr.Start(ctx)
}
