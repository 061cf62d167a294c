package kubevirt

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// guestNetwork is what a guest with static addresses is told of its network. It has every card, because network data
// replaces cloud-init's default of DHCP.
type guestNetwork struct {
	cards []guestCard
	dns   dns
}

// dns has the same keys in both formats. They go with the first static address of each card.
type dns struct {
	Servers []string `json:"dns_nameservers,omitempty"`
	Search  []string `json:"dns_search,omitempty"`
}

// guestCard uses DHCP for IPv4 if it has no addresses.
type guestCard struct {
	name, mac string
	// addresses have at most one gateway of each family among them.
	addresses []backend.StaticAddress
}

// add gives an address to its card, which must exist.
func (n *guestNetwork) add(static backend.StaticAddress) (bad fault.Fields) {
	ip, gateway := static.Prefix.Addr(), static.Gateway
	if !ip.IsGlobalUnicast() || ip.Is4In6() {
		bad.Add(static.Path+".address", "must be a unicast address, and neither loopback nor link-local")
	}
	isReachable := static.Prefix.Contains(gateway) || (gateway.Is6() && gateway.IsLinkLocalUnicast() && gateway.Zone() == "")
	switch earlier := n.withGatewayFor(ip); {
	case !gateway.IsValid():
	case earlier.Gateway == gateway && earlier.Interface == static.Interface:
		// The earlier address brings the route.
		static.Gateway = netip.Addr{}
	case earlier.Gateway.IsValid():
		bad.Add(static.Path+".gateway", "would be a second default gateway, after %s on interface %d", earlier.Gateway, earlier.Interface)
	case !isReachable || gateway == ip:
		bad.Add(static.Path+".gateway", "must be another address in %s", static.Prefix.Masked())
	}
	card := &n.cards[static.Interface]
	card.addresses = append(card.addresses, static)
	return bad
}

// withGatewayFor returns the entry that has the gateway for an address's family, or the zero value.
func (n *guestNetwork) withGatewayFor(ip netip.Addr) backend.StaticAddress {
	for _, card := range n.cards {
		for _, static := range card.addresses {
			if static.Gateway.IsValid() && static.Gateway.Is4() == ip.Is4() {
				return static
			}
		}
	}
	return backend.StaticAddress{}
}

// forNoCloud returns version 1 of cloud-init's network config, as JSON, which is YAML too. Version 2 has no IPv6 gateway
// that works everywhere: gateway6 is deprecated, and cloud-init 22.4 gives systemd-networkd ::/64 for a route to ::/0.
func (n *guestNetwork) forNoCloud() string {
	type subnet struct {
		Type    string       `json:"type"`
		Address netip.Prefix `json:"address,omitzero"`
		Gateway netip.Addr   `json:"gateway,omitzero"`
		dns
	}
	type physical struct {
		Type    string   `json:"type"`
		Name    string   `json:"name"`
		MAC     string   `json:"mac_address"`
		Subnets []subnet `json:"subnets"`
	}
	var config []physical
	for _, card := range n.cards {
		var subnets []subnet
		for _, static := range card.addresses {
			one := subnet{Type: "static", Address: static.Prefix, Gateway: static.Gateway}
			if static.Prefix.Addr().Is6() {
				one.Type = "static6"
			}
			subnets = append(subnets, one)
		}
		if len(subnets) == 0 {
			subnets = []subnet{{Type: "dhcp4"}}
		} else {
			subnets[0].dns = n.dns
		}
		config = append(config, physical{Type: "physical", Name: card.name, MAC: card.mac, Subnets: subnets})
	}
	return backend.Encode(map[string]any{"version": 1, "config": config})
}

// forConfigDrive returns OpenStack's network_data.json. A link's name and a network's DNS keys are cloud-init's additions
// to that format (convert_net_json in its sources/helpers/openstack.py), so the servers are also listed as services.
func (n *guestNetwork) forConfigDrive() string {
	type link struct {
		ID   string `json:"id"`
		Name string `json:"name"`
		Type string `json:"type"`
		MAC  string `json:"ethernet_mac_address"`
	}
	type route struct {
		Network netip.Addr `json:"network"`
		Netmask netip.Addr `json:"netmask"`
		Gateway netip.Addr `json:"gateway"`
	}
	type network struct {
		ID      string     `json:"id"`
		Link    string     `json:"link"`
		Type    string     `json:"type"`
		Address netip.Addr `json:"ip_address,omitzero"`
		Netmask netip.Addr `json:"netmask,omitzero"`
		Routes  []route    `json:"routes,omitempty"`
		dns
	}
	type service struct {
		Type    string `json:"type"`
		Address string `json:"address"`
	}
	var data struct {
		Links    []link    `json:"links"`
		Networks []network `json:"networks"`
		Services []service `json:"services,omitempty"`
	}
	for _, card := range n.cards {
		data.Links = append(data.Links, link{ID: card.name, Name: card.name, Type: "phy", MAC: card.mac})
		if len(card.addresses) == 0 {
			data.Networks = append(data.Networks, network{ID: card.name, Link: card.name, Type: "ipv4_dhcp"})
		}
		for i, static := range card.addresses {
			ip := static.Prefix.Addr()
			one := network{ID: fmt.Sprint(card.name, "-", i), Link: card.name, Type: "ipv4", Address: ip, Netmask: netmask(static.Prefix)}
			if ip.Is6() {
				one.Type = "ipv6"
			}
			if static.Gateway.IsValid() {
				everywhere := netip.PrefixFrom(ip, 0).Masked()
				one.Routes = []route{{Network: everywhere.Addr(), Netmask: netmask(everywhere), Gateway: static.Gateway}}
			}
			if i == 0 {
				one.dns = n.dns
			}
			data.Networks = append(data.Networks, one)
		}
	}
	for _, address := range n.dns.Servers {
		data.Services = append(data.Services, service{Type: "dns", Address: address})
	}
	return backend.Encode(data)
}

func netmask(prefix netip.Prefix) netip.Addr {
	mask, _ := netip.AddrFromSlice(net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())) // It has an address's length.
	return mask
}
