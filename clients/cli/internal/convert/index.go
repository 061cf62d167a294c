package convert

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// index has the input's objects and how they relate, so that converting one object does not search all the others.
type index struct {
	objects []*object
	// byName has the first object of each kind and name, in each namespace and in anyNamespace.
	byName map[objectKey]*object

	// The rest is filled by relate.

	// targets has the objects that each object's spec refers to, in order.
	targets map[*object][]*object
	// users has the objects, other than the old providers', that refer to each object.
	users map[*object][]*object
	// roles has the role that its users give each machine template.
	roles map[*object]role
	// byControlPlane has the Cluster of each control plane.
	byControlPlane map[*object]*object
	// byClass has the Clusters of each ClusterClass.
	byClass map[*object][]*object
	// oldClusters has the converted clusters of each backend, in each namespace and in anyNamespace.
	oldClusters map[objectKey][]*object
	// clusters has the old cluster of each machine and machine template.
	clusters map[*object]*object
	// withDatacenter has each old cluster's first machine or template that names a datacenter.
	withDatacenter map[*object]*object
	// zones has the VSphereDeploymentZones of each server.
	zones map[string][]labeledObject
}

type objectKey struct{ kind, namespace, name string }

// anyNamespace stands for all namespaces in an objectKey. No namespace has this name.
const anyNamespace = "\x00"

type labeledObject struct {
	object *object
	labels labels.Set
}

func newIndex() *index {
	return &index{
		byName:         map[objectKey]*object{},
		targets:        map[*object][]*object{},
		users:          map[*object][]*object{},
		roles:          map[*object]role{},
		byControlPlane: map[*object]*object{},
		byClass:        map[*object][]*object{},
		oldClusters:    map[objectKey][]*object{},
		clusters:       map[*object]*object{},
		withDatacenter: map[*object]*object{},
		zones:          map[string][]labeledObject{},
	}
}

func (x *index) add(o *object) {
	o.position = len(x.objects)
	x.objects = append(x.objects, o)
	for _, namespace := range []string{o.namespace, anyNamespace} {
		key := objectKey{kind: o.kind, namespace: namespace, name: o.name}
		if x.byName[key] == nil {
			x.byName[key] = o
		}
	}
}

// matchingNamespaces returns the namespaces to look in for the objects that sameNamespace matches with one.
func matchingNamespaces(namespace string) []string {
	if namespace == "" {
		return []string{anyNamespace}
	}
	return []string{namespace, ""}
}

// find returns the first such object of the input, or nil.
func (x *index) find(kind, namespace, name string) (first *object) {
	for _, namespace := range matchingNamespaces(namespace) {
		found := x.byName[objectKey{kind: kind, namespace: namespace, name: name}]
		if found != nil && (first == nil || found.position < first.position) {
			first = found
		}
	}
	return first
}

// relate records how the objects relate. They must have been classified, and their references not yet rewritten.
func (x *index) relate() {
	for _, o := range x.objects {
		x.addReferences(o)
		switch {
		case o.kind == "Cluster":
			controlPlane := x.target(o.root.at("spec.controlPlaneRef"))
			if x.byControlPlane[controlPlane] == nil {
				x.byControlPlane[controlPlane] = o
			}
			class := x.classOf(o)
			x.byClass[class] = append(x.byClass[class], o)
		case o.isCluster():
			for _, namespace := range []string{o.namespace, anyNamespace} {
				key := objectKey{kind: o.provider.backend, namespace: namespace}
				x.oldClusters[key] = append(x.oldClusters[key], o)
			}
		case o.helper && o.kind == "VSphereDeploymentZone":
			x.addZone(o)
		}
	}
	for _, o := range x.objects {
		if !o.isMachine() {
			continue
		}
		cluster := x.findOldCluster(o)
		x.clusters[o] = cluster
		if x.withDatacenter[cluster] == nil && o.spec().at("datacenter").hasValue() {
			x.withDatacenter[cluster] = o
		}
	}
}

func (x *index) addReferences(o *object) {
	hasControlPlaneLabel := o.root.at("metadata.labels").child("cluster.x-k8s.io/control-plane").node != nil
	for _, ref := range references(o.root.at("spec")) {
		target := x.target(ref)
		if target == nil {
			continue
		}
		x.targets[o] = append(x.targets[o], target)
		if o.provider != nil {
			continue
		}
		x.users[target] = append(x.users[target], o)
		x.roles[target] = max(x.roles[target], workerRole)
		path := ref.path.String()
		inControlPlaneField := strings.HasPrefix(path, "spec.machineTemplate.") || strings.HasPrefix(path, "spec.controlPlane.")
		if inControlPlaneField || hasControlPlaneLabel {
			x.roles[target] = controlPlaneRole
		}
	}
}

func (x *index) addZone(zone *object) {
	labeled := labeledObject{object: zone, labels: labels.Set{}}
	for _, label := range zone.root.at("metadata.labels").entries() {
		labeled.labels[label.key.Value] = label.peek()
	}
	server := zone.spec().at("server").peek()
	x.zones[server] = append(x.zones[server], labeled)
}

// findOldCluster finds a machine template's old cluster through the objects that refer to the template, or returns nil.
func (x *index) findOldCluster(template *object) *object {
	holders := []*object{x.clusterOf(template)}
	for _, user := range slices.Compact(slices.Clone(x.users[template])) {
		holders = append(holders, user, x.clusterOf(user))
	}
	for _, holder := range holders {
		for _, target := range x.targets[holder] {
			if target.isCluster() && target.provider == template.provider {
				return target
			}
		}
	}
	// With no reference to go by, the template belongs to its namespace's only cluster.
	var only *object
	count := 0
	for _, namespace := range matchingNamespaces(template.namespace) {
		if found := x.oldClusters[objectKey{kind: template.provider.backend, namespace: namespace}]; len(found) > 0 {
			only = found[0]
			count += len(found)
		}
	}
	if count != 1 {
		return nil
	}
	return only
}
