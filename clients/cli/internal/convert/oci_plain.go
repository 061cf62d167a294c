package convert

import (
	"net/netip"
	"slices"
	"strconv"
)

// This file converts a new network that asks for so little that Lathe's own layout serves.

// isPlain reports whether the network is new, and Lathe's own layout can say all that the input says of it.
func (n ociNetwork) isPlain() bool {
	for _, path := range []string{"name", "dnsLabel", "isIpv6Enabled", "isOracleGuaAllocationEnabled", "networkSecurityGroup.skip"} {
		if given := n.vcn.at(path); given.hasValue() && given.peek() != "false" {
			return false
		}
	}
	// A patch needs the same layout in the template as its own field gives, and only the range is in both.
	if slices.ContainsFunc(n.patchedInVCN(), func(path string) bool { return path != "cidr" && path != "cidrs/0" }) {
		return false
	}
	return !n.exists() && allPlain(n.vcn.at("subnets").items(), isPlainSubnet) && allPlain(n.groups(), isPlainGroup)
}

// allPlain reports whether each part is plain, and the only one of its role.
func allPlain(parts []field, isPlain func(field) bool) bool {
	seen := map[string]bool{}
	for _, part := range parts {
		role := part.at("role").peek()
		if seen[role] || ociRoles[role] == "" || !isPlain(part) {
			return false
		}
		seen[role] = true
	}
	return true
}

// hasOnly reports whether a mapping has no other keys than these.
func (f field) hasOnly(keys ...string) bool {
	return !slices.ContainsFunc(f.entries(), func(entry field) bool { return !slices.Contains(keys, entry.key.Value) })
}

func isPlainSubnet(subnet field) bool {
	role := subnet.at("role").peek()
	isForMachines := role == oldControlPlane || role == oldWorker
	return subnet.hasOnly("name", "role", "type") && (!isForMachines || subnet.at("type").peek() == "private")
}

func isPlainGroup(group field) bool {
	forEndpoint := group.at("role").peek() == oldEndpoint
	rules := group.at("ingressRules").items()
	for _, rule := range rules {
		ports := rule.at("ingressRule.tcpOptions.destinationPortRange")
		forAPIServer := ports.at("min").peek() == "6443" && ports.at("max").peek() == "6443"
		if !isPlainRule(rule.at("ingressRule")) || (forEndpoint && !forAPIServer) {
			return false
		}
	}
	// Without apiSources, Lathe's endpoint is open to all.
	return group.hasOnly("name", "role", "ingressRules") && (!forEndpoint || len(rules) > 0)
}

func isPlainRule(rule field) bool {
	isStateful := slices.Contains([]string{"", "false"}, rule.at("isStateless").peek())
	isFromRange := slices.Contains([]string{"", "CIDR_BLOCK"}, rule.at("sourceType").peek())
	// A range within the old provider's VCN stands for its subnets, which are elsewhere in Lathe's layout.
	source, _ := netip.ParsePrefix(rule.at("source").peek()) // A variable gives the zero prefix.
	vcn := netip.MustParsePrefix(oldVCNRange)
	namesSubnet := vcn.Contains(source.Addr()) && source.Bits() > vcn.Bits()
	return isStateful && isFromRange && !namesSubnet && !source.Addr().Is6() && ociProtocols[rule.at("protocol").peek()] != "" &&
		!hasVariableOptions(rule) &&
		rule.hasOnly("protocol", "source", "sourceType", "description", "isStateless", "tcpOptions", "udpOptions") &&
		rule.at("tcpOptions").or(rule.at("udpOptions")).hasOnly("destinationPortRange")
}

// usePlainLayout converts the settings of a plain network.
func usePlainLayout(out tree, n ociNetwork, makesBalancer bool) {
	writeVCNRange(out, n)
	n.vcn.markRead("isIpv6Enabled", "isOracleGuaAllocationEnabled", "networkSecurityGroup.skip")
	n.spec.addNote("the network gets Lathe's layout, with other names and ranges: nodes reach each other on every port, " +
		"Services' load balancers reach the node ports, and SSH is closed; " +
		"to keep the old provider's layout and rules, give vcn.name a value and convert again")
	for _, subnet := range n.vcn.at("subnets").items() {
		subnet.markRead("name")
		private := !isPublicSubnet(subnet)
		switch role := subnet.at("role").text(); {
		case role == oldEndpoint && private && makesBalancer:
			out.set("loadBalancer.private", plainScalar("true"))
		case role == oldService:
			out.set("serviceSubnet.private", plainScalar(strconv.FormatBool(private)))
		}
	}
	for _, group := range n.groups() {
		group.markRead("name")
		role := group.at("role").text()
		if role == oldEndpoint && !makesBalancer {
			group.addNote("Lathe makes no load balancer for this group, so it is left out")
			continue
		}
		for _, rule := range group.at("ingressRules").items() {
			addPlainRule(out, role, rule.at("ingressRule"))
		}
	}
	compareServiceDefaults(out, n, makesBalancer)
}

func addPlainRule(out tree, role string, rule field) {
	rule.markRead()
	if role == oldEndpoint {
		out.addOnce("apiSources", rule.at("source").peek())
		return
	}
	made := out.addTree("rules")
	made.setText("role", ociRoles[role])
	made.setText("protocol", ociProtocols[rule.at("protocol").peek()])
	made.copyAll(rule, "source")
	made.copyAll(rule.at("tcpOptions").or(rule.at("udpOptions")).at("destinationPortRange"), "min>port", "max>endPort")
}

// compareServiceDefaults deals with the defaults for the load balancers of Services, where Lathe's differ from the old
// provider's.
func compareServiceDefaults(out tree, n ociNetwork, makesBalancer bool) {
	// The old provider adds a public subnet if none is listed. Lathe's is public only beside a public load balancer.
	privateByDefault := !makesBalancer || out.get("loadBalancer.private").hasValue()
	if privateByDefault && !n.subnet(oldService).hasValue() {
		out.set("serviceSubnet.private", plainScalar("false"))
	}
	if len(filter(out.get("rules").items(), "role", "Service")) > 0 {
		return
	}
	for _, group := range filter(n.groups(), "role", oldService) {
		group.at("role").addNote(
			"no ingress rule of this group is converted, so Lathe's admits TCP ports 80 and 443 from anywhere; " +
				"to narrow that, add oci.rules with the role Service",
		)
	}
}
