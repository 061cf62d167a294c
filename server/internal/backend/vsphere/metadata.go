package vsphere

import (
	"fmt"
	"strings"

	"github.com/vmware/govmomi/vim25/types"
)

// metadata is what cloud-init's VMware datasource reads from guestinfo. Its network part is netplan's format.
type metadata struct {
	InstanceID    string `json:"instance-id"`
	LocalHostname string `json:"local-hostname"`
	WaitOnNetwork struct {
		IPv4 bool `json:"ipv4"`
		IPv6 bool `json:"ipv6"`
	} `json:"wait-on-network"`
	Network struct {
		Version   int                 `json:"version"`
		Ethernets map[string]ethernet `json:"ethernets"`
	} `json:"network"`
}

// ethernet is one netplan interface. It is also stored in the plan, without Match, which is filled in after the clone.
type ethernet struct {
	Match          macMatch       `json:"match,omitzero"`
	SetName        string         `json:"set-name"`
	DHCP4          bool           `json:"dhcp4"`
	DHCP6          bool           `json:"dhcp6"`
	DHCP4Overrides *dhcpOverrides `json:"dhcp4-overrides,omitempty"`
	DHCP6Overrides *dhcpOverrides `json:"dhcp6-overrides,omitempty"`
	Addresses      []string       `json:"addresses,omitempty"`
	MTU            int32          `json:"mtu,omitempty"`
	Nameservers    *nameservers   `json:"nameservers,omitempty"`
	Routes         []route        `json:"routes,omitempty"`
}

type macMatch struct {
	MACAddress string `json:"macaddress"`
}

type dhcpOverrides struct {
	UseDNS       *bool  `json:"use-dns,omitempty"`
	UseRoutes    *bool  `json:"use-routes,omitempty"`
	UseMTU       *bool  `json:"use-mtu,omitempty"`
	UseNTP       *bool  `json:"use-ntp,omitempty"`
	UseHostname  *bool  `json:"use-hostname,omitempty"`
	RouteMetric  *int32 `json:"route-metric,omitempty"`
	UseDomains   string `json:"use-domains,omitempty"`
	SendHostname *bool  `json:"send-hostname,omitempty"`
	Hostname     string `json:"hostname,omitempty"`
}

type nameservers struct {
	Addresses []string `json:"addresses,omitempty"`
	Search    []string `json:"search,omitempty"`
}

type route struct {
	To     string `json:"to"`
	Via    string `json:"via"`
	Metric *int32 `json:"metric,omitempty"`
	OnLink bool   `json:"on-link,omitempty"`
}

// newMetadata matches each planned interface to the card at its position.
func newMetadata(marked *marks, hasData bool, interfaces []ethernet, cards []types.BaseVirtualEthernetCard) metadata {
	meta := metadata{InstanceID: marked.BIOSUUID, LocalHostname: marked.Name}
	if !hasData {
		// cloud-init runs once per instance ID. A VM without bootstrap data gets a different ID, so that a boot that
		// comes too early does not stop cloud-init from running the data later.
		meta.InstanceID += "-held"
	}
	meta.Network.Version = 2
	meta.Network.Ethernets = map[string]ethernet{}
	for i, planned := range interfaces {
		planned.Match.MACAddress = strings.ToLower(cards[i].GetVirtualEthernetCard().MacAddress)
		meta.Network.Ethernets[fmt.Sprintf("id%d", i)] = planned
		wait := &meta.WaitOnNetwork
		wait.IPv4 = wait.IPv4 || planned.DHCP4
		wait.IPv6 = wait.IPv6 || planned.DHCP6
		for _, address := range planned.Addresses {
			if strings.Contains(address, ":") {
				wait.IPv6 = true
			} else {
				wait.IPv4 = true
			}
		}
	}
	return meta
}
