package vsphere

import (
	"fmt"
	"maps"
	"slices"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/types"
)

const (
	kibPerGiB = 1 << 20

	scsiBuses = 4
	scsiUnits = 16
	// scsiOwnUnit is the unit number that a SCSI controller itself occupies on its bus.
	scsiOwnUnit = 7
)

func disksOf(devices object.VirtualDeviceList) []*types.VirtualDisk {
	var disks []*types.VirtualDisk
	for _, device := range devices {
		if disk, ok := device.(*types.VirtualDisk); ok {
			disks = append(disks, disk)
		}
	}
	return disks
}

// hasNonPersistentRoot reports whether the first disk is in a mode that discards its changes at power-off.
func hasNonPersistentRoot(devices object.VirtualDeviceList) bool {
	disks := disksOf(devices)
	if len(disks) == 0 {
		return false
	}
	var mode string
	switch backing := disks[0].Backing.(type) {
	case *types.VirtualDiskFlatVer2BackingInfo:
		mode = backing.DiskMode
	case *types.VirtualDiskSeSparseBackingInfo:
		mode = backing.DiskMode
	case *types.VirtualDiskSparseVer2BackingInfo:
		mode = backing.DiskMode
	}
	return mode == string(types.VirtualDiskModeIndependent_nonpersistent) || mode == string(types.VirtualDiskModeNonpersistent)
}

// busOf returns a controller's name in a VMX file, and how many units new disks may use on it.
func busOf(device types.BaseVirtualDevice) (name string, units int32) {
	switch controller := device.(type) {
	case types.BaseVirtualSCSIController:
		return fmt.Sprintf("scsi%d", controller.GetVirtualSCSIController().BusNumber), scsiUnits
	case types.BaseVirtualSATAController:
		return fmt.Sprintf("sata%d", controller.GetVirtualSATAController().BusNumber), 30
	case *types.VirtualNVMEController:
		return fmt.Sprintf("nvme%d", controller.BusNumber), 15
	case *types.VirtualIDEController:
		return fmt.Sprintf("ide%d", controller.BusNumber), 0
	}
	return "", 0
}

// slotOf returns a device's bus and unit, such as "scsi0:1". Unlike the device key, the slot is known before the clone.
func slotOf(devices object.VirtualDeviceList, device *types.VirtualDevice) string {
	bus, _ := busOf(devices.FindByKey(device.ControllerKey))
	if device.UnitNumber == nil {
		return bus
	}
	return fmt.Sprintf("%s:%d", bus, *device.UnitNumber)
}

func capacityKiB(disk *types.VirtualDisk) int64 {
	return max(disk.CapacityInKB, disk.CapacityInBytes/1024)
}

func resized(disk *types.VirtualDisk, kib int64) *types.VirtualDeviceConfigSpec {
	grown := *disk
	grown.CapacityInKB, grown.CapacityInBytes = kib, kib*1024
	return change(types.VirtualDeviceConfigSpecOperationEdit, &grown)
}

func (b *builder) setDisks(from *source) {
	if from == nil {
		return
	}
	b.plan.DiskKiB = map[string]int64{}
	disks := disksOf(from.devices)
	location := &b.request.Spec.Location
	for _, disk := range disks {
		b.marks.Disks = append(b.marks.Disks, slotOf(from.devices, &disk.VirtualDevice))
		if b.profile != nil && location.Datastore != nil {
			location.Disk = append(location.Disk, types.VirtualMachineRelocateSpecDiskLocator{
				DiskId: disk.Key, Datastore: *location.Datastore, DiskMoveType: location.DiskMoveType, Profile: b.profile,
			})
		}
	}
	for i, gib := range slices.Concat([]int32{b.spec.GetDiskGib()}, b.spec.GetAdditionalDisksGib()) {
		kib := int64(gib) * kibPerGiB
		field := "disk_gib"
		if i > 0 {
			field = fmt.Sprintf("additional_disks_gib[%d]", i-1)
		}
		switch {
		case gib == 0, b.linked(from) && b.spec.GetCloneMode() == linkedIfPossible:
		case i >= len(disks):
			b.refuseFromInventory(field, "is for disk %d, and the template has %d", i+1, len(disks))
		case kib < capacityKiB(disks[i]):
			b.refuseFromInventory(field, "is less than the template's %g GiB, and a disk cannot shrink", float64(capacityKiB(disks[i]))/kibPerGiB)
		case kib == capacityKiB(disks[i]):
		case b.linked(from):
			b.refuseFromInventory(field, "a linked clone cannot grow the template's %g GiB; use clone_mode Full", float64(capacityKiB(disks[i]))/kibPerGiB)
		default:
			b.plan.DiskKiB[b.marks.Disks[i]] = kib
			b.config.DeviceChange = append(b.config.DeviceChange, resized(disks[i], kib))
		}
	}
	b.addDataDisks(slices.Clone(from.devices))
}

func (b *builder) addDataDisks(devices object.VirtualDeviceList) {
	for i, wanted := range b.spec.GetDataDisks() {
		controller, unit, ok := freeSlot(devices)
		if !ok {
			added := b.newSCSIController(devices)
			if added == nil {
				b.refuseFromInventory(fmt.Sprintf("data_disks[%d]", i), "does not fit on the VM's disk controllers")
				return
			}
			devices = append(devices, added)
			b.config.DeviceChange = append(b.config.DeviceChange, change(types.VirtualDeviceConfigSpecOperationAdd, added))
			controller, unit = added.Key, 0
		}
		kib := int64(wanted.GetSizeGib()) * kibPerGiB
		provisioning := wanted.GetProvisioning()
		disk := &types.VirtualDisk{
			CapacityInKB: kib, CapacityInBytes: kib * 1024,
			VirtualDevice: types.VirtualDevice{
				Key: b.newKey(), ControllerKey: controller, UnitNumber: &unit,
				Backing: &types.VirtualDiskFlatVer2BackingInfo{
					DiskMode:        string(types.VirtualDiskModePersistent),
					ThinProvisioned: new(provisioning == "" || provisioning == "Thin"),
					EagerlyScrub:    new(provisioning == "EagerlyZeroed"),
				},
			},
		}
		devices = append(devices, disk)
		slot := slotOf(devices, &disk.VirtualDevice)
		b.marks.Disks = append(b.marks.Disks, slot)
		b.plan.DiskKiB[slot] = kib
		add := change(types.VirtualDeviceConfigSpecOperationAdd, disk)
		add.FileOperation = types.VirtualDeviceConfigSpecFileOperationCreate
		add.Profile = b.profile
		b.config.DeviceChange = append(b.config.DeviceChange, add)
	}
}

// freeSlot prefers the first disk's controller, for which the guest surely has a driver.
func freeSlot(devices object.VirtualDeviceList) (controllerKey, unit int32, ok bool) {
	controllers := devices.SelectByType((*types.VirtualSCSIController)(nil))
	if disks := disksOf(devices); len(disks) > 0 {
		controllers = slices.Insert(controllers, 0, devices.FindByKey(disks[0].ControllerKey))
	}
	for _, controller := range controllers {
		_, units := busOf(controller)
		_, scsi := controller.(types.BaseVirtualSCSIController)
		for unit := range units {
			key := controller.GetVirtualDevice().Key
			taken := slices.ContainsFunc(devices, func(device types.BaseVirtualDevice) bool {
				other := device.GetVirtualDevice()
				return other.ControllerKey == key && other.UnitNumber != nil && *other.UnitNumber == unit
			})
			if !taken && (!scsi || unit != scsiOwnUnit) {
				return key, unit, true
			}
		}
	}
	return 0, 0, false
}

func (b *builder) newSCSIController(devices object.VirtualDeviceList) *types.ParaVirtualSCSIController {
	for bus := range int32(scsiBuses) {
		taken := slices.ContainsFunc(devices, func(device types.BaseVirtualDevice) bool {
			controller, ok := device.(types.BaseVirtualSCSIController)
			return ok && controller.GetVirtualSCSIController().BusNumber == bus
		})
		if !taken {
			controller := &types.ParaVirtualSCSIController{}
			controller.Key = b.newKey()
			controller.BusNumber = bus
			controller.SharedBus = types.VirtualSCSISharingNoSharing
			controller.ScsiCtlrUnitNumber = scsiOwnUnit
			return controller
		}
	}
	return nil
}

// growDisks returns the changes that grow disks to their planned sizes, in case vCenter ignored the sizes in the
// clone request. If a planned disk does not exist, it returns that disk's slot as missing.
func growDisks(devices object.VirtualDeviceList, sizes map[string]int64) (changes []types.BaseVirtualDeviceConfigSpec, missing string) {
	disks := disksOf(devices)
	for _, slot := range slices.Sorted(maps.Keys(sizes)) {
		i := slices.IndexFunc(disks, func(disk *types.VirtualDisk) bool { return slotOf(devices, &disk.VirtualDevice) == slot })
		if i < 0 {
			return nil, slot
		}
		if capacityKiB(disks[i]) < sizes[slot] {
			changes = append(changes, resized(disks[i], sizes[slot]))
		}
	}
	return changes, ""
}
