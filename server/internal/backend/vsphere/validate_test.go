package vsphere

import (
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func TestFiveMistakesGiveFiveFindingsAndNoChange(t *testing.T) {
	l := newLab(t)
	l.AwaitHealth(healthy)
	before := l.sim.Calls()
	answer, findings := l.Validate(`machines: [{count: 3, spec: {vsphere: {template: ubuntu-2404,
  folder: nope, datastore: nope, resourcePool: nope, interfaces: [{network: nope}], cloneMode: Linked, diskGiB: 40}}}]`)
	const at = " machines[0].spec.vsphere."
	assert.ElementsMatch(t, []string{
		"ERROR folder" + at + "folder", "ERROR datastore" + at + "datastore", "ERROR resource-pool" + at + "resource_pool",
		"ERROR networks" + at + "interfaces[0].network", "ERROR disks" + at + "disk_gib",
	}, findings)
	assert.False(t, answer.GetValid())
	for method, count := range l.sim.Calls() {
		if count > before[method] {
			// A view belongs to the session, and is no part of the inventory.
			assert.Contains(t, []string{"RetrievePropertiesEx", "CreateContainerView", "DestroyView", "FetchUserPrivilegeOnEntities", "WaitForUpdatesEx"}, method)
		}
	}
}

func TestABrokenRuleHidesNoOtherMistake(t *testing.T) {
	_, findings := newLab(t).Validate(`machines: [{}, {spec: {oci: {image: i, shape: s}}},
  {spec: {role: Boss, vsphere: {cloneMode: Instant, folder: nope, interfaces: [{mtu: 1500}]}}}]`)
	const at = " machines[2].spec."
	assert.ElementsMatch(t, []string{
		"ERROR format machines[0].spec", "ERROR spec machines[1].spec.oci", "ERROR format" + at + "role", "ERROR format" + at + "vsphere.template",
		"ERROR format" + at + "vsphere.clone_mode", "ERROR format" + at + "vsphere.interfaces[0].network", "ERROR folder" + at + "vsphere.folder",
	}, findings)
}

func TestCapacityPrivilegesAndTags(t *testing.T) {
	l := newLab(t)
	l.addDomains()
	tag, err := l.sim.AddTag("os", "ubuntu")
	require.NoError(t, err)
	request := "existingCluster: true\ncluster: {endpoint: {host: 192.0.2.10}, vsphere: {" + twoDomains + `}}
machines:
  - {count: 2, spec: {role: ControlPlane, vsphere: {template: ubuntu-2404, requiredTemplateTags: [os/ubuntu]}}}
  - {count: 40, spec: {failureDomain: annex, vsphere: {template: ubuntu-2404, cpus: 8, memoryMiB: 65536, diskGiB: 60000, pciDevices: [{vgpuProfile: t4}]}}}`
	l.sim.Revoke("Host.Inventory.EditCluster", "VirtualMachine.Config.DiskExtend", "VirtualMachine.Config.AddNewDisk")
	answer, findings := l.Validate(request)
	assert.ElementsMatch(t, []string{
		"ERROR tags machines[0].spec.vsphere.required_template_tags[0]",
		"ERROR privileges machines[0].spec.vsphere.resource_pool", "ERROR privileges machines[1].spec.vsphere.folder",
		"WARNING capacity machines[0].spec.vsphere.resource_pool",
		"WARNING capacity machines[1].spec.vsphere.resource_pool", "WARNING capacity machines[1].spec.vsphere.datastore",
	}, findings)
	assert.Regexp(t, `on /DC0/vm the user lacks: VirtualMachine.Config.DiskExtend"`, answer.String())
	assert.Equal(t, [][3]int32{{2, 2048, 0}, {8, 65536, 1}}, workertest.Sizes(answer))

	l.sim.Revoke()
	require.NoError(t, l.sim.Tag(l.vm("ubuntu-2404").ID, tag))
	answer, findings = l.Validate(request)
	assert.True(t, answer.GetValid(), findings)
}

func TestAWrongSiteIsAFindingAndAnOutageIsNot(t *testing.T) {
	l := newLab(t)
	for finding, edit := range map[string]func(*lathev1.VSphereSite){
		"trust site: .*SHA-256 thumbprint is ..:": func(s *lathev1.VSphereSite) { s.Ca, s.Thumbprint = "", strings.Repeat("ab", 32) },
		"login site":                    func(s *lathev1.VSphereSite) { s.Password = "wrong" },
		`site site: .*datacenter "DC9"`: func(s *lathev1.VSphereSite) { s.Datacenter = "DC9" },
		"datacenter site.datastore":     func(s *lathev1.VSphereSite) { s.Datastore = "nope" },
	} {
		answer, findings := l.another(edit).Validate("machines: [{spec: {" + plainSpec + "}}]")
		require.Len(t, findings, 1)
		assert.Regexp(t, "^ERROR "+finding, findings[0]+": "+answer.GetFindings()[0].GetMessage())
	}
	defer l.sim.Outage()()
	_, err := l.Sites.Validate(t.Context(), &lathev1.ValidateRequest{Ref: &lathev1.Selector{Site: workertest.SiteName}})
	workertest.Refused(t, err, fault.SiteUnreachable)
}

func TestANewClustersAddressMustBeFree(t *testing.T) {
	l := newLab(t)
	_, port, err := net.SplitHostPort(strings.TrimPrefix(l.sim.URL, "https://"))
	require.NoError(t, err)
	taken := "cluster: {endpoint: {host: 127.0.0.1, port: " + strings.TrimSuffix(port, "/sdk") + "}}"
	_, findings := l.Validate(taken)
	assert.Equal(t, []string{"ERROR endpoint-free cluster.endpoint.host"}, findings)
	_, findings = l.Validate(taken + "\nexistingCluster: true")
	assert.Empty(t, findings)
	_, findings = l.another(func(s *lathev1.VSphereSite) { s.SkipEndpointProbe = true }).Validate(taken)
	assert.Empty(t, findings)
	_, findings = l.Validate("cluster: {endpoint: {host: 192.0.2.10}}")
	assert.Equal(t, []string{"WARNING endpoint-free cluster.endpoint.host"}, findings, "it is outside checkNetworks")

	target, err := configure(&lathev1.VSphereSite{Url: l.sim.URL, Username: "u", Password: "p"}, backend.Source{Inline: true})
	require.NoError(t, err)
	assert.False(t, target.ProbesEndpoint)
}
