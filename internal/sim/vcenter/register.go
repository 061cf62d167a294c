package vcenter

import (
	"cmp"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// UnregisterVM "removes this virtual machine from the inventory without removing any of the virtual machine's files on
// disk", and RegisterVM_Task makes a VM with another id from those files (vSphere Web Services API reference). govmomi
// writes nothing to a VMX file, so its RegisterVM_Task makes an empty VM. This file keeps the unregistered VM instead.

// Unregister takes a VM that is off out of the inventory, and returns the path of its VMX file.
func (v *VCenter) Unregister(name string) (vmxPath string, err error) {
	err = v.onVM(name, func(vm *simulator.VirtualMachine) types.BaseMethodFault {
		vmxPath = vm.Config.Files.VmPathName
		return v.unregister(vm)
	})
	return vmxPath, err
}

// Register puts an unregistered VM, or an orphan's files, in a folder and in the first cluster, and returns the new id.
func (v *VCenter) Register(vmxPath string, folder ...string) (id string, err error) {
	v.locked(func() {
		ref, fault := v.register(&types.RegisterVM_Task{This: v.folder(folder), Path: vmxPath, Pool: v.cluster().ResourcePool})
		id, err = ref.Value, asError(fault)
	})
	return id, err
}

func (a *api) UnregisterVM(_ *simulator.Context, req *types.UnregisterVM) soap.HasFault {
	if fault := a.v.unregister(a.v.objects.Get(req.This).(*simulator.VirtualMachine)); fault != nil {
		return refuse("", fault)
	}
	return &methods.UnregisterVMBody{Res: &types.UnregisterVMResponse{}}
}

func (v *VCenter) unregister(vm *simulator.VirtualMachine) types.BaseMethodFault {
	// The disk of a real guest is named after the VM's id.
	if v.options.Guests != nil {
		return &types.NotSupported{}
	}
	if _, fault := v.settle(vm.UnregisterVM(v.admin(), &types.UnregisterVM{This: vm.Self})); fault != nil {
		return fault
	}
	v.leaveRules(vm.Self)
	v.unregistered[vm.Config.Files.VmPathName] = vm
	return nil
}

func (a *api) RegisterVMTask(_ *simulator.Context, req *types.RegisterVM_Task) soap.HasFault {
	task := a.v.startTaskWithResult("RegisterVM_Task", req.This, func() (moref, types.BaseMethodFault) { return a.v.register(req) })
	return &methods.RegisterVM_TaskBody{Res: &types.RegisterVM_TaskResponse{Returnval: task}}
}

func (v *VCenter) register(req *types.RegisterVM_Task) (moref, types.BaseMethodFault) {
	orphan := v.orphanAt(req.Path)
	vm := cmp.Or(orphan, v.unregistered[req.Path])
	if vm == nil {
		return moref{}, &types.NotFound{}
	}
	if req.AsTemplate || vm.Config.Template {
		return moref{}, &types.NotSupported{}
	}
	pool, exists := v.objects.Get(*cmp.Or(req.Pool, &moref{})).(*simulator.ResourcePool)
	if !exists {
		return moref{}, &types.InvalidArgument{InvalidProperty: "pool"}
	}
	host, exists := v.objects.Get(*cmp.Or(req.Host, vm.Runtime.Host)).(*simulator.HostSystem)
	if !exists {
		return moref{}, &types.InvalidArgument{InvalidProperty: "host"}
	}
	folder, name := v.objects.Get(req.This).(*simulator.Folder), cmp.Or(req.Name, vm.Name)
	if fault := v.checkNameIsFree(folder, name, moref{}); fault != nil {
		return moref{}, fault
	}
	if orphan != nil {
		v.leaveOrphanBehind(vm)
	}
	delete(v.unregistered, req.Path)
	v.assignNewID(vm)
	vm.ResourcePool, vm.Runtime.Host, vm.RecentTask = new(pool.Self), new(host.Self), nil
	pool.Vm = append(pool.Vm, vm.Self)
	host.Vm = append(host.Vm, vm.Self)
	for _, ref := range vm.Datastore {
		datastore := v.objects.Get(ref).(*simulator.Datastore)
		datastore.Vm = append(datastore.Vm, vm.Self)
	}
	v.putInFolder(vm, folder)
	return vm.Self, v.reconfigure(vm, types.VirtualMachineConfigSpec{Name: name})
}

// orphanAt returns the orphan that has a VMX file, or nil. No host has that file registered, so one can register it.
func (v *VCenter) orphanAt(vmxPath string) *simulator.VirtualMachine {
	for _, vm := range v.named("") {
		if vm.Runtime.ConnectionState == types.VirtualMachineConnectionStateOrphaned && vm.Config.Files.VmPathName == vmxPath {
			return vm
		}
	}
	return nil
}

// leaveOrphanBehind takes an orphan out of the inventory, and leaves under its id what vCenter last knew of it.
func (v *VCenter) leaveOrphanBehind(vm *simulator.VirtualMachine) {
	orphan := &simulator.VirtualMachine{VirtualMachine: vm.VirtualMachine}
	orphan.Config = new(types.MustDeepCopy(*vm.Config))
	orphan.Guest = new(*vm.Guest)
	orphan.Summary.Vm = &orphan.Self
	v.takeOutOfFolder(vm)
	v.putInFolder(orphan, v.objects.Get(*vm.Parent).(*simulator.Folder))
	vm.Runtime.ConnectionState = types.VirtualMachineConnectionStateConnected
}

// assignNewID gives an unregistered VM the next id, and moves to it all that refers to the old one.
func (v *VCenter) assignNewID(vm *simulator.VirtualMachine) {
	old := vm.Self
	// The registry gives an id to an object that has none.
	vm.Self = moref{}
	v.objects.Put(vm)
	v.objects.Remove(v.admin(), vm.Self)

	v.powerChanges[vm.Self], v.images[vm.Self] = v.powerChanges[old], v.images[old]
	v.boots[vm.Self] = v.boots[old]
	delete(v.boots, old)
	delete(v.powerChanges, old)
	delete(v.images, old)
	if vm.Snapshot != nil {
		v.setOwnerOfSnapshots(vm.Snapshot.RootSnapshotList, vm.Self)
	}
}

func (v *VCenter) setOwnerOfSnapshots(trees []types.VirtualMachineSnapshotTree, vm moref) {
	for i := range trees {
		trees[i].Vm = vm
		v.objects.Get(trees[i].Snapshot).(*simulator.VirtualMachineSnapshot).Vm = vm
		v.setOwnerOfSnapshots(trees[i].ChildSnapshotList, vm)
	}
}
