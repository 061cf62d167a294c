package convert

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// The roles of the old provider's subnets and security groups.
const (
	oldEndpoint     = "control-plane-endpoint"
	oldControlPlane = "control-plane"
	oldWorker       = "worker"
	oldService      = "service-lb"
)

var (
	oldRoles = []string{oldEndpoint, oldControlPlane, oldService, oldWorker}
	ociRoles = map[string]string{oldEndpoint: "Endpoint", oldControlPlane: "ControlPlane", oldWorker: "Worker", oldService: "Service"}
	// oldRanges has the range that the old provider's webhook gives a subnet without one, whatever the VCN's range is.
	oldRanges = map[string]string{oldEndpoint: "10.0.0.8/29", oldControlPlane: "10.0.0.0/29", oldWorker: "10.0.64.0/20", oldService: "10.0.0.32/27"}
)

const oldVCNRange = "10.0.0.0/16"

// ociNetwork holds the parts of an OCICluster's networkSpec.
type ociNetwork struct{ spec, vcn, balancer field }

func networkOf(cluster *object) ociNetwork {
	spec := cluster.spec().at("networkSpec")
	return ociNetwork{spec: spec, vcn: spec.at("vcn"), balancer: spec.at("apiServerLoadBalancer")}
}

func (n ociNetwork) groups() []field {
	return append(n.vcn.at("networkSecurityGroup.list").items(), n.vcn.at("networkSecurityGroups").items()...)
}

// filter returns the items whose field key has the given value.
func filter(all []field, key, value string) (found []field) {
	for _, one := range all {
		if one.at(key).peek() == value {
			found = append(found, one)
		}
	}
	return found
}

// subnet returns the first subnet with a role, which is the one that the old provider uses.
func (n ociNetwork) subnet(role string) field {
	for _, first := range filter(n.vcn.at("subnets").items(), "role", role) {
		return first
	}
	return field{}
}

func (n ociNetwork) exists() bool { return n.subnet(oldControlPlane).at("id").hasValue() }

// patchedInVCN returns the paths below vcn that a ClusterClass's patches set. The cluster must be in the input.
func (n ociNetwork) patchedInVCN() (paths []string) {
	for _, patched := range n.spec.object.patched {
		if path, isInVCN := strings.CutPrefix(patched, "networkSpec/vcn/"); isInVCN {
			paths = append(paths, path)
		}
	}
	return paths
}

// networkPart is a subnet or security group that the old cluster has.
type networkPart struct {
	name, role string
	// listed is empty for one that the old provider's webhook adds.
	listed field
}

func (p networkPart) id() string { return p.listed.at("id").peek() }

// listedParts returns the parts for a list in the input. One without a name gets its role and index.
func listedParts(items []field) (parts []networkPart) {
	for i, item := range items {
		role := item.at("role").peek()
		parts = append(parts, networkPart{name: cmp.Or(item.at("name").peek(), fmt.Sprint(role, "-", i)), role: role, listed: item})
	}
	return parts
}

func withRole(parts []networkPart, role string) []networkPart {
	return slices.DeleteFunc(slices.Clone(parts), func(p networkPart) bool { return p.role != role })
}

// allSubnets returns the listed subnets and, in a new network, the default one for each role that has none.
func (n ociNetwork) allSubnets() []networkPart {
	parts := listedParts(n.vcn.at("subnets").items())
	for _, role := range oldRoles {
		if !n.exists() && !n.subnet(role).hasValue() {
			parts = append(parts, networkPart{name: role, role: role})
		}
	}
	return parts
}

// makesGroups reports whether the old provider would make security groups.
func (n ociNetwork) makesGroups() bool {
	isUnmanaged := n.exists() && n.spec.at("skipNetworkManagement").isTrue()
	return !n.vcn.at("networkSecurityGroup.skip").isTrue() && !isUnmanaged
}

// allGroups returns the groups that exist or would be made. Those include the default one for each role that has neither a
// group nor a security list, unless the input shows that the old provider has already added its defaults.
func (n ociNetwork) allGroups() []networkPart {
	parts := listedParts(n.groups())
	if !n.makesGroups() {
		return slices.DeleteFunc(parts, func(p networkPart) bool { return p.id() == "" })
	}
	isLive := n.spec.object != nil && n.spec.object.exists() && n.exists()
	if isLive || slices.ContainsFunc(parts, func(p networkPart) bool { return p.id() != "" }) {
		return parts
	}
	for _, role := range oldRoles {
		hasList := slices.ContainsFunc(filter(n.vcn.at("subnets").items(), "role", role), func(subnet field) bool {
			return subnet.at("securityList").present()
		})
		if !hasList && len(withRole(parts, role)) == 0 {
			parts = append(parts, networkPart{name: role, role: role})
		}
	}
	return parts
}

// isPublicSubnet reads a subnet's type. The old provider's subnets are public unless they say otherwise.
func isPublicSubnet(subnet field) bool {
	kind := subnet.at("type")
	if hasVariable(kind.peek()) {
		kind.reportLoss("Lathe has a boolean for this, so a variable cannot stand for it; the subnet is taken as private")
		return false
	}
	return kind.text() != "private"
}

// writePlacement writes a role's subnet and those of its security groups that exist.
func (n ociNetwork) writePlacement(out tree, role string) {
	out.copy("subnet", n.subnet(role).at("id"))
	for _, group := range filter(n.groups(), "role", role) {
		if group.at("id").hasValue() {
			out.add("networkSecurityGroups", text(group.at("id").text()))
		}
	}
}

// useNetwork points the cluster at the subnets and security groups of an existing network. Their other settings are not
// lost, since Lathe leaves them as they are. It lists the groups that the old provider would have made there.
func useNetwork(out tree, n ociNetwork, makesBalancer bool) {
	if makesBalancer {
		n.writePlacement(out.at("subnets.endpoint"), oldEndpoint)
		// The old provider goes by this type, even if the subnet itself allows public addresses.
		if !isPublicSubnet(n.subnet(oldEndpoint)) {
			out.set("loadBalancer.private", plainScalar("true"))
		}
	}
	n.writePlacement(out.at("subnets.controlPlane"), oldControlPlane)
	if n.subnet(oldWorker).at("id").hasValue() {
		n.writePlacement(out.at("subnets.workers"), oldWorker)
	}
	unmanaged := n.spec.at("skipNetworkManagement").isTrue()
	for _, subnet := range n.vcn.at("subnets").items() {
		if !subnet.at("id").hasValue() && !unmanaged {
			subnet.reportLoss("Lathe makes no subnet in a network of yours; make this, and give its id")
		}
	}
	for _, entry := range n.vcn.entries() {
		if entry.key.Value != "networkSecurityGroup" && entry.key.Value != "networkSecurityGroups" {
			entry.markRead()
		}
	}
	writeGroups(out, n)
}

func writeVCNRange(out tree, n ociNetwork) {
	out.copyAll(n.vcn, "cidr")
	if ranges := n.vcn.at("cidrs").items(); len(ranges) > 0 {
		out.copy("cidr", ranges[0])
	}
	// A skip that is set stays unread, and so is reported as lost.
	for _, skip := range []field{
		n.spec.at("skipNetworkManagement"), n.vcn.at("skip"), n.vcn.at("internetGateway.skip"), n.vcn.at("natGateway.skip"),
		n.vcn.at("serviceGateway.skip"), n.vcn.at("routeTable.skip"),
	} {
		skip.markReadIfFalse()
	}
}

func (f field) markReadIfFalse() {
	if f.peek() == "false" {
		f.markRead()
	}
}

// listNetwork writes a new network as the old provider would have made it, with its defaults.
func listNetwork(out tree, n ociNetwork) {
	writeVCNRange(out, n)
	if slices.ContainsFunc(n.patchedInVCN(), func(path string) bool { return strings.HasSuffix(path, "/id") }) {
		n.spec.object.reportLoss("a patch gives the id of a subnet or group, and the template shows a new network; give each such id a value here")
	}
	network := out.at("network")
	network.copyAll(n.vcn, "name", "dnsLabel", "isIpv6Enabled>ipv6")
	if unsent := n.vcn.at("isOracleGuaAllocationEnabled"); unsent.hasValue() {
		unsent.addNote("the old provider never sent this to OCI, and Lathe does not either")
	}
	for _, part := range n.allSubnets() {
		if ociRoles[part.role] == "" {
			part.listed.reportLoss("Lathe's network has no subnet for the role %s", part.role)
			continue
		}
		writeSubnet(network.addTree("subnets"), part)
	}
	writeGroups(out, n)
}

func writeSubnet(out tree, part networkPart) {
	old := part.listed
	old.markRead("name", "role")
	old.at("skip").markReadIfFalse()
	out.setText("name", part.name)
	out.setText("role", ociRoles[part.role])
	out.setText("cidr", cmp.Or(old.at("cidr").text(), oldRanges[part.role]))
	public := part.role == oldEndpoint || part.role == oldService
	if old.present() {
		public = isPublicSubnet(old)
	}
	if public {
		out.set("public", plainScalar("true"))
	}
	out.copyAll(old, "dnsLabel")
	out.setText("ipv6Block", old.at("ipv6CidrBlockHextet").text())
	list := old.at("securityList")
	if !list.present() {
		out.set("defaultSecurityList", plainScalar("true"))
		return
	}
	made := out.at("securityList")
	made.copyAll(list, "name")
	for _, rule := range list.at("ingressRules").items() {
		writeRule(made, ingress, rule, nil)
	}
	for _, rule := range list.at("egressRules").items() {
		writeRule(made, egress, rule, nil)
	}
}
