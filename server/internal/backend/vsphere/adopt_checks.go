package vsphere

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// adoptionPrivileges are those that Lathe needs on a VM to mark it, to stop and start it, and to delete it.
var adoptionPrivileges = []string{
	"VirtualMachine.Config.AdvancedConfig", "VirtualMachine.Config.RemoveDisk",
	"VirtualMachine.Interact.PowerOff", "VirtualMachine.Interact.PowerOn", "VirtualMachine.Inventory.Delete",
}

func (a adoption) refuse(format string, args ...any) error {
	return fault.New(fault.AdoptRefused, "%s cannot be adopted: %s", a.req.ProviderID, fmt.Sprintf(format, args...))
}

func (a adoption) nameTaken() error {
	return fault.New(fault.NameTaken, "the name %q belongs to another VM than %s; pick another", a.req.Marks.Name, a.req.ProviderID)
}

// checkMarked returns a VM that has marks if it is the very machine that the request asks for.
func (a adoption) checkMarked(ctx context.Context, vm *vmDetail) (*foundVM, error) {
	d := a.datacenter
	owner := backend.Owner{ID: a.req.Marks.Owner, Tenant: a.req.Marks.Tenant}
	switch {
	case !owner.Owns(vm.marks.Marks):
		return nil, a.req.CheckMarks(vm.marks.Marks)
	case vm.template:
		return nil, a.refuse("it is a template")
	case d.markedName(&vm.vmSummary) == "":
		return nil, a.refuse("it has the marks of a site with another main datacenter; release it through that site first")
	}
	search, err := d.searchAfresh(ctx, vm.marks.Name, lookupHint{})
	if err != nil {
		return nil, err
	}
	own := search.machine(vm.ref)
	isSeenAsCopy := slices.ContainsFunc(search.Copies, func(m backend.Machine) bool { return m.ID == vm.ref.Value })
	if own == nil && vm.isMachine() && !isSeenAsCopy {
		// It has been released or deleted since it was read.
		return nil, errVMChanged
	}
	if own == nil {
		return nil, a.refuse("it is a copy of machine %q; remove its lathe.* keys from extraConfig first", vm.marks.Name)
	}
	if err := a.req.CheckMarks(vm.marks.Marks); err != nil {
		return nil, err
	}
	return own, nil
}

// checkUnmarked returns why a VM without marks cannot be adopted, or nil.
func (a adoption) checkUnmarked(ctx context.Context, vm *vmDetail, place *inventory) error {
	// The bounds come first, so that a tenant learns nothing more about a VM outside them.
	if list := a.listThatForbids(vm, place); list != "" {
		return a.refuse("it is in a place that the site does not list under allow.%s", list)
	}
	switch {
	case vm.template:
		return a.refuse("it is a template")
	case !vm.reachable(), !vm.hasConfig():
		return a.refuse("vCenter cannot reach the VM, which it reports as %s", vm.connection)
	case vm.badMarks:
		return a.refuse("its %s key is damaged, so it may be another owner's; repair or remove that key", marksKey)
	case vm.managedBy != "":
		return a.refuse("the vCenter extension %q manages it", vm.managedBy)
	case !vm.on():
		return a.refuse("it is switched off or suspended; switch it on first")
	case vm.question != nil:
		return a.refuse("it waits for the answer to a question; answer that first")
	}
	if err := a.checkNameIsFree(ctx, vm); err != nil {
		return err
	}
	return a.checkPrivileges(ctx, vm)
}

// checkNameIsFree fails if the name leads to another VM, even one without marks: once this VM was deleted, the machine
// could never be reported as gone.
func (a adoption) checkNameIsFree(ctx context.Context, vm *vmDetail) error {
	search, err := a.datacenter.searchAfresh(ctx, a.req.Marks.Name, lookupHint{})
	if err != nil {
		return err
	}
	isAnother := func(ref moref) bool { return ref != vm.ref }
	switch {
	case search.machine(vm.ref) != nil:
		return errVMChanged
	case len(search.Machines) > 0, slices.ContainsFunc(search.unmarked, isAnother), a.datacenter.isCloning(a.req.Marks.Name):
		return a.nameTaken()
	case len(search.unmarked) > 0:
		// This is the VM itself, which was released.
		return nil
	default:
		return search.outOfReach
	}
}

func (a adoption) checkPrivileges(ctx context.Context, vm *vmDetail) error {
	d := a.datacenter
	answer, err := methods.FetchUserPrivilegeOnEntities(ctx, d, &types.FetchUserPrivilegeOnEntities{
		This: *d.content.AuthorizationManager, UserName: d.site.username, Entities: []moref{vm.ref},
	})
	if fault.Is(err, fault.BackendForbidden) {
		// A user who may not ask can still have the privileges.
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading the user's privileges: %w", err)
	}
	for _, held := range answer.Returnval {
		missing := filter(adoptionPrivileges, func(privilege string) bool { return !slices.Contains(held.Privileges, privilege) })
		if len(missing) > 0 {
			return a.refuse("on %s the site's user lacks: %s", vm.ref.Value, strings.Join(missing, ", "))
		}
	}
	return nil
}

// listThatForbids returns the allow-list by which none of the tenant's specs could have put a VM where this one is, or "".
// Datastores and networks are not checked, because a clone takes those from its template without the spec naming them.
func (a adoption) listThatForbids(vm *vmDetail, place *inventory) string {
	if !a.req.Bounds.HasLists() {
		return ""
	}
	isMainDatacenter := place.datacenter.ref == a.datacenter.ref
	switch {
	case !isMainDatacenter && !place.isListed(a.req.Bounds, "datacenters", place.datacenter.ref):
		return "datacenters"
	case !a.mayUseFolder(moref{Type: "Folder", Value: vm.folder}, place):
		return "folders"
	case !a.mayUsePool(vm.pool, place):
		return "pools"
	default:
		return ""
	}
}

// mayUseFolder reports whether a folder is listed, or is the one that a spec gets by naming none.
func (a adoption) mayUseFolder(folder moref, place *inventory) bool {
	b := &builder{datacenter: a.datacenter, inventory: place}
	return folder == b.chooseFolder() || place.isListed(a.req.Bounds, "folders", folder)
}

// mayUsePool reports whether a pool is listed, is the root pool of a listed compute cluster, or is the one that a spec gets
// by naming none.
func (a adoption) mayUsePool(ref moref, place *inventory) bool {
	pool := place.tree[ref]
	if pool == nil {
		return false
	}
	b := &builder{datacenter: a.datacenter, inventory: place}
	usual := b.choosePool()
	if (usual != nil && *usual == ref) || place.isListed(a.req.Bounds, "pools", ref) {
		return true
	}
	compute := place.tree[as[moref](pool.values["owner"])]
	if compute == nil || !place.isListed(a.req.Bounds, "pools", compute.ref) {
		return false
	}
	// A failure domain that names only its compute cluster gets the site's pool there, or else the root pool.
	sitePool := a.datacenter.site.resourcePool
	isSitePool := sitePool != "" && slices.Equal(place.poolsOf(compute, sitePool), []*entity{pool})
	return isSitePool || as[moref](compute.values["resourcePool"]) == ref
}

// isListed reports whether an allow-list passes some name that means this object and no other.
func (inv *inventory) isListed(bounds backend.Bounds, list string, ref moref) bool {
	e := inv.tree[ref]
	if e == nil {
		return false
	}
	resolve := func(name string) []*entity { return inv.match(name, kindsOfList[list]...) }
	if ref.Type == "Folder" {
		resolve = inv.vmFolders
	}
	names := append(inv.spellingsOf(e), ref.Value, ref.String())
	return slices.ContainsFunc(names, func(name string) bool {
		return bounds.Allows(list, name) && slices.Equal(resolve(name), []*entity{e})
	})
}
