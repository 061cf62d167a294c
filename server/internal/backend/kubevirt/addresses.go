package kubevirt

import (
	"net/netip"
	"slices"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

const maxIPs = 254

// ownIPs returns a network interface's addresses without the control plane's virtual IP. If that is the interface's
// only address of its IP family, it is kept: it is then the machine's own, as with a DHCP reservation.
func ownIPs(reported []string, virtualIP netip.Addr) []netip.Addr {
	var ips []netip.Addr
	for _, text := range reported {
		ip, err := netip.ParseAddr(text)
		if err == nil && !ip.IsLinkLocalUnicast() {
			ips = append(ips, ip)
		}
	}
	isOtherOfFamily := func(ip netip.Addr) bool { return ip != virtualIP && ip.Is4() == virtualIP.Is4() }
	if !slices.ContainsFunc(ips, isOtherOfFamily) {
		return ips
	}
	return slices.DeleteFunc(ips, func(ip netip.Addr) bool { return ip == virtualIP })
}

// onlyStatic removes a network interface's other addresses from each IP family in which it has static ones. The guest
// asks DHCP for none there, so KubeVirt would be reporting its pod's.
func onlyStatic(ips, static []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(ips, func(ip netip.Addr) bool {
		isOfFamily := func(other netip.Addr) bool { return other.Is4() == ip.Is4() }
		return slices.ContainsFunc(static, isOfFamily) && !slices.Contains(static, ip)
	})
}

// addresses leaves out the endpoint's virtual IP, which the guest agent reports like any other address. It also leaves
// out the interfaces that the guest made itself, such as a CNI's, which are on no network.
func (p parts) addresses(virtualIP netip.Addr, static map[string][]netip.Addr) []backend.Address {
	var addresses []backend.Address
	for _, card := range p.instance.Status.Interfaces {
		if card.Network == "" {
			continue
		}
		own := ownIPs(append([]string{card.IP}, card.IPs...), virtualIP)
		for _, ip := range onlyStatic(own, static[card.Network]) {
			address := backend.Address{Type: lathev1.AddressType_ADDRESS_TYPE_INTERNAL_IP, Value: ip.String()}
			if len(addresses) < maxIPs && !slices.Contains(addresses, address) {
				addresses = append(addresses, address)
			}
		}
	}
	if len(addresses) == 0 {
		return nil
	}
	return append(addresses,
		backend.Address{Type: lathev1.AddressType_ADDRESS_TYPE_HOSTNAME, Value: p.vm.Name},
		backend.Address{Type: lathev1.AddressType_ADDRESS_TYPE_INTERNAL_DNS, Value: p.vm.Name})
}
