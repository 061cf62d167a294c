package convert

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhatNoFieldShowsOnVSphereIsSaid(t *testing.T) {
	const (
		config  = "---\n{apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfig, spec: {preKubeadmCommands: ['echo {{ v1.instance_id }}']}}\n"
		machine = "---\n{apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, metadata: {name: b}, " +
			"spec: {infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: VSphereMachine, name: a}}}\n"
	)
	cluster := func(fields string) string {
		return old("v1beta2", "VSphereCluster", "a", "{server: s, controlPlaneEndpoint: {host: h}, "+fields+"}")
	}
	plain := fmt.Sprint(mustConvert(t, cluster("disableClusterModule: true")+vsphereTemplate(""), Options{}).Notes)
	assert.Equal(t, 1, strings.Count(plain, "esxi-host"))
	for want, input := range map[string]string{
		"snapshot: must exist":                     vsphereTemplate("snapshot: a"),
		"hardwareVersion: must not be below":       vsphereTemplate("hardwareVersion: vmx-15"),
		"Lathe makes a thin disk":                  vsphereTemplate("dataDisks: [{name: a, sizeGiB: 1}]"),
		"instance ID is the VM's BIOS UUID":        vsphereTemplate("") + config,
		"no longer after Machine b":                old("v1beta2", "VSphereMachine", "a", "{template: t}") + machine,
		"NodeAntiAffinity":                         cluster(""),
		"Secret is no longer deleted":              cluster("identityRef: {kind: Secret, name: a}"),
		"thumbprint: Lathe trusts only this":       cluster("thumbprint: ab"),
		"is not provisioned until it is given one": old("v1beta2", "VSphereCluster", "a", "{server: s}"),
	} {
		result := mustConvert(t, input, Options{})
		assert.Empty(t, result.Losses, want)
		assert.Contains(t, fmt.Sprint(result.Notes), want)
		assert.NotContains(t, plain, want)
	}
}

func TestADeviceThatWaitsForItsAddressIsALoss(t *testing.T) {
	for fields, losses := range map[string]int{
		"":                                  1,
		"dhcp4: false, gateway4: 192.0.2.1": 1,
		"skipIPAllocation: true":            0,
		"dhcp4: ${DHCP}":                    0,
		"dhcp6: true":                       0,
		"addressesFromPools: [{apiGroup: a.b, kind: Pool, name: a}]": 0,
	} {
		result := mustConvert(t, vsphereTemplate("network: {devices: [{networkName: a, "+fields+"}]}"), Options{})
		assert.Len(t, result.Losses, losses, fields)
		assert.Equal(t, losses, strings.Count(fmt.Sprint(result.Losses), "ipAddrs: the old provider waits"), fields)
	}
}

func TestNamesAndShutdownsOnVSphere(t *testing.T) {
	const want = `{build: WithData, restartPolicy: UnlessStopped, nameTemplate: 'vm-{{ .machine.name }}',
  vsphere: {template: t, cloneMode: LinkedIfPossible, cpus: 2, memoryMiB: 2048, shutdownTimeoutSeconds: 300}}`
	for _, fields := range []string{
		"naming: {template: 'vm-{{ .machine.name }}'}, guestSoftPowerOffTimeoutSeconds: 0",
		"namingStrategy: {template: 'vm-{{ .machine.name }}'}, guestSoftPowerOffTimeout: 0s",
	} {
		assertSpecs(t, mustConvert(t, vsphereTemplate("powerOffMode: trySoft, "+fields), Options{}), want)
	}
}

func TestAnIdentitysSelectorThatNamesNamespacesGivesTenants(t *testing.T) {
	convert := func(selector string) Result {
		return mustConvert(t, old("v1beta2", "VSphereCluster", "a", "{server: s, identityRef: {kind: VSphereClusterIdentity, name: id}}")+
			old("v1beta2", "VSphereClusterIdentity", "id", "{secretName: login, allowedNamespaces: {selector: "+selector+"}}"), Options{})
	}
	for selector, want := range map[string]string{
		"{matchLabels: {kubernetes.io/metadata.name: a}}":                                        `tenants:\s+# +- a\n$`,
		"{matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: [a, b]}]}": `tenants:\s+# +- a\s+# +- b\n$`,
	} {
		result := convert(selector)
		assert.Empty(t, result.Losses)
		assert.Regexp(t, want, result.Text)
	}
	for _, selector := range []string{
		"{matchLabels: {kubernetes.io/metadata.name: a, team: b}}",
		"{matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [a]}]}",
	} {
		assert.Contains(t, fmt.Sprint(convert(selector).Losses), "not by label")
	}
}
