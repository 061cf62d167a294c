package oci

import (
	"context"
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
	tags            map[string]string
	created         time.Time
	// address is a NAT gateway's or a load balancer's.
	address string
	// private is true of a subnet without public addresses.
	private bool
}

func (p part) role() string   { return p.tags[partTag] }
func (p part) gone() bool     { return p.state == "TERMINATED" || p.state == "DELETED" }
func (p part) deleting() bool { return p.state == "TERMINATING" || p.state == "DELETING" }

// usable reports whether the resource is ready. That includes a load balancer that is UPDATING while its backends
// change.
func (p part) usable() bool {
	return slices.Contains([]string{"AVAILABLE", "ACTIVE", "UPDATING"}, p.state)
}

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
		id: value(fields.FieldByName("Id").Interface().(*string)), name: value(fields.FieldByName("DisplayName").Interface().(*string)),
		state: fields.FieldByName("LifecycleState").String(), tags: fields.FieldByName("FreeformTags").Interface().(map[string]string),
		created: value(fields.FieldByName("TimeCreated").Interface().(*common.SDKTime)).Time,
	}
	if ip := fields.FieldByName("NatIp"); ip.IsValid() {
		p.address = value(ip.Interface().(*string))
	}
	if private := fields.FieldByName("ProhibitPublicIpOnVnic"); private.IsValid() {
		p.private = value(private.Interface().(*bool))
	}
	if ips := fields.FieldByName("IpAddresses"); ips.IsValid() {
		// Use the first public address, or the first address if none is public.
		for i := range ips.Len() {
			public := value(ips.Index(i).FieldByName("IsPublic").Interface().(*bool))
			if public || i == 0 {
				p.address = value(ips.Index(i).FieldByName("IpAddress").Interface().(*string))
			}
			if public {
				break
			}
		}
	}
	return p, err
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

	// removalOrder lists the stages of deleting a cluster. The kinds in one stage can be deleted together, once those
	// of the earlier stages are gone.
	removalOrder = [][]*partKind{
		{networkBalancers, classicBalancers}, {subnets}, {securityGroups, securityLists, routeTables}, {internetGateways, natGateways}, {vcns},
	}
)
