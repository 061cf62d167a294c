package conformance

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var inventoryCases = []testCase{
	{"inventory/pages_and_kinds", simulator, inventoryPagesAndKinds},
	{"inventory/cut_to_the_tenant", simulator, inventoryIsCutToTheTenant},
}

// inventory returns the items of all pages, as text.
func (e *env) inventory(request *lathev1.InventoryRequest) (items []string) {
	e.Helper()
	for {
		page, err := e.api.sites.Inventory(e.ctx, request)
		require.NoError(e, err)
		assert.Empty(e, page.GetGaps())
		if request.GetPageSize() > 0 {
			assert.LessOrEqual(e, len(page.GetItems()), int(request.GetPageSize()))
		}
		for _, item := range page.GetItems() {
			assert.NotContains(e, []string{item.GetType(), item.GetName(), item.GetField()}, "", "%v", item)
			items = append(items, item.GetKind().String()+" "+item.GetType()+" "+item.GetName())
		}
		if page.GetNextPageToken() == "" {
			return items
		}
		request.PageToken = page.GetNextPageToken()
	}
}

func inventoryPagesAndKinds(e *env) {
	e.platform.OfferInventory()
	site := &lathev1.Selector{Site: e.site}
	all := e.inventory(&lathev1.InventoryRequest{Ref: site})
	assert.Equal(e, all, e.inventory(&lathev1.InventoryRequest{Ref: site, PageSize: 2}))

	var byKind []string
	for kind := lathev1.InventoryKind_INVENTORY_KIND_IMAGE; kind <= lathev1.InventoryKind_INVENTORY_KIND_FAILURE_DOMAIN; kind++ {
		items := e.inventory(&lathev1.InventoryRequest{Ref: site, Kind: kind})
		assert.IsIncreasing(e, items)
		byKind = append(byKind, items...)
	}
	require.NotEmpty(e, all)
	assert.Equal(e, all, byKind)

	_, err := e.api.sites.Inventory(e.ctx, &lathev1.InventoryRequest{Ref: site, PageToken: "made up"})
	e.refused(err, "INVALID_REQUEST", "page_token")
	_, err = e.api.sites.Inventory(e.ctx, &lathev1.InventoryRequest{Ref: &lathev1.Selector{Site: e.site, Name: "m"}})
	e.refused(err, "INVALID_REQUEST", "ref.name")

	e.undo(e.platform.Outage())
	_, err = e.api.sites.Inventory(e.ctx, &lathev1.InventoryRequest{Ref: site})
	e.refused(err, "SITE_UNREACHABLE")
}

func inventoryIsCutToTheTenant(e *env) {
	e.platform.OfferInventory()
	images := func(tenant string) []string {
		return e.inventory(&lathev1.InventoryRequest{Ref: &lathev1.Selector{Site: e.site, Tenant: tenant}, Kind: lathev1.InventoryKind_INVENTORY_KIND_IMAGE})
	}
	offered := images("team-a")
	require.NotEmpty(e, offered)
	theirs := e.ref("theirs")
	theirs.Tenant = "dev-b"
	e.run(theirs)
	assert.Equal(e, offered, images("team-a"), "another tenant's machine and disks are no images")

	_, err := e.api.sites.Inventory(e.ctx, &lathev1.InventoryRequest{Ref: &lathev1.Selector{Site: e.site, Tenant: "team-b"}})
	e.refused(err, "TENANT_NOT_ALLOWED")

	strict := siteOn(e.platform)
	strict.Isolation = "Strict"
	e.restartWith(config{Sites: map[string]site{e.site: strict}})
	assert.Empty(e, images("team-a"))
	assert.Subset(e, images(""), offered)
}
