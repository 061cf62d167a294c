package kubevirt

import (
	"net/netip"
	"regexp"
	"slices"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

const maxIPs = 254

// addressLike matches the IP addresses in a text, among other things.
var addressLike = regexp.MustCompile(`[0-9a-fA-F][0-9a-fA-F:.]+`)

// virtualIP returns the cluster's endpoint, unless the machine's network data makes that its own address.
func virtualIP(order backend.Order) netip.Addr {
	endpoint := order.VirtualIP()
	for _, text := range addressLike.FindAllString(order.Spec.GetKubevirt().GetNetworkData(), -1) {
		ip, err := netip.ParseAddr(text)
		if err == nil && ip == endpoint {
			return netip.Addr{}
		}
	}
	return endpoint
}

// addresses leaves out the endpoint's virtual IP, which the guest agent reports like any other address. It also leaves
// out the interfaces that the guest made itself, such as a CNI's, which are on no network.
func (p parts) addresses(virtualIP netip.Addr) []backend.Address {
	var addresses []backend.Address
	for _, card := range p.instance.Status.Interfaces {
		if card.Network == "" {
			continue
		}
		for _, text := range append([]string{card.IP}, card.IPs...) {
			ip, err := netip.ParseAddr(text)
			if err != nil || ip.IsLinkLocalUnicast() || ip == virtualIP {
				continue
			}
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
