package commands

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// The API's kinds of inventory, under shorter names.
const (
	anyKind     = lathev1.InventoryKind_INVENTORY_KIND_UNSPECIFIED
	imageKind   = lathev1.InventoryKind_INVENTORY_KIND_IMAGE
	sizeKind    = lathev1.InventoryKind_INVENTORY_KIND_SIZE
	networkKind = lathev1.InventoryKind_INVENTORY_KIND_NETWORK
)

// kindArguments has the values of KIND. Each also works in the singular.
var kindArguments = []string{"images", "sizes", "networks", "storage", "failure-domains"}

// kindName returns a kind as a person writes it, such as "failure-domain".
func kindName(kind lathev1.InventoryKind) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(kind.String(), "INVENTORY_KIND_")), "_", "-")
}

func parseKind(argument string) (lathev1.InventoryKind, error) {
	singular := strings.TrimSuffix(strings.ToUpper(strings.ReplaceAll(argument, "-", "_")), "S")
	kind := lathev1.InventoryKind(lathev1.InventoryKind_value["INVENTORY_KIND_"+singular])
	if kind == anyKind {
		return kind, invalid("the kind %q is none of: %s; a site is named with --site", argument, strings.Join(kindArguments, ", "))
	}
	return kind, nil
}

func (a *app) inventoryCommand() *cobra.Command {
	in := &inputFlags{}
	command := &cobra.Command{
		Use:   "inventory [KIND]",
		Short: "List a site's images, sizes, networks, storage and failure domains",
		Long: "List what a machine can be made from at a site. NAME is the value to give 'lathe machine create', or to write in\n" +
			"the spec's FIELD. KIND is one of: " + strings.Join(kindArguments, ", ") + ".",
		Example: "  lathe site inventory images --site lab\n  lathe site inventory --site lab --tenant team-a -o yaml",
		Args:    cobra.MaximumNArgs(1),
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return kindArguments, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: a.runWithWorker(func(ctx context.Context, args []string) error { return a.showInventory(ctx, in, args) }),
	}
	flags := command.Flags()
	flags.StringVar(&in.ref.Site, "site", "", "the site's `name` (default: LATHE_SITE, else the only one)")
	flags.StringVar(&in.ref.Scope, "scope", "", "a `namespace` or compartment other than the site's own")
	flags.StringVar(&in.ref.Tenant, "tenant", "", "list only what this Kubernetes `namespace` may use")
	_ = command.RegisterFlagCompletionFunc("site", a.completeSites)
	return command
}

func (a *app) showInventory(ctx context.Context, in *inputFlags, args []string) (err error) {
	kind := anyKind
	if len(args) > 0 {
		kind, err = parseKind(args[0])
		if err != nil {
			return err
		}
	}
	selector, err := a.selector(ctx, in)
	if err != nil {
		return err
	}
	inventory, err := a.inventory(ctx, selector, kind)
	if err != nil {
		return err
	}
	rows := [][]string{{"KIND", "NAME", "TYPE", "SIZE", "DESCRIPTION", "FIELD"}}
	for _, item := range inventory.GetItems() {
		rows = append(rows, []string{
			kindName(item.GetKind()),
			item.GetName(),
			item.GetType(),
			describeItemSize(item),
			describeItem(item),
			item.GetField(),
		})
	}
	err = show(a, rows, inventory)
	for _, gap := range inventory.GetGaps() {
		a.notef("the %s list is incomplete: %s", kindName(gap.GetKind()), gap.GetMessage())
	}
	return err
}

// inventory returns all pages of a site's inventory as one.
func (a *app) inventory(ctx context.Context, where *lathev1.Selector, kind lathev1.InventoryKind) (*lathev1.InventoryResponse, error) {
	request := &lathev1.InventoryRequest{
		Ref:  &lathev1.Selector{Site: where.GetSite(), Scope: where.GetScope(), Tenant: where.GetTenant()},
		Kind: kind,
		// Each page reads the platform, so they are as large as the API allows.
		PageSize: 1000,
	}
	all := &lathev1.InventoryResponse{}
	for {
		page, err := callWithRetry(ctx, a.client.Sites.Inventory, request)
		if err != nil {
			return nil, err
		}
		all.Items = append(all.Items, page.GetItems()...)
		for _, gap := range page.GetGaps() {
			if !slices.ContainsFunc(all.GetGaps(), func(known *lathev1.InventoryGap) bool { return proto.Equal(known, gap) }) {
				all.Gaps = append(all.Gaps, gap)
			}
		}
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			return all, nil
		}
	}
}

func describeItem(item *lathev1.InventoryItem) string {
	if item.GetDisplayName() == item.GetName() {
		return item.GetDescription()
	}
	return joinNonEmpty("; ", item.GetDisplayName(), item.GetDescription())
}

func describeItemSize(item *lathev1.InventoryItem) string {
	var disk string
	switch {
	case item.GetDiskGib() == 0:
	case item.GetKind() == lathev1.InventoryKind_INVENTORY_KIND_STORAGE:
		disk = fmt.Sprintf("%dGi free", item.GetDiskGib())
	default:
		disk = fmt.Sprintf("%dGi disk", item.GetDiskGib())
	}
	return joinNonEmpty(", ", describeSize(item.GetCpus(), item.GetMemoryMib()), disk)
}
