package oci

import (
	"cmp"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// rulesPerCall is OCI's limit.
const rulesPerCall = 25

var protocols = map[string]string{"": "6", "TCP": "6", "UDP": "17", "ICMP": "1", "All": "all"}

// rule is a rule of a network security group. peer is a CIDR or the OCID of another group.
type rule struct {
	egress        bool
	protocol      string
	peer          string
	port, endPort int
	// pathMTU lets in only the ICMP message without which large packets are lost.
	pathMTU bool
	// icmp narrows an ICMP rule to one type of message, or one code.
	icmp      *core.IcmpOptions
	stateless bool
}

// The default range of Kubernetes's node ports, and the port on which load balancers check kube-proxy's health.
const (
	firstNodePort   = 30000
	lastNodePort    = 32767
	proxyHealthPort = 10256
)

var pathMTURule = rule{protocol: protocols["ICMP"], peer: anywhere, pathMTU: true}

// rules returns the rules for a role's security group. groups maps each role to its group's OCID.
func (l layout) rules(role string, groups map[string]string, natAddress string) []rule {
	switch role {
	case endpointRole:
		return l.endpointRules(groups, natAddress)
	case serviceRole:
		return l.serviceRules(groups)
	default:
		return l.machineRules(role, groups)
	}
}

func (l layout) endpointRules(groups map[string]string, natAddress string) (rules []rule) {
	if !l.firstLayout {
		rules = append(rules, pathMTURule)
	}
	sources := []string{anywhere}
	if given := l.spec.GetOci().GetApiSources(); len(given) > 0 {
		// The machines come to a public endpoint through the NAT gateway.
		sources = slices.Concat(given, []string{l.network.String(), natAddress + "/32"})
	}
	for _, source := range sources {
		rules = append(rules, rule{protocol: protocols["TCP"], peer: source, port: int(backend.PortOf(l.spec))})
	}
	return append(rules, rule{egress: true, protocol: protocols["TCP"], peer: groups[controlPlaneRole], port: backend.APIPort})
}

func (l layout) serviceRules(groups map[string]string) []rule {
	rules := l.specRules(serviceRuleRole)
	if len(rules) == 0 {
		rules = []rule{{protocol: protocols["TCP"], peer: anywhere, port: 80}, {protocol: protocols["TCP"], peer: anywhere, port: 443}}
	}
	return slices.Concat(rules, []rule{pathMTURule}, nodePortsWith(rule{egress: true, peer: groups[workerRole]}))
}

func (l layout) machineRules(role string, groups map[string]string) []rule {
	rules := []rule{
		{protocol: protocols["All"], peer: groups[controlPlaneRole]},
		{protocol: protocols["All"], peer: groups[workerRole]},
		pathMTURule,
		{egress: true, protocol: protocols["All"], peer: anywhere},
	}
	if role == controlPlaneRole {
		if groups[endpointRole] != "" {
			rules = append(rules, rule{protocol: protocols["TCP"], peer: groups[endpointRole], port: backend.APIPort})
		}
		return append(rules, l.specRules("", "ControlPlane")...)
	}
	// The peer is the subnet, because a Service's load balancer is in the security group only if the Service asks.
	if l.services.wanted() {
		rules = append(rules, nodePortsWith(rule{peer: l.services.cidr.String()})...)
	}
	return append(rules, l.specRules("", "Worker")...)
}

// specRules returns the spec's rules that have one of the roles, as a spec spells them.
func (l layout) specRules(roles ...string) (rules []rule) {
	for _, added := range l.spec.GetOci().GetRules() {
		if slices.Contains(roles, added.GetRole()) {
			rules = append(rules, rule{protocol: protocols[added.GetProtocol()], peer: added.GetSource(), port: int(added.GetPort()), endPort: int(added.GetEndPort())})
		}
	}
	return rules
}

// nodePortsWith returns the rules for the traffic from a Service's load balancer to a node, with the direction and peer
// of like.
func nodePortsWith(like rule) []rule {
	return []rule{
		{egress: like.egress, peer: like.peer, protocol: protocols["TCP"], port: firstNodePort, endPort: lastNodePort},
		{egress: like.egress, peer: like.peer, protocol: protocols["UDP"], port: firstNodePort, endPort: lastNodePort},
		{egress: like.egress, peer: like.peer, protocol: protocols["TCP"], port: proxyHealthPort},
	}
}

func (r rule) details() core.AddSecurityRuleDetails {
	details := core.AddSecurityRuleDetails{Protocol: &r.protocol, Description: new(r.description()), IcmpOptions: r.icmp, IsStateless: optional(r.stateless)}
	kind := "CIDR_BLOCK"
	if strings.HasPrefix(r.peer, "ocid1.") {
		kind = "NETWORK_SECURITY_GROUP"
	}
	if r.egress {
		details.Direction = core.AddSecurityRuleDetailsDirectionEgress
		details.Destination = &r.peer
		details.DestinationType = core.AddSecurityRuleDetailsDestinationTypeEnum(kind)
	} else {
		details.Direction = core.AddSecurityRuleDetailsDirectionIngress
		details.Source = &r.peer
		details.SourceType = core.AddSecurityRuleDetailsSourceTypeEnum(kind)
	}
	switch ports := (&core.PortRange{Min: &r.port, Max: new(cmp.Or(r.endPort, r.port))}); {
	case r.pathMTU:
		details.IcmpOptions = &core.IcmpOptions{Type: new(3), Code: new(4)}
	case r.port == 0:
	case r.protocol == protocols["UDP"]:
		details.UdpOptions = &core.UdpOptions{DestinationPortRange: ports}
	default:
		details.TcpOptions = &core.TcpOptions{DestinationPortRange: ports}
	}
	return details
}

// keepRules makes Lathe's rules in a security group match wanted, and leaves other rules alone. It adds before it
// removes. Adding takes no retry token, so two workers may both add a rule; the next call removes the newer copy.
func (b *clusterBuilder) keepRules(group, role string, wanted []rule) {
	if b.err != nil {
		return
	}
	var present []core.SecurityRule
	present, b.err = list[core.SecurityRule](b.ctx, b.client, b.network.ListNetworkSecurityGroupSecurityRules,
		core.ListNetworkSecurityGroupSecurityRulesRequest{NetworkSecurityGroupId: &group})
	slices.SortFunc(present, func(a, b core.SecurityRule) int {
		return cmp.Or(value(a.TimeCreated).Compare(value(b.TimeCreated).Time), strings.Compare(value(a.Id), value(b.Id)))
	})
	var missing []core.AddSecurityRuleDetails
	kept := map[string]*string{}
	for _, r := range wanted {
		if _, repeated := kept[r.description()]; repeated {
			continue
		}
		if i := slices.IndexFunc(present, func(old core.SecurityRule) bool { return value(old.Description) == r.description() }); i >= 0 {
			kept[r.description()] = present[i].Id
		} else {
			kept[r.description()] = nil
			missing = append(missing, r.details())
		}
	}
	var extra []string
	for _, old := range present {
		if isOurs(old.Description) && value(kept[value(old.Description)]) != value(old.Id) {
			extra = append(extra, value(old.Id))
		}
	}
	if b.req.ReadOnly {
		if len(missing)+len(extra) > 0 {
			b.await(backend.ReasonBuildingNetwork, "the rules of %s are not in step with the spec; call Ensure", *b.title(securityGroups, role))
		}
		return
	}
	for batch := range slices.Chunk(missing, rulesPerCall) {
		if b.err == nil {
			b.err = errorOf(call(b.ctx, b.client, b.network.AddNetworkSecurityGroupSecurityRules, core.AddNetworkSecurityGroupSecurityRulesRequest{
				NetworkSecurityGroupId: &group, AddNetworkSecurityGroupSecurityRulesDetails: core.AddNetworkSecurityGroupSecurityRulesDetails{SecurityRules: batch},
			}))
		}
	}
	for batch := range slices.Chunk(extra, rulesPerCall) {
		if b.err == nil {
			b.err = errorOf(call(b.ctx, b.client, b.network.RemoveNetworkSecurityGroupSecurityRules, core.RemoveNetworkSecurityGroupSecurityRulesRequest{
				NetworkSecurityGroupId: &group, RemoveNetworkSecurityGroupSecurityRulesDetails: core.RemoveNetworkSecurityGroupSecurityRulesDetails{SecurityRuleIds: batch},
			}))
		}
		// Another worker may have removed one first, which the next list shows.
		if refusalIn(b.err).code == "InvalidParameter" {
			b.await(backend.ReasonBuildingNetwork, "removing rules from %s: %v", *b.title(securityGroups, role), b.err)
			b.err = nil
		}
	}
}
