package oci

import (
	"context"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/loadbalancer"
	nlb "github.com/oracle/oci-go-sdk/v65/networkloadbalancer"
)

// part is one of a cluster's OCI resources: a VCN, something in it such as a subnet or gateway, or a load balancer.
type part struct {
	kind            *partKind
	id, name, state string
	compartment     string
	tags            map[string]string
	created         time.Time
	// address is a NAT gateway's or a load balancer's.
	address string
	// private is true of a subnet without public addresses.
	private bool
	// vcn is that of anything in one, and cidr is a subnet's.
	vcn  string
	cidr netip.Prefix
	// ipv6 is a VCN's IPv6 range, if it has one.
	ipv6 netip.Prefix
	// subnets are those that a load balancer is in, and details is what a network load balancer says of its state.
	subnets []string
	details string
}

func (p part) role() string   { return p.tags[partTag] }
func (p part) gone() bool     { return p.state == "TERMINATED" || p.state == "DELETED" }
func (p part) deleting() bool { return p.state == "TERMINATING" || p.state == "DELETING" }

// usable reports whether the resource is ready. That includes a load balancer that is UPDATING while its backends
// change. It also includes a FAILED network load balancer that has an address: OCI gives it that state when any work
// request fails, and it still takes changes.
func (p part) usable() bool {
	if p.state == "FAILED" {
		return isNetworkBalancer(p.id) && p.address != ""
	}
	return slices.Contains([]string{"AVAILABLE", "ACTIVE", "UPDATING"}, p.state)
}

// broken reports whether a load balancer has failed and cannot be used.
func (p part) broken() bool { return p.state == "FAILED" && !p.usable() }

func (p part) String() string { return p.kind.noun + " " + p.name }

// partKind holds the list, get and delete calls for one type of resource.
type partKind struct {
	noun   string
	list   func(ctx context.Context, c *client, compartment *string) ([]part, error)
	get    func(ctx context.Context, c *client, id *string) (part, error)
	remove func(ctx context.Context, c *client, id *string) error
}

// listed looks for a resource in a compartment's list, and returns the zero part if it is missing or deleted. Unlike a
// get, a list distinguishes absence from a lost permission.
func (k *partKind) listed(ctx context.Context, c *client, compartment, id string) (part, error) {
	all, err := k.list(ctx, c, &compartment)
	for _, p := range all {
		if p.id == id && !p.gone() {
			return p, nil
		}
	}
	return part{}, err
}

// partOf converts one of the SDK's resources or responses to a part. It uses reflection, because those types share
// field names but no interface.
func partOf[Resource any](resource Resource, err error) (part, error) {
	fields := reflect.ValueOf(resource)
	p := part{
		id: fieldOf[string](fields, "Id"), name: fieldOf[string](fields, "DisplayName"), state: fields.FieldByName("LifecycleState").String(),
		tags: fields.FieldByName("FreeformTags").Interface().(map[string]string), created: fieldOf[common.SDKTime](fields, "TimeCreated").Time,
		address: fieldOf[string](fields, "NatIp"), private: fieldOf[bool](fields, "ProhibitPublicIpOnVnic"),
		vcn: fieldOf[string](fields, "VcnId"), details: fieldOf[string](fields, "LifecycleDetails"), compartment: fieldOf[string](fields, "CompartmentId"),
	}
	p.cidr, _ = netip.ParsePrefix(fieldOf[string](fields, "CidrBlock")) // Most kinds have none.
	if blocks := fields.FieldByName("Ipv6CidrBlocks"); blocks.IsValid() && blocks.Len() > 0 {
		p.ipv6, _ = netip.ParsePrefix(blocks.Index(0).String()) // One that does not parse counts as none.
	}
	if ids := fields.FieldByName("SubnetIds"); ids.IsValid() {
		p.subnets = ids.Interface().([]string)
	} else if id := fieldOf[string](fields, "SubnetId"); id != "" {
		p.subnets = []string{id}
	}
	if ips := fields.FieldByName("IpAddresses"); ips.IsValid() {
		private := fields.FieldByName("IsPrivate").Interface().(*bool)
		p.address = endpointAddress(ips, private != nil && !*private)
	}
	return p, err
}

// fieldOf returns what a pointer field of a struct holds, or the zero value if it is nil or the struct has no such field.
func fieldOf[T any](fields reflect.Value, name string) (held T) {
	if field := fields.FieldByName(name); field.IsValid() {
		held = value(field.Interface().(*T))
	}
	return held
}

// endpointAddress returns the first public one of a load balancer's addresses. If there is none, it returns the first
// address, unless the load balancer is meant to be public.
func endpointAddress(ips reflect.Value, public bool) string {
	for i := range ips.Len() {
		if fieldOf[bool](ips.Index(i), "IsPublic") {
			return fieldOf[string](ips.Index(i), "IpAddress")
		}
	}
	if public || ips.Len() == 0 {
		return ""
	}
	return fieldOf[string](ips.Index(0), "IpAddress")
}

func partsOf[Resource any](resources []Resource, err error) ([]part, error) {
	parts := make([]part, len(resources))
	for i, resource := range resources {
		parts[i], _ = partOf(resource, nil)
	}
	return parts, err
}

func errorOf[Response any](_ Response, err error) error { return err }

var (
	vcns = &partKind{
		noun: "VCN",
		list: func(ctx context.Context, c *client, in *string) ([]part, error) {
			return partsOf(list[core.Vcn](ctx, c, c.network.ListVcns, core.ListVcnsRequest{CompartmentId: in}))
		},
		get: func(ctx context.Context, c *client, id *string) (part, error) {
			return partOf(call(ctx, c, c.network.GetVcn, core.GetVcnRequest{VcnId: id}))
		},
		remove: func(ctx context.Context, c *client, id *string) error {
			return errorOf(call(ctx, c, c.network.DeleteVcn, core.DeleteVcnRequest{VcnId: id}))
		},
	}
	internetGateways = &partKind{
		noun: "internet gateway",
		list: func(ctx context.Context, c *client, in *string) ([]part, error) {
			return partsOf(list[core.InternetGateway](ctx, c, c.network.ListInternetGateways, core.ListInternetGatewaysRequest{CompartmentId: in}))
		},
		get: func(ctx context.Context, c *client, id *string) (part, error) {
			return partOf(call(ctx, c, c.network.GetInternetGateway, core.GetInternetGatewayRequest{IgId: id}))
		},
		remove: func(ctx context.Context, c *client, id *string) error {
			return errorOf(call(ctx, c, c.network.DeleteInternetGateway, core.DeleteInternetGatewayRequest{IgId: id}))
		},
	}
	natGateways = &partKind{
		noun: "NAT gateway",
		list: func(ctx context.Context, c *client, in *string) ([]part, error) {
			return partsOf(list[core.NatGateway](ctx, c, c.network.ListNatGateways, core.ListNatGatewaysRequest{CompartmentId: in}))
		},
		get: func(ctx context.Context, c *client, id *string) (part, error) {
			return partOf(call(ctx, c, c.network.GetNatGateway, core.GetNatGatewayRequest{NatGatewayId: id}))
		},
		remove: func(ctx context.Context, c *client, id *string) error {
			return errorOf(call(ctx, c, c.network.DeleteNatGateway, core.DeleteNatGatewayRequest{NatGatewayId: id}))
		},
	}
	serviceGateways = &partKind{
		noun: "service gateway",
		list: func(ctx context.Context, c *client, in *string) ([]part, error) {
			return partsOf(list[core.ServiceGateway](ctx, c, c.network.ListServiceGateways, core.ListServiceGatewaysRequest{CompartmentId: in}))
		},
		get: func(ctx context.Context, c *client, id *string) (part, error) {
			return partOf(call(ctx, c, c.network.GetServiceGateway, core.GetServiceGatewayRequest{ServiceGatewayId: id}))
		},
		remove: func(ctx context.Context, c *client, id *string) error {
			return errorOf(call(ctx, c, c.network.DeleteServiceGateway, core.DeleteServiceGatewayRequest{ServiceGatewayId: id}))
		},
	}
	routeTables = &partKind{
		noun: "route table",
		list: func(ctx context.Context, c *client, in *string) ([]part, error) {
			return partsOf(list[core.RouteTable](ctx, c, c.network.ListRouteTables, core.ListRouteTablesRequest{CompartmentId: in}))
		},
		get: func(ctx context.Context, c *client, id *string) (part, error) {
			return partOf(call(ctx, c, c.network.GetRouteTable, core.GetRouteTableRequest{RtId: id}))
		},
		remove: func(ctx context.Context, c *client, id *string) error {
			return errorOf(call(ctx, c, c.network.DeleteRouteTable, core.DeleteRouteTableRequest{RtId: id}))
		},
	}
	securityLists = &partKind{
		noun: "security list",
		list: func(ctx context.Context, c *client, in *string) ([]part, error) {
			return partsOf(list[core.SecurityList](ctx, c, c.network.ListSecurityLists, core.ListSecurityListsRequest{CompartmentId: in}))
		},
		get: func(ctx context.Context, c *client, id *string) (part, error) {
			return partOf(call(ctx, c, c.network.GetSecurityList, core.GetSecurityListRequest{SecurityListId: id}))
		},
		remove: func(ctx context.Context, c *client, id *string) error {
			return errorOf(call(ctx, c, c.network.DeleteSecurityList, core.DeleteSecurityListRequest{SecurityListId: id}))
		},
	}
	securityGroups = &partKind{
		noun: groupKind,
		list: func(ctx context.Context, c *client, in *string) ([]part, error) {
			return partsOf(list[core.NetworkSecurityGroup](ctx, c, c.network.ListNetworkSecurityGroups, core.ListNetworkSecurityGroupsRequest{CompartmentId: in}))
		},
		get: func(ctx context.Context, c *client, id *string) (part, error) {
			return partOf(call(ctx, c, c.network.GetNetworkSecurityGroup, core.GetNetworkSecurityGroupRequest{NetworkSecurityGroupId: id}))
		},
		remove: func(ctx context.Context, c *client, id *string) error {
			return errorOf(call(ctx, c, c.network.DeleteNetworkSecurityGroup, core.DeleteNetworkSecurityGroupRequest{NetworkSecurityGroupId: id}))
		},
	}
	subnets = &partKind{
		noun: subnetKind,
		list: func(ctx context.Context, c *client, in *string) ([]part, error) {
			return partsOf(list[core.Subnet](ctx, c, c.network.ListSubnets, core.ListSubnetsRequest{CompartmentId: in}))
		},
		get: func(ctx context.Context, c *client, id *string) (part, error) {
			return partOf(call(ctx, c, c.network.GetSubnet, core.GetSubnetRequest{SubnetId: id}))
		},
		remove: func(ctx context.Context, c *client, id *string) error {
			return errorOf(call(ctx, c, c.network.DeleteSubnet, core.DeleteSubnetRequest{SubnetId: id}))
		},
	}
	networkBalancers = &partKind{
		noun: "network load balancer",
		list: func(ctx context.Context, c *client, in *string) ([]part, error) {
			return partsOf(list[nlb.NetworkLoadBalancerSummary](ctx, c, c.nlb.ListNetworkLoadBalancers, nlb.ListNetworkLoadBalancersRequest{CompartmentId: in}))
		},
		get: func(ctx context.Context, c *client, id *string) (part, error) {
			return partOf(call(ctx, c, c.nlb.GetNetworkLoadBalancer, nlb.GetNetworkLoadBalancerRequest{NetworkLoadBalancerId: id}))
		},
		remove: func(ctx context.Context, c *client, id *string) error {
			return errorOf(call(ctx, c, c.nlb.DeleteNetworkLoadBalancer, nlb.DeleteNetworkLoadBalancerRequest{NetworkLoadBalancerId: id}))
		},
	}
	classicBalancers = &partKind{
		noun: "load balancer",
		list: func(ctx context.Context, c *client, in *string) ([]part, error) {
			return partsOf(list[loadbalancer.LoadBalancer](ctx, c, c.classic.ListLoadBalancers, loadbalancer.ListLoadBalancersRequest{CompartmentId: in}))
		},
		get: func(ctx context.Context, c *client, id *string) (part, error) {
			return partOf(call(ctx, c, c.classic.GetLoadBalancer, loadbalancer.GetLoadBalancerRequest{LoadBalancerId: id}))
		},
		remove: func(ctx context.Context, c *client, id *string) error {
			return errorOf(call(ctx, c, c.classic.DeleteLoadBalancer, loadbalancer.DeleteLoadBalancerRequest{LoadBalancerId: id}))
		},
	}
)
