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

// maxPartTokens bounds how often one part can be made within the day for which OCI keeps a retry token.
const maxPartTokens = 200

// maker is one call's work on a cluster. The same request gives the same calls on every worker.
type maker struct {
	*foundCluster
	ctx    context.Context
	req    backend.ClusterRequest
	layout layout
	report backend.Cluster
	err    error
}

// stuck means that what comes next cannot begin yet.
func (m *maker) stuck() bool { return m.err != nil || !m.report.Reason.IsZero() }

func (m *maker) await(reason backend.Reason, format string, args ...any) {
	if m.report.Reason.IsZero() {
		m.report.Reason, m.report.Message = reason, fmt.Sprintf(format, args...)
	}
}

func (m *maker) title(role string) *string { return new(m.name + "-" + role) }

func (m *maker) tags(role string) map[string]string {
	marks := backend.Marks{Owner: m.req.Owner.ID, Tenant: m.req.Owner.Tenant, Role: clusterRole, SpecHash: m.layout.hash()}
	tags := map[string]string{clusterTag: m.name, partTag: role, marksTag: encodeMarks(marks, 0)}
	if m.layout.balancerKind != nil {
		tags[portTag] = fmt.Sprint(backend.PortOf(m.req.Spec))
	}
	maps.Copy(tags, m.req.Spec.GetOci().GetFreeformTags())
	return tags
}

// need returns a part, which it makes if need be. create returns at least its id and age.
func need[Details any](m *maker, kind *partKind, role string, details Details, create func(Details, *string) (part, error)) part {
	p := m.find(kind, role)
	if p.id == "" && m.err == nil && !m.req.ReadOnly {
		body, _ := json.Marshal(details) // The SDK's requests always encode.
		p, m.err = m.create(kind, string(body), func(token *string) (part, error) { return create(details, token) })
	}
	reason := backend.ReasonBuildingNetwork
	if kind == m.layout.balancerKind {
		reason = backend.ReasonWaitingForEndpoint
	}
	switch p.kind, p.name = kind, *m.title(role); {
	case p.id == "":
		m.await(reason, "%s has not been made", p)
	case p.going():
		m.await(reason, "%s is being removed, and will be made again", p)
	case p.state == "FAILED":
		m.await(backend.ReasonEndpointFailed, "%s (%s) has failed; its work requests say why", p, p.id)
	case !p.usable():
		m.await(reason, "OCI is making %s", p)
	}
	return p
}

// create walks a row of retry tokens, as a launch does. They depend on the body, so none is ever offered with another.
func (m *maker) create(kind *partKind, body string, send func(token *string) (part, error)) (part, error) {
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
		// The answer may be a replay that shows the part as it once was.
		switch current, err := kind.get(m.ctx, m.client, &made.id); {
		case isUnseen(err) && m.Clock.Since(made.created) <= m.SettleTime:
			return part{id: made.id}, nil
		case isUnseen(err):
			// It may also be that the site cannot read it, and then another must not be made.
			if made, err = kind.listed(m.ctx, m.client, m.id, made.id); made.id != "" || err != nil {
				return made, err
			}
		case err != nil || !current.gone():
			return current, err
		}
	}
	return part{}, fault.New(fault.BackendError, "this %s has been made %d times in a day; wait, or pick another name", kind.noun, maxPartTokens)
}

func (m *maker) makeAll() {
	endpoint := m.layout.endpoint
	if m.layout.network.IsValid() {
		endpoint = m.makeNetwork()
	}
	lb := m.layout.existing
	if m.layout.balancerKind != nil && !m.stuck() {
		lb = m.makeBalancer(endpoint)
	}
	switch m.report.Endpoint = backend.OwnEndpoint(m.req.Spec); {
	case m.report.Endpoint != nil:
	case lb.address != "" && !lb.gone():
		m.report.Endpoint = &lathev1.Endpoint{Host: lb.address, Port: backend.PortOf(m.req.Spec)}
	case !m.stuck():
		m.await(backend.ReasonWaitingForEndpoint, "%s is %s, and has no address", lb, lb.state)
	}
}

// makeNetwork returns where the load balancer goes.
func (m *maker) makeNetwork() placement {
	ctx, c := m.ctx, m.client
	vcn := need(m, vcns, networkRole, core.CreateVcnDetails{
		CompartmentId: &m.id, DisplayName: m.title(networkRole), FreeformTags: m.tags(networkRole),
		CidrBlocks: []string{m.layout.network.String()}, DnsLabel: new("cluster"),
	}, func(details core.CreateVcnDetails, token *string) (part, error) {
		return partOf(call(ctx, c, c.network.CreateVcn, core.CreateVcnRequest{CreateVcnDetails: details, OpcRetryToken: token}))
	}).id
	if m.stuck() {
		return placement{}
	}
	roles, public := []string{controlPlaneRole, workerRole}, m.layout.balancerKind != nil && !m.req.Spec.GetOci().GetLoadBalancer().GetPrivate()
	if m.layout.balancerKind != nil {
		roles = append([]string{endpointRole}, roles...)
	}
	gateways := m.makeGateways(vcn, public)
	// A subnet would otherwise get the VCN's default list, which opens SSH to all.
	closed := need(m, securityLists, privateRole, core.CreateSecurityListDetails{
		CompartmentId: &m.id, VcnId: &vcn, DisplayName: m.title(privateRole), FreeformTags: m.tags(privateRole),
		IngressSecurityRules: []core.IngressSecurityRule{}, EgressSecurityRules: []core.EgressSecurityRule{},
	}, func(details core.CreateSecurityListDetails, token *string) (part, error) {
		return partOf(call(ctx, c, c.network.CreateSecurityList, core.CreateSecurityListRequest{CreateSecurityListDetails: details, OpcRetryToken: token}))
	}).id
	groups := map[string]string{}
	for _, role := range roles {
		groups[role] = need(m, securityGroups, role, core.CreateNetworkSecurityGroupDetails{
			CompartmentId: &m.id, VcnId: &vcn, DisplayName: m.title(role), FreeformTags: m.tags(role),
		}, func(details core.CreateNetworkSecurityGroupDetails, token *string) (part, error) {
			return partOf(call(ctx, c, c.network.CreateNetworkSecurityGroup,
				core.CreateNetworkSecurityGroupRequest{CreateNetworkSecurityGroupDetails: details, OpcRetryToken: token}))
		}).id
	}
	if m.stuck() {
		return placement{}
	}
	routes := map[string]string{privateRole: m.makeRoutes(vcn, privateRole, gateways[privateRole])}
	if public {
		routes[publicRole] = m.makeRoutes(vcn, publicRole, gateways[publicRole])
	}
	for _, role := range roles {
		m.keepRules(groups[role], role, m.layout.rules(role, groups, gateways[privateRole].address))
	}
	if m.stuck() {
		return placement{}
	}
	made := map[string]string{}
	for _, role := range roles {
		reach := privateRole
		if role == endpointRole && public {
			reach = publicRole
		}
		made[role] = need(m, subnets, role, core.CreateSubnetDetails{
			CompartmentId: &m.id, VcnId: &vcn, DisplayName: m.title(role), FreeformTags: m.tags(role),
			CidrBlock: new(m.layout.subnetRange(role)), DnsLabel: new(dnsLabels[role]), ProhibitPublicIpOnVnic: new(reach == privateRole),
			RouteTableId: new(routes[reach]), SecurityListIds: []string{closed},
		}, func(details core.CreateSubnetDetails, token *string) (part, error) {
			return partOf(call(ctx, c, c.network.CreateSubnet, core.CreateSubnetRequest{CreateSubnetDetails: details, OpcRetryToken: token}))
		}).id
	}
	return placement{made[endpointRole], []string{groups[endpointRole]}}
}

var dnsLabels = map[string]string{endpointRole: "endpoint", controlPlaneRole: "controlplane", workerRole: "workers"}

func (m *maker) makeGateways(vcn string, public bool) map[string]part {
	ctx, c := m.ctx, m.client
	gateways := map[string]part{privateRole: need(m, natGateways, privateRole, core.CreateNatGatewayDetails{
		CompartmentId: &m.id, VcnId: &vcn, DisplayName: m.title(privateRole), FreeformTags: m.tags(privateRole),
	}, func(details core.CreateNatGatewayDetails, token *string) (part, error) {
		return partOf(call(ctx, c, c.network.CreateNatGateway, core.CreateNatGatewayRequest{CreateNatGatewayDetails: details, OpcRetryToken: token}))
	})}
	if public {
		gateways[publicRole] = need(m, internetGateways, publicRole, core.CreateInternetGatewayDetails{
			CompartmentId: &m.id, VcnId: &vcn, DisplayName: m.title(publicRole), FreeformTags: m.tags(publicRole), IsEnabled: new(true),
		}, func(details core.CreateInternetGatewayDetails, token *string) (part, error) {
			return partOf(call(ctx, c, c.network.CreateInternetGateway,
				core.CreateInternetGatewayRequest{CreateInternetGatewayDetails: details, OpcRetryToken: token}))
		})
	}
	return gateways
}

func (m *maker) makeRoutes(vcn, role string, gateway part) string {
	return need(m, routeTables, role, core.CreateRouteTableDetails{
		CompartmentId: &m.id, VcnId: &vcn, DisplayName: m.title(role), FreeformTags: m.tags(role),
		RouteRules: []core.RouteRule{{NetworkEntityId: &gateway.id, Destination: new(anywhere), DestinationType: core.RouteRuleDestinationTypeCidrBlock}},
	}, func(details core.CreateRouteTableDetails, token *string) (part, error) {
		return partOf(call(m.ctx, m.client, m.network.CreateRouteTable, core.CreateRouteTableRequest{CreateRouteTableDetails: details, OpcRetryToken: token}))
	}).id
}

func (m *maker) makeBalancer(at placement) (lb part) {
	var subnet part
	if m.find(m.layout.balancerKind, endpointRole).id == "" {
		if subnet, m.err = subnets.get(m.ctx, m.client, &at.subnet); m.err != nil {
			return lb
		}
	}
	private := subnet.private || m.req.Spec.GetOci().GetLoadBalancer().GetPrivate()
	if m.layout.balancerKind == networkBalancers {
		lb = m.makeNetworkBalancer(at, private)
	} else {
		lb = m.makeClassicBalancer(at, private)
	}
	// One that has had an address may be in certificates, so it is never replaced unasked.
	if lb.state == "FAILED" && lb.address == "" && m.err == nil && !m.req.ReadOnly {
		m.report.Message += "; it is being made again"
		m.err = lb.kind.remove(m.ctx, m.client, &lb.id)
	}
	return lb
}

func (m *maker) makeNetworkBalancer(at placement, private bool) part {
	return need(m, networkBalancers, endpointRole, nlb.CreateNetworkLoadBalancerDetails{
		CompartmentId: &m.id, DisplayName: m.title(endpointRole), FreeformTags: m.tags(endpointRole),
		SubnetId: &at.subnet, NetworkSecurityGroupIds: at.groups, IsPrivate: &private,
		Listeners: map[string]nlb.ListenerDetails{apiSet: {
			Name: new(apiSet), DefaultBackendSetName: new(apiSet), Port: new(int(backend.PortOf(m.req.Spec))), Protocol: nlb.ListenerProtocolsTcp,
		}},
		BackendSets: map[string]nlb.BackendSetDetails{apiSet: {
			// With its source preserved, a machine could not reach itself through the endpoint.
			Policy: nlb.NetworkLoadBalancingPolicyFiveTuple, IsPreserveSource: new(false),
			HealthChecker: &nlb.HealthChecker{Protocol: nlb.HealthCheckProtocolsHttps, Port: new(backend.APIPort), UrlPath: new("/readyz"), ReturnCode: new(http.StatusOK)},
		}},
	}, func(details nlb.CreateNetworkLoadBalancerDetails, token *string) (part, error) {
		return partOf(call(m.ctx, m.client, m.nlb.CreateNetworkLoadBalancer,
			nlb.CreateNetworkLoadBalancerRequest{CreateNetworkLoadBalancerDetails: details, OpcRetryToken: token}))
	})
}

func (m *maker) makeClassicBalancer(at placement, private bool) part {
	return need(m, classicBalancers, endpointRole, loadbalancer.CreateLoadBalancerDetails{
		CompartmentId: &m.id, DisplayName: m.title(endpointRole), FreeformTags: m.tags(endpointRole),
		SubnetIds: []string{at.subnet}, NetworkSecurityGroupIds: at.groups, IsPrivate: &private,
		ShapeName: new("flexible"), ShapeDetails: &loadbalancer.ShapeDetails{MinimumBandwidthInMbps: new(10), MaximumBandwidthInMbps: new(100)},
		Listeners: map[string]loadbalancer.ListenerDetails{apiSet: {
			DefaultBackendSetName: new(apiSet), Port: new(int(backend.PortOf(m.req.Spec))), Protocol: new("TCP"),
		}},
		BackendSets: map[string]loadbalancer.BackendSetDetails{apiSet: {
			Policy: new("ROUND_ROBIN"), HealthChecker: &loadbalancer.HealthCheckerDetails{Protocol: new("TCP"), Port: new(backend.APIPort)},
		}},
	}, func(details loadbalancer.CreateLoadBalancerDetails, token *string) (part, error) {
		// The answer has only a work request.
		started, err := call(m.ctx, m.client, m.classic.CreateLoadBalancer,
			loadbalancer.CreateLoadBalancerRequest{CreateLoadBalancerDetails: details, OpcRetryToken: token})
		if err != nil {
			return part{}, err
		}
		work, err := call(m.ctx, m.client, m.classic.GetWorkRequest, loadbalancer.GetWorkRequestRequest{WorkRequestId: started.OpcWorkRequestId})
		return part{id: value(work.LoadBalancerId), created: value(work.TimeAccepted).Time}, err
	})
}
