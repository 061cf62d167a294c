package convert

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

func ociCluster(c *conversion) {
	c.setSite(c.ociSite())
	c.setScope(c.old.at("compartmentId"))
	c.copyEndpoint()
	// The old provider writes these itself.
	c.old.markRead("ociResourceIdentifier", "availabilityDomains")
	out := c.spec.at("oci")
	n := networkOf(c.source)
	makesBalancer := c.convertBalancer(out, n)
	switch {
	case n.exists():
		useNetwork(out, n, makesBalancer)
	case n.isPlain():
		usePlainLayout(out, n, makesBalancer)
	default:
		listNetwork(out, n)
	}
	c.old.markRead("freeformTags", "definedTags")
	if makesBalancer || !n.exists() || out.get("securityGroups").hasValue() {
		setFreeformTags(out, c.old)
		setDefinedTags(out, c.old)
	}
	if c.source.exists() && n.exists() {
		c.source.addNote(
			"Lathe uses its network and load balancer as they are, and deleting the OCICluster deletes those that it made",
		)
	}
}

// convertBalancer writes the cluster's load balancer, if it has one, and reports whether Lathe is to make it.
func (c *conversion) convertBalancer(out tree, n ociNetwork) (isMade bool) {
	id := n.balancer.at("loadBalancerId")
	host := c.old.at("controlPlaneEndpoint.host")
	switch {
	case id.hasValue():
		n.balancer.markRead()
		out.copy("loadBalancer.id", id)
		out.setText("loadBalancer.backendSet", oldBackendSet)
		c.checkMemberPort()
	case c.hostedBy() != "":
		n.balancer.markRead()
	case c.skipsBalancer():
		n.balancer.markRead()
		if !host.hasValue() {
			c.spec.set("waitForEndpoint", plainScalar("true"))
		}
	case host.hasValue():
		host.addNote("Lathe keeps this host and makes no load balancer, where the old provider made one and put its address here")
	default:
		c.makeBalancer(out.at("loadBalancer"), n.balancer)
		return true
	}
	return false
}
