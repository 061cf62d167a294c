package kubevirt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// inventory returns each item as "type name", with NS for the lab's namespace. It leaves out the cluster-scoped objects
// of other tests, which are named after their labs.
func (l *lab) inventory(tenant string, kind lathev1.InventoryKind) (items map[string]*lathev1.InventoryItem, gaps []*lathev1.InventoryGap) {
	l.t.Helper()
	answer, err := l.Sites.Inventory(l.t.Context(), &lathev1.InventoryRequest{Ref: &lathev1.Selector{Site: workertest.SiteName, Tenant: tenant}, Kind: kind})
	require.NoError(l.t, err)
	items = map[string]*lathev1.InventoryItem{}
	for _, item := range answer.GetItems() {
		if name := strings.ReplaceAll(item.GetName(), l.namespace, "NS"); !strings.HasPrefix(name, "lab-") {
			items[item.GetType()+" "+name] = item
		}
	}
	return items, answer.GetGaps()
}

func (l *lab) inventoryNames(tenant string, kind lathev1.InventoryKind) (names []string) {
	l.t.Helper()
	items, gaps := l.inventory(tenant, kind)
	assert.Empty(l.t, gaps)
	for name := range items {
		names = append(names, name)
	}
	return names
}

func (l *lab) addClaim(metadata string) {
	l.add("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: NS, " + metadata + "}, " +
		"spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}")
}

func TestInventory(t *testing.T) {
	base := newLab(t)
	const everyKind = lathev1.InventoryKind_INVENTORY_KIND_UNSPECIFIED
	items, gaps := base.inventory("", everyKind)
	assert.Empty(t, items)
	assert.Len(t, gaps, 7, "the account may list none of them")

	require.NoError(t, base.access.ShowInventory(t.Context()))
	require.NoError(t, base.cluster.AddCatalogue(t.Context(), base.namespace))
	require.NoError(t, base.cluster.AddCatalogue(t.Context(), base.namespace+"-other"))
	base.addClaim("name: debian")
	base.add("{apiVersion: v1, kind: Node, metadata: {name: NS, labels: {" + zoneLabel + ": NS}}}")
	base.add("{apiVersion: instancetype.kubevirt.io/v1beta1, kind: VirtualMachineInstancetype, metadata: {namespace: NS, name: own}, " +
		"spec: {cpu: {guest: 3}, memory: {guest: 6Gi}}}")
	own := []string{
		"DataSource ubuntu-2404", "PersistentVolumeClaim debian", "NetworkAttachmentDefinition lan", "StorageClass standard", "Zone NS",
		"VirtualMachineClusterInstancetype u1.medium", "VirtualMachineClusterInstancetype u1.large", "VirtualMachineInstancetype own",
	}
	assert.ElementsMatch(t, own, base.inventoryNames("a", everyKind))
	items, _ = base.inventory("", everyKind)
	size := items["VirtualMachineInstancetype own"]
	assert.Equal(t, []int32{3, 6144}, []int32{size.GetCpus(), size.GetMemoryMib()})
	assert.EqualValues(t, 10, items["DataSource ubuntu-2404"].GetDiskGib())

	sharing := base.configured("kubevirt: {sharedNamespaces: ['" + base.namespace + "-*']}")
	assert.ElementsMatch(t, append(own, "DataSource NS-other/ubuntu-2404", "NetworkAttachmentDefinition NS-other/lan"), sharing.inventoryNames("", everyKind))

	listing := base.configured(strings.ReplaceAll(`{kubevirt: {sharedNamespaces: [NS-other]},
allow: {volumes: [NS-other/ubuntu-2404, debian], networks: [NS/lan], instanceTypes: [u1.large]}}`, "NS", base.namespace))
	assert.ElementsMatch(t,
		[]string{
			"DataSource NS-other/ubuntu-2404", "PersistentVolumeClaim debian", "NetworkAttachmentDefinition NS/lan",
			"VirtualMachineClusterInstancetype u1.large", "Zone NS",
		},
		listing.inventoryNames("a", everyKind))

	base.run("m", template("", "dataVolumeTemplates: [{metadata: {name: root}, spec: {storage: {}, sourceRef: {kind: DataSource, name: "+sim.Image+"}}}]", rootMount))
}

func TestInventoryHidesOtherTenantsThings(t *testing.T) {
	l := newLab(t)
	const images = lathev1.InventoryKind_INVENTORY_KIND_IMAGE
	require.NoError(t, l.access.ShowInventory(t.Context()))
	disk, _ := l.partsFor("a", "first")
	l.addClaim("name: " + disk)
	l.addClaim(fmt.Sprintf("name: restored, annotations: {%s: %q}", marksKey, l.vm("first").Annotations[marksKey]))
	l.addClaim("name: persistent-state-for-first")
	l.add("{apiVersion: cdi.kubevirt.io/v1beta1, kind: DataSource, metadata: {namespace: NS, name: theirs}, spec: {source: {pvc: {namespace: NS, name: " + disk + "}}}}")
	assert.Equal(t, []string{"DataSource theirs"}, l.inventoryNames("a", images))
	assert.Empty(t, l.inventoryNames("b", images))

	// A pattern does not share the namespace that is another tenant's own.
	require.NoError(t, l.cluster.AddCatalogue(t.Context(), l.namespace+"-other"))
	separate := l.configured("kubevirt: {tenantNamespace: true, sharedNamespaces: ['" + l.namespace + "-*']}")
	assert.Empty(t, separate.inventoryNames(l.namespace, images))
	assert.Equal(t, []string{"DataSource ubuntu-2404"}, separate.inventoryNames(l.namespace+"-other", images))
}
