package conformance

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	virt "kubevirt.io/api/core/v1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/protofile"
	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// Each case has namespaces of its own on the first cluster. The second is for a site that points elsewhere.
var firstCluster, secondCluster kubevirt.Shared

func TestMain(m *testing.M) {
	defer firstCluster.Close()
	defer secondCluster.Close()
	m.Run()
}

func TestKubeVirt(t *testing.T) {
	runSimulated(t, func(t *testing.T) platform {
		return startKubeVirt(t, &firstCluster, "case-"+strings.ToLower(rand.Text()[:8]))
	})
}

type kubeVirt struct {
	t       *testing.T
	ctx     context.Context
	cluster *kubevirt.Cluster
	access  *kubevirt.Access
	// namespaces are the site's own and another scope.
	namespaces [2]string
}

func startKubeVirt(t *testing.T, shared *kubevirt.Shared, namespace string) platform {
	cluster, err := shared.Get()
	require.NoError(t, err)
	p := &kubeVirt{t: t, ctx: context.Background(), cluster: cluster, namespaces: [2]string{namespace, namespace + "-other"}}
	p.access, err = cluster.NewAccess(p.ctx, p.namespaces[:]...)
	require.NoError(t, err)
	t.Cleanup(p.access.Close)
	require.NoError(t, p.access.ShowIdentity(p.ctx))
	require.NoError(t, cluster.Client.Create(p.ctx, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "k8s.cni.cncf.io/v1", "kind": "NetworkAttachmentDefinition",
		"metadata": map[string]any{"namespace": namespace, "name": "lan"},
		"spec":     map[string]any{"config": `{"type": "bridge", "bridge": "br0"}`},
	}}))
	return p
}

func (p *kubeVirt) Fixture() fixture {
	specOn := func(network, cpuKey string) *lathev1.MachineSpec {
		spec := &lathev1.MachineSpec{}
		_, err := protofile.Decode("spec", fmt.Appendf(nil, `kubevirt: {virtualMachineTemplate: {spec: {
  dataVolumeTemplates: [{metadata: {name: root}, spec: {storage: {resources: {requests: {storage: 1Gi}}}, source: {blank: {}}}}],
  template: {spec: {
    domain: {%s: {cores: 2}, memory: {guest: 2Gi}, devices: {disks: [{name: root, disk: {bus: virtio}}], interfaces: [{name: default, bridge: {}}]}},
    networks: [{name: default, %s}], volumes: [{name: root, dataVolume: {name: root}}]}}}}}`, cpuKey, network), spec)
		require.NoError(p.t, err)
		return spec
	}
	spec := func(cpuKey string) *lathev1.MachineSpec { return specOn("pod: {}", cpuKey) }
	return fixture{
		Site:       &lathev1.InlineSite{Backend: &lathev1.InlineSite_Kubevirt{Kubevirt: &lathev1.KubeVirtSite{KubeconfigData: p.access.Kubeconfig()}}},
		SettleTime: 200 * time.Millisecond,
		Secrets:    []string{p.access.Token},
		OtherScope: p.namespaces[1],
		Spec:       spec("cpu"),
		BadSpec:    spec("cpuu"), BadField: "spec.kubevirt.virtual_machine_template.spec.template.spec.domain.cpuu", BadValue: "cpuu",
		StaticAddress: "192.0.2.10/24", StaticSpec: specOn("multus: {networkName: lan}", "cpu"),
		Cluster: &lathev1.ClusterSpec{}, OwnNetwork: &lathev1.ClusterSpec{}, ClusterMachine: spec("cpu"),
	}
}

func (p *kubeVirt) Elsewhere() platform { return startKubeVirt(p.t, &secondCluster, p.namespaces[0]) }

func (p *kubeVirt) named(name string) *virt.VirtualMachine {
	return &virt.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: p.namespaces[0], Name: name}}
}

// vm returns nil if there is none.
func (p *kubeVirt) vm(name string) *virt.VirtualMachine {
	vm := p.named(name)
	err := p.cluster.Client.Get(p.ctx, client.ObjectKeyFromObject(vm), vm)
	if apierrors.IsNotFound(err) {
		return nil
	}
	require.NoError(p.t, err)
	return vm
}

func (p *kubeVirt) Instances(name string) []instance {
	vm := p.vm(name)
	if vm == nil {
		return nil
	}
	data, err := p.cluster.UserData(p.ctx, vm)
	require.NoError(p.t, err)
	return []instance{{ID: vm.Namespace + "/" + name, On: *vm.Spec.RunStrategy != virt.RunStrategyHalted, Data: data}}
}

func (p *kubeVirt) Leftovers() (left []string) {
	for _, namespace := range p.namespaces {
		for _, list := range []client.ObjectList{
			&virt.VirtualMachineList{}, &virt.VirtualMachineInstanceList{}, &cdi.DataVolumeList{}, &corev1.SecretList{}, &corev1.ServiceList{},
		} {
			require.NoError(p.t, p.cluster.Client.List(p.ctx, list, client.InNamespace(namespace)))
			require.NoError(p.t, meta.EachListItem(list, func(object runtime.Object) error {
				left = append(left, fmt.Sprintf("%T %s", object, object.(client.Object).GetName()))
				return nil
			}))
		}
	}
	return left
}

func (p *kubeVirt) AddForeign(name string) func() string {
	vm := p.named(name)
	vm.Spec = virt.VirtualMachineSpec{RunStrategy: new(virt.RunStrategyAlways), Template: &virt.VirtualMachineInstanceTemplateSpec{}}
	require.NoError(p.t, p.cluster.Client.Create(p.ctx, vm))
	p.t.Cleanup(func() { p.Remove(name) })
	wait.For(p.t, "the foreign VM to run", func() string { return wait.Unless(p.vm(name).Status.Ready, "not ready") })
	return func() string { return string(p.vm(name).UID) + " " + p.vm(name).ResourceVersion }
}

func (p *kubeVirt) AddFromOwnProvider(name string, data []byte) string {
	machine := kubevirt.CAPKMachine{Namespace: p.namespaces[0], Name: name, Cluster: "old", BootstrapSecret: name, UserData: data}
	template, err := p.Fixture().Spec.GetKubevirt().GetVirtualMachineTemplate().MarshalJSON()
	require.NoError(p.t, err)
	require.NoError(p.t, json.Unmarshal(template, &machine.Template))
	machine.Template.Spec.RunStrategy = new(virt.RunStrategyAlways)
	require.NoError(p.t, p.cluster.CreateCAPKMachine(p.ctx, machine))
	p.t.Cleanup(func() {
		require.NoError(p.t, p.cluster.DeleteCAPKMachine(p.ctx, machine))
		wait.For(p.t, "the VM and its parts to go", func() string {
			left := strings.Join(p.Leftovers(), ", ")
			return wait.Unless(!strings.Contains(left, name), left)
		})
	})
	wait.For(p.t, "the VM to run", func() string { return wait.Unless(p.vm(name).Status.Ready, "not ready") })
	return machine.ProviderID()
}

func (p *kubeVirt) PowerOff(name string) {
	require.NoError(p.t, p.cluster.Client.Patch(p.ctx, p.named(name), client.RawPatch(types.MergePatchType, []byte(`{"spec":{"runStrategy":"Halted"}}`))))
}

func (p *kubeVirt) Remove(name string) {
	require.NoError(p.t, p.cluster.Client.Delete(p.ctx, p.named(name)))
	wait.For(p.t, "the VM to go", func() string { return wait.Unless(p.vm(name) == nil, "it") })
}

func (p *kubeVirt) Forbid() func() {
	require.NoError(p.t, p.access.Allow(p.ctx, false))
	return func() { require.NoError(p.t, p.access.Allow(p.ctx, true)) }
}

func (p *kubeVirt) Outage() func()     { return p.access.Outage() }
func (p *kubeVirt) SlowBuilds() func() { return p.cluster.HoldStarts(p.namespaces[0]) }

func (p *kubeVirt) LoseCreateAnswer() func() bool {
	return p.access.LoseNextAnswer("POST virtualmachines")
}

func (p *kubeVirt) StallCreate() (func() bool, func()) {
	return p.access.StallNext("POST virtualmachines")
}

func (p *kubeVirt) LoseChangeAnswer() func() bool {
	created, deleted := p.access.LoseNextAnswer("POST services"), p.access.LoseNextAnswer("DELETE")
	return func() bool { return created() || deleted() }
}

func (p *kubeVirt) KeepAnswers() { p.access.KeepAnswers() }

func (p *kubeVirt) Boots(name string) int { return p.cluster.Boots(p.namespaces[0], name) }

func (p *kubeVirt) Hang(name string) {
	annotate := func(trouble string) error {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, kubevirt.TroubleKey, trouble)
		return p.cluster.Client.Patch(p.ctx, p.named(name), client.RawPatch(types.MergePatchType, patch))
	}
	require.NoError(p.t, annotate(string(kubevirt.Hung)))
	p.t.Cleanup(func() { require.NoError(p.t, annotate("")) })
}

func (p *kubeVirt) OfferInventory() {
	require.NoError(p.t, p.cluster.AddCatalogue(p.ctx, p.namespaces[0]))
	require.NoError(p.t, p.access.ShowInventory(p.ctx))
}
