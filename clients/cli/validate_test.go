package cli_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/sim/kube"
)

const (
	latheKind = "---\napiVersion: infrastructure.cluster.x-k8s.io/v1alpha1\nkind: "
	// The specs of the machines in examples/vsphere.yaml.
	controlPlaneSpec = "\n  vsphere: {template: ubuntu-2404, cpus: 2, memoryMiB: 4096}"
	workersSpec      = "\n      vsphere: {template: ubuntu-2404, cpus: 2, memoryMiB: 4096}"
	workersField     = "LatheMachineTemplate vsphere-workers: spec.template.spec"
)

// example returns a file of deploy/examples, with each of the pairs' first texts replaced by the second.
func example(t *testing.T, name string, pairs ...string) string {
	t.Helper()
	text := readText(t, "../../deploy/examples/"+name+".yaml")
	for i := 0; i+1 < len(pairs); i += 2 {
		require.Contains(t, text, pairs[i])
		text = strings.ReplaceAll(text, pairs[i], pairs[i+1])
	}
	return text
}

// withWorkers and withControlPlane return the vSphere example with one more field in those machines' spec.
func withWorkers(t *testing.T, field string, pairs ...string) string {
	t.Helper()
	return example(t, "vsphere", append(pairs, workersSpec, workersSpec+"\n      "+field)...)
}

func withControlPlane(t *testing.T, field string, pairs ...string) string {
	t.Helper()
	return example(t, "vsphere", append(pairs, controlPlaneSpec, controlPlaneSpec+"\n  "+field)...)
}

type validateCase struct {
	name, flags, text string
	code              int
	want              []string
}

// validate runs each case with an empty kubeconfig, unless its flags have another.
func (s shell) validate(cases ...validateCase) {
	s.t.Helper()
	for _, c := range cases {
		got := lathe(s.t, fmt.Sprintf("--server %s validate -f - --kubeconfig %s %s", s.Worker.Addr(), s.file(""), c.flags), c.text)
		all := got.stdout + got.stderr
		assert.Equal(s.t, c.code, got.code, "%s:\n%s", c.name, all)
		for _, want := range c.want {
			assert.Contains(s.t, all, want, c.name)
		}
	}
}

func asList(t *testing.T, text string) string {
	objects, err := manifest.Read([]byte(text))
	require.NoError(t, err)
	list, err := yaml.Marshal(map[string]any{"apiVersion": "v1", "kind": "List", "items": objects})
	require.NoError(t, err)
	return string(list)
}

func TestValidateChecksTheLatheObjectsOfAManifest(t *testing.T) {
	s := newShell(t)
	const summary = "Checked 3 Lathe objects, and passed over 5 objects of other kinds.\n"
	badMemory := example(t, "vsphere", workersSpec, strings.Replace(workersSpec, "4096", "1001", 1))
	memoryFinding := workersField + ".vsphere.memoryMiB: must be a multiple of 4\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(badMemory, "\n", "\r\n"))
	require.NoError(t, err)
	template := latheKind + "LatheMachineTemplate\nmetadata: {name: t}\nspec: {template: {spec: {vsphere: {template: nope}}}}\n"
	s.validate(
		validateCase{name: "vSphere", text: example(t, "vsphere"), want: []string{"ok    template\n", "vsphere-workers: 2 CPUs, 4096 MiB", summary}},
		validateCase{name: "OCI", text: example(t, "oci"), want: []string{"ok    shape\n", summary}},
		validateCase{name: "two plans", text: example(t, "plan-oci") + "---\n" + example(t, "plan-vsphere"), want: []string{"Checked 2 Lathe"}},
		validateCase{name: "none of Lathe's", text: configMap, want: []string{"Checked 0 Lathe objects, and passed over 1 object of another kind."}},
		validateCase{name: "a template", text: badMemory, code: 2, want: []string{memoryFinding}},
		validateCase{name: "a list", text: asList(t, badMemory), code: 2, want: []string{memoryFinding, summary}},
		validateCase{name: "saved on Windows", text: utf16, code: 2, want: []string{memoryFinding, summary}},
		validateCase{
			name: "v1beta1", code: 2, want: []string{memoryFinding, summary},
			text: strings.ReplaceAll(badMemory, "apiGroup: infrastructure.cluster.x-k8s.io", "apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1"),
		},
		validateCase{
			name: "no endpoint", text: example(t, "vsphere", "{host: 192.0.2.10, port: 6443}", ""), code: 2,
			want: []string{"LatheCluster vsphere: spec.controlPlaneEndpoint.host: is required"},
		},
		validateCase{
			name: "replicas", text: example(t, "vsphere", "replicas: 2", "replicas: 5000"),
			want: []string{"warn  capacity\n"},
		},
		validateCase{
			name: "a failure domain", text: example(t, "vsphere", "      bootstrap:", "      failureDomain: nope\n      bootstrap:"), code: 2,
			want: []string{`MachineDeployment vsphere-workers: spec.template.spec.failureDomain: "nope" is not among LatheCluster vsphere: spec.vsphere.failureDomains`},
		},
		validateCase{
			name: "the schema", text: example(t, "vsphere", "cpus: 2, memoryMiB", "cpus: two, memory_mib"), code: 2,
			want: []string{workersField + ".vsphere.memory_mib: is not a field", "LatheMachine vsphere-control-plane: spec.vsphere.cpus: must be of type integer"},
		},
		validateCase{
			name: "any kind", text: latheKind + "LatheRemediationTemplate\nmetadata: {name: r, namespace: a}\nspec: {template: {spec: {colour: red}}}", code: 2,
			want: []string{"LatheRemediationTemplate a/r: spec.template.spec.colour: is not a field"},
		},
		validateCase{
			name: "a mistyped kind", text: latheKind + "Lathemachine\nmetadata: {name: m}\n", code: 2,
			want: []string{"Lathemachine m: kind: Lathe has no kind Lathemachine"},
		},
		validateCase{
			name: "a mistyped reference", text: example(t, "vsphere", "LatheMachineTemplate, name: vsphere-workers", "LatheMachineTemplate, name: typo"),
			want: []string{`spec.template.spec.infrastructureRef: LatheMachineTemplate "typo" is not in the file, so it was not checked`},
		},
		validateCase{name: "one name twice", text: template + template, code: 2, want: []string{"LatheMachineTemplate t: metadata.name: an earlier"}},
		validateCase{
			name: "a template alone", text: template, flags: "--site vsphere", code: 2,
			want: []string{`t: spec.template.spec.vsphere.template: `, "was checked at site vsphere without its LatheCluster"},
		},
		validateCase{name: "a needless --site", text: example(t, "vsphere"), flags: "--site oci", code: 2, want: []string{"--site and --scope are only for"}},
		validateCase{
			name: "an unknown site", text: example(t, "vsphere", "site: {name: vsphere}", "site: {name: nope}"), code: 4,
			want: []string{"lathe: LatheCluster vsphere: spec.site: SITE_UNKNOWN", "The check is incomplete"},
		},
		validateCase{
			name: "a plan", text: example(t, "plan-vsphere", "8192", "1001"), code: 2,
			want: []string{"LatheClusterPlan plan-vsphere: spec.workers[0].machine.vsphere.memoryMiB: must be"},
		},
		validateCase{
			name: "a plan for a program", text: example(t, "plan-vsphere", "8192", "1001"), flags: "-o json", code: 2,
			want: []string{`"field": "spec.workers[0].machine.vsphere.memoryMiB"`},
		},
		validateCase{name: "bad YAML", text: example(t, "vsphere", "replicas: 2", "replicas: [2"), code: 2, want: []string{"standard input: document 6: "}},
		validateCase{name: "too many", text: repeat(latheKind+"LatheImport\nmetadata: {name: aNUMBER}\n", 1001), code: 2, want: []string{"more than 1000 Lathe objects"}},
		validateCase{
			name: "more than one call takes", flags: "--site vsphere", text: repeat(strings.Replace(template, "name: t", "name: tNUMBER", 1), 65), code: 2,
			want: []string{"t0: spec.template.spec.vsphere.template: ", "t64: spec.template.spec.vsphere.template: "},
		},
	)

	_, problem := s.run(2, "validate -f -", example(t, "vsphere", "kind: Secret\n", ""))
	assert.Equal(t, "lathe: standard input: document 3: is no Kubernetes object: it needs an apiVersion and a kind\n", problem)
}

func TestValidateTakesASitesSecretFromTheFile(t *testing.T) {
	s := newShell(t)
	var config struct {
		Sites map[string]struct{ VSphere map[string]string }
	}
	require.NoError(t, yaml.Unmarshal([]byte(readText(t, s.Config)), &config))
	data, err := yaml.Marshal(map[string]any{"stringData": config.Sites["vsphere"].VSphere})
	require.NoError(t, err)
	text := example(t, "vsphere", "site: {name: vsphere}", "site: {secretName: login}")
	s.validate(
		validateCase{name: "in the file", text: text + "---\napiVersion: v1\nkind: Secret\nmetadata: {name: login}\n" + string(data), want: []string{"ok    template\n"}},
		validateCase{name: "nowhere", text: text, code: 2, want: []string{"LatheCluster vsphere: spec.site: its Secret login is not in the file: --kubeconfig"}},
	)
}

func TestValidateAppliesAClusterClassesPatches(t *testing.T) {
	s := newShell(t)
	class := example(t, "class")
	alone := class[:strings.LastIndex(class, "---")]
	const variables = "{name: endpoint, value: 192.0.2.12}"
	s.validate(
		validateCase{name: "with its default", text: class, want: []string{"class: 2 CPUs", "class: 4 CPUs"}},
		validateCase{
			name: "a bad variable", text: example(t, "class", variables, variables+", {name: workerCPUs, value: 5000}"), code: 2,
			want: []string{"Cluster class: spec.topology.variables[1].value: should be less"},
		},
		validateCase{
			name: "an override", text: example(t, "class", "name: workers,", "name: workers, variables: {overrides: [{name: workerCPUs, value: 6}]},"),
			want: []string{"class: 6 CPUs"},
		},
		validateCase{
			name: "the class alone", text: alone,
			want: []string{"needs the variable endpoint, which has no value in the file", "class: 4 CPUs"},
		},
		validateCase{
			name: "a mistake beside an unknown value", text: strings.Replace(alone, "ubuntu-2404", "nope", 1), code: 2,
			want: []string{"LatheMachineTemplate class: spec.template.spec.vsphere.template: "},
		},
		validateCase{
			name: "a template", text: example(t, "class", "{variable: endpoint}", "{template: '{{ .endpoint }}'}"),
			want: []string{"has its value from a template, so LatheClusterTemplate class: spec.template.spec.controlPlaneEndpoint.host was not checked"},
		},
		validateCase{name: "a bad path", text: example(t, "class", "/vsphere/cpus", "/vspere/cpus"), code: 2, want: []string{"spec.patches: do not apply to"}},
		validateCase{name: "the Cluster alone", text: class[len(alone):], want: []string{`ClusterClass "class" is not in the file`}},
		validateCase{
			name: "two clusters with one endpoint", text: class + strings.Replace(class[len(alone):], "metadata: {name: class}", "metadata: {name: b}", 1), code: 2,
			want: []string{"Cluster b: spec.topology.variables[0].value: 192.0.2.12:6443 is also the endpoint in Cluster class: spec.topology.variables[0].value"},
		},
	)
}

func TestValidateFindsAnAddressThatIsGivenTwice(t *testing.T) {
	s := newShell(t)
	static := func(ip string) string { return "staticAddresses: [{address: " + ip + "/24}]" }
	group := func(count int, ip string) string {
		return fmt.Sprintf("{count: %d, spec: {%s, %s}}", count, static(ip), spec)
	}
	const address = workersField + ".staticAddresses[0].address: "
	rendered, _ := s.run(0, "plan render -f -", example(t, "plan-vsphere"))
	one := []string{"replicas: 2", "replicas: 1"}
	autoscaled := "metadata: {name: vsphere-workers, annotations: {cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: '4'}}\nspec:\n  clusterName"
	s.validate(
		validateCase{name: "one replica", text: withWorkers(t, static("192.0.2.5"), one...), want: []string{"ok    addresses\n"}},
		validateCase{name: "two replicas", text: withWorkers(t, static("192.0.2.5")), code: 2, want: []string{address + "2 machines would all have the address 192.0.2.5"}},
		validateCase{
			name: "the autoscaler", code: 2, want: []string{address + "4 machines"},
			text: withWorkers(t, static("192.0.2.5"), "replicas: 2", "replicas: 1", "metadata: {name: vsphere-workers}\nspec:\n  clusterName", autoscaled),
		},
		validateCase{
			name: "two machines", text: withWorkers(t, static("192.0.2.5"), "replicas: 2", "replicas: 1", controlPlaneSpec, controlPlaneSpec+"\n  "+static("192.0.2.5")), code: 2,
			want: []string{address + "192.0.2.5 is also the address in LatheMachine vsphere-control-plane: spec.staticAddresses[0].address"},
		},
		validateCase{
			name: "the endpoint's", text: withWorkers(t, static("192.0.2.10"), one...), code: 2,
			want: []string{address + "192.0.2.10 is also the endpoint in LatheCluster vsphere: spec.controlPlaneEndpoint.host"},
		},
		validateCase{name: "a lone control plane", text: withControlPlane(t, static("192.0.2.10")), want: []string{"warn  addresses\n", "works only with one"}},
		validateCase{
			name: "a cluster and a plan", text: example(t, "vsphere") + "---\n" + example(t, "plan-vsphere", "192.0.2.13", "192.0.2.10"), code: 2,
			want: []string{"LatheClusterPlan plan-vsphere: spec.endpoint.host: 192.0.2.10:6443 is also the endpoint in LatheCluster vsphere: "},
		},
		validateCase{name: "a plan with its own objects", text: example(t, "plan-vsphere") + rendered, want: []string{"ok    addresses\n"}},
		validateCase{
			name: "an edited plan with its own objects", code: 2,
			text: example(t, "plan-vsphere", "memoryMiB: 8192}", "memoryMiB: 8192}\n        "+static("192.0.2.5")) + rendered,
			want: []string{"spec.workers[0].machine.staticAddresses[0].address: 2 machines"},
		},
		validateCase{
			name: "a plan's workers", text: example(t, "plan-vsphere", "memoryMiB: 8192}", "memoryMiB: 8192}\n        "+static("192.0.2.5")), code: 2,
			want: []string{"spec.workers[0].machine.staticAddresses[0].address: 2 machines"},
		},
		validateCase{
			name: "a request", code: 2,
			text: fmt.Sprintf("cluster: {endpoint: {host: 192.0.2.10}}\nmachines: [%s, %s, %s]", group(3, "192.0.2.5"), group(1, "192.0.2.5"), group(1, "192.0.2.10")),
			want: []string{
				"machines[0].spec.staticAddresses[0].address: 3 machines",
				"machines[1].spec.staticAddresses[0].address: 192.0.2.5 is also the address in machines[0].spec.staticAddresses[0].address",
				"machines[2].spec.staticAddresses[0].address: 192.0.2.10 is also the endpoint in cluster.endpoint.host",
			},
		},
		validateCase{name: "machines that exist", text: fmt.Sprintf("machines: [%s, %[1]s]", group(0, "192.0.2.5"))},
	)
}

func TestValidateSaysWhatAnIgnitionGuestMayNotGet(t *testing.T) {
	s := newShell(t)
	const static = "staticAddresses: [{address: 192.0.2.5/24}]"
	const config = "---\n{apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, metadata: {name: c}, spec: {template: {spec: {format: ignition}}}}"
	withConfig := withWorkers(t, static, "replicas: 2", "replicas: 1", "      bootstrap: {dataSecretName: vsphere-bootstrap}",
		"      bootstrap: {configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: c}}")
	inSecret := []string{"stringData:\n", "stringData:\n  format: ignition\n"}
	s.validate(
		validateCase{name: "a bootstrap config", text: withConfig + config, want: []string{
			"warn  ignition\n        " + workersField + ".staticAddresses: Flatcar does not take these", "KubeadmConfigTemplate c: spec.template.spec.format is ignition",
		}},
		validateCase{name: "a Secret", text: withControlPlane(t, static, inSecret...), want: []string{"Secret vsphere-bootstrap: stringData.format is ignition"}},
		validateCase{name: "the SSH check", text: withControlPlane(t, "sshCheck: {}", inSecret...), code: 2, want: []string{"spec.sshCheck: needs cloud-init"}},
		validateCase{name: "DHCP", text: example(t, "vsphere", inSecret...), want: []string{"ok    ignition\n"}},
		validateCase{
			name: "a plan", want: []string{"spec.workers[0].machine.addressesFromPools: Flatcar"},
			text: example(t, "plan-vsphere", "memoryMiB: 8192}",
				"memoryMiB: 8192}\n        addressesFromPools: [{poolRef: {apiGroup: a.example.com, kind: Pool, name: a}}]\n      kubeadm: {format: ignition}"),
		},
		// This sandbox has no KubeVirt site, which gives the exit code.
		validateCase{name: "NoCloud", text: example(t, "kubevirt", inSecret...), code: 4, want: []string{"FAIL  ignition\n", "kubevirt.dataSource: is NoCloud"}},
	)
	out, _ := s.run(0, "validate -f -", withConfig+strings.Replace(config, "ignition", "cloud-config", 1))
	assert.NotContains(t, out, "ignition")
}

func TestValidateChecksIPAMPools(t *testing.T) {
	s := newShell(t)
	plane, err := kube.Start()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, plane.Close()) })
	const crdText = `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: pools.ipam.example.com}
spec:
  group: ipam.example.com
  names: {kind: Pool, plural: pools}
  scope: Namespaced
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`
	const pool = "---\n{apiVersion: ipam.example.com/v1, kind: Pool, metadata: {name: nodes}}\n"
	const field = workersField + ".addressesFromPools[0].poolRef"
	text := withWorkers(t, "addressesFromPools: [{poolRef: {apiGroup: ipam.example.com, kind: Pool, name: nodes}}]")
	flags := "--kubeconfig " + s.file(string(plane.Kubeconfig))
	s.validate(
		validateCase{name: "no cluster", text: text, want: []string{"warn  pools\n", field + ".kind: whether Pool is installed was not checked"}},
		validateCase{name: "not installed", text: text + pool, flags: flags, code: 2, want: []string{field + ".kind: the management cluster has no kind Pool"}},
		validateCase{name: "installed by the file", text: text + pool + crdText, flags: flags, want: []string{"ok    pools\n"}},
	)

	crd := &apiextensions.CustomResourceDefinition{}
	require.NoError(t, yaml.Unmarshal([]byte(crdText), crd))
	require.NoError(t, plane.Install(crd))
	s.validate(
		validateCase{name: "installed", text: text + pool, flags: flags, want: []string{"ok    pools\n"}},
		validateCase{name: "no such pool", text: text, flags: flags, want: []string{field + `.name: Pool "nodes" is neither in the file nor`}},
	)
}

func TestValidateSaysThatAFileNeedsItsFlag(t *testing.T) {
	t.Parallel()
	got := lathe(t, "validate cluster.yaml", "")
	assert.Equal(t, 2, got.code)
	assert.Contains(t, got.stderr, `"cluster.yaml" needs -f before it`)
}
