package commands

import (
	"context"
	"errors"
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
	var (
		in       inputFlags
		allSites bool
		timeout  time.Duration
	)
	command := &cobra.Command{
		Use:               "list",
		Aliases:           []string{"ls"},
		Short:             "List the machines of a site, or of all sites",
		Example:           "  lathe machine list --site lab\n  lathe machine list --all-sites\n  lathe machine list --all-sites --tenant team-a -o json",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.runWithWorker(func(ctx context.Context, _ []string) error {
			if allSites {
				return a.listFleet(ctx, &in.ref, timeout)
			}
			selector, err := a.selector(ctx, &in)
			if exitCode(err) == exitInvalid {
				return invalid("%v; or use --all-sites", err)
			}
			if err != nil {
				return err
			}
			all, err := a.listPages(ctx, &lathev1.ListMachinesRequest{Ref: selector})
			if err != nil {
				return err
			}
			return show(a, machineRows(all.GetMachines()...), all)
		}),
	}
	a.addRefFlags(command, &in)
	command.Flags().BoolVarP(&allSites, "all-sites", "A", false, "list every site and the scopes that it names, with owner, cluster and size")
	command.Flags().DurationVar(&timeout, "timeout", siteTimeout, "with --all-sites: the longest that a site may take to answer")
	return command
}

// listFleet prints the machines of all sites that answer, and returns the others' errors.
func (a *app) listFleet(ctx context.Context, filter *lathev1.Ref, timeout time.Duration) error {
	if filter.GetSite() != "" || filter.GetScope() != "" {
		return invalid("--all-sites cannot be used with --site or --scope")
	}
	answers, err := a.readFleet(ctx, filter, timeout)
	if err != nil {
		return err
	}
	all := &lathev1.ListMachinesResponse{Machines: answers.machines()}
	rows := [][]string{{"SITE", "NAME", "STATE", "ADDRESS", "TENANT", "OWNER", "CLUSTER", "SIZE", "AGE", "SCOPE"}}
	for _, m := range all.GetMachines() {
		ref := m.GetRef()
		size := describeSize(m.GetSize().GetCpus(), m.GetSize().GetMemoryMib())
		rows = append(rows, []string{
			ref.GetSite(), ref.GetName(), stateOf(m), addressOf(m), ref.GetTenant(), ref.GetOwner(), m.GetCluster(), size, ageOf(m), ref.GetScope(),
		})
	}
	printErr := show(a, rows, all)
	return errors.Join(printErr, answers.err())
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
		Example:           "  lathe machine watch --site lab\n  lathe machine watch web-1 --site lab -o json",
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
