package convert

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

// object is one Kubernetes object of the input.
type object struct {
	converter             *converter
	root                  field
	kind, name, namespace string
	// position is the object's index in the input's objects. A trial's copy has that of its original.
	position int

	// provider is nil unless the object is of an old provider's kind.
	provider *provider
	// newKind is the Lathe kind that the object is converted to, or "" if it is not converted.
	newKind string
	// helper is true of a kind in provider.helpers.
	helper bool
	// used is true of a helper that a converted object refers to.
	used bool
	// output is the converted object.
	output *yaml.Node

	// read has the nodes that have been read, and reported the losses and notes so far, so that none is repeated.
	read     map[*yaml.Node]bool
	reported map[Message]bool
	// patched has the fields of a template that a ClusterClass's patches set.
	patched []string
	// patchValues has the value or valueFrom of the last patch of each of those fields.
	patchValues map[string]*yaml.Node
	// writes has what the patches that are rewritten so far change in the output.
	writes []patchWrite
	// retyped has the variables that were strings in the input and are numbers or booleans in the output.
	retyped []string
	// edits replace single values in the text of an object that is not converted, such as the kind in a reference.
	edits []edit
	// needsEncoding is true if edits cannot express the object's changes.
	needsEncoding bool
}

// edit replaces the scalar old, at a line and column of a document, with next.
type edit struct {
	line, column int
	old, next    string
}

func newObject(cv *converter, node *yaml.Node) *object {
	o := &object{converter: cv, read: map[*yaml.Node]bool{}, reported: map[Message]bool{}}
	o.root = field{object: o, node: node}
	o.kind = o.root.at("kind").peek()
	o.name = o.root.at("metadata.name").peek()
	o.namespace = o.root.at("metadata.namespace").peek()
	return o
}

// String names the object in messages. It cuts each part to the most that Kubernetes allows, since every message repeats it.
func (o *object) String() string {
	return fmt.Sprintf("%.253s ", o.kind) + strings.TrimPrefix(fmt.Sprintf("%.253s/%.253s", o.namespace, o.name), "/")
}

// reportLoss reports a loss about the whole object. It marks no field as read.
func (o *object) reportLoss(format string, args ...any) { field{object: o}.reportLoss(format, args...) }

// addNote adds a note about the whole object. It marks no field as read.
func (o *object) addNote(format string, args ...any) { field{object: o}.addNote(format, args...) }

// isFoldedIn reports whether the object's content has become part of converted objects, so that it is not printed.
func (o *object) isFoldedIn() bool { return o.helper && o.used }

func (o *object) isMachine() bool { return strings.HasPrefix(o.newKind, "LatheMachine") }

// isCluster reports whether the object is an old provider's cluster or cluster template that is converted.
func (o *object) isCluster() bool { return o.newKind != "" && !o.isMachine() }

// exists reports whether the object was read from a live cluster, as by `kubectl get`.
func (o *object) exists() bool { return o.root.at("metadata.uid").hasValue() }

func (o *object) specPath() string {
	if strings.HasSuffix(o.kind, "Template") {
		return "spec.template.spec"
	}
	return "spec"
}

// spec returns the object's spec, or a template's inner spec. It is empty if o is nil.
func (o *object) spec() field {
	if o == nil {
		return field{}
	}
	return o.root.at(o.specPath())
}

// sameNamespace treats an empty namespace as matching any, since kubectl fills it in later.
func sameNamespace(a, b string) bool { return a == b || a == "" || b == "" }

// conversion holds the input and the output for one cluster, machine or template.
type conversion struct {
	*converter
	source *object
	// old is the source's spec, and spec the one that is being written.
	old    field
	spec   tree
	object *yaml.Node
	// cluster is a machine's old cluster, and nil if the input does not have it.
	cluster *object
	role    role
}

// droppedAnnotations are the annotations that record the old object's history, and would be wrong on the new one.
var droppedAnnotations = []string{
	"kubectl.kubernetes.io/last-applied-configuration",
	"cluster.x-k8s.io/cloned-from-name",
	"cluster.x-k8s.io/cloned-from-groupkind",
	"cluster.x-k8s.io/conversion-data",
}

func (cv *converter) convert(o *object) *conversion {
	out := newTree()
	metadata := o.root.at("metadata")
	out.copyAll(
		o.root,
		"apiVersion",
		"kind",
		"metadata.name",
		"metadata.generateName",
		"metadata.namespace",
		"metadata.labels",
		"metadata.annotations",
	)
	out.get("apiVersion").node.Value = infrav1.GroupVersion.String()
	out.get("kind").node.Value = o.newKind
	out.at("metadata").removeFrom("annotations", droppedAnnotations...)
	metadata.markRead(
		"uid",
		"resourceVersion",
		"generation",
		"creationTimestamp",
		"managedFields",
		"finalizers",
		"ownerReferences",
		"selfLink",
	)
	o.root.markRead("status")
	if strings.HasSuffix(o.kind, "Template") {
		out.copyAll(o.root, "spec.template.metadata.labels", "spec.template.metadata.annotations")
	}
	c := &conversion{converter: cv, source: o, old: o.spec(), spec: out.at(o.specPath()), object: out.node, cluster: o}
	if !o.isMachine() {
		o.provider.cluster(c)
		c.convertHosting()
		return c
	}
	c.cluster = cv.own(cv.clusters[cv.original(o)])
	c.role = cv.roles[cv.original(o)]
	if cv.Live && c.cluster == nil {
		o.reportLoss("--live needs the template's %sCluster in the input, with its Cluster if there are several", o.provider.prefix)
	}
	if cv.Live {
		// The new template is not managed by a ClusterClass, even if the old one was.
		out.at("metadata").removeFrom("labels", "topology.cluster.x-k8s.io/owned")
	}
	o.provider.machine(c)
	return c
}

// copyEndpoint copies controlPlaneEndpoint, without the empty host and zero port that `kubectl get` shows for an unset one.
func (c *conversion) copyEndpoint() {
	endpoint := c.old.at("controlPlaneEndpoint")
	if endpoint.node != nil && endpoint.node.Kind == yaml.ScalarNode {
		c.spec.copy("controlPlaneEndpoint", endpoint)
	}
	c.spec.copy("controlPlaneEndpoint.host", endpoint.at("host"))
	if endpoint.at("port").text() != "0" {
		c.spec.copy("controlPlaneEndpoint.port", endpoint.at("port"))
	}
}

// validate reports as lost whatever the new object's CRD would refuse, such as a value over a limit.
func (cv *converter) validate(o *object) {
	known := expand(o.output, false)
	hadVariables := dropVariables(tree{node: known}.at("spec").node)
	err := checkSchema(known)
	if err == nil {
		return
	}
	for problem := range strings.Lines(err.Error()) {
		isMissing := strings.Contains(problem, "is required") || strings.Contains(problem, "should have at least")
		if hadVariables && isMissing {
			continue // The missing value may be one of the variables.
		}
		o.reportLoss("as a %s, %s", o.newKind, strings.TrimSpace(problem))
	}
}

// checkSchema checks one of Lathe's objects against its CRD's schema. The error has a line for each problem.
func checkSchema(node *yaml.Node) error {
	encoded, err := encode(node)
	if err != nil {
		return err
	}
	objects, err := manifest.Read([]byte(encoded))
	if err != nil {
		return err
	}
	object := objects[0]
	object.SetName(cmp.Or(object.GetName(), object.GetGenerateName()))
	return manifest.Decode(object, &struct{}{})
}

// dropVariables removes each key or value that has a clusterctl variable, and reports whether there were any.
func dropVariables(node *yaml.Node) (dropped bool) {
	unwanted := map[*yaml.Node]bool{}
	for _, child := range (field{node: node}).children() {
		keyHasVariable := child.key != nil && hasVariable(child.key.Value)
		if keyHasVariable || hasVariable(child.peek()) {
			unwanted[child.key] = true
			unwanted[child.node] = true
			dropped = true
			continue
		}
		droppedBelow := dropVariables(child.node)
		if droppedBelow {
			dropped = true
		}
	}
	node.Content = slices.DeleteFunc(node.Content, func(n *yaml.Node) bool { return unwanted[n] })
	return dropped
}
