// Package forklift knows Forklift's objects, its conditions and its inventory service. Nothing here contacts vCenter.
package forklift

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
	"github.com/cluster-api-lathe/lathe/internal/target"
)

var group = schema.GroupVersion{Group: "forklift.konveyor.io", Version: "v1beta1"}

// Forklift's kinds.
var (
	Provider   = group.WithKind("Provider")
	Host       = group.WithKind("Host")
	NetworkMap = group.WithKind("NetworkMap")
	StorageMap = group.WithKind("StorageMap")
	Plan       = group.WithKind("Plan")
	Migration  = group.WithKind("Migration")
)

// Fields is a part of an object's spec.
type Fields = map[string]any

// New returns an object to apply.
func New(kind schema.GroupVersionKind, name string, spec Fields) *owned.Object {
	object := owned.Named(kind, name)
	object.Object["spec"] = spec
	return object
}

// Ref is how Forklift's objects name each other.
func Ref(namespace, name string) Fields { return Fields{"namespace": namespace, "name": name} }

// Name is that of an owner's object for some role. The hash keeps "a" with role "b-c" apart from "a-b" with role "c".
func Name(owner, role string) string {
	return target.Distinct(owner+"-"+strings.ToLower(role), owner+"/"+role)
}

// The roles of a source's two Providers.
const (
	Source      = "source"
	Destination = "destination"
)
