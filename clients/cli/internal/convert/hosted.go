package convert

import (
	"cmp"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/cluster-api-lathe/lathe/clients/cli/internal/hosted"
)

// metadataPath returns where the object has the metadata of a cluster or machine, which in a template is the inner one.
func (o *object) metadataPath() string {
	if o.specPath() == "spec" {
		return "metadata"
	}
	return "spec.template.metadata"
}

// managedBy returns the annotation that makes the old provider leave a cluster alone. It is empty if o is nil.
func (o *object) managedBy() field {
	if o == nil {
		return field{}
	}
	return o.root.at(o.metadataPath() + ".annotations").child(clusterv1.ManagedByAnnotation)
}

// controlPlaneKind returns the kind of a Cluster's control plane, or of a ClusterClass's template for one.
func controlPlaneKind(o *object) string {
	spec := o.root.at("spec")
	return spec.at("controlPlaneRef").or(spec.at("controlPlane.templateRef")).or(spec.at("controlPlane.ref")).at("kind").peek()
}

// hostedBy returns the provider of an old cluster's hosted control plane, or "" if the input shows none.
func (c *conversion) hostedBy() hosted.Provider {
	provider := hosted.OfManager(c.cluster.managedBy().peek())
	for _, user := range c.users[c.original(c.cluster)] {
		provider = cmp.Or(provider, hosted.OfKind(controlPlaneKind(user)))
	}
	return provider
}

// convertHosting makes a converted cluster wait for the endpoint of a hosted control plane, if it has one.
func (c *conversion) convertHosting() {
	provider := c.hostedBy()
	managedBy := c.source.managedBy()
	// Kamaji marks a KubevirtCluster ready whatever the annotation's value is, but never a LatheCluster.
	isForKamaji := provider == hosted.Kamaji && c.source.provider.backend == "kubevirt"
	if hosted.OfManager(managedBy.peek()) != "" || (managedBy.present() && isForKamaji) {
		c.dropManagedBy()
		managedBy.addNote("is dropped, so that Lathe marks the cluster provisioned once it has its endpoint")
	} else if managedBy.present() {
		managedBy.addNote("Lathe leaves this cluster alone too, so its manager must now set status.initialization.provisioned in a LatheCluster")
	}

	for _, user := range c.users[c.original(c.source)] {
		kind := controlPlaneKind(user)
		switch {
		case provider != "" && kind != "" && hosted.OfKind(kind) == "":
			c.source.reportLoss("is for a hosted control plane, so Lathe makes no endpoint for the %.253s of %s", kind, user)
		case provider == "" && kind == "" && user.kind == "Cluster" && !managedBy.present() && c.makesEndpoint():
			c.source.addNote("its Cluster names no control plane; for one that gives the endpoint itself, " +
				"set waitForEndpoint: true, and remove the settings of the Service or load balancer")
		}
	}
	if provider == "" {
		return
	}

	c.spec.set("waitForEndpoint", plainScalar("true"))
	c.source.addNote("its control plane is %s's, so Lathe makes no Service or load balancer, and waits for the endpoint", provider)
	if provider == hosted.Kamaji {
		c.addNoteOnce("Kamaji's provider writes the endpoint only with the feature gate DynamicInfrastructureClusterPatch=true, " +
			"the flag --dynamic-infrastructure-clusters=LatheCluster, and RBAC rights to get, list, watch and patch " +
			"latheclusters.infrastructure.cluster.x-k8s.io")
	}
}

func (c *conversion) dropManagedBy() {
	holder := tree{node: c.object}
	if c.source.metadataPath() != "metadata" {
		holder = holder.at("spec.template")
	}
	holder.at("metadata").removeFrom("annotations", clusterv1.ManagedByAnnotation)
	// The schema refuses a template's metadata if it is empty.
	if len(holder.get("metadata").entries()) == 0 {
		holder.remove("metadata")
	}
}

// makesEndpoint reports whether the converted cluster leaves its endpoint to Lathe.
func (c *conversion) makesEndpoint() bool {
	return !c.spec.get("controlPlaneEndpoint.host").hasValue() && !c.spec.get("waitForEndpoint").hasValue()
}

// addNoteOnce adds a note that holds for the whole input, under the first object that it applies to.
func (c *conversion) addNoteOnce(text string) {
	if !c.notedOnce[text] {
		c.notedOnce[text] = true
		c.source.addNote("%s", text)
	}
}
