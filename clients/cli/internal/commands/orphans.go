package commands

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func (a *app) orphansCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "orphans",
		Short: "List the machines that have Lathe's marks and no LatheMachine, and adopt or delete them",
		Long: "List the machines that have Lathe's marks and no LatheMachine in this management cluster, as after a restore from\n" +
			"a backup. They may also be another's, or made by hand. It looks in each of the worker's sites with the scopes that it\n" +
			"names, and in each site and scope that an object uses. For a machine that a controller made, it also prints the\n" +
			"commands that adopt and delete it, on standard error.",
		Example:           "  lathe machine orphans\n  lathe machine orphans --site lab --scope old-vms",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	s := a.newOrphanSearch(command)
	command.RunE = a.runWithWorker(func(ctx context.Context, _ []string) error { return s.list(ctx, command) })
	command.AddCommand(a.adoptOrphanCommand(), a.deleteOrphanCommand())
	return command
}

func (s *orphanSearch) list(ctx context.Context, command *cobra.Command) error {
	orphans, err := s.findAll(ctx)
	if err != nil {
		return err
	}
	response := &lathev1.ListMachinesResponse{}
	rows := [][]string{{"SITE", "SCOPE", "TENANT", "OWNER", "NAME", "STATE", "AGE"}}
	for _, m := range orphans {
		ref := m.vm.GetRef()
		response.Machines = append(response.Machines, m.vm)
		rows = append(rows, []string{ref.GetSite(), ref.GetScope(), ref.GetTenant(), ref.GetOwner(), ref.GetName(), stateOf(m.vm), ageOf(m.vm)})
	}
	printErr := show(s.app, rows, response)
	s.advise(orphans, command)
	return errors.Join(printErr, errors.Join(s.failures...))
}

// advise prints the commands for each orphan that a controller made. The others were never a LatheMachine's.
func (s *orphanSearch) advise(orphans []*listedMachine, command *cobra.Command) {
	toWorkers := givenFlags(command, "server", "tls-dir")
	toBoth := slices.Concat(toWorkers, givenFlags(command, "kubeconfig", "context"))
	lostClusters := map[string]bool{}
	for _, m := range orphans {
		ref := m.vm.GetRef()
		if ref.GetTenant() == "" || !controllerOwner.MatchString(ref.GetOwner()) {
			continue
		}
		clusterID := ref.GetTenant() + " " + ref.GetOwner()
		if s.objects.ClusterOf(m.vm) == nil && !lostClusters[clusterID] {
			lostClusters[clusterID] = true
			s.adviseOnLostCluster(m, toWorkers)
		}
		arguments := slices.Concat([]string{m.name()}, m.siteFlags(), toBoth)
		if obstacle := whyNotAdoptable(m.vm); obstacle != "" {
			s.notef("%s cannot be adopted, since %s. To delete it, run:", m.name(), obstacle)
		} else {
			s.notef("%s: to adopt it or to delete it, run one of:", m.name())
			s.noteCommand(append([]string{"lathe", "machine", "orphans", "adopt"}, arguments...))
		}
		s.noteCommand(append([]string{"lathe", "machine", "orphans", "delete"}, arguments...))
	}
}

// adviseOnLostCluster is for a machine whose Cluster is not here.
func (s *orphanSearch) adviseOnLostCluster(m *listedMachine, toWorkers []string) {
	ref := m.vm.GetRef()
	s.notef("no Cluster in namespace %s has the owner %s. If it is another management cluster's, leave its machines alone.",
		ref.GetTenant(), ref.GetOwner())
	s.notef("to adopt them, first create Cluster %s again, with spec.paused: true", clusterNameOf(m.vm))
	// lathe cluster delete has no flags for a site from a Secret.
	if m.vm.GetCluster() == "" || m.target.Inline != nil {
		return
	}
	s.notef("if you delete them all instead, then delete the cluster's endpoint and network with:")
	remove := []string{"lathe", "cluster", "delete", "--tenant=" + ref.GetTenant(), "--owner=" + ref.GetOwner()}
	s.noteCommand(slices.Concat(remove, m.siteFlags(), toWorkers, []string{"--", m.vm.GetCluster()}))
}

// siteFlags select the machine's site and scope.
func (m *listedMachine) siteFlags() []string {
	flags := []string{"--site=" + m.vm.GetRef().GetSite()}
	if m.scope() != "" {
		flags = append(flags, "--scope="+m.scope())
	}
	return flags
}

// givenFlags returns those of the named flags that the command line has, with their values.
func givenFlags(command *cobra.Command, names ...string) (words []string) {
	for _, name := range names {
		if flag := command.Flag(name); flag.Changed {
			words = append(words, "--"+name+"="+flag.Value.String())
		}
	}
	return words
}

func (a *app) deleteOrphanCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "delete NAMESPACE/NAME",
		Short: "Delete a machine that has no LatheMachine",
		Long: "Delete a machine that has no LatheMachine, with all that was made for it. Unlike 'lathe machine delete', it refuses\n" +
			"one that has a LatheMachine by now. It neither drains nor deletes the machine's Node.",
		Example:           "  lathe machine orphans delete team-a/prod-workers-x7k2p --site lab",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	s := a.newOrphanSearch(command)
	w := &waitFlags{}
	w.addFlags(command, true, "the machine is gone")
	command.RunE = a.runWithWorker(func(ctx context.Context, args []string) error {
		m, handle, err := s.findOne(ctx, args[0])
		if err != nil {
			return err
		}
		r := request{CreateMachineRequest: &lathev1.CreateMachineRequest{Ref: m.ref(), InlineSite: m.target.Inline, Handle: handle}}
		return a.deleteMachines(ctx, []request{r}, *w)
	})
	return command
}
