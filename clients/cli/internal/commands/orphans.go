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

// search is one run of the orphans command.
type search struct {
	*app
	management
	site, scope string
	// found is by the machine's place on its platform, since two sites can lead to one.
	found    map[string]*lathev1.Machine
	searched map[string]bool
	failures []error
}

func (a *app) orphansCommand() *cobra.Command {
	s := &search{app: a, found: map[string]*lathev1.Machine{}, searched: map[string]bool{}}
	command := &cobra.Command{
		Use: "orphans", Short: "List the machines that have Lathe's marks and no LatheMachine",
		Long: "List the machines that have Lathe's marks and no LatheMachine in this management cluster. They may be another's,\n" +
			"or made by hand. It looks in each of the worker's sites, and in each site and scope that an object uses.",
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.action(func(ctx context.Context, _ []string) error { return s.run(ctx) }),
	}
	s.addFlags(command)
	command.Flags().StringVar(&s.site, "site", "", "look only in the site of this `name`")
	command.Flags().StringVar(&s.scope, "scope", "", "with --site: look in this `namespace` or compartment too")
	return command
}

func (s *search) run(ctx context.Context) error {
	if s.scope != "" && s.site == "" {
		return invalid("--scope needs --site")
	}
	if err := s.management.connect(); err != nil {
		return err
	}
	if err := errors.Join(s.searchSites(ctx), s.searchBindings(ctx)); err != nil {
		return err
	}
	// The objects are read last: a binding is saved before its machine is made, so no new machine looks orphaned.
	var objects infrav1.LatheMachineList
	if err := s.List(ctx, &objects); err != nil {
		return err
	}
	bound := map[[3]string]bool{}
	for _, object := range objects.Items {
		if binding := object.Spec.Binding; binding != nil {
			bound[[3]string{object.Namespace, binding.Owner, binding.Name}] = true
		}
	}
	orphans, rows := &lathev1.ListMachinesResponse{}, [][]string{{"SITE", "SCOPE", "TENANT", "OWNER", "NAME", "STATE", "AGE"}}
	for _, place := range slices.Sorted(maps.Keys(s.found)) {
		m := s.found[place]
		if ref := m.GetRef(); !bound[[3]string{ref.GetTenant(), ref.GetOwner(), ref.GetName()}] {
			orphans.Machines = append(orphans.Machines, m)
			rows = append(rows, []string{
				ref.GetSite(), ref.GetScope(), ref.GetTenant(), ref.GetOwner(), ref.GetName(), stateOf(m), roughly(time.Since(m.GetCreatedAt().AsTime())),
			})
		}
	}
	return errors.Join(show(s.app, rows, orphans), errors.Join(s.failures...))
}

func (s *search) searchSites(ctx context.Context) error {
	if s.site != "" {
		s.search(ctx, s.site, target.Target{Site: s.site})
		s.search(ctx, s.site, target.Target{Site: s.site, Scope: s.scope})
		return nil
	}
	sites, err := call(ctx, s.client.Sites.List, &lathev1.ListSitesRequest{})
	for _, site := range sites.GetSites() {
		s.search(ctx, site.GetName(), target.Target{Site: site.GetName()})
	}
	return err
}

func (s *search) searchBindings(ctx context.Context) error {
	var (
		clusters infrav1.LatheClusterList
		machines infrav1.LatheMachineList
	)
	err := errors.Join(s.List(ctx, &clusters), s.List(ctx, &machines))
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
	return err
}

func (s *search) searchBinding(ctx context.Context, namespace string, binding *infrav1.Binding, backend string) {
	key := fmt.Sprintf("%q %q %s", namespace, binding.Scope, binding.Site)
	if s.searched[key] || s.site != "" && s.site != binding.Site.Name {
		return
	}
	s.searched[key] = true
	if t, err := s.target(ctx, namespace, binding, backend); err != nil {
		s.failures = append(s.failures, err)
	} else {
		s.search(ctx, siteLabel(namespace, binding.Site), t)
	}
}

func (s *search) search(ctx context.Context, label string, t target.Target) {
	all, err := s.listPages(ctx, &lathev1.ListMachinesRequest{Ref: t.Selector(), InlineSite: t.Inline})
	if err != nil {
		s.failures = append(s.failures, namedError{"site " + label, err})
	}
	for _, m := range all.GetMachines() {
		m.Ref.Site = label
		place := fmt.Sprintf("%s %s %s %s %s", m.GetLocation().GetBackend(), m.GetRef().GetScope(), m.GetRef().GetName(), m.GetLocation().GetId(), m.GetCreatedAt().AsTime())
		s.found[place] = cmp.Or(s.found[place], m)
	}
}
