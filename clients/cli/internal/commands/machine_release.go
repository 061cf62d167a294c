package commands

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func (a *app) releaseCommand() *cobra.Command {
	in := &inputFlags{}
	command := a.namedCommand("release", "Stop managing machines, and leave them running", in)
	command.Long = "Take Lathe's marks off machines, whether it made or adopted them, and leave them as they are. Lathe never changes or\n" +
		"deletes them after that. For a cluster that 'lathe adopt' has moved, use 'lathe adopt --undo'."
	command.Example = "  lathe machine release web-1 web-2 --site lab"
	command.RunE = a.runWithWorker(func(ctx context.Context, names []string) error {
		requests, err := a.requests(ctx, in, names)
		if err != nil {
			return err
		}
		done, responses, failure := inParallel(requests, func(r request) (*lathev1.ReleaseMachineResponse, error) {
			return a.releaseMachine(ctx, r)
		})
		if len(done) == 0 {
			return failure
		}
		rows := [][]string{{"NAME", "STATE", "PROVIDER ID"}}
		for i, response := range responses {
			state := "RELEASED"
			if response.GetProviderId() == "" {
				state = "NOT_MANAGED"
			}
			rows = append(rows, []string{done[i].GetRef().GetName(), state, response.GetProviderId()})
		}
		printErr := show(a, rows, responses...)
		return errors.Join(printErr, failure)
	})
	return command
}

func (a *app) releaseMachine(ctx context.Context, r request) (*lathev1.ReleaseMachineResponse, error) {
	// The lookup is only for the warning, so Release is called even if it fails.
	before, _ := a.lookUp(ctx, r)
	response, err := callWithRetry(ctx, a.client.Machines.Release,
		&lathev1.ReleaseMachineRequest{Ref: r.GetRef(), InlineSite: r.GetInlineSite(), Handle: r.GetHandle()})
	if err == nil && isManagedByClusterAPI(before) {
		a.notef("%s: if it has a LatheMachine, that now shows MarksRemoved; adopt the machine again, or annotate the "+
			"LatheMachine with %s=true and delete its Machine", r.GetRef().GetName(), infrav1.AbandonAnnotation)
	}
	return response, err
}
