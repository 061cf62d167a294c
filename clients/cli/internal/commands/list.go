package commands

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func (a *app) selector(ctx context.Context, in *inputFlags) (*lathev1.Selector, error) {
	site, err := a.siteFor(ctx, in.ref.GetSite(), "")
	return &lathev1.Selector{Site: site, Owner: in.ref.GetOwner(), Scope: in.ref.GetScope(), Tenant: in.ref.GetTenant()}, err
}

func (a *app) listCommand() *cobra.Command {
	in := &inputFlags{}
	command := &cobra.Command{
		Use:               "list",
		Aliases:           []string{"ls"},
		Short:             "List the machines of a site",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.runWithWorker(func(ctx context.Context, _ []string) error {
			all, err := a.listMachines(ctx, in)
			if err != nil {
				return err
			}
			return show(a, machineRows(all.GetMachines()...), all)
		}),
	}
	a.addRefFlags(command, in)
	return command
}

func (a *app) listMachines(ctx context.Context, in *inputFlags) (*lathev1.ListMachinesResponse, error) {
	selector, err := a.selector(ctx, in)
	if err != nil {
		return nil, err
	}
	return a.listPages(ctx, &lathev1.ListMachinesRequest{Ref: selector})
}

func (a *app) listPages(ctx context.Context, request *lathev1.ListMachinesRequest) (*lathev1.ListMachinesResponse, error) {
	all := &lathev1.ListMachinesResponse{}
	for {
		page, err := callWithRetry(ctx, a.client.Machines.List, request)
		if err != nil {
			return nil, err
		}
		all.Machines = append(all.Machines, page.GetMachines()...)
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			return all, nil
		}
	}
}

func (a *app) watchCommand() *cobra.Command {
	in := &inputFlags{}
	command := &cobra.Command{
		Use:               "watch [NAME]",
		Short:             "Print the machines of a site, then each change, until interrupted",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeMachines(in),
		RunE: a.runWithWorker(func(ctx context.Context, names []string) error {
			selector, err := a.selector(ctx, in)
			if err != nil {
				return err
			}
			selector.Name = strings.Join(names, "")
			for event, err := range a.client.Watch(ctx, &lathev1.WatchMachinesRequest{Ref: selector}) {
				if err != nil {
					return err
				}
				if err := a.printEvent(selector.GetSite(), event); err != nil {
					return err
				}
			}
			return nil
		}),
	}
	a.addRefFlags(command, in)
	return command
}

func (a *app) printEvent(site string, event *lathev1.WatchMachinesResponse) error {
	if a.output != "table" {
		return a.printMessage(event)
	}
	var name, state, reason, message string
	m := event.GetMachine()
	health := event.GetHealth()
	switch {
	case m != nil:
		name = m.GetRef().GetName()
		state = stateOf(m)
		reason = m.GetReason()
		message = strings.TrimSpace(messageOf(m) + " " + addressOf(m))
	case event.GetRemoved() != nil:
		name = event.GetRemoved().GetName()
		state = "REMOVED"
	case health != nil:
		name = "site/" + site
		state = healthOf(health)
		reason = health.GetReason()
		message = health.GetMessage()
	default:
		return nil
	}
	line := fmt.Sprintf("%s  %-24s  %-12s  %-20s  %s", time.Now().Format(time.TimeOnly), name, state, reason, message)
	_, err := fmt.Fprintln(a.stdout, strings.TrimSpace(sanitize(line)))
	return err
}
