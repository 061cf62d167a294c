package vsphere

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

var privilegeTopic = backend.Topic{Name: "privileges", Advice: "Add them to a role that the site's user has on that object."}

// vmPrivileges are those that every machine needs on its folder.
var vmPrivileges = []string{
	"VirtualMachine.Inventory.CreateFromExisting", "VirtualMachine.Inventory.Delete",
	"VirtualMachine.Interact.PowerOn", "VirtualMachine.Interact.PowerOff",
	"VirtualMachine.Config.AdvancedConfig", "VirtualMachine.Config.Settings", "VirtualMachine.Config.RemoveDisk",
}

func (v validator) need(ref moref, field string, privileges ...string) {
	if v.fields[ref] == "" {
		v.fields[ref] = field
	}
	v.privileges[ref] = append(v.privileges[ref], privileges...)
}

// notePrivileges records the privileges that creating this machine needs, and only those for features that its spec
// uses.
func (v validator) notePrivileges(b *builder, from *source, path string) {
	spec := b.spec
	location := b.request.Spec.Location
	if from != nil && from.template {
		v.need(from.ref, path+"template", "VirtualMachine.Provisioning.DeployTemplate")
	} else if from != nil {
		v.need(from.ref, path+"template", "VirtualMachine.Provisioning.Clone")
	}
	if folder := b.request.Folder; folder != (moref{}) {
		v.need(folder, path+"folder", vmPrivileges...)
		for privilege, used := range map[string]bool{
			"VirtualMachine.Config.CPUCount":               spec.GetCpus() != 0,
			"VirtualMachine.Config.Memory":                 spec.GetMemoryMib() != 0,
			"VirtualMachine.Config.Resource":               spec.GetCpuAllocation() != nil || spec.GetMemoryAllocation() != nil,
			"VirtualMachine.Config.AddRemoveDevice":        len(spec.GetInterfaces())+len(spec.GetPciDevices()) > 0,
			"VirtualMachine.Config.AddNewDisk":             len(spec.GetDataDisks()) > 0,
			"VirtualMachine.Config.DiskExtend":             len(b.plan.DiskKiB) > len(spec.GetDataDisks()),
			"VirtualMachine.Config.UpgradeVirtualHardware": spec.GetHardwareVersion() != "",
		} {
			if used {
				v.need(folder, path+"folder", privilege)
			}
		}
	}
	if location.Pool != nil {
		v.need(*location.Pool, path+"resource_pool", "Resource.AssignVMToPool")
	}
	if location.Datastore != nil {
		v.need(*location.Datastore, path+"datastore", "Datastore.AllocateSpace")
	}
	if b.marks.Affinity != (affinity{}) && usesDRS(b.cluster()) {
		v.need(b.cluster().ref, path+"resource_pool", "Host.Inventory.EditCluster")
	}
	for i, wanted := range spec.GetInterfaces() {
		if matches := v.inventory.match(wanted.GetNetwork(), networkKinds...); len(matches) == 1 {
			v.need(matches[0].ref, fmt.Sprintf("%sinterfaces[%d].network", path, i), "Network.Assign")
		}
	}
}

func (v validator) checkPrivileges(ctx context.Context) error {
	if len(v.privileges) == 0 {
		return nil
	}
	v.Ran(privilegeTopic)
	answer, err := methods.FetchUserPrivilegeOnEntities(ctx, v.datacenter, &types.FetchUserPrivilegeOnEntities{
		This: *v.datacenter.content.AuthorizationManager, UserName: v.datacenter.site.username, Entities: slices.SortedFunc(maps.Keys(v.privileges), compareAge),
	})
	if fault.Is(err, fault.BackendForbidden) {
		v.Warn(privilegeTopic, "site", "could not be checked: %v", err)
		return nil
	}
	if err != nil {
		return err
	}
	for _, held := range answer.Returnval {
		missing := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(v.privileges[held.Entity]))),
			func(privilege string) bool { return slices.Contains(held.Privileges, privilege) })
		if len(missing) > 0 {
			v.Fail(privilegeTopic, v.fields[held.Entity], "on %s the user lacks: %s", v.pathOf(held.Entity), strings.Join(missing, ", "))
		}
	}
	return nil
}
