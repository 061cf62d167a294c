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
	command := commandGroup("machine", "Create, watch and delete machines",
		a.createCommand(), a.getCommand(), a.listCommand(), a.watchCommand(), a.bootstrapCommand(), a.deleteCommand(),
		a.describeCommand(), a.orphansCommand())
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

func (a *app) createCommand() *cobra.Command {
	in := &inputFlags{}
	w := &waitFlags{}
	command := a.namedCommand("create", "Create machines; without bootstrap data they are built and held", in)
	command.Example = "  lathe machine create node-1 -f spec.yaml --bootstrap user-data --wait"
	command.ValidArgsFunction = cobra.NoFileCompletions
	addBootstrapFlags(command, in)
	w.addFlags(command, false, "the machine runs or is held")
	command.RunE = a.runWithWorker(func(ctx context.Context, names []string) error {
		if in.file == "" {
			return invalid("--file is required: it has the machine's spec")
		}
		return a.callForEach(ctx, in, names, *w, func(ctx context.Context, r request) (machineResponse, error) {
			if r.nodeJoined {
				return nil, invalid("nodeJoined belongs to bootstrap, not to create")
			}
			return callWithRetry(ctx, a.client.Machines.Create, r.CreateMachineRequest)
		})
	})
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
		return a.callForEach(ctx, in, names, *w, func(ctx context.Context, r request) (machineResponse, error) {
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
	command.RunE = a.runWithWorker(func(ctx context.Context, names []string) error {
		return a.callForEach(ctx, in, names, waitFlags{}, func(ctx context.Context, r request) (machineResponse, error) {
			return callWithRetry(ctx, a.client.Machines.Get, r.get())
		})
	})
	return command
}

func (a *app) deleteCommand() *cobra.Command {
	in := &inputFlags{}
	w := &waitFlags{}
	command := a.namedCommand("delete", "Delete machines, with all that was made for them", in)
	// --wait is the default, because deletion makes progress only while the call is repeated.
	w.addFlags(command, true, "the machine is gone")
	command.RunE = a.runWithWorker(func(ctx context.Context, names []string) error {
		requests, err := a.requests(ctx, in, names)
		if err != nil {
			return err
		}
		progress := a.newProgress(requests, w.wait)
		done, responses, failure := inParallel(requests, func(r request) (*lathev1.DeleteMachineResponse, error) {
			got, err := callWithRetry(ctx, a.client.Machines.Delete, r.delete())
			if err != nil || !w.wait {
				return got, err
			}
			return a.newWaiter(r, progress, *w).untilGone(ctx, got)
		})
		progress.stop()
		rows := [][]string{{"NAME", "STATE", "REASON", "MESSAGE"}}
		for i, got := range responses {
			name := done[i].GetRef().GetName()
			if got.GetGone() {
				rows = append(rows, []string{name, "GONE", "", describeCopies(got.GetCopies())})
				continue
			}
			m := got.GetMachine()
			rows = append(rows, []string{name, stateOf(m), m.GetReason(), m.GetMessage() + "; delete again until it is gone"})
		}
		if len(responses) == 0 {
			return failure
		}
		printErr := show(a, rows, responses...)
		return errors.Join(printErr, failure)
	})
	return command
}

// callForEach calls first for each named machine, waits for the machines if --wait is set, and prints the last responses.
func (a *app) callForEach(
	ctx context.Context,
	in *inputFlags,
	names []string,
	w waitFlags,
	first func(context.Context, request) (machineResponse, error),
) error {
	requests, err := a.requests(ctx, in, names)
	if err != nil {
		return err
	}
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
