package convert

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
	if !ref.hasValue() {
		given = given.or(c.source.root.at("metadata.namespace"))
	}
	if !given.hasValue() && !ref.hasValue() {
		c.source.addNote("with no namespace, VMs go where the site says; tenantNamespace: true keeps them beside their objects")
	}
	c.setScope(given)
}

func kubevirtCluster(c *conversion) {
	ref := c.old.at("infraClusterSecretRef")
	service := c.old.at("controlPlaneServiceTemplate")
	host := c.old.at("controlPlaneEndpoint.host")
	c.setSite(c.kubevirtSite(ref))
	c.kubevirtScope(service.at("metadata.namespace"), ref)
	// The old provider ignores the Service's name. It also fills in sshKeys itself, which is no loss unless a user changed it.
	service.markRead("metadata.name")
	if keys := c.old.at("sshKeys"); keys.at("dataSecretName").peek() == c.source.name+"-ssh-keys" {
		keys.markRead()
	} else if keys.hasValue() {
		keys.reportLoss("Lathe adds no login that can sudo; put your key in the bootstrap config's users")
	}
	switch {
	case !host.hasValue():
		c.old.markRead("controlPlaneEndpoint")
	case c.source.exists():
		c.copyEndpoint()
		service.addNote("the endpoint stays that of the old Service, which must be kept")
		return
	case !service.hasValue() || service.at("spec.type").peek() == "NodePort":
		c.copyEndpoint()
		service.reportLoss("Lathe makes no Service for this endpoint; make one that selects cluster.x-k8s.io/role=control-plane")
		return
	default:
		c.spec.copyAll(c.old, "controlPlaneEndpoint.host>kubevirt.service.host", "controlPlaneEndpoint.port")
	}
	c.spec.copyAll(
		service,
		"spec.type>kubevirt.service.type",
		"metadata.labels>kubevirt.service.labels",
		"metadata.annotations>kubevirt.service.annotations",
	)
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
	check := c.old.at("virtualMachineBootstrapCheck.checkStrategy")
	checkStrategy := check.translate(map[string]string{"": "ssh", "ssh": "ssh", "none": ""})
	if checkStrategy == "ssh" {
		// The old provider's check never times out, so it gets the longest timeout that Lathe allows.
		c.spec.set("sshCheck.timeoutSeconds", plainScalar("86400"))
	}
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
