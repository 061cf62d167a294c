package oci

import (
	"fmt"
	"net/netip"
	"slices"
)

// This file has the rules for the addresses that a request chooses for its VNIC.

// chosenIPv6 returns the IPv6 address that a request's VNIC asks for, or "".
func chosenIPv6(vnic Doc) string {
	for _, pair := range vnic.Items("ipv6AddressIpv6SubnetCidrPairDetails") {
		if pair.Text("ipv6Address") != "" {
			return pair.Text("ipv6Address")
		}
	}
	return ""
}

// checkChosenAddresses wants each address within the subnet's range (SDK core/create_vnic_details.go and
// core/ipv6_address_ipv6_subnet_cidr_pair_details.go), with the words in oracle/terraform-provider-oci#460. OCI reserves
// the first two IPv4 addresses of a subnet and the last ("Networking Overview" in Oracle's documentation).
func checkChosenAddresses(vnic Doc, subnet *resource) *answer {
	refusal := invalid("Invalid VNIC creation parameters.")
	if text := vnic.Text("privateIp"); text != "" {
		block := netip.MustParsePrefix(subnet.Text("cidrBlock"))
		ip, _ := netip.ParseAddr(text) // No range contains the zero address.
		if !block.Contains(ip.Prev().Prev()) || !block.Contains(ip.Next()) {
			return refusal
		}
	}
	if text := chosenIPv6(vnic); text != "" {
		block, _ := netip.ParsePrefix(subnet.Text("ipv6CidrBlock")) // The zero range contains nothing.
		ip, _ := netip.ParseAddr(text)
		if !block.Contains(ip) {
			return refusal
		}
	}
	return nil
}

// addressClash says so if a VNIC asks for an address that is not "available", as the SDK demands, and otherwise returns "".
// The words are made up.
func (c *Cloud) addressClash(vnic Doc) string {
	for kind, text := range map[string]string{"privateIps": vnic.Text("privateIp"), "ipv6s": chosenIPv6(vnic)} {
		if text != "" && c.isTaken(kind, vnic.Text("subnetId"), netip.MustParseAddr(text)) {
			return fmt.Sprintf("Address %s is already used in subnet %s", text, vnic.Text("subnetId"))
		}
	}
	return ""
}

func (c *Cloud) isTaken(kind, subnetID string, ip netip.Addr) bool {
	return slices.ContainsFunc(c.where(kind, "subnetId", subnetID), func(one *resource) bool {
		return netip.MustParseAddr(one.Text("ipAddress")) == ip
	})
}

// ipv6For returns the IPv6 address of a new VNIC, written out in full as in the SDK's examples.
func (c *Cloud) ipv6For(vnic Doc) string {
	if text := chosenIPv6(vnic); text != "" {
		return netip.MustParseAddr(text).StringExpanded()
	}
	for {
		c.addresses++
		text := fmt.Sprintf("2001:0db8:0:0:0:0:0:%04x", c.addresses)
		if !c.isTaken("ipv6s", vnic.Text("subnetId"), netip.MustParseAddr(text)) {
			return text
		}
	}
}
