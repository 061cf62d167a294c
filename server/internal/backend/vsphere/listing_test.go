package vsphere

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vapi/library"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func (l *lab) inventoryOf(worker *workertest.Worker, tenant string) *lathev1.InventoryResponse {
	l.t.Helper()
	answer, err := worker.Sites.Inventory(l.t.Context(), &lathev1.InventoryRequest{Ref: &lathev1.Selector{Site: workertest.SiteName, Tenant: tenant}})
	require.NoError(l.t, err)
	return answer
}

// validItems returns a tenant's inventory as "type name", after requiring that Validate accepts each item in its field.
func (l *lab) validItems(worker *workertest.Worker, tenant string) (listed []string) {
	l.t.Helper()
	const (
		machine = "machines: [{spec: {vsphere: {%s}}}]"
		domain  = "existingCluster: true\ncluster: {endpoint: {host: 192.0.2.9}, vsphere: {failureDomains: [{name: d, %s}]}}"
	)
	requests := map[string]string{
		"vsphere.template":             fmt.Sprintf(machine, "template: %q"),
		"vsphere.interfaces.network":   fmt.Sprintf(machine, "template: ubuntu-2404, interfaces: [{network: %q}]"),
		"vsphere.datastore":            fmt.Sprintf(machine, "template: ubuntu-2404, datastore: %q"),
		"vsphere.storagePolicy":        fmt.Sprintf(machine, "template: ubuntu-2404, storagePolicy: %q"),
		domainField + "computeCluster": fmt.Sprintf(domain, "computeCluster: %q"),
		domainField + "hostGroup":      fmt.Sprintf(domain, "computeCluster: DC0_C0, hostGroup: %q"),
	}
	for _, item := range l.inventoryOf(worker, tenant).GetItems() {
		require.Contains(l.t, requests, item.GetField())
		request := workertest.Read(l.t, fmt.Sprintf(requests[item.GetField()], item.GetName()), &lathev1.ValidateRequest{})
		request.Ref = &lathev1.Selector{Site: workertest.SiteName, Tenant: tenant}
		answer, err := worker.Sites.Validate(l.t.Context(), request)
		require.NoError(l.t, err)
		assert.True(l.t, answer.GetValid(), "%v: %v", item, answer.GetFindings())
		listed = append(listed, item.GetType()+" "+item.GetName())
	}
	return listed
}

func TestEveryItemOfTheInventoryFitsASpec(t *testing.T) {
	l := newLab(t)
	for _, folder := range []string{"east", "west"} {
		require.NoError(t, l.sim.Copy(vcenter.Template, "new", false, folder))
		require.NoError(t, l.sim.MarkAsTemplate("new"))
		require.NoError(t, l.sim.Rename("new", "node [1]"))
	}
	require.NoError(t, l.sim.Copy(vcenter.Template, "plain-vm", false))
	l.addLibraryTemplate("images", "base", vcenter.Template)
	twin := l.addLibraryTemplate("old", "base", vcenter.Template)
	_, err := l.sim.AddLibraryItem("other", "base", library.ItemTypeOVF)
	require.NoError(t, err)
	require.NoError(t, l.sim.RenameLibrary("other", "old"))
	first, err := l.sim.AddNSXPortGroup("lan", "/infra/segments/a", "a")
	require.NoError(t, err)
	second, err := l.sim.AddNSXPortGroup("lan", "/infra/segments/b", "b")
	require.NoError(t, err)
	require.NoError(t, l.sim.AddDatastore("closed"))
	l.sim.MaintainDatastore("closed")
	require.NoError(t, l.sim.AddDatastore("member"))
	require.NoError(t, l.sim.AddDatastoreCluster("pod", false, "member"))
	l.sim.AddHostGroup("rack", 0)

	listed := l.validItems(l.Worker, "")
	assert.Subset(t, listed, []string{
		"Template ubuntu-2404", "Template east/node [1]", "Template west/node [1]", "LibraryItem /images/base", "LibraryItem " + twin,
		"Network VM Network", "DistributedVirtualPortgroup DC0_DVPG0", "DistributedVirtualPortgroup " + first, "DistributedVirtualPortgroup " + second,
		"Datastore LocalDS_0", "Datastore member", "DatastoreCluster pod", "StoragePolicy vSAN Default Storage Policy",
		"ComputeCluster DC0_C0", "HostGroup rack",
	})
	assert.NotRegexp(t, "plain-vm|closed|DVUplinks", listed)
}

func TestAnImageHasItsSize(t *testing.T) {
	l := newLab(t)
	image := l.inventoryOf(l.Worker, "").GetItems()[0]
	assert.Equal(t, vcenter.Template, image.GetName())
	assert.Equal(t, []int64{2, 2048, 20}, []int64{int64(image.GetCpus()), int64(image.GetMemoryMib()), image.GetDiskGib()})
}

func TestATenantsInventoryHasOnlyWhatItMayName(t *testing.T) {
	l := newLab(t)
	for _, tenant := range []string{"team-a", "team-b"} {
		l.As(tenant).Run(l.As(tenant).Request(tenant+"-image", plainSpec))
		require.NoError(t, l.sim.PowerOff(tenant+"-image"))
		require.NoError(t, l.sim.MarkAsTemplate(tenant+"-image"))
		l.addLibraryTemplate("images", tenant, tenant+"-image")
		require.NoError(t, l.sim.AddDatastore(tenant+"-disks"))
		l.sim.AddHostGroup(tenant+"-rack", 0)
	}
	open := l.validItems(l.Worker, "team-a")
	assert.Subset(t, open, []string{"Template team-a-image", "LibraryItem /images/team-a"})
	assert.NotRegexp(t, "team-b-image|images/team-b", open)

	strict := l.withConfig(`isolation: Strict
allow: {templates: [ubuntu-2404, "/DC0/vm/team-*", "images/*"], networks: [/DC0/network/DC0_DVPG0], storage: ["{tenant}-*"],
  pools: [DC0_C0], hostGroups: ["{tenant}-*"]}`)
	assert.ElementsMatch(t, []string{
		"Template ubuntu-2404", "Template /DC0/vm/team-a-image", "LibraryItem images/team-a", "DistributedVirtualPortgroup /DC0/network/DC0_DVPG0",
		"Datastore team-a-disks", "ComputeCluster DC0_C0", "HostGroup team-a-rack",
	}, l.validItems(strict, "team-a"))
	assert.Empty(t, l.validItems(l.withConfig("isolation: Strict"), "team-a"))
}

func TestAnotherDatacentersItemsFitAFailureDomain(t *testing.T) {
	l := newLab(t)
	_, err := l.sim.AddDatacenter("DC1")
	require.NoError(t, err)
	both := l.another(func(site *lathev1.VSphereSite) {
		site.Datacenter = vcenter.Datacenter
		site.OtherDatacenters = []string{"DC1"}
	})
	there := map[string]string{}
	for _, item := range l.inventoryOf(both.Worker, "").GetItems() {
		if item.GetType() == "Datacenter" || item.GetDescription() == "for a failure domain with datacenter DC1" {
			there[item.GetType()] = item.GetName()
		}
	}
	require.Len(t, there, 4)
	_, findings := both.Validate(fmt.Sprintf(`existingCluster: true
cluster: {endpoint: {host: 192.0.2.9}, vsphere: {failureDomains: [{name: d, datacenter: %q, computeCluster: %q, datastore: %q, networks: [%q]}]}}`,
		there["Datacenter"], there["ComputeCluster"], there["Datastore"], there["Network"]))
	assert.Empty(t, findings)
	assert.NotEqual(t, vcenter.Network, there["Network"], "the main datacenter's network has that name")
}

func TestLibrariesThatMayNotBeReadAreAGap(t *testing.T) {
	l := newLab(t)
	l.sim.RefuseLibraries(http.StatusForbidden)
	answer := l.inventoryOf(l.Worker, "")
	assert.Equal(t, vcenter.Template, answer.GetItems()[0].GetName())
	require.Len(t, answer.GetGaps(), 1)
	assert.Contains(t, answer.GetGaps()[0].GetMessage(), "may not read the content libraries")
}
