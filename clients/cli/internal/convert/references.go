package convert

import (
	"cmp"
	"slices"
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

// references returns whatever in a spec names a kind that is converted, whichever of Cluster API's versions it is in.
func references(f field) (found []field) {
	apiGroup, _, _ := strings.Cut(cmp.Or(f.at("apiGroup").peek(), f.at("apiVersion").peek()), "/")
	if _, becomes := latheKind(f.at("kind").peek()); becomes != "" && apiGroup == group {
		found = append(found, f)
	}
	for _, child := range f.children() {
		found = append(found, references(child)...)
	}
	return found
}

// find returns nil if the input has no such object.
func (r *run) find(kind, namespace, name string) *object {
	for _, o := range r.objects {
		if o.kind == kind && o.name == name && sameNamespace(o.namespace, namespace) {
			return o
		}
	}
	return nil
}

// helper returns the spec of an identity or failure domain, which is empty if the input does not have it.
func (r *run) helper(kind, namespace, name string) field {
	found := r.find(kind, namespace, name)
	if found == nil || !found.helper {
		return field{}
	}
	found.needed = true
	return found.spec()
}

func (r *run) target(ref field) *object {
	return r.find(ref.at("kind").peek(), cmp.Or(ref.at("namespace").peek(), ref.object.namespace), ref.at("name").peek())
}

// usersOf finds a machine template's old cluster and its role, through the objects that refer to it.
func (r *run) usersOf(template *object) (cluster *object, use role) {
	holders := []*object{r.clusterOf(template)}
	for _, o := range r.objects {
		for _, ref := range references(o.root.at("spec")) {
			if o.provider != nil || r.target(ref) != template {
				continue
			}
			holders, use = append(holders, o, r.clusterOf(o)), max(use, workerRole)
			if strings.HasPrefix(ref.path, "spec.machineTemplate.") || strings.HasPrefix(ref.path, "spec.controlPlane.") ||
				o.root.at("metadata.labels").child("cluster.x-k8s.io/control-plane").node != nil {
				use = controlPlaneRole
			}
		}
	}
	isCluster := func(o *object) bool {
		return o != nil && o.provider == template.provider && o.becomes != "" && !o.isMachine()
	}
	for _, holder := range slices.DeleteFunc(holders, func(o *object) bool { return o == nil }) {
		for _, ref := range references(holder.root.at("spec")) {
			if isCluster(r.target(ref)) {
				return r.target(ref), use
			}
		}
	}
	candidates := slices.DeleteFunc(slices.Clone(r.objects), func(o *object) bool { return !isCluster(o) || !sameNamespace(o.namespace, template.namespace) })
	if len(candidates) == 1 {
		return candidates[0], use
	}
	return nil, use
}

// clusterOf returns the Cluster that an object belongs to, or nil.
func (r *run) clusterOf(o *object) *object {
	name := cmp.Or(o.root.at("spec.clusterName").peek(), o.root.at("metadata.labels").child("cluster.x-k8s.io/cluster-name").peek())
	for _, owner := range o.root.at("metadata.ownerReferences").items() {
		if owner.at("kind").peek() == "Cluster" {
			name = owner.at("name").peek()
		}
	}
	for _, cluster := range r.objects {
		if cluster.kind == "Cluster" && r.target(cluster.root.at("spec.controlPlaneRef")) == o {
			return cluster
		}
	}
	return r.find("Cluster", o.namespace, name)
}

// followReferences points an object that is passed on at Lathe's kinds.
func (r *run) followReferences(o *object) {
	if o.kind == "ClusterClass" {
		r.followPatches(o)
	}
	for _, ref := range references(o.root.at("spec")) {
		if target := r.target(ref); target != nil && target.becomes == "" || o.root.at("spec.providerID").has() {
			continue
		}
		if o.kind == "Cluster" && o.exists() {
			ref.note("apply this only as a new cluster; for the one that runs, use --live")
		}
		_, becomes := latheKind(ref.at("kind").peek())
		ref.at("kind").replace(becomes)
		ref.at("apiVersion").replace(infrav1.GroupVersion.String())
	}
}

// replace changes a word of an object that is passed on.
func (f field) replace(next string) {
	if f.has() && f.peek() != next {
		f.object.edits = append(f.object.edits, edit{f.node.Line, f.node.Column, f.node.Value, next})
		f.node.Value = next
	}
}
