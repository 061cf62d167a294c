package manifestcheck

import (
	"cmp"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

const schemaAdvice = "Correct the field; `kubectl explain` says what it takes."

// key identifies an object in the file.
type key struct{ group, kind, namespace, name string }

// object is one of the file's objects.
type object struct {
	*manifest.Object
	key key
	// isValid is true of a Lathe object that fits its schema.
	isValid bool
	// isUsed is true once another object has been found to refer to this one.
	isUsed bool
}

// isLathe goes by the kind alone, so that a Lathe object with a mistyped kind or apiVersion is not passed over.
func isLathe(kind string) bool { return strings.HasPrefix(strings.ToLower(kind), "lathe") }

// isCore reports whether the object is of the given kind of Cluster API's core.
func (o *object) isCore(kind string) bool {
	return o.key.group == clusterv1.GroupVersion.Group && o.key.kind == kind
}

// label names the object in findings.
func (o *object) label() string {
	if namespace := o.GetNamespace(); namespace != "" {
		return o.GetKind() + " " + namespace + "/" + o.GetName()
	}
	return strings.TrimSpace(o.GetKind() + " " + o.GetName())
}

func (o *object) root() node { return node{object: o, value: o.Object.Object} }

// index finds the objects by key, and checks Lathe's against their schemas.
func (c *checker) index(objects []*manifest.Object) error {
	var all []*object
	for _, given := range objects {
		o := &object{Object: given}
		o.key = key{group: given.GroupVersionKind().Group, kind: given.GetKind(), namespace: c.namespaceOr(given.GetNamespace()), name: given.GetName()}
		if !isLathe(o.key.kind) {
			c.report.PassedOver++
		} else {
			c.report.Checked++
			if c.report.Checked > maxParts {
				return fmt.Errorf("it has more than %d Lathe objects", maxParts)
			}
			o.isValid = c.checkSchema(given, source{object: o})
			if c.byKey[o.key] != nil {
				c.fail(referencesCheck, o.root().at("metadata.name").field(), "Rename or remove one of them.",
					"an earlier %s in the file has this name, and would be overwritten", o.key.kind)
			}
		}
		c.byKey[o.key] = o
		all = append(all, o)
	}
	// As with kubectl apply, the last of several objects of one name is the one that counts.
	for _, o := range all {
		if c.byKey[o.key] == o {
			c.objects = append(c.objects, o)
		}
	}
	return nil
}

// namespaceOr returns the namespace under which an object with the given one is looked up.
func (c *checker) namespaceOr(namespace string) string {
	return cmp.Or(namespace, c.Tenant, metav1.NamespaceDefault)
}

// checkSchema reports whether an object fits its CRD's schema.
func (c *checker) checkSchema(content *manifest.Object, from source) bool {
	c.ran(schemaCheck)
	problems := manifest.Problems(content)
	for _, problem := range problems {
		field, _ := from.origin(from.object.label() + ": " + problem.Field)
		c.fail(schemaCheck, strings.TrimSuffix(field, ": "), schemaAdvice, "%s", problem.Message)
	}
	return len(problems) == 0
}

// follow returns the object that a reference names, or nil if it is not in the file. That is a warning for a Lathe object.
// It reads the references of Cluster API's v1beta2, which have an apiGroup, and those of v1beta1, which have an apiVersion.
func (c *checker) follow(ref node) *object {
	group, _, _ := strings.Cut(cmp.Or(ref.at("apiGroup").text(), ref.at("apiVersion").text()), "/")
	wanted := key{
		group:     group,
		kind:      ref.at("kind").text(),
		namespace: cmp.Or(ref.at("namespace").text(), ref.object.key.namespace),
		name:      ref.at("name").text(),
	}
	found := c.byKey[wanted]
	if found != nil {
		found.isUsed = true
	}
	if !isLathe(wanted.kind) {
		return found
	}
	c.ran(referencesCheck)
	if found == nil {
		c.warn(referencesCheck, ref.field(), "Correct the reference, or add the object to the file.",
			"%s %q is not in the file, so it was not checked", wanted.kind, wanted.name)
	}
	return found
}

// node is a place in an object. Cluster API's objects are read through nodes, and not into their Go types, so that
// every version and every control-plane provider can be read, and a mistake that is not Lathe's stops nothing.
type node struct {
	object *object
	path   string
	// value is nil if the object has nothing there.
	value any
}

// at returns the node at the first of several dotted paths that has a value, or else at the first path.
func (n node) at(paths ...string) node {
	fields, _ := n.value.(map[string]any)
	found := node{object: n.object, path: paths[0]}
	for _, path := range paths {
		// An error means that something on the way is no object, so the path has no value.
		if value, _, _ := unstructured.NestedFieldNoCopy(fields, strings.Split(path, ".")...); value != nil {
			found.path = path
			found.value = value
			break
		}
	}
	found.path = strings.TrimPrefix(n.path+"."+found.path, ".")
	return found
}

func (n node) items() []node {
	list, _ := n.value.([]any)
	items := make([]node, len(list))
	for i, value := range list {
		items[i] = node{object: n.object, path: fmt.Sprintf("%s[%d]", n.path, i), value: value}
	}
	return items
}

// find returns the item of a list that has the given text under a key. Its value is nil if there is none.
func (n node) find(key, text string) node {
	for _, item := range n.items() {
		if item.at(key).text() == text {
			return item
		}
	}
	return node{object: n.object, path: n.path}
}

func (n node) isSet() bool { return n.value != nil }

func (n node) text() string {
	text, _ := n.value.(string)
	return text
}

// countOr returns the node's number, within what a worker takes as a count of machines, or else fallback.
func (n node) countOr(fallback int32) int32 {
	const most = 100_000
	if number, ok := n.value.(int64); ok {
		return int32(min(max(number, 0), most))
	}
	return fallback
}

// field names the node in findings.
func (n node) field() string { return n.object.label() + ": " + n.path }
