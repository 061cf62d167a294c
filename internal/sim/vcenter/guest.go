package vcenter

import (
	"encoding/base64"
	"fmt"
	"time"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// guests stand in for VMware Tools, and for the part of cloud-init that sets up the network.
type guests struct {
	// powerChanges counts each VM's starts and stops, so that a boot which was cut short has no effect.
	powerChanges map[moref]int
	// boots counts the times that each VM's guest has begun to boot.
	boots          map[moref]int
	leases         int
	ignoreShutdown bool
	// lastBoots has each guest's latest boot, by its VM's name.
	lastBoots map[string]bootRecord
	// images has the name of the template that each VM's disk comes from.
	images map[moref]string
}

// bootRecord is what a guest read and set up at one boot.
type bootRecord struct {
	userData []byte
	hostname string
	routes   []string
}

// guestInfo reads a key as a guest does.
func guestInfo(vm *types.VirtualMachineConfigInfo, key string) []byte {
	value := extraConfig(vm)[key]
	if extraConfig(vm)[key+".encoding"] != "base64" {
		return []byte(value)
	}
	decoded, _ := base64.StdEncoding.DecodeString(value) // A guest boots without what it cannot decode.
	return decoded
}

func extraConfig(vm *types.VirtualMachineConfigInfo) map[string]string {
	options := map[string]string{}
	for _, option := range vm.ExtraConfig {
		options[option.GetOptionValue().Key] = fmt.Sprint(option.GetOptionValue().Value)
	}
	return options
}

func (v *VCenter) startGuest(vm *simulator.VirtualMachine) types.BaseMethodFault {
	// cloud-init reads the key again at every boot, since its DataSourceVMware.py has no check_instance_id that
	// would let it use its cache.
	v.lastBoots[vm.Name] = bootRecord{userData: guestInfo(vm.Config, "guestinfo.userdata")}
	v.powerChanges[vm.Self]++
	v.boots[vm.Self]++
	if v.options.Guests != nil {
		return v.startRealGuest(vm)
	}
	v.startSimulatedGuest(vm)
	return nil
}

func (v *VCenter) startSimulatedGuest(vm *simulator.VirtualMachine) {
	meta := v.readMetadata(vm)
	boot := v.powerChanges[vm.Self]
	later(v, time.After(v.options.bootTime(vm.Name)), func() {
		if v.powerChanges[vm.Self] != boot {
			return
		}
		vm.Guest.HostName = meta.Hostname
		vm.Guest.ToolsRunningStatus = string(types.VirtualMachineToolsRunningStatusGuestToolsRunning)
		record := v.lastBoots[vm.Name]
		record.hostname = meta.Hostname
		for _, device := range vm.Config.Hardware.Device {
			if card, ok := device.(types.BaseVirtualEthernetCard); ok {
				nic, routes := v.bringUp(card.GetVirtualEthernetCard(), meta)
				vm.Guest.Net = append(vm.Guest.Net, nic)
				record.routes = append(record.routes, routes...)
			}
		}
		v.lastBoots[vm.Name] = record
		// A CNI's bridge, which has no device.
		vm.Guest.Net = append(vm.Guest.Net, types.GuestNicInfo{DeviceConfigId: -1, IpAddress: []string{"10.244.0.1"}})
		v.changes.touch(vm.Self)
		if v.options.OnBoot != nil {
			v.options.OnBoot(meta.Hostname, vm.Config.Uuid)
		}
	})
}

func (v *VCenter) stopGuest(vm *simulator.VirtualMachine) {
	v.powerChanges[vm.Self]++
	if v.options.Guests != nil {
		v.options.Guests.PowerOff(diskID(vm))
	}
	v.clearGuestInfo(vm)
}

func (v *VCenter) deleteGuest(vm *simulator.VirtualMachine) {
	delete(v.powerChanges, vm.Self)
	delete(v.boots, vm.Self)
	delete(v.images, vm.Self)
	if v.options.Guests != nil {
		v.options.Guests.Delete(diskID(vm))
	}
}

// clearGuestInfo shows a guest whose Tools are not running.
func (v *VCenter) clearGuestInfo(vm *simulator.VirtualMachine) {
	vm.Guest.Net, vm.Guest.ToolsRunningStatus = nil, string(types.VirtualMachineToolsRunningStatusGuestToolsNotRunning)
	v.changes.touch(vm.Self)
}

// IgnoreShutdown makes guests stay up when they are asked to shut down, until restore.
func (v *VCenter) IgnoreShutdown() (restore func()) {
	v.locked(func() { v.ignoreShutdown = true })
	return v.undo(func() { v.ignoreShutdown = false })
}

// StopTools ends VMware Tools in a simulated guest until its next boot, as a hang or the start of a shutdown does.
func (v *VCenter) StopTools(name string) error {
	return v.onVM(name, func(vm *simulator.VirtualMachine) types.BaseMethodFault {
		v.clearGuestInfo(vm)
		return nil
	})
}

// Boots counts the times that the guest of the oldest VM of a name has begun to boot. Resuming is not a boot.
func (v *VCenter) Boots(name string) (count int) {
	v.locked(func() {
		if vms := v.named(name); len(vms) > 0 {
			count = v.boots[vms[0].Self]
		}
	})
	return count
}

// checkTools returns why a guest cannot be asked to do anything, or nil.
func checkTools(vm *simulator.VirtualMachine) types.BaseMethodFault {
	if vm.Runtime.PowerState != types.VirtualMachinePowerStatePoweredOn {
		return &types.InvalidPowerState{ExistingState: vm.Runtime.PowerState}
	}
	if vm.Guest.ToolsRunningStatus != string(types.VirtualMachineToolsRunningStatusGuestToolsRunning) {
		return &types.ToolsUnavailable{}
	}
	return nil
}

func refuseGuestCall(fault types.BaseMethodFault) soap.HasFault {
	if _, noTools := fault.(*types.ToolsUnavailable); noTools {
		return refuse("Cannot complete operation because VMware Tools is not running in this virtual machine.", fault)
	}
	return refuse("", fault)
}

func (a *api) RebootGuest(_ *simulator.Context, req *types.RebootGuest) soap.HasFault {
	vm := a.v.objects.Get(req.This).(*simulator.VirtualMachine)
	if fault := a.v.rebootGuest(vm); fault != nil {
		return refuseGuestCall(fault)
	}
	return &methods.RebootGuestBody{Res: &types.RebootGuestResponse{}}
}

func (v *VCenter) rebootGuest(vm *simulator.VirtualMachine) types.BaseMethodFault {
	if fault := checkTools(vm); fault != nil {
		return fault
	}
	if v.options.Guests == nil {
		return v.reset(vm)
	}
	v.boots[vm.Self]++
	v.options.Guests.Reboot(diskID(vm))
	return nil
}

func (a *api) ShutdownGuest(_ *simulator.Context, req *types.ShutdownGuest) soap.HasFault {
	vm := a.v.objects.Get(req.This).(*simulator.VirtualMachine)
	if fault := checkTools(vm); fault != nil {
		return refuseGuestCall(fault)
	}
	a.v.startTask("ShutdownGuest", req.This, func(vm *simulator.VirtualMachine) types.BaseMethodFault {
		if a.v.ignoreShutdown {
			return nil
		}
		if a.v.options.Guests == nil {
			return a.v.powerOff(vm)
		}
		a.v.options.Guests.Shutdown(diskID(vm))
		return nil
	})
	return &methods.ShutdownGuestBody{Res: &types.ShutdownGuestResponse{}}
}

// BootedWith returns the user data that a guest read at its last boot, which may have been erased since.
func (v *VCenter) BootedWith(name string) (data []byte) {
	v.locked(func() { data = v.lastBoots[name].userData })
	return data
}
