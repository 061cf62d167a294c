package manifestcheck

import (
	"cmp"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// addTopology adds the cluster and the machines of a Cluster that has a ClusterClass. It returns nil if the class is not
// in the file.
func (c *checker) addTopology(o *object) *cluster {
	topology := o.root().at("spec.topology")
	name := topology.at("classRef.name", "class")
	class := c.byKey[key{
		group:     clusterv1.GroupVersion.Group,
		kind:      "ClusterClass",
		namespace: cmp.Or(topology.at("classRef.namespace", "classNamespace").text(), o.key.namespace),
		name:      name.text(),
	}]
	if class == nil {
		c.warn(classCheck, name.field(), "Put the ClusterClass and its templates in the same file.",
			"ClusterClass %q is not in the file, so the cluster was not checked", name.text())
		return nil
	}
	class.isUsed = true

	added := c.addClassCluster(class, topology)
	useEndpointOf(o, added)
	c.checkHosted(added, class.root().at("spec.controlPlane.templateRef.kind", "spec.controlPlane.ref.kind"))
	classes := class.root().at("spec.workers.machineDeployments")
	for _, deployment := range topology.at("workers.machineDeployments").items() {
		if c.checkLimits() != nil {
			break
		}
		name := deployment.at("class")
		worker := classes.find("class", name.text())
		if !worker.isSet() {
			c.fail(classCheck, name.field(), "Name one of the class's machineDeployments.", "%s has no class %q", class.label(), name.text())
			continue
		}
		use := usage{cluster: added, failureDomain: deployment.at("failureDomain")}
		use.count, use.most = replicasOf(deployment.at("replicas"), deployment.at("metadata.annotations"))
		c.addClassWorkers(worker, use, deployment.at("variables.overrides"), topology.at("variables"))
	}
	return added
}

// addUnusedClass adds the templates of a ClusterClass that no Cluster in the file has, with the variables' defaults.
func (c *checker) addUnusedClass(class *object) {
	if !class.isCore("ClusterClass") || class.isUsed {
		return
	}
	added := c.addClassCluster(class, node{})
	for _, worker := range class.root().at("spec.workers.machineDeployments").items() {
		if c.checkLimits() != nil {
			break
		}
		c.addClassWorkers(worker, usage{cluster: added})
	}
}

// addClassCluster adds the infrastructure and the control plane of a class. topology has no value if there is no Cluster.
func (c *checker) addClassCluster(class *object, topology node) *cluster {
	c.ran(classCheck)
	spec := class.root().at("spec")
	variables := topology.at("variables")
	ref := spec.at("infrastructure.templateRef", "infrastructure.ref")
	scope := &patchScope{class: class, holder: "infrastructureCluster", variables: []node{variables}}
	added := c.newCluster(c.follow(ref), scope, cmp.Or(topology.object, class))
	added.isForeign = !isLathe(ref.at("kind").text())

	use := usage{holder: added.holder, cluster: added, controlPlane: true}
	if topology.isSet() {
		use.count = topology.at("controlPlane.replicas").countOr(1)
		use.most = use.count
	} else if added.spec != nil {
		// Each Cluster may give an endpoint of its own.
		added.patches = append(added.patches, patch{field: added.endpointField})
	}
	if template := c.follow(spec.at("controlPlane.templateRef", "controlPlane.ref")); template != nil {
		use.format = template.root().at("spec.template.spec.kubeadmConfigSpec.format")
	}
	scope = &patchScope{class: class, holder: "controlPlane", variables: []node{topology.at("controlPlane.variables.overrides"), variables}}
	c.addGroup(c.follow(spec.at("controlPlane.machineInfrastructure.templateRef", "controlPlane.machineInfrastructure.ref")), scope, use)
	return added
}

// addClassWorkers adds the machines of one of a class's machineDeployments.
func (c *checker) addClassWorkers(worker node, use usage, variables ...node) {
	use.holder = use.cluster.holder
	if !use.failureDomain.isSet() {
		use.failureDomain = worker.at("failureDomain")
	}
	if template := c.follow(worker.at("bootstrap.templateRef", "template.bootstrap.ref")); template != nil {
		use.format = template.root().at("spec.template.spec.format")
	}
	scope := &patchScope{class: worker.object, workerClass: worker.at("class").text(), variables: variables}
	c.addGroup(c.follow(worker.at("infrastructure.templateRef", "template.infrastructure.ref")), scope, use)
}
