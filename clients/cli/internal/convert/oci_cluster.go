package convert

// oldBackendSet is where the old provider puts control-plane machines.
const oldBackendSet = "apiserver-lb-backendset"

func (j *job) ociSite() site {
	cluster, s := j.cluster.spec(), newSite("oci")
	s.block.copy("compartmentId", cluster.at("compartmentId").or(j.old.at("compartmentId")))
	s.block.copyAll(cluster, "region")
	ref := cluster.at("identityRef")
	ref.skip("apiVersion", "kind", "namespace")
	identity := j.helper("OCIClusterIdentity", ref.at("namespace").peek(), ref.at("name").peek())
	if ref.has() {
		s.name = ref.at("name").text()
	}
	auth := ""
	if identity.has() {
		auth = identity.at("type").choose(map[string]string{"UserPrincipal": "", "InstancePrincipal": "InstancePrincipal", "Workload": "WorkloadIdentity"})
	}
	secret := identity.at("principalSecret")
	if secret.skip("name", "namespace"); auth == "" && secret.has() && j.Site == "" && sameNamespace(secret.at("namespace").peek(), j.source.namespace) {
		// A Secret serves only its own namespace.
		identity.skip("allowedNamespaces")
		s.secret = secret.at("name").peek()
		return s
	}
	if !s.block.get("compartmentId").has() {
		s.credentials.setText("compartmentId", "COMPARTMENT_ID")
	}
	s.tenants = tenantsOf(identity.at("allowedNamespaces"))
	if s.credentials.setText("auth", auth); auth == "" {
		s.credentials.setText("configFile", "OCI_CONFIG_FILE")
	} else if !s.block.get("region").has() {
		s.credentials.setText("region", "REGION")
	}
	return s
}

// ociNetwork is what an old cluster says of its network.
type ociNetwork struct{ spec, vcn, balancer field }

func networkOf(cluster *object) ociNetwork {
	spec := cluster.spec().at("networkSpec")
	return ociNetwork{spec, spec.at("vcn"), spec.at("apiServerLoadBalancer")}
}

func (n ociNetwork) groups() []field {
	return append(n.vcn.at("networkSecurityGroup.list").items(), n.vcn.at("networkSecurityGroups").items()...)
}

func where(all []field, key, value string) (found []field) {
	for _, one := range all {
		if one.at(key).peek() == value {
			found = append(found, one)
		}
	}
	return found
}

// subnet is the first that has a role, as in the old provider.
func (n ociNetwork) subnet(role string) field {
	for _, first := range where(n.vcn.at("subnets").items(), "role", role) {
		return first
	}
	return field{}
}

func (n ociNetwork) exists() bool { return n.subnet("control-plane").at("id").has() }

// place writes a role's subnet and security groups.
func (n ociNetwork) place(out tree, role string) {
	out.copy("subnet", n.subnet(role).at("id"))
	for _, group := range where(n.groups(), "role", role) {
		if group.at("id").has() {
			out.add("networkSecurityGroups", text(group.at("id").text()))
		}
	}
}

func ociCluster(j *job) {
	j.setSite(j.ociSite())
	j.setScope(j.old.at("compartmentId"))
	j.copyEndpoint()
	// The old provider writes these itself.
	j.old.skip("ociResourceIdentifier", "availabilityDomains")
	out, n := j.spec.at("oci"), networkOf(j.source)
	if tags := j.old.at("definedTags"); tags.has() {
		tags.lose("only the machines get these, and not the network or load balancer")
	}
	makesBalancer := !n.balancer.at("loadBalancerId").has() && !j.old.at("controlPlaneEndpoint.host").has()
	if j.old.skip("freeformTags"); makesBalancer || !n.exists() {
		out.copyAll(j.old, "freeformTags")
	}
	if n.exists() {
		useNetwork(out, n, makesBalancer)
	} else {
		makeNetwork(out, n)
	}
	if makesBalancer {
		out.setText("loadBalancer.type", n.balancer.at("loadBalancerType").choose(map[string]string{"": "Network", "nlb": "Network", "lb": "Classic"}))
	} else if id := n.balancer.at("loadBalancerId"); id.has() {
		n.balancer.skip()
		out.copy("loadBalancer.id", id)
		out.setText("loadBalancer.backendSet", oldBackendSet)
	}
	if j.source.exists() && n.exists() {
		j.source.note("Lathe uses its network and load balancer as they are, and deleting the OCICluster deletes those that it made")
	}
}

// useNetwork is for a network that exists. What describes its parts stays true of them.
func useNetwork(out tree, n ociNetwork, makesBalancer bool) {
	if makesBalancer {
		n.place(out.at("subnets.endpoint"), "control-plane-endpoint")
	}
	n.place(out.at("subnets.controlPlane"), "control-plane")
	if n.subnet("worker").at("id").has() {
		n.place(out.at("subnets.workers"), "worker")
	}
	unmanaged, groups := n.spec.at("skipNetworkManagement").isTrue(), n.vcn.at("networkSecurityGroup")
	noGroups := groups.at("skip").isTrue()
	for _, part := range append(n.vcn.at("subnets").items(), n.groups()...) {
		if !part.at("id").has() && !unmanaged {
			part.lose("Lathe makes nothing in a network of yours; make this, and give its id")
		}
	}
	if len(n.groups()) == 0 && !unmanaged && !noGroups {
		groups.lose("Lathe makes no security groups in a network of yours; make them, and name them under oci.subnets")
	}
	n.vcn.skip()
}

// makeNetwork is for one that Lathe makes, which has its own names and layout.
func makeNetwork(out tree, n ociNetwork) {
	out.copyAll(n.vcn, "cidr")
	if ranges := n.vcn.at("cidrs").items(); len(ranges) > 0 {
		out.copy("cidr", ranges[0])
	}
	n.spec.object.note("Lathe's network has no subnet for Services' load balancers; give the cloud controller the endpoint's")
	for _, subnet := range n.vcn.at("subnets").items() {
		subnet.skip("name")
		switch role, kind := subnet.at("role").text(), subnet.at("type"); {
		case role == "control-plane-endpoint" && kind.text() == "private":
			out.set("loadBalancer.private", plain("true"))
		case role == "control-plane" || role == "worker":
			if kind.text() == "public" {
				kind.lose("the machines' subnets in Lathe's network are private; for public ones, bring your own under oci.subnets")
			}
		case role == "service-lb":
			kind.skip()
		case role != "control-plane-endpoint":
			subnet.lose("Lathe's network has no subnet for the role %s", role)
		}
	}
	for _, group := range n.groups() {
		group.skip("name")
		role := map[string]string{"control-plane": "ControlPlane", "worker": "Worker"}[group.at("role").text()]
		for _, rule := range group.at("ingressRules").items() {
			if rule = rule.at("ingressRule"); role != "" {
				addRule(out, role, rule)
			} else if group.at("role").peek() == "control-plane-endpoint" && rule.at("tcpOptions.destinationPortRange.min").peek() == "6443" {
				out.addOnce("apiSources", rule.at("source").peek())
				rule.skip()
			}
		}
	}
}

func addRule(out tree, role string, rule field) {
	protocol := map[string]string{"6": "TCP", "17": "UDP", "1": "ICMP", "all": "All"}[rule.at("protocol").peek()]
	if kind := rule.at("sourceType").peek(); protocol == "" || kind != "" && kind != "CIDR_BLOCK" || rule.at("isStateless").isTrue() {
		rule.lose("Lathe's rules are stateful, from an IPv4 range, for TCP, UDP or ICMP")
		return
	}
	rule.skip("protocol", "sourceType", "description")
	made := out.addTree("rules")
	made.setText("role", role)
	made.setText("protocol", protocol)
	made.copyAll(rule, "source")
	made.copyAll(rule.at("tcpOptions").or(rule.at("udpOptions")).at("destinationPortRange"), "min>port", "max>endPort")
}
