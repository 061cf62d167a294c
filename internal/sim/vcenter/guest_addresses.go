package vcenter

import (
	"net/netip"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"
)

// SetGuestAddresses makes VMware Tools report just these addresses, on a VM's first network card.
func (v *VCenter) SetGuestAddresses(name string, addresses ...netip.Prefix) error {
	return v.onVM(name, func(vm *simulator.VirtualMachine) types.BaseMethodFault {
		if len(vm.Guest.Net) == 0 {
			return &types.ToolsUnavailable{}
		}
		nic := vm.Guest.Net[0]
		setAddresses(&nic, addresses)
		vm.Guest.Net = []types.GuestNicInfo{nic}
		return nil
	})
}

// setAddresses puts each address in ipAddress, and with its prefix length in ipConfig, as in the vSphere API's GuestNicInfo.
func setAddresses(nic *types.GuestNicInfo, addresses []netip.Prefix) {
	nic.IpAddress = nil
	nic.IpConfig = &types.NetIpConfigInfo{}
	for _, address := range addresses {
		nic.IpAddress = append(nic.IpAddress, address.Addr().String())
		nic.IpConfig.IpAddress = append(nic.IpConfig.IpAddress, types.NetIpConfigInfoIpAddress{
			IpAddress:    address.Addr().String(),
			PrefixLength: int32(address.Bits()),
			State:        string(types.NetIpConfigInfoIpAddressStatusPreferred),
		})
	}
}
