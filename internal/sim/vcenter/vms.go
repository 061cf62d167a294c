package vcenter

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

func (a *api) ReconfigVMTask(_ *simulator.Context, req *types.ReconfigVM_Task) soap.HasFault {
	task := a.v.startTask("ReconfigVM_Task", req.This, func(vm *simulator.VirtualMachine) types.BaseMethodFault {
		return a.v.reconfigure(vm, req.Spec)
	})
	return &methods.ReconfigVM_TaskBody{Res: &types.ReconfigVM_TaskResponse{Returnval: task.Self}}
}

func (v *VCenter) reconfigure(vm *simulator.VirtualMachine, spec types.VirtualMachineConfigSpec) types.BaseMethodFault {
	if spec.ChangeVersion != "" && spec.ChangeVersion != vm.Config.ChangeVersion {
		return &types.ConcurrentAccess{}
	}
	devices := object.VirtualDeviceList(vm.Config.Hardware.Device)
	assignKeys(devices, spec.DeviceChange)
	for i, change := range spec.DeviceChange {
		wanted := change.GetVirtualDeviceConfigSpec()
		disk, isDisk := devices.FindByKey(wanted.Device.GetVirtualDevice().Key).(*types.VirtualDisk)
		// A linked disk cannot grow. It can take a storage policy, as cluster-api-provider-vsphere's linked clones do.
		edited, isEdit := wanted.Device.(*types.VirtualDisk)
		isResized := isDisk && isEdit && edited.CapacityInKB != disk.CapacityInKB
		if isResized && wanted.Operation == types.VirtualDeviceConfigSpecOperationEdit && backingOf(disk).Parent != nil {
			return &types.InvalidDeviceOperation{InvalidDeviceSpec: types.InvalidDeviceSpec{DeviceIndex: int32(i)}}
		}
		if _, dynamic := wanted.Device.GetVirtualDevice().Backing.(*types.VirtualPCIPassthroughDynamicBackingInfo); dynamic &&
			types.MustParseHardwareVersion(vm.Config.Version) < types.VMX17 {
			return &types.DeviceUnsupportedForVmVersion{CurrentVersion: vm.Config.Version, ExpectedVersion: "vmx-17"}
		}
	}
	v.assignMACAddresses(spec.DeviceChange)
	options := spec.ExtraConfig
	spec.ExtraConfig = nil
	_, fault := v.settle(vm.ReconfigVMTask(v.admin(), &types.ReconfigVM_Task{This: vm.Self, Spec: spec}))
	if fault == nil {
		v.applyPolicies(vm.Self, spec)
		v.configured(vm, options)
	}
	return fault
}

// configured is the last step of creating or reconfiguring a VM. It sets the extraConfig options itself, because
// govmomi's simulator would run some keys as commands.
func (v *VCenter) configured(vm *simulator.VirtualMachine, options []types.BaseOptionValue) {
	for _, option := range options {
		wanted := option.GetOptionValue()
		vm.Config.ExtraConfig = slices.DeleteFunc(slices.Clone(vm.Config.ExtraConfig), func(old types.BaseOptionValue) bool {
			return strings.EqualFold(old.GetOptionValue().Key, wanted.Key)
		})
		if wanted.Value != nil && wanted.Value != "" {
			vm.Config.ExtraConfig = append(vm.Config.ExtraConfig, wanted)
		}
	}
	slices.SortFunc(vm.Config.Hardware.Device, func(a, b types.BaseVirtualDevice) int {
		return cmp.Compare(a.GetVirtualDevice().Key, b.GetVirtualDevice().Key)
	})
	v.keepInstanceUUIDUnique(vm)
	v.changes.touch(vm.Self)
	v.updateRealGuest(vm)
}

// keepInstanceUUIDUnique gives a VM a new instance UUID if another VM has the same. The API's
// VirtualMachineConfigSpec.instanceUuid says that vCenter changes the UUID on a conflict, but not whose. Here it is the
// newcomer's.
func (v *VCenter) keepInstanceUUIDUnique(vm *simulator.VirtualMachine) {
	holder, exists := v.objects.Get(v.instanceUUIDs[vm.Config.InstanceUuid]).(*simulator.VirtualMachine)
	if exists && holder != vm && holder.Config.InstanceUuid == vm.Config.InstanceUuid {
		vm.Config.InstanceUuid = uuid.NewString()
		vm.Summary.Config.InstanceUuid = vm.Config.InstanceUuid
	}
	v.instanceUUIDs[vm.Config.InstanceUuid] = vm.Self
}

// assignKeys replaces the temporary keys of new devices with keys from vCenter's ranges.
func assignKeys(devices object.VirtualDeviceList, changes []types.BaseVirtualDeviceConfigSpec) {
	assigned, taken := map[int32]int32{}, slices.Clone(devices)
	for _, change := range changes {
		device := change.GetVirtualDeviceConfigSpec().Device
		common := device.GetVirtualDevice()
		common.ControllerKey = cmp.Or(assigned[common.ControllerKey], common.ControllerKey)
		if common.Key > 0 {
			continue
		}
		key := int32(13000)
		switch device.(type) {
		case types.BaseVirtualSCSIController:
			key = 1000
		case *types.VirtualDisk:
			key = 2000
		case types.BaseVirtualEthernetCard:
			key = 4000
		}
		for taken.FindByKey(key) != nil {
			key++
		}
		assigned[common.Key], common.Key, taken = key, key, append(taken, device)
	}
}

func (a *api) UpgradeVMTask(_ *simulator.Context, req *types.UpgradeVM_Task) soap.HasFault {
	task := a.v.startTask("UpgradeVM_Task", req.This, func(vm *simulator.VirtualMachine) types.BaseMethodFault {
		if vm.Config.Version == req.Version {
			return &types.AlreadyUpgraded{}
		}
		_, fault := a.v.settle(vm.UpgradeVMTask(a.v.admin(), req))
		if fault == nil {
			// Like any change of config, it must move the change version.
			fault = a.v.reconfigure(vm, types.VirtualMachineConfigSpec{})
		}
		return fault
	})
	return &methods.UpgradeVM_TaskBody{Res: &types.UpgradeVM_TaskResponse{Returnval: task.Self}}
}

func (a *api) PowerOnVMTask(_ *simulator.Context, req *types.PowerOnVM_Task) soap.HasFault {
	task := a.v.startTask("PowerOnVM_Task", req.This, a.v.powerOn)
	return &methods.PowerOnVM_TaskBody{Res: &types.PowerOnVM_TaskResponse{Returnval: task.Self}}
}

func (v *VCenter) powerOn(vm *simulator.VirtualMachine) types.BaseMethodFault {
	if fault := v.placeWithDRS(vm); fault != nil {
		return fault
	}
	wasSuspended := vm.Runtime.PowerState == types.VirtualMachinePowerStateSuspended
	_, fault := v.settle(vm.PowerOnVMTask(v.admin(), &types.PowerOnVM_Task{This: vm.Self}))
	if fault != nil {
		return fault
	}
	// The API reference's PowerOnVM_Task resumes a suspended VM from where it stopped.
	if wasSuspended {
		return v.moveChangeVersion(vm)
	}
	if fault := v.startGuest(vm); fault != nil {
		_ = v.powerOff(vm) // The first fault is the one to report.
		return fault
	}
	// Starting a VM rewrites its VMX file, and so moves the change version.
	return v.reconfigure(vm, types.VirtualMachineConfigSpec{})
}

func (a *api) PowerOffVMTask(_ *simulator.Context, req *types.PowerOffVM_Task) soap.HasFault {
	task := a.v.startTask("PowerOffVM_Task", req.This, a.v.powerOff)
	return &methods.PowerOffVM_TaskBody{Res: &types.PowerOffVM_TaskResponse{Returnval: task.Self}}
}

func (v *VCenter) powerOff(vm *simulator.VirtualMachine) types.BaseMethodFault {
	_, fault := v.settle(vm.PowerOffVMTask(v.admin(), &types.PowerOffVM_Task{This: vm.Self}))
	if fault != nil {
		return fault
	}
	v.stopGuest(vm)
	return v.reconfigure(vm, types.VirtualMachineConfigSpec{})
}

func (a *api) ResetVMTask(_ *simulator.Context, req *types.ResetVM_Task) soap.HasFault {
	task := a.v.startTask("ResetVM_Task", req.This, a.v.reset)
	return &methods.ResetVM_TaskBody{Res: &types.ResetVM_TaskResponse{Returnval: task.Self}}
}

func (v *VCenter) reset(vm *simulator.VirtualMachine) types.BaseMethodFault {
	if vm.Runtime.PowerState != types.VirtualMachinePowerStatePoweredOn {
		return &types.InvalidPowerState{ExistingState: vm.Runtime.PowerState}
	}
	v.stopGuest(vm)
	return v.startGuest(vm)
}

func (a *api) DestroyTask(_ *simulator.Context, req *types.Destroy_Task) soap.HasFault {
	task := a.v.startTask("Destroy_Task", req.This, a.v.destroy)
	return &methods.Destroy_TaskBody{Res: &types.Destroy_TaskResponse{Returnval: task.Self}}
}

// destroy deletes every attached disk, wherever its file is, and no other. govmomi deletes the VM's whole directory, but
// vSphere leaves the files there that are not the VM's: https://github.com/vmware/govmomi/issues/332.
func (v *VCenter) destroy(vm *simulator.VirtualMachine) types.BaseMethodFault {
	disks := disksOf(vm)
	directory := vm.Config.Files.LogDirectory
	if v.hasDetachedDisk(vm) {
		// This is the path that govmomi deletes.
		vm.Config.Files.LogDirectory = vm.Config.Files.VmPathName
	}
	_, fault := v.settle(vm.DestroyTask(v.admin(), &types.Destroy_Task{This: vm.Self}))
	vm.Config.Files.LogDirectory = directory
	if fault != nil {
		return fault
	}
	v.deleteGuest(vm)
	v.leaveRules(vm.Self)
	for _, disk := range disks {
		file := v.localPath(backingOf(disk).FileName)
		for _, name := range []string{file, flatFile(file)} {
			if err := os.Remove(name); err != nil && !os.IsNotExist(err) {
				return &types.CannotDeleteFile{FileFault: types.FileFault{File: name}}
			}
		}
	}
	return nil
}

// hasDetachedDisk reports whether a VM's directory has a disk that is not attached to the VM.
func (v *VCenter) hasDetachedDisk(vm *simulator.VirtualMachine) bool {
	directory := filepath.Dir(v.localPath(vm.Config.Files.VmPathName))
	entries, _ := os.ReadDir(directory) // A directory that cannot be read has no disk to keep.
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		file := filepath.Join(directory, entry.Name())
		isAttached := slices.ContainsFunc(disksOf(vm), func(disk *types.VirtualDisk) bool {
			descriptor := v.localPath(backingOf(disk).FileName)
			return file == descriptor || file == flatFile(descriptor)
		})
		return strings.HasSuffix(file, ".vmdk") && !isAttached
	})
}

// flatFile returns the file that has the data of the disk with a descriptor file.
func flatFile(descriptor string) string {
	return strings.TrimSuffix(descriptor, ".vmdk") + "-flat.vmdk"
}

func (v *VCenter) localPath(file string) string {
	var parsed object.DatastorePath
	parsed.FromString(file)
	datastore := v.objects.FindByName(parsed.Datastore, v.allDatastores()).(*simulator.Datastore)
	return filepath.Join(datastore.Summary.Url, parsed.Path)
}

func disksOf(vm *simulator.VirtualMachine) []*types.VirtualDisk {
	var disks []*types.VirtualDisk
	for _, device := range vm.Config.Hardware.Device {
		if disk, ok := device.(*types.VirtualDisk); ok {
			disks = append(disks, disk)
		}
	}
	return disks
}

func backingOf(disk *types.VirtualDisk) *types.VirtualDiskFlatVer2BackingInfo {
	return disk.Backing.(*types.VirtualDiskFlatVer2BackingInfo)
}
