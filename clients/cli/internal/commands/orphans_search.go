package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/orphan"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// orphanSearch is one run of the orphans command, or of one of its subcommands.
type orphanSearch struct {
	*app
	managementCluster
	site, scope string
	// tenant, if set, is the only namespace whose objects are read.
	tenant string
	// includesUnfinished makes a machine whose adoption was interrupted count as an orphan.
	includesUnfinished bool

	// found is keyed by a machine's identity on its platform, because two sites can list the same machine.
	found    map[string]*listedMachine
	searched map[string]bool
	failures []error
	// objects is read once the sites have been searched.
	objects *orphan.Index
}

// listedMachine is a machine, with the site and scope that listed it.
type listedMachine struct {
	vm     *lathev1.Machine
	site   infrav1.Site
	target target.Target
}

// ref returns the ref for calls about the machine. The report's own has the site's label in place of its name.
func (m *listedMachine) ref() *lathev1.Ref {
	listed := m.vm.GetRef()
	return &lathev1.Ref{Site: m.target.Site, Scope: m.target.Scope, Name: listed.GetName(), Owner: listed.GetOwner(), Tenant: listed.GetTenant()}
}

// scope returns the namespace or compartment that the machine is in, even if that is the site's default.
func (m *listedMachine) scope() string {
	return m.vm.GetRef().GetScope()
}

// name returns NAMESPACE/NAME, as the subcommands take it.
func (m *listedMachine) name() string {
	return m.vm.GetRef().GetTenant() + "/" + m.vm.GetRef().GetName()
}

func (a *app) newOrphanSearch(command *cobra.Command) *orphanSearch {
	s := &orphanSearch{app: a, found: map[string]*listedMachine{}, searched: map[string]bool{}}
	s.addFlags(command)
	command.Flags().StringVar(&s.site, "site", "", "look only in the site of this `name`, as the list shows it")
	command.Flags().StringVar(&s.scope, "scope", "", "with --site: look only in this `namespace` or compartment, as the list shows it")
	return s
}

// findAll returns the orphans at the sites that answer. The other sites' errors are in s.failures.
func (s *orphanSearch) findAll(ctx context.Context) ([]*listedMachine, error) {
	if s.scope != "" && s.site == "" {
		return nil, invalid("--scope needs --site")
	}
	if err := s.managementCluster.connect(); err != nil {
		return nil, err
	}
	// Both searches run, so that a worker and an API server that are both unreachable are both reported. The bindings
	// come first, since a machine that two sites list is best adopted at the one that its namespace uses.
	bindingsErr := s.searchBindings(ctx)
	sitesErr := s.searchSites(ctx)
	err := errors.Join(sitesErr, bindingsErr)
	if err != nil {
		return nil, err
	}
	s.objects, err = orphan.Read(ctx, s.managementCluster, client.InNamespace(s.tenant))
	if err != nil {
		return nil, err
	}
	var orphans []*listedMachine
	for _, place := range slices.Sorted(maps.Keys(s.found)) {
		m := s.found[place]
		isInScope := s.scope == "" || s.scope == m.scope()
		if isInScope && s.countsAsOrphan(m.vm) {
			orphans = append(orphans, m)
		}
	}
	return orphans, nil
}

func (s *orphanSearch) countsAsOrphan(vm *lathev1.Machine) bool {
	namesake := s.objects.Namesake(vm)
	isUnfinished := namesake != nil && namesake.Annotations[unfinishedAnnotation] != ""
	return s.objects.IsOrphan(vm) || (s.includesUnfinished && isUnfinished)
}

// findOne returns the orphan that NAMESPACE/NAME names, and a handle for it.
func (s *orphanSearch) findOne(ctx context.Context, name string) (*listedMachine, string, error) {
	tenant, machine, _ := strings.Cut(name, "/")
	if tenant == "" || machine == "" {
		return nil, "", invalid("%q is not NAMESPACE/NAME; 'lathe machine orphans' lists them", name)
	}
	s.tenant = tenant
	orphans, err := s.findAll(ctx)
	if err != nil {
		return nil, "", err
	}
	orphans = slices.DeleteFunc(orphans, func(m *listedMachine) bool { return m.name() != name })
	switch {
	// A site that does not answer may have the machine that is meant.
	case len(s.failures) > 0 && s.site == "":
		return nil, "", errors.Join(append(s.failures, errors.New("name the machine's site with --site to leave the others out"))...)
	case len(s.failures) > 0 && len(orphans) == 0:
		return nil, "", errors.Join(s.failures...)
	case len(orphans) == 0:
		return nil, "", exitError{code: exitNotFound, error: fmt.Errorf("%s is not an orphan: it has a LatheMachine, or there is no such machine", name)}
	case len(orphans) > 1:
		return nil, "", invalid("several orphans are called %s; choose one with --site and --scope", name)
	// So may a scope that does not answer.
	case len(s.failures) > 0 && s.scope != orphans[0].scope():
		return nil, "", errors.Join(append(s.failures, errors.New("name the machine's scope with --scope to leave the others out"))...)
	}
	handle, err := s.getHandle(ctx, orphans[0])
	return orphans[0], handle, err
}

// getHandle returns a handle that names the listed machine, so that no later one of its name is adopted or deleted.
func (s *orphanSearch) getHandle(ctx context.Context, m *listedMachine) (string, error) {
	response, err := callWithRetry(ctx, s.client.Machines.Get, &lathev1.GetMachineRequest{Ref: m.ref(), InlineSite: m.target.Inline})
	if err != nil {
		return "", err
	}
	if !response.GetMachine().GetCreatedAt().AsTime().Equal(m.vm.GetCreatedAt().AsTime()) {
		return "", wrongState("%s has just been made again; list the orphans anew", m.name())
	}
	return response.GetHandle(), nil
}

func (s *orphanSearch) searchSites(ctx context.Context) error {
	// Only an object leads to a site from a Secret.
	if strings.HasPrefix(s.site, secretSitePrefix) {
		return nil
	}
	if s.scope != "" {
		s.searchScopes(ctx, s.site, s.scope)
		return nil
	}
	sites, err := s.sites(ctx)
	if err != nil {
		return err
	}
	if s.site != "" {
		site, err := findSite(sites, s.site)
		if err != nil {
			return err
		}
		sites = []*lathev1.Site{site}
	}
	for _, site := range sites {
		s.searchScopes(ctx, site.GetName(), site.GetScopes()...)
	}
	s.noteUnnamedScopes(sites)
	return nil
}

// searchScopes searches a named site's own scope, and some others.
func (s *orphanSearch) searchScopes(ctx context.Context, site string, others ...string) {
	for _, scope := range slices.Compact(append([]string{""}, others...)) {
		s.searchTarget(ctx, infrav1.Site{Name: site}, target.Target{Site: site, Scope: scope})
	}
}

// searchBindings searches each site and scope that a LatheCluster or LatheMachine is bound to.
func (s *orphanSearch) searchBindings(ctx context.Context) error {
	var (
		clusters infrav1.LatheClusterList
		machines infrav1.LatheMachineList
	)
	if err := s.List(ctx, &clusters, client.InNamespace(s.tenant)); err != nil {
		return err
	}
	if err := s.List(ctx, &machines, client.InNamespace(s.tenant)); err != nil {
		return err
	}
	for _, cluster := range clusters.Items {
		spec := cluster.Spec
		switch {
		case spec.Binding != nil:
			s.searchBinding(ctx, cluster.Namespace, &spec.Binding.Binding, spec.Blocks.Backend())
		// A LatheCluster that was created again for a lost cluster has no binding yet, and nothing else leads to its Secret.
		case spec.Site.SecretName != "":
			s.searchBinding(ctx, cluster.Namespace, &infrav1.Binding{Site: spec.Site, Scope: spec.Scope}, spec.Blocks.Backend())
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
	otherSite := s.site != "" && s.site != siteLabel(namespace, binding.Site)
	if s.searched[key] || otherSite {
		return
	}
	s.searched[key] = true
	t, err := s.target(ctx, namespace, binding, backend)
	if err != nil {
		s.failures = append(s.failures, err)
		return
	}
	s.searchTarget(ctx, binding.Site, t)
}

// searchTarget adds the machines of one site and scope to s.found, or its error to s.failures.
func (s *orphanSearch) searchTarget(ctx context.Context, site infrav1.Site, t target.Target) {
	label := siteLabel(t.Tenant, site)
	all, err := s.listScope(ctx, t.Selector(), t.Inline)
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
		s.found[place] = cmp.Or(s.found[place], &listedMachine{vm: m, site: site, target: t})
	}
}
