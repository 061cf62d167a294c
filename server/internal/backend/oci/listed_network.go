package oci

import (
	"net/netip"
	"slices"
	"strconv"

	"github.com/oracle/oci-go-sdk/v65/core"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

const anywhereInIPv6 = "::/0"

type listedSubnet = listedPart[*lathev1.OCINetworkSubnet]

// makeListedNetwork ensures a VCN that the spec lays out. It returns the subnet and security groups for the load balancer.
func (b *clusterBuilder) makeListedNetwork() placement {
	vcn := b.makeVCN()
	if b.stuck() {
		return placement{}
	}

	routes := b.makeListedGateways(vcn.id)
	lists := map[string]string{}
	for _, subnet := range b.layout.subnets {
		if !subnet.spec.GetDefaultSecurityList() {
			lists[subnet.key] = b.makeSecurityList(vcn.id, subnet.key, subnet.spec.GetSecurityList())
		}
	}
	endpointGroups := b.makeListedGroups(vcn.id)
	if b.stuck() {
		return placement{}
	}

	tables := map[string]string{}
	for _, table := range []string{nodesRole, publicRole} {
		if routes[table] != nil {
			tables[table] = b.makeRouteTable(vcn.id, table, routes[table])
		}
	}
	if b.stuck() {
		return placement{}
	}

	made := map[string]string{}
	for _, subnet := range workersLast(b.layout.subnets) {
		made[subnet.key] = b.makeListedSubnet(vcn, subnet, tables[routeTableOf(subnet)], lists[subnet.key])
	}
	return placement{made[endpointRole], endpointGroups}
}

// workersLast moves the worker nodes' default subnet to the end, since describe takes it for the last that is made.
func workersLast(all []listedSubnet) []listedSubnet {
	i := slices.IndexFunc(all, func(subnet listedSubnet) bool { return subnet.key == workerRole })
	return slices.Concat(all[:i], all[i+1:], all[i:i+1])
}

func routeTableOf(subnet listedSubnet) string {
	if subnet.spec.GetPublic() {
		return publicRole
	}
	return nodesRole
}

// makeListedGateways ensures the gateways that the subnets need, and returns the rules of each route table.
func (b *clusterBuilder) makeListedGateways(vcn string) map[string][]core.RouteRule {
	needed := map[string]bool{}
	for _, subnet := range b.layout.subnets {
		needed[routeTableOf(subnet)] = true
	}
	routes := map[string][]core.RouteRule{}
	if needed[nodesRole] {
		routes[nodesRole] = []core.RouteRule{defaultRoute(b.makeNATGateway(vcn))}
		routes[nodesRole] = append(routes[nodesRole], b.makeServiceGateway(vcn)...)
	}
	if needed[publicRole] {
		route := defaultRoute(b.makeInternetGateway(vcn))
		routes[publicRole] = []core.RouteRule{route}
		if b.layout.spec.GetOci().GetNetwork().GetIpv6() {
			route.Destination = new(anywhereInIPv6)
			routes[publicRole] = append(routes[publicRole], route)
		}
	}
	return routes
}

// makeListedGroups ensures the spec's security groups and their rules. It returns the groups for the load balancer.
func (b *clusterBuilder) makeListedGroups(vcn string) (endpointGroups []string) {
	ids := map[string]string{}
	for _, group := range b.layout.groups {
		ids[group.spec.GetName()] = b.makeSecurityGroup(vcn, group.key)
	}
	if b.stuck() {
		return nil
	}
	for _, group := range b.layout.groups {
		id := ids[group.spec.GetName()]
		b.keepRules(id, group.key, trafficRules(group.spec, ids))
		if group.role == endpointRole {
			endpointGroups = append(endpointGroups, id)
		}
	}
	return endpointGroups
}

// makeListedSubnet ensures a subnet. Without a securityList, OCI gives it the VCN's default one.
func (b *clusterBuilder) makeListedSubnet(vcn part, subnet listedSubnet, routeTable, securityList string) string {
	details := core.CreateSubnetDetails{
		VcnId: &vcn.id, CidrBlock: new(subnet.spec.GetCidr()), DnsLabel: optional(subnet.spec.GetDnsLabel()), RouteTableId: &routeTable,
	}
	if securityList != "" {
		details.SecurityListIds = []string{securityList}
	}
	// OCI takes only one of the two flags, and only this one covers IPv6 as well.
	details.ProhibitInternetIngress = new(!subnet.spec.GetPublic())
	if block := subnet.spec.GetIpv6Block(); block != "" {
		if !vcn.ipv6.IsValid() {
			b.await(backend.ReasonBuildingNetwork, "%s has no IPv6 range", vcn)
			return ""
		}
		details.Ipv6CidrBlock = new(ipv6Block(vcn.ipv6, block).String())
	}
	return b.ensureSubnet(subnet.key, details)
}

// ipv6Block returns the /64 that two hexadecimal digits pick of a /56.
func ipv6Block(whole netip.Prefix, digits string) netip.Prefix {
	number, _ := strconv.ParseUint(digits, 16, 8) // The proto's rules have checked them.
	address := whole.Addr().As16()
	address[7] = byte(number)
	return netip.PrefixFrom(netip.AddrFrom16(address), 64)
}
