package convert

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"text/template"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

const patchedFields = "numCPUs: 8, folder: '', cloneMode: fullClone, resources: {limits: {cpu: 2G}}, " +
	"network: {devices: [{networkName: old, ipAddrs: [192.0.2.9/24], dhcp4Overrides: {}}]}"

// classWith returns a class that applies patches to one machine template. A $ in them stands for the path of its spec.
func classWith(patches ...string) string {
	const ref = "apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: VSphereMachineTemplate"
	return `apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata: {name: a}
spec:
  controlPlane: {machineInfrastructure: {templateRef: {` + ref + `, name: a}}}
  patches:
    - name: a
      definitions:
        - selector: {` + ref + `, matchResources: {controlPlane: true}}
          jsonPatches: [` + strings.ReplaceAll(strings.Join(patches, ", "), "$", "/spec/template/spec") + "]\n" + vsphereTemplate(patchedFields)
}

func addRendered(path, source string) string {
	return fmt.Sprintf("{op: add, path: %s, valueFrom: {template: %q}}", path, source)
}

// applyClass applies the patches of a class to the template that follows it, as Cluster API does.
func applyClass(t *testing.T, text string) []byte {
	variables := map[string]any{"name": "lan", "quoted": `"a: b"`, "size": 7, "on": true, "networks": []string{"a", "b"}}
	objects, err := manifest.Read([]byte(text))
	require.NoError(t, err, text)
	encoded, err := objects[0].MarshalJSON()
	require.NoError(t, err)
	var class clusterv1.ClusterClass
	require.NoError(t, json.Unmarshal(encoded, &class))
	patched, err := objects[1].MarshalJSON()
	require.NoError(t, err)
	for _, change := range class.Spec.Patches[0].Definitions[0].JSONPatches {
		operation := map[string]any{"op": change.Op, "path": change.Path, "value": change.Value}
		if change.ValueFrom != nil {
			var rendered strings.Builder
			require.NoError(t, template.Must(template.New("").Parse(change.ValueFrom.Template)).Execute(&rendered, variables))
			value, err := yaml.YAMLToJSON([]byte(rendered.String()))
			require.NoError(t, err, text)
			operation["value"] = json.RawMessage(value)
		}
		encoded, err := json.Marshal([]any{operation})
		require.NoError(t, err)
		patch, err := jsonpatch.DecodePatch(encoded)
		require.NoError(t, err)
		patched, err = patch.Apply(patched)
		require.NoError(t, err, text)
	}
	return patched
}

// withoutEmpty drops the empty lists and mappings from a decoded object, since they mean nothing in a vSphere spec.
func withoutEmpty(object map[string]any) map[string]any {
	for key, value := range object {
		list, isList := value.([]any)
		mapping, isMapping := value.(map[string]any)
		if (isList && len(list) == 0) || (isMapping && len(withoutEmpty(mapping)) == 0) {
			delete(object, key)
		}
	}
	return object
}

func TestPatchingAndConvertingGiveTheSameInEitherOrder(t *testing.T) {
	devices := addRendered("$/network/devices", "- {networkName: '{{ .name }}', dhcp4: {{ .on }}}\n- networkName: {{ .quoted }}\n  ipAddrs: ['10.0.0.{{ .size }}/8']\n")
	appendDisk := addRendered("$/dataDisks/-", "name: a\nsizeGiB: {{ .size }}\nprovisioningMode: Thick\n")
	for name, patches := range map[string][]string{
		"a list":                          {devices},
		"a block":                         {"{op: replace, path: $/network, value: {devices: [{networkName: b, dhcp6: true}]}}"},
		"a loop":                          {addRendered("$/network/devices", "{{- range .networks }}\n- networkName: {{ . }}\n  dhcp4: true\n{{- end }}\n")},
		"appending":                       {"{op: add, path: $/dataDisks, value: []}", appendDisk, appendDisk},
		"another spelling":                {"{op: replace, path: $/cloneMode, value: linkedClone}", "{op: add, path: $/powerOffMode, value: trySoft}"},
		"another unit":                    {"{op: add, path: $/resources/requests, value: {memory: 1Gi}}", "{op: add, path: $/resources/limits/memory, value: 2Gi}"},
		"removing":                        {"{op: remove, path: $/numCPUs}", "{op: remove, path: $/resources}"},
		"replacing what is empty":         {"{op: replace, path: $/folder, value: f}"},
		"undoing a patch":                 {"{op: add, path: $/resources/shares, value: {memory: 5}}", "{op: add, path: $/resources, value: {shares: {cpu: 9}}}"},
		"a new block in an item":          {"{op: add, path: $/network/devices/0/dhcp4Overrides/routeMetric, value: 5}"},
		"a gateway":                       {"{op: add, path: $/network/devices/0/gateway4, value: 192.0.2.1}"},
		"a value that is raised":          {"{op: add, path: $/numCPUs, value: 1}"},
		"a string that becomes a boolean": {"{op: add, path: $/network/devices/0/dhcp4Overrides/useRoutes, value: 'false'}"},
		"a rendered string that becomes a boolean": {addRendered("$/network/devices/0/dhcp4Overrides/useRoutes", "'{{ .on }}'")},
		"a name template":                          {"{op: add, path: $/naming, value: {template: 'vm-{{ .machine.name }}'}}"},
		"the whole spec":                           {addRendered("/spec", "template:\n  spec:\n    template: '{{ .name }}'\n    memoryMiB: {{ .size }}000\n"), "{op: add, path: $/numCPUs, value: 3}"},
	} {
		t.Run(name, func(t *testing.T) {
			input := classWith(patches...)
			converted := mustConvert(t, input, Options{})
			require.Empty(t, converted.Losses)
			var want, got map[string]any
			require.NoError(t, yaml.Unmarshal([]byte(mustConvert(t, string(applyClass(t, input)), Options{}).Text), &want))
			require.NoError(t, yaml.Unmarshal(applyClass(t, converted.Text), &got))
			assert.Equal(t, withoutEmpty(want), withoutEmpty(got), converted.Text)
		})
	}
}

func TestAPatchThatCannotFollowIsALoss(t *testing.T) {
	for want, patches := range map[string][]string{
		"its value is a variable of the class":         {"{op: add, path: $/network, valueFrom: {variable: a}}"},
		"does more than fill in values":                {addRendered("$/network", "{{ if .on }}devices: []{{ end }}")},
		"cloneMode: its values are spelt differently":  {addRendered("$/cloneMode", "{{ .name }}")},
		"devices[0].colour: has no equivalent":         {"{op: add, path: $/network/devices, value: [{networkName: a, dhcp4: true, colour: red}]}"},
		"dataDisks[0].sizeGiB":                         {"{op: add, path: $/dataDisks, value: [{sizeGiB: 99999}]}"},
		"it changes an item of a list":                 {"{op: add, path: $/network/devices/0, value: {networkName: a, dhcp4: true}}"},
		"does not append to exactly one":               {"{op: add, path: $/network/devices/-, value: {networkName: a, ipAddrs: [10.0.0.1/8]}}"},
		"its loop does not fill exactly one":           {addRendered("$/network/devices", "{{ range .networks }}\n- {networkName: a, ipAddrs: ['{{ . }}']}\n{{ end }}")},
		"a list that the template does not have":       {"{op: add, path: $/network/devices/0/gateway6, valueFrom: {variable: a}}"},
		"nameTemplate must keep":                       {"{op: add, path: $/naming/template, value: fixed}"},
		"Lathe writes this key itself":                 {"{op: add, path: $/customVMXKeys/guestinfo.userdata, value: a}"},
		"spec/storagePolicyName":                       {"{op: add, path: $/storagePolicyName, value: a}", "{op: add, path: $/cryptoProfile, value: b}"},
		"it changes a site in the workers' config":     {"{op: add, path: $/datacenter, value: dc}"},
		"would undo the patch of /spec/template/spec/": {"{op: add, path: $/network/devices/0/mtu, value: 9000}", "{op: add, path: $/network/routes, value: [{to: default, via: 192.0.2.1}]}"},
	} {
		losses := mustConvert(t, classWith(patches...), Options{}).Losses
		if assert.Len(t, losses, 1, want) {
			assert.Contains(t, losses[0].Text, want)
			assert.Equal(t, fmt.Sprintf("spec.patches[0].definitions[0].jsonPatches[%d]", len(patches)-1), losses[0].Path)
		}
	}
}

func TestFieldsThatLatheJoinsCannotBePatchedApart(t *testing.T) {
	for want, patches := range map[string][]string{
		"cloneMode: is patched apart": {"{op: add, path: $/snapshot, value: s}", "{op: add, path: $/cloneMode, value: linkedClone}"},
		"routes: is patched apart": {
			"{op: add, path: $/network/routes, value: [{to: default, via: 192.0.2.1}]}",
			"{op: add, path: $/network/devices/-, value: {networkName: b, dhcp4: true}}",
		},
	} {
		assert.Contains(t, fmt.Sprint(mustConvert(t, classWith(patches...), Options{}).Losses), want)
	}
}

func TestAPatchOfAGatewayNeedsOnePlaceInLathe(t *testing.T) {
	const gateway = "{op: add, path: $/network/devices/0/gateway4, valueFrom: {variable: a}}"
	const static = "ipAddrs: [192.0.2.9/24]"
	afterAddress := classWith("{op: add, path: $/network/devices/0/ipAddrs, value: [192.0.2.7/24]}", gateway)
	afterAddress = strings.Replace(afterAddress, static, "gateway4: 192.0.2.1", 1)
	assert.Contains(t, fmt.Sprint(mustConvert(t, afterAddress, Options{}).Losses), "its place in Lathe depends on another patch")

	// The second template's first static address is that of its second interface.
	const workers = "  workers: {machineDeployments: [{class: w, infrastructure: {templateRef: " +
		"{apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: VSphereMachineTemplate, name: b}}}]}\n"
	both := strings.NewReplacer("  patches:", workers+"  patches:", "controlPlane: true", "controlPlane: true, machineDeploymentClass: {names: [w]}")
	second := old("v1beta2", "VSphereMachineTemplate", "b", "{template: {spec: {template: t, network: {devices: [{networkName: a, dhcp4: true}, {networkName: b, "+static+"}]}}}}")
	assert.Contains(t, fmt.Sprint(mustConvert(t, both.Replace(classWith(gateway))+second, Options{}).Losses), "differs between the templates")
}

func TestAMachinesDatacenterCannotBePatchedIntoItsClustersSite(t *testing.T) {
	cluster := old("v1beta2", "VSphereClusterTemplate", "a", "{template: {spec: {server: s, identityRef: {kind: Secret, name: login}}}}")
	losses := mustConvert(t, classWith("{op: add, path: $/datacenter, valueFrom: {variable: a}}")+cluster, Options{}).Losses
	require.Len(t, losses, 1)
	assert.Contains(t, losses[0].Text, "a setting of the cluster's site")
}

func TestASiteOfItsOwnCannotComeFromTheClustersPatches(t *testing.T) {
	input := strings.Replace(sample(t, "vsphere-class"), "kind: VSphereMachineTemplate, name: '${CLUSTER_NAME}'", "kind: VSphereMachineTemplate, name: a", 1)
	losses := mustConvert(t, input+"\n"+vsphereTemplate("datacenter: another"), Options{}).Losses
	require.Len(t, losses, 1)
	assert.Contains(t, losses[0].String(), "ns/a: needs a site of its own")
}

func TestAnEmptyListOfFilesStaysOnlyIfItIsNeeded(t *testing.T) {
	const empty = "            - {op: add, path: /spec/template/spec/files, value: []}\n"
	input := sample(t, "vsphere-class")
	result := mustConvert(t, input, Options{})
	assert.NotContains(t, result.Text, "spec/files")
	assert.Contains(t, fmt.Sprint(result.Notes), "no patch adds a file")

	filled := strings.Replace(input, empty, empty+"            - {op: add, path: /spec/template/spec/files/-, value: {path: /a}}\n", 1)
	emptied := strings.Replace(input, "spec: {format: cloud-config}", "spec: {files: [{path: /a}]}", 1)
	for _, input := range []string{filled, emptied} {
		assert.Contains(t, mustConvert(t, input, Options{}).Text, empty)
	}
}

func TestAClassThatLeavesItsServerToAnExtensionIsALoss(t *testing.T) {
	const class = `apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata: {name: a}
spec:
  infrastructure: {templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: VSphereClusterTemplate, name: a}}
  patches: [{name: a, external: {generatePatchesExtension: a}}]
`
	result := mustConvert(t, class+old("v1beta2", "VSphereClusterTemplate", "a", "{template: {spec: {}}}"), Options{})
	assert.Contains(t, fmt.Sprint(result.Losses), "only this extension can give")

	result = mustConvert(t, class+old("v1beta2", "VSphereClusterTemplate", "a", "{template: {spec: {server: s}}}"), Options{})
	assert.Empty(t, result.Losses)
	assert.Contains(t, fmt.Sprint(result.Notes), "must learn Lathe's kinds")
}
