package plan

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
	"text/template"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

// example reads a file of deploy/examples, with some text replaced.
func example(t *testing.T, backend string, pairs ...string) (*infrav1.LatheClusterPlan, error) {
	text, err := os.ReadFile("../../deploy/examples/plan-" + backend + ".yaml")
	require.NoError(t, err)
	objects, err := manifest.Read([]byte(strings.NewReplacer(pairs...).Replace(string(text))))
	require.NoError(t, err)
	plan := &infrav1.LatheClusterPlan{}
	return plan, manifest.Decode(objects[0], plan)
}

func render(t *testing.T, backend string, pairs ...string) *Objects {
	plan, err := example(t, backend, pairs...)
	require.NoError(t, err)
	plan.Spec.Made = &infrav1.Made{CiliumVersion: "1.18.2", KubeVIPImage: "kube-vip:1"}
	return Render(plan, nil)
}

func TestOnlyAChangedMachineGetsANewTemplate(t *testing.T) {
	names := func(objects *Objects) []string {
		return []string{objects.ControlPlane[0].GetName(), objects.Workers[0].GetName(), objects.Workers[1].GetName()}
	}
	before := names(render(t, "vsphere"))
	assert.Equal(t, before, names(render(t, "vsphere", "replicas: 2", "replicas: 9", "cpus: 4, memoryMiB: 8192", "memoryMiB: 8192, cpus: 4")))
	after := names(render(t, "vsphere", "cpus: 4", "cpus: 6"))
	assert.Equal(t, before[:2], after[:2])
	assert.NotEqual(t, before[2], after[2])
}

func TestMistakesThatNeedNoSite(t *testing.T) {
	const spec, group = "  endpoint:", "      failureDomain: a"
	for finding, pair := range map[string][2]string{
		"spec.images has no images for v1.35.0":                {"version: v1.34.3", "version: v1.35.0"},
		"spec.workers[0].machine.vsphere names the image gpu":  {"$(ubuntu), cpus: 4", "$(gpu), cpus: 4"},
		"spec.workers[0].machine must give its image":          {"$(ubuntu), cpus: 4", "ubuntu, cpus: 4"},
		"spec.endpoint.host must be a free IP":                 {"192.0.2.13", "api.example.com"},
		"spec.network.pods 192.168.0.0/16 overlaps":            {"192.0.2.13", "192.168.1.1"},
		"spec.workers[0].labels a kubelet would refuse":        {"tier: general", "kubernetes.io/role: a"},
		"spec.workers[0].labels \"tier\"":                      {"tier: general", "tier: 'a,b=c'"},
		"spec.workers[0].name is taken":                        {"name: general", "name: control-plane"},
		`spec.workers[0].kubeadm unknown field "file"`:         {group, group + "\n      kubeadm: {file: []}"},
		"spec.workers[0].taints":                               {group, group + "\n      taints: [{key: a, effect: Never}]"},
		"spec.workers[0] needs exactly one of replicas":        {group, group + "\n      autoscale: {min: 1, max: 2}"},
		"spec.sshKeys[0] must be one public key":               {spec, "  sshKeys: [\"a\\nb\"]\n" + spec},
		"spec.csi.helm needs a repoURL":                        {spec, "  csi: {helm: {name: a}}\n" + spec},
		"spec.cni.none":                                        {spec, "  cni: {none: true, helm: {}}\n" + spec},
		"spec.csi.credentials.secretName is a site's":          {"{name: vsphere}", "{secretName: s}\n  csi: {manifests: [{kind: Secret, name: m}], credentials: {secretName: s}}"},
		"spec.controlPlane.machine can have no site or scope ": {"      vsphere: {template: $(ubuntu), cpus: 2", "      scope: a\n      vsphere: {template: $(ubuntu), cpus: 2"},
	} {
		findings := render(t, "vsphere", pair[:]...).Findings
		if assert.Len(t, findings, 1, finding) {
			assert.Contains(t, findings[0].Field+" "+findings[0].Message, finding)
		}
	}
}

func TestAFileIsHeldToTheSchema(t *testing.T) {
	for complaint, pair := range map[string][2]string{
		"spec.controlPlane.Replicas: is not a field":                {"replicas: 3", "Replicas: 3"},
		"spec.workers[0].machine.vsphere.memoryMib: is not a field": {"memoryMiB: 8192", "memoryMib: 8192"},
		"spec.workers[0].replicas: must be of type integer":         {"replicas: 2", "replicas: two"},
		"spec.workers[0].labels.tier: must be of type string":       {"tier: general", "tier: no"},
		"spec.workers[0].machine.vsphere.cpus: should be less":      {"cpus: 4", "cpus: 4000"},
	} {
		_, err := example(t, "vsphere", pair[:]...)
		assert.ErrorContains(t, err, complaint)
	}
}

func TestUsersSettingsReachTheObjects(t *testing.T) {
	const key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl me@example.com"
	objects := render(t, "kubevirt", "    replicas: 3", "    replicas: 2\n    externalEtcd: ['https://etcd:2379']\n    kubeadm: {files: [{path: /motd, content: hi}]}",
		"  workers:", "  sshKeys: ['"+key+"']\n  cni: {helm: {values: {operator: {note: '{{ .Cluster }}'}}}}\n  workers:")
	require.Empty(t, objects.Findings)
	for _, part := range []string{"endpoints:[https://etcd:2379]", "path:/motd", key} {
		assert.Contains(t, fmt.Sprint(objects.Find(KubeadmControlPlane)), part)
	}
	assert.Contains(t, fmt.Sprint(objects.Find(ConfigTemplate)), key)

	text, _, _ := unstructured.NestedString(objects.Find(HelmChartProxy).Object, "spec", "valuesTemplate")
	var values bytes.Buffer
	require.NoError(t, template.Must(template.New("").Parse(text)).Execute(&values, nil))
	assert.JSONEq(t, `{"ipam": {"mode": "kubernetes"}, "operator": {"replicas": 1, "note": "{{ .Cluster }}"}, "rollOutCiliumPods": true, "tunnelPort": 8223}`, values.String())
}
