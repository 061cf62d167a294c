package vcenter

import (
	"encoding/base64"
	"fmt"
	"strings"
	"time"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
	"go.yaml.in/yaml/v3"
)

// guests stand in for VMware Tools, and for the part of cloud-init that sets up the network.
type guests struct {
	// boots counts each VM's starts and stops, so that a boot which was cut short has no effect.
	boots          map[moref]int
	leases         int
	ignoreShutdown bool
	// userData has what each guest last read at a boot, by its name.
	userData map[string][]byte
	// images has the name of the template that each VM's disk comes from.
	images map[moref]string
}

// metadata is the part of guestinfo.metadata that a guest here understands.
type metadata struct {
	Hostname string `yaml:"local-hostname"`
	Network  struct {
		Ethernets map[string]struct {
			Match        struct{ MACAddress string }
			DHCP4, DHCP6 bool
			Addresses    []string
		}
	}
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
	if data := guestInfo(vm.Config, "guestinfo.userdata"); len(data) > 0 {
		v.userData[vm.Name] = data
	}
	v.boots[vm.Self]++
	if v.options.Guests != nil {
		return v.startRealGuest(vm)
	}
	v.startSimulatedGuest(vm)
	return nil
}

func (v *VCenter) startSimulatedGuest(vm *simulator.VirtualMachine) {
	var meta metadata
	_ = yaml.Unmarshal(guestInfo(vm.Config, "guestinfo.metadata"), &meta) // A guest boots without what it cannot parse.
	boot := v.boots[vm.Self]
	later(v, time.After(v.options.bootTime(vm.Name)), func() {
		if v.boots[vm.Self] != boot {
			return
		}
		vm.Guest.HostName = meta.Hostname
		vm.Guest.ToolsRunningStatus = string(types.VirtualMachineToolsRunningStatusGuestToolsRunning)
		for _, device := range vm.Config.Hardware.Device {
			if card, ok := device.(types.BaseVirtualEthernetCard); ok {
				vm.Guest.Net = append(vm.Guest.Net, v.bringUp(card.GetVirtualEthernetCard(), meta))
			}
		}
		// A CNI's bridge, which has no device.
		vm.Guest.Net = append(vm.Guest.Net, types.GuestNicInfo{DeviceConfigId: -1, IpAddress: []string{"10.244.0.1"}})
		v.changes.touch(vm.Self)
		if v.options.OnBoot != nil {
			v.options.OnBoot(meta.Hostname, vm.Config.Uuid)
		}
	})
}

// bringUp configures a network card from the guest's metadata. A card that it does not match gets only a link-local address.
func (v *VCenter) bringUp(card *types.VirtualEthernetCard, meta metadata) types.GuestNicInfo {
	v.leases++
	nic := types.GuestNicInfo{
		DeviceConfigId: card.Key, MacAddress: card.MacAddress, Connected: true,
		IpAddress: []string{fmt.Sprintf("fe80::%x", v.leases%0x10000)},
	}
	for _, wanted := range meta.Network.Ethernets {
		if wanted.Match.MACAddress != strings.ToLower(card.MacAddress) {
			continue
		}
		for _, prefix := range wanted.Addresses {
			address, _, _ := strings.Cut(prefix, "/")
			nic.IpAddress = append(nic.IpAddress, address)
		}
		if wanted.DHCP4 {
			nic.IpAddress = append(nic.IpAddress, fmt.Sprintf("10.0.%d.%d", v.leases/250%256, v.leases%250+2))
		}
		if wanted.DHCP6 {
			nic.IpAddress = append(nic.IpAddress, fmt.Sprintf("2001:db8::%x", v.leases%0x10000))
		}
	}
	return nic
}

func (v *VCenter) stopGuest(vm *simulator.VirtualMachine) {
	v.boots[vm.Self]++
	if v.options.Guests != nil {
		v.options.Guests.PowerOff(diskID(vm))
	}
	v.clearGuestInfo(vm)
}

func (v *VCenter) deleteGuest(vm *simulator.VirtualMachine) {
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

// IgnoreShutdown makes guests stay up when they are asked to shut down.
func (v *VCenter) IgnoreShutdown() { v.locked(func() { v.ignoreShutdown = true }) }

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

// BootedWith returns the user data that a guest last read at a boot, which may have been erased since.
func (v *VCenter) BootedWith(name string) (data []byte) {
	v.locked(func() { data = v.userData[name] })
	return data
}
