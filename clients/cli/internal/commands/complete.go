package commands

import (
	"cmp"
	"context"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/spf13/cobra"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const completionTimeout = 2 * time.Second

// plainName matches any name that a site or a machine may have, and the names of inventory that are as harmless. Nothing
// else is offered, since the shell would act on it.
var plainName = regexp.MustCompile(`^/?[a-zA-Z0-9][-./:_a-zA-Z0-9]*$`)

// completion gets shell completions from the worker. It offers those that it has after two seconds, so the shell never hangs.
func (a *app) completion(command *cobra.Command, ask func(context.Context) []string) ([]string, cobra.ShellCompDirective) {
	if err := a.connect(); err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
	defer cancel()
	isOdd := func(name string) bool { return !plainName.MatchString(name) }
	names := slices.DeleteFunc(ask(ctx), isOdd)
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeSites(command *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return a.completion(command, func(ctx context.Context) (names []string) {
		response, _ := a.client.Sites.List(ctx, &lathev1.ListSitesRequest{})
		for _, site := range response.GetSites() {
			names = append(names, site.GetName())
		}
		return names
	})
}

// sitesToComplete returns the site of --site or LATHE_SITE, or else all sites.
func (a *app) sitesToComplete(ctx context.Context, in *inputFlags) []*lathev1.Site {
	if name := cmp.Or(in.ref.GetSite(), os.Getenv("LATHE_SITE")); name != "" {
		return []*lathev1.Site{{Name: name}}
	}
	sites, _ := a.sites(ctx)
	return sites
}

// completeMachines offers the machines that the command line does not have yet.
func (a *app) completeMachines(in *inputFlags) cobra.CompletionFunc {
	return func(command *cobra.Command, given []string, _ string) ([]string, cobra.ShellCompDirective) {
		return a.completion(command, func(ctx context.Context) (names []string) {
			for _, m := range a.listEachSite(ctx, a.sitesToComplete(ctx, in), in.ref.GetScope(), selectorOf(&in.ref)).machines() {
				if name := m.GetRef().GetName(); !slices.Contains(given, name) {
					names = append(names, name)
				}
			}
			return names
		})
	}
}

// completeInventory offers the values of --image, --size or --network.
func (a *app) completeInventory(in *inputFlags, kind lathev1.InventoryKind) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		return a.completion(command, func(ctx context.Context) []string {
			return slices.Concat(askSites(a.sitesToComplete(ctx, in), func(site *lathev1.Site) (names []string) {
				where := &lathev1.Selector{Site: site.GetName(), Scope: in.ref.GetScope(), Tenant: in.ref.GetTenant()}
				inventory, _ := a.inventory(ctx, where, kind)
				for _, item := range inventory.GetItems() {
					if kind != networkKind || isAttachable(item) {
						names = append(names, item.GetName())
					}
				}
				return names
			})...)
		})
	}
}
