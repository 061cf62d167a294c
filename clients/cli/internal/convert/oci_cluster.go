package convert

import "strconv"

// oldBackendSet is the load balancer's backend set to which the old provider adds control-plane machines.
const oldBackendSet = "apiserver-lb-backendset"

func (c *conversion) ociSite() site {
	cluster := c.cluster.spec()
	s := newSite("oci")
	s.block.copy("compartmentId", cluster.at("compartmentId").or(c.old.at("compartmentId")))
	s.block.copyAll(cluster, "region")
	ref := cluster.at("identityRef")
	ref.markRead("apiVersion", "kind", "namespace")
	identity := c.helper("OCIClusterIdentity", ref.at("namespace").peek(), ref.at("name").peek())
	if ref.hasValue() {
		s.name = ref.at("name").text()
	}
	auth := ""
	if identity.hasValue() {
		auth = identity.at("type").translate(map[string]string{
			"UserPrincipal":     "",
			"InstancePrincipal": "InstancePrincipal",
			"Workload":          "WorkloadIdentity",
		})
	}
	secret := identity.at("principalSecret")
	secret.markRead("name", "namespace")
	hasLocalSecret := secret.hasValue() && sameNamespace(secret.at("namespace").peek(), c.source.namespace)
	if auth == "" && hasLocalSecret && c.Site == "" {
		// Lathe lets only a Secret's own namespace use it, so allowedNamespaces is not needed.
		identity.markRead("allowedNamespaces")
		s.secret = secret.at("name").peek()
		return s
	}
	if !s.block.get("compartmentId").hasValue() {
		s.credentials.setText("compartmentId", "COMPARTMENT_ID")
	}
	s.tenants = tenantsOf(identity.at("allowedNamespaces"))
	s.credentials.setText("auth", auth)
	if auth == "" {
		s.credentials.setText("configFile", "OCI_CONFIG_FILE")
	} else if !s.block.get("region").hasValue() {
		s.credentials.setText("region", "REGION")
	}
	return s
}

// ociNetwork holds the parts of an OCICluster's networkSpec.
type ociNetwork struct{ spec, vcn, balancer field }

func networkOf(cluster *object) ociNetwork {
	spec := cluster.spec().at("networkSpec")
	return ociNetwork{spec: spec, vcn: spec.at("vcn"), balancer: spec.at("apiServerLoadBalancer")}
}

func (n ociNetwork) groups() []field {
	return append(n.vcn.at("networkSecurityGroup.list").items(), n.vcn.at("networkSecurityGroups").items()...)
}

// filter returns the items whose field key has the given value.
func filter(all []field, key, value string) (found []field) {
	for _, one := range all {
		if one.at(key).peek() == value {
			found = append(found, one)
		}
	}
	return found
}

// subnet returns the first subnet with a role, which is the one that the old provider uses.
func (n ociNetwork) subnet(role string) field {
	for _, first := range filter(n.vcn.at("subnets").items(), "role", role) {
		return first
	}
	return field{}
}

func (n ociNetwork) exists() bool { return n.subnet("control-plane").at("id").hasValue() }

// writePlacement writes a role's subnet and security groups.
func (n ociNetwork) writePlacement(out tree, role string) {
	out.copy("subnet", n.subnet(role).at("id"))
	for _, group := range filter(n.groups(), "role", role) {
		if group.at("id").hasValue() {
			out.add("networkSecurityGroups", text(group.at("id").text()))
		}
	}
}

func ociCluster(c *conversion) {
	c.setSite(c.ociSite())
	c.setScope(c.old.at("compartmentId"))
	c.copyEndpoint()
	// The old provider writes these itself.
	c.old.markRead("ociResourceIdentifier", "availabilityDomains")
	out := c.spec.at("oci")
	n := networkOf(c.source)
	makesBalancer := !n.balancer.at("loadBalancerId").hasValue() && !c.old.at("controlPlaneEndpoint.host").hasValue() && c.hostedBy() == ""
	c.old.markRead("freeformTags", "definedTags")
	if makesBalancer || !n.exists() {
		setTags(out, c.old)
	}
	if n.exists() {
		useNetwork(out, n, makesBalancer)
	} else {
		makeNetwork(out, n)
		compareServiceDefaults(out, n, makesBalancer)
	}
	if makesBalancer {
		balancerType := n.balancer.at("loadBalancerType")
		out.setText("loadBalancer.type", balancerType.translate(map[string]string{"": "Network", "nlb": "Network", "lb": "Classic"}))
	} else if id := n.balancer.at("loadBalancerId"); id.hasValue() {
		n.balancer.markRead()
		out.copy("loadBalancer.id", id)
		out.setText("loadBalancer.backendSet", oldBackendSet)
	}
	if c.source.exists() && n.exists() {
		c.source.addNote(
			"Lathe uses its network and load balancer as they are, and deleting the OCICluster deletes those that it made",
		)
	}
}

// useNetwork points the cluster at the subnets and security groups of an existing network. Their other settings are not
// lost, since Lathe leaves that network as it is.
func useNetwork(out tree, n ociNetwork, makesBalancer bool) {
	if makesBalancer {
		n.writePlacement(out.at("subnets.endpoint"), "control-plane-endpoint")
	}
	n.writePlacement(out.at("subnets.controlPlane"), "control-plane")
	if n.subnet("worker").at("id").hasValue() {
		n.writePlacement(out.at("subnets.workers"), "worker")
	}
	unmanaged := n.spec.at("skipNetworkManagement").isTrue()
	groups := n.vcn.at("networkSecurityGroup")
	noGroups := groups.at("skip").isTrue()
	for _, part := range append(n.vcn.at("subnets").items(), n.groups()...) {
		if !part.at("id").hasValue() && !unmanaged {
			part.reportLoss("Lathe makes nothing in a network of yours; make this, and give its id")
		}
	}
	if len(n.groups()) == 0 && !unmanaged && !noGroups {
		groups.reportLoss("Lathe makes no security groups in a network of yours; make them, and name them under oci.subnets")
	}
	n.vcn.markRead()
}

// makeNetwork converts the settings of a network that Lathe will create, with its own names and layout.
func makeNetwork(out tree, n ociNetwork) {
	out.copyAll(n.vcn, "cidr")
	if ranges := n.vcn.at("cidrs").items(); len(ranges) > 0 {
		out.copy("cidr", ranges[0])
	}
	for _, subnet := range n.vcn.at("subnets").items() {
		subnet.markRead("name")
		role := subnet.at("role").text()
		kind := subnet.at("type")
		switch {
		case role == "control-plane-endpoint" && kind.text() == "private":
			out.set("loadBalancer.private", plainScalar("true"))
		case role == "control-plane" || role == "worker":
			if kind.text() == "public" {
				kind.reportLoss(
					"the machines' subnets in Lathe's network are private; for public ones, bring your own under oci.subnets",
				)
			}
		case role == "service-lb":
			// The old provider's subnets are public unless they say otherwise.
			out.set("serviceSubnet.private", plainScalar(strconv.FormatBool(kind.text() == "private")))
		case role != "control-plane-endpoint":
			subnet.reportLoss("Lathe's network has no subnet for the role %s", role)
		}
	}
	for _, group := range n.groups() {
		group.markRead("name")
		role := map[string]string{"control-plane": "ControlPlane", "worker": "Worker", "service-lb": "Service"}[group.at("role").text()]
		for _, rule := range group.at("ingressRules").items() {
			rule = rule.at("ingressRule")
			forEndpoint := group.at("role").peek() == "control-plane-endpoint"
			forAPIServer := rule.at("tcpOptions.destinationPortRange.min").peek() == "6443"
			if role != "" {
				addRule(out, role, rule)
			} else if forEndpoint && forAPIServer {
				out.addOnce("apiSources", rule.at("source").peek())
				rule.markRead()
			}
		}
	}
}

// compareServiceDefaults deals with the defaults for the load balancers of Services, where Lathe's differ from the old
// provider's. It follows makeNetwork.
func compareServiceDefaults(out tree, n ociNetwork, makesBalancer bool) {
	// The old provider adds a public subnet if none is listed. Lathe's is public only beside a public load balancer.
	privateByDefault := !makesBalancer || out.get("loadBalancer.private").hasValue()
	if privateByDefault && !n.subnet("service-lb").hasValue() {
		out.set("serviceSubnet.private", plainScalar("false"))
	}
	if len(filter(out.get("rules").items(), "role", "Service")) > 0 {
		return
	}
	for _, group := range filter(n.groups(), "role", "service-lb") {
		group.at("role").addNote(
			"no ingress rule of this group is converted, so Lathe's admits TCP ports 80 and 443 from anywhere; " +
				"to narrow that, add oci.rules with the role Service",
		)
	}
}

func addRule(out tree, role string, rule field) {
	protocol := map[string]string{"6": "TCP", "17": "UDP", "1": "ICMP", "all": "All"}[rule.at("protocol").peek()]
	sourceType := rule.at("sourceType").peek()
	fromRange := sourceType == "" || sourceType == "CIDR_BLOCK"
	if protocol == "" || !fromRange || rule.at("isStateless").isTrue() {
		rule.reportLoss("Lathe's rules are stateful, from an IPv4 range, for TCP, UDP or ICMP")
		return
	}
	rule.markRead("protocol", "sourceType", "description")
	made := out.addTree("rules")
	made.setText("role", role)
	made.setText("protocol", protocol)
	made.copyAll(rule, "source")
	made.copyAll(rule.at("tcpOptions").or(rule.at("udpOptions")).at("destinationPortRange"), "min>port", "max>endPort")
}
