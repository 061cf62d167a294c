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
	"VirtualMachine.Inventory.Unregister", "VirtualMachine.Interact.AnswerQuestion", "VApp.ApplicationConfig", consolePrivilege,
}

const mayBeChecked = "vCenter may check it when it clones or configures the VM"

// advisedPrivileges are those without which machines may still work, so that their lack is only a warning. The API names
// the last three for a reconfiguration, and does not say whether a clone checks them.
var advisedPrivileges = map[string]string{
	"VirtualMachine.Inventory.Unregister":      "Delete needs it for an orphaned VM",
	"VirtualMachine.Interact.AnswerQuestion":   "Delete needs it for a VM that waits for an answer",
	consolePrivilege:                           "Console needs it for a screenshot",
	"VApp.ApplicationConfig":                   mayBeChecked,
	"VirtualMachine.Config.EditDevice":         mayBeChecked,
	"VirtualMachine.Interact.DeviceConnection": mayBeChecked,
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
		// PCI devices are added after the clone, and lock the VM's memory reservation.
		hasPCI := len(spec.GetPciDevices()) > 0
		for privilege, used := range map[string]bool{
			"VirtualMachine.Config.CPUCount":               spec.GetCpus() != 0,
			"VirtualMachine.Config.Memory":                 spec.GetMemoryMib() != 0,
			"VirtualMachine.Config.Resource":               spec.GetCpuAllocation() != nil || spec.GetMemoryAllocation() != nil || hasPCI,
			"VirtualMachine.Config.AddRemoveDevice":        hasPCI || slices.ContainsFunc(b.config.DeviceChange, isOfOtherThanDisk),
			"VirtualMachine.Config.EditDevice":             hasPCI || len(b.config.DeviceChange) > 0 || b.plan.StoragePolicy != "",
			"VirtualMachine.Interact.DeviceConnection":     len(spec.GetInterfaces()) > 0,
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
	if b.marks.Affinity.HostGroup != "" && usesDRS(b.cluster()) {
		v.need(b.cluster().ref, path+"resource_pool", "Host.Inventory.EditCluster")
	}
	for i, wanted := range spec.GetInterfaces() {
		if matches := b.inventory.match(wanted.GetNetwork(), networkKinds...); len(matches) == 1 {
			v.need(matches[0].ref, fmt.Sprintf("%sinterfaces[%d].network", path, i), "Network.Assign")
		}
	}
}

// isOfOtherThanDisk reports whether a change is to a device such as a network card, or the controller that data disks need.
func isOfOtherThanDisk(change types.BaseVirtualDeviceConfigSpec) bool {
	_, isDisk := change.GetVirtualDeviceConfigSpec().Device.(*types.VirtualDisk)
	return !isDisk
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
		field, path := v.fields[held.Entity], v.pathOf(held.Entity)
		var required []string
		for _, privilege := range missing {
			if why, isAdvised := advisedPrivileges[privilege]; isAdvised {
				v.Warn(privilegeTopic, field, "on %s the user lacks %s (%s)", path, privilege, why)
			} else {
				required = append(required, privilege)
			}
		}
		if len(required) > 0 {
			v.Fail(privilegeTopic, field, "on %s the user lacks: %s", path, strings.Join(required, ", "))
		}
	}
	return nil
}
