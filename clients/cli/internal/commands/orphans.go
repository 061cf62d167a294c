package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// orphanSearch is one run of the orphans command.
type orphanSearch struct {
	*app
	managementCluster
	site, scope string
	// found is keyed by a machine's identity on its platform, because two sites can list the same machine.
	found    map[string]*lathev1.Machine
	searched map[string]bool
	failures []error
}

// machineKey matches a machine on a platform with the LatheMachine that is bound to it.
type machineKey struct {
	tenant, owner, name string
}

func (a *app) orphansCommand() *cobra.Command {
	s := &orphanSearch{app: a, found: map[string]*lathev1.Machine{}, searched: map[string]bool{}}
	command := &cobra.Command{
		Use:   "orphans",
		Short: "List the machines that have Lathe's marks and no LatheMachine",
		Long: "List the machines that have Lathe's marks and no LatheMachine in this management cluster. They may be another's,\n" +
			"or made by hand. It looks in each of the worker's sites, and in each site and scope that an object uses.",
		Example:           "  lathe machine orphans\n  lathe machine orphans --site lab --scope old-vms",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              a.runWithWorker(func(ctx context.Context, _ []string) error { return s.run(ctx) }),
	}
	s.addFlags(command)
	command.Flags().StringVar(&s.site, "site", "", "look only in the site of this `name`")
	command.Flags().StringVar(&s.scope, "scope", "", "with --site: look in this `namespace` or compartment too")
	return command
}

func (s *orphanSearch) run(ctx context.Context) error {
	if s.scope != "" && s.site == "" {
		return invalid("--scope needs --site")
	}
	if err := s.managementCluster.connect(); err != nil {
		return err
	}
	// Both searches run, so that a worker and an API server that are both unreachable are both reported.
	sitesErr := s.searchSites(ctx)
	bindingsErr := s.searchBindings(ctx)
	if err := errors.Join(sitesErr, bindingsErr); err != nil {
		return err
	}
	// The objects are read last: a binding is saved before its machine is made, so no new machine looks orphaned.
	var objects infrav1.LatheMachineList
	if err := s.List(ctx, &objects); err != nil {
		return err
	}
	bound := map[machineKey]bool{}
	for _, object := range objects.Items {
		if binding := object.Spec.Binding; binding != nil {
			bound[machineKey{tenant: object.Namespace, owner: binding.Owner, name: binding.Name}] = true
		}
	}
	orphans := &lathev1.ListMachinesResponse{}
	rows := [][]string{{"SITE", "SCOPE", "TENANT", "OWNER", "NAME", "STATE", "AGE"}}
	for _, place := range slices.Sorted(maps.Keys(s.found)) {
		m := s.found[place]
		ref := m.GetRef()
		if !bound[machineKey{tenant: ref.GetTenant(), owner: ref.GetOwner(), name: ref.GetName()}] {
			orphans.Machines = append(orphans.Machines, m)
			rows = append(rows, []string{
				ref.GetSite(),
				ref.GetScope(),
				ref.GetTenant(),
				ref.GetOwner(),
				ref.GetName(),
				stateOf(m),
				formatAge(time.Since(m.GetCreatedAt().AsTime())),
			})
		}
	}
	printErr := show(s.app, rows, orphans)
	return errors.Join(printErr, errors.Join(s.failures...))
}

func (s *orphanSearch) searchSites(ctx context.Context) error {
	if s.site != "" {
		s.searchTarget(ctx, s.site, target.Target{Site: s.site})
		s.searchTarget(ctx, s.site, target.Target{Site: s.site, Scope: s.scope})
		return nil
	}
	sites, err := callWithRetry(ctx, s.client.Sites.List, &lathev1.ListSitesRequest{})
	for _, site := range sites.GetSites() {
		s.searchTarget(ctx, site.GetName(), target.Target{Site: site.GetName()})
	}
	return err
}

// searchBindings searches each site and scope that a LatheCluster or LatheMachine is bound to.
func (s *orphanSearch) searchBindings(ctx context.Context) error {
	var (
		clusters infrav1.LatheClusterList
		machines infrav1.LatheMachineList
	)
	if err := s.List(ctx, &clusters); err != nil {
		return err
	}
	if err := s.List(ctx, &machines); err != nil {
		return err
	}
	for _, cluster := range clusters.Items {
		if cluster.Spec.Binding != nil {
			s.searchBinding(ctx, cluster.Namespace, &cluster.Spec.Binding.Binding, cluster.Spec.Blocks.Backend())
		}
	}
	for _, machine := range machines.Items {
		if machine.Spec.Binding != nil {
			s.searchBinding(ctx, machine.Namespace, machine.Spec.Binding, machine.Spec.Blocks.Backend())
		}
	}
	return nil
}

func (s *orphanSearch) searchBinding(ctx context.Context, namespace string, binding *infrav1.Binding, backend string) {
	key := fmt.Sprintf("%q %q %s", namespace, binding.Scope, binding.Site)
	otherSite := s.site != "" && s.site != binding.Site.Name
	if s.searched[key] || otherSite {
		return
	}
	s.searched[key] = true
	t, err := s.target(ctx, namespace, binding, backend)
	if err != nil {
		s.failures = append(s.failures, err)
		return
	}
	s.searchTarget(ctx, siteLabel(namespace, binding.Site), t)
}

// searchTarget adds the machines of one site and scope to s.found, or its error to s.failures.
func (s *orphanSearch) searchTarget(ctx context.Context, label string, t target.Target) {
	all, err := s.listPages(ctx, &lathev1.ListMachinesRequest{Ref: t.Selector(), InlineSite: t.Inline})
	if err != nil {
		s.failures = append(s.failures, namedError{name: "site " + label, error: err})
	}
	for _, m := range all.GetMachines() {
		m.Ref.Site = label
		place := fmt.Sprintf(
			"%s %s %s %s %s",
			m.GetLocation().GetBackend(),
			m.GetRef().GetScope(),
			m.GetRef().GetName(),
			m.GetLocation().GetId(),
			m.GetCreatedAt().AsTime(),
		)
		s.found[place] = cmp.Or(s.found[place], m)
	}
}
