package capi

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/sim/forklift"
	"github.com/cluster-api-lathe/lathe/internal/testutil/leftout"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/sandbox"
)

func forkliftKind(kind string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: "forklift.konveyor.io", Version: "v1beta1", Kind: kind}
}

// importLab has no worker, since imports need none.
func importLab(t *testing.T, args ...string) *lab {
	l := bareLab(t, shared)
	l.startController(append(l.inventoryFlags(), args...)...)
	return l
}

func (l *lab) inventoryFlags() []string {
	return must(box.Forklift.Flags(l.TempDir(), shared.account("lathe-controller").BearerToken))
}

func (l *lab) addSource(name, more string) {
	l.addSiteSecret(name, map[string]string{"username": "admin", "password": forklift.Password})
	l.apply(fmt.Sprintf("{%s, kind: LatheImportSource, metadata: {name: %s}, spec: {url: %q, secretName: %[2]s, ca: %[4]q%s}}", lathe, name, forklift.URL, box.VCenter.CA(), more))
}

// current is condition, but only about the latest spec.
func current(object metav1.Object, conditions []metav1.Condition, kind string) string {
	return condition(slices.DeleteFunc(conditions, func(c metav1.Condition) bool { return c.ObservedGeneration != object.GetGeneration() }), kind)
}

func (l *lab) awaitSource(name, kind, pattern string) (source *infrav1.LatheImportSource) {
	l.Helper()
	l.awaitMatch(name+"'s "+kind, pattern, func() string {
		source = find[infrav1.LatheImportSource](l, name)
		return current(source, source.Status.Conditions, kind)
	})
	return source
}

func (l *lab) awaitImport(name, pattern string) (found *infrav1.LatheImport) {
	l.Helper()
	l.awaitMatch(name+"'s Ready", pattern, func() string {
		found = find[infrav1.LatheImport](l, name)
		return current(found, found.Status.Conditions, "Ready")
	})
	return found
}

func (l *lab) addImport(name, spec string) error {
	return l.tryApply("{" + lathe + ", kind: LatheImport, metadata: {name: " + name + "}, spec: {source: a, storageClass: fast, " + spec + "}}")
}

// offer adds VMs to the lab's inventory, each with some NICs. A name's last letter does not count.
func (l *lab) offer(nics map[string]int) {
	var vms []forklift.VM
	for name, count := range nics {
		vm := forklift.VM{PowerState: "poweredOn", ID: "vm-" + strings.ReplaceAll(name, " ", ""), Name: name[:len(name)-1], MemoryMB: 1024, Disks: []forklift.Disk{{Datastore: forklift.Ref{ID: "datastore-2"}}}}
		vm.Path = "/DC0/vm/" + name[len(name)-1:] + "/" + vm.Name
		for _, network := range forklift.Networks[:count] {
			vm.NICs = append(vm.NICs, forklift.NIC{Network: forklift.Ref{ID: network.ID}})
			vm.Networks = append(vm.Networks, forklift.Ref{ID: network.ID})
		}
		vms = append(vms, vm)
	}
	box.Forklift.Extra.Store(l.name, vms)
}

func (l *lab) hasVM(name string) bool {
	return box.KubeVirt.Client.Get(l.Context(), client.ObjectKey{Namespace: l.name, Name: name}, &virt.VirtualMachine{}) == nil
}

// TestImports has them in one, since they share Forklift's installation and its outages.
func TestImports(t *testing.T) {
	t.Parallel()
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"the example, from before Forklift is installed", importExample},
		{"a source mirrors Forklift", sourceMirrorsForklift},
		{"hosts and namesakes", hostsAndNamesakes},
		{"a large inventory and its outage", largeInventory},
		{"mistakes and failures", importMistakes},
		{"warm imports and deletion", warmImportsAndDeletion},
		{"targets, cancel and retry", importTargetsAndRetries},
		{"blocked Plans", blockedImports},
	} {
		require.True(t, t.Run(step.name, step.run) || !strings.HasPrefix(step.name, "the example"))
	}
}

func importExample(t *testing.T) {
	l := importLab(t, "--imports=false")
	require.NoError(t, l.create(must(os.ReadFile(root+"/deploy/examples/import.yaml"))))
	l.await("the Secret to be seen", func() string { return wait.Unless(len(find[corev1.Secret](l, "vcenter-login").Finalizers) > 0, "no") })
	assert.Empty(t, find[infrav1.LatheImportSource](l, "vcenter").Status.Conditions)
	l.restartController(l.inventoryFlags()...)
	l.awaitSource("vcenter", "VDDKConfigured", "False NoVDDK: .*warm imports are ruled out")
	l.awaitSource("vcenter", "Ready", "False ForkliftMissing")
	l.awaitImport("legacy", "False ForkliftMissing")
	assert.Empty(t, l.requests.matching(`forklift\S+/namespaces/`), "nothing is watched while it is absent")

	require.NoError(t, box.Forklift.Install(box.Management))
	if leftout.OutsideData(t, "the check of Forklift's objects against their real CRDs") != "" {
		misspelt := must(manifest.Read([]byte("{apiVersion: forklift.konveyor.io/v1beta1, kind: Plan, metadata: {name: a}, spec: {targetNamespce: a}}")))[0]
		assert.ErrorContains(t, l.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(misspelt), client.FieldOwner("test")), "field not declared in schema")
	}
	assert.Regexp(t, `(?s)\[#+\.+\] +\d+%  Importing.*legacy-app +Succeeded +\[#{20}\] 100% +legacy-app`, l.lathe("import", "status", l.expand("$/legacy"), "--wait"))
	assert.True(t, l.hasVM(sandbox.LegacyVM))
	assert.False(t, box.VCenter.VMs(sandbox.LegacyVM)[0].On)
	l.awaitSource("vcenter", "Ready", "True Ready: .*certificate verification is skipped")
	l.awaitSource("vcenter", "InventoryCurrent", "True")
	assert.Regexp(t, `(?m)^vm-\d+ +legacy-app +\w+ +2 +2048Mi +20Gi +VM Network`, l.lathe("import", "vms", l.expand("$/vcenter")))
	for _, request := range l.requests.matching(writes + `\S*/forklift`) {
		assert.Contains(t, request, "force=true", "each write is an apply, which refuses a field that the CRD lacks")
	}

	// It never runs again, even without its status and its Migration.
	l.controller.Stop(terminate)
	require.NoError(t, l.Delete(t.Context(), &l.all(forkliftKind("Migration"))[0]))
	require.NoError(t, l.Status().Patch(t.Context(), named[infrav1.LatheImport](l, "legacy"), l.mergePatch("status: {finished: null, conditions: null}")))
	l.startController(l.inventoryFlags()...)
	l.awaitImport("legacy", "False MigrationLost")
	assert.Empty(t, l.names(forkliftKind("Migration")))
	assert.ErrorContains(t, tryPatch[infrav1.LatheImport](l, "legacy", "spec: {vms: [{name: other}]}"), "has started")
	remove[infrav1.LatheImport](l, "legacy")
	awaitGone[infrav1.LatheImport](l, "legacy")
	assert.True(t, l.hasVM(sandbox.LegacyVM))
}

func sourceMirrorsForklift(t *testing.T) {
	l := importLab(t)
	l.addSource("a", "")
	l.awaitSource("a", "Ready", "True")

	box.Forklift.Held.Store(l.name, true)
	patch[corev1.Secret](l, "a", "stringData: {password: planted-marker}")
	l.awaitSource("a", "Ready", "Unknown NotTested")
	box.Forklift.Held.Delete(l.name)
	l.awaitSource("a", "Ready", "False LoginRefused: vCenter: .*incorrect user name or password")
	patch[corev1.Secret](l, "a", "stringData: {password: ''}")
	l.awaitSource("a", "Ready", "False InvalidSecret")
	patch[corev1.Secret](l, "a", "stringData: {password: "+forklift.Password+"}")
	l.awaitSource("a", "Ready", "True")
	for _, step := range [][2]string{
		{"ca: other", "False Untrusted: .*unknown authority"},
		{"url: 'https://typo.example.com'", "False ConnectionFailed: .*no such host"},
		{"url: 'https://169.254.169.254'", "False InvalidSpec: spec.url"},
	} {
		patch[infrav1.LatheImportSource](l, "a", "spec: {"+step[0]+"}")
		l.awaitSource("a", "Ready", step[1])
	}
	assert.NotContains(t, fmt.Sprint(l.all(forkliftKind("Provider"))), "169.254")
}

func hostsAndNamesakes(t *testing.T) {
	l := importLab(t)
	l.addSiteSecret("esxi", map[string]string{"user": "root", "password": forklift.Password})
	const one, two = "{id: host-1, address: 10.9.0.1, secretName: esxi, insecure: true}", "{id: host-2, address: 10.9.0.2, secretName: esxi, insecure: true}"
	l.addSource("a", ", hosts: ["+one+", "+two+"]")
	l.addSource("a-destination", ", hosts: ["+one+"]")
	count := func(hosts, secrets int) {
		l.Helper()
		l.awaitMatch("the Providers, Hosts and Secrets", fmt.Sprint(4, hosts, 3+secrets, " ."), func() string {
			return fmt.Sprint(len(l.names(forkliftKind("Provider"))), len(l.names(forkliftKind("Host"))), len(l.names(corev1.SchemeGroupVersion.WithKind("Secret"))), " .")
		})
	}
	for _, name := range []string{"a", "a-destination"} {
		l.awaitSource(name, "Ready", "True")
		l.awaitSource(name, "HostsReady", "True")
	}
	count(3, 5)
	patch[corev1.Secret](l, "esxi", "stringData: {password: wrong}")
	l.awaitSource("a", "HostsReady", "False LoginRefused: host host-1.*; host host-2")
	l.awaitSource("a", "Ready", "True")
	patch[corev1.Secret](l, "esxi", "stringData: {password: "+forklift.Password+"}")
	patch[infrav1.LatheImportSource](l, "a", "spec: {hosts: ["+two+"]}")
	l.awaitSource("a", "HostsReady", "True")
	count(2, 4)

	// An object that has lost its owner is someone else's, whatever its labels say.
	l.controller.Stop(terminate)
	hosts := l.all(forkliftKind("Host"))
	theirs := &hosts[slices.IndexFunc(l.names(forkliftKind("Host")), func(name string) bool { return strings.HasPrefix(name, "a-host-2") })]
	require.NoError(t, l.Patch(t.Context(), theirs, l.mergePatch("{metadata: {ownerReferences: null}, spec: {ipAddress: 10.0.0.9}}")))
	l.startController(l.inventoryFlags()...)
	l.awaitSource("a", "HostsReady", "False NotOwned: Host a-host-2")
	patch[infrav1.LatheImportSource](l, "a", "spec: {hosts: null}")
	l.awaitSource("a", "HostsReady", "True")
	count(2, 3)
	assert.Contains(t, fmt.Sprint(l.all(forkliftKind("Host"))), "10.0.0.9")
}

func largeInventory(t *testing.T) {
	l := importLab(t, "--inventory-recheck=1s", "--vddk-image=vddk")
	// Templates make some pages short, and one empty.
	vms := make([]forklift.VM, 10900)
	for i := range vms {
		vms[i] = forklift.VM{ID: fmt.Sprint("vm-x", i), Name: fmt.Sprint("many-", i), Path: strings.Repeat("/folder", 10), IsTemplate: i >= 400 && i < 1300}
	}
	box.Forklift.Extra.Store(l.name, vms)
	box.Forklift.Alone.Store(l.name, true)
	l.addSource("a", "")
	pages := l.awaitSource("a", "InventoryCurrent", "True").Status.Inventory.Pages
	require.Greater(t, len(pages), 3)
	listed := func() int {
		var all []infrav1.SourceVM
		text := must(output([]string{"KUBECONFIG=" + l.home.KubeconfigFile}, filepath.Join(bin, "lathe"), "import", "vms", l.expand("$/a"), "-o", "json"))
		require.NoError(t, json.Unmarshal(text, &all))
		return len(all)
	}
	assert.Equal(t, 10000, listed())

	restore := box.Forklift.Outage()
	stale := l.awaitSource("a", "InventoryCurrent", "False InventoryStale: the inventory service cannot be reached")
	assert.Contains(t, condition(stale.Status.Conditions, "Ready"), "True")
	assert.Equal(t, 10000, listed())
	box.Forklift.Extra.Store(l.name, vms[:3])
	restore()
	l.await("one page", func() string {
		left := l.names(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
		return wait.Unless(len(left) == 1 && find[infrav1.LatheImportSource](l, "a").Status.Inventory.Count == 3, left)
	})

	// Forklift has added a default to the Provider, and the list is read again and again.
	l.awaitSource("a", "Ready", "True")
	l.awaitSource("a", "InventoryCurrent", "True")
	l.controller.Stop(terminate)
	assert.Contains(t, fmt.Sprint(l.all(forkliftKind("Provider"))), "sdkEndpoint:vcenter vddkInitImage:vddk")
	before := l.requests.matching(writes)
	l.startController(append(l.inventoryFlags(), "--inventory-recheck=1s", "--vddk-image=vddk")...)
	l.await("some rechecks", func() string {
		return wait.Unless(l.metric(`controller_runtime_reconcile_total\{controller="latheimportsource"`) > 8, "fewer")
	})
	assert.Equal(t, before, l.requests.matching(writes))

	l.restartController(append(l.inventoryFlags(), "--inventory-ca-file", l.write("ca", box.VCenter.CA()))...)
	l.awaitSource("a", "InventoryCurrent", "False InventoryStale: .*x509")
}

func importMistakes(t *testing.T) {
	l := importLab(t)
	l.offer(map[string]int{"twin1": 1, "twin2": 1, "Two NICs1": 2, "broken1": 0, "my-twin1": 1})
	assert.ErrorContains(t, l.addImport("b", "vms: [{name: twin}]"), "set powerOffSource")
	require.NoError(t, l.addImport("b", "powerOffSource: true, vms: [{name: twin}, {name: Two NICs}, {id: vm-none}, {name: ubuntu-2404}], networks: [{source: nope, type: Pod}]"))
	l.awaitImport("b", "False WaitingForSource")
	l.addSource("a", "")
	l.awaitImport("b", `False InvalidSpec: spec.networks\[0\]: .*"nope"; spec.vms\[0\]: "twin" is ambiguous.*`+
		`spec.vms\[2\]: .*"vm-none"; spec.vms\[3\]: .*has 2 NICs, so its network "VM Network" needs a mapping`)
	patch[infrav1.LatheImport](l, "b", "spec: {vms: [{name: Two NICs}], networks: [{source: VM Network, type: Pod}, {source: dvportgroup-1, type: Pod}]}")
	l.awaitImport("b", "False InvalidSpec: .*2 NICs on the pod network")
	patch[infrav1.LatheImport](l, "b", "spec: {storageClass: missing, networks: [{source: VM Network, type: Pod}, {source: dvportgroup-1, type: Ignored}]}")
	l.awaitImport("b", "False ForkliftRefused: the StorageMap: Destination storage not valid")
	assert.Empty(t, l.names(forkliftKind("Migration")))
	require.NoError(t, l.addImport("warm", "mode: Warm, vms: [{name: 1/twin}]"))
	l.awaitImport("warm", "False NoVDDK")

	for flags, want := range map[string]string{
		"--source typo --vm broken":                       `has no LatheImportSource "typo"; it has a`,
		"--source a --vm typo --id vm-0 --network x=Pod":  `--network: the source has no network "x"; --vm: the source has no VM "typo"; --id: `,
		"--source a --vm broken --target-name broken=A_B": "lathe: --target-name: ",
	} {
		output, code := l.run(filepath.Join(bin, "lathe"), strings.Fields(l.expand("import start $/c --storage-class fast --power-off-source "+flags))...)
		assert.NotZero(t, code)
		assert.Contains(t, output, want)
		assert.Nil(t, find[infrav1.LatheImport](l, "c"), flags)
	}

	output, code := l.run(filepath.Join(bin, "lathe"), "import", "start", l.expand("$/c"), "--source", "a", "--storage-class", "fast", "--power-off-source", "--wait",
		"--vm", "Two NICs", "--id", "vm-broken1", "--vm", "2/twin", "--network", "VM Network=Pod", "--network", "DC0_DVPG0=storage")
	assert.Equal(t, 8, code)
	assert.Regexp(t, `(?s)ImportFailed: 2 of 3 VMs.*Two NICs +Succeeded .* two-nics.*broken +Failed .*Guest conversion failed`, output)
	assert.Contains(t, fmt.Sprint(l.all(forkliftKind("NetworkMap"))), l.expand("name:storage namespace:$ type:multus"))
	assert.True(t, l.hasVM("two-nics"))
	assert.Contains(t, output, "these source VMs are left powered off: broken;")
	assert.Contains(t, output, "Warning: Target VM name does not comply", "Forklift drops this one when the run starts")
	assert.Contains(t, output, "Warning: Static IPs are not preserved")
	assert.False(t, box.Forklift.IsOn(l.name, "vm-broken1"))
}

func warmImportsAndDeletion(t *testing.T) {
	l := importLab(t, "--vddk-image=vddk")
	l.offer(map[string]int{"kept1": 1, "dropped1": 1, "windows1": 1})
	l.addSource("a", "")
	require.NoError(t, l.addImport("windows", "powerOffSource: true, vms: [{name: windows}]"))
	for _, name := range []string{"kept", "dropped"} {
		require.NoError(t, l.addImport(name, "mode: Warm, vms: [{name: "+name+"}]"))
		l.awaitImport(name, "False WaitingForCutover")
	}
	l.awaitMatch("the VirtualMachine to run", ".*WaitForGuestReboots", func() string { return fmt.Sprint(find[infrav1.LatheImport](l, "windows").Status.VMs) })
	remove[infrav1.LatheImport](l, "windows")
	l.awaitImport("windows", "False Deleting")
	remove[infrav1.LatheImportSource](l, "a")
	l.awaitSource("a", "Ready", "False WaitingForImports: .*dropped, kept")

	box.Forklift.Held.Store(l.name, true)
	remove[infrav1.LatheImport](l, "dropped")
	l.awaitImport("dropped", "False Deleting")
	assert.Contains(t, fmt.Sprint(l.all(forkliftKind("Migration"))), "cancel:[map[id:vm-dropped1]]")
	box.Forklift.Held.Delete(l.name)
	awaitGone[infrav1.LatheImport](l, "dropped")

	box.Forklift.Repaired.Store(l.name, true)

	const cutover = "cutover: '2001-01-01T00:00:00Z'"
	assert.ErrorContains(t, tryPatch[infrav1.LatheImport](l, "kept", "spec: {"+cutover+"}"), "set powerOffSource")
	assert.True(t, box.Forklift.IsOn(l.name, "vm-kept1"))
	assert.Contains(t, l.lathe("import", "cutover", l.expand("$/kept"), "--power-off-source"), "will power the source VMs off")
	assert.Equal(t, "kept", l.awaitImport("kept", "True Imported").Status.VMs[0].VirtualMachine)
	awaitGone[infrav1.LatheImportSource](l, "a")
	assert.Equal(t, []bool{true, false}, []bool{l.hasVM("kept"), l.hasVM("dropped")})
	assert.True(t, l.hasVM("windows"), "it was running when its import was deleted")
	assert.False(t, box.Forklift.IsOn(l.name, "vm-windows1"), "it must not run twice")
}
