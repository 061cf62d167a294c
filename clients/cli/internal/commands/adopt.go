package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cluster-api-lathe/lathe/clients/cli/internal/adopt"
)

const adoptExample = `  # See what would be done, and what stands in the way.
  lathe adopt prod -n team-a

  # Move the cluster. Once you are content, remove the old provider's objects.
  lathe adopt prod -n team-a --apply
  lathe adopt prod -n team-a --finish`

const maxAdoptTimeout = 24 * time.Hour

// adoptFlags are the flags of lathe adopt.
type adoptFlags struct {
	management          managementCluster
	namespace, site     string
	apply, finish, undo bool
	timeout             time.Duration
}

func (a *app) adoptCommand() *cobra.Command {
	var f adoptFlags
	command := &cobra.Command{
		Use:     "adopt CLUSTER [--apply | --finish | --undo]",
		Short:   "Take over a running cluster from the KubeVirt, OCI or vSphere provider",
		Example: adoptExample,
		Args:    cobra.ExactArgs(1),
		RunE:    a.runWithWorker(func(ctx context.Context, args []string) error { return a.adoptCluster(ctx, args[0], &f) }),
	}
	f.management.addFlags(command)
	flags := command.Flags()
	flags.StringVarP(&f.namespace, "namespace", "n", "", "the Cluster's `namespace` (default: the context's)")
	flags.StringVar(&f.site, "site", "", "use the workers' site of this `name` in place of the old provider's credentials")
	flags.BoolVar(&f.apply, "apply", false, "move the cluster to Lathe; without this nothing is changed")
	flags.BoolVar(&f.finish, "finish", false, "remove the old provider's objects of a cluster that has been moved")
	flags.BoolVar(&f.undo, "undo", false, "give the cluster back to the old provider")
	flags.DurationVar(&f.timeout, "timeout", 15*time.Minute, "the longest that the command may take")
	command.MarkFlagsMutuallyExclusive("apply", "finish", "undo")
	return command
}

func (f *adoptFlags) check(cluster string) error {
	switch {
	case len(validation.IsDNS1123Subdomain(cluster)) > 0 || len(cluster) > validation.LabelValueMaxLength:
		return invalid("CLUSTER: %q is not the name of a Cluster; give its namespace with -n", cluster)
	case f.namespace != "" && len(validation.IsDNS1123Label(f.namespace)) > 0:
		return invalid("--namespace: %q is not the name of a namespace", f.namespace)
	case f.site != "" && (f.finish || f.undo):
		return invalid("--site has no effect with --finish or --undo")
	case f.timeout <= 0 || f.timeout > maxAdoptTimeout:
		return invalid("--timeout: must be more than 0s, and at most 24h")
	}
	return nil
}

func (a *app) adoptCluster(ctx context.Context, cluster string, f *adoptFlags) error {
	if a.output != "table" {
		return invalid("--output: lathe adopt prints only text")
	}
	if err := f.check(cluster); err != nil {
		return err
	}
	if err := f.management.connect(); err != nil {
		return err
	}
	options := adopt.Options{
		Kubernetes:  f.management.WithWatch,
		Workers:     a.client,
		Namespace:   cmp.Or(f.namespace, f.management.namespace),
		Cluster:     cluster,
		Site:        f.site,
		Out:         a.stdout,
		FormatError: a.formatError,
	}
	run := adopt.Preview
	switch {
	case f.apply:
		run = adopt.Apply
	case f.finish:
		run = adopt.Finish
	case f.undo:
		run = adopt.Undo
	}
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	err := run(ctx, options)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return exitError{code: exitTimedOut, error: fmt.Errorf("--timeout has passed: %w", err)}
	case errors.Is(err, adopt.ErrRefused), errors.Is(err, adopt.ErrTakenOver):
		return exitError{code: exitConflict, error: err}
	case apierrors.IsNotFound(err):
		return exitError{code: exitNotFound, error: err}
	case apierrors.IsForbidden(err):
		return exitError{code: exitDenied, error: err}
	}
	if failed, ok := errors.AsType[*adopt.WorkerError](err); ok {
		return exitError{code: exitCode(failed.Cause), error: err}
	}
	return err
}
