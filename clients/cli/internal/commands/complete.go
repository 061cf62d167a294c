package commands

import (
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/spf13/cobra"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// plainName matches any name that a site or a machine may have. Nothing else is offered, since the shell would act on it.
var plainName = regexp.MustCompile(`^[a-zA-Z0-9][-._a-zA-Z0-9]*$`)

// completion gets shell completions from the worker. After an error or two seconds it offers none, so the shell never hangs.
func (a *app) completion(command *cobra.Command, ask func(context.Context) []string) ([]string, cobra.ShellCompDirective) {
	if err := a.connect(); err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(command.Context(), 2*time.Second)
	defer cancel()
	isOdd := func(name string) bool { return !plainName.MatchString(name) }
	return slices.DeleteFunc(ask(ctx), isOdd), cobra.ShellCompDirectiveNoFileComp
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

func (a *app) completeMachines(in *inputFlags) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		return a.completion(command, func(ctx context.Context) (names []string) {
			all, _ := a.listMachines(ctx, in)
			for _, m := range all.GetMachines() {
				names = append(names, m.GetRef().GetName())
			}
			return names
		})
	}
}
