package commands

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/cluster-api-lathe/lathe/clients"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const (
	// siteTimeout is the default for how long a site may take to list its machines.
	siteTimeout = 20 * time.Second
	// concurrentScopes is how many scopes of one site are listed at once.
	concurrentScopes = 16
)

// siteMachines is what one site answered. If only some of its scopes failed, it has both machines and an error.
type siteMachines struct {
	site     *lathev1.Site
	machines []*lathev1.Machine
	err      error
}

// fleet is what several sites answered, in order of their names.
type fleet []siteMachines

// err names each site and scope that could not be read.
func (f fleet) err() error {
	var errs []error
	for _, answer := range f {
		errs = append(errs, answer.err)
	}
	return errors.Join(errs...)
}

func (f fleet) machines() []*lathev1.Machine {
	var all []*lathev1.Machine
	for _, answer := range f {
		all = append(all, answer.machines...)
	}
	return all
}

// sites returns the worker's sites that the caller may use.
func (a *app) sites(ctx context.Context) ([]*lathev1.Site, error) {
	response, err := callWithRetry(ctx, a.client.Sites.List, &lathev1.ListSitesRequest{})
	return response.GetSites(), err
}

// site asks the worker for one of its sites.
func (a *app) site(ctx context.Context, name string) (*lathev1.Site, error) {
	sites, err := a.sites(ctx)
	if err != nil {
		return nil, err
	}
	return findSite(sites, name)
}

// findSite returns the site of that name, or an error with the choices.
func findSite(sites []*lathev1.Site, name string) (*lathev1.Site, error) {
	var names []string
	for _, site := range sites {
		if site.GetName() == name {
			return site, nil
		}
		names = append(names, site.GetName())
	}
	return nil, invalid("--site: there is no site %q; the worker has: %s", name, sanitize(strings.Join(names, ", ")))
}

// askSites runs ask for all sites at once, so that one that hangs delays no other. The answers are in the sites' order.
func askSites[Answer any](sites []*lathev1.Site, ask func(*lathev1.Site) Answer) []Answer {
	answers := make([]Answer, len(sites))
	var asking sync.WaitGroup
	for i, site := range sites {
		asking.Go(func() { answers[i] = ask(site) })
	}
	asking.Wait()
	return answers
}

// readFleet lists the machines that the flags select in every scope that a site names. Without --site, it reads all sites.
func (a *app) readFleet(ctx context.Context, filter *lathev1.Ref, timeout time.Duration) (fleet, error) {
	if timeout <= 0 {
		return nil, invalid("--timeout must be above zero")
	}
	sites, err := a.sites(ctx)
	if err != nil {
		return nil, err
	}
	if filter.GetSite() != "" {
		site, err := findSite(sites, filter.GetSite())
		if err != nil {
			return nil, err
		}
		sites = []*lathev1.Site{site}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answers := askSites(sites, func(site *lathev1.Site) siteMachines {
		if filter.GetScope() != "" {
			return a.listScopes(ctx, site, []string{filter.GetScope()}, selectorOf(filter))
		}
		return a.listScopes(ctx, site, append([]string{""}, site.GetScopes()...), selectorOf(filter))
	})
	if filter.GetScope() == "" {
		a.noteUnnamedScopes(sites)
	}
	return answers, nil
}

// noteUnnamedScopes says which sites admit scopes by a pattern, since a search of their named scopes may miss machines.
func (a *app) noteUnnamedScopes(sites []*lathev1.Site) {
	for _, site := range sites {
		if site.GetMoreScopes() {
			a.notef("site %s may have machines in scopes that its config does not name; --site with --scope reads one", site.GetName())
		}
	}
}

// listScope lists the machines of one scope. A site with tenantNamespace opens a tenant's namespace only to calls that
// name the tenant, so a scope that is refused without a tenant is asked for again as the tenant of its name.
func (a *app) listScope(ctx context.Context, selector *lathev1.Selector, inline *lathev1.InlineSite) (*lathev1.ListMachinesResponse, error) {
	list, err := a.listPages(ctx, &lathev1.ListMachinesRequest{Ref: selector, InlineSite: inline})
	if selector.GetTenant() != "" || clients.Reason(err) != lathev1.ErrorReason_ERROR_REASON_SCOPE_NOT_ALLOWED {
		return list, err
	}
	asTenant := proto.CloneOf(selector)
	asTenant.Tenant = selector.GetScope()
	list, tenantErr := a.listPages(ctx, &lathev1.ListMachinesRequest{Ref: asTenant, InlineSite: inline})
	switch clients.Reason(tenantErr) {
	// The scope is no tenant's namespace, so the first refusal is the one that explains.
	case lathev1.ErrorReason_ERROR_REASON_TENANT_NOT_ALLOWED,
		lathev1.ErrorReason_ERROR_REASON_SCOPE_NOT_ALLOWED,
		lathev1.ErrorReason_ERROR_REASON_INVALID_REQUEST:
		return nil, err
	default:
		return list, tenantErr
	}
}

// listScopes lists a site's machines in some scopes, of which "" is the site's own.
func (a *app) listScopes(ctx context.Context, site *lathev1.Site, scopes []string, filter *lathev1.Selector) siteMachines {
	lists := make([]*lathev1.ListMachinesResponse, len(scopes))
	errs := make([]error, len(scopes))
	var listing errgroup.Group
	listing.SetLimit(concurrentScopes)
	for i, scope := range scopes {
		selector := &lathev1.Selector{
			Site: site.GetName(), Scope: scope, Name: filter.GetName(), Owner: filter.GetOwner(), Tenant: filter.GetTenant(),
		}
		listing.Go(func() error {
			lists[i], errs[i] = a.listScope(ctx, selector, nil)
			return nil
		})
	}
	_ = listing.Wait() // Each scope's error is in errs.

	answer := siteMachines{site: site}
	var failures []error
	for i, scope := range scopes {
		answer.machines = append(answer.machines, lists[i].GetMachines()...)
		// A site that is down fails alike in every scope, and is named once.
		repeatsSite := i > 0 && errs[0] != nil && exitCode(errs[i]) == exitCode(errs[0])
		if errs[i] == nil || repeatsSite || isClosedToTenant(errs[i], scope, filter) {
			continue
		}
		failure := errs[i]
		if exitCode(failure) == exitTimedOut {
			failure = exitError{code: exitTimedOut, error: errors.New("it did not answer within --timeout")}
		}
		name := "site " + site.GetName()
		if scope != "" {
			name += ", scope " + scope
		}
		failures = append(failures, namedError{name: name, error: failure})
	}
	answer.err = errors.Join(failures...)

	// The site's own scope may be among those that it names, so a machine can be listed twice.
	byScopeAndName := func(x, y *lathev1.Machine) int {
		return cmp.Or(cmp.Compare(x.GetRef().GetScope(), y.GetRef().GetScope()), cmp.Compare(x.GetRef().GetName(), y.GetRef().GetName()))
	}
	slices.SortStableFunc(answer.machines, byScopeAndName)
	answer.machines = slices.CompactFunc(answer.machines, func(x, y *lathev1.Machine) bool { return byScopeAndName(x, y) == 0 })
	return answer
}

// isClosedToTenant reports whether a list failed only because --tenant may not use a site or scope that the user did not name.
func isClosedToTenant(err error, scope string, filter *lathev1.Selector) bool {
	switch clients.Reason(err) {
	case lathev1.ErrorReason_ERROR_REASON_TENANT_NOT_ALLOWED:
		return filter.GetSite() == ""
	case lathev1.ErrorReason_ERROR_REASON_SCOPE_NOT_ALLOWED:
		return filter.GetTenant() != "" && scope != filter.GetScope()
	}
	return false
}

// existingRequests is like requests, for machines that exist. If nothing names a site, it takes the only one that has them.
func (a *app) existingRequests(ctx context.Context, in *inputFlags, names []string) ([]request, error) {
	namesNoSite := in.ref.GetSite() == "" && in.file == "" && os.Getenv("LATHE_SITE") == ""
	if namesNoSite && len(names) > 0 && len(names) <= maxNames {
		site, err := a.locate(ctx, &in.ref, names)
		if err != nil {
			return nil, err
		}
		in.ref.Site = site
	}
	return a.requests(ctx, in, names)
}

// locate returns the only site that has machines of these names. It does not guess while a site cannot be read.
func (a *app) locate(ctx context.Context, ref *lathev1.Ref, names []string) (string, error) {
	sites, err := a.sites(ctx)
	if err != nil {
		return "", err
	}
	if len(sites) == 1 {
		return sites[0].GetName(), nil
	}
	filter := &lathev1.Selector{Tenant: ref.GetTenant()}
	if len(names) == 1 {
		filter.Name = names[0]
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	var holders, places, unread []string
	for _, answer := range a.listEachSite(ctx, sites, ref.GetScope(), filter) {
		site := answer.site.GetName()
		if answer.err != nil && clients.Reason(answer.err) != lathev1.ErrorReason_ERROR_REASON_SCOPE_NOT_ALLOWED {
			unread = append(unread, site)
		}
		if held := answer.having(names); len(held) > 0 {
			holders = append(holders, site)
			places = append(places, site+" has "+strings.Join(held, ", "))
		}
	}
	var problem string
	switch {
	case len(holders) > 1:
		problem = "--site is required, since a command acts at one site: " + strings.Join(places, "; ")
	case len(unread) > 0:
		why := "--site is required, since site " + strings.Join(unread, " and site ") + " could not be searched"
		problem = strings.Join(append([]string{why}, places...), "; ")
	case len(holders) == 0:
		problem = "found no machine " + strings.Join(names, " or ") +
			" at any site; see 'lathe machine list --all-sites', and give --scope for one outside its site's own scope"
	default:
		return holders[0], nil
	}
	return "", invalid("%s", sanitize(problem))
}

// having returns those of the names that the site has a machine of.
func (s siteMachines) having(names []string) []string {
	var found []string
	for _, m := range s.machines {
		if name := m.GetRef().GetName(); slices.Contains(names, name) {
			found = append(found, name)
		}
	}
	return found
}

// listEachSite lists one scope of each site.
func (a *app) listEachSite(ctx context.Context, sites []*lathev1.Site, scope string, filter *lathev1.Selector) fleet {
	return askSites(sites, func(site *lathev1.Site) siteMachines { return a.listScopes(ctx, site, []string{scope}, filter) })
}
