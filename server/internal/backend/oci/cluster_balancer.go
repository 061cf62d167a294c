package oci

import (
	"time"

	"github.com/oracle/oci-go-sdk/v65/loadbalancer"
	nlb "github.com/oracle/oci-go-sdk/v65/networkloadbalancer"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// A load balancer whose creation has failed is kept for a while before it is replaced, since the cause may last. The wait
// doubles with each attempt.
const (
	firstReplacementWait = time.Minute
	maxReplacementWait   = time.Hour
)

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
	if lb.broken() && b.err == nil {
		b.err = b.replaceWhenDue(lb)
	}
	return lb
}

// replaceWhenDue reports a broken load balancer, and deletes it once it has waited, so that a later Ensure makes another.
// It keeps one that has an address, since that address may be in certificates.
func (b *clusterBuilder) replaceWhenDue(lb part) error {
	b.await(backend.ReasonEndpointFailed, "%s", b.describeFailure(b.ctx, lb, nextAfterFailure(lb)))
	if lb.address != "" || b.req.ReadOnly || b.Clock.Now().Before(replacementTime(lb)) {
		return nil
	}
	err := lb.kind.remove(b.ctx, b.client, &lb.id)
	// Another worker is deleting it.
	if isBusy(err) {
		return nil
	}
	return err
}

// replacementTime is the same on every worker, because it comes from the load balancer alone. The number of its retry
// token is the lowest that was not spent, so it grows with each replacement until OCI forgets the earlier tokens.
func replacementTime(lb part) time.Time {
	_, attempt, _ := decodeMarks("", lb.tags[marksTag])
	wait := firstReplacementWait
	for ; attempt > 0 && wait < maxReplacementWait; attempt-- {
		wait *= 2
	}
	return lb.created.Add(min(wait, maxReplacementWait))
}

// nextAfterFailure says what happens next to a broken load balancer that Lathe made.
func nextAfterFailure(lb part) string {
	if lb.address != "" {
		return "repair it in OCI, since its address is in use"
	}
	return "Ensure replaces it from " + replacementTime(lb).UTC().Format(time.RFC3339)
}

func (b *clusterBuilder) makeNetworkBalancer(at placement, private bool) part {
	details := func(attempt int) nlb.CreateNetworkLoadBalancerDetails {
		return nlb.CreateNetworkLoadBalancerDetails{
			CompartmentId: &b.id, DisplayName: b.title(b.layout.balancerKind, endpointRole), FreeformTags: b.tagsOfAttempt(endpointRole, attempt), DefinedTags: b.layout.definedTags,
			SubnetId: &at.subnet, NetworkSecurityGroupIds: at.groups, IsPrivate: &private, ReservedIps: b.layout.reservedIPs(),
			Listeners: map[string]nlb.ListenerDetails{apiSet: {
				Name: new(apiSet), DefaultBackendSetName: new(apiSet), Port: new(int(backend.PortOf(b.req.Spec))), Protocol: nlb.ListenerProtocolsTcp,
			}},
			BackendSets: map[string]nlb.BackendSetDetails{apiSet: {
				// With the source IP preserved, a machine could not reach itself through the load balancer.
				Policy: nlb.NetworkLoadBalancingPolicyFiveTuple, IsPreserveSource: new(false),
				HealthChecker: b.layout.healthChecker(),
			}},
		}
	}
	return ensureNumberedPart(b, networkBalancers, endpointRole, details, func(details nlb.CreateNetworkLoadBalancerDetails, token *string) (part, error) {
		return partOf(call(b.ctx, b.client, b.nlb.CreateNetworkLoadBalancer,
			nlb.CreateNetworkLoadBalancerRequest{CreateNetworkLoadBalancerDetails: details, OpcRetryToken: token}))
	})
}

func (b *clusterBuilder) makeClassicBalancer(at placement, private bool) part {
	details := func(attempt int) loadbalancer.CreateLoadBalancerDetails {
		return loadbalancer.CreateLoadBalancerDetails{
			CompartmentId: &b.id, DisplayName: b.title(b.layout.balancerKind, endpointRole), FreeformTags: b.tagsOfAttempt(endpointRole, attempt), DefinedTags: b.layout.definedTags,
			SubnetIds: []string{at.subnet}, NetworkSecurityGroupIds: at.groups, IsPrivate: &private,
			ShapeName: new("flexible"), ShapeDetails: &loadbalancer.ShapeDetails{MinimumBandwidthInMbps: new(10), MaximumBandwidthInMbps: new(100)},
			Listeners: map[string]loadbalancer.ListenerDetails{apiSet: {
				DefaultBackendSetName: new(apiSet), Port: new(int(backend.PortOf(b.req.Spec))), Protocol: new("TCP"),
			}},
			BackendSets: map[string]loadbalancer.BackendSetDetails{apiSet: {
				Policy: new("ROUND_ROBIN"), HealthChecker: &loadbalancer.HealthCheckerDetails{Protocol: new("TCP"), Port: new(backend.APIPort)},
			}},
		}
	}
	return ensureNumberedPart(b, classicBalancers, endpointRole, details, func(details loadbalancer.CreateLoadBalancerDetails, token *string) (part, error) {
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
