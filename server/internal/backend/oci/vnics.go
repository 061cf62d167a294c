package oci

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// maxGroups is OCI's limit for one VNIC.
const maxGroups = 5

func (b *builder) setNetwork() {
	wanted := cmp.Or(b.spec.GetVnic(), &lathev1.OCIVnic{})
	cluster := b.req.Cluster.GetSpec()
	var bad fault.Fields
	if cluster != nil {
		b.layout, bad = newLayout(cluster)
		b.bad = append(b.bad, bad...)
	}
	var at placement
	if wanted.GetSubnet() == "" && cluster != nil {
		// The machine's own groups add to the cluster's, without which it would reach no other node.
		at = b.clusterPlacement()
		at.groups = slices.Concat(at.groups, b.vnicGroups(specPath+"vnic", wanted))
		if len(at.groups) > maxGroups {
			b.refuse("vnic.network_security_groups", "are more than OCI's %d, with those of the cluster", maxGroups)
		}
		if b.layout.isListed() {
			b.checkListedVnic(specPath+"vnic", wanted, b.layout.subnets.withRole(roleOf(b.req.Marks.Role)))
		} else if b.layout.network.IsValid() && (wanted.GetPublicIp() || wanted.GetIpv6()) {
			b.refuse("vnic", "the cluster's subnets are private and IPv4 only, so public_ip and ipv6 need a subnet of your own")
		}
	} else {
		at = b.vnicPlacement(specPath+"vnic", wanted)
	}
	primary := b.planVnic(at, wanted)
	b.planStaticAddresses(&primary, 0, specPath+"vnic", wanted)
	b.launch.CreateVnicDetails = primary.details()
	b.checkHostnameLabel(specPath+"vnic", wanted)
	if wanted.GetNicIndex() != 0 {
		b.refuse("vnic.nic_index", "is only for a secondary VNIC")
	}
	for i, wanted := range b.spec.GetSecondaryVnics() {
		secondary := b.planVnic(b.vnicPlacement(secondaryPath(i), wanted), wanted)
		b.planStaticAddresses(&secondary, i+1, secondaryPath(i), wanted)
		b.plan.Vnics = append(b.plan.Vnics, secondary)
		b.checkHostnameLabel(secondaryPath(i), wanted)
	}
	b.checkInterfacePositions()
}

var hostnamePattern = regexp.MustCompile(`^[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?$`)

// checkHostnameLabel applies OCI's rules before the launch. A secondary VNIC would meet them only once the instance runs.
func (b *builder) checkHostnameLabel(path string, wanted *lathev1.OCIVnic) {
	switch {
	case wanted.GetHostnameLabel() == "":
	case !hostnamePattern.MatchString(wanted.GetHostnameLabel()):
		b.bad.Add(path+".hostname_label", "must be letters, digits and hyphens, with no hyphen at either end")
	case wanted.PrivateDnsRecord != nil && !wanted.GetPrivateDnsRecord():
		b.bad.Add(path+".private_dns_record", "cannot be false together with hostname_label")
	}
}

func secondaryPath(i int) string { return fmt.Sprintf("%ssecondary_vnics[%d]", specPath, i) }

func (b *builder) planVnic(at placement, wanted *lathev1.OCIVnic) plannedVnic {
	vnic := plannedVnic{
		Subnet: at.subnet, Groups: at.groups, PublicIP: wanted.GetPublicIp(), IPv6: wanted.GetIpv6(),
		SkipCheck: wanted.GetSkipSourceDestCheck(), DNSRecord: wanted.PrivateDnsRecord,
		HostnameLabel: wanted.GetHostnameLabel(), DisplayName: wanted.GetDisplayName(), NICIndex: int(wanted.GetNicIndex()),
	}
	b.plan.PublicIP = b.plan.PublicIP || vnic.PublicIP
	b.plan.IPv6 = b.plan.IPv6 || vnic.IPv6
	return vnic
}

func (b *builder) clusterPlacement() placement {
	role := roleOf(b.req.Marks.Role)
	var at placement
	switch {
	case b.layout.isListed():
		at.subnet = b.clusterPart(subnets, role)
	case b.layout.network.IsValid():
		at = placement{b.clusterPart(subnets, role), []string{b.clusterPart(securityGroups, role)}}
	default:
		own, path := b.layout.ownSubnet(role)
		at = b.placement(path, own.GetSubnet(), own.GetNetworkSecurityGroups())
	}
	for _, group := range b.layout.groups.withRole(role) {
		at.groups = append(at.groups, b.clusterPart(securityGroups, group.key))
	}
	return at
}

// vnicPlacement resolves the subnet and groups that a VNIC names. A name that the cluster's spec lists stands for that
// cluster's own, whatever else in the compartment has it.
func (b *builder) vnicPlacement(path string, wanted *lathev1.OCIVnic) placement {
	listed := b.layout.subnets.named(wanted.GetSubnet())
	if listed.key == "" {
		return placement{b.only(path+".subnet", subnetKind, wanted.GetSubnet()), b.vnicGroups(path, wanted)}
	}
	b.checkListedVnic(path, wanted, []listedSubnet{listed})
	return placement{b.clusterPart(subnets, listed.key), b.vnicGroups(path, wanted)}
}

func (b *builder) vnicGroups(path string, wanted *lathev1.OCIVnic) (ids []string) {
	for i, name := range wanted.GetNetworkSecurityGroups() {
		if listed := b.layout.groups.named(name); listed.key != "" {
			ids = append(ids, b.clusterPart(securityGroups, listed.key))
		} else {
			ids = append(ids, b.only(groupPath(path, i), groupKind, name))
		}
	}
	return ids
}

// checkListedVnic refuses what a VNIC cannot have in the first of some listed subnets, which need not exist yet.
func (b *builder) checkListedVnic(path string, wanted *lathev1.OCIVnic, candidates []listedSubnet) {
	if len(candidates) == 0 {
		return // The cluster's spec has been refused for that.
	}
	subnet := candidates[0].spec
	if wanted.GetPublicIp() && !subnet.GetPublic() {
		b.bad.Add(path+".public_ip", "subnet %s is private", subnet.GetName())
	}
	if wanted.GetIpv6() && subnet.GetIpv6Block() == "" {
		b.bad.Add(path+".ipv6", "subnet %s has no IPv6", subnet.GetName())
	}
	if wanted.GetHostnameLabel() != "" && subnet.GetDnsLabel() == "" {
		b.bad.Add(path+".hostname_label", "subnet %s has no DNS label, so its VNICs can have none", subnet.GetName())
	}
}

// clusterPart returns the OCID of a resource that Ensure created for the machine's cluster and owner.
func (b *builder) clusterPart(kind *partKind, role string) string {
	if b.err != nil || len(b.bad) > 0 || b.trial {
		return ""
	}
	name := b.req.Cluster.GetName()
	owner := backend.Owner{ID: b.req.Marks.Owner, Tenant: b.req.Marks.Tenant}
	var ids []string
	ids, b.err = b.lookUp(b.ctx, backend.Digest(kind.noun, role, name, owner.Tenant, owner.ID), func() ([]string, error) {
		found := &foundCluster{compartment: b.compartment, name: name}
		if err := found.read(b.ctx, kind); err != nil {
			return nil, err
		}
		found.keepOnly(owner)
		if p := found.find(kind, role); p.usable() {
			return []string{p.id}, nil
		}
		return nil, fault.New(fault.ClusterNotReady, "this owner's cluster %q has no %s for the %s yet; repeat Ensure until it is READY", name, kind.noun, role)
	})
	if b.err != nil {
		return ""
	}
	return ids[0]
}

func (b *builder) setMember() {
	own := b.spec.GetLoadBalancer()
	given := b.layout.spec.GetOci().GetLoadBalancer()
	var m member
	switch {
	case own != nil:
		m = b.backendSet(specPath+"load_balancer", own.GetId(), own.GetBackendSet())
	case b.req.Marks.Role != backend.ControlPlane:
	case b.layout.balancerKind != nil:
		m = member{Balancer: b.clusterPart(b.layout.balancerKind, endpointRole), Compartment: b.id, Set: apiSet}
	default:
		m = b.backendSet(clusterPath+"load_balancer", given.GetId(), given.GetBackendSet())
	}
	if m.Balancer != "" {
		m.Subnet = value(b.launch.CreateVnicDetails.SubnetId)
		m.Port = int(cmp.Or(own.GetPort(), backend.APIPort))
		b.plan.Member = m
	}
}
