package vsphere

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

const maxIPs = 254

var unusableStates = []string{"duplicate", "invalid", "inaccessible", "tentative"}

// guestIP is an address that VMware Tools reports.
type guestIP struct {
	addr netip.Addr
	// card is the device key of its network card.
	card int32
	// prefixLength is 0 if Tools did not report one.
	prefixLength int
	// fromDHCP is true only if Tools says so. Tools may omit the origin, so false does not mean static.
	fromDHCP bool
}

// isHostOnly is true of a /32 or a /128, which is how kube-vip adds its address.
func (ip guestIP) isHostOnly() bool { return ip.prefixLength == ip.addr.BitLen() }

// usableIPs leaves out the interfaces that the guest made itself, such as a CNI's, which have no device.
func usableIPs(nics []types.GuestNicInfo) []guestIP {
	nics = slices.DeleteFunc(slices.Clone(nics), func(nic types.GuestNicInfo) bool { return nic.DeviceConfigId <= 0 })
	slices.SortStableFunc(nics, func(a, b types.GuestNicInfo) int { return int(a.DeviceConfigId - b.DeviceConfigId) })
	var ips []guestIP
	for _, nic := range nics {
		for _, entry := range addressEntries(nic) {
			addr, err := netip.ParseAddr(entry.IpAddress)
			if err != nil || !addr.IsGlobalUnicast() || slices.Contains(unusableStates, entry.State) {
				continue
			}
			isRepeat := slices.ContainsFunc(ips, func(ip guestIP) bool { return ip.addr == addr })
			if isRepeat || len(ips) == maxIPs {
				continue
			}
			ips = append(ips, guestIP{
				addr:         addr,
				card:         nic.DeviceConfigId,
				prefixLength: int(entry.PrefixLength),
				fromDHCP:     entry.Origin == string(types.NetIpConfigInfoIpAddressOriginDhcp),
			})
		}
	}
	return ips
}

// addressEntries falls back on the plain list of addresses, which is all that some versions of Tools report.
func addressEntries(nic types.GuestNicInfo) []types.NetIpConfigInfoIpAddress {
	if nic.IpConfig != nil && len(nic.IpConfig.IpAddress) > 0 {
		return nic.IpConfig.IpAddress
	}
	var entries []types.NetIpConfigInfoIpAddress
	for _, address := range nic.IpAddress {
		entries = append(entries, types.NetIpConfigInfoIpAddress{IpAddress: address})
	}
	return entries
}

// plannedNetwork is the part of a VM's plan that tells its own addresses from a virtual IP.
type plannedNetwork struct {
	static []netip.Addr
	dhcp6  bool
}

func readPlannedNetwork(stored string) plannedNetwork {
	var planned plan
	if err := json.Unmarshal([]byte(stored), &planned); err != nil {
		return plannedNetwork{}
	}
	var network plannedNetwork
	for _, card := range planned.Interfaces {
		network.dhcp6 = network.dhcp6 || card.DHCP6
		for _, address := range card.Addresses {
			if prefix, err := netip.ParsePrefix(address); err == nil {
				network.static = append(network.static, prefix.Addr())
			}
		}
	}
	return network
}

// isVirtualIP reports whether ip is the virtual IP of the control plane or of a Service. Such an address moves
// between machines, so it is not reported as this machine's own.
func (v *vmSummary) isVirtualIP(ip guestIP) bool {
	if ip.fromDHCP || slices.Contains(v.network.static, ip.addr) {
		return false
	}
	if !v.marks.VirtualIP.IsValid() {
		return v.looksVirtual(ip)
	}
	if ip.addr != v.marks.VirtualIP {
		// kube-vip adds the address of a LoadBalancer Service in the same way. A /128 may be a DHCPv6 lease.
		return ip.addr.Is4() && ip.isHostOnly() && v.hasOtherSubnetAddress(ip)
	}
	// An endpoint that is the card's only address in a subnet is the machine's own, as with a DHCP reservation.
	hasSubnet := ip.prefixLength > 0 && !ip.isHostOnly()
	return !hasSubnet || v.hasOtherSubnetAddress(ip)
}

// looksVirtual guesses from the prefix length whether ip is a virtual IP. It is for a machine whose marks do not
// record the endpoint's address.
func (v *vmSummary) looksVirtual(ip guestIP) bool {
	isControlPlane := v.marks.Role == backend.ControlPlane
	switch {
	case !ip.isHostOnly():
		return false
	case ip.addr.Is6():
		// A DHCPv6 lease is a /128 too.
		return isControlPlane && !v.network.dhcp6
	default:
		// Some networks give a machine a /32 as its only address.
		return isControlPlane || v.hasOtherSubnetAddress(ip)
	}
}

// hasOtherSubnetAddress reports whether ip's card has another address of its family that is not a /32 or a /128.
func (v *vmSummary) hasOtherSubnetAddress(ip guestIP) bool {
	return slices.ContainsFunc(v.ips, func(other guestIP) bool {
		return other.card == ip.card && other.addr != ip.addr && other.addr.Is4() == ip.addr.Is4() && !other.isHostOnly()
	})
}

// addresses returns the machine's own IP addresses and then its names, or nothing if it has no IP address.
func (v *vmSummary) addresses() []backend.Address {
	var addresses []backend.Address
	for _, ip := range v.ips {
		if !v.isVirtualIP(ip) {
			addresses = append(addresses, backend.Address{Type: lathev1.AddressType_ADDRESS_TYPE_INTERNAL_IP, Value: ip.addr.String()})
		}
	}
	if len(addresses) == 0 {
		return nil
	}
	// The guest controls the host name that it reports. The name is accepted only if it is the machine's name plus
	// a domain, so that a guest cannot claim another machine's name.
	reported := strings.ToLower(v.guestName)
	hostname := v.hostname(reported)
	dnsName := hostname
	if strings.HasPrefix(reported, dnsName+".") && len(reported) <= 253 {
		dnsName = reported
	}
	return append(addresses,
		backend.Address{Type: lathev1.AddressType_ADDRESS_TYPE_HOSTNAME, Value: hostname},
		backend.Address{Type: lathev1.AddressType_ADDRESS_TYPE_INTERNAL_DNS, Value: dnsName})
}

// hostname returns the machine's name, or the name that an adopted VM had in vCenter if its guest reports that one.
func (v *vmSummary) hostname(reported string) string {
	original := strings.ToLower(v.marks.Adopted.Name)
	if original != "" && (reported == original || strings.HasPrefix(reported, original+".")) {
		return original
	}
	return v.marks.Name
}
