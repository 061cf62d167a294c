package vsphere

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const domainField = "vsphere.failureDomains."

// listing answers one call of Inventory. It tries each name on the code that resolves a spec's names, and leaves out an
// object for which the tenant has no name that works.
type listing struct {
	backend.InventoryRequest
	datacenter *datacenter
	inventory  *inventory
	result     backend.Inventory
}

func (d *datacenter) list(ctx context.Context, req backend.InventoryRequest) (backend.Inventory, error) {
	if req.Kind == lathev1.InventoryKind_INVENTORY_KIND_SIZE {
		return backend.Inventory{}, nil
	}
	known, err := d.currentInventory(ctx, true)
	if err != nil {
		return backend.Inventory{}, err
	}
	l := &listing{InventoryRequest: req, datacenter: d, inventory: known}
	switch req.Kind {
	case lathev1.InventoryKind_INVENTORY_KIND_IMAGE:
		err = l.addImages(ctx)
	case lathev1.InventoryKind_INVENTORY_KIND_NETWORK:
		err = l.addNetworks(ctx)
	case lathev1.InventoryKind_INVENTORY_KIND_STORAGE:
		l.addDatastores()
		err = l.allowGap("storage policies", l.addPolicies(ctx))
	case lathev1.InventoryKind_INVENTORY_KIND_FAILURE_DOMAIN:
		l.addFailureDomains()
	}
	return l.result, err
}

// allowGap turns the lack of a right into a gap, and returns any other error.
func (l *listing) allowGap(what string, err error) error {
	if !fault.Is(err, fault.BackendForbidden) {
		return err
	}
	l.result.Gaps = append(l.result.Gaps, fmt.Sprintf("the site's user may not read the %s: %v", what, err))
	return nil
}

// allows reports whether a spec of the tenant may hold name in a field that an allow-list covers.
func (l *listing) allows(list, name string) bool {
	if !l.Bounds.HasLists() {
		return true
	}
	return l.Bounds.Allows(list, name) && l.inventory.staysWithin(l.Bounds, list, name)
}

// nameOf returns the shortest name that the tenant may use and that leads only to e, or else e's id. It returns "" if
// there is no such name.
func (l *listing) nameOf(e *entity, list string, resolve func(name string) []*entity) string {
	names := l.inventory.holding(e.ref).spellingsOf(e)
	slices.SortStableFunc(names, func(a, b string) int { return len(a) - len(b) })
	for _, name := range append(names, e.ref.Value, e.ref.String()) {
		if l.allows(list, name) && slices.Equal(resolve(name), []*entity{e}) {
			return name
		}
	}
	return ""
}

// add lists e under item, unless the tenant has no name for it. It reports whether it has done so.
func (l *listing) add(e *entity, item *lathev1.InventoryItem, list string, resolve func(name string) []*entity) bool {
	item.Name = l.nameOf(e, list, resolve)
	if item.GetName() == "" {
		return false
	}
	if own := unescaper.Replace(text(e.values["name"])); own != item.GetName() {
		item.DisplayName = own
	}
	l.result.Items = append(l.result.Items, item)
	return true
}

// place is a datacenter in which the tenant may make machines.
type place struct {
	*inventory
	// name is what a failure domain's datacenter field needs. It is empty for the main datacenter.
	name string
}

func (l *listing) places() []place {
	places := []place{{inventory: l.inventory}}
	for _, other := range l.inventory.all[1:] {
		name := l.nameOf(other.tree[other.datacenter.ref], "datacenters", func(name string) []*entity {
			return l.inventory.matchEverywhere(name, "Datacenter")
		})
		if name != "" {
			places = append(places, place{inventory: other, name: name})
		}
	}
	return places
}

// addIn is add for an object of one datacenter. In any but the main one, it passes over the names that are listed
// already, so that no two items are named alike.
func (l *listing) addIn(in place, e *entity, item *lathev1.InventoryItem, list string, resolve func(tree, string) []*entity) bool {
	if in.name == "" {
		return l.add(e, item, list, func(name string) []*entity { return resolve(in.tree, name) })
	}
	item.Description = "for a failure domain with datacenter " + in.name
	return l.add(e, item, list, func(name string) []*entity {
		isListed := slices.ContainsFunc(l.result.Items, func(other *lathev1.InventoryItem) bool {
			return other.GetType() == item.GetType() && other.GetName() == name
		})
		if isListed {
			return nil
		}
		return resolve(in.tree, name)
	})
}

func (l *listing) addNetworks(ctx context.Context) error {
	uplinks, err := l.readUplinks(ctx)
	if err != nil {
		return err
	}
	resolve := func(t tree, name string) []*entity { return t.match(name, networkKinds...) }
	for _, in := range l.places() {
		for _, network := range in.match("", networkKinds...) {
			if !uplinks[network.ref] {
				l.addIn(in, network, &lathev1.InventoryItem{Type: network.ref.Type, Field: "vsphere.interfaces.network"}, "networks", resolve)
			}
		}
	}
	return nil
}

// readUplinks returns the port groups that connect a switch to its hosts' own cards. No VM can join one.
func (l *listing) readUplinks(ctx context.Context) (map[moref]bool, error) {
	const kind, path = "DistributedVirtualPortgroup", "config.uplink"
	objects, err := l.datacenter.read(ctx, objectSpecs(refsOf(l.inventory.matchEverywhere("", kind))...),
		types.PropertySpec{Type: kind, PathSet: []string{path}})
	if err != nil {
		return nil, fmt.Errorf("reading the port groups: %w", err)
	}
	uplinks := map[moref]bool{}
	for _, read := range objects {
		uplinks[read.ref] = as[bool](read.values[path])
	}
	return uplinks, nil
}

func refsOf(entities []*entity) []moref {
	refs := make([]moref, len(entities))
	for i, e := range entities {
		refs[i] = e.ref
	}
	return refs
}

// addDatastores lists the datastores and datastore clusters that can take a VM now.
func (l *listing) addDatastores() {
	for _, in := range l.places() {
		for _, storage := range in.match("", "Datastore", podKind) {
			usable := filter(in.datastoresIn(storage.ref), in.takesVMs)
			if len(usable) == 0 {
				continue
			}
			item := &lathev1.InventoryItem{Type: "Datastore", Field: "vsphere.datastore", DiskGib: in.freeGiB(usable)}
			if storage.ref.Type == podKind {
				item.Type = "DatastoreCluster"
			}
			l.addIn(in, storage, item, "storage", tree.storage)
		}
	}
}

func (t tree) freeGiB(datastores []moref) int64 {
	var free int64
	for _, ref := range datastores {
		free += t.summaryOf(ref).FreeSpace
	}
	return free >> 30
}

// addPolicies lists the storage policies that some datastore fits.
func (l *listing) addPolicies(ctx context.Context) error {
	client, err := l.datacenter.policyClient(ctx)
	if err != nil {
		return err
	}
	profiles, err := readProfiles(ctx, client)
	if err != nil {
		return err
	}
	var datastores []*entity
	for _, in := range l.places() {
		datastores = append(datastores, in.match("", "Datastore")...)
	}
	seen := map[string]bool{}
	for _, each := range profiles {
		profile := each.GetPbmProfile()
		// A spec gets the first policy of a name.
		if seen[profile.Name] || !l.Bounds.Allows("storage", profile.Name) {
			continue
		}
		seen[profile.Name] = true
		fitting, err := fittingDatastores(ctx, client, profile.ProfileId, datastores)
		if err != nil {
			return err
		}
		if len(fitting) > 0 {
			l.result.Items = append(l.result.Items, &lathev1.InventoryItem{
				Type: "StoragePolicy", Field: "vsphere.storagePolicy", Name: profile.Name, Description: profile.Description,
			})
		}
	}
	return nil
}

// addFailureDomains lists what a failure domain is declared with. vCenter itself has no failure domains.
func (l *listing) addFailureDomains() {
	resolve := func(t tree, name string) []*entity { return t.match(name, computeKinds...) }
	// Several compute clusters can have a host group of one name.
	clustersOfGroup := map[string][]string{}
	for _, in := range l.places() {
		if in.name != "" {
			l.result.Items = append(l.result.Items, &lathev1.InventoryItem{Type: "Datacenter", Field: domainField + "datacenter", Name: in.name})
		}
		for _, compute := range in.match("", computeKinds...) {
			item := &lathev1.InventoryItem{Type: "ComputeCluster", Field: domainField + "computeCluster"}
			isListed := l.addIn(in, compute, item, "pools", resolve)
			if !isListed {
				continue
			}
			for _, group := range configOf(compute).Group {
				name := group.GetClusterGroupInfo().Name
				isAllowed := len(l.Bounds.CheckOptional("hostGroups", name, "")) == 0
				if isAllowed && len(hostGroup(compute, name)) > 0 {
					clustersOfGroup[name] = append(clustersOfGroup[name], item.GetName())
				}
			}
		}
	}
	for name, clusters := range clustersOfGroup {
		l.result.Items = append(l.result.Items, &lathev1.InventoryItem{
			Type: "HostGroup", Field: domainField + "hostGroup", Name: name, Description: "in compute cluster " + strings.Join(clusters, ", "),
		})
	}
}
