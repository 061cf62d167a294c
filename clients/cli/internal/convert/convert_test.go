package convert

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

func sample(t testing.TB, name string) string {
	text, err := os.ReadFile("testdata/" + name + ".yaml")
	require.NoError(t, err)
	return string(text)
}

func mustConvert(t *testing.T, input string, options Options) Result {
	result, err := Convert([]byte(input), options)
	require.NoError(t, err)
	return result
}

// assertSpecs fills each variable in with its default or else its name, and compares the Lathe objects' specs.
func assertSpecs(t *testing.T, result Result, want ...string) {
	t.Helper()
	assert.Empty(t, result.Losses)
	filled := regexp.MustCompile(`\$\{(?:\w+:?=([^}]*)|(\w+))\}`).ReplaceAllString(result.Text, "$1$2")
	objects, err := manifest.Read([]byte(filled))
	require.NoError(t, err, result.Text)
	for _, object := range objects {
		if strings.HasPrefix(object.GetKind(), "Lathe") {
			spec, inTemplate, _ := unstructured.NestedMap(object.Object, "spec", "template", "spec")
			if !inTemplate {
				spec = object.Object["spec"].(map[string]any)
			}
			text, err := json.Marshal(spec)
			require.NoError(t, err)
			require.NotEmpty(t, want, string(text))
			assert.YAMLEq(t, want[0], string(text))
			want = want[1:]
		}
	}
	assert.Empty(t, want)
}

const vsphereBlock = `template: VSPHERE_TEMPLATE, cloneMode: LinkedIfPossible, cpus: 4, memoryMiB: 2048, diskGiB: 25, shutdownTimeoutSeconds: 90,
  cpuAllocation: {reservation: 1500, shares: 2000}, memoryAllocation: {reservation: 1024}, dataDisks: [{sizeGiB: 5, provisioning: Thick}],
  interfaces: [{network: VSPHERE_NETWORK, dhcp4: true, dhcp4Overrides: {useRoutes: true, useDns: false}},
    {network: DC0_DVPG0, dhcp4: false, routes: [{to: "::/0", via: "fe80::1"}]}]`

func TestVSphere(t *testing.T) {
	const (
		site    = "site: {secretName: CLUSTER_NAME, vsphere: {url: VSPHERE_SERVER, datacenter: VSPHERE_DATACENTER, thumbprint: VSPHERE_TLS_THUMBPRINT}}"
		domains = "failureDomains: [{name: east, computeCluster: DC0_C0, datastore: LocalDS_0, networks: [VM Network], resourcePool: DC0_C0/Resources, controlPlane: true}]"
		machine = "build: WithData, restartPolicy: UnlessStopped, staticAddresses: [{interface: 1, address: 192.0.2.10/24, gateway: 192.0.2.1}], vsphere: {" + vsphereBlock
	)
	input := sample(t, "vsphere")
	result := mustConvert(t, input, Options{})
	assertSpecs(t, result, "{"+site+", controlPlaneEndpoint: {host: CONTROL_PLANE_ENDPOINT_IP, port: 6443}, vsphere: {disableAntiAffinity: true, "+domains+"}}", "{"+machine+"}}")
	documents := strings.Split(input, "---\n")
	for _, kept := range []string{
		strings.Replace(documents[0], "VSphereCluster", "LatheCluster", 1), documents[2], "# The workers.\n", "port: ${CONTROL_PLANE_ENDPOINT_PORT:=6443}\n",
		"# Enough for the largest pod.\n        cpus: ${CPUS:=4}\n", "diskGiB: 25 # for images\n",
	} {
		assert.Contains(t, result.Text, kept)
	}
	assert.NotContains(t, result.Text, "VSphere")
	assert.Equal(t, result.Text, mustConvert(t, result.Text, Options{}).Text)
	assertSpecs(t, mustConvert(t, input, Options{Live: true}), "{"+site+", "+machine+", "+domains+"}}")
}

func TestOCI(t *testing.T) {
	result := mustConvert(t, sample(t, "oci"), Options{})
	assertSpecs(t, result, `{site: {name: oci}, scope: OCI_COMPARTMENT_ID, oci: {cidr: 10.4.0.0/16, freeformTags: {team: a}, loadBalancer: {type: Classic},
  definedTags: {ops.cost: "7"}, serviceSubnet: {private: true},
  rules: [{role: Service, protocol: TCP, source: 10.0.0.0/8, port: 443, endPort: 443}, {role: Worker, protocol: TCP, source: 10.4.0.0/16, port: 30000, endPort: 32767}]}}`,
		`oci: {image: OCI_IMAGE_ID, shape: VM.Standard.E5.Flex, shapeConfig: {ocpus: 2, memoryGB: 16}, bootVolume: {sizeGB: 60}, preemptible: true,
  freeformTags: {team: a}, definedTags: {ops.cost: "42"}, agentConfig: {plugins: {Bastion: true}}, platformConfig: {type: AMD_VM, secureBoot: true},
  volumes: [{type: iscsi, useChap: true, sizeGB: 50}], legacyImdsDisabled: false}`)
	assert.Contains(t, result.Text, "#     oci:\n#       oci:\n#         compartmentId: ${OCI_COMPARTMENT_ID}\n")
}

func TestKubeVirt(t *testing.T) {
	assertSpecs(t, mustConvert(t, sample(t, "kubevirt"), Options{Site: "lab"}),
		"{site: {name: lab}, scope: NAMESPACE, kubevirt: {service: {type: NodePort, annotations: {a: b}}}}",
		`{scope: NAMESPACE, build: WithData, sshCheck: {timeoutSeconds: 86400}, kubevirt: {virtualMachineTemplate: {spec: {runStrategy: Always, template: {spec: {
  domain: {cpu: {cores: 2}, memory: {guest: 4Gi}, devices: {}}, volumes: [{name: root, containerDisk: {image: NODE_VM_IMAGE_TEMPLATE}}]}}}}}}`)
}

func old(version, kind, name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: infrastructure.cluster.x-k8s.io/%s, kind: %s, metadata: {name: %s, namespace: ns}, spec: %s}\n", version, kind, name, spec)
}

func vsphereTemplate(fields string) string {
	return old("v1beta2", "VSphereMachineTemplate", "a", "{template: {spec: {template: t, "+fields+"}}}")
}

func TestEachLossIsNamed(t *testing.T) {
	const at = "VSphereMachineTemplate ns/a: spec.template.spec."
	for input, want := range map[string]string{
		vsphereTemplate("numCPU: 4"): at + "numCPU: has no equivalent",
		vsphereTemplate("network: {devices: [{dhcp4: true, a: false, networkName: b}]}"): at + "network.devices[0].a: has no",
		vsphereTemplate("network: {devices: {networkName: n}}"):                          at + "network: has no",
		vsphereTemplate("os: Windows"):                                                   at + `os: "Windows" has no`,
		vsphereTemplate("cloneMode: ${MODE}"):                                            at + "cloneMode: its values are spelt differently",
		vsphereTemplate("naming: {template: fixed}"):                                     at + "naming.template: nameTemplate must keep",
		vsphereTemplate("customVMXKeys: {guestinfo.metadata: a}"):                        at + "customVMXKeys.guestinfo.metadata: Lathe writes this key",
		vsphereTemplate("powerOffMode: soft"):                                            at + "powerOffMode: Lathe waits at most",
		vsphereTemplate("resources: {limits: {cpu: ${CPU}}}"):                            at + `resources.limits.cpu: Lathe's cpuAllocation.limit is a plain number of MHz or MiB, which "${CPU}"`,
		vsphereTemplate("numCPUs: 5000, folder: ${F}"):                                   "ns/a: as a LatheMachineTemplate, spec.template.spec.vsphere.cpus",
		old("v1beta2", "OCIMachinePool", "a", "{}"):                                      "OCIMachinePool ns/a: is left as it is: Lathe has no machine pools",
		old("v1alpha1", "KubeVirtCluster", "a", "{}"):                                    "no equivalent of this kind",
		old("v9", "OCICluster", "a", "{}"):                                               `its version "v9"`,
		old("v1beta1", "VSphereMachine", "a", "{providerID: x}"):                         "adopts no machine",
		old("v1beta1", "VSphereDeploymentZone", "a", "{server: s}"):                      "none in the input uses it",

		old("v1beta2", "OCIMachine", "a", `{imageId: i, shape: s, shapeConfig: {ocpus: "0.5"}}`):           `ocpus: "0.5" is not a whole number`,
		old("v1beta2", "OCIMachine", "a", `{imageId: i, shape: s, subnetName: other}`):                     `spec.subnetName: the cluster in the input gives no id`,
		old("v1beta1", "VSphereCluster", "a", "{server: s, failureDomainSelector: {matchLabels: {a: b}}}"): "spec.failureDomainSelector: the input has no",
	} {
		losses := mustConvert(t, input, Options{}).Losses
		if assert.Len(t, losses, 1, input) {
			assert.Contains(t, losses[0].String(), want)
		}
	}
}

func TestClusterModulesBecomeAntiAffinity(t *testing.T) {
	spec := "{server: s, identityRef: {kind: VSphereClusterIdentity, name: id}, clusterModules: [{targetObjectName: md-0, moduleUUID: u}]}"
	result := mustConvert(t, old("v1beta2", "VSphereCluster", "a", spec), Options{})
	assertSpecs(t, result, "{site: {name: id}, waitForEndpoint: true, vsphere: {workerAntiAffinity: true}}")
}

func TestIdentities(t *testing.T) {
	cluster := old("v1beta2", "OCICluster", "a", "{compartmentId: ocid1.c.a, region: r, identityRef: {name: id}}")
	const rest = "scope: ocid1.c.a, oci: {loadBalancer: {type: Network}}}"
	result := mustConvert(t, cluster+old("v1beta2", "OCIClusterIdentity", "id", "{type: UserPrincipal, principalSecret: {name: key, namespace: ns}}"), Options{})
	assertSpecs(t, result, "{site: {secretName: key, oci: {compartmentId: ocid1.c.a, region: r}}, "+rest)
	assert.NotContains(t, result.Text, "Identity\n")

	result = mustConvert(t, cluster+old("v1beta2", "OCIClusterIdentity", "id", "{type: Workload, allowedNamespaces: {list: [ns, other]}}"), Options{})
	assertSpecs(t, result, "{site: {name: id}, "+rest)
	assert.Regexp(t, `(?s)auth: WorkloadIdentity.*tenants:\s+# +- ns\s+# +- other`, result.Text)

	result = mustConvert(t, old("v1beta2", "VSphereCluster", "a", "{server: s, identityRef: {kind: VSphereClusterIdentity, name: id}}")+
		old("v1beta2", "VSphereClusterIdentity", "id", "{secretName: login, allowedNamespaces: {selector: {matchLabels: {}}}}"), Options{})
	assertSpecs(t, result, "{site: {name: id}, waitForEndpoint: true, vsphere: {disableAntiAffinity: true}}")
	assert.Regexp(t, `(?s)url: s.*insecure: true.*from Secret login.*- '\*'`, result.Text)
}

func TestKubectlsOutput(t *testing.T) {
	const list = `{"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": ""}, "items": [
{"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "OCICluster", "status": {"ready": true},
 "metadata": {"name": "a", "uid": "1", "resourceVersion": "2", "finalizers": ["old"], "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"}},
 "spec": {"compartmentId": "ocid1.c.a", "ociResourceIdentifier": "x", "controlPlaneEndpoint": {"host": "192.0.2.1", "port": 6443}, "clientOverrides": {},
  "networkSpec": {"apiServerLoadBalancer": {"name": "a", "loadBalancerId": "ocid1.loadbalancer.a"}, "vcn": {"id": "v", "name": "a",
   "subnets": [{"id": "ocid1.subnet.c", "role": "control-plane", "name": "c"}, {"id": "ocid1.subnet.w", "role": "worker", "name": "w"}],
   "networkSecurityGroups": [{"id": "ocid1.nsg.c", "role": "control-plane", "name": "c"}]}}}},
{"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "OCIMachineTemplate", "metadata": {"name": "cp"},
 "spec": {"template": {"spec": {"imageId": "i", "shape": "s", "shapeConfig": {}, "metadata": {"a": "no", "b": "1"}}}}},
{"apiVersion": "controlplane.cluster.x-k8s.io/v1beta1", "kind": "KubeadmControlPlane", "metadata": {"name": "a"},
 "spec": {"machineTemplate": {"infrastructureRef": {"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "OCIMachineTemplate", "name": "cp"}}}}]}`
	const (
		site, machine = "site: {name: oci}, scope: ocid1.c.a", `image: i, shape: s, legacyImdsDisabled: false, metadata: {a: "no", b: "1"}`
		place, member = "{subnet: ocid1.subnet.c, networkSecurityGroups: [ocid1.nsg.c]}", "id: ocid1.loadbalancer.a, backendSet: apiserver-lb-backendset"
	)
	result := mustConvert(t, list, Options{})
	assertSpecs(t, result, "{"+site+", controlPlaneEndpoint: {host: 192.0.2.1, port: 6443}, oci: {loadBalancer: {"+member+"}, subnets: {controlPlane: "+place+
		", workers: {subnet: ocid1.subnet.w}}}}", "oci: {"+machine+"}")
	assert.NotRegexp(t, "uid|resourceVersion|finalizers|annotations|status|OCI[CM]", result.Text)
	assert.Contains(t, result.Text, "      apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1\n      kind: LatheMachineTemplate\n")

	result = mustConvert(t, list, Options{Live: true})
	assertSpecs(t, result, "{"+site+", oci: {"+machine+", vnic: "+place+", loadBalancer: {"+member+", port: 6443}}}")
	assert.NotContains(t, result.Text, "Kubeadm")
}

func TestAClassAndItsPatchesFollow(t *testing.T) {
	const ref = "apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: OCIMachineTemplate"
	result := mustConvert(t, `apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata: {name: a}
spec:
  controlPlane: {machineInfrastructure: {templateRef: {`+ref+`, name: a}}}
  patches:
    - name: a
      definitions:
        - selector: {`+ref+`}
          jsonPatches:
            - {op: add, path: /spec/template/spec/imageId, valueFrom: {variable: image}}
            - {op: add, path: /spec/template/spec/shapeConfig/ocpus, valueFrom: {variable: size}}
            - {op: add, path: /spec/template/spec/bootVolumeSizeInGBs, value: "60"}
    - name: b
      definitions: [{selector: {`+ref+`}, jsonPatches: [{op: add, path: /spec/template/spec/networkDetails, valueFrom: {variable: a}}]}]
`+old("v1beta2", "OCIMachineTemplate", "a", "{template: {spec: {imageId: i, shape: s}}}"), Options{})
	require.Len(t, result.Losses, 1)
	assert.Equal(t, "spec.patches[1].definitions[0].jsonPatches[0]", result.Losses[0].Path)
	for _, want := range []string{
		"path: /spec/template/spec/oci/image, valueFrom: {variable: image}", "path: /spec/template/spec/oci/shapeConfig/ocpus, valueFrom: {template: '{{ .size }}'}",
		"path: /spec/template/spec/oci/bootVolume/sizeGB, value: 60}", "shapeConfig: {}",
	} {
		assert.Contains(t, result.Text, want)
	}
	assert.NotRegexp(t, "name: b|OCIMachine", result.Text)
}

func TestHowFilesAreWritten(t *testing.T) {
	input := sample(t, "vsphere")
	want := mustConvert(t, input, Options{}).Text
	windows := mustConvert(t, "\ufeff"+strings.ReplaceAll(input, "\n", "\r\n"), Options{}).Text
	assert.Equal(t, want, windows)

	assertSpecs(t, mustConvert(t, vsphereTemplate("customVMXKeys: {a: ''}, network: {devices: [&a {mtu: 0, networkName: zlathe0z, dhcp4: yes}, {<<: *a, networkName: b}]}"), Options{}),
		`{build: WithData, restartPolicy: UnlessStopped, vsphere: {template: t, cloneMode: LinkedIfPossible, cpus: 2, memoryMiB: 2048, shutdownTimeoutSeconds: 0,
  extraConfig: {a: ""}, interfaces: [{network: zlathe0z, dhcp4: true}, {network: b, dhcp4: true}]}}`)

	for text, want := range map[string]string{
		"a: b\n" + vsphereTemplate("folder: a, folder: b"): `line 3: line 1: mapping key "folder" already defined`,
		vsphereTemplate("folder: [}"):                      "line 2",
		"\xff\xfe":                                         "not UTF-8",
		"# nothing":                                        "no Kubernetes object",
	} {
		_, err := Convert([]byte(text), Options{})
		assert.ErrorContains(t, err, want)
	}
}

func FuzzConvert(f *testing.F) {
	for _, name := range []string{"vsphere", "vsphere-class", "oci", "kubevirt"} {
		f.Add(sample(f, name), name == "oci")
	}
	f.Fuzz(func(t *testing.T, input string, live bool) {
		if result, err := Convert([]byte(input), Options{Live: live}); err == nil && !strings.Contains(input, "zlathe") && !strings.Contains(input, `\`) {
			require.False(t, hasVariable(result.Text), result.Text)
		}
	})
}

func TestAClassThatPatchesItsSiteIn(t *testing.T) {
	const kind = "apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, name: a, kind: VSphere"
	result := mustConvert(t, `apiVersion: cluster.x-k8s.io/v1beta1
kind: ClusterClass
metadata: {name: a}
spec:
  infrastructure: {ref: {`+kind+`ClusterTemplate}}
  controlPlane: {machineInfrastructure: {ref: {`+kind+`MachineTemplate}}}
  patches:
    - name: a
      definitions:
        - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: VSphereClusterTemplate}
          jsonPatches:
            - {op: add, path: /spec/template/spec/identityRef, valueFrom: {template: "kind: Secret\nname: '{{ .login }}'\n"}}
            - {op: add, path: /spec/template/spec/server, valueFrom: {variable: url}}
            - {op: add, path: /spec/template/spec/thumbprint, valueFrom: {variable: pin}}
            - {op: add, path: /spec/template/spec/controlPlaneEndpoint, valueFrom: {variable: endpoint}}
        - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: VSphereMachineTemplate}
          jsonPatches:
            - {op: add, path: /spec/template/spec/server, valueFrom: {variable: url}}
            - {op: add, path: /spec/template/spec/thumbprint, valueFrom: {variable: pin}}
`+old("v1beta2", "VSphereClusterTemplate", "a", "{template: {spec: {}}}")+vsphereTemplate("server: s, thumbprint: ab, datacenter: dc"), Options{})
	assertSpecs(t, result, "{site: {secretName: set-by-a-patch, vsphere: {url: set-by-a-patch, datacenter: dc}}, vsphere: {disableAntiAffinity: true}}",
		"{build: WithData, restartPolicy: UnlessStopped, vsphere: {template: t, cloneMode: LinkedIfPossible, cpus: 2, memoryMiB: 2048, shutdownTimeoutSeconds: 0}}")
	assert.Regexp(t, `(?s)spec/site/secretName\s+valueFrom:\s+template: '+\{\{ .login .*spec/site/vsphere/url,.*spec/site/vsphere/thumbprint,.*spec/controlPlaneEndpoint,`, result.Text)
}
