package commands

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cluster-api-lathe/lathe/internal/orphan"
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
		if !hasControllersMarks(m.vm) {
			continue
		}
		clusterID := ref.GetTenant() + " " + ref.GetOwner()
		hasCluster := s.objects.ClusterOf(m.vm) != nil
		if !hasCluster && !lostClusters[clusterID] {
			lostClusters[clusterID] = true
			s.adviseOnLostCluster(m, toWorkers)
		}
		arguments := slices.Concat([]string{m.name()}, m.siteFlags(), toBoth)
		// The printed deletion lacks the flag, so that pasting a list of commands cannot cost a cluster its etcd.
		if orphan.IsControlPlane(m.vm) {
			s.notef("%s", controlPlaneWarning(m))
		}
		if obstacle := whyNotAdoptable(m.vm); obstacle != "" {
			s.notef("%s cannot be adopted, since %s. To delete it, run:", m.name(), obstacle)
		} else {
			s.notef("%s: to adopt it or to delete it, run one of:", m.name())
			s.noteCommand(append([]string{"lathe", "machine", "orphans", "adopt"}, arguments...))
		}
		if !hasCluster {
			arguments = append(arguments, "--owner="+ref.GetOwner())
		}
		s.noteCommand(append([]string{"lathe", "machine", "orphans", "delete"}, arguments...))
	}
}

func controlPlaneWarning(m *listedMachine) string {
	return m.name() + " is a control-plane machine and may be a live etcd member, so adopt it if you can. " +
		"Deleting it needs --allow-control-plane."
}

func unknownOwnerWarning(m *listedMachine) string {
	ref := m.vm.GetRef()
	return fmt.Sprintf("no Cluster in namespace %s has the owner %s. If it is another management cluster's, leave its machines alone.",
		ref.GetTenant(), ref.GetOwner())
}

// adviseOnLostCluster is for a machine whose Cluster is not here.
func (s *orphanSearch) adviseOnLostCluster(m *listedMachine, toWorkers []string) {
	ref := m.vm.GetRef()
	s.notef("%s", unknownOwnerWarning(m))
	s.notef("to adopt them, first create Cluster %s again, with spec.paused: true", clusterNameOf(m.vm))
	if m.vm.GetCluster() == "" {
		return
	}
	// lathe cluster delete has no flags for a site from a Secret.
	if m.target.Inline != nil {
		s.notef("if you delete them all instead, the endpoint and network of cluster %s are left. "+
			"To delete those, give 'lathe cluster delete' the site in a file, with that tenant and owner.", m.vm.GetCluster())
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
			"one that has a LatheMachine by now. It neither drains nor deletes the machine's Node. A control-plane machine needs\n" +
			"--allow-control-plane, and one whose Cluster is not in this management cluster needs --owner.",
		Example:           "  lathe machine orphans delete team-a/prod-workers-x7k2p --site lab",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	s := a.newOrphanSearch(command)
	consent := &deletionConsent{}
	command.Flags().StringVar(&consent.owner, "owner", "", "the machine's owner `id`, which is required if no Cluster here has it")
	command.Flags().BoolVar(&consent.allowsControlPlane, "allow-control-plane", false, "delete a control-plane machine, although it may be a live etcd member")
	w := &waitFlags{}
	w.addFlags(command, true, "the machine is gone")
	command.RunE = a.runWithWorker(func(ctx context.Context, args []string) error {
		m, handle, err := s.findOne(ctx, args[0])
		if err != nil {
			return err
		}
		consent.namesOwner = command.Flags().Changed("owner")
		if err := consent.check(m, s.objects); err != nil {
			return err
		}
		r := request{CreateMachineRequest: &lathev1.CreateMachineRequest{Ref: m.ref(), InlineSite: m.target.Inline, Handle: handle}}
		return a.deleteMachines(ctx, []request{r}, *w)
	})
	return command
}

// deletionConsent has the flags with which a user accepts the risks of deleting an orphan.
type deletionConsent struct {
	owner string
	// namesOwner tells an empty --owner, which is for a machine without an owner, from none.
	namesOwner         bool
	allowsControlPlane bool
}

// check refuses a machine that may be in use, unless the flags accept that.
func (c *deletionConsent) check(m *listedMachine, objects *orphan.Index) error {
	owner := m.vm.GetRef().GetOwner()
	switch {
	case c.namesOwner && c.owner != owner:
		return wrongState("%s has the owner %q, not %q", m.name(), owner, c.owner)
	case !c.namesOwner && objects.ClusterOf(m.vm) == nil:
		return wrongState("%s Check the kubeconfig's context. Deleting %s needs --owner=%s", unknownOwnerWarning(m), m.name(), owner)
	case !c.allowsControlPlane && orphan.IsControlPlane(m.vm):
		return wrongState("%s", controlPlaneWarning(m))
	default:
		return nil
	}
}
