package convert

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

func (c *conversion) setInterfaces(out tree) {
	network := c.old.at("network")
	devices := network.at("devices").items()
	machineRoutes := network.at("routes")
	if machineRoutes.hasValue() && len(devices) > 1 {
		machineRoutes.addNote("are copied to every interface, as the old provider does; remove each from the interfaces that cannot reach its gateway")
	}
	if c.source.isPatchedBelow("network/routes") && c.source.isPatched("network/devices/-") {
		machineRoutes.reportLoss("is patched apart from the devices, and Lathe keeps routes in each interface")
	}
	for i, device := range devices {
		nic := out.addTree("interfaces")
		nic.copyAll(device, "networkName>network")
		// DHCP is on by default in Lathe and off in the old provider. The copy below overrides this if the input sets it.
		nic.set("dhcp4", plainScalar("false"))
		nic.copyAll(device, "dhcp4", "dhcp6", "deviceName", "macAddr>macAddress", "nameservers", "searchDomains")
		if device.at("mtu").text() != "0" {
			nic.copyAll(device, "mtu")
		}
		c.reportAwaitedAddress(device)
		for _, key := range []string{"dhcp4Overrides", "dhcp6Overrides"} {
			if overrides := device.at(key); overrides.hasValue() {
				nic.at(key).copyAll(
					overrides,
					"useDNS>useDns",
					"useRoutes",
					"useMTU>useMtu",
					"useNTP>useNtp",
					"useHostname",
					"routeMetric",
					"useDomains",
					"sendHostname",
					"hostname",
				)
				// The old provider keeps useRoutes as a string, and Lathe as a boolean.
				if routes := nic.get(key + ".useRoutes"); routes.hasValue() {
					routes.node.Style = 0
					routes.node.Tag = ""
					c.source.retyped = append(c.source.retyped, routes.peek())
				}
			}
		}
		for _, route := range slices.Concat(device.at("routes").items(), machineRoutes.items()) {
			addRoute(nic, route)
		}
		c.addAddresses(nic, device, strconv.Itoa(i))
	}
}

// reportAwaitedAddress reports a device that has no way to get an address. The old provider then builds nothing until
// another program has patched ipAddrs into the machine, unless the device has skipIPAllocation. Lathe never waits so.
func (c *conversion) reportAwaitedAddress(device field) {
	mayBeTrue := func(key string) bool { return hasVariable(device.at(key).peek()) || device.at(key).isTrue() }
	isSettled := slices.ContainsFunc([]string{"skipIPAllocation", "dhcp4", "dhcp6"}, mayBeTrue)
	device.markRead("skipIPAllocation")
	if isSettled || device.at("ipAddrs").hasValue() || device.at("addressesFromPools").hasValue() {
		return
	}
	const why = "the old provider waits for another program to patch it in, and Lathe would start the VM without it; use addressesFromPools"
	if c.source.isPatchedBelow("network") {
		device.at("ipAddrs").addNote("unless the class gives this device an address, " + why)
		return
	}
	device.at("ipAddrs").reportLoss(why)
}

// addRoute converts a route. The old provider hands its destination to netplan, which also takes "default" and an address
// without a prefix length.
func addRoute(nic tree, from field) {
	route := nic.addTree("routes")
	route.copyAll(from, "to", "via", "metric")
	to := from.at("to").peek()
	host, err := netip.ParseAddr(to)
	switch {
	case err == nil:
		route.setText("to", netip.PrefixFrom(host, host.BitLen()).String())
	case to == "default" && strings.Contains(from.at("via").peek(), ":"):
		route.setText("to", "::/0")
	case to == "default":
		route.setText("to", "0.0.0.0/0")
	}
}

// addAddresses converts a device's static addresses, gateways and IPAM pools. position is the device's index.
func (c *conversion) addAddresses(nic tree, device field, position string) {
	type family struct {
		gateway      field
		defaultRoute string
		hasAddress   bool
	}
	ipv4 := &family{gateway: device.at("gateway4"), defaultRoute: "0.0.0.0/0"}
	ipv6 := &family{gateway: device.at("gateway6"), defaultRoute: "::/0"}
	for _, address := range device.at("ipAddrs").items() {
		static := c.spec.addTree("staticAddresses")
		static.set("interface", plainScalar(position))
		static.copy("address", address)
		// A variable's family is unknown, so it is taken for IPv4 only if there is an IPv4 gateway.
		assumeIPv6 := hasVariable(address.peek()) && !ipv4.gateway.hasValue()
		own := ipv4
		if assumeIPv6 || strings.Contains(address.peek(), ":") {
			own = ipv6
		}
		static.copy("gateway", own.gateway)
		own.hasAddress = true
	}
	// A gateway without a static address of its family becomes a default route. If an address from a pool brings
	// the same gateway, lathe-server merges the two.
	for _, f := range []*family{ipv4, ipv6} {
		if f.gateway.hasValue() && !f.hasAddress {
			route := nic.addTree("routes")
			route.setText("to", f.defaultRoute)
			route.copy("via", f.gateway)
		}
	}
	for _, pool := range device.at("addressesFromPools").items() {
		claim := c.spec.addTree("addressesFromPools")
		claim.set("interface", plainScalar(position))
		claim.at("poolRef").copyAll(pool, "apiGroup", "kind", "name")
	}
}
