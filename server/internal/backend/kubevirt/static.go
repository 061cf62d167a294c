package kubevirt

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"slices"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// KubeVirt has no field for a guest's address. So Lathe writes network data, with which the guest sets the address itself.
// That works only where the guest is bridged to a network that assigns no addresses of its own.

const blockPath = "spec.kubevirt."

// planStaticAddresses writes the plan's network data, if the spec has static addresses.
func (b *builder) planStaticAddresses() (bad fault.Fields) {
	statics := backend.StaticAddresses(b.req.Spec)
	if len(statics) == 0 {
		return nil
	}
	wanted := b.req.Spec.GetKubevirt()
	if wanted.GetNetworkData() != "" {
		bad.Add(blockPath+"network_data", "cannot be set together with static addresses, for which Lathe writes the network data")
	}
	interfaces := b.instance().at("domain", "devices").items("interfaces")
	network := guestNetwork{dns: dns{Servers: wanted.GetNameservers(), Search: wanted.GetSearchDomains()}}
	for i, one := range interfaces {
		network.cards = append(network.cards, guestCard{name: fmt.Sprint("eth", i), mac: pinMAC(one)})
	}
	b.plan.Addresses = map[string][]netip.Addr{}
	for _, static := range statics {
		if problem := b.checkInterface(interfaces, static.Interface); problem != "" {
			bad.Add(static.Path+".interface", "is %d, and %s", static.Interface, problem)
			continue
		}
		bad = append(bad, network.add(static)...)
		name := interfaces[static.Interface].text("name")
		b.plan.Addresses[name] = append(b.plan.Addresses[name], static.Prefix.Addr())
	}
	b.plan.NetworkData = network.forConfigDrive()
	if b.plan.NoCloud {
		b.plan.NetworkData = network.forNoCloud()
	}
	return bad
}

// checkInterface says why the interface at a position cannot have a static address, or returns "".
func (b *builder) checkInterface(interfaces []tree, position int) string {
	const needs = "a static address needs an interface with `bridge: {}` on a Multus network"
	if position >= len(interfaces) {
		return fmt.Sprintf("the template has %d interfaces, counted from 0; %s", len(interfaces), needs)
	}
	card := interfaces[position]
	multus := networkOf(b.instance(), card).at("multus")
	switch {
	// A default Multus network takes the pod network's place.
	case multus.fields == nil, multus.isOn("default"):
		return fmt.Sprintf("interface %q is on the pod network, which assigns its own addresses; %s", card.text("name"), needs)
	case !card.has("bridge"):
		return fmt.Sprintf("interface %q is not bridged; %s", card.text("name"), needs)
	}
	return ""
}

// networkOf returns an interface's network. It has no fields if the template lacks it.
func networkOf(instance, card tree) tree {
	for _, network := range instance.items("networks") {
		if network.text("name") == card.text("name") {
			return network
		}
	}
	return tree{}
}

// pinMAC returns an interface's MAC address, by which the network data finds the card. If the template has none, it sets
// a random one, since the card would otherwise get a new one with each pod.
func pinMAC(card tree) string {
	if card.isOn("macAddress") {
		mac, err := net.ParseMAC(card.text("macAddress"))
		if err != nil {
			card.refuse("macAddress", "is not a MAC address")
		}
		return mac.String()
	}
	// The first byte marks a unicast address that no vendor has assigned.
	mac := net.HardwareAddr{2, 0, 0, 0, 0, 0}
	_, _ = rand.Read(mac[1:]) // It never fails.
	card.fields["macAddress"] = mac.String()
	return mac.String()
}

// checkDNSIsUsed refuses DNS settings that no network data would carry. Validate only warns of them, because a machine that
// gets its addresses from a pool has none at that time.
func checkDNSIsUsed(spec *lathev1.MachineSpec) (bad fault.Fields) {
	const problem = "is only for a machine with static addresses"
	if len(spec.GetStaticAddresses()) > 0 {
		return nil
	}
	if len(spec.GetKubevirt().GetNameservers()) > 0 {
		bad.Add(blockPath+"nameservers", problem)
	}
	if len(spec.GetKubevirt().GetSearchDomains()) > 0 {
		bad.Add(blockPath+"search_domains", problem)
	}
	return bad
}

// hasStaticAddress reports whether the spec gives a static address to the interface on one of its template's networks.
func hasStaticAddress(spec *lathev1.MachineSpec, instance, network tree) bool {
	interfaces := instance.at("domain", "devices").items("interfaces")
	return slices.ContainsFunc(backend.StaticAddresses(spec), func(static backend.StaticAddress) bool {
		return static.Interface < len(interfaces) && interfaces[static.Interface].text("name") == network.text("name")
	})
}

// assignsAddresses reports whether a NetworkAttachmentDefinition gives the VM's pod an address. KubeVirt then reports that
// one, whatever the guest has (updateVMIIfaceStatusWithGuestAgentData in its pkg/network/setup/netstat.go).
func assignsAddresses(attachment tree) bool {
	var config map[string]any
	if json.Unmarshal([]byte(attachment.at("spec").text("config")), &config) != nil {
		// The config is then in a file on each node.
		return false
	}
	top := tree{fields: config}
	return slices.ContainsFunc(append(top.items("plugins"), top), func(plugin tree) bool { return plugin.at("ipam").isOn("type") })
}

// describeMissingAddress names the first static address that KubeVirt does not report, or returns "".
func (p plan) describeMissingAddress(reported []backend.Address) string {
	var missing []netip.Addr
	for _, ips := range p.Addresses {
		for _, ip := range ips {
			if !backend.HasIP(reported, ip) {
				missing = append(missing, ip)
			}
		}
	}
	if len(missing) == 0 {
		return ""
	}
	return fmt.Sprintf("the VM is on, and KubeVirt has not reported its static address %s; that needs qemu-guest-agent in the guest, "+
		"and a network without IPAM", slices.MinFunc(missing, netip.Addr.Compare))
}
