package capi

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	vimobject "github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/types"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virt "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/leftout"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/peers"
)

// render fills a template in with clusterctl.
func (l *lab) render(text string) []byte {
	values := []string{
		"CLUSTER_NAME=$", "NAMESPACE=$", "KUBERNETES_VERSION=v1.34.0", "CONTROL_PLANE_MACHINE_COUNT=1", "WORKER_MACHINE_COUNT=1", "NODE_MACHINE_COUNT=1",
		"CRI_PATH=/run/cri.sock", "NODE_VM_IMAGE_TEMPLATE=registry.example.com/node", "ROOT_VOLUME_SIZE=20Gi", "STORAGE_CLASS_NAME=fast",
		"OCI_COMPARTMENT_ID=" + box.OCI.Compartment, "OCI_IMAGE_ID=" + box.OCI.Live("images", oci.Image)[0].Text("id"), "OCI_SSH_KEY=ssh-ed25519 AAAA",
		"EXTERNAL_VCN_ID=ocid1.vcn.a", "EXTERNAL_VCN_CPE_SUBNET=ocid1.subnet.a", "EXTERNAL_VCN_CP_SUBNET=ocid1.subnet.b", "EXTERNAL_VCN_WORKER_SUBNET=ocid1.subnet.c",
		"VSPHERE_SERVER=" + strings.TrimPrefix(box.VCenter.URL, "https://"), fmt.Sprintf("VSPHERE_TLS_THUMBPRINT=%X", sha256.Sum256(box.VCenter.Certificate.Raw)),
		"VSPHERE_USERNAME=" + vcenter.Username, "VSPHERE_PASSWORD=" + box.VCenter.Password(), "VSPHERE_DATACENTER=DC0", "VSPHERE_DATASTORE=LocalDS_0",
		"VSPHERE_FOLDER=vm", "VSPHERE_NETWORK=VM Network", "VSPHERE_RESOURCE_POOL=DC0_C0/Resources", "VSPHERE_TEMPLATE=ubuntu-2404", "VSPHERE_STORAGE_POLICY=",
		"VSPHERE_SSH_AUTHORIZED_KEY=a", "CPI_IMAGE_K8S_VERSION=v1.34.0", "CONTROL_PLANE_ENDPOINT_IP=192.0.2.40", "NAMESERVER=192.0.2.53",
		"NODE_IPAM_POOL_API_GROUP=ipam.cluster.x-k8s.io", "NODE_IPAM_POOL_KIND=InClusterIPPool", "NODE_IPAM_POOL_NAME=lan",
		"CLUSTERCTL_DISABLE_VERSIONCHECK=true", "XDG_CONFIG_HOME=" + l.TempDir(),
	}
	file := filepath.Join(l.TempDir(), "template.yaml")
	require.NoError(l, os.WriteFile(file, []byte(text), 0o600))
	return must(output(strings.Split(l.expand(strings.Join(values, "\n")), "\n"), filepath.Join(l.home.Programs, "clusterctl"), "generate", "yaml", "--from", file))
}

func (l *lab) convert(args ...string) string {
	return string(must(output(nil, filepath.Join(bin, "lathe"), append([]string{"convert"}, args...)...)))
}

// sampleLosses has what `lathe convert` must say of the providers' own templates that do not convert whole.
var sampleLosses = map[string]string{
	"cluster-template-machinepool.yaml": `\Alost: OCIMachinePool .*no machine pools.*\n\z`,
}

func TestConvertedTemplatesGiveMachines(t *testing.T) {
	t.Parallel()
	for _, backend := range []string{"kubevirt", "oci", "vsphere"} {
		t.Run(backend, func(t *testing.T) {
			l := newLab(t)
			files := []string{root + "/clients/cli/internal/convert/testdata/" + backend + ".yaml"}
			if data := leftout.OutsideData(t, "the conversion of the older provider's own templates"); data != "" {
				// The provider's plain template sorts last.
				files = append(files, must(filepath.Glob(filepath.Join(data, "manifests", backend, "*.yaml")))...)
				require.Greater(t, len(files), 2)
			}
			var objects []*manifest.Object
			for _, file := range files {
				said, code := l.run(filepath.Join(bin, "lathe"), "convert", "-f", file)
				lost := strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(said)), func(line string) bool { return !strings.HasPrefix(line, "lost:") }), "")
				assert.Regexp(t, cmp.Or(sampleLosses[filepath.Base(file)], `\A\z`), lost, file)
				assert.Equal(t, lost != "", code != 0)
				objects = slices.DeleteFunc(must(manifest.Read(l.render(l.convert("--allow-loss", "-f", file)))), func(object *manifest.Object) bool {
					return !strings.HasPrefix(object.GetKind(), "Lathe") && (object.GetKind() != "Secret" || object.GetName() != l.name)
				})
				require.GreaterOrEqual(t, len(objects), 2)
				for _, object := range objects {
					require.NoError(t, l.Create(t.Context(), object.DeepCopy(), client.DryRunAll), file)
				}
			}
			template := ""
			for _, object := range objects {
				if require.NoError(t, l.Create(t.Context(), object)); object.GetKind() == "LatheMachineTemplate" {
					template = object.GetName()
				}
			}
			l.addBareCluster(ref("LatheCluster", "$"))
			l.addDeployment(ref("LatheMachineTemplate", template), 2)
			l.awaitRunning(2)
			assert.Len(t, l.vms(), 2)
		})
	}
}

func TestAConvertedOCINetworkGivesMachines(t *testing.T) {
	l := newLab(t)
	require.NoError(t, l.create(l.render(l.convert("-f", root+"/clients/cli/internal/convert/testdata/oci-network.yaml"))))
	l.addBareCluster(ref("LatheCluster", "$"))
	l.addDeployment(ref("LatheMachineTemplate", "$-md-0"), 1)
	l.awaitRunning(1)
	assert.Len(t, box.OCI.Live("vcns", l.name+"-vcn"), 1)
	l.deleteCluster()
	assert.Empty(t, box.OCI.Live("vcns", l.name+"-vcn"))
}

func TestAConvertedClassGivesMachines(t *testing.T) {
	l := newLab(t)
	require.NoError(t, l.create(l.render(l.convert("-f", root+"/clients/cli/internal/convert/testdata/vsphere-class.yaml"))))
	var made []string
	for _, name := range l.awaitRunning(2) {
		atSite := find[infrav1.LatheMachine](l, name).Spec.Binding.Name
		hardware := box.VCenter.VMs(atSite)[0].Config.Hardware
		cards := vimobject.VirtualDeviceList(hardware.Device).SelectByType((*types.VirtualEthernetCard)(nil))
		made = append(made, fmt.Sprintf("%s: %d CPUs, %d MiB, %d cards", strings.Replace(atSite, name, "NAME", 1), hardware.NumCPU, hardware.MemoryMB, len(cards)))
	}
	assert.ElementsMatch(t, []string{"NAME: 2 CPUs, 4096 MiB, 1 cards", "NAME-vm: 4 CPUs, 2048 MiB, 2 cards"}, made)
	assert.Equal(t, "192.0.2.40", find[clusterv1.Cluster](l, "$").Spec.ControlPlaneEndpoint.Host)
	l.deleteCluster()
}

func (l *lab) addDeployment(infrastructure string, replicas int) {
	l.apply(fmt.Sprintf("{%s, kind: MachineDeployment, metadata: {name: $-md}, spec: {clusterName: $, replicas: %d, selector: {matchLabels: {a: b}}, "+
		"template: {metadata: {labels: {a: b}}, spec: {clusterName: $, %s, %s}}}}", core, replicas, withData, infrastructure))
}

// oldProvider has the kinds of one of the three. Its machines are only Nodes, since the test gives it networks of its own.
type oldProvider struct {
	*lab
	prefix, version string
}

func (l *lab) installProvider(prefix, version string) oldProvider {
	require.NoError(l, peers.Install(l.home.Management, strings.ToLower(prefix)))
	return oldProvider{l, prefix, version}
}

func (p oldProvider) object(kind, name, rest string) string {
	return fmt.Sprintf("---\n{apiVersion: %s/%s, kind: %s%s, metadata: {name: %s}, %s}\n", infrav1.GroupVersion.Group, p.version, p.prefix, kind, name, rest)
}

// markProvisioned writes the status of both contracts.
func (p oldProvider) markProvisioned(object client.Object) {
	require.NoError(p, p.Status().Patch(p.Context(), object, p.mergePatch("status: {ready: true, initialization: {provisioned: true}}")))
}

// awaitWorker runs the stand-in until the MachineDeployment has one running Machine, of a kind.
func (p oldProvider) awaitWorker(kind string) {
	p.await("one running "+kind, func() string {
		for _, machine := range p.all(schema.GroupVersionKind{Group: infrav1.GroupVersion.Group, Version: p.version, Kind: p.prefix + "Machine"}) {
			if id := "old://" + machine.GetName(); machine.Object["status"] == nil {
				p.apply("{apiVersion: v1, kind: Node, metadata: {name: " + machine.GetName() + "}, spec: {providerID: '" + id + "'}, status: {conditions: [{type: Ready, status: 'True'}, " +
					"{type: MemoryPressure, status: 'False'}, {type: DiskPressure, status: 'False'}, {type: PIDPressure, status: 'False'}]}}")
				require.NoError(p, p.Patch(p.Context(), &machine, p.mergePatch("{spec: {providerID: '"+id+"'}}")))
				p.markProvisioned(&machine)
			}
		}
		var machines clusterv1.MachineList
		require.NoError(p, p.List(p.Context(), &machines, client.HasLabels{clusterv1.MachineDeploymentNameLabel}))
		var seen []string
		for _, machine := range machines.Items {
			seen = append(seen, machine.Spec.InfrastructureRef.Kind+" "+machine.Status.Phase)
		}
		return wait.Unless(slices.Equal(seen, []string{kind + " Running"}), seen)
	})
}

func TestMovingARunningClusterInAndOut(t *testing.T) {
	t.Parallel()
	t.Run("kubevirt", func(t *testing.T) {
		p := newLab(t).installProvider("Kubevirt", "v1alpha1")
		p.moveInAndOut("", "virtualMachineTemplate: {spec: {runStrategy: Always, template: {spec: {domain: {devices: {}}}}}}", "", "", func(joined bool) {
			// This is the selector of the old provider's Service.
			var selected virt.VirtualMachineInstanceList
			require.NoError(t, box.KubeVirt.Client.List(t.Context(), &selected, client.InNamespace(p.name),
				client.MatchingLabels{"cluster.x-k8s.io/role": "control-plane", clusterv1.ClusterNameLabel: p.name}))
			assert.Equal(t, joined, len(selected.Items) == 1)
		})
	})
	t.Run("oci", func(t *testing.T) {
		p := newLab(t).installProvider("OCI", "v1beta2")
		subnet := box.OCI.Live("subnets", oci.Subnet)[0].Text("id")
		balancer := box.OCI.Add(oci.Network, "ACTIVE", oci.Doc{"backendSets": oci.Doc{"apiserver-lb-backendset": oci.Doc{
			"name": "apiserver-lb-backendset", "backends": []oci.Doc{{"name": "old", "ipAddress": "10.9.9.9", "port": 6443}},
		}}})
		p.moveInAndOut(fmt.Sprintf("compartmentId: %s, networkSpec: {apiServerLoadBalancer: {loadBalancerId: %s}, vcn: {subnets: [{id: %s, role: control-plane}, {id: %[3]s, role: worker}]}}",
			box.OCI.Compartment, balancer, subnet), "imageId: ubuntu-2404, shape: VM.Standard.E5.Flex", "'2'", "", func(joined bool) {
			assert.Contains(t, box.OCI.Backends(balancer), "10.9.9.9:6443")
			assert.Equal(t, joined, len(box.OCI.Backends(balancer)) == 2)
		})
	})
	t.Run("vsphere", func(t *testing.T) {
		p := newLab(t).installProvider("VSphere", "v1beta1")
		p.addSiteSecret("login", map[string]string{"username": vcenter.Username, "password": box.VCenter.Password()})
		folder, server := box.VCenter.AddFolder(p.name), "server: '"+strings.TrimPrefix(box.VCenter.URL, "https://")+"'"
		zones := p.object("DeploymentZone", "east", "spec: {"+server+", failureDomain: east, placementConstraint: {folder: $}}") +
			p.object("FailureDomain", "east", "spec: {topology: {datacenter: DC0, computeCluster: DC0_C0}}")
		p.moveInAndOut(server+", identityRef: {kind: Secret, name: login}, failureDomainSelector: {}",
			"template: ubuntu-2404, datacenter: DC0, network: {devices: [{networkName: VM Network, dhcp4: true}]}", "east", zones, func(joined bool) {
				assert.Equal(t, joined, slices.ContainsFunc(box.VCenter.VMs(p.name+"-cp"), func(vm vcenter.VM) bool { return vm.Folder == folder }))
			})
	})
}

// moveInAndOut follows docs/moving-in.md. A bare Machine stands for the one that a control plane would make.
func (p oldProvider) moveInAndOut(clusterSpec, machineSpec, domain, more string, checkControlPlane func(joined bool)) {
	template := "spec: {template: {spec: {" + machineSpec + "}}}"
	p.apply(p.object("Cluster", "$", "spec: {controlPlaneEndpoint: {host: 192.0.2.50, port: 6443}, "+clusterSpec+"}") +
		p.object("MachineTemplate", "$-md", template) + p.object("MachineTemplate", "$-cp", template))
	p.markClusterReady()
	p.addBareCluster(ref(p.prefix+"Cluster", "$"))
	p.apply(p.object("Machine", "$-old", "spec: {}") + "---\n{" + core + `, kind: Machine, metadata: {name: $-old, labels: {cluster.x-k8s.io/control-plane: ""}}, ` +
		"spec: {clusterName: $, " + withData + ", " + ref(p.prefix+"Machine", "$-old") + "}}")
	p.addDeployment(ref(p.prefix+"MachineTemplate", "$-md"), 1)
	p.awaitWorker(p.prefix + "Machine")

	kinds := strings.ToLower(p.prefix + "clusters," + p.prefix + "machinetemplates,clusters.cluster.x-k8s.io,machinedeployments")
	plane := "---\n{apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane, metadata: {name: $}, spec: {machineTemplate: {spec: {" +
		ref(p.prefix+"MachineTemplate", "$-cp") + "}}}}\n"
	require.NoError(p, p.create([]byte(p.convert("--live", "-f", p.write("running.yaml", p.kubectl("get", kinds, "-o", "yaml")+plane+more)))))

	switchTo := func(provider string) {
		patch[clusterv1.MachineDeployment](p.lab, "$-md", "spec: {template: {spec: {infrastructureRef: {kind: "+provider+"MachineTemplate}}}}")
		p.awaitWorker(provider + "Machine")
	}
	switchTo("Lathe")
	assert.Len(p, p.vms(), 1)

	machine := named[infrav1.LatheMachine](p.lab, "$-cp")
	machine.Spec = find[infrav1.LatheMachineTemplate](p.lab, "$-cp").Spec.Template.Spec
	require.NoError(p, p.Create(p.Context(), machine))
	p.addOwner("$-cp", withData+", failureDomain: "+cmp.Or(domain, "null"))
	p.awaitReady("$-cp", "True")
	checkControlPlane(true)

	switchTo(p.prefix)
	remove[clusterv1.Machine](p.lab, "$-cp")
	awaitGone[clusterv1.Machine](p.lab, "$-cp")
	checkControlPlane(false)
	assert.Empty(p, p.vms())
}
