package vcenter

import (
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// govmomi's revert changes neither the config nor the power state. The quotations in this file are from the vSphere Web
// Services API reference.

// TakeSnapshot takes a snapshot of a VM and returns its id. With memory, a VM that is on is on after a revert too.
func (v *VCenter) TakeSnapshot(name string, memory bool) (id string, err error) {
	err = v.onVM(name, func(vm *simulator.VirtualMachine) types.BaseMethodFault {
		snapshot, fault := v.takeSnapshot(vm, types.CreateSnapshotEx_Task{Name: "snapshot", Memory: memory})
		id = snapshot.Value
		return fault
	})
	return id, err
}

// Revert takes a VM back to its current snapshot, which is the one that was last taken or reverted to.
func (v *VCenter) Revert(name string) error {
	return v.onVM(name, func(vm *simulator.VirtualMachine) types.BaseMethodFault { return v.revertToCurrent(vm, nil) })
}

func (a *api) CreateSnapshotTask(_ *simulator.Context, req *types.CreateSnapshot_Task) soap.HasFault {
	task := a.v.startSnapshotTask("CreateSnapshot_Task", types.CreateSnapshotEx_Task{
		This: req.This, Name: req.Name, Description: req.Description, Memory: req.Memory,
	})
	return &methods.CreateSnapshot_TaskBody{Res: &types.CreateSnapshot_TaskResponse{Returnval: task}}
}

func (a *api) CreateSnapshotExTask(_ *simulator.Context, req *types.CreateSnapshotEx_Task) soap.HasFault {
	task := a.v.startSnapshotTask("CreateSnapshotEx_Task", *req)
	return &methods.CreateSnapshotEx_TaskBody{Res: &types.CreateSnapshotEx_TaskResponse{Returnval: task}}
}

// startSnapshotTask starts a task whose result is the new snapshot.
func (v *VCenter) startSnapshotTask(method string, req types.CreateSnapshotEx_Task) moref {
	return v.startTaskWithResult(method, req.This, func() (moref, types.BaseMethodFault) {
		return v.takeSnapshot(v.objects.Get(req.This).(*simulator.VirtualMachine), req)
	})
}

func (v *VCenter) takeSnapshot(vm *simulator.VirtualMachine, req types.CreateSnapshotEx_Task) (moref, types.BaseMethodFault) {
	if vm.Config.Template {
		return moref{}, &types.NotSupported{}
	}
	req.This = vm.Self
	snapshot, fault := v.settle(vm.CreateSnapshotExTask(v.admin(), &req))
	if fault != nil {
		return moref{}, fault
	}
	// CreateSnapshot_Task, of memory: "When set to FALSE, the power state of the snapshot is set to powered off."
	if req.Memory && vm.Runtime.PowerState == types.VirtualMachinePowerStatePoweredOn {
		v.savedGuests[snapshot] = types.MustDeepCopy(*vm.Guest)
	}
	return snapshot, v.moveChangeVersion(vm)
}

func (a *api) RevertToSnapshotTask(_ *simulator.Context, req *types.RevertToSnapshot_Task) soap.HasFault {
	snapshot := a.v.objects.Get(req.This).(*simulator.VirtualMachineSnapshot)
	task := a.v.startTask("RevertToSnapshot_Task", snapshot.Vm, func(vm *simulator.VirtualMachine) types.BaseMethodFault {
		return a.v.revert(vm, req.This, req.SuppressPowerOn)
	})
	return &methods.RevertToSnapshot_TaskBody{Res: &types.RevertToSnapshot_TaskResponse{Returnval: task.Self}}
}

func (a *api) RevertToCurrentSnapshotTask(_ *simulator.Context, req *types.RevertToCurrentSnapshot_Task) soap.HasFault {
	task := a.v.startTask("RevertToCurrentSnapshot_Task", req.This, func(vm *simulator.VirtualMachine) types.BaseMethodFault {
		return a.v.revertToCurrent(vm, req.SuppressPowerOn)
	})
	return &methods.RevertToCurrentSnapshot_TaskBody{Res: &types.RevertToCurrentSnapshot_TaskResponse{Returnval: task.Self}}
}

func (v *VCenter) revertToCurrent(vm *simulator.VirtualMachine, suppressPowerOn *bool) types.BaseMethodFault {
	if vm.Snapshot == nil || vm.Snapshot.CurrentSnapshot == nil {
		return &types.NotFound{}
	}
	return v.revert(vm, *vm.Snapshot.CurrentSnapshot, suppressPowerOn)
}

// revert follows RevertToSnapshot_Task: "Change the execution state of the virtual machine to the state of this snapshot."
// A snapshot's config is "the configuration of this virtual machine when this snapshot was taken", and a config "holds all
// the information that is present in the .vmx configuration file", so the extraConfig keys go back with the hardware.
func (v *VCenter) revert(vm *simulator.VirtualMachine, ref moref, suppressPowerOn *bool) types.BaseMethodFault {
	snapshot, exists := v.objects.Get(ref).(*simulator.VirtualMachineSnapshot)
	if !exists {
		return &types.ManagedObjectNotFound{Obj: ref}
	}
	// The disk of a real guest has no snapshots.
	if vm.Config.Template || v.options.Guests != nil {
		return &types.NotSupported{}
	}
	if vm.Runtime.PowerState != types.VirtualMachinePowerStatePoweredOff {
		if fault := v.powerOff(vm); fault != nil {
			return fault
		}
	}
	config := types.MustDeepCopy(snapshot.Config)
	// The name belongs to the inventory, and the files stay where they are.
	config.Name, config.Files = vm.Name, vm.Config.Files
	vm.Config = &config
	vm.Summary.Config.NumCpu, vm.Summary.Config.MemorySizeMB = config.Hardware.NumCPU, config.Hardware.MemoryMB
	vm.Summary.Config.Uuid, vm.Summary.Config.InstanceUuid = config.Uuid, config.InstanceUuid
	vm.Snapshot.CurrentSnapshot = &ref

	// Of suppressPowerOn: "the virtual machine will not be powered on regardless of the power state when the snapshot was created."
	saved, wasOn := v.savedGuests[ref]
	suppressed := suppressPowerOn != nil && *suppressPowerOn
	if wasOn && !suppressed {
		if fault := v.resume(vm, saved); fault != nil {
			return fault
		}
	}
	return v.moveChangeVersion(vm)
}

// resume switches a VM on with its guest as it was in a snapshot's memory. A guest that was up does not boot again.
func (v *VCenter) resume(vm *simulator.VirtualMachine, saved types.GuestInfo) types.BaseMethodFault {
	if saved.ToolsRunningStatus != string(types.VirtualMachineToolsRunningStatusGuestToolsRunning) {
		return v.powerOn(vm)
	}
	if _, fault := v.settle(vm.PowerOnVMTask(v.admin(), &types.PowerOnVM_Task{This: vm.Self})); fault != nil {
		return fault
	}
	vm.Guest = new(types.MustDeepCopy(saved))
	return nil
}

// moveChangeVersion follows VirtualMachineConfigInfo.changeVersion: "Each change to the configuration updates this value."
// It also tells the property collectors.
func (v *VCenter) moveChangeVersion(vm *simulator.VirtualMachine) types.BaseMethodFault {
	return v.reconfigure(vm, types.VirtualMachineConfigSpec{})
}
