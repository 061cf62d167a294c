package vsphere

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// A guest with Ignition has no cloud-init to apply the network in guestinfo.metadata. Fedora CoreOS and Red Hat CoreOS
// take it from networkArgsKey, and keep it. Flatcar uses that key only in its initramfs, and needs a unit in its image or
// its config for the rest. Lathe cannot see into an image, so it refuses nothing, and reports what the guest has not taken.

// networkArgs returns the interfaces' addresses, default gateways and name servers in the syntax of dracut.cmdline(7).
// It returns "" if there is no static address.
func networkArgs(interfaces []ethernet, cards []types.BaseVirtualEthernetCard) string {
	if !slices.ContainsFunc(interfaces, func(planned ethernet) bool { return len(planned.Addresses) > 0 }) {
		return ""
	}
	var args []string
	for i, planned := range interfaces {
		// The guest's names for its cards are not known. NetworkManager takes a MAC address with hyphens in their place.
		device := ""
		if len(cards) > 1 {
			device = strings.ReplaceAll(strings.ToLower(cards[i].GetVirtualEthernetCard().MacAddress), ":", "-")
		}
		args = append(args, planned.networkArgs(device)...)
	}
	return strings.Join(args, " ")
}

// networkArgs returns the arguments for one interface. An empty device means the guest's only one.
func (e ethernet) networkArgs(device string) []string {
	var args []string
	for _, address := range e.Addresses {
		prefix, err := netip.ParsePrefix(address)
		if err != nil {
			continue
		}
		mask := fmt.Sprint(prefix.Bits())
		gateway := e.defaultGateway("::/0")
		if prefix.Addr().Is4() {
			mask = net.IP(net.CIDRMask(prefix.Bits(), 32)).String()
			gateway = e.defaultGateway("0.0.0.0/0")
		}
		args = append(args, fmt.Sprintf("ip=%s::%s:%s::%s:none", bracketed(prefix.Addr().String()), bracketed(gateway), mask, device))
	}
	var methods []string
	if e.DHCP4 {
		methods = append(methods, "dhcp")
	}
	if e.DHCP6 {
		methods = append(methods, "dhcp6")
	}
	for _, method := range methods {
		args = append(args, "ip="+strings.TrimPrefix(device+":"+method, ":"))
	}
	for _, server := range cmp.Or(e.Nameservers, &nameservers{}).Addresses {
		args = append(args, "nameserver="+bracketed(server))
	}
	return args
}

// defaultGateway returns the next hop of the first route to a destination, or "". It passes over a route with a metric,
// which the arguments cannot express.
func (e ethernet) defaultGateway(destination string) string {
	for _, r := range e.Routes {
		hasMetric := r.Metric != nil && *r.Metric != 0
		if r.To == destination && !hasMetric {
			return r.Via
		}
	}
	return ""
}

// bracketed puts an IPv6 address in brackets.
func bracketed(address string) string {
	if isIPv6(address) {
		return "[" + address + "]"
	}
	return address
}

// dropInheritedAddresses keeps the clone of a machine from booting with that machine's static addresses.
func (b *builder) dropInheritedAddresses(from *source) {
	isInSpec := slices.ContainsFunc(b.config.ExtraConfig, func(set types.BaseOptionValue) bool {
		return strings.EqualFold(set.GetOptionValue().Key, networkArgsKey)
	})
	if len(from.network.static) > 0 && !isInSpec {
		b.config.ExtraConfig = append(b.config.ExtraConfig, option(networkArgsKey, ""))
	}
}

// describeMissingAddress names the first static address that a running guest with Ignition does not show, or returns "".
func (v *vmSummary) describeMissingAddress() string {
	if v.progress.Format != backend.Ignition {
		return ""
	}
	for _, wanted := range v.network.static {
		if !slices.ContainsFunc(v.ips, func(ip guestIP) bool { return ip.addr == wanted }) {
			return fmt.Sprintf("the VM is on, and VMware Tools has not reported %s of its staticAddresses; "+
				"Flatcar sets those up only if its image or Ignition config applies the network in %s", wanted, metadataKey)
		}
	}
	return ""
}
