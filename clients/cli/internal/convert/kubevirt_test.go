package convert

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func kubevirtTemplate(instance string) string {
	return old("v1alpha1", "KubevirtMachineTemplate", "a", "{template: {spec: {virtualMachineTemplate: {spec: {template: {spec: {"+instance+"}}}}}}}")
}

func TestTheSSHCheckIsAskedForOnlyWithCloudConfig(t *testing.T) {
	const checked, skipped, noted = "checked", "skipped", "noted"
	ref := refToOld("KubevirtMachineTemplate")
	workers := func(bootstrap string) string {
		return coreObject("MachineDeployment", "{template: {spec: {infrastructureRef: "+ref+", bootstrap: "+bootstrap+"}}}")
	}
	config := func(spec string) string {
		return coreObject("KubeadmConfigTemplate", "{template: {spec: {"+spec+"}}}")
	}
	withConfig := workers("{configRef: {kind: KubeadmConfigTemplate, name: a}}")
	withSecret := func(data string) string {
		return workers("{dataSecretName: a}") + "---\n{apiVersion: v1, kind: Secret, metadata: {name: a}, " + data + "}\n"
	}
	controlPlane := func(spec string) string {
		return coreObject("KubeadmControlPlane", "{machineTemplate: {infrastructureRef: "+ref+"}, kubeadmConfigSpec: {"+spec+"}}")
	}
	class := func(patched string) string {
		return config("") + coreObject("ClusterClass", "{workers: {machineDeployments: [{infrastructure: {templateRef: "+ref+"}, "+
			"bootstrap: {templateRef: {kind: KubeadmConfigTemplate, name: a}}}]}, patches: [{definitions: [{selector: {kind: KubeadmConfigTemplate}, "+
			"jsonPatches: [{op: add, path: /spec/template/spec/"+patched+", valueFrom: {variable: a}}]}]}]}")
	}
	for name, test := range map[string]struct{ input, want string }{
		"kubeadm":                  {withConfig + config(""), checked},
		"a control plane":          {controlPlane("format: cloud-config"), checked},
		"a class":                  {class("files"), checked},
		"cloud-config in a Secret": {withSecret("data: {value: I2Nsb3VkLWNvbmZpZwo=}"), checked},
		"Ignition":                 {withConfig + config("format: ignition"), skipped},
		"Ignition in a Secret":     {withSecret(`stringData: {value: '{"ignition": {}}'}`), skipped},
		"a script":                 {withSecret(`stringData: {value: "#!/bin/sh"}`), skipped},
		"Talos":                    {workers("{configRef: {kind: TalosConfigTemplate, name: a}}"), skipped},
		"externally managed":       {controlPlane("") + managedKubevirtCluster("terraform", "{}"), skipped},
		"no user":                  {"", noted},
		"no config":                {withConfig, noted},
		"no Secret":                {workers("{dataSecretName: a}"), noted},
		"a variable":               {withConfig + config("format: ${FORMAT}"), noted},
		"a patch":                  {class("format"), noted},
		"two formats":              {withConfig + config("") + controlPlane("format: ignition"), noted},
	} {
		t.Run(name, func(t *testing.T) {
			result := mustConvert(t, kubevirtTemplate("domain: {devices: {}}, hostname: a")+test.input, Options{})
			assert.Empty(t, result.Losses)
			assert.Equal(t, test.want == checked, strings.Contains(result.Text, "sshCheck"), result.Text)
			assert.Equal(t, test.want == noted, strings.Contains(fmt.Sprint(result.Notes), "gets no SSH check"), result.Notes)
		})
	}
}

func TestWhatDiffersOnKubeVirtIsSaid(t *testing.T) {
	const volumes = "volumes: [{name: image, containerDisk: {image: i}}, {name: kept, dataVolume: {name: d}}]"
	const extra = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: ccm, labels: " +
		"{capk.cluster.x-k8s.io/template-kind: extra-resource, cluster.x-k8s.io/cluster-name: a}}}"
	for input, want := range map[string]string{
		kubevirtTemplate(volumes):                                     "a restart wipes its root disk",
		kubevirtTemplate("readinessProbe: {tcpSocket: {port: 6443}}"): "readinessProbe: still keeps the VM out of Services",
		kubevirtTemplate("hostname: a"):                               "its KubevirtCluster is not in the input",
		extra + "\n---\nkind: A\nb: c---\nkind: B\n":                  "the document that starts at line 3: is not valid YAML",
		extra: "Deployment ccm: the old provider deleted this with the cluster",
	} {
		assert.Contains(t, fmt.Sprint(mustConvert(t, input, Options{}).Notes), want)
	}

	lasting := kubevirtTemplate(volumes + ", domain: {devices: {disks: [{name: image}, {name: kept, bootOrder: 1}]}}")
	assert.NotContains(t, fmt.Sprint(mustConvert(t, lasting, Options{}).Notes), "wipes")

	spread := kubevirtTemplate("topologySpreadConstraints: [{labelSelector: {matchExpressions: [{key: kubevirt.io/vm, operator: Exists}]}}]")
	assert.Contains(t, fmt.Sprint(mustConvert(t, spread, Options{}).Losses), "matchExpressions[0].key: selects by a label")
}

func TestAnEndpointInTheClusterKeepsItsService(t *testing.T) {
	cluster := coreObject("Cluster", "{controlPlaneEndpoint: {host: api.example.com, port: 6443}, infrastructureRef: "+refToOld("KubevirtCluster")+"}")
	infrastructure := old("v1alpha1", "KubevirtCluster", "a", "{controlPlaneServiceTemplate: {spec: {type: LoadBalancer}}}")
	result := mustConvert(t, cluster+infrastructure, Options{Site: "lab"})
	assertSpecs(t, result, "{site: {name: lab}, scope: ns, controlPlaneEndpoint: {port: 6443}, kubevirt: {service: {type: LoadBalancer, host: api.example.com}}}")
	assert.Equal(t, 1, strings.Count(result.Text, "api.example.com"), "the Cluster must not keep it")
}
