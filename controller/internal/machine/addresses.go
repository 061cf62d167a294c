package machine

import (
	"net/netip"
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var addressTypes = map[lathev1.AddressType]clusterv1.MachineAddressType{
	lathev1.AddressType_ADDRESS_TYPE_INTERNAL_IP:  clusterv1.MachineInternalIP,
	lathev1.AddressType_ADDRESS_TYPE_EXTERNAL_IP:  clusterv1.MachineExternalIP,
	lathev1.AddressType_ADDRESS_TYPE_HOSTNAME:     clusterv1.MachineHostName,
	lathev1.AddressType_ADDRESS_TYPE_INTERNAL_DNS: clusterv1.MachineInternalDNS,
	lathev1.AddressType_ADDRESS_TYPE_EXTERNAL_DNS: clusterv1.MachineExternalDNS,
}

// maxAddressLength is the limit in Cluster API's schema.
const maxAddressLength = 256

// reportedAddresses returns those of a VM's addresses that fit in a status.
func reportedAddresses(vm *lathev1.Machine) (addresses []clusterv1.MachineAddress) {
	for _, address := range vm.GetAddresses() {
		addressType, text := addressTypes[address.GetType()], address.GetAddress()
		if addressType != "" && text != "" && len(text) <= maxAddressLength {
			addresses = append(addresses, clusterv1.MachineAddress{Type: addressType, Address: text})
		}
	}
	return addresses
}

// virtualIP returns the address of the cluster's control-plane endpoint. It returns the zero address if the endpoint
// is unknown, is a host name, or is a static address of the machine.
func virtualIP(cluster *clusterv1.Cluster, spec infrav1.LatheMachineSpec) netip.Addr {
	if cluster == nil {
		return netip.Addr{}
	}
	endpoint, err := netip.ParseAddr(cluster.Spec.ControlPlaneEndpoint.Host)
	if err != nil {
		return netip.Addr{}
	}
	for _, static := range spec.StaticAddresses {
		prefix, err := netip.ParsePrefix(static.Address)
		if err == nil && prefix.Addr() == endpoint {
			return netip.Addr{}
		}
	}
	return endpoint
}

// ownAddresses chooses the addresses for a status: those reported, without the virtual IP. During a reboot or a guest
// agent's silence none is reported, and the last known stay.
//
// A lathe-server leaves the virtual IP out only if it can tell, which it may not for a machine at a site of its own or one
// that an earlier release made. So a reported endpoint is dropped if the machine has another address of its family.
// Otherwise it is taken for the machine's own, as with a DHCP reservation, but only for as long as it is reported.
func ownAddresses(reported, lastKnown []clusterv1.MachineAddress, virtualIP netip.Addr) []clusterv1.MachineAddress {
	isVirtual := func(address clusterv1.MachineAddress) bool {
		return virtualIP.IsValid() && internalIP(address) == virtualIP
	}
	isOtherOfFamily := func(address clusterv1.MachineAddress) bool {
		ip := internalIP(address)
		return ip.IsValid() && ip != virtualIP && ip.Is4() == virtualIP.Is4()
	}
	if slices.ContainsFunc(reported, isOtherOfFamily) || slices.ContainsFunc(lastKnown, isOtherOfFamily) {
		reported = slices.DeleteFunc(slices.Clone(reported), isVirtual)
	}
	if slices.ContainsFunc(reported, isIP) {
		return reported
	}
	return slices.DeleteFunc(slices.Clone(lastKnown), isVirtual)
}

// internalIP returns the zero address for any other type of address.
func internalIP(address clusterv1.MachineAddress) netip.Addr {
	ip, err := netip.ParseAddr(address.Address)
	if err != nil || address.Type != clusterv1.MachineInternalIP {
		return netip.Addr{}
	}
	return ip
}

func isIP(address clusterv1.MachineAddress) bool {
	return address.Type == clusterv1.MachineInternalIP || address.Type == clusterv1.MachineExternalIP
}
