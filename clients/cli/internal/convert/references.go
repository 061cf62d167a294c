package convert

import (
	"cmp"
	"strings"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// role is what a machine template is used for, where the input shows that.
type role int

const (
	unknownRole role = iota
	workerRole
	controlPlaneRole
)

// references returns each reference below f to a kind that is converted. It accepts apiVersion as well as apiGroup,
// since Cluster API's versions differ in that.
func references(f field) (found []field) {
	apiGroup, _, _ := strings.Cut(cmp.Or(f.at("apiGroup").peek(), f.at("apiVersion").peek()), "/")
	if _, newKind := latheKind(f.at("kind").peek()); newKind != "" && apiGroup == group {
		found = append(found, f)
	}
	for _, child := range f.children() {
		found = append(found, references(child)...)
	}
	return found
}

// helper returns the spec of a helper object, such as an identity, and marks the object as used. The spec is empty if
// the input does not have the object.
func (cv *converter) helper(kind, namespace, name string) field {
	found := cv.own(cv.find(kind, namespace, name))
	if found == nil || !found.helper {
		return field{}
	}
	found.used = true
	return found.spec()
}

// target returns the object that a reference points at, or nil if the input does not have it.
func (x *index) target(ref field) *object {
	return x.find(ref.at("kind").peek(), cmp.Or(ref.at("namespace").peek(), ref.object.namespace), ref.at("name").peek())
}

// clusterOf returns the Cluster that an object belongs to, or nil.
func (x *index) clusterOf(o *object) *object {
	name := cmp.Or(o.root.at("spec.clusterName").peek(), o.root.at("metadata.labels").child("cluster.x-k8s.io/cluster-name").peek())
	for _, owner := range o.root.at("metadata.ownerReferences").items() {
		if owner.at("kind").peek() == "Cluster" {
			name = owner.at("name").peek()
		}
	}
	if cluster := x.byControlPlane[o]; cluster != nil {
		return cluster
	}
	return x.find("Cluster", o.namespace, name)
}

// classOf returns a Cluster's ClusterClass, or nil.
func (x *index) classOf(cluster *object) *object {
	topology := cluster.root.at("spec.topology")
	namespace := topology.at("classRef.namespace").or(topology.at("classNamespace")).peek()
	return x.find("ClusterClass", cmp.Or(namespace, cluster.namespace), topology.at("classRef.name").or(topology.at("class")).peek())
}

// rewriteReferences changes the references in an object that is not converted, so that they name Lathe's kinds.
func (cv *converter) rewriteReferences(o *object) {
	if o.kind == "ClusterClass" {
		cv.rewritePatches(o)
	}
	for _, ref := range references(o.root.at("spec")) {
		target := cv.target(ref)
		targetStays := target != nil && target.newKind == ""
		isProvisioned := o.root.at("spec.providerID").hasValue()
		if targetStays || isProvisioned {
			continue
		}
		if o.kind == "Cluster" && o.exists() {
			ref.addNote("apply this only as a new cluster; for the one that runs, use --live")
		}
		_, newKind := latheKind(ref.at("kind").peek())
		ref.at("kind").replace(newKind)
		ref.at("apiVersion").replace(infrav1.GroupVersion.String())
	}
}

// replace changes a scalar of an object that is not converted, and records the edit for the object's original text.
func (f field) replace(next string) {
	if f.hasValue() && f.peek() != next {
		f.object.edits = append(f.object.edits, edit{line: f.node.Line, column: f.node.Column, old: f.node.Value, next: next})
		f.node.Value = next
	}
}
