package vcenter

import (
	"net"
	"strings"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
)

// This file joins VMs to Options.Guests.

func diskID(vm *simulator.VirtualMachine) string { return "vsphere-" + vm.Self.Value }

// guestData has the keys that VMware Tools lets a guest read.
func guestData(vm *simulator.VirtualMachine) guest.Data {
	keys := map[string]string{}
	for key, value := range extraConfig(vm.Config) {
		// The guest gets each key as a file.
		if strings.HasPrefix(key, "guestinfo.") && !strings.Contains(key, "/") {
			keys[key] = value
		}
	}
	return guest.VMware(keys)
}

func (v *VCenter) startRealGuest(vm *simulator.VirtualMachine) types.BaseMethodFault {
	machine := guest.Machine{Disk: diskID(vm), Name: vm.Name, Image: v.images[vm.Self], Data: guestData(vm)}
	var keys []int32
	for _, device := range vm.Config.Hardware.Device {
		card, isCard := device.(types.BaseVirtualEthernetCard)
		if !isCard {
			continue
		}
		mac, err := net.ParseMAC(card.GetVirtualEthernetCard().MacAddress)
		if err != nil {
			return &types.InvalidArgument{InvalidProperty: "macAddress"}
		}
		machine.Cards = append(machine.Cards, guest.Card{MAC: mac})
		keys = append(keys, device.GetVirtualDevice().Key)
	}
	boot := v.powerChanges[vm.Self]
	duringThisBoot := func(work func()) {
		v.locked(func() {
			if v.powerChanges[vm.Self] == boot {
				work()
			}
		})
	}
	machine.OnReport = func(report guest.Report) {
		duringThisBoot(func() { v.showReport(vm, keys, report) })
	}
	machine.OnHalt = func() {
		duringThisBoot(func() { _ = v.powerOff(vm) }) // It fails only for a VM that is off.
	}
	if err := v.options.Guests.PowerOn(machine); err != nil {
		return &types.SystemError{Reason: err.Error()}
	}
	return nil
}

// showReport publishes what a guest says of itself, as Tools does. keys are those of its cards' devices.
func (v *VCenter) showReport(vm *simulator.VirtualMachine, keys []int32, report guest.Report) {
	v.clearGuestInfo(vm)
	if len(report.Links) == 0 {
		return
	}
	vm.Guest.HostName = report.Hostname
	vm.Guest.ToolsRunningStatus = string(types.VirtualMachineToolsRunningStatusGuestToolsRunning)
	for _, link := range report.Links {
		nic := types.GuestNicInfo{DeviceConfigId: -1, MacAddress: link.MAC.String(), Connected: true}
		if link.Card >= 0 {
			nic.DeviceConfigId = keys[link.Card]
		}
		setAddresses(&nic, link.Addresses)
		vm.Guest.Net = append(vm.Guest.Net, nic)
	}
}

// updateRealGuest lets a running guest read a change to its keys at once, as on vSphere.
func (v *VCenter) updateRealGuest(vm *simulator.VirtualMachine) {
	if v.options.Guests != nil {
		v.options.Guests.SetData(diskID(vm), guestData(vm))
	}
}
