package convert

import "slices"

// kubevirtSite returns the site for an infraClusterSecretRef. Without one, the VMs run in the management cluster itself.
func (c *conversion) kubevirtSite(ref field) site {
	ref.markRead("apiVersion", "kind", "uid", "resourceVersion")
	name := ref.at("name").text()
	if name == "" {
		return newSite("kubevirt")
	}
	s := newSite(name)
	if namespace := ref.at("namespace").text(); namespace == "" || namespace == c.source.namespace {
		s.secret = name
	}
	s.credentials.setText("kubeconfig", "KUBECONFIG_FILE")
	s.credentials.setText("namespace", "NAMESPACE_OF_THE_VMS")
	return s
}

// kubevirtScope sets the namespace of the VMs. In the management cluster the old provider defaults to the object's own
// namespace and Lathe does not, so that default is written out.
func (c *conversion) kubevirtScope(given, ref field) {
	if given.hasValue() || ref.hasValue() {
		c.setScope(given)
		return
	}
	namespace := c.source.root.at("metadata.namespace")
	isClass := func(user *object) bool { return user.kind == "ClusterClass" }
	switch {
	case !namespace.hasValue():
		c.source.addNote("with no namespace, VMs go where the site says; tenantNamespace: true keeps them beside their objects")
	case slices.ContainsFunc(c.users[c.original(c.source)], isClass):
		c.source.addNote("its scope is the template's namespace, where the old provider took each Cluster's; " +
			"for Clusters in other namespaces, remove scope and give the site tenantNamespace: true")
	case c.cluster == nil:
		c.source.addNote("its scope is its own namespace, since its KubevirtCluster is not in the input; " +
			"remove scope if that has an infraClusterSecretRef")
	}
	c.setScope(namespace)
}

func kubevirtCluster(c *conversion) {
	ref := c.old.at("infraClusterSecretRef")
	service := c.old.at("controlPlaneServiceTemplate")
	c.setSite(c.kubevirtSite(ref))
	// The old provider fills in sshKeys itself, which is no loss unless a user changed it.
	if keys := c.old.at("sshKeys"); keys.at("dataSecretName").peek() == c.source.name+"-ssh-keys" {
		keys.markRead()
	} else if keys.hasValue() {
		keys.reportLoss("Lathe adds no login that can sudo; put your key in the bootstrap config's users")
	}
	// The old provider makes no Service for a cluster that it does not manage, and one for a hosted control plane would
	// select no machine.
	if c.source.managedBy().present() || c.hostedBy() != "" {
		service.markRead()
		c.kubevirtScope(field{}, ref)
		c.copyEndpoint()
		return
	}
	c.kubevirtScope(service.at("metadata.namespace"), ref)
	c.kubevirtService(service)
}

// kubevirtService converts the endpoint, and the Service that the old provider makes whether or not the endpoint is given.
func (c *conversion) kubevirtService(service field) {
	// The old provider ignores the Service's name.
	service.markRead("metadata.name")
	own := c.old.at("controlPlaneEndpoint")
	inClusters := c.endpointsInClusters()
	endpoint := own
	if c.source.kind == "KubevirtCluster" && !c.source.exists() && len(inClusters) > 0 {
		// Cluster API prefers the Cluster's.
		endpoint = inClusters[0]
		own.markRead()
	}
	switch {
	case !endpoint.at("host").hasValue():
		own.markRead()
	case c.source.exists():
		c.copyEndpoint()
		service.addNote("the endpoint stays that of the old Service, which must be kept")
		return
	case !service.hasValue() && endpoint.node != own.node:
		endpoint.addNote("Lathe makes no Service for a Cluster that has an endpoint, where the old provider made one")
		return
	case !service.hasValue() || service.at("spec.type").peek() == "NodePort":
		c.copyEndpoint()
		service.reportLoss("Lathe makes no Service for this endpoint; make one that selects cluster.x-k8s.io/role=control-plane")
		return
	default:
		c.spec.copyAll(endpoint, "host>kubevirt.service.host", "port>controlPlaneEndpoint.port")
		if port := endpoint.at("port"); port.hasValue() && port.peek() != "6443" {
			port.addNote("Lathe's Service listens on this port, and the old provider's always on 6443")
		}
	}
	c.spec.copyAll(
		service,
		"spec.type>kubevirt.service.type",
		"metadata.labels>kubevirt.service.labels",
		"metadata.annotations>kubevirt.service.annotations",
	)
	// Lathe takes an endpoint in the Cluster for the user's own, and then makes no Service.
	for _, given := range inClusters {
		if given.node != endpoint.node {
			given.reportLoss("Lathe makes no Service for a Cluster that has an endpoint; give the host as the LatheCluster's kubevirt.service.host")
			continue
		}
		tree{node: given.object.root.at("spec").node}.remove("controlPlaneEndpoint")
		given.object.needsEncoding = true
		given.addNote("has moved to the LatheCluster, so that Lathe makes the Service behind it")
	}
}

// endpointsInClusters returns the endpoints that the user has written in the Clusters of an old cluster or cluster template.
func (c *conversion) endpointsInClusters() (endpoints []field) {
	for _, user := range c.users[c.original(c.source)] {
		clusters := []*object{user}
		if user.kind == "ClusterClass" {
			clusters = c.byClass[user]
		}
		for _, cluster := range clusters {
			endpoint := c.own(cluster).root.at("spec.controlPlaneEndpoint")
			if cluster.kind == "Cluster" && !cluster.exists() && endpoint.at("host").hasValue() {
				endpoints = append(endpoints, endpoint)
			}
		}
	}
	return endpoints
}

func kubevirtMachine(c *conversion) {
	own := c.old.at("infraClusterSecretRef")
	vm := c.old.at("virtualMachineTemplate")
	ref := own.or(c.cluster.spec().at("infraClusterSecretRef"))
	if own.hasValue() || c.Live {
		c.setSite(c.kubevirtSite(ref))
	}
	c.kubevirtScope(vm.at("metadata.namespace"), ref)
	c.spec.setText("build", "WithData")
	c.kubevirtCheck()
	c.noteVMDifferences(vm)
	vm.markRead("metadata.name")
	out := c.spec.at("kubevirt.virtualMachineTemplate")
	out.copyAll(vm, "metadata.labels", "metadata.annotations", "spec")
	running := vm.at("spec.running")
	strategy := vm.at("spec.runStrategy")
	switch {
	case running.hasValue() && !running.isTrue():
		running.reportLoss("a machine always runs once it has its bootstrap data")
		fallthrough
	case running.hasValue():
		out.at("spec").remove("running")
		out.setText("spec.runStrategy", "Always")
	case strategy.peek() == "Manual" || strategy.peek() == "Halted":
		strategy.reportLoss("a machine always runs once it has its bootstrap data")
		out.setText("spec.runStrategy", "Always")
	}
}
