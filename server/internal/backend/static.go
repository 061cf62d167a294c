package backend

import (
	"fmt"
	"net/netip"
	"slices"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// StaticAddress is an entry of a spec's static_addresses.
type StaticAddress struct {
	// Path names the entry in errors.
	Path      string
	Interface int
	Prefix    netip.Prefix
	// Gateway is the zero address if there is none.
	Gateway netip.Addr
}

// StaticAddresses parses a spec's static addresses. It leaves out any that is malformed, for which the spec is refused
// on every backend.
func StaticAddresses(spec *lathev1.MachineSpec) []StaticAddress {
	var all []StaticAddress
	for i, static := range spec.GetStaticAddresses() {
		prefix, err := netip.ParsePrefix(static.GetAddress())
		if err != nil {
			continue
		}
		gateway, _ := netip.ParseAddr(static.GetGateway()) // The proto's rules let only an empty one fail.
		all = append(all, StaticAddress{
			Path: fmt.Sprintf("spec.static_addresses[%d]", i), Interface: int(static.GetInterface()), Prefix: prefix, Gateway: gateway,
		})
	}
	return all
}

// MissingStaticAddress returns the first of a spec's static addresses that is not among a machine's, or the zero address.
func MissingStaticAddress(spec *lathev1.MachineSpec, has []Address) netip.Addr {
	for _, static := range StaticAddresses(spec) {
		if !HasIP(has, static.Prefix.Addr()) {
			return static.Prefix.Addr()
		}
	}
	return netip.Addr{}
}

// HasIP reports whether an IP address is among a machine's addresses.
func HasIP(addresses []Address, ip netip.Addr) bool {
	return slices.ContainsFunc(addresses, func(address Address) bool { return address.Value == ip.String() })
}
