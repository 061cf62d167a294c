package upgrade

import (
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/sim/forklift"
)

// importedVMs are in vCenter from the start. The release's example imports the first.
var importedVMs = []string{"legacy-app", "legacy-db", "legacy-cache"}

var forkliftKinds = kinds("forklift.konveyor.io", "v1beta1", "Provider", "NetworkMap", "StorageMap", "Plan", "Migration")

// addWarmImports makes two imports that copy their disks and then wait for a cutover.
func (l *lab) addWarmImports() {
	const object = "{apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: "
	l.create(busy,
		"{apiVersion: v1, kind: Secret, metadata: {name: vcenter}, stringData: {username: admin, password: "+forklift.Password+"}}",
		object+"LatheImportSource, metadata: {name: vcenter}, spec: {url: '"+forklift.URL+"', secretName: vcenter, insecure: true}}",
		object+"LatheImport, metadata: {name: half-import}, spec: {source: vcenter, mode: Warm, storageClass: standard, vms: [{name: legacy-db}]}}",
		object+"LatheImport, metadata: {name: doomed-import}, spec: {source: vcenter, mode: Warm, storageClass: standard, vms: [{name: legacy-cache}]}}",
	)
}

// haltImports stops Forklift's work, and deletes one import, which then waits for Forklift to cancel it.
func (l *lab) haltImports() (resume func()) {
	for _, name := range []string{"half-import", "doomed-import"} {
		l.awaitReason("LatheImport", name, infrav1.ReadyCondition, "WaitingForCutover")
	}
	l.forklift.Held.Store(busy, true)
	l.delete(busy, "doomed-import", &infrav1.LatheImport{})
	l.awaitReason("LatheImport", "doomed-import", infrav1.ReadyCondition, "Deleting")
	return func() {
		l.forklift.Held.Delete(busy)
		l.patch(busy, "half-import", &infrav1.LatheImport{}, "spec: {powerOffSource: true, cutover: '2001-01-01T00:00:00Z'}")
	}
}

// forkliftObjects returns the UID of each of Forklift's objects in the busy namespace. No garbage collector runs, so
// those of a deleted import stay.
func (l *lab) forkliftObjects() map[string]types.UID {
	uids := map[string]types.UID{}
	for _, object := range l.list(busy, forkliftKinds) {
		uids[describe(&object)] = object.GetUID()
	}
	return uids
}

// requireImported fails unless the warm import that had its cutover, and not the deleted one, has made a VM.
func (l *lab) requireImported() {
	var names []string
	for _, vm := range l.list(busy, kinds("kubevirt.io", "v1", "VirtualMachine")) {
		names = append(names, vm.GetName())
	}
	require.Equal(l, []string{"legacy-db"}, names)
}
