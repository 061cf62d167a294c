package vcenter

import (
	"net"

	"github.com/vmware/govmomi/vim25/types"
)

// assignMACAddresses gives an address to each new network card that has none.
//
// vCenter assigns unique addresses between 00:50:56:80:00:00 and 00:50:56:BF:FF:FF ("VMware OUI Allocation" in vSphere
// Networking). This counts up through that range. govmomi's simulator would use three characters of the VM's UUID,
// which gives one pair of VMs in 4,096 the same address.
func (v *VCenter) assignMACAddresses(changes []types.BaseVirtualDeviceConfigSpec) {
	for _, change := range changes {
		spec := change.GetVirtualDeviceConfigSpec()
		device, isCard := spec.Device.(types.BaseVirtualEthernetCard)
		if !isCard || spec.Operation != types.VirtualDeviceConfigSpecOperationAdd {
			continue
		}
		card := device.GetVirtualEthernetCard()
		if card.MacAddress != "" {
			continue
		}
		v.assignedMACs++
		n := v.assignedMACs
		card.MacAddress = net.HardwareAddr{0x00, 0x50, 0x56, 0x80 + byte(n>>16), byte(n >> 8), byte(n)}.String()
	}
}
