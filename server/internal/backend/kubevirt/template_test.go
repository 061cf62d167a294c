package kubevirt

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

const fullSpec = `
role: ControlPlane
failureDomain: zone-b
kubevirt:
  dataSource: NoCloud
  networkData: "version: 2\n"
  virtualMachineTemplate:
    apiVersion: kubevirt.io/v1
    kind: VirtualMachine
    metadata: {labels: {team: a}}
    spec:
      running: true
      dataVolumeTemplates:
        - {metadata: {name: disk-with-a-long-name-1}, spec: {storage: {resources: {requests: {storage: 1Gi}}}, source: {blank: {}}}}
        - {metadata: {name: disk-with-a-long-name-2}, spec: {storage: {}, source: {pvc: {namespace: "", name: disk-with-a-long-name-1}}}}
      template:
        spec:
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                  - matchExpressions: [{key: gpu, operator: Exists}]
                  - matchExpressions: [{key: big, operator: Exists}]
          domain: {devices: {disks: [{name: one, disk: {}}], interfaces: [{name: default, bridge: {}}, {name: storage, bridge: {}}]}}
          networks: [{name: default, pod: {}}, {name: storage, multus: {networkName: storage}}]
          volumes:
            - {name: one, dataVolume: {name: disk-with-a-long-name-1}}
            - {name: two, persistentVolumeClaim: {claimName: disk-with-a-long-name-2}}
            - {name: theirs, persistentVolumeClaim: {claimName: existing}}
`

func TestWhatATemplateBecomes(t *testing.T) {
	l := newLab(t)
	name := strings.Repeat("n", 63)
	request := l.request(name, fullSpec)
	request.Cluster = &lathev1.ClusterInfo{Name: "prod"}
	require.Empty(t, workertest.Unused(request.GetSpec().GetKubevirt(), workertest.Spec(t, withCards(onLAN, withDNS)).GetKubevirt()))
	require.NoError(t, l.send(request))
	m := l.Await(name, backend.ReasonRunning)
	assert.Equal(t, []string{"kubevirt://" + name, "zone-b", "node-0"}, []string{m.GetProviderId(), m.GetFailureDomain(), m.GetLocation().GetHost()})

	var addresses []string
	for _, address := range m.GetAddresses() {
		addresses = append(addresses, address.GetAddress())
	}
	assert.Regexp(t, `^(10\.244\S+ fd00:\S+ ){2}n+ n+$`, strings.Join(addresses, " "), "neither link-local addresses nor the CNI's")

	vm := l.vm(name)
	for _, labels := range []map[string]string{vm.Labels, read(l, name, &virt.VirtualMachineInstance{}).Labels} {
		assert.Subset(t, labels, map[string]string{"cluster.x-k8s.io/role": "control-plane", "cluster.x-k8s.io/cluster-name": "prod"})
	}
	assert.Equal(t, "a", vm.Labels["team"])
	assert.Equal(t, virt.RunStrategyAlways, *vm.Spec.RunStrategy)

	disks, spec := vm.Spec.DataVolumeTemplates, vm.Spec.Template.Spec
	assert.NotEqual(t, disks[0].Name, disks[1].Name)
	assert.Equal(t, []string{disks[0].Name, disks[0].Name, disks[1].Name, "existing"}, []string{
		disks[1].Spec.Source.PVC.Name, spec.Volumes[0].DataVolume.Name,
		spec.Volumes[1].PersistentVolumeClaim.ClaimName, spec.Volumes[2].PersistentVolumeClaim.ClaimName,
	})
	for _, term := range spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		require.Len(t, term.MatchExpressions, 2)
		assert.Equal(t, corev1.NodeSelectorRequirement{Key: zoneLabel, Operator: "In", Values: []string{"zone-b"}}, term.MatchExpressions[1])
	}

	source := spec.Volumes[3].CloudInitNoCloud
	assert.Equal(t, cloudInitVolume, spec.Domain.Devices.Disks[1].Name)
	assert.Equal(t, source.UserDataSecretRef, source.NetworkDataSecretRef)
	assert.Equal(t, map[string][]byte{"userdata": []byte(userData), "networkdata": []byte("version: 2\n")},
		read(l, source.UserDataSecretRef.Name, &corev1.Secret{}).Data)
}

func TestAFieldNewerThanOurTypesPassesThrough(t *testing.T) {
	l := newLabOnItsOwnCluster(t)
	const field = "warpDrive"
	spec := template("", "", field+": {factor: 9}")
	assert.Contains(t, workertest.Refused(t, l.create("a", spec), fault.InvalidSpec), templatePath+".spec.template.spec."+field)

	crd := &apiextensions.CustomResourceDefinition{}
	crd.Name = "virtualmachines.kubevirt.io"
	require.NoError(t, l.cluster.Client.Patch(t.Context(), crd, client.RawPatch(types.JSONPatchType, []byte(`[{"op": "add",
		"path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/template/properties/spec/properties/`+field+`",
		"value": {"type": "object", "properties": {"factor": {"type": "integer"}}}}]`))))
	wait.For(t, "the upgraded cluster to take it", func() string { return wait.Unless(l.create("a", spec) == nil, "a refusal") })
	l.Await("a", backend.ReasonRunning)

	stored := &unstructured.Unstructured{}
	stored.SetGroupVersionKind(virt.VirtualMachineGroupVersionKind)
	factor, _, err := unstructured.NestedInt64(read(l, "a", stored).Object, "spec", "template", "spec", field, "factor")
	require.NoError(t, err)
	assert.EqualValues(t, 9, factor)
}

func TestRefusedTemplates(t *testing.T) {
	l := newLab(t)
	disk := func(spec string) string {
		return template("", "dataVolumeTemplates: [{metadata: {name: root}, spec: {"+spec+"}}]", rootMount)
	}
	const (
		instance = "spec.template.spec."
		first    = "spec.dataVolumeTemplates[0]"
		networks = `metadata.annotations["k8s.v1.cni.cncf.io/networks"]`
	)
	for _, c := range [][3]string{
		{"kubevirt: {virtualMachineTemplate: {spec: {}}}", "spec.template.spec", "is required"},
		{strings.Replace(plainSpec, "metadata", "metdata", 1), "metdata", "no part of a template"},
		{template("namespace: other", "", ""), "metadata.namespace", "the ref gives"},
		{template("labels: [a]", "", ""), "metadata.labels", "must be an object"},
		{template("labels: {lathe.cluster.x-k8s.io/dead: x}", "", ""), `metadata.labels["lathe.cluster.x-k8s.io/dead"]`, "Lathe's to set"},
		{template("", "runStrategy: Halted", ""), "spec.runStrategy", "would not start"},
		{template("", "running: false", ""), "spec.running", "must be true"},
		{template("", "", "hostname: same"), instance + "hostname", "machine's name"},
		{template("", "", "volumes: [{name: mine, cloudInitNoCloud: {userData: x}}]"), instance + "volumes[0].name", "reads only one"},
		{template("", "", "terminationGracePeriodSeconds: soon"), instance + "terminationGracePeriodSeconds", "integer"},
		{template("", rootDisk, ""), first, "no volume uses"},
		{strings.ReplaceAll(template("", rootDisk, rootMount), "root", "Root_1"), first + ".metadata.name", "lower-case"},
		{template("", "", "networks: [{name: lan, pod: {}}]"), instance + "networks[0].name", "needs an interface"},

		{template("", "", "networks: [{name: n, multus: {networkName: theirs/net}}]"), instance + "networks[0].multus.networkName", `"theirs"`},
		{template("annotations: {k8s.v1.cni.cncf.io/networks: 'a, theirs/b@eth1'}", "", ""), networks, `"theirs"`},
		{template(`annotations: {k8s.v1.cni.cncf.io/networks: '[{"name": "b", "NameSpace": "theirs"}]'}`, "", ""), networks, `"theirs"`},
		{disk("storage: {}, source: {pvc: {namespace: theirs, name: d}}"), first + ".spec.source.pvc.namespace", `"theirs"`},
		{disk("storage: {}, source: {snapshot: {namespace: theirs, name: d}}"), first + ".spec.source.snapshot.namespace", `"theirs"`},
		{disk("storage: {}, sourceRef: {kind: DataSource, namespace: theirs, name: d}"), first + ".spec.sourceRef.namespace", `"theirs"`},
		{disk("pvc: {dataSourceRef: {kind: X, namespace: theirs, name: d}}"), first + ".spec.pvc.dataSourceRef.namespace", `"theirs"`},
	} {
		problems := workertest.Refused(t, l.create("a", c[0]), fault.InvalidSpec)
		assert.Contains(t, problems[templatePath+"."+c[1]], c[2], "%s: %v", c[0], problems)
	}

	ignition := l.request("a", strings.Replace(plainSpec, "kubevirt: {", "kubevirt: {dataSource: NoCloud, ", 1))
	ignition.Bootstrap = workertest.Text(`{"ignition": {}}`)
	assert.Contains(t, workertest.Refused(t, l.send(ignition), fault.InvalidSpec), "bootstrap.format")
	_, err := l.Get("a")
	workertest.Refused(t, err, fault.MachineNotFound)

	sharing := l.another(func(site *lathev1.KubeVirtSite) { site.SharedNamespaces = []string{"the*"} })
	require.NoError(t, sharing.create("a", disk("storage: {}, source: {pvc: {namespace: theirs, name: d}}")))
}
