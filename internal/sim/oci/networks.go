package oci

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// networkKinds has the fields that each collection's create needs.
var networkKinds = map[string][]string{
	"vcns":                  {"cidrBlocks"},
	"internetGateways":      {"vcnId", "isEnabled"},
	"natGateways":           {"vcnId"},
	"serviceGateways":       {"vcnId", "services"},
	"routeTables":           {"vcnId", "routeRules"},
	"securityLists":         {"vcnId", "ingressSecurityRules", "egressSecurityRules"},
	"networkSecurityGroups": {"vcnId"},
	"subnets":               {"vcnId", "cidrBlock"},
}

// AllServices is the service CIDR label of all of Oracle's services in the region.
const AllServices = "all-phx-services-in-oracle-services-network"

// services are what a service gateway can lead to. The SDK's core.Service has the first label as its example, and
// cluster-api-provider-oci routes to the second (cloud/scope/route_table_reconciler.go).
var services = []Doc{
	{"id": "ocid1.service.oc1.phx.storage", "name": "OCI PHX Object Storage", "cidrBlock": "oci-phx-objectstorage"},
	{"id": "ocid1.service.oc1.phx.all", "name": "All PHX Services In Oracle Services Network", "cidrBlock": AllServices},
}

func (c *Cloud) routeNetworks() {
	c.route("ListServices", "GET "+coreAPI+"services", func(r *request) *answer {
		hidden := func(service Doc) bool { return c.options.NoAllServices && service.Text("cidrBlock") == AllServices }
		return c.page(r, slices.DeleteFunc(slices.Clone(services), hidden))
	})
	for kind, required := range networkKinds {
		noun, path := strings.ToUpper(kind[:1])+kind[1:len(kind)-1], coreAPI+kind
		c.route("List"+noun+"s", "GET "+path, c.listing(kind, "compartmentId", "displayName", "lifecycleState", "vcnId"))
		c.route("Get"+noun, "GET "+path+"/{id}", c.reading(kind))
		c.route("Delete"+noun, "DELETE "+path+"/{id}", c.on(kind, c.deleteNetworkPart))
		c.route("Create"+noun, "POST "+path, c.once(func(r *request) (*resource, *answer) {
			if refusal := c.require(r.body, append(slices.Clone(required), "compartmentId")...); refusal != nil {
				return nil, refusal
			}
			return c.createNetworkPart(kind, r.body.clone())
		}))
	}
	const group = coreAPI + "networkSecurityGroups/{id}/"
	c.route("ListNetworkSecurityGroupSecurityRules", "GET "+group+"securityRules", c.on("networkSecurityGroups", func(r *request, nsg *resource) *answer {
		return c.page(r, nsg.Items("rules"))
	}))
	c.route("AddNetworkSecurityGroupSecurityRules", "POST "+group+"actions/addSecurityRules", c.on("networkSecurityGroups", c.addRules))
	c.route("RemoveNetworkSecurityGroupSecurityRules", "POST "+group+"actions/removeSecurityRules", c.on("networkSecurityGroups", removeRules))
}

// references returns the OCIDs that a resource depends on.
func references(doc Doc) []string {
	ids := slices.Concat(doc.Texts("securityListIds"), doc.Texts("subnetIds"), doc.Texts("networkSecurityGroupIds"), doc.Texts("nsgIds"),
		[]string{doc.Text("vcnId"), doc.Text("routeTableId"), doc.Text("subnetId")})
	for _, rule := range doc.Items("routeRules") {
		ids = append(ids, rule.Text("networkEntityId"))
	}
	return slices.DeleteFunc(ids, func(id string) bool { return id == "" })
}

// checkReferences refuses a body that names what is missing or not ready.
func (c *Cloud) checkReferences(body Doc) *answer {
	for _, id := range references(body) {
		other := c.byID[id]
		if other == nil || !other.live() {
			_, refusal := c.related("", id)
			return refusal
		}
		if other.state() != "AVAILABLE" {
			return refuse(http.StatusConflict, "IncorrectState", "%s is %s.", id, other.state())
		}
	}
	return nil
}

var dnsLabel = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9]{0,14})?$`)

func (c *Cloud) createNetworkPart(kind string, body Doc) (*resource, *answer) {
	if refusal := c.checkReferences(body); refusal != nil {
		return nil, refusal
	}
	if !dnsLabel.MatchString(body.Text("dnsLabel")) {
		return nil, invalid("Invalid DNS label.")
	}
	siblings := slices.DeleteFunc(c.where(kind, "vcnId", body.Text("vcnId")), func(r *resource) bool { return !r.live() })
	switch kind {
	case "vcns":
		block, err := netip.ParsePrefix(body.Texts("cidrBlocks")[0])
		if err != nil || block.Bits() < 16 || block.Bits() > 30 {
			return nil, invalid("The CIDR block must be from /16 to /30.")
		}
		body["cidrBlock"] = block.String()
		// Oracle gives the VCN a /56 (the SDK's CreateVcnDetails.IsIpv6Enabled).
		if body.Text("isIpv6Enabled") == "true" {
			body["ipv6CidrBlocks"] = []any{fmt.Sprintf("2001:db8:%x:ab00::/56", len(c.resources[kind])+1)}
		}
	case "internetGateways", "natGateways", "serviceGateways":
		if len(siblings) > 0 {
			return nil, refuse(http.StatusBadRequest, "LimitExceeded", "The VCN already has one.")
		}
		for _, enabled := range body.Items("services") {
			if serviceLabel(enabled.Text("serviceId")) == "" {
				return nil, unseen()
			}
		}
		if kind == "natGateways" {
			body["natIp"] = fmt.Sprint("198.51.100.", len(c.resources[kind])%250+1)
		}
	case "routeTables":
		if refusal := c.checkRoutes(body); refusal != nil {
			return nil, refusal
		}
	case "subnets":
		// The SDK's CreateSubnetDetails wants the label "unique within the VCN".
		label := body.Text("dnsLabel")
		if label != "" && slices.ContainsFunc(siblings, func(other *resource) bool { return other.Text("dnsLabel") == label }) {
			return nil, invalid("The DNS label %s is in use in the VCN.", label)
		}
		block, err := netip.ParsePrefix(body.Text("cidrBlock"))
		whole := netip.MustParsePrefix(c.byID[body.Text("vcnId")].Text("cidrBlock"))
		if err != nil || block != block.Masked() || !whole.Contains(block.Addr()) || block.Bits() < whole.Bits() || block.Bits() > 30 ||
			slices.ContainsFunc(siblings, func(other *resource) bool { return netip.MustParsePrefix(other.Text("cidrBlock")).Overlaps(block) }) {
			return nil, invalid("The CIDR block %s is outside the VCN's, or overlaps another subnet's.", body.Text("cidrBlock"))
		}
		if refusal := c.checkSubnetIPv6(body, siblings); refusal != nil {
			return nil, refusal
		}
		// The first flag sets the second (the SDK's CreateSubnetDetails.ProhibitInternetIngress).
		if body["prohibitInternetIngress"] != nil {
			body["prohibitPublicIpOnVnic"] = body["prohibitInternetIngress"]
		}
	}
	made := c.add(kind, "PROVISIONING", body)
	made.unlisted = c.listsLag
	c.after(c.options.WorkTime, func() {
		if made.state() == "PROVISIONING" {
			made.set("lifecycleState", "AVAILABLE")
		}
	})
	return made, made.answer()
}

// checkSubnetIPv6 wants a subnet's IPv6 range to be a free /64 of its VCN's (the SDK's CreateSubnetDetails.Ipv6CidrBlock).
func (c *Cloud) checkSubnetIPv6(subnet Doc, siblings []*resource) *answer {
	text := subnet.Text("ipv6CidrBlock")
	if text == "" {
		return nil
	}
	block, err := netip.ParsePrefix(text)
	inVCN := slices.ContainsFunc(c.byID[subnet.Text("vcnId")].Texts("ipv6CidrBlocks"), func(whole string) bool {
		return netip.MustParsePrefix(whole).Contains(block.Addr())
	})
	taken := slices.ContainsFunc(siblings, func(other *resource) bool { return other.Text("ipv6CidrBlock") == text })
	if err != nil || block.Bits() != 64 || !inVCN || taken {
		return invalid("The IPv6 prefix %s is not a free /64 of the VCN's.", text)
	}
	return nil
}

// serviceLabel returns "" for an unknown service.
func serviceLabel(id string) string {
	for _, service := range services {
		if service.Text("id") == id {
			return service.Text("cidrBlock")
		}
	}
	return ""
}

// checkRoutes wants a route to a service gateway to have the label of one of that gateway's services as its destination
// (the SDK's core.RouteRule and core.CreateServiceGatewayDetails).
func (c *Cloud) checkRoutes(table Doc) *answer {
	for _, rule := range table.Items("routeRules") {
		gateway := c.get("serviceGateways", rule.Text("networkEntityId"))
		if gateway == nil {
			continue
		}
		enabled := slices.ContainsFunc(gateway.Items("services"), func(service Doc) bool {
			return serviceLabel(service.Text("serviceId")) == rule.Text("destination")
		})
		if !enabled || rule.Text("destinationType") != "SERVICE_CIDR_BLOCK" {
			return invalid("Invalid route rule %s.", rule.encode())
		}
	}
	return nil
}

func (c *Cloud) deleteNetworkPart(_ *request, target *resource) *answer {
	if !target.live() {
		return unseen()
	}
	for _, other := range c.byID {
		if !other.live() || !slices.Contains(references(other.Doc), target.id()) {
			continue
		}
		// The SDK's DeleteSubnet describes this for a subnet that has instances.
		if target.kind == "subnets" && c.options.SubnetDeleteFailsLate {
			target.set("lifecycleState", "TERMINATING")
			c.after(c.options.WorkTime, func() { target.set("lifecycleState", "AVAILABLE") })
			return &answer{status: http.StatusNoContent}
		}
		return conflict("%s is associated with %s, which is in use.", target.id(), other.id())
	}
	target.set("lifecycleState", "TERMINATING")
	c.after(c.options.WorkTime, func() { target.set("lifecycleState", "TERMINATED") })
	return &answer{status: http.StatusNoContent}
}

func (c *Cloud) addRules(r *request, nsg *resource) *answer {
	added := r.body.Items("securityRules")
	if len(added) > 25 || len(added)+len(nsg.list("rules")) > 120 {
		return refuse(http.StatusBadRequest, "LimitExceeded", "A call takes 25 rules, and a group 120.")
	}
	for _, rule := range added {
		side := map[string]string{"INGRESS": "source", "EGRESS": "destination"}[rule.Text("direction")]
		_, err := netip.ParsePrefix(rule.Text(side))
		peer := c.get("networkSecurityGroups", rule.Text(side))
		namesCIDR := err == nil && rule.Text(side+"Type") == "CIDR_BLOCK"
		namesGroup := peer != nil && peer.Text("vcnId") == nsg.Text("vcnId") && rule.Text(side+"Type") == "NETWORK_SECURITY_GROUP"
		knownPeer := namesCIDR || namesGroup
		strayTCPOptions := rule["tcpOptions"] != nil && rule["protocol"] != "6"
		strayUDPOptions := rule["udpOptions"] != nil && rule["protocol"] != "17"
		if !knownPeer || strayTCPOptions || strayUDPOptions {
			return invalid("Invalid security rule %s.", rule.encode())
		}
	}
	for _, rule := range added {
		rule["id"], rule["timeCreated"] = rand.Text()[:6], c.now()
		nsg.set("rules", append(nsg.list("rules"), rule))
	}
	return &answer{status: http.StatusOK, body: r.body}
}

func removeRules(r *request, nsg *resource) *answer {
	ids := r.body.Texts("securityRuleIds")
	left := slices.DeleteFunc(slices.Clone(nsg.list("rules")), func(rule any) bool { return slices.Contains(ids, asDoc(rule).Text("id")) })
	if len(left)+len(ids) != len(nsg.list("rules")) {
		return invalid("A security rule was not found.")
	}
	nsg.set("rules", left)
	return &answer{status: http.StatusNoContent}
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
			"dnsLabel": Subnet, "ipv6VirtualRouterIp": "fe80::200:17ff:fe00:1",
		})
		c.add("subnets", "AVAILABLE", Doc{
			"compartmentId": compartment, "vcnId": vcn, "displayName": PrivateSubnet, "cidrBlock": "10.1.64.0/18", "prohibitPublicIpOnVnic": true,
			"dnsLabel": PrivateSubnet,
		})
		c.add("networkSecurityGroups", "AVAILABLE", Doc{"compartmentId": compartment, "vcnId": vcn, "displayName": Group})
	}
	for _, r := range c.byID {
		r.seeded = true
	}
}
