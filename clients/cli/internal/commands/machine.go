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
	command := group("machine", "Create, watch and delete machines",
		a.createCommand(), a.getCommand(), a.listCommand(), a.watchCommand(), a.bootstrapCommand(), a.deleteCommand(),
		a.describeCommand(), a.orphansCommand())
	command.Aliases = []string{"machines"}
	return command
}

// waiting has the flags of a command that can wait.
type waiting struct {
	wait    bool
	timeout time.Duration
}

func (w *waiting) addFlags(command *cobra.Command, byDefault bool, until string) {
	command.Flags().BoolVar(&w.wait, "wait", byDefault, "wait until "+until+", and show progress")
	command.Flags().DurationVar(&w.timeout, "timeout", 30*time.Minute, "the longest that --wait waits; 0 is for ever")
}

func (a *app) namedCommand(verb, short string, in *input) *cobra.Command {
	command := &cobra.Command{Use: verb + " [NAME...]", Short: short, ValidArgsFunction: a.completeMachines(in)}
	a.addRefFlags(command, in)
	addFileFlags(command, in)
	return command
}

func (a *app) createCommand() *cobra.Command {
	in, w := &input{}, &waiting{}
	command := a.namedCommand("create", "Create machines; without bootstrap data they are built and held", in)
	command.Example = "  lathe machine create node-1 -f spec.yaml --bootstrap user-data --wait"
	command.ValidArgsFunction = cobra.NoFileCompletions
	addBootstrapFlags(command, in)
	w.addFlags(command, false, "the machine runs or is held")
	command.RunE = a.action(func(ctx context.Context, names []string) error {
		if in.file == "" {
			return invalid("--file is required: it has the machine's spec")
		}
		return a.advanceEach(ctx, in, names, *w, func(ctx context.Context, r request) (answer, error) {
			if r.nodeJoined {
				return nil, invalid("nodeJoined belongs to bootstrap, not to create")
			}
			return call(ctx, a.client.Machines.Create, r.CreateMachineRequest)
		})
	})
	return command
}

func (a *app) bootstrapCommand() *cobra.Command {
	in, w := &input{}, &waiting{}
	command := a.namedCommand("bootstrap", "Give machines their data and start them, or confirm that they have joined", in)
	command.Example = "  lathe machine bootstrap node-1 --bootstrap user-data --wait"
	addBootstrapFlags(command, in)
	command.Flags().BoolVar(&in.nodeJoined, "node-joined", false, "confirm that the node has joined, so that its data is erased")
	w.addFlags(command, false, "bootstrap has succeeded")
	command.RunE = a.action(func(ctx context.Context, names []string) error {
		return a.advanceEach(ctx, in, names, *w, func(ctx context.Context, r request) (answer, error) {
			got, err := call(ctx, a.client.Machines.Bootstrap, r.bootstrap())
			if err == nil && r.GetBootstrap() == nil && got.GetMachine().GetBootstrap().GetState() == lathev1.BootstrapState_BOOTSTRAP_STATE_WAITING {
				return nil, invalid("the machine has no bootstrap data yet, so --bootstrap is required")
			}
			return got, err
		})
	})
	return command
}

func (a *app) getCommand() *cobra.Command {
	in := &input{}
	command := a.namedCommand("get", "Report on machines", in)
	command.RunE = a.action(func(ctx context.Context, names []string) error {
		return a.advanceEach(ctx, in, names, waiting{}, func(ctx context.Context, r request) (answer, error) {
			return call(ctx, a.client.Machines.Get, r.get())
		})
	})
	return command
}

func (a *app) deleteCommand() *cobra.Command {
	in, w := &input{}, &waiting{}
	command := a.namedCommand("delete", "Delete machines, with all that was made for them", in)
	// Deletion goes on only while someone repeats the call.
	w.addFlags(command, true, "the machine is gone")
	command.RunE = a.action(func(ctx context.Context, names []string) error {
		requests, err := a.requests(ctx, in, names)
		if err != nil {
			return err
		}
		progress := a.newProgress(requests, w.wait)
		done, answers, failure := each(requests, func(r request) (*lathev1.DeleteMachineResponse, error) {
			got, err := call(ctx, a.client.Machines.Delete, r.delete())
			if err != nil || !w.wait {
				return got, err
			}
			return a.follow(r, progress, *w).untilGone(ctx, got)
		})
		progress.stop()
		rows := [][]string{{"NAME", "STATE", "REASON", "MESSAGE"}}
		for i, got := range answers {
			row := []string{done[i].GetRef().GetName(), "GONE", "", ""}
			if m := got.GetMachine(); !got.GetGone() {
				row[1], row[2], row[3] = stateOf(m), m.GetReason(), m.GetMessage()+"; delete again until it is gone"
			}
			rows = append(rows, row)
		}
		if len(answers) == 0 {
			return failure
		}
		return errors.Join(show(a, rows, answers...), failure)
	})
	return command
}

// advanceEach makes a call about each machine, waits if asked to, and prints the last answers.
func (a *app) advanceEach(ctx context.Context, in *input, names []string, w waiting, first func(context.Context, request) (answer, error)) error {
	requests, err := a.requests(ctx, in, names)
	if err != nil {
		return err
	}
	progress := a.newProgress(requests, w.wait)
	_, answers, failure := each(requests, func(r request) (answer, error) {
		got, err := first(ctx, r)
		if err != nil || !w.wait {
			return got, err
		}
		return a.follow(r, progress, w).untilSettled(ctx, got)
	})
	progress.stop()
	if len(answers) == 0 {
		return failure
	}
	machines := make([]*lathev1.Machine, len(answers))
	for i, got := range answers {
		machines[i] = got.GetMachine()
	}
	return errors.Join(show(a, machineRows(machines...), answers...), failure)
}

// each works on the requests side by side. It returns those that succeeded with their answers, in order.
func each[Answer any](requests []request, work func(request) (Answer, error)) (done []request, answers []Answer, failure error) {
	all, errs := make([]Answer, len(requests)), make([]error, len(requests))
	var working sync.WaitGroup
	for i, r := range requests {
		working.Go(func() { all[i], errs[i] = work(r) })
	}
	working.Wait()
	for i, r := range requests {
		if errs[i] == nil {
			done, answers = append(done, r), append(answers, all[i])
		} else if len(requests) > 1 {
			errs[i] = namedError{r.GetRef().GetName(), errs[i]}
		}
	}
	return done, answers, errors.Join(errs...)
}

func (r request) get() *lathev1.GetMachineRequest {
	return &lathev1.GetMachineRequest{Ref: r.GetRef(), InlineSite: r.GetInlineSite(), Handle: r.GetHandle()}
}

func (r request) bootstrap() *lathev1.BootstrapMachineRequest {
	return &lathev1.BootstrapMachineRequest{
		Ref: r.GetRef(), InlineSite: r.GetInlineSite(), Handle: r.GetHandle(), Bootstrap: r.GetBootstrap(), NodeJoined: r.nodeJoined,
	}
}

func (r request) delete() *lathev1.DeleteMachineRequest {
	return &lathev1.DeleteMachineRequest{Ref: r.GetRef(), InlineSite: r.GetInlineSite(), Handle: r.GetHandle(), NotAfter: r.GetNotAfter()}
}
