package vcenter

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"
)

// This file has what an administrator could see and do. None of it counts as a call.

// VM is a copy of a VM as it was at one moment.
type VM struct {
	ID, Name, Folder, Pool, Host string
	On                           bool
	Config                       types.VirtualMachineConfigInfo
	// PowerChanges rises whenever the guest is started, stopped or reset.
	PowerChanges int
	// Boots counts the times that the guest has begun to boot.
	Boots int
}

// GuestInfo returns a key, such as "guestinfo.userdata", as the guest reads it.
func (vm VM) GuestInfo(key string) []byte { return guestInfo(&vm.Config, key) }

// ExtraConfig returns the VM's VMX keys.
func (vm VM) ExtraConfig() map[string]string { return extraConfig(&vm.Config) }

// VMs returns the VMs of a name, or for "" all but templates, oldest first.
func (v *VCenter) VMs(name string) (vms []VM) {
	v.locked(func() {
		for _, vm := range v.named(name) {
			vms = append(vms, VM{
				ID: vm.Self.Value, Name: vm.Name, Folder: vm.Parent.Value, Pool: cmp.Or(vm.ResourcePool, &moref{}).Value,
				Host: v.objects.Get(*vm.Runtime.Host).(*simulator.HostSystem).Name,
				On:   vm.Runtime.PowerState == types.VirtualMachinePowerStatePoweredOn, Config: types.MustDeepCopy(*vm.Config),
				PowerChanges: v.powerChanges[vm.Self], Boots: v.boots[vm.Self],
			})
		}
	})
	return vms
}

func (v *VCenter) named(name string) []*simulator.VirtualMachine {
	var vms []*simulator.VirtualMachine
	for _, entity := range v.objects.All("VirtualMachine") {
		vm := entity.(*simulator.VirtualMachine)
		if isPlaceholder(vm) {
			continue
		}
		if vm.Name == name || ByID(vm.Self.Value) == name || (name == "" && !vm.Config.Template) {
			vms = append(vms, vm)
		}
	}
	slices.SortFunc(vms, func(a, b *simulator.VirtualMachine) int {
		return cmp.Or(cmp.Compare(len(a.Self.Value), len(b.Self.Value)), cmp.Compare(a.Self.Value, b.Self.Value))
	})
	return vms
}

// Disks returns the disk files on every datastore, such as "[LocalDS_0] a/a.vmdk", but for the templates'.
func (v *VCenter) Disks() (files []string, err error) {
	v.locked(func() {
		for _, entity := range v.objects.All("Datastore") {
			datastore := entity.(*simulator.Datastore)
			err = fs.WalkDir(os.DirFS(datastore.Summary.Url), ".", func(path string, _ fs.DirEntry, err error) error {
				dir, _, _ := strings.Cut(path, "/")
				if strings.HasSuffix(path, ".vmdk") && !strings.HasSuffix(path, "-flat.vmdk") && !slices.Contains(v.templates, dir) {
					files = append(files, fmt.Sprintf("[%s] %s", datastore.Name, path))
				}
				return err
			})
			if err != nil {
				return
			}
		}
	})
	return files, err
}

// onVM runs work on the oldest VM of a name.
func (v *VCenter) onVM(name string, work func(*simulator.VirtualMachine) types.BaseMethodFault) (err error) {
	v.locked(func() {
		vms := v.named(name)
		if len(vms) == 0 {
			err = fmt.Errorf("there is no VM %q", name)
			return
		}
		err = asError(work(vms[0]))
		v.changes.touch(vms[0].Self)
	})
	return err
}

// Copy clones a VM, with its VMX keys, into a folder. With sameUUIDs it is as if restored from a backup: it has
// the BIOS UUID, and asks for the instance UUID, which vCenter then replaces because the source has it.
func (v *VCenter) Copy(source, name string, sameUUIDs bool, folder ...string) error {
	return v.onVM(source, func(vm *simulator.VirtualMachine) types.BaseMethodFault {
		request := types.CloneVM_Task{Name: name, Folder: v.folder(folder)}
		request.Spec.Location.Pool = v.cluster().ResourcePool
		if sameUUIDs {
			request.Spec.Config = &types.VirtualMachineConfigSpec{Uuid: vm.Config.Uuid, InstanceUuid: vm.Config.InstanceUuid}
		}
		return v.clone(vm, request, moref{})
	})
}

// PowerOn switches a VM on.
func (v *VCenter) PowerOn(name string) error { return v.onVM(name, v.powerOn) }

// PowerOff cuts a VM's power.
func (v *VCenter) PowerOff(name string) error { return v.onVM(name, v.powerOff) }

// Suspend suspends a VM. A real guest cannot be suspended.
func (v *VCenter) Suspend(name string) error {
	return v.onVM(name, func(vm *simulator.VirtualMachine) types.BaseMethodFault {
		if v.options.Guests != nil {
			return &types.NotSupported{}
		}
		_, fault := v.settle(vm.SuspendVMTask(v.admin(), &types.SuspendVM_Task{This: vm.Self}))
		if fault != nil {
			return fault
		}
		return v.moveChangeVersion(vm)
	})
}

// Reboot asks a VM's guest to reboot.
func (v *VCenter) Reboot(name string) error { return v.onVM(name, v.rebootGuest) }

// Destroy switches a VM off if need be, and removes it with its disks.
func (v *VCenter) Destroy(name string) error {
	return v.onVM(name, func(vm *simulator.VirtualMachine) types.BaseMethodFault {
		_ = v.powerOff(vm) // It may be off already.
		return v.destroy(vm)
	})
}

// Reconfigure changes a VM's config.
func (v *VCenter) Reconfigure(name string, spec types.VirtualMachineConfigSpec) error {
	return v.onVM(name, func(vm *simulator.VirtualMachine) types.BaseMethodFault { return v.reconfigure(vm, spec) })
}

// AttachDisk makes a disk of 1 GiB at a unit of the first controller, as a CSI driver does. file is a
// datastore path, or empty for one in the VM's directory.
func (v *VCenter) AttachDisk(name string, unit int32, file string) error {
	return v.Reconfigure(name, types.VirtualMachineConfigSpec{DeviceChange: []types.BaseVirtualDeviceConfigSpec{addDisk(-1, unit, 1, file)}})
}

// MoveDisk moves the disk at a unit of the first controller to another datastore, as Storage vMotion or Storage DRS can:
// see the API's VirtualMachineRelocateSpec.disk and defaultIntraVmAffinity. The disk keeps its UUID, by which Terraform's
// provider follows it too: https://github.com/vmware/terraform-provider-vsphere/pull/363.
func (v *VCenter) MoveDisk(name string, unit int32, datastore string) error {
	return v.onVM(name, func(vm *simulator.VirtualMachine) types.BaseMethodFault {
		disks := disksOf(vm)
		i := slices.IndexFunc(disks, func(disk *types.VirtualDisk) bool { return disk.ControllerKey == 1000 && *disk.UnitNumber == unit })
		if i < 0 {
			return &types.NotFound{}
		}
		backing := backingOf(disks[i])
		moved := fmt.Sprintf("[%s] %s/%s", datastore, vm.Name, filepath.Base(backing.FileName))
		from, to := v.localPath(backing.FileName), v.localPath(moved)
		if err := errors.Join(os.MkdirAll(filepath.Dir(to), 0o700), os.Rename(from, to), os.Rename(flatFile(from), flatFile(to))); err != nil {
			return &types.SystemError{Reason: err.Error()}
		}
		backing.FileName = moved
		return v.moveChangeVersion(vm)
	})
}

// RunCopy clones the VM with an id, with changes, and switches the copy on. It stays quick among thousands of VMs.
func (v *VCenter) RunCopy(id, name string, changes types.VirtualMachineConfigSpec) (err error) {
	v.locked(func() {
		request := types.CloneVM_Task{Name: name, Folder: v.folder([]string{name[:len(name)-2]})}
		request.Spec.Config = &changes
		if err = asError(v.clone(v.objects.Get(moref{Type: "VirtualMachine", Value: id}).(*simulator.VirtualMachine), request, moref{})); err == nil {
			siblings := v.objects.Get(request.Folder).(*simulator.Folder).ChildEntity
			err = asError(v.powerOn(v.objects.Get(siblings[len(siblings)-1]).(*simulator.VirtualMachine)))
		}
	})
	return err
}
