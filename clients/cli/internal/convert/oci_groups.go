package convert

import (
	"cmp"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"
)

const anywhere = "0.0.0.0/0"

// direction has Lathe's name for a list of rules, and the old provider's for the other end of such a rule.
type direction struct{ list, peer string }

var (
	ingress = direction{list: "ingress", peer: "source"}
	egress  = direction{list: "egress", peer: "destination"}

	ociProtocols = map[string]string{"6": "TCP", "17": "UDP", "1": "ICMP", "all": "All"}
)

// trafficRule is a rule of a security group or list. The numbers are text, since a variable can stand for one.
type trafficRule struct {
	peer, protocol     string
	port, endPort      string
	icmpType, icmpCode string
	stateless          string
}

// writeTo adds the rule to a group or list, on one line.
func (r trafficRule) writeTo(holder tree, way direction) {
	out := holder.addTree(way.list)
	out.node.Style = yaml.FlowStyle
	out.setText("peer", r.peer)
	out.setText("protocol", r.protocol)
	set := func(key, value string) {
		if value != "" {
			out.set(key, plainScalar(value))
		}
	}
	set("port", r.port)
	if r.endPort != r.port {
		set("endPort", r.endPort)
	}
	set("icmpType", r.icmpType)
	set("icmpCode", r.icmpCode)
	if r.stateless != "false" {
		set("stateless", r.stateless)
	}
}

// writeGroups lists the security groups that the old provider would have made.
func writeGroups(out tree, n ociNetwork) {
	for _, group := range n.groups() {
		if group.at("id").hasValue() && !n.exists() {
			group.reportLoss("a security group that exists cannot be in a new network")
		} else if group.at("id").hasValue() || !n.makesGroups() {
			group.markRead()
		}
	}
	wanted := slices.DeleteFunc(n.allGroups(), func(p networkPart) bool { return p.id() != "" })
	names := map[string]bool{}
	for _, part := range wanted {
		names[part.name] = true
	}
	for _, part := range wanted {
		if ociRoles[part.role] == "" {
			part.listed.reportLoss("Lathe has no security group for the role %s", part.role)
			continue
		}
		group := out.addTree("securityGroups")
		group.setText("name", part.name)
		group.setText("role", ociRoles[part.role])
		if !part.listed.present() {
			writeDefaultRules(group, part.role)
			n.spec.addNote("the security groups that the old provider would add are written out; " +
				"their rules name its default ranges, whatever the subnets' are")
			continue
		}
		part.listed.markRead("name", "role")
		for _, rule := range part.listed.at("ingressRules").items() {
			writeRule(group, ingress, rule.at("ingressRule"), names)
		}
		for _, rule := range part.listed.at("egressRules").items() {
			writeRule(group, egress, rule.at("egressRule"), names)
		}
	}
}

// writeRule converts one rule. It leaves out a rule that it cannot convert whole, since a part of it would let more through.
// groups has the names of the security groups that the rule may have as its peer.
func writeRule(holder tree, way direction, old field, groups map[string]bool) {
	peer := old.at(way.peer).peek()
	peerType := cmp.Or(old.at(way.peer+"Type").peek(), "CIDR_BLOCK")
	protocol := old.at("protocol").peek()
	_, notANumber := strconv.ParseUint(protocol, 10, 8)
	options := old.at("tcpOptions").or(old.at("udpOptions"))
	isKnownGroup := peerType == "NETWORK_SECURITY_GROUP" && groups[peer]
	switch {
	case peerType != "CIDR_BLOCK" && !isKnownGroup:
		old.reportLoss("the other end of a rule must be a range, or a security group that Lathe makes")
	case protocol != "all" && notANumber != nil:
		old.reportLoss("its protocol must be all or a number, and no variable")
	case options.at("sourcePortRange").hasValue():
		old.reportLoss("Lathe's rules have no source ports")
	case hasVariableOptions(old):
		old.reportLoss("a variable in a rule's options can stand only for one number")
	default:
		// Lathe knows its rules by their descriptions, so it keeps none.
		old.markRead(way.peer, way.peer+"Type", "protocol", "description")
		trafficRule{
			peer: peer, protocol: cmp.Or(ociProtocols[protocol], protocol),
			port: options.at("destinationPortRange.min").text(), endPort: options.at("destinationPortRange.max").text(),
			icmpType: old.at("icmpOptions.type").text(), icmpCode: old.at("icmpOptions.code").text(),
			stateless: old.at("isStateless").text(),
		}.writeTo(holder, way)
	}
}

// hasVariableOptions reports whether a variable stands for a whole block that narrows a rule.
func hasVariableOptions(rule field) bool {
	options := rule.at("tcpOptions").or(rule.at("udpOptions"))
	return hasVariable(options.peek()) || hasVariable(options.at("destinationPortRange").peek()) || hasVariable(rule.at("icmpOptions").peek())
}

// writeDefaultRules writes the rules of the group that the old provider's webhook adds for a role.
func writeDefaultRules(group tree, role string) {
	tcp := func(way direction, port, endPort string, peers ...string) {
		for _, peer := range peers {
			trafficRule{peer: peer, protocol: "TCP", port: port, endPort: endPort}.writeTo(group, way)
		}
	}
	controlPlane := oldRanges[oldControlPlane]
	workers := oldRanges[oldWorker]
	trafficRule{peer: oldVCNRange, protocol: "ICMP", icmpType: "3", icmpCode: "4"}.writeTo(group, ingress)
	switch role {
	case oldEndpoint:
		tcp(ingress, "6443", "", anywhere)
		tcp(egress, "6443", "", controlPlane)
		return
	case oldService:
		tcp(ingress, "80", "", anywhere)
		tcp(ingress, "443", "", anywhere)
		tcp(egress, "30000", "32767", workers)
		return
	case oldControlPlane:
		tcp(ingress, "6443", "", oldRanges[oldEndpoint], controlPlane, workers)
		tcp(ingress, "2379", "2380", controlPlane)
		tcp(ingress, "10250", "", controlPlane)
	case oldWorker:
		tcp(ingress, "10250", "", controlPlane, workers)
		tcp(ingress, "30000", "32767", workers)
	}
	// Both kinds of machine admit SSH, and Calico's BGP and IP-in-IP.
	tcp(ingress, "22", "", anywhere)
	tcp(ingress, "179", "", controlPlane, workers)
	trafficRule{peer: controlPlane, protocol: "4"}.writeTo(group, ingress)
	trafficRule{peer: workers, protocol: "4"}.writeTo(group, ingress)
	trafficRule{peer: anywhere, protocol: "All"}.writeTo(group, egress)
}
