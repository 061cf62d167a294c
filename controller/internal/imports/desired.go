package imports

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/forklift"
	"github.com/cluster-api-lathe/lathe/controller/internal/owned"
)

// childName is the name of an import's maps, Plan and Migration.
func childName(object *infrav1.LatheImport) string { return forklift.Name(object.Name, "import") }

func providers(object *infrav1.LatheImport) forklift.Fields {
	return forklift.Fields{
		"source":      forklift.Ref(object.Namespace, forklift.Name(object.Spec.Source, forklift.Source)),
		"destination": forklift.Ref(object.Namespace, forklift.Name(object.Spec.Source, forklift.Destination)),
	}
}

func desiredNetworkMap(object *infrav1.LatheImport, chosen *choice) *owned.Object {
	entries := []any{}
	for _, id := range slices.Sorted(maps.Keys(chosen.networks)) {
		mapping := chosen.networks[id]
		destination := forklift.Fields{}
		if mapping.Name != "" {
			destination = forklift.Ref(object.Namespace, mapping.Name)
		}
		destination["type"] = strings.ToLower(mapping.Type)
		entries = append(entries, forklift.Fields{"source": forklift.Fields{"id": id}, "destination": destination})
	}
	return forklift.New(forklift.NetworkMap, childName(object), forklift.Fields{"provider": providers(object), "map": entries})
}

func desiredStorageMap(object *infrav1.LatheImport, chosen *choice) *owned.Object {
	entries := []any{}
	for _, id := range chosen.datastores {
		destination := forklift.Fields{"storageClass": object.Spec.StorageClass}
		entries = append(entries, forklift.Fields{"source": forklift.Fields{"id": id}, "destination": destination})
	}
	return forklift.New(forklift.StorageMap, childName(object), forklift.Fields{"provider": providers(object), "map": entries})
}

func desiredPlan(object *infrav1.LatheImport, chosen *choice) *owned.Object {
	vms := []any{}
	for _, vm := range chosen.vms {
		vms = append(vms, forklift.Fields{"id": vm.ID})
	}
	mapRef := forklift.Ref(object.Namespace, childName(object))
	return forklift.New(forklift.Plan, childName(object), forklift.Fields{
		"provider": providers(object), "map": forklift.Fields{"network": mapRef, "storage": mapRef},
		"targetNamespace": object.Namespace, "vms": vms,
		// Releases of Forklift differ in which of these two they read.
		"type": strings.ToLower(string(object.Spec.Mode)), "warm": object.Spec.Mode == infrav1.ImportWarm,
	})
}

func desiredMigration(object *infrav1.LatheImport, cancel []any) *owned.Object {
	spec := forklift.Fields{"plan": forklift.Ref(object.Namespace, childName(object))}
	if cutover := object.Spec.Cutover; cutover != nil {
		spec["cutover"] = cutover.ToUnstructured()
	}
	if len(cancel) > 0 {
		spec["cancel"] = cancel
	}
	return forklift.New(forklift.Migration, childName(object), spec)
}

// vmsOf returns a reference to each of a Plan's VMs.
func vmsOf(plan *owned.Object) (refs []any) {
	vms, _, _ := unstructured.NestedSlice(plan.Object, "spec", "vms")
	for _, vm := range vms {
		refs = append(refs, forklift.Fields{"id": vm.(forklift.Fields)["id"]})
	}
	return refs
}
