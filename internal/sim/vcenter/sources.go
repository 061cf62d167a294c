package vcenter

import (
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"
)

// Publish prepares a VM for cloning, as an administrator would: it switches the VM off, takes a snapshot called
// Snapshot, and marks the VM as a template. The VM and the snapshot keep the VMX keys, as they do in govmomi's simulator.
func (v *VCenter) Publish(name string) error {
	return v.onVM(name, func(vm *simulator.VirtualMachine) types.BaseMethodFault {
		_ = v.powerOff(vm) // It may be off already.
		if _, fault := v.settle(vm.CreateSnapshotTask(v.admin(), &types.CreateSnapshot_Task{This: vm.Self, Name: Snapshot})); fault != nil {
			return fault
		}
		return faultOf(vm.MarkAsTemplate(&types.MarkAsTemplate{This: vm.Self}))
	})
}

// RemoveKeys takes VMX keys off a VM or template, and leaves its snapshots as they are.
func (v *VCenter) RemoveKeys(name string, keys ...string) error {
	return v.onVM(name, func(vm *simulator.VirtualMachine) types.BaseMethodFault {
		var options []types.BaseOptionValue
		for _, key := range keys {
			options = append(options, &types.OptionValue{Key: key, Value: ""})
		}
		v.configured(vm, options)
		return nil
	})
}
