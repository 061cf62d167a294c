// Package commands has the commands of the lathe program.
package commands

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/fieldname"
	"github.com/cluster-api-lathe/lathe/internal/safetext"
	"github.com/cluster-api-lathe/lathe/internal/version"
)

const (
	callTimeout = 2 * time.Minute
	// quickRetry is the longest delay before a silent retry. An error that asks for a longer one is shown instead.
	quickRetry = 2 * time.Second
	maxTries   = 3
)

// gettingStarted is the path through the commands that `lathe --help` shows to a new user.
const gettingStarted = `  # Find a site, and an image there. Put the site's name in place of "lab".
  lathe site list
  lathe site inventory images --site lab

  # Make a machine. If the site leaves a choice open, such as its --network, you are shown the choices.
  lathe machine create web-1 --site lab --image ubuntu-2404 --cpus 4 --memory 8Gi --wait

  # Reboot it, read its console, and see it among all machines.
  lathe machine reboot web-1 --wait
  lathe machine console web-1
  lathe machine list --all-sites

  # Delete it.
  lathe machine delete web-1 --site lab`

// app holds the streams, global flags and worker connection of one run of the program.
type app struct {
	stdin io.Reader
	// stdout and stderr escape control characters, so that no command can pass an escape sequence on to the terminal.
	// They let newlines and tabs through, so text from elsewhere that must stay on its line also needs sanitize.
	stdout, stderr io.Writer
	// terminal is standard error without the escaping. It is only for progress, which moves the cursor itself.
	terminal       io.Writer
	server, output string
	tlsDir         string
	client         *clients.Client
	// names says where the command line or its file has the fields of the request, for errors and findings.
	names fieldname.Names
	// parsed is set once the command line has been parsed. An error before that is a usage error.
	parsed bool
}

// Run is the lathe program. It returns the exit code.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: safetext.NewWriter(stdout), stderr: safetext.NewWriter(stderr), terminal: stderr}
	root := a.rootCommand()
	// With nil, cobra would read the process's own arguments.
	root.SetArgs(append([]string{}, args...))
	command, err := root.ExecuteContextC(ctx)
	if a.client != nil {
		_ = a.client.Close()
	}
	switch {
	case err == nil:
		return exitOK
	case ctx.Err() != nil:
		return exitInterrupted
	case !a.parsed:
		err = invalid("%v\nSee '%s --help'.", err, command.CommandPath())
	}
	a.printError(err)
	return exitCode(err)
}

func (a *app) rootCommand() *cobra.Command {
	root := commandGroup(
		"lathe",
		"Create and run machines on KubeVirt, Oracle Cloud and vSphere, through Lathe's workers",
		a.machineCommand(),
		a.clusterCommand(),
		a.validateCommand(),
		a.siteCommand(),
		a.certsCommand(),
		a.planCommand(),
		a.importCommand(),
		a.convertCommand(),
		a.adoptCommand(),
	)
	root.Example = gettingStarted
	root.Version = version.String()
	root.SilenceUsage = true
	root.SilenceErrors = true
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	flags.StringVar(&a.server, "server", cmp.Or(os.Getenv("LATHE_SERVER"), "127.0.0.1:7443"),
		"the worker's `address`, or several with commas; also LATHE_SERVER")
	flags.StringVar(&a.tlsDir, "tls-dir", os.Getenv("LATHE_TLS_DIR"),
		"`directory` with tls.crt, tls.key and ca.crt; also LATHE_TLS_DIR")
	flags.StringVarP(&a.output, "output", "o", "table", "`format`: table, json or yaml")
	_ = root.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	return root
}

// commandGroup returns a command that only holds subcommands. It refuses an unknown one, for which cobra would print the help
// and succeed.
func commandGroup(name, short string, commands ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{
		Use:                        name,
		Short:                      short,
		SuggestionsMinimumDistance: 2,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				return command.Help()
			}
			if near := command.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("unknown command %q; did you mean %q?", args[0], near[0])
			}
			return fmt.Errorf("unknown command %q", args[0])
		},
	}
	command.AddCommand(commands...)
	return command
}

// runWithWorker makes a cobra RunE for a command that calls a worker. It sets a.client before it calls run.
func (a *app) runWithWorker(run func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return a.runLocally(func(ctx context.Context, args []string) error {
		if err := a.connect(); err != nil {
			return err
		}
		return run(ctx, args)
	})
}

// runLocally makes a cobra RunE that checks the global flags, and does not connect to a worker.
func (a *app) runLocally(run func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if !slices.Contains(formats, a.output) {
			return fmt.Errorf("--output: %q is none of: table, json, yaml", a.output)
		}
		a.parsed = true
		return run(command.Context(), args)
	}
}

func (a *app) connect() (err error) {
	a.client, err = clients.New(
		a.server,
		clients.WithTLSDir(a.tlsDir),
		clients.WithTimeout(callTimeout),
		clients.WithMaxAttempts(1),
	)
	if err != nil {
		return invalid("--server or --tls-dir: %v", err)
	}
	return nil
}

// callWithRetry makes an RPC, and retries it a few times if the error is transient and the delay is short.
func callWithRetry[Request, Response, Option any](
	ctx context.Context, rpc func(context.Context, Request, ...Option) (Response, error), request Request,
) (Response, error) {
	for try := 1; ; try++ {
		response, err := rpc(ctx, request)
		delay, transient := retryDelay(err)
		if !transient || delay > quickRetry || try == maxTries {
			return response, err
		}
		sleep(ctx, delay, nil)
		if ctx.Err() != nil {
			return response, err
		}
	}
}

// sleep returns when the delay has passed, wake has a value, or ctx ends. wake may be nil.
func sleep(ctx context.Context, delay time.Duration, wake <-chan struct{}) {
	select {
	case <-time.After(delay):
	case <-wake:
	case <-ctx.Done():
	}
}
