package oci

func (c *Cloud) routeNetworks() {
	c.route("ListSubnets", "GET "+coreAPI+"subnets", c.listing("subnets", "compartmentId", "displayName", "lifecycleState", "vcnId"))
	c.route("ListNetworkSecurityGroups", "GET "+coreAPI+"networkSecurityGroups",
		c.listing("networkSecurityGroups", "compartmentId", "displayName", "lifecycleState", "vcnId"))
}

func (c *Cloud) seed() {
	for _, name := range []string{Image, ARMImage} {
		c.add("images", "AVAILABLE", Doc{"displayName": name, "operatingSystem": "Canonical Ubuntu"})
	}
	for _, compartment := range []string{c.Compartment, c.OtherCompartment} {
		if c.options.Bare {
			break
		}
		vcn := c.add("vcns", "AVAILABLE", Doc{"compartmentId": compartment, "displayName": "sim", "cidrBlock": "10.1.0.0/16"}).id()
		c.add("subnets", "AVAILABLE", Doc{
			"compartmentId": compartment, "vcnId": vcn, "displayName": Subnet, "cidrBlock": "10.1.0.0/18", "ipv6CidrBlock": "2001:db8::/64",
		})
		c.add("subnets", "AVAILABLE", Doc{
			"compartmentId": compartment, "vcnId": vcn, "displayName": PrivateSubnet, "cidrBlock": "10.1.64.0/18", "prohibitPublicIpOnVnic": true,
		})
		c.add("networkSecurityGroups", "AVAILABLE", Doc{"compartmentId": compartment, "vcnId": vcn, "displayName": Group})
	}
	for _, r := range c.byID {
		r.seeded = true
	}
}
