package backend

import lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"

// InventoryRequest asks for one kind of a site's inventory.
type InventoryRequest struct {
	// Kind is never unspecified.
	Kind  lathev1.InventoryKind
	Scope string
	// Tenant is empty for an administrator.
	Tenant string
	// Bounds are the tenant's. The backend applies all of them, including the lists in Driver.Named.
	Bounds Bounds
}

// Inventory is what a platform has of one kind.
type Inventory struct {
	// Items need no Kind, which the worker sets. Two items of one Type differ in Name.
	Items []*lathev1.InventoryItem
	// Gaps has a sentence for each list that the site's credentials may not read. Any other failure is an error.
	Gaps []string
}
