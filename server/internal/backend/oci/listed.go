package oci

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// This file plans and validates the subnets and security groups that a spec lists, in place of Lathe's own layout.

// minSubnetBits is the prefix length of OCI's smallest subnet.
const minSubnetBits = 30

// partRoles maps the roles in a spec to those in a resource's tags.
var partRoles = map[string]string{"Endpoint": endpointRole, "ControlPlane": controlPlaneRole, "Worker": workerRole, "Service": serviceRole}

// listedEntry is an entry of a spec's network.subnets or security_groups.
type listedEntry interface {
	GetName() string
	GetRole() string
}

// listedPart is a subnet or security group that a spec lists.
type listedPart[Entry listedEntry] struct {
	spec Entry
	// role is what the part is for, and key the role in its tags, which no other part of its kind has.
	role, key string
}

type listedParts[Entry listedEntry] []listedPart[Entry]

func listParts[Entry listedEntry](entries []Entry) (parts listedParts[Entry]) {
	for _, entry := range entries {
		role := partRoles[entry.GetRole()]
		parts = append(parts, listedPart[Entry]{spec: entry, role: role, key: listedKey(role, entry.GetName(), len(parts.withRole(role)) == 0)})
	}
	return parts
}

func (parts listedParts[Entry]) withRole(role string) listedParts[Entry] {
	return slices.DeleteFunc(slices.Clone(parts), func(p listedPart[Entry]) bool { return p.role != role })
}

// named returns the first part that has a name, or one whose key is "".
func (parts listedParts[Entry]) named(name string) listedPart[Entry] {
	for _, p := range parts {
		if p.spec.GetName() == name {
			return p
		}
	}
	return listedPart[Entry]{}
}

// checkName refuses the name of the part at an index if it could be taken for something else.
func (parts listedParts[Entry]) checkName(bad *fault.Fields, path string, index int) {
	name := parts[index].spec.GetName()
	_, err := netip.ParsePrefix(name)
	switch {
	case err == nil || strings.HasPrefix(name, "ocid1."):
		bad.Add(path+".name", "must not look like a range or an OCID")
	case parts[:index].named(name).key != "":
		bad.Add(path+".name", "%q is an earlier one's name too", name)
	}
}

// isListed reports whether the spec lays the VCN out itself.
func (l layout) isListed() bool { return l.spec.GetOci().GetNetwork() != nil }

// displayName returns the name that the spec gives to one of the cluster's resources, or "".
func (l layout) displayName(kind *partKind, key string) string {
	switch kind {
	case vcns:
		return l.spec.GetOci().GetNetwork().GetName()
	case networkBalancers, classicBalancers:
		return l.spec.GetOci().GetLoadBalancer().GetName()
	}
	for _, group := range l.groups {
		if kind == securityGroups && group.key == key {
			return group.spec.GetName()
		}
	}
	for _, subnet := range l.subnets {
		if kind == subnets && subnet.key == key {
			return subnet.spec.GetName()
		}
		if kind == securityLists && subnet.key == key {
			return cmp.Or(subnet.spec.GetSecurityList().GetName(), subnet.spec.GetName())
		}
	}
	return ""
}

// checkListedSubnets validates the subnets of a listed network whose own range is valid.
func (l layout) checkListedSubnets() (bad fault.Fields) {
	const list = clusterPath + "network.subnets"
	needed := []string{"ControlPlane", "Worker"}
	if l.balancerKind != nil {
		needed = append(needed, "Endpoint")
	}
	for _, role := range needed {
		if len(l.subnets.withRole(partRoles[role])) == 0 {
			bad.Add(list, "needs a subnet with the role %s", role)
		}
	}
	for i, subnet := range l.subnets {
		path := fmt.Sprintf("%s[%d]", list, i)
		l.subnets.checkName(&bad, path, i)
		l.checkListedSubnet(&bad, path, subnet.spec)
		for _, earlier := range l.subnets[:i] {
			checkApart(&bad, path, subnet.spec, earlier.spec)
		}
	}
	return bad
}

func rangeOf(subnet *lathev1.OCINetworkSubnet) netip.Prefix {
	cidr, _ := netip.ParsePrefix(subnet.GetCidr()) // The proto's rules have checked it.
	return cidr
}

func (l layout) checkListedSubnet(bad *fault.Fields, path string, subnet *lathev1.OCINetworkSubnet) {
	network := l.spec.GetOci().GetNetwork()
	cidr := rangeOf(subnet)
	if !l.network.Contains(cidr.Addr()) || cidr.Bits() < l.network.Bits() || cidr.Bits() > minSubnetBits {
		bad.Add(path+".cidr", "must be within %s, and no smaller than /%d", l.network, minSubnetBits)
	}
	if subnet.GetDnsLabel() != "" && network.GetDnsLabel() == "" {
		bad.Add(path+".dns_label", "needs a DNS label on the network")
	}
	if subnet.GetIpv6Block() != "" && !network.GetIpv6() {
		bad.Add(path+".ipv6_block", "needs ipv6 on the network")
	}
	if subnet.GetDefaultSecurityList() && subnet.GetSecurityList() != nil {
		bad.Add(path+".default_security_list", "cannot be set together with a security list of the subnet's own")
	}
	checkTraffic(bad, path+".security_list", subnet.GetSecurityList(), nil)
}

// checkApart refuses what two subnets of one VCN cannot share.
func checkApart(bad *fault.Fields, path string, subnet, other *lathev1.OCINetworkSubnet) {
	if rangeOf(subnet).Overlaps(rangeOf(other)) {
		bad.Add(path+".cidr", "overlaps %s, which is for subnet %q", other.GetCidr(), other.GetName())
	}
	if subnet.GetDnsLabel() != "" && strings.EqualFold(subnet.GetDnsLabel(), other.GetDnsLabel()) {
		bad.Add(path+".dns_label", "is that of subnet %q too", other.GetName())
	}
	if subnet.GetIpv6Block() != "" && strings.EqualFold(subnet.GetIpv6Block(), other.GetIpv6Block()) {
		bad.Add(path+".ipv6_block", "is that of subnet %q too", other.GetName())
	}
}

func (l layout) checkListedGroups() (bad fault.Fields) {
	for i, group := range l.groups {
		path := fmt.Sprintf("%ssecurity_groups[%d]", clusterPath, i)
		l.groups.checkName(&bad, path, i)
		checkTraffic(&bad, path, group.spec, l.groups)
	}
	own := l.spec.GetOci().GetSubnets().GetEndpoint().GetNetworkSecurityGroups()
	if len(own)+len(l.groups.withRole(endpointRole)) > maxGroups {
		bad.Add(clusterPath+"security_groups", "would put the load balancer in more than OCI's %d groups", maxGroups)
	}
	return bad
}

// groupsMismatch says why the existing security groups conflict with the user's subnets, or returns "" if they do not.
func (f *foundCluster) groupsMismatch(wanted layout) string {
	for _, p := range f.parts {
		if p.kind == securityGroups && wanted.ownVCN != "" && p.vcn != wanted.ownVCN {
			return fmt.Sprintf("cluster %q has its security groups in VCN %s, and its subnets must stay there", f.name, p.vcn)
		}
	}
	return ""
}
