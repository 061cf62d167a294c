package manifestcheck

import (
	"cmp"
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// cluster is what the file says of one cluster's infrastructure.
type cluster struct {
	source
	// holder is the object whose namespace the cluster is in. A ClusterClass's template may be in another.
	holder *object
	// spec is nil if the file has no LatheCluster for the cluster, or one that does not fit its schema.
	spec *infrav1.LatheClusterSpec
	// endpointField is where the endpoint is written.
	endpointField string
	// isForeign is true if the cluster's infrastructure is another provider's.
	isForeign bool
	// isExternal is true of a LatheCluster that something other than Lathe manages.
	isExternal bool
	isInPlan   bool
}

// group is a number of machines that share one spec.
type group struct {
	source
	usage
	spec infrav1.LatheMachineSpec
}

// usage is what Cluster API's objects say of a group.
type usage struct {
	// holder is the object whose namespace the machines are in.
	holder *object
	// cluster is nil if the file does not have it.
	cluster *cluster
	// count is how many machines there are at first, and most is how many the cluster autoscaler may make.
	count, most  int32
	controlPlane bool
	// failureDomain, and format for the bootstrap data's, have no value if the file gives none.
	failureDomain, format node
}

// assemble works out the file's clusters, and then its groups of machines.
func (c *checker) assemble() error {
	// Each step adds only what no object of an earlier step refers to.
	steps := []func(*object){c.addCluster, c.addUnusedClass, c.addUnusedCluster, c.addOwnedMachines, c.addUnusedMachines}
	for _, step := range steps {
		for _, o := range c.objects {
			step(o)
			if err := c.checkLimits(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *checker) checkLimits() error {
	switch {
	case len(c.clusters) > maxParts || len(c.groups) > maxParts:
		return fmt.Errorf("it has more than %d clusters, or groups of machines", maxParts)
	case c.patchedBytes > maxPatchedBytes:
		return fmt.Errorf("the patches of its ClusterClasses make more than %d MiB of text", maxPatchedBytes>>20)
	}
	return nil
}

// addCluster adds the cluster of a Cluster or a plan.
func (c *checker) addCluster(o *object) {
	spec := o.root().at("spec")
	switch {
	case o.isValid && o.key.kind == "LatheClusterPlan":
		c.addPlan(o)
	case !o.isCore("Cluster"):
	case spec.at("topology").isSet() && !spec.at("infrastructureRef").isSet():
		c.byName[o.key] = c.addTopology(o)
	default:
		ref := spec.at("infrastructureRef")
		added := c.newCluster(c.follow(ref), nil, o)
		added.isForeign = !isLathe(ref.at("kind").text())
		useEndpointOf(o, added)
		c.checkHosted(added, spec.at("controlPlaneRef.kind"))
		c.byName[o.key] = added
		if controlPlane := c.follow(spec.at("controlPlaneRef")); controlPlane != nil {
			c.addControlPlane(controlPlane, added)
		}
	}
}

// useEndpointOf gives a cluster that has no endpoint the one in its Cluster, as the controller does.
func useEndpointOf(o *object, added *cluster) {
	endpoint := o.root().at("spec.controlPlaneEndpoint")
	host := endpoint.at("host").text()
	if added.spec != nil && added.spec.ControlPlaneEndpoint.Host == "" && host != "" {
		added.spec.ControlPlaneEndpoint = clusterv1.APIEndpoint{Host: host, Port: endpoint.at("port").countOr(0)}
		added.patches = append(added.patches, patch{field: added.endpointField, origin: endpoint.field()})
	}
}

func (c *checker) addUnusedCluster(o *object) {
	if o.isUsed || (o.key.kind != "LatheCluster" && o.key.kind != "LatheClusterTemplate") {
		return
	}
	added := c.newCluster(o, nil, o)
	if o.key.kind == "LatheClusterTemplate" {
		// Without its ClusterClass, there is no telling what a patch sets. It nearly always sets the endpoint.
		added.patches = []patch{{field: added.endpointField}}
		return
	}
	// The Cluster is not in the file. It nearly always has its LatheCluster's name.
	name := clusterKey(o, cmp.Or(o.GetLabels()[clusterv1.ClusterNameLabel], o.key.name))
	if c.byName[name] == nil {
		c.byName[name] = added
	}
}

// clusterKey returns the key of a Cluster in an object's namespace.
func clusterKey(o *object, name string) key {
	return key{group: clusterv1.GroupVersion.Group, kind: "Cluster", namespace: o.key.namespace, name: name}
}

// newCluster adds the cluster of a LatheCluster or LatheClusterTemplate, which is nil if the file lacks it. scope is nil
// unless a ClusterClass patches the object.
func (c *checker) newCluster(o *object, scope *patchScope, holder *object) *cluster {
	added := &cluster{holder: holder}
	if o == nil || (o.key.kind != "LatheCluster" && o.key.kind != "LatheClusterTemplate") {
		return added
	}
	added.source, added.spec = readSpec[infrav1.LatheClusterSpec](c, o, scope)
	added.endpointField = added.field() + ".controlPlaneEndpoint"
	_, added.isExternal = o.GetAnnotations()[clusterv1.ManagedByAnnotation]
	c.clusters = append(c.clusters, added)
	return added
}

// readSpec returns the spec in a Lathe object, or in its template. It is nil if the object has a mistake that was reported.
func readSpec[Spec any](c *checker, o *object, scope *patchScope) (source, *Spec) {
	from := source{object: o, path: o.root().at("spec.template.spec", "spec").path}
	if !o.isValid {
		return from, nil
	}
	content := o.Object
	if scope != nil {
		content, from.patches = c.applyPatches(o, scope)
		if content == nil || !c.checkSchema(content, from) {
			return from, nil
		}
	}
	fields, _ := node{object: o, value: content.Object}.at(from.path).value.(map[string]any)
	spec := new(Spec)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, spec); err != nil {
		c.fail(schemaCheck, from.field(), schemaAdvice, "%v", err)
		return from, nil
	}
	return from, spec
}

// addGroup adds the machines of a LatheMachine or LatheMachineTemplate. It passes over nil and any other kind.
func (c *checker) addGroup(o *object, scope *patchScope, use usage) {
	if o == nil || (o.key.kind != "LatheMachine" && o.key.kind != "LatheMachineTemplate") {
		return
	}
	from, spec := readSpec[infrav1.LatheMachineSpec](c, o, scope)
	if spec != nil {
		c.groups = append(c.groups, &group{source: from, usage: use, spec: *spec})
	}
}

func (c *checker) addControlPlane(o *object, in *cluster) {
	spec := o.root().at("spec")
	template := c.follow(spec.at("machineTemplate.spec.infrastructureRef", "machineTemplate.infrastructureRef", "infrastructureTemplate"))
	count := spec.at("replicas").countOr(1)
	c.addGroup(template, nil, usage{
		holder: o, cluster: in, count: count, most: count, controlPlane: true, format: spec.at("kubeadmConfigSpec.format"),
	})
}

// addOwnedMachines adds the machines of a Machine, MachineSet or MachineDeployment, or of a control plane whose Cluster
// is not in the file.
func (c *checker) addOwnedMachines(o *object) {
	spec := o.root().at("spec")
	use := usage{holder: o, cluster: c.byName[clusterKey(o, spec.at("clusterName").text())], count: 1, most: 1}
	switch {
	case o.key.group == controlplanev1.GroupVersion.Group && !o.isUsed:
		c.addControlPlane(o, c.guessCluster(o))
		return
	case o.isCore("Machine"):
		_, use.controlPlane = o.GetLabels()[clusterv1.MachineControlPlaneLabel]
	case o.isCore("MachineDeployment"), o.isCore("MachineSet") && len(o.GetOwnerReferences()) == 0:
		use.count, use.most = replicasOf(spec.at("replicas"), o.root().at("metadata.annotations"))
		spec = spec.at("template.spec")
	default:
		return
	}
	use.failureDomain = spec.at("failureDomain")
	use.format = c.formatOf(spec.at("bootstrap"))
	c.addGroup(c.follow(spec.at("infrastructureRef")), nil, use)
}

// replicasOf returns how many machines there are at first, and how many the cluster autoscaler may make.
func replicasOf(replicas, annotations node) (count, most int32) {
	bound := func(name string, fallback int32) int32 {
		values, _ := annotations.value.(map[string]any)
		number, err := strconv.ParseInt(node{value: values[name]}.text(), 10, 32)
		if err != nil {
			return fallback
		}
		return node{value: number}.countOr(fallback)
	}
	count = replicas.countOr(bound(clusterv1.AutoscalerMinSizeAnnotation, 1))
	return count, max(count, bound(clusterv1.AutoscalerMaxSizeAnnotation, 0))
}

// formatOf returns the format of a Machine's bootstrap data, from its bootstrap config or its Secret.
func (c *checker) formatOf(bootstrap node) node {
	if config := c.follow(bootstrap.at("configRef")); config != nil {
		return config.root().at("spec.template.spec.format", "spec.format")
	}
	secret := c.byKey[key{kind: "Secret", namespace: bootstrap.object.key.namespace, name: bootstrap.at("dataSecretName").text()}]
	if secret == nil {
		return node{}
	}
	format := secret.root().at("stringData.format", "data.format")
	format.value = string(secretData(secret)["format"])
	return format
}

// addUnusedMachines adds a LatheMachine or LatheMachineTemplate whose owner is not in the file.
func (c *checker) addUnusedMachines(o *object) {
	if o.isUsed || !isLathe(o.key.kind) {
		return
	}
	use := usage{holder: o, cluster: c.guessCluster(o)}
	if o.key.kind == "LatheMachine" {
		_, use.controlPlane = o.GetLabels()[clusterv1.MachineControlPlaneLabel]
		use.count = 1
		use.most = 1
	}
	c.addGroup(o, nil, use)
}

// guessCluster returns the cluster that an object's label names, or else the only one in its namespace, or else nil.
func (c *checker) guessCluster(o *object) (found *cluster) {
	if name := o.GetLabels()[clusterv1.ClusterNameLabel]; name != "" {
		return c.byName[clusterKey(o, name)]
	}
	for _, candidate := range c.clusters {
		if candidate.holder.key.namespace != o.key.namespace || candidate.isInPlan {
			continue
		}
		if found != nil {
			return nil
		}
		found = candidate
	}
	return found
}
