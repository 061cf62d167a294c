package vsphere

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/vmware/govmomi/vapi/library"
	"github.com/vmware/govmomi/vapi/rest"
	"github.com/vmware/govmomi/vim25/types"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func (l *listing) addImages(ctx context.Context) error {
	if err := l.addTemplates(ctx); err != nil {
		return err
	}
	return l.allowGap("content libraries", l.addLibraryItems(ctx))
}

func imageItem(itemType string, from *source) *lathev1.InventoryItem {
	item := &lathev1.InventoryItem{
		Type: itemType, Field: "vsphere.template", Description: from.guestID, Cpus: from.cpus, MemoryMib: from.memoryMiB,
	}
	if disks := disksOf(from.devices); len(disks) > 0 {
		// It is rounded up, so that a spec can use it for the disk's size.
		item.DiskGib = (capacityKiB(disks[0]) + kibPerGiB - 1) / kibPerGiB
	}
	return item
}

// addTemplates lists the templates. A spec can also name a VM, but few VMs are meant for that.
func (l *listing) addTemplates(ctx context.Context) error {
	refs, err := l.findTemplatesAndNamesakes(ctx)
	if err != nil {
		return err
	}
	sources, err := l.datacenter.readSources(ctx, l.inventory, refs)
	if err != nil {
		return err
	}
	resolve := func(name string) (matches []*entity) {
		candidates := l.inventory.templateCandidates(name)
		named := filter(sources, func(from *source) bool { return slices.Contains(candidates, from.entity) })
		for _, from := range l.inventory.nearestSources(name, usableSources(named, l.Tenant)) {
			matches = append(matches, from.entity)
		}
		return matches
	}
	for _, from := range usableSources(sources, l.Tenant) {
		if from.template {
			l.add(from.entity, imageItem("Template", from), "templates", resolve)
		}
	}
	return nil
}

// findTemplatesAndNamesakes also returns the VMs that have a template's name, since they can make that name ambiguous.
func (l *listing) findTemplatesAndNamesakes(ctx context.Context) ([]moref, error) {
	vms := refsOf(l.inventory.matchEverywhere("", "VirtualMachine"))
	objects, err := l.datacenter.read(ctx, objectSpecs(vms...), types.PropertySpec{Type: "VirtualMachine", PathSet: []string{"name", "config.template"}})
	if err != nil {
		return nil, fmt.Errorf("looking for templates: %w", err)
	}
	isTemplateName := map[string]bool{}
	for _, read := range objects {
		if as[bool](read.values["config.template"]) {
			isTemplateName[text(read.values["name"])] = true
		}
	}
	var refs []moref
	for _, read := range objects {
		if read.err == nil && isTemplateName[text(read.values["name"])] {
			refs = append(refs, read.ref)
		}
	}
	return refs, nil
}

// addLibraryItems lists the content libraries' VM templates. No other type of item can be cloned.
func (l *listing) addLibraryItems(ctx context.Context) error {
	var items []namedItem
	err := l.datacenter.site.withREST(ctx, func(client *rest.Client) (err error) {
		items, err = l.readLibraryItems(ctx, client)
		return err
	})
	if err != nil {
		return err
	}
	var refs []moref
	for _, item := range items {
		if !slices.Contains(refs, item.template) {
			refs = append(refs, item.template)
		}
	}
	sources, err := l.datacenter.readSources(ctx, l.inventory, refs)
	if err != nil {
		return err
	}
	for _, item := range items {
		behind := filter(sources, func(from *source) bool { return from.ref == item.template && from.hasConfig() })
		for _, from := range usableSources(behind, l.Tenant) {
			listed := imageItem("LibraryItem", from)
			listed.Name = item.specName
			if item.specName != item.name {
				listed.DisplayName = item.name
			}
			l.result.Items = append(l.result.Items, listed)
		}
	}
	return nil
}

// namedItem is a library item, and the name by which a spec of the tenant can select it.
type namedItem struct {
	libraryItem
	specName string
}

func (l *listing) readLibraryItems(ctx context.Context, client *rest.Client) ([]namedItem, error) {
	manager := library.NewManager(client)
	ids, err := manager.FindLibraryItems(ctx, library.FindItem{Type: library.ItemTypeVMTX})
	if err != nil {
		return nil, err
	}
	var items []namedItem
	for _, id := range ids {
		item, err := readLibraryItem(ctx, client, id)
		if hasStatus(err, http.StatusNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		name, err := l.nameOfItem(ctx, manager, item)
		if err != nil {
			return nil, err
		}
		if name != "" && item.template.Value != "" {
			items = append(items, namedItem{libraryItem: item, specName: name})
		}
	}
	return items, nil
}

// nameOfItem is nameOf for a library item. It prefers the full path, which no later VM can take from the item.
func (l *listing) nameOfItem(ctx context.Context, manager *library.Manager, item libraryItem) (string, error) {
	for _, name := range []string{item.path, item.path[1:], item.name, item.id} {
		// A spec's template is looked for in the datacenter first.
		if !l.allows("templates", name) || len(l.inventory.templateCandidates(name)) > 0 {
			continue
		}
		ids, err := findItemIDs(ctx, manager, name)
		if err != nil {
			return "", err
		}
		if slices.Equal(ids, []string{item.id}) {
			return name, nil
		}
	}
	return "", nil
}
