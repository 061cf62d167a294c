package oci

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strconv"

	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/loadbalancer"
	nlb "github.com/oracle/oci-go-sdk/v65/networkloadbalancer"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// maxPartTokens bounds how often one resource can be created again within the day for which OCI keeps a retry token.
const maxPartTokens = 200

// clusterBuilder creates a cluster's resources during one Ensure call. The same request leads to the same OCI calls on
// every worker.
type clusterBuilder struct {
	*foundCluster
	ctx    context.Context
	req    backend.ClusterRequest
	layout layout
	report backend.Cluster
	err    error
}

// stuck reports whether a step has failed or is still pending, so that the steps that depend on it cannot begin.
func (b *clusterBuilder) stuck() bool { return b.err != nil || !b.report.Reason.IsZero() }

func (b *clusterBuilder) await(reason backend.Reason, format string, args ...any) {
	if b.report.Reason.IsZero() {
		b.report.Reason = reason
		b.report.Message = fmt.Sprintf(format, args...)
	}
}

func (b *clusterBuilder) title(role string) *string { return new(b.name + "-" + role) }

func (b *clusterBuilder) tags(role string) map[string]string {
	marks := backend.Marks{Owner: b.req.Owner.ID, Tenant: b.req.Owner.Tenant, Role: clusterRole, SpecHash: b.layout.hash()}
	tags := map[string]string{clusterTag: b.name, partTag: role, marksTag: encodeMarks(marks, 0)}
	if b.layout.balancerKind != nil {
		tags[portTag] = fmt.Sprint(backend.PortOf(b.req.Spec))
	}
	maps.Copy(tags, b.req.Spec.GetOci().GetFreeformTags())
	return tags
}

// ensurePart returns the cluster's resource of a kind and role, and creates it if it is missing. create must return at
// least the resource's id and creation time.
func ensurePart[Details any](b *clusterBuilder, kind *partKind, role string, details Details, create func(Details, *string) (part, error)) part {
	p := b.find(kind, role)
	if p.id == "" && b.err == nil && !b.req.ReadOnly {
		body, _ := json.Marshal(details) // The SDK's requests always encode.
		p, b.err = b.create(kind, string(body), func(token *string) (part, error) { return create(details, token) })
		if p.id != "" {
			p.kind = kind
			b.parts = append(b.parts, p)
		}
	}
	reason := backend.ReasonBuildingNetwork
	if kind == b.layout.balancerKind {
		reason = backend.ReasonWaitingForEndpoint
	}
	p.kind = kind
	p.name = *b.title(role)
	switch {
	case p.id == "":
		b.await(reason, "%s has not been made", p)
	case p.deleting():
		b.await(reason, "%s is being removed, and will be made again", p)
	case p.state == "FAILED":
		b.await(backend.ReasonEndpointFailed, "%s (%s) has failed; its work requests say why", p, p.id)
	case !p.usable():
		b.await(reason, "OCI is making %s", p)
	}
	return p
}

// create tries a fixed sequence of retry tokens, as launching an instance does, until one gives a resource that has not
// been deleted. The tokens are derived from the request body, so no token is ever sent with two different bodies.
func (b *clusterBuilder) create(kind *partKind, body string, send func(token *string) (part, error)) (part, error) {
	for n := range maxPartTokens {
		made, err := send(new(backend.Digest("part", kind.noun, body, strconv.Itoa(n))))
		switch refusal := refusalIn(err); {
		case refusal.code == "InvalidatedRetryToken":
			continue
		case refusal.status == http.StatusBadRequest && fault.Is(err, fault.BackendError):
			return part{}, fault.Invalid(fault.InvalidSpec, backend.ClusterPath+"oci", "%v", err)
		case err != nil:
			return part{}, err
		}
		// Read the resource again: for a token that it has seen, OCI may replay the first response, which is out of
		// date.
		switch current, err := kind.get(b.ctx, b.client, &made.id); {
		case isUnseen(err) && b.Clock.Since(made.created) <= b.SettleTime:
			return part{id: made.id}, nil
		case isUnseen(err):
			// The resource may exist although the site cannot get it, and then a second must not be created. Check the
			// list.
			made, err = kind.listed(b.ctx, b.client, b.id, made.id)
			if made.id != "" || err != nil {
				return made, err
			}
		case err != nil || !current.gone():
			return current, err
		}
	}
	return part{}, fault.New(fault.BackendError, "this %s has been made %d times in a day; wait, or pick another name", kind.noun, maxPartTokens)
}

func (b *clusterBuilder) makeAll() {
	endpoint := b.layout.endpoint
	if b.layout.network.IsValid() {
		endpoint = b.makeNetwork()
	}
	lb := b.layout.existing
	if b.layout.balancerKind != nil && !b.stuck() {
		lb = b.makeBalancer(endpoint)
	}
	b.report.Endpoint = backend.OwnEndpoint(b.req.Spec)
	switch {
	case b.report.Endpoint != nil:
	case lb.address != "" && !lb.gone():
		b.report.Endpoint = &lathev1.Endpoint{Host: lb.address, Port: backend.PortOf(b.req.Spec)}
	case !b.stuck():
		b.await(backend.ReasonWaitingForEndpoint, "%s is %s, and has no address", lb, lb.state)
	}
}

// makeNetwork ensures the VCN and everything in it. It returns the subnet and security group for the load balancer.
func (b *clusterBuilder) makeNetwork() placement {
	ctx := b.ctx
	c := b.client
	vcn := ensurePart(b, vcns, networkRole, core.CreateVcnDetails{
		CompartmentId: &b.id, DisplayName: b.title(networkRole), FreeformTags: b.tags(networkRole),
		CidrBlocks: []string{b.layout.network.String()}, DnsLabel: new("cluster"),
	}, func(details core.CreateVcnDetails, token *string) (part, error) {
		return partOf(call(ctx, c, c.network.CreateVcn, core.CreateVcnRequest{CreateVcnDetails: details, OpcRetryToken: token}))
	}).id
	if b.stuck() {
		return placement{}
	}
	roles := []string{controlPlaneRole, workerRole}
	public := b.layout.balancerKind != nil && !b.req.Spec.GetOci().GetLoadBalancer().GetPrivate()
	if b.layout.balancerKind != nil {
		roles = append([]string{endpointRole}, roles...)
	}
	gateways := b.makeGateways(vcn, public)
	// A subnet would otherwise get the VCN's default list, which opens SSH to all.
	closed := ensurePart(b, securityLists, privateRole, core.CreateSecurityListDetails{
		CompartmentId: &b.id, VcnId: &vcn, DisplayName: b.title(privateRole), FreeformTags: b.tags(privateRole),
		IngressSecurityRules: []core.IngressSecurityRule{}, EgressSecurityRules: []core.EgressSecurityRule{},
	}, func(details core.CreateSecurityListDetails, token *string) (part, error) {
		return partOf(call(ctx, c, c.network.CreateSecurityList, core.CreateSecurityListRequest{CreateSecurityListDetails: details, OpcRetryToken: token}))
	}).id
	groups := map[string]string{}
	for _, role := range roles {
		groups[role] = ensurePart(b, securityGroups, role, core.CreateNetworkSecurityGroupDetails{
			CompartmentId: &b.id, VcnId: &vcn, DisplayName: b.title(role), FreeformTags: b.tags(role),
		}, func(details core.CreateNetworkSecurityGroupDetails, token *string) (part, error) {
			return partOf(call(ctx, c, c.network.CreateNetworkSecurityGroup,
				core.CreateNetworkSecurityGroupRequest{CreateNetworkSecurityGroupDetails: details, OpcRetryToken: token}))
		}).id
	}
	if b.stuck() {
		return placement{}
	}
	routes := map[string]string{privateRole: b.makeRoutes(vcn, privateRole, gateways[privateRole])}
	if public {
		routes[publicRole] = b.makeRoutes(vcn, publicRole, gateways[publicRole])
	}
	for _, role := range roles {
		b.keepRules(groups[role], role, b.layout.rules(role, groups, gateways[privateRole].address))
	}
	if b.stuck() {
		return placement{}
	}
	made := map[string]string{}
	for _, role := range roles {
		reach := privateRole
		if role == endpointRole && public {
			reach = publicRole
		}
		made[role] = ensurePart(b, subnets, role, core.CreateSubnetDetails{
			CompartmentId: &b.id, VcnId: &vcn, DisplayName: b.title(role), FreeformTags: b.tags(role),
			CidrBlock: new(b.layout.subnetRange(role)), DnsLabel: new(dnsLabels[role]), ProhibitPublicIpOnVnic: new(reach == privateRole),
			RouteTableId: new(routes[reach]), SecurityListIds: []string{closed},
		}, func(details core.CreateSubnetDetails, token *string) (part, error) {
			return partOf(call(ctx, c, c.network.CreateSubnet, core.CreateSubnetRequest{CreateSubnetDetails: details, OpcRetryToken: token}))
		}).id
	}
	return placement{made[endpointRole], []string{groups[endpointRole]}}
}

var dnsLabels = map[string]string{endpointRole: "endpoint", controlPlaneRole: "controlplane", workerRole: "workers"}

func (b *clusterBuilder) makeGateways(vcn string, public bool) map[string]part {
	ctx := b.ctx
	c := b.client
	gateways := map[string]part{privateRole: ensurePart(b, natGateways, privateRole, core.CreateNatGatewayDetails{
		CompartmentId: &b.id, VcnId: &vcn, DisplayName: b.title(privateRole), FreeformTags: b.tags(privateRole),
	}, func(details core.CreateNatGatewayDetails, token *string) (part, error) {
		return partOf(call(ctx, c, c.network.CreateNatGateway, core.CreateNatGatewayRequest{CreateNatGatewayDetails: details, OpcRetryToken: token}))
	})}
	if public {
		gateways[publicRole] = ensurePart(b, internetGateways, publicRole, core.CreateInternetGatewayDetails{
			CompartmentId: &b.id, VcnId: &vcn, DisplayName: b.title(publicRole), FreeformTags: b.tags(publicRole), IsEnabled: new(true),
		}, func(details core.CreateInternetGatewayDetails, token *string) (part, error) {
			return partOf(call(ctx, c, c.network.CreateInternetGateway,
				core.CreateInternetGatewayRequest{CreateInternetGatewayDetails: details, OpcRetryToken: token}))
		})
	}
	return gateways
}

func (b *clusterBuilder) makeRoutes(vcn, role string, gateway part) string {
	return ensurePart(b, routeTables, role, core.CreateRouteTableDetails{
		CompartmentId: &b.id, VcnId: &vcn, DisplayName: b.title(role), FreeformTags: b.tags(role),
		RouteRules: []core.RouteRule{{NetworkEntityId: &gateway.id, Destination: new(anywhere), DestinationType: core.RouteRuleDestinationTypeCidrBlock}},
	}, func(details core.CreateRouteTableDetails, token *string) (part, error) {
		return partOf(call(b.ctx, b.client, b.network.CreateRouteTable, core.CreateRouteTableRequest{CreateRouteTableDetails: details, OpcRetryToken: token}))
	}).id
}

func (b *clusterBuilder) makeBalancer(at placement) (lb part) {
	var subnet part
	if b.find(b.layout.balancerKind, endpointRole).id == "" {
		subnet, b.err = subnets.get(b.ctx, b.client, &at.subnet)
		if b.err != nil {
			return lb
		}
	}
	private := subnet.private || b.req.Spec.GetOci().GetLoadBalancer().GetPrivate()
	if b.layout.balancerKind == networkBalancers {
		lb = b.makeNetworkBalancer(at, private)
	} else {
		lb = b.makeClassicBalancer(at, private)
	}
	// Replace a failed load balancer only if it has no address. An address may be in certificates, so a load balancer
	// that has had one is never replaced automatically.
	if lb.state == "FAILED" && lb.address == "" && b.err == nil && !b.req.ReadOnly {
		b.report.Message += "; it is being made again"
		b.err = lb.kind.remove(b.ctx, b.client, &lb.id)
	}
	return lb
}

func (b *clusterBuilder) makeNetworkBalancer(at placement, private bool) part {
	return ensurePart(b, networkBalancers, endpointRole, nlb.CreateNetworkLoadBalancerDetails{
		CompartmentId: &b.id, DisplayName: b.title(endpointRole), FreeformTags: b.tags(endpointRole),
		SubnetId: &at.subnet, NetworkSecurityGroupIds: at.groups, IsPrivate: &private,
		Listeners: map[string]nlb.ListenerDetails{apiSet: {
			Name: new(apiSet), DefaultBackendSetName: new(apiSet), Port: new(int(backend.PortOf(b.req.Spec))), Protocol: nlb.ListenerProtocolsTcp,
		}},
		BackendSets: map[string]nlb.BackendSetDetails{apiSet: {
			// With the source IP preserved, a machine could not reach itself through the load balancer.
			Policy: nlb.NetworkLoadBalancingPolicyFiveTuple, IsPreserveSource: new(false),
			HealthChecker: &nlb.HealthChecker{Protocol: nlb.HealthCheckProtocolsHttps, Port: new(backend.APIPort), UrlPath: new("/readyz"), ReturnCode: new(http.StatusOK)},
		}},
	}, func(details nlb.CreateNetworkLoadBalancerDetails, token *string) (part, error) {
		return partOf(call(b.ctx, b.client, b.nlb.CreateNetworkLoadBalancer,
			nlb.CreateNetworkLoadBalancerRequest{CreateNetworkLoadBalancerDetails: details, OpcRetryToken: token}))
	})
}

func (b *clusterBuilder) makeClassicBalancer(at placement, private bool) part {
	return ensurePart(b, classicBalancers, endpointRole, loadbalancer.CreateLoadBalancerDetails{
		CompartmentId: &b.id, DisplayName: b.title(endpointRole), FreeformTags: b.tags(endpointRole),
		SubnetIds: []string{at.subnet}, NetworkSecurityGroupIds: at.groups, IsPrivate: &private,
		ShapeName: new("flexible"), ShapeDetails: &loadbalancer.ShapeDetails{MinimumBandwidthInMbps: new(10), MaximumBandwidthInMbps: new(100)},
		Listeners: map[string]loadbalancer.ListenerDetails{apiSet: {
			DefaultBackendSetName: new(apiSet), Port: new(int(backend.PortOf(b.req.Spec))), Protocol: new("TCP"),
		}},
		BackendSets: map[string]loadbalancer.BackendSetDetails{apiSet: {
			Policy: new("ROUND_ROBIN"), HealthChecker: &loadbalancer.HealthCheckerDetails{Protocol: new("TCP"), Port: new(backend.APIPort)},
		}},
	}, func(details loadbalancer.CreateLoadBalancerDetails, token *string) (part, error) {
		// The response has only a work request, which gives the load balancer's OCID.
		started, err := call(b.ctx, b.client, b.classic.CreateLoadBalancer,
			loadbalancer.CreateLoadBalancerRequest{CreateLoadBalancerDetails: details, OpcRetryToken: token})
		if err != nil {
			return part{}, err
		}
		work, err := call(b.ctx, b.client, b.classic.GetWorkRequest, loadbalancer.GetWorkRequestRequest{WorkRequestId: started.OpcWorkRequestId})
		return part{id: value(work.LoadBalancerId), created: value(work.TimeAccepted).Time}, err
	})
}
