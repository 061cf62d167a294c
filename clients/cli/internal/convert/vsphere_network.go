package convert

import (
	"strconv"
	"strings"
)

func (j *job) setInterfaces(out tree) {
	network := j.old.at("network")
	for i, device := range network.at("devices").items() {
		nic := out.addTree("interfaces")
		// Lathe's default is DHCP.
		nic.copyAll(device, "networkName>network")
		nic.set("dhcp4", plain("false"))
		nic.copyAll(device, "dhcp4", "dhcp6", "deviceName", "macAddr>macAddress", "nameservers", "searchDomains")
		if device.at("mtu").text() != "0" {
			nic.copyAll(device, "mtu")
		}
		// Lathe waits for no one interface's address.
		device.skip("skipIPAllocation")
		for _, key := range []string{"dhcp4Overrides", "dhcp6Overrides"} {
			if overrides := device.at(key); overrides.has() {
				nic.at(key).copyAll(overrides, "useDNS>useDns", "useRoutes", "useMTU>useMtu", "useNTP>useNtp", "useHostname", "routeMetric",
					"useDomains", "sendHostname", "hostname")
				// The old provider keeps this one boolean as text.
				if routes := nic.get(key + ".useRoutes"); routes.has() {
					routes.node.Style, routes.node.Tag = 0, ""
				}
			}
		}
		routes := device.at("routes").items()
		if i == 0 {
			routes = append(routes, network.at("routes").items()...)
		}
		for _, route := range routes {
			nic.addTree("routes").copyAll(route, "to", "via", "metric")
		}
		j.addAddresses(nic, device, strconv.Itoa(i))
	}
}

func (j *job) addAddresses(nic tree, device field, position string) {
	gateways := map[bool]field{false: device.at("gateway4"), true: device.at("gateway6")}
	given := map[bool]bool{}
	for _, address := range device.at("ipAddrs").items() {
		static := j.spec.addTree("staticAddresses")
		static.set("interface", plain(position))
		static.copy("address", address)
		v6 := strings.Contains(address.peek(), ":") || hasVariable(address.peek()) && !gateways[false].has()
		static.copy("gateway", gateways[v6])
		given[v6] = true
	}
	for i, everywhere := range []string{"0.0.0.0/0", "::/0"} {
		if v6 := i == 1; gateways[v6].has() && !given[v6] {
			route := nic.addTree("routes")
			route.setText("to", everywhere)
			route.copy("via", gateways[v6])
		}
	}
	for _, pool := range device.at("addressesFromPools").items() {
		claim := j.spec.addTree("addressesFromPools")
		claim.set("interface", plain(position))
		claim.at("poolRef").copyAll(pool, "apiGroup", "kind", "name")
	}
}
