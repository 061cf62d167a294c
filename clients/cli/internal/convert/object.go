package convert

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

// object is one of the input's.
type object struct {
	run                   *run
	root                  field
	kind, name, namespace string

	// provider is nil for an object that is only passed on.
	provider *provider
	// becomes is a Lathe kind. A helper becomes part of other objects, if one has needed it.
	becomes        string
	helper, needed bool
	output         *yaml.Node

	read   map[*yaml.Node]bool
	listed map[Remark]bool
	// patched has the fields of a template that a class's patches set.
	patched []string
	// retyped has the variables that were text and are now numbers.
	retyped []string
	// edits replace words in an object that is passed on. One that is reshaped has had more done to it.
	edits    []edit
	reshaped bool
}

type edit struct {
	line, column int
	old, next    string
}

func newObject(r *run, node *yaml.Node) *object {
	o := &object{run: r, read: map[*yaml.Node]bool{}, listed: map[Remark]bool{}}
	o.root = field{object: o, node: node}
	o.kind, o.name, o.namespace = o.root.at("kind").peek(), o.root.at("metadata.name").peek(), o.root.at("metadata.namespace").peek()
	return o
}

func (o *object) String() string {
	return o.kind + " " + strings.TrimPrefix(o.namespace+"/"+o.name, "/")
}

// lose and note are about the whole object, and mark nothing as read.
func (o *object) lose(format string, args ...any) { field{object: o}.lose(format, args...) }
func (o *object) note(format string, args ...any) { field{object: o}.note(format, args...) }

func (o *object) isMachine() bool { return strings.HasPrefix(o.becomes, "LatheMachine") }

// exists is true of what `kubectl get` has printed.
func (o *object) exists() bool { return o.root.at("metadata.uid").has() }

func (o *object) specPath() string {
	if strings.HasSuffix(o.kind, "Template") {
		return "spec.template.spec"
	}
	return "spec"
}

// spec is empty if there is no object.
func (o *object) spec() field {
	if o == nil {
		return field{}
	}
	return o.root.at(o.specPath())
}

// sameNamespace is true also if either is left to kubectl.
func sameNamespace(a, b string) bool { return a == b || a == "" || b == "" }

// job is the conversion of one cluster, machine or template.
type job struct {
	*run
	source *object
	// old is the source's spec, and spec the one that is being written.
	old    field
	spec   tree
	object *yaml.Node
	// cluster is a machine's old cluster, and nil if the input does not have it.
	cluster *object
	role    role
}

// recordKeys are annotations that tell of the old object alone.
var recordKeys = []string{
	"kubectl.kubernetes.io/last-applied-configuration", "cluster.x-k8s.io/cloned-from-name", "cluster.x-k8s.io/cloned-from-groupkind",
	"cluster.x-k8s.io/conversion-data",
}

func (r *run) convert(o *object) *job {
	out, metadata := newTree(), o.root.at("metadata")
	out.copyAll(o.root, "apiVersion", "kind", "metadata.name", "metadata.generateName", "metadata.namespace", "metadata.labels", "metadata.annotations")
	out.get("apiVersion").node.Value, out.get("kind").node.Value = infrav1.GroupVersion.String(), o.becomes
	out.at("metadata").removeFrom("annotations", recordKeys...)
	metadata.skip("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "finalizers", "ownerReferences", "selfLink")
	o.root.skip("status")
	if strings.HasSuffix(o.kind, "Template") {
		out.copyAll(o.root, "spec.template.metadata.labels", "spec.template.metadata.annotations")
	}
	j := &job{run: r, source: o, old: o.spec(), spec: out.at(o.specPath()), object: out.node, cluster: o}
	if !o.isMachine() {
		o.provider.cluster(j)
		return j
	}
	j.cluster, j.role = r.usersOf(o)
	if r.Live && j.cluster == nil {
		o.lose("--live needs the template's %sCluster in the input, with its Cluster if there are several", o.provider.prefix)
	}
	if r.Live {
		// No topology has made the new template.
		out.at("metadata").removeFrom("labels", "topology.cluster.x-k8s.io/owned")
	}
	o.provider.machine(j)
	return j
}

// copyEndpoint leaves out the empty one that `kubectl get` shows.
func (j *job) copyEndpoint() {
	endpoint := j.old.at("controlPlaneEndpoint")
	if endpoint.node != nil && endpoint.node.Kind == yaml.ScalarNode {
		j.spec.copy("controlPlaneEndpoint", endpoint)
	}
	j.spec.copy("controlPlaneEndpoint.host", endpoint.at("host"))
	if endpoint.at("port").text() != "0" {
		j.spec.copy("controlPlaneEndpoint.port", endpoint.at("port"))
	}
}

// validate lists what Lathe's schema would refuse, such as a value over a limit.
func (r *run) validate(o *object) {
	known := expand(o.output, false)
	partial := dropVariables(tree{known}.at("spec").node)
	var objects []*manifest.Object
	encoded, err := encode(known)
	if err == nil {
		objects, err = manifest.Read([]byte(encoded))
	}
	if err == nil {
		objects[0].SetName(cmp.Or(objects[0].GetName(), objects[0].GetGenerateName()))
		err = manifest.Decode(objects[0], &struct{}{})
	}
	if err == nil {
		return
	}
	for problem := range strings.Lines(err.Error()) {
		if !partial || !strings.Contains(problem, "is required") && !strings.Contains(problem, "should have at least") {
			o.lose("as a %s, %s", o.becomes, strings.Replace(strings.TrimSpace(problem), " in body", "", 1))
		}
	}
}

// dropVariables removes the values that are not known yet, and reports whether there were any.
func dropVariables(node *yaml.Node) (dropped bool) {
	for _, child := range (field{node: node}).children() {
		if hasVariable(child.peek()) || child.key != nil && hasVariable(child.key.Value) {
			node.Content, dropped = slices.DeleteFunc(node.Content, func(n *yaml.Node) bool { return n == child.key || n == child.node }), true
		} else if dropVariables(child.node) {
			dropped = true
		}
	}
	return dropped
}
