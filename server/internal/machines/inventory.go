package machines

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
)

var inventoryKinds = []lathev1.InventoryKind{
	lathev1.InventoryKind_INVENTORY_KIND_IMAGE,
	lathev1.InventoryKind_INVENTORY_KIND_SIZE,
	lathev1.InventoryKind_INVENTORY_KIND_NETWORK,
	lathev1.InventoryKind_INVENTORY_KIND_STORAGE,
	lathev1.InventoryKind_INVENTORY_KIND_FAILURE_DOMAIN,
}

// Inventory returns one page of what specs can name at a site.
func (s siteService) Inventory(ctx context.Context, req *lathev1.InventoryRequest) (*lathev1.InventoryResponse, error) {
	var bad fault.Fields
	if req.GetRef().GetName() != "" {
		bad.Add("ref.name", "does not apply to an inventory")
	}
	if req.GetRef().GetOwner() != "" {
		bad.Add("ref.owner", "does not apply to an inventory")
	}
	if err := bad.Err(fault.InvalidRequest); err != nil {
		return nil, err
	}
	after, err := parsePageToken(req.GetPageToken())
	if err != nil {
		return nil, err
	}
	lease, err := s.machines.acquire(ctx, req)
	if err != nil {
		return nil, err
	}
	defer lease.Release()

	page := &inventoryPage{after: after, limit: int(cmp.Or(req.GetPageSize(), defaultPageSize))}
	err = lease.Run(ctx, site.Checks, func(ctx context.Context) error { return page.fill(ctx, lease, req) })
	if err != nil {
		return nil, err
	}
	return &page.response, nil
}

// inventoryPage collects one page of an inventory.
type inventoryPage struct {
	response lathev1.InventoryResponse
	// after is the position of the last item given, on this page or an earlier one.
	after        string
	limit, bytes int
}

// fill reads one kind after another from the platform, until the page is full.
func (p *inventoryPage) fill(ctx context.Context, lease *site.Lease, req *lathev1.InventoryRequest) error {
	if _, err := lease.Backend.Locate(ctx); err != nil {
		return err
	}
	kinds := inventoryKinds
	if req.GetKind() != lathev1.InventoryKind_INVENTORY_KIND_UNSPECIFIED {
		kinds = []lathev1.InventoryKind{req.GetKind()}
	}
	tenant := req.GetRef().GetTenant()
	for _, kind := range kinds {
		wasOnEarlierPages := position(&lathev1.InventoryItem{Kind: kind + 1}) <= p.after
		if wasOnEarlierPages {
			continue
		}
		listed, err := lease.Backend.Inventory(ctx, backend.InventoryRequest{Kind: kind, Scope: lease.Scope, Tenant: tenant, Bounds: lease.Bounds.For(tenant)})
		if err != nil {
			return err
		}
		p.add(kind, listed)
		if p.response.GetNextPageToken() != "" {
			break
		}
	}
	return nil
}

// add takes the items that come next. If the page has no room for one, it sets the token of the next page.
func (p *inventoryPage) add(kind lathev1.InventoryKind, listed backend.Inventory) {
	for _, gap := range listed.Gaps {
		p.response.Gaps = append(p.response.Gaps, &lathev1.InventoryGap{Kind: kind, Message: fault.Clip(gap)})
	}
	for _, item := range listed.Items {
		item.Kind = kind
		item.DisplayName = fault.Clip(item.GetDisplayName())
		item.Description = fault.Clip(item.GetDescription())
	}
	slices.SortFunc(listed.Items, func(a, b *lathev1.InventoryItem) int { return cmp.Compare(position(a), position(b)) })
	for _, item := range listed.Items {
		if position(item) <= p.after {
			continue
		}
		if len(p.response.Items) == p.limit || p.bytes >= maxPageBytes {
			p.response.NextPageToken = pageToken(p.after)
			return
		}
		p.response.Items = append(p.response.Items, item)
		p.bytes += proto.Size(item)
		p.after = position(item)
	}
}

// position returns a text by which items sort in order of kind, type and name.
func position(item *lathev1.InventoryItem) string {
	return fmt.Sprintf("%02d\x00%s\x00%s", int32(item.GetKind()), item.GetType(), item.GetName())
}
