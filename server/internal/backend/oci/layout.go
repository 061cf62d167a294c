package oci

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	clusterPath = backend.ClusterPath + "oci."
	anywhere    = "0.0.0.0/0"
)

// layout says which resources a cluster's spec asks Lathe to create, and which existing ones it uses.
type layout struct {
	spec *lathev1.ClusterSpec
	// network is valid if Lathe makes the VCN, and balancerKind set if it makes the load balancer.
	network      netip.Prefix
	balancerKind *partKind
	services     serviceSubnet
	definedTags  map[string]map[string]any
	// subnets and groups are those that the spec lists for Lathe to make.
	subnets listedParts[*lathev1.OCINetworkSubnet]
	groups  listedParts[*lathev1.OCISecurityGroup]

	// endpoint is the user's subnet for the load balancer, existing the user's load balancer, and ownVCN the VCN of the
	// user's subnet for the control plane. Only layOut fills them in.
	endpoint placement
	existing part
	ownVCN   string
	// endpointIsPrivate means that the user's subnet for the load balancer allows no public address.
	endpointIsPrivate bool

	// firstLayout means that the VCN is laid out as in the first release: its subnets share a security list, and it has
	// no service gateway. Only adapt sets it.
	firstLayout bool
}

// placement is a subnet and security groups, by their OCIDs.
type placement struct {
	subnet string
	groups []string
}

func newLayout(spec *lathev1.ClusterSpec) (l layout, bad fault.Fields) {
	l.spec = spec
	wanted := spec.GetOci()
	lb := spec.GetOci().GetLoadBalancer()
	l.subnets = listParts(wanted.GetNetwork().GetSubnets())
	l.groups = listParts(wanted.GetSecurityGroups())
	refuse := func(wrong bool, field, problem string) {
		if wrong {
			bad.Add(clusterPath+field, "%s", problem)
		}
	}
	if lb.GetId() == "" && backend.OwnEndpoint(spec) == nil {
		l.balancerKind = networkBalancers
		if lb.GetType() == "Classic" {
			l.balancerKind = classicBalancers
		}
	}
	const (
		notMade     = "is only for a load balancer that Lathe makes: one without an id, for an endpoint without a host"
		ownSubnets  = "is only for a VCN that Lathe makes, so not with subnets"
		ownLayout   = "is only for Lathe's layout, so not with network"
		nothingMade = "has nothing to go on, since nothing is made"
	)
	made := l.balancerKind != nil
	own := wanted.GetSubnets() != nil
	refuse(!made && lb.GetType() != "", "load_balancer.type", notMade)
	refuse(!made && lb.GetPrivate(), "load_balancer.private", notMade)
	refuse(!made && !own && len(wanted.GetApiSources()) > 0, "api_sources", notMade)
	refuse(!made && wanted.GetSubnets().GetEndpoint() != nil, "subnets.endpoint", notMade)
	refuse(made && own && wanted.GetSubnets().GetEndpoint() == nil, "subnets.endpoint", "is required, for the load balancer")
	refuse(lb.GetId() == "" && lb.GetBackendSet() != "", "load_balancer.backend_set", "needs id")
	refuse(lb.GetId() != "" && !own, "subnets", "is required with an existing load balancer, which could not reach a new VCN")
	refuse(own && wanted.GetCidr() != "", "cidr", ownSubnets)
	refuse(own && len(wanted.GetApiSources()) > 0, "api_sources", ownSubnets)
	refuse(own && len(wanted.GetRules()) > 0, "rules", ownSubnets)
	refuse(own && wanted.GetServiceSubnet() != nil, "service_subnet", ownSubnets)
	refuse(own && l.isListed(), "network", ownSubnets)
	refuse(l.isListed() && len(wanted.GetApiSources()) > 0, "api_sources", ownLayout)
	refuse(l.isListed() && len(wanted.GetRules()) > 0, "rules", ownLayout)
	refuse(l.isListed() && wanted.GetServiceSubnet() != nil, "service_subnet", ownLayout)
	refuse(!own && !l.isListed() && len(l.groups) > 0, "security_groups", "needs network or subnets; Lathe's layout has its own groups, which take rules")
	makesNothing := own && !made && len(l.groups) == 0
	refuse(makesNothing && len(wanted.GetFreeformTags()) > 0, "freeform_tags", nothingMade)
	refuse(makesNothing && len(wanted.GetDefinedTags()) > 0, "defined_tags", nothingMade)
	refuse(!made && lb.GetName() != "", "load_balancer.name", notMade)
	bad = slices.Concat(bad, l.checkBalancerOptions(), l.checkListedGroups())
	if !own {
		l.network, _ = netip.ParsePrefix(cmp.Or(wanted.GetCidr(), "10.0.0.0/16")) // The proto's rules have checked it.
		fits := l.hasUsableRange()
		refuse(!fits, "cidr", "must be from /16 to /24")
		if fits && l.isListed() {
			bad = append(bad, l.checkListedSubnets()...)
		} else if fits {
			var problems fault.Fields
			l.services, problems = l.planServiceSubnet()
			bad = append(bad, problems...)
		}
	}
	for i, rule := range wanted.GetRules() {
		field := fmt.Sprintf("rules[%d].", i)
		refuse(rule.GetPort() != 0 && (rule.GetProtocol() == "ICMP" || rule.GetProtocol() == "All"), field+"port", "is only for TCP and UDP")
		refuse(rule.GetEndPort() != 0 && (rule.GetPort() == 0 || rule.GetEndPort() < rule.GetPort()), field+"end_port", "needs a port that is no higher")
	}
	for _, key := range slices.Sorted(maps.Keys(wanted.GetFreeformTags())) {
		refuse(isOurs(&key), fmt.Sprintf("freeform_tags[%q]", key), "is Lathe's to set")
	}
	l.definedTags = byNamespace(wanted.GetDefinedTags())
	if size := sizeAsJSON(wanted.GetFreeformTags()) + sizeAsJSON(l.definedTags); l.definedTags != nil && size > maxTags-ownTags {
		bad.Add(clusterPath+"defined_tags", "with the free-form tags they take %d bytes, and OCI's limit leaves %d", size, maxTags-ownTags)
	}
	return l, bad
}

// hasUsableRange reports whether Lathe makes the VCN, and can divide its range into subnets.
func (l layout) hasUsableRange() bool { return l.network.Bits() >= 16 && l.network.Bits() <= 24 }

// roles lists the VCN's subnets, each of which has a security group too. The workers' is made last, which describe
// relies on.
func (l layout) roles() (roles []string) {
	if l.balancerKind != nil {
		roles = append(roles, endpointRole)
	}
	if l.services.wanted() {
		roles = append(roles, serviceRole)
	}
	return append(roles, controlPlaneRole, workerRole)
}

// isPublic reports whether a role's subnet allows public addresses.
func (l layout) isPublic(role string) bool {
	switch role {
	case endpointRole:
		return l.balancerKind != nil && !l.spec.GetOci().GetLoadBalancer().GetPrivate()
	case serviceRole:
		return !l.services.private
	default:
		return false
	}
}

// securityList returns the role of the list that a role's subnet has. A cloud controller manager writes the rules for
// Services into the lists of the subnets involved, so a shared list would open those ports on the control plane too.
func (l layout) securityList(role string) string {
	if l.firstLayout && role != serviceRole {
		return privateRole
	}
	return role
}

// privateRouteTable returns the role of the private subnets' route table. The layouts' tables have different roles, so
// that neither is taken for a copy of the other if workers of two releases build one cluster.
func (l layout) privateRouteTable() string {
	if l.firstLayout {
		return privateRole
	}
	return nodesRole
}

// subnetRange returns the CIDR of a role's subnet within the VCN. The endpoint gets the first 16 addresses, the control
// plane the second block of 32, and the worker nodes the upper half.
func (l layout) subnetRange(role string) netip.Prefix {
	switch role {
	case controlPlaneRole:
		return l.block(32, 27)
	case workerRole:
		return l.block(1<<(31-l.network.Bits()), l.network.Bits()+1)
	case serviceRole:
		return l.services.cidr
	default:
		return l.block(0, 28)
	}
}

// block returns the range that starts offset addresses into the VCN's, and has a prefix of so many bits.
func (l layout) block(offset uint32, bits int) netip.Prefix {
	first := l.network.Addr().As4()
	binary.BigEndian.PutUint32(first[:], binary.BigEndian.Uint32(first[:])+offset)
	return netip.PrefixFrom(netip.AddrFrom4(first), bits)
}

// ownSubnet returns the existing subnet that the spec names for a role, or nil, and the path of that field.
func (l layout) ownSubnet(role string) (*lathev1.OCISubnet, string) {
	switch own := l.spec.GetOci().GetSubnets(); {
	case role == endpointRole:
		return own.GetEndpoint(), clusterPath + "subnets.endpoint"
	case role == workerRole && own.GetWorkers() != nil:
		return own.GetWorkers(), clusterPath + "subnets.workers"
	default:
		return own.GetControlPlane(), clusterPath + "subnets.control_plane"
	}
}

// layOut validates a cluster's spec, looks up the resources that it names, and returns its layout.
func (c *compartment) layOut(ctx context.Context, tenant string, spec *lathev1.ClusterSpec) (layout, error) {
	// Empty the name cache, so that a stale lookup cannot make the spec invalid.
	if spec.GetOci().GetSubnets() != nil {
		c.forgetNames()
	}
	r := &resolver{compartment: c, ctx: ctx, tenant: tenant}
	l := r.layOut(spec)
	if r.err != nil {
		return l, r.err
	}
	return l, r.bad.Err(fault.InvalidSpec)
}

func (r *resolver) layOut(spec *lathev1.ClusterSpec) (l layout) {
	l, r.bad = newLayout(spec)
	for _, role := range []string{endpointRole, controlPlaneRole, workerRole} {
		if wanted, path := l.ownSubnet(role); wanted != nil && (role != workerRole || spec.GetOci().GetSubnets().GetWorkers() != nil) {
			at := r.placement(path, wanted.GetSubnet(), wanted.GetNetworkSecurityGroups())
			subnet := r.inspect(path, at)
			switch role {
			case endpointRole:
				l.endpoint = at
				l.endpointIsPrivate = value(subnet.ProhibitPublicIpOnVnic)
			case controlPlaneRole:
				l.ownVCN = value(subnet.VcnId)
			}
		}
	}
	r.checkReservedIP(l)
	if lb := spec.GetOci().GetLoadBalancer(); lb.GetId() != "" {
		before := len(r.bad)
		r.backendSet(clusterPath+"load_balancer", lb.GetId(), lb.GetBackendSet())
		if r.err == nil && len(r.bad) == before {
			kind := kindOfBalancer(lb.GetId())
			l.existing, r.err = kind.get(r.ctx, r.client, new(lb.GetId()))
			l.existing.kind = kind
		}
	}
	return l
}
