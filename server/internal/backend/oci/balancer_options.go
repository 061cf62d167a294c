package oci

import (
	"cmp"
	"net/http"

	"github.com/oracle/oci-go-sdk/v65/core"
	nlb "github.com/oracle/oci-go-sdk/v65/networkloadbalancer"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	reservedIPPath  = clusterPath + "load_balancer.reserved_ip_id"
	healthCheckPath = clusterPath + "load_balancer.health_check"
)

// checkBalancerOptions validates the options that only a network load balancer takes.
func (l layout) checkBalancerOptions() (bad fault.Fields) {
	const problem = "is only for a network load balancer that Lathe makes"
	lb := l.spec.GetOci().GetLoadBalancer()
	if lb.GetReservedIpId() != "" && l.balancerKind != networkBalancers {
		bad.Add(reservedIPPath, problem)
	}
	if lb.GetHealthCheck() != nil && l.balancerKind != networkBalancers {
		bad.Add(healthCheckPath, problem)
	}
	if check := lb.GetHealthCheck(); check.GetProtocol() == "TCP" && check.GetPath() != "" {
		bad.Add(healthCheckPath+".path", "is only for HTTP and HTTPS")
	}
	return bad
}

// checkReservedIP checks that the load balancer can take the reserved address that the spec names, if any.
func (r *resolver) checkReservedIP(l layout) {
	lb := l.spec.GetOci().GetLoadBalancer()
	if lb.GetReservedIpId() == "" || r.err != nil {
		return
	}
	listed := l.subnets.withRole(endpointRole)
	inPrivateSubnet := l.endpointIsPrivate || (len(listed) > 0 && !listed[0].spec.GetPublic())
	if lb.GetPrivate() || inPrivateSubnet {
		r.bad.Add(reservedIPPath, "is only for a public load balancer")
		return
	}
	ip, err := call(r.ctx, r.client, r.network.GetPublicIp, core.GetPublicIpRequest{PublicIpId: new(lb.GetReservedIpId())})
	found := r.seen(reservedIPPath, err)
	if found && ip.Lifetime != core.PublicIpLifetimeReserved {
		r.bad.Add(reservedIPPath, "is not a reserved address")
	}
}

func (l layout) reservedIPs() []nlb.ReservedIp {
	id := l.spec.GetOci().GetLoadBalancer().GetReservedIpId()
	if id == "" {
		return nil
	}
	return []nlb.ReservedIp{{Id: &id}}
}

func (l layout) healthChecker() *nlb.HealthChecker {
	wanted := l.spec.GetOci().GetLoadBalancer().GetHealthCheck()
	checker := &nlb.HealthChecker{
		Protocol:         cmp.Or(nlb.HealthCheckProtocolsEnum(wanted.GetProtocol()), nlb.HealthCheckProtocolsHttps),
		Port:             new(int(cmp.Or(wanted.GetPort(), backend.APIPort))),
		IntervalInMillis: optional(int(wanted.GetIntervalMillis())),
		TimeoutInMillis:  optional(int(wanted.GetTimeoutMillis())),
		Retries:          optional(int(wanted.GetRetries())),
	}
	if checker.Protocol != nlb.HealthCheckProtocolsTcp {
		checker.UrlPath = new(cmp.Or(wanted.GetPath(), "/readyz"))
		checker.ReturnCode = new(http.StatusOK)
	}
	return checker
}
