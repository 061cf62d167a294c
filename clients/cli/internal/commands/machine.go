package commands

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/spf13/cobra"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// The API's states, under shorter names.
const (
	running   = lathev1.MachineState_MACHINE_STATE_RUNNING
	succeeded = lathev1.BootstrapState_BOOTSTRAP_STATE_SUCCEEDED
)

func (a *app) machineCommand() *cobra.Command {
	command := commandGroup("machine", "Create, adopt, list, stop, start, reboot and delete machines, and read their consoles",
		a.createCommand(), a.getCommand(), a.listCommand(), a.watchCommand(), a.bootstrapCommand(), a.deleteCommand(),
		a.stopCommand(), a.startCommand(), a.rebootCommand(), a.consoleCommand(), a.describeCommand(), a.orphansCommand(),
		a.adoptMachineCommand(), a.releaseCommand())
	command.Example = `  lathe machine create web-1 --site lab --image ubuntu-2404 --cpus 4 --memory 8Gi --wait
  lathe machine reboot web-1 --wait
  lathe machine console web-1
  lathe machine list --all-sites`
	command.Aliases = []string{"machines"}
	return command
}

// waitFlags holds --wait and --timeout.
type waitFlags struct {
	wait    bool
	timeout time.Duration
}

func (w *waitFlags) addFlags(command *cobra.Command, byDefault bool, until string) {
	command.Flags().BoolVar(&w.wait, "wait", byDefault, "wait until "+until+", and show progress")
	command.Flags().DurationVar(&w.timeout, "timeout", 30*time.Minute, "the longest that --wait waits; 0 is for ever")
}

// namedCommand returns a command that takes machines' names as its arguments.
func (a *app) namedCommand(verb, short string, in *inputFlags) *cobra.Command {
	command := &cobra.Command{Use: verb + " [NAME...]", Short: short, ValidArgsFunction: a.completeMachines(in)}
	a.addRefFlags(command, in)
	addFileFlags(command, in)
	return command
}

func (a *app) bootstrapCommand() *cobra.Command {
	in := &inputFlags{}
	w := &waitFlags{}
	command := a.namedCommand("bootstrap", "Give machines their data and start them, or confirm that they have joined", in)
	command.Example = "  lathe machine bootstrap node-1 --bootstrap user-data --wait"
	addBootstrapFlags(command, in)
	command.Flags().BoolVar(&in.nodeJoined, "node-joined", false, "confirm that the node has joined, so that its data is erased")
	w.addFlags(command, false, "bootstrap has succeeded")
	command.RunE = a.runWithWorker(func(ctx context.Context, names []string) error {
		requests, err := a.requests(ctx, in, names)
		if err != nil {
			return err
		}
		return a.callForEach(ctx, requests, *w, func(ctx context.Context, r request) (machineResponse, error) {
			got, err := callWithRetry(ctx, a.client.Machines.Bootstrap, r.bootstrap())
			needsData := got.GetMachine().GetBootstrap().GetState() == lathev1.BootstrapState_BOOTSTRAP_STATE_WAITING
			if err == nil && needsData && r.GetBootstrap() == nil {
				return nil, invalid("the machine has no bootstrap data yet, so --bootstrap is required")
			}
			return got, err
		})
	})
	return command
}

func (a *app) getCommand() *cobra.Command {
	in := &inputFlags{}
	command := a.namedCommand("get", "Report on machines", in)
	command.Example = "  lathe machine get web-1 web-2\n  lathe machine get web-1 --site lab -o yaml"
	command.RunE = a.runWithWorker(func(ctx context.Context, names []string) error {
		requests, err := a.existingRequests(ctx, in, names)
		if err != nil {
			return err
		}
		return a.callForEach(ctx, requests, waitFlags{}, func(ctx context.Context, r request) (machineResponse, error) {
			return callWithRetry(ctx, a.client.Machines.Get, r.get())
		})
	})
	return command
}

// callForEach calls first for each machine, waits for the machines if --wait is set, and prints the last responses.
func (a *app) callForEach(
	ctx context.Context,
	requests []request,
	w waitFlags,
	first func(context.Context, request) (machineResponse, error),
) error {
	progress := a.newProgress(requests, w.wait)
	_, responses, failure := inParallel(requests, func(r request) (machineResponse, error) {
		got, err := first(ctx, r)
		if err != nil || !w.wait {
			return got, err
		}
		return a.newWaiter(r, progress, w).untilDone(ctx, got)
	})
	progress.stop()
	if len(responses) == 0 {
		return failure
	}
	machines := make([]*lathev1.Machine, len(responses))
	for i, got := range responses {
		machines[i] = got.GetMachine()
	}
	printErr := show(a, machineRows(machines...), responses...)
	return errors.Join(printErr, failure)
}

// inParallel runs work for all requests concurrently. It returns the requests that succeeded and their responses, in the
// original order, and the others' errors joined.
func inParallel[Response any](
	requests []request,
	work func(request) (Response, error),
) (done []request, responses []Response, failure error) {
	all := make([]Response, len(requests))
	errs := make([]error, len(requests))
	var working sync.WaitGroup
	for i, r := range requests {
		working.Go(func() { all[i], errs[i] = work(r) })
	}
	working.Wait()
	for i, r := range requests {
		if errs[i] == nil {
			done = append(done, r)
			responses = append(responses, all[i])
		} else if len(requests) > 1 {
			errs[i] = namedError{name: r.GetRef().GetName(), error: errs[i]}
		}
	}
	return done, responses, errors.Join(errs...)
}

func (r request) get() *lathev1.GetMachineRequest {
	return &lathev1.GetMachineRequest{Ref: r.GetRef(), InlineSite: r.GetInlineSite(), Handle: r.GetHandle()}
}

func (r request) bootstrap() *lathev1.BootstrapMachineRequest {
	return &lathev1.BootstrapMachineRequest{
		Ref:        r.GetRef(),
		InlineSite: r.GetInlineSite(),
		Handle:     r.GetHandle(),
		Bootstrap:  r.GetBootstrap(),
		NodeJoined: r.nodeJoined,
	}
}

func (r request) delete() *lathev1.DeleteMachineRequest {
	return &lathev1.DeleteMachineRequest{
		Ref:        r.GetRef(),
		InlineSite: r.GetInlineSite(),
		Handle:     r.GetHandle(),
		NotAfter:   r.GetNotAfter(),
	}
}
