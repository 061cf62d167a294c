package oci

import (
	"cmp"
	"fmt"
	"net/netip"

	"github.com/oracle/oci-go-sdk/v65/core"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const icmpv6Protocol = "58"

// ruleHolder is a security group or security list of a spec.
type ruleHolder interface {
	GetIngress() []*lathev1.OCITrafficRule
	GetEgress() []*lathev1.OCITrafficRule
}

// protocolOf returns a rule's protocol as OCI spells it.
func protocolOf(wanted *lathev1.OCITrafficRule) string {
	return cmp.Or(protocols[wanted.GetProtocol()], wanted.GetProtocol())
}

// checkTraffic validates the rules of a security group or list. groups are those that a rule may name as its peer.
func checkTraffic(bad *fault.Fields, path string, holder ruleHolder, groups listedParts[*lathev1.OCISecurityGroup]) {
	for i, wanted := range holder.GetIngress() {
		checkTrafficRule(bad, fmt.Sprintf("%s.ingress[%d].", path, i), wanted, groups)
	}
	for i, wanted := range holder.GetEgress() {
		checkTrafficRule(bad, fmt.Sprintf("%s.egress[%d].", path, i), wanted, groups)
	}
}

func checkTrafficRule(bad *fault.Fields, prefix string, wanted *lathev1.OCITrafficRule, groups listedParts[*lathev1.OCISecurityGroup]) {
	refuse := func(wrong bool, field, problem string) {
		if wrong {
			bad.Add(prefix+field, "%s", problem)
		}
	}
	_, err := netip.ParsePrefix(wanted.GetPeer())
	isRange := err == nil
	refuse(!isRange && groups == nil, "peer", "must be an IPv4 or IPv6 range")
	refuse(!isRange && groups != nil && groups.named(wanted.GetPeer()).key == "", "peer", "is neither a range nor the name of one of the cluster's security groups")

	protocol := protocolOf(wanted)
	hasPorts := protocol == protocols["TCP"] || protocol == protocols["UDP"]
	isICMP := protocol == protocols["ICMP"] || protocol == icmpv6Protocol
	refuse(wanted.GetPort() != 0 && !hasPorts, "port", "is only for TCP and UDP")
	refuse(wanted.GetEndPort() != 0 && (wanted.GetPort() == 0 || wanted.GetEndPort() < wanted.GetPort()), "end_port", "needs a port that is no higher")
	refuse(wanted.IcmpType != nil && !isICMP, "icmp_type", "is only for ICMP and ICMPv6")
	refuse(wanted.IcmpCode != nil && wanted.IcmpType == nil, "icmp_code", "needs a type")
}

// trafficRules returns the rules of a security group or list. groups has the OCIDs of the cluster's groups, by name.
func trafficRules(holder ruleHolder, groups map[string]string) (rules []rule) {
	add := func(egress bool, wanted *lathev1.OCITrafficRule) {
		r := rule{
			egress: egress, protocol: protocolOf(wanted), peer: cmp.Or(groups[wanted.GetPeer()], wanted.GetPeer()),
			port: int(wanted.GetPort()), endPort: int(wanted.GetEndPort()), stateless: wanted.GetStateless(),
		}
		if wanted.IcmpType != nil {
			r.icmp = &core.IcmpOptions{Type: new(int(wanted.GetIcmpType()))}
			if wanted.IcmpCode != nil {
				r.icmp.Code = new(int(wanted.GetIcmpCode()))
			}
		}
		rules = append(rules, r)
	}
	for _, wanted := range holder.GetIngress() {
		add(false, wanted)
	}
	for _, wanted := range holder.GetEgress() {
		add(true, wanted)
	}
	return rules
}

// securityListRules returns the rules of a security list, which may be nil. OCI requires both slices, even if empty.
func securityListRules(wanted *lathev1.OCISecurityList) ([]core.IngressSecurityRule, []core.EgressSecurityRule) {
	ingress := []core.IngressSecurityRule{}
	egress := []core.EgressSecurityRule{}
	for _, r := range trafficRules(wanted, nil) {
		d := r.details()
		if r.egress {
			egress = append(egress, core.EgressSecurityRule{
				Destination: d.Destination, Protocol: d.Protocol, IsStateless: d.IsStateless,
				TcpOptions: d.TcpOptions, UdpOptions: d.UdpOptions, IcmpOptions: d.IcmpOptions,
			})
			continue
		}
		ingress = append(ingress, core.IngressSecurityRule{
			Source: d.Source, Protocol: d.Protocol, IsStateless: d.IsStateless,
			TcpOptions: d.TcpOptions, UdpOptions: d.UdpOptions, IcmpOptions: d.IcmpOptions,
		})
	}
	return ingress, egress
}
