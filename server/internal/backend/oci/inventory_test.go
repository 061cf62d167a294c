package oci

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func inventoryOf(t *testing.T, worker *workertest.Worker, tenant string) *lathev1.InventoryResponse {
	t.Helper()
	answer, err := worker.Sites.Inventory(t.Context(), &lathev1.InventoryRequest{Ref: &lathev1.Selector{Site: workertest.SiteName, Tenant: tenant}})
	require.NoError(t, err)
	return answer
}

func namesOf(inventory *lathev1.InventoryResponse, itemType string) (names []string) {
	for _, item := range inventory.GetItems() {
		if item.GetType() == itemType {
			names = append(names, item.GetName())
		}
	}
	return names
}

// specWith returns a spec that has an item in the field that the item names.
func specWith(t *testing.T, item *lathev1.InventoryItem) string {
	image, shape, subnet, groups, volumes, domain := sim.Image, sim.Shape, sim.Subnet, "", "", ""
	switch name := item.GetName(); item.GetField() {
	case "oci.image":
		image = name
	case "oci.shape":
		shape = name
	case "oci.vnic.subnet":
		subnet = name
	case "oci.vnic.networkSecurityGroups":
		groups = name
	case "oci.volumes.volumeId":
		volumes = "{volumeId: " + name + "}"
	case "failureDomain":
		domain = name
	default:
		require.Fail(t, "an unknown field", item)
	}
	switch item.GetName() {
	case sim.ARMImage, sim.ARMShape:
		image, shape = sim.ARMImage, sim.ARMShape
	case sim.FixedShape:
		domain = "AD-1"
	}
	return fmt.Sprintf("{failureDomain: %q, oci: {image: %q, shape: %s, vnic: {subnet: %q, networkSecurityGroups: [%s]}, volumes: [%s]}}",
		domain, image, shape, subnet, groups, volumes)
}

func requireValid(t *testing.T, worker *workertest.Worker, tenant, spec string) {
	t.Helper()
	request := workertest.Read(t, "machines: [{spec: "+spec+"}]", &lathev1.ValidateRequest{})
	request.Ref = &lathev1.Selector{Site: workertest.SiteName, Tenant: tenant}
	answer, err := worker.Sites.Validate(t.Context(), request)
	require.NoError(t, err)
	require.True(t, answer.GetValid(), "%s: %v", spec, answer.GetFindings())
}

func TestASpecTakesEveryItem(t *testing.T) {
	t.Parallel()
	for domainType, options := range map[string]sim.Options{
		"AvailabilityDomain": {PageSize: 2, Unverified: sim.OtherWay}, "FaultDomain": {OneDomain: true},
	} {
		l := startCloud(t, options).another()
		twins := []string{
			l.sim.Add("images", "AVAILABLE", sim.Doc{"displayName": "twin"}), l.sim.Add("images", "AVAILABLE", sim.Doc{"displayName": "twin"}),
		}
		l.sim.Add("images", "IMPORTING", sim.Doc{"displayName": "unfinished"})
		volume := l.sim.Add("volumes", "AVAILABLE", sim.Doc{"displayName": "data", "sizeInGBs": 50})

		inventory := inventoryOf(t, l.Worker, "team-a")
		assert.Empty(t, inventory.GetGaps())
		assert.ElementsMatch(t, append(twins, sim.Image, sim.ARMImage), namesOf(inventory, "Image"))
		assert.ElementsMatch(t, []string{sim.Shape, sim.ARMShape, sim.FixedShape}, namesOf(inventory, "Shape"))
		assert.ElementsMatch(t, []string{sim.Subnet, sim.PrivateSubnet}, namesOf(inventory, "Subnet"))
		assert.Equal(t, []string{sim.Group}, namesOf(inventory, "NetworkSecurityGroup"))
		assert.Equal(t, []string{volume}, namesOf(inventory, "Volume"))
		assert.Len(t, namesOf(inventory, domainType), 3)
		for _, item := range inventory.GetItems() {
			requireValid(t, l.Worker, "team-a", specWith(t, item))
			switch item.GetName() {
			case twins[0]:
				assert.Equal(t, "twin", item.GetDisplayName())
			case sim.FixedShape:
				assert.Equal(t, []int32{30, 240 << 10}, []int32{item.GetCpus(), item.GetMemoryMib()})
			case sim.Shape:
				assert.Zero(t, item.GetCpus())
			case volume:
				assert.EqualValues(t, 50, item.GetDiskGib())
			}
		}
	}
}

func TestTheInventoryHidesOtherTenantsThings(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	before := inventoryOf(t, l.Worker, "team-b").String()
	teamA := l.As("team-a")
	teamA.EnsureUntilReady("a", "oci: {}")
	// A namesake in another tenant's VCN does not make a name ambiguous either.
	added := l.sim.Add("subnets", "AVAILABLE", sim.Doc{"vcnId": l.idOf("vcns", "a-network"), "displayName": sim.PrivateSubnet, "cidrBlock": "10.0.64.0/24"})
	teamA.Run(teamA.Request("live", spec("volumes: [{sizeGB: 50}]")))
	teamA.Run(teamA.Request("kept", spec("volumes: [{sizeGB: 50}], preserveVolumes: true")))
	teamA.DeleteUntilGone("kept", "")
	l.sim.Add("volumes", "AVAILABLE", sim.Doc{"displayName": "old-lathe-volume-0"})

	assert.Equal(t, before, inventoryOf(t, l.Worker, "team-b").String())
	own := inventoryOf(t, l.Worker, "team-a")
	assert.Subset(t, namesOf(own, "Subnet"), []string{"a-workers", added})
	assert.Contains(t, namesOf(own, "NetworkSecurityGroup"), "a-workers")
	assert.Len(t, namesOf(own, "Volume"), 2)
	assert.Len(t, namesOf(inventoryOf(t, l.Worker, ""), "Volume"), 3)
}

func TestTheInventoryIsSpeltAsTheAllowListsAre(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	image := l.idOf("images", sim.Image)
	l.sim.Add("volumes", "AVAILABLE", sim.Doc{"displayName": "data"})
	lists := "templates: [" + image + "], subnets: [nodes]"
	assert.Len(t, namesOf(inventoryOf(t, l.withConfig("allow: {"+lists+"}"), "team-a"), "Shape"), 3, "that list is optional")

	strict := l.withConfig("isolation: Strict\nallow: {" + lists + `, instanceTypes: ["*.E5.*"]}`)
	var names []string
	for _, item := range inventoryOf(t, strict, "team-a").GetItems() {
		names = append(names, item.GetName())
	}
	require.Equal(t, []string{image, sim.Shape, sim.Subnet, "AD-1", "AD-2", "AD-3"}, names)
	requireValid(t, strict, "team-a", fmt.Sprintf("{oci: {image: %s, shape: %s, vnic: {subnet: %s}}}", names[0], names[1], names[2]))
}

func TestAListThatTheSiteMayNotReadIsAGap(t *testing.T) {
	t.Parallel()
	l := startCloud(t, sim.Options{Policy: documentedPolicy(t, "machines")}).another()
	inventory := inventoryOf(t, l.Worker, "team-a")
	require.Len(t, inventory.GetGaps(), 1)
	assert.Equal(t, lathev1.InventoryKind_INVENTORY_KIND_STORAGE, inventory.GetGaps()[0].GetKind())
	assert.Contains(t, inventory.GetGaps()[0].GetMessage(), "inspect volume-family")
	assert.Len(t, namesOf(inventory, "Image"), 2)
}
