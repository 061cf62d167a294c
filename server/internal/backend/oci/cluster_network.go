package oci

import (
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// allServicesSuffix ends the service CIDR label that stands for all of Oracle's services in a region.
const allServicesSuffix = "-services-in-oracle-services-network"

// A DNS label must be unique in its VCN. The Service subnet can be added to a VCN that has subnets of the user's, so
// its label is one that they are unlikely to have.
var dnsLabels = map[string]string{endpointRole: "endpoint", controlPlaneRole: "controlplane", workerRole: "workers", serviceRole: "latheservices"}

// makeNetwork ensures the VCN and everything in it. It returns the subnet and security group for the load balancer.
func (b *clusterBuilder) makeNetwork() placement {
	vcn := b.makeVCN().id
	if b.stuck() {
		return placement{}
	}

	roles := b.layout.roles()
	nat := b.makeNATGateway(vcn)
	routes := map[string][]core.RouteRule{b.layout.privateRouteTable(): {defaultRoute(nat)}}
	if slices.ContainsFunc(roles, b.layout.isPublic) {
		routes[publicRole] = []core.RouteRule{defaultRoute(b.makeInternetGateway(vcn))}
	}
	if !b.layout.firstLayout {
		routes[nodesRole] = append(routes[nodesRole], b.makeServiceGateway(vcn)...)
	}
	lists, groups := map[string]string{}, map[string]string{}
	for _, role := range roles {
		// Subnets that share a list must ask for it only once, since a list that was just made may not be readable yet.
		if list := b.layout.securityList(role); lists[list] == "" {
			lists[list] = b.makeSecurityList(vcn, list, nil)
		}
		groups[role] = b.makeSecurityGroup(vcn, role)
	}
	if b.stuck() {
		return placement{}
	}

	tables := map[string]string{}
	for _, table := range []string{b.layout.privateRouteTable(), publicRole} {
		if routes[table] != nil {
			tables[table] = b.makeRouteTable(vcn, table, routes[table])
		}
	}
	for _, role := range roles {
		b.keepRules(groups[role], role, b.layout.rules(role, groups, nat.address))
	}
	if b.stuck() {
		return placement{}
	}

	made := map[string]string{}
	for _, role := range roles {
		table := b.layout.privateRouteTable()
		if b.layout.isPublic(role) {
			table = publicRole
		}
		made[role] = b.makeSubnet(vcn, role, tables[table], lists[b.layout.securityList(role)])
	}
	return placement{made[endpointRole], []string{groups[endpointRole]}}
}

func defaultRoute(gateway part) core.RouteRule {
	return core.RouteRule{NetworkEntityId: &gateway.id, Destination: new(anywhere), DestinationType: core.RouteRuleDestinationTypeCidrBlock}
}

func (b *clusterBuilder) makeVCN() part {
	listed := b.layout.spec.GetOci().GetNetwork()
	label := "cluster"
	if listed != nil {
		label = listed.GetDnsLabel()
	}
	return ensurePart(b, vcns, networkRole, core.CreateVcnDetails{
		CompartmentId: &b.id, DisplayName: b.title(vcns, networkRole), FreeformTags: b.tags(networkRole), DefinedTags: b.layout.definedTags,
		CidrBlocks: []string{b.layout.network.String()}, DnsLabel: optional(label), IsIpv6Enabled: optional(listed.GetIpv6()),
	}, func(details core.CreateVcnDetails, token *string) (part, error) {
		return partOf(call(b.ctx, b.client, b.network.CreateVcn, core.CreateVcnRequest{CreateVcnDetails: details, OpcRetryToken: token}))
	})
}

func (b *clusterBuilder) makeNATGateway(vcn string) part {
	return ensurePart(b, natGateways, privateRole, core.CreateNatGatewayDetails{
		CompartmentId: &b.id, VcnId: &vcn, DisplayName: b.title(natGateways, privateRole), FreeformTags: b.tags(privateRole), DefinedTags: b.layout.definedTags,
	}, func(details core.CreateNatGatewayDetails, token *string) (part, error) {
		return partOf(call(b.ctx, b.client, b.network.CreateNatGateway, core.CreateNatGatewayRequest{CreateNatGatewayDetails: details, OpcRetryToken: token}))
	})
}

func (b *clusterBuilder) makeInternetGateway(vcn string) part {
	return ensurePart(b, internetGateways, publicRole, core.CreateInternetGatewayDetails{
		CompartmentId: &b.id, VcnId: &vcn, DisplayName: b.title(internetGateways, publicRole), FreeformTags: b.tags(publicRole), DefinedTags: b.layout.definedTags,
		IsEnabled: new(true),
	}, func(details core.CreateInternetGatewayDetails, token *string) (part, error) {
		return partOf(call(b.ctx, b.client, b.network.CreateInternetGateway,
			core.CreateInternetGatewayRequest{CreateInternetGatewayDetails: details, OpcRetryToken: token}))
	})
}

// makeServiceGateway ensures the gateway to Oracle's services, and returns the route to it. In a region that offers no
// label for all of them it makes nothing, and they are reached through NAT.
func (b *clusterBuilder) makeServiceGateway(vcn string) []core.RouteRule {
	if b.err != nil {
		return nil
	}
	var idAndLabel []string
	idAndLabel, b.err = b.lookUp(b.ctx, "services", func() ([]string, error) {
		services, err := list[core.Service](b.ctx, b.client, b.network.ListServices, core.ListServicesRequest{})
		for _, service := range services {
			if strings.HasSuffix(value(service.CidrBlock), allServicesSuffix) {
				return []string{value(service.Id), value(service.CidrBlock)}, nil
			}
		}
		return nil, err
	})
	if len(idAndLabel) == 0 {
		return nil
	}
	service, label := idAndLabel[0], idAndLabel[1]
	gateway := ensurePart(b, serviceGateways, nodesRole, core.CreateServiceGatewayDetails{
		CompartmentId: &b.id, VcnId: &vcn, DisplayName: b.title(serviceGateways, nodesRole), FreeformTags: b.tags(nodesRole), DefinedTags: b.layout.definedTags,
		Services: []core.ServiceIdRequestDetails{{ServiceId: &service}},
	}, func(details core.CreateServiceGatewayDetails, token *string) (part, error) {
		return partOf(call(b.ctx, b.client, b.network.CreateServiceGateway,
			core.CreateServiceGatewayRequest{CreateServiceGatewayDetails: details, OpcRetryToken: token}))
	})
	return []core.RouteRule{{NetworkEntityId: &gateway.id, Destination: &label, DestinationType: core.RouteRuleDestinationTypeServiceCidrBlock}}
}

// makeSecurityList ensures a list that starts with the wanted rules, if any. A subnet would otherwise get the VCN's default
// list, which opens SSH to all. Lathe never changes it, since a cloud controller manager may write its rules there.
func (b *clusterBuilder) makeSecurityList(vcn, role string, wanted *lathev1.OCISecurityList) string {
	ingress, egress := securityListRules(wanted)
	return ensurePart(b, securityLists, role, core.CreateSecurityListDetails{
		CompartmentId: &b.id, VcnId: &vcn, DisplayName: b.title(securityLists, role), FreeformTags: b.tags(role), DefinedTags: b.layout.definedTags,
		IngressSecurityRules: ingress, EgressSecurityRules: egress,
	}, func(details core.CreateSecurityListDetails, token *string) (part, error) {
		return partOf(call(b.ctx, b.client, b.network.CreateSecurityList, core.CreateSecurityListRequest{CreateSecurityListDetails: details, OpcRetryToken: token}))
	}).id
}

func (b *clusterBuilder) makeSecurityGroup(vcn, role string) string {
	return ensurePart(b, securityGroups, role, core.CreateNetworkSecurityGroupDetails{
		CompartmentId: &b.id, VcnId: &vcn, DisplayName: b.title(securityGroups, role), FreeformTags: b.tags(role), DefinedTags: b.layout.definedTags,
	}, func(details core.CreateNetworkSecurityGroupDetails, token *string) (part, error) {
		return partOf(call(b.ctx, b.client, b.network.CreateNetworkSecurityGroup,
			core.CreateNetworkSecurityGroupRequest{CreateNetworkSecurityGroupDetails: details, OpcRetryToken: token}))
	}).id
}

func (b *clusterBuilder) makeRouteTable(vcn, role string, routes []core.RouteRule) string {
	return ensurePart(b, routeTables, role, core.CreateRouteTableDetails{
		CompartmentId: &b.id, VcnId: &vcn, DisplayName: b.title(routeTables, role), FreeformTags: b.tags(role), DefinedTags: b.layout.definedTags,
		RouteRules: routes,
	}, func(details core.CreateRouteTableDetails, token *string) (part, error) {
		return partOf(call(b.ctx, b.client, b.network.CreateRouteTable, core.CreateRouteTableRequest{CreateRouteTableDetails: details, OpcRetryToken: token}))
	}).id
}

func (b *clusterBuilder) makeSubnet(vcn, role, routeTable, securityList string) string {
	return b.ensureSubnet(role, core.CreateSubnetDetails{
		VcnId: &vcn, CidrBlock: new(b.layout.subnetRange(role).String()), DnsLabel: new(dnsLabels[role]), ProhibitPublicIpOnVnic: new(!b.layout.isPublic(role)),
		RouteTableId: &routeTable, SecurityListIds: []string{securityList},
	})
}

// ensureSubnet adds the compartment, the name and the tags to a subnet's details, and ensures it.
func (b *clusterBuilder) ensureSubnet(role string, details core.CreateSubnetDetails) string {
	details.CompartmentId = &b.id
	details.DisplayName = b.title(subnets, role)
	details.FreeformTags = b.tags(role)
	details.DefinedTags = b.layout.definedTags
	return ensurePart(b, subnets, role, details, func(details core.CreateSubnetDetails, token *string) (part, error) {
		return partOf(call(b.ctx, b.client, b.network.CreateSubnet, core.CreateSubnetRequest{CreateSubnetDetails: details, OpcRetryToken: token}))
	}).id
}
