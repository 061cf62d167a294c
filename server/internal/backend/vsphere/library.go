package vsphere

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/vapi/library"
	"github.com/vmware/govmomi/vapi/rest"
	"github.com/vmware/govmomi/vapi/vcenter"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// A content library's VM template is an ordinary template in the inventory, which Lathe clones like any other. The
// library's own deploy calls are not used. They return no task that another lathe-server could find, and the one for a
// VM template takes neither marks nor UUIDs, so a lost answer could leave a VM that is nobody's.

// libraryItem is an item in a content library.
type libraryItem struct {
	id, name string
	// path is "/library/item", as govc writes it. Several libraries can have the same name.
	path, itemType string
	// template is the item's current version. It is set only for a VM template.
	template moref
}

// librarySources returns the template behind the library item that name selects. If there are such items and they
// cannot be cloned, or if it cannot look for them, it records that against the template field and reports it.
func (b *builder) librarySources(ctx context.Context, name string) (sources []*source, refused bool, err error) {
	items, err := b.inventory.libraryItems.Get(ctx, name, func() ([]libraryItem, error) { return b.datacenter.site.findLibraryItems(ctx, name) })
	switch {
	case fault.Is(err, fault.BackendForbidden):
		b.refuseFromInventory("template", "template %q was not found in the datacenter, and the content libraries cannot be read: %v", name, err)
		return nil, true, nil
	case err != nil && ctx.Err() != nil:
		return nil, false, err
	case err != nil:
		// The name may be a mistake or a library item, so neither the spec nor the whole site is blamed.
		b.noteOutage("template", fault.BackendError,
			"template %q was not found in the datacenter, and the content libraries could not be searched: %v", name, err)
		return nil, true, nil
	case len(items) == 0:
		return nil, false, nil
	}
	if problem := whyNotCloneable(b.req.Marks.Tenant, name, items); problem != "" {
		b.refuseFromInventory("template", "%s", problem)
		return nil, true, nil
	}
	item := items[0]
	sources, err = b.inventory.librarySources.Get(ctx, item.template.Value, func() ([]*source, error) {
		read, err := b.datacenter.readSources(ctx, b.inventory, []moref{item.template})
		for _, from := range read {
			from.entity = &entity{properties: properties{ref: from.ref}, path: item.path}
		}
		return read, err
	})
	return sources, false, err
}

// whyNotCloneable returns "" if items is one VM template.
func whyNotCloneable(tenant, name string, items []libraryItem) string {
	switch {
	case len(items) > 1:
		var matches []*entity
		for _, item := range items {
			matches = append(matches, &entity{properties: properties{ref: moref{Value: item.id}}, path: item.path})
		}
		return mismatchFor(tenant, "library item", name, matches)
	case items[0].itemType == library.ItemTypeOVF:
		return fmt.Sprintf("library item %q is an OVF template, which cannot be cloned. Deploy it once with `govc library.deploy`, "+
			"run `govc vm.markastemplate` on that VM, and name the VM here", name)
	case items[0].itemType != library.ItemTypeVMTX:
		return fmt.Sprintf("library item %q is of type %q; name a VM template", name, items[0].itemType)
	}
	return ""
}

// findLibraryItems returns the items that "library/item", an item's name or an item's id selects, in order of path.
func (s *site) findLibraryItems(ctx context.Context, name string) (items []libraryItem, err error) {
	err = s.withREST(ctx, func(client *rest.Client) error {
		items = nil
		ids, err := findItemIDs(ctx, library.NewManager(client), name)
		if err != nil {
			return err
		}
		for _, id := range ids {
			item, err := readLibraryItem(ctx, client, id)
			if hasStatus(err, http.StatusNotFound) {
				continue
			}
			if err != nil {
				return err
			}
			items = append(items, item)
		}
		return nil
	})
	slices.SortFunc(items, func(a, b libraryItem) int { return strings.Compare(a.path, b.path) })
	return items, err
}

func findItemIDs(ctx context.Context, manager *library.Manager, name string) ([]string, error) {
	libraryName, itemName, hasLibrary := strings.Cut(strings.TrimPrefix(name, "/"), "/")
	if !hasLibrary {
		ids, err := manager.FindLibraryItems(ctx, library.FindItem{Name: name})
		if id, notAnID := uuid.Parse(name); notAnID == nil && len(ids) == 0 {
			ids = []string{id.String()}
		}
		return ids, err
	}
	if libraryName == "" || itemName == "" {
		// A search for an empty name would match everything.
		return nil, nil
	}
	libraries, err := manager.FindLibrary(ctx, library.Find{Name: libraryName})
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, id := range libraries {
		found, err := manager.FindLibraryItems(ctx, library.FindItem{LibraryID: id, Name: itemName})
		if err != nil {
			return nil, err
		}
		ids = append(ids, found...)
	}
	return ids, nil
}

func readLibraryItem(ctx context.Context, client *rest.Client, id string) (libraryItem, error) {
	manager := library.NewManager(client)
	item, err := manager.GetLibraryItem(ctx, id)
	if err != nil {
		return libraryItem{}, err
	}
	parent, err := manager.GetLibraryByID(ctx, item.LibraryID)
	if err != nil {
		return libraryItem{}, err
	}
	found := libraryItem{id: id, name: item.Name, path: "/" + parent.Name + "/" + item.Name, itemType: item.Type}
	if item.Type != library.ItemTypeVMTX {
		return found, nil
	}
	info, err := vcenter.NewManager(client).GetLibraryTemplateInfo(ctx, id)
	if err != nil {
		return libraryItem{}, err
	}
	found.template = moref{Type: "VirtualMachine", Value: info.VmTemplate}
	return found, nil
}
