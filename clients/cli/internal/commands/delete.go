package commands

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/cluster-api-lathe/lathe/clients"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// lookupTimeout bounds a read that comes before a command's real work, so that it cannot hold that up for long.
const lookupTimeout = 10 * time.Second

// deletion is the outcome of deleting one machine.
type deletion struct {
	response *lathev1.DeleteMachineResponse
	// wasAbsent is true if there was nothing to delete.
	wasAbsent bool
}

func (a *app) deleteCommand() *cobra.Command {
	in := &inputFlags{}
	w := &waitFlags{}
	command := a.namedCommand("delete", "Delete machines, with all that was made for them", in)
	command.Example = "  lathe machine delete web-1 web-2 --site lab"
	// --wait is the default, because deletion makes progress only while the call is repeated.
	w.addFlags(command, true, "the machine is gone")
	command.RunE = a.runWithWorker(func(ctx context.Context, names []string) error {
		requests, err := a.requests(ctx, in, names)
		if err != nil {
			return err
		}
		return a.deleteMachines(ctx, requests, *w)
	})
	return command
}

func (a *app) deleteMachines(ctx context.Context, requests []request, w waitFlags) error {
	progress := a.newProgress(requests, w.wait)
	done, deletions, failure := inParallel(requests, func(r request) (deletion, error) {
		return a.deleteMachine(ctx, r, progress, w)
	})
	progress.stop()
	if len(done) == 0 {
		return failure
	}
	printErr := a.showDeletions(done, deletions)
	return errors.Join(printErr, failure)
}

func (a *app) deleteMachine(ctx context.Context, r request, progress *progress, w waitFlags) (deletion, error) {
	// Delete answers "gone" both for a machine that it removed at once and for one that never was, so Get is asked first.
	// Delete is called in any case, because it also removes what a machine has left behind.
	_, err := a.lookUp(ctx, r)
	notFound := clients.Reason(err) == lathev1.ErrorReason_ERROR_REASON_MACHINE_NOT_FOUND

	response, err := callWithRetry(ctx, a.client.Machines.Delete, r.delete())
	if err != nil {
		return deletion{}, err
	}
	if notFound && response.GetGone() {
		return deletion{response: response, wasAbsent: true}, nil
	}
	if w.wait {
		response, err = a.newWaiter(r, progress, w).untilGone(ctx, response)
	}
	return deletion{response: response}, err
}

// lookUp calls Get once, within lookupTimeout.
func (a *app) lookUp(ctx context.Context, r request) (*lathev1.Machine, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	response, err := a.client.Machines.Get(ctx, r.get())
	return response.GetMachine(), err
}

func (a *app) showDeletions(requests []request, deletions []deletion) error {
	rows := [][]string{{"NAME", "STATE", "REASON", "MESSAGE"}}
	var responses []*lathev1.DeleteMachineResponse
	for i, d := range deletions {
		responses = append(responses, d.response)
		name := requests[i].GetRef().GetName()
		copies := describeCopies(d.response.GetCopies())
		switch {
		case d.wasAbsent:
			rows = append(rows, []string{name, "NOT_FOUND", "", joinNonEmpty("; ", "there was no such machine", copies)})
			if a.output != "table" {
				a.notef("%s: there was no such machine", name)
			}
		case d.response.GetGone():
			rows = append(rows, []string{name, "GONE", "", copies})
		default:
			m := d.response.GetMachine()
			rows = append(rows, []string{name, stateOf(m), m.GetReason(), m.GetMessage() + "; delete again until it is gone"})
		}
	}
	return show(a, rows, responses...)
}
