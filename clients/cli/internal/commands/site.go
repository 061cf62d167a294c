package commands

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func (a *app) siteCommand() *cobra.Command {
	command := commandGroup("site", "List sites, with their images, networks and usage, and check them", &cobra.Command{
		Use:               "list",
		Aliases:           []string{"ls"},
		Short:             "List the worker's sites and their health",
		Example:           "  lathe site list",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              a.runWithWorker(a.listSites),
	}, a.checkSiteCommand(), a.inventoryCommand(), a.usageCommand())
	command.Example = "  lathe site list\n  lathe site inventory images --site lab\n  lathe site usage\n  lathe site check lab"
	command.Aliases = []string{"sites"}
	return command
}

func (a *app) listSites(ctx context.Context, _ []string) error {
	response, err := callWithRetry(ctx, a.client.Sites.List, &lathev1.ListSitesRequest{})
	if err != nil {
		return err
	}
	if problem := response.GetConfigError(); problem != "" {
		_, _ = fmt.Fprintln(a.stderr, "lathe: the worker refused the latest edit of its config:", sanitize(problem))
	}
	rows := [][]string{{"NAME", "BACKEND", "ENDPOINT", "HEALTH", "REASON", "MESSAGE"}}
	for _, site := range response.GetSites() {
		health := site.GetHealth()
		rows = append(rows, []string{
			site.GetName(),
			site.GetBackend(),
			site.GetEndpoint(),
			healthOf(health),
			health.GetReason(),
			health.GetMessage(),
		})
	}
	return show(a, rows, response)
}

// chooseSite returns the worker's only site, or its only site of the backend if one is given. It fails unless there is
// exactly one.
func (a *app) chooseSite(ctx context.Context, backend string) (string, error) {
	sites, err := a.sites(ctx)
	if err != nil {
		return "", err
	}
	var all, fitting []string
	for _, site := range sites {
		all = append(all, site.GetName())
		if backend == "" || site.GetBackend() == backend {
			fitting = append(fitting, site.GetName())
		}
	}
	if len(fitting) != 1 {
		return "", invalid("--site is required; the worker has: %s", strings.Join(all, ", "))
	}
	return fitting[0], nil
}
