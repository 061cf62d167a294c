package convert

// kubevirtSite is the management cluster itself, unless a Secret has another's kubeconfig.
func (j *job) kubevirtSite(ref field) site {
	ref.skip("apiVersion", "kind", "uid", "resourceVersion")
	name := ref.at("name").text()
	if name == "" {
		return newSite("kubevirt")
	}
	s := newSite(name)
	if namespace := ref.at("namespace").text(); namespace == "" || namespace == j.source.namespace {
		s.secret = name
	}
	s.credentials.setText("kubeconfig", "KUBECONFIG_FILE")
	s.credentials.setText("namespace", "NAMESPACE_OF_THE_VMS")
	return s
}

// kubevirtScope states the old default in the management cluster: the object's own namespace.
func (j *job) kubevirtScope(given, ref field) {
	if !ref.has() {
		given = given.or(j.source.root.at("metadata.namespace"))
	}
	if !given.has() && !ref.has() {
		j.source.note("with no namespace, VMs go where the site says; tenantNamespace: true keeps them beside their objects")
	}
	j.setScope(given)
}

func kubevirtCluster(j *job) {
	ref, service, host := j.old.at("infraClusterSecretRef"), j.old.at("controlPlaneServiceTemplate"), j.old.at("controlPlaneEndpoint.host")
	j.setSite(j.kubevirtSite(ref))
	j.kubevirtScope(service.at("metadata.namespace"), ref)
	// The old provider ignores the name, and writes the keys' fields itself.
	service.skip("metadata.name")
	if keys := j.old.at("sshKeys"); keys.at("dataSecretName").peek() == j.source.name+"-ssh-keys" {
		keys.skip()
	} else if keys.has() {
		keys.lose("Lathe adds no login that can sudo; put your key in the bootstrap config's users")
	}
	switch {
	case !host.has():
		j.old.skip("controlPlaneEndpoint")
	case j.source.exists():
		j.copyEndpoint()
		service.note("the endpoint stays that of the old Service, which must be kept")
		return
	case !service.has() || service.at("spec.type").peek() == "NodePort":
		j.copyEndpoint()
		service.lose("Lathe makes no Service for this endpoint; make one that selects cluster.x-k8s.io/role=control-plane")
		return
	default:
		j.spec.copyAll(j.old, "controlPlaneEndpoint.host>kubevirt.service.host", "controlPlaneEndpoint.port")
	}
	j.spec.copyAll(service, "spec.type>kubevirt.service.type", "metadata.labels>kubevirt.service.labels", "metadata.annotations>kubevirt.service.annotations")
}

func kubevirtMachine(j *job) {
	own, vm := j.old.at("infraClusterSecretRef"), j.old.at("virtualMachineTemplate")
	ref := own.or(j.cluster.spec().at("infraClusterSecretRef"))
	if own.has() || j.Live {
		j.setSite(j.kubevirtSite(ref))
	}
	j.kubevirtScope(vm.at("metadata.namespace"), ref)
	j.spec.setText("build", "WithData")
	if j.old.at("virtualMachineBootstrapCheck.checkStrategy").choose(map[string]string{"": "ssh", "ssh": "ssh", "none": ""}) != "" {
		// The old check has no deadline, and this is the longest.
		j.spec.set("sshCheck.timeoutSeconds", plain("86400"))
	}
	vm.skip("metadata.name")
	out := j.spec.at("kubevirt.virtualMachineTemplate")
	out.copyAll(vm, "metadata.labels", "metadata.annotations", "spec")
	switch running, strategy := vm.at("spec.running"), vm.at("spec.runStrategy"); {
	case running.has() && !running.isTrue():
		running.lose("a machine always runs once it has its bootstrap data")
		fallthrough
	case running.has():
		out.at("spec").remove("running")
		out.setText("spec.runStrategy", "Always")
	case strategy.peek() == "Manual" || strategy.peek() == "Halted":
		strategy.lose("a machine always runs once it has its bootstrap data")
		out.setText("spec.runStrategy", "Always")
	}
}
