package convert

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const westZone = `
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: VSphereDeploymentZone
metadata: {name: west}
spec: {server: "${VSPHERE_SERVER}", failureDomain: west-rack}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: VSphereFailureDomain
metadata: {name: west-rack}
spec: {topology: {datacenter: DC1, computeCluster: DC1_C0}}
`

func TestZonesInAnotherDatacenter(t *testing.T) {
	const (
		site = `site: {secretName: CLUSTER_NAME,
  vsphere: {url: VSPHERE_SERVER, datacenter: VSPHERE_DATACENTER, otherDatacenters: [DC1], thumbprint: VSPHERE_TLS_THUMBPRINT}}`
		domains = `failureDomains: [{name: east, datacenter: VSPHERE_DATACENTER, computeCluster: DC0_C0, datastore: LocalDS_0, networks: [VM Network],
  resourcePool: DC0_C0/Resources, controlPlane: true}, {name: west, datacenter: DC1, computeCluster: DC1_C0}]`
		machine = "build: WithData, restartPolicy: UnlessStopped, staticAddresses: [{interface: 1, address: 192.0.2.10/24, gateway: 192.0.2.1}], vsphere: {" + vsphereBlock
		cluster = "{" + site + ", controlPlaneEndpoint: {host: CONTROL_PLANE_ENDPOINT_IP, port: 6443}, vsphere: {disableAntiAffinity: true, " + domains + "}}"
	)
	named := sample(t, "vsphere") + westZone
	// Where zones say the datacenter, the old provider's templates need not.
	unnamed := strings.Replace(named, "      datacenter: ${VSPHERE_DATACENTER}", `      datacenter: "*"`, 1)
	for _, input := range []string{named, unnamed} {
		assertSpecs(t, mustConvert(t, input, Options{}), cluster, "{"+machine+"}}")
		assertSpecs(t, mustConvert(t, input, Options{Live: true}), "{"+site+", "+machine+", "+domains+"}}")
	}
}

func TestATemplateWithASiteOfItsOwnGetsTheZones(t *testing.T) {
	input := sample(t, "vsphere") + westZone + `---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: VSphereMachineTemplate
metadata: {name: "${CLUSTER_NAME}-md-1"}
spec: {template: {spec: {datacenter: DC1, template: t}}}
`
	result := mustConvert(t, input, Options{})
	assert.Empty(t, result.Losses)
	parts := strings.Split(result.Text, "kind: LatheMachineTemplate")
	require.Len(t, parts, 3)
	assert.NotContains(t, parts[1], "failureDomains")
	assert.Regexp(t, `(?s)otherDatacenters.*failureDomains.*name: east.*name: west\W+datacenter: DC1`, parts[2])

	onHosts := strings.Replace(input, "computeCluster: DC1_C0", "computeCluster: DC1_C0, hosts: {hostGroupName: rack}", 1)
	losses := mustConvert(t, onHosts, Options{}).Losses
	require.Len(t, losses, 1)
	assert.Contains(t, losses[0].String(), "host group")
}

func TestATemplateWithASiteOfItsOwnIsNotKeptApart(t *testing.T) {
	cluster := old("v1beta2", "VSphereCluster", "a", "{server: s, clusterModules: [{targetObjectName: md-0, moduleUUID: u}]}")
	template := func(server string) string {
		return old("v1beta2", "VSphereMachineTemplate", "a-md-0", "{template: {spec: {server: "+server+", template: t}}}")
	}
	const note = "does not keep the machines of a-md-0 apart"
	assert.NotContains(t, fmt.Sprint(mustConvert(t, cluster+template("s"), Options{}).Notes), note)
	assert.Contains(t, fmt.Sprint(mustConvert(t, cluster+template("another"), Options{}).Notes), note)
}

func TestASizeThatALinkedCloneDropsIsNoted(t *testing.T) {
	for fields, want := range map[string][]string{
		"diskGiB: 40, additionalDisksGiB: [10]": {"spec.template.spec.diskGiB", "spec.template.spec.additionalDisksGiB"},
		"diskGiB: 40, cloneMode: linkedClone":   {"spec.template.spec.diskGiB"},
		"diskGiB: 40, cloneMode: fullClone":     nil,
		"diskGiB: 0":                            nil,
	} {
		var noted []string
		for _, note := range mustConvert(t, vsphereTemplate(fields), Options{}).Notes {
			if strings.Contains(note.String(), "is not applied if the template has a snapshot") {
				noted = append(noted, note.Path)
			}
		}
		assert.ElementsMatch(t, want, noted, fields)
	}
}
