package convert

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

// Counterparts are Lathe's objects for those of a cluster that runs.
type Counterparts struct {
	// Objects has a LatheCluster, LatheMachineTemplate or LatheMachine for each old one, under the same name.
	Objects []*unstructured.Unstructured
	// Losses and Notes are as in Result.
	Losses, Notes []Message
}

// Existing converts the objects of one running cluster, as the API server has them, for lathe adopt. A machine gets the
// spec that it would be created from, without its provider ID. site is as in Options.
func Existing(objects []*unstructured.Unstructured, site string) (Counterparts, error) {
	var input bytes.Buffer
	for _, object := range objects {
		text, err := prepareExisting(object).MarshalJSON()
		if err != nil {
			return Counterparts{}, err
		}
		input.WriteString("---\n")
		input.Write(text)
	}
	result, err := Convert(input.Bytes(), Options{Site: site})
	if err != nil {
		return Counterparts{}, err
	}
	converted, err := manifest.Read([]byte(result.Text))
	if err != nil {
		return Counterparts{}, fmt.Errorf("the result: %w", err)
	}
	for _, object := range converted {
		if err := keepFailureDomainNames(object); err != nil {
			return Counterparts{}, err
		}
	}
	isNotLathes := func(object *unstructured.Unstructured) bool {
		return object.GetAPIVersion() != infrav1.GroupVersion.String() || !strings.HasPrefix(object.GetKind(), "Lathe")
	}
	// A note about a whole object says how to use the printed file. One about a machine would apply only to building it.
	isNeedless := func(note Message) bool {
		kind, _, _ := strings.Cut(note.Object, " ")
		return note.Path == "" || strings.HasSuffix(kind, "Machine")
	}
	return Counterparts{
		Objects: slices.DeleteFunc(converted, isNotLathes),
		Losses:  result.Losses,
		Notes:   slices.DeleteFunc(result.Notes, isNeedless),
	}, nil
}

// prepareExisting returns a copy of an object without what only records that it exists.
func prepareExisting(live *unstructured.Unstructured) *unstructured.Unstructured {
	object := live.DeepCopy()
	object.SetManagedFields(nil)
	remove := func(path ...string) { unstructured.RemoveNestedField(object.Object, path...) }
	remove("status")
	remove("metadata", "generateName")
	remove("metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")

	kind := object.GroupVersionKind().GroupKind()
	_, newKind := latheKind(kind.Kind)
	switch {
	// Convert warns against applying a Cluster that exists. lathe adopt changes only its reference.
	case kind == schema.GroupKind{Group: "cluster.x-k8s.io", Kind: "Cluster"}:
		object.SetUID("")
	// The site's tenants decide who may use it.
	case kind.Kind == "OCIClusterIdentity":
		remove("spec", "allowedNamespaces")
	// Cluster API or the old provider has written these.
	case newKind == "LatheMachine":
		remove("spec", "providerID")
		remove("spec", "instanceId")
		remove("spec", "failureDomain")
	}
	if kind.Kind == "KubevirtMachine" {
		// The machine has joined, so no check remains. The spec is a mapping, since the API server has validated it.
		_ = unstructured.SetNestedField(object.Object, "none", "spec", "virtualMachineBootstrapCheck", "checkStrategy")
	}
	return object
}

// keepFailureDomainNames has an OCI cluster report the names that its Machines have. Under others, a control plane would
// count its machines as being in no failure domain. A vSphere cluster keeps its zones' names anyway.
func keepFailureDomainNames(object *unstructured.Unstructured) error {
	_, isOnOCI, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "oci")
	if object.GetKind() != "LatheCluster" || !isOnOCI {
		return nil
	}
	return unstructured.SetNestedField(object.Object, true, "spec", "oci", "numberedFailureDomains")
}
