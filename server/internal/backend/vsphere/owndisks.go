package vsphere

import (
	"encoding/json"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// Destroying a VM deletes every disk that is attached to it. This file tells the disks that Lathe made from the others,
// such as CSI volumes.

// ownsDisk reports whether Lathe made a disk of the VM. The UUID alone would not show that, since the clones of a
// template can have its disks' UUIDs.
func (v *vmDetail) ownsDisk(disk *types.VirtualDisk) bool {
	slot := slotOf(v.devices, &disk.VirtualDevice)
	if isFirstClassDisk(disk) || !slices.Contains(v.marks.Disks, slot) {
		return false
	}
	file := fileOf(disk)
	// A clone puts its disks beside its VMX file.
	isBesideVMX := sameDirectory(file, v.vmxPath)
	recorded, current := v.recordedDisks()[slot], diskUUID(disk)
	if recorded == "" || current == "" {
		return isBesideVMX
	}
	return recorded == current && (isBesideVMX || isNamedAfter(file, v.name) || isNamedAfter(file, v.marks.Name))
}

// isFirstClassDisk reports whether vSphere manages a disk apart from any VM, as it does a CSI volume.
func isFirstClassDisk(disk *types.VirtualDisk) bool {
	return disk.VDiskId != nil && disk.VDiskId.Id != ""
}

// fileOf returns a disk's datastore path, or "" if it has no file.
func fileOf(disk *types.VirtualDisk) string {
	if backing, isFile := disk.Backing.(types.BaseVirtualDeviceFileBackingInfo); isFile {
		return backing.GetVirtualDeviceFileBackingInfo().FileName
	}
	return ""
}

// adoptableSlots returns the slots of the disks that count as an adopted VM's own. Nothing says who made a disk, so these are
// the ones in the VM's directory that show no sign of another user.
func (v *vmDetail) adoptableSlots() []string {
	var slots []string
	for _, disk := range disksOf(v.devices) {
		if sameDirectory(fileOf(disk), v.vmxPath) && !isFirstClassDisk(disk) && !v.mayShare(disk) {
			slots = append(slots, slotOf(v.devices, &disk.VirtualDevice))
		}
	}
	return slots
}

// mayShare reports whether a disk is set up so that another VM can use it too, or maps a storage array's LUN.
func (v *vmDetail) mayShare(disk *types.VirtualDisk) bool {
	if controller, isSCSI := v.devices.FindByKey(disk.ControllerKey).(types.BaseVirtualSCSIController); isSCSI {
		sharing := controller.GetVirtualSCSIController().SharedBus
		if sharing == types.VirtualSCSISharingVirtualSharing || sharing == types.VirtualSCSISharingPhysicalSharing {
			return true
		}
	}
	switch backing := disk.Backing.(type) {
	case *types.VirtualDiskFlatVer2BackingInfo:
		return backing.Sharing == string(types.VirtualDiskSharingSharingMultiWriter)
	case *types.VirtualDiskSeSparseBackingInfo, *types.VirtualDiskSparseVer2BackingInfo:
		return false
	default:
		return true
	}
}

// describeOwnDisks lists the disks that Delete removes with the VM.
func (v *vmDetail) describeOwnDisks() []string {
	var own []string
	for _, disk := range disksOf(v.devices) {
		if v.ownsDisk(disk) {
			own = append(own, "disk "+fileOf(disk))
		}
	}
	return own
}

// numberSuffix is what vSphere adds to the name of a VM's further disks, and to a directory's name that is taken.
var numberSuffix = regexp.MustCompile(`_[0-9]+$`)

// isNamedAfter reports whether a disk's file or its directory has a VM's name.
func isNamedAfter(file, name string) bool {
	var parsed object.DatastorePath
	if ok := parsed.FromString(file); !ok {
		return false
	}
	parts := []string{path.Base(path.Dir(parsed.Path)), strings.TrimSuffix(path.Base(parsed.Path), ".vmdk")}
	return slices.ContainsFunc(parts, func(part string) bool { return part == name || numberSuffix.ReplaceAllString(part, "") == name })
}

// recordedDisks returns the UUIDs of Lathe's disks by slot, or nil if the VM has no record of its own.
func (v *vmDetail) recordedDisks() map[string]string {
	var record diskRecord
	if err := json.Unmarshal([]byte(v.storedDisks), &record); err != nil || record.BIOSUUID != v.marks.BIOSUUID {
		return nil
	}
	return record.UUIDs
}

// recordDisks returns the extraConfig entry that stores the UUIDs of Lathe's disks, unless the VM has it already.
func recordDisks(vm *vmDetail) []types.BaseOptionValue {
	if vm.recordedDisks() != nil {
		return nil
	}
	record := diskRecord{BIOSUUID: vm.marks.BIOSUUID, UUIDs: map[string]string{}}
	for _, disk := range disksOf(vm.devices) {
		if vm.ownsDisk(disk) {
			record.UUIDs[slotOf(vm.devices, &disk.VirtualDevice)] = diskUUID(disk)
		}
	}
	return []types.BaseOptionValue{option(disksKey, backend.Encode(record))}
}

// diskUUID returns a disk's UUID, or "" if it has none. The sparse formats are those of snapshots and linked clones.
func diskUUID(disk *types.VirtualDisk) string {
	switch backing := disk.Backing.(type) {
	case *types.VirtualDiskFlatVer2BackingInfo:
		return backing.Uuid
	case *types.VirtualDiskSeSparseBackingInfo:
		return backing.Uuid
	case *types.VirtualDiskSparseVer2BackingInfo:
		return backing.Uuid
	default:
		return ""
	}
}

// detachForeignDisks returns the changes that detach the disks that Lathe did not make, and keep their files.
func detachForeignDisks(vm *vmDetail) []types.BaseVirtualDeviceConfigSpec {
	var changes []types.BaseVirtualDeviceConfigSpec
	for _, disk := range disksOf(vm.devices) {
		if !vm.ownsDisk(disk) {
			changes = append(changes, change(types.VirtualDeviceConfigSpecOperationRemove, disk))
		}
	}
	return changes
}

func sameDirectory(a, b string) bool {
	var first, second object.DatastorePath
	if ok := first.FromString(a); !ok {
		return false
	}
	if ok := second.FromString(b); !ok {
		return false
	}
	return first.Datastore == second.Datastore && path.Dir(first.Path) == path.Dir(second.Path)
}
