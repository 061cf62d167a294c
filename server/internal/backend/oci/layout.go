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

	// endpoint is the user's subnet for the load balancer, and existing the user's load balancer. Only layOut fills them in.
	endpoint placement
	existing part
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
		notMade    = "is only for a load balancer that Lathe makes: one without an id, for an endpoint without a host"
		ownSubnets = "is only for a VCN that Lathe makes, so not with subnets"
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
	refuse(own && !made && len(wanted.GetFreeformTags()) > 0, "freeform_tags", "has nothing to go on, since nothing is made")
	if !own {
		l.network, _ = netip.ParsePrefix(cmp.Or(wanted.GetCidr(), "10.0.0.0/16")) // The proto's rules have checked it.
		refuse(l.network.Bits() < 16 || l.network.Bits() > 24, "cidr", "must be from /16 to /24")
	}
	for i, rule := range wanted.GetRules() {
		field := fmt.Sprintf("rules[%d].", i)
		refuse(rule.GetPort() != 0 && (rule.GetProtocol() == "ICMP" || rule.GetProtocol() == "All"), field+"port", "is only for TCP and UDP")
		refuse(rule.GetEndPort() != 0 && (rule.GetPort() == 0 || rule.GetEndPort() < rule.GetPort()), field+"end_port", "needs a port that is no higher")
	}
	for _, key := range slices.Sorted(maps.Keys(wanted.GetFreeformTags())) {
		refuse(isOurs(&key), fmt.Sprintf("freeform_tags[%q]", key), "is Lathe's to set")
	}
	return l, bad
}

// subnetRange returns the CIDR of a role's subnet within the VCN. The endpoint gets the first 16 addresses, the control
// plane the second block of 32, and the worker nodes the upper half.
func (l layout) subnetRange(role string) string {
	offset, bits := uint32(0), 28
	switch role {
	case controlPlaneRole:
		offset, bits = 32, 27
	case workerRole:
		offset, bits = 1<<(31-l.network.Bits()), l.network.Bits()+1
	}
	first := l.network.Addr().As4()
	binary.BigEndian.PutUint32(first[:], binary.BigEndian.Uint32(first[:])+offset)
	return netip.PrefixFrom(netip.AddrFrom4(first), bits).String()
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
			r.inspect(path, at)
			if role == endpointRole {
				l.endpoint = at
			}
		}
	}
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
