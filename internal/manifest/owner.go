package manifest

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// FieldOwner is the name under which the controller applies the objects of a plan or an import. Only an apply or a dry
// run under that name drops the fields that are no longer set.
const FieldOwner = "lathe-controller"

// Owns reports whether an object has an owner reference with the owner's UID.
func Owns(owner, object metav1.Object) bool {
	return slices.ContainsFunc(object.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == owner.GetUID() })
}
