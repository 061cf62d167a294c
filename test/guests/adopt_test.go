//go:build guests

package guests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/peers"
)

// adoption is a cluster that the stand-in for another provider has built.
type adoption struct {
	*cluster
	backend  string
	provider *peers.Provider
	// olderImage and newerImage are as a machine template names them.
	olderImage, newerImage string
}

// Each runs alone, since no call through the endpoint may be slow.
func TestAdopt(t *testing.T) {
	for _, backend := range []string{"vsphere", "kubevirt", "oci"} {
		t.Run(backend, func(t *testing.T) {
			scenarioAlone(t, func(l *lab) {
				a := l.buildWithOtherProvider(backend)
				whatStays := a.moveIn()
				a.scaleAndUpgrade()
				a.deleteAndWait("cluster")
				a.removeWhatStays(whatStays)
				a.checkNothingIsLeft()
			})
		})
	}
}

func (l *lab) buildWithOtherProvider(backend string) *adoption {
	options := peers.Options{Management: l.Management, Namespace: "default", VCenter: l.VCenter, KubeVirt: l.KubeVirt, OCI: l.OCI}
	provider, err := peers.Start(backend, options)
	require.NoError(l, err)
	l.Cleanup(provider.Stop)
	l.Cleanup(func() {
		if l.Failed() {
			l.Log("the other provider:", provider.Changes(), provider.Problems())
		}
	})
	a := &adoption{backend: backend, provider: provider}
	spec := peers.Cluster{Name: "prod", Version: olderVersion}
	switch backend {
	case "vsphere":
		l.Cleanup(peers.StartIPAM(options).Stop)
		spec.AddressPool = true
		spec.Image = vcenter.Template + "-kube-" + olderVersion
		a.olderImage = spec.Image
		a.newerImage = vcenter.Template
	case "kubevirt":
		a.olderImage = ":" + olderVersion
		a.newerImage = ":" + newerVersion
	case "oci":
		spec.Image = oci.Image + "-kube-" + olderVersion
		image := l.OCI.Live("images", oci.Image)[0]
		a.newerImage = image.Text("id")
		image["displayName"] = spec.Image
		a.olderImage = l.OCI.Add("images", "AVAILABLE", image)
	}
	manifest, err := provider.Manifest(spec)
	require.NoError(l, err)
	a.cluster = l.create(spec.Name, manifest)
	a.applyPodNetwork()
	a.awaitSettled()
	return a
}

// awaitSettled waits until both machines are ready, and Cluster API has nothing to change.
func (a *adoption) awaitSettled() {
	a.Helper()
	a.await("the cluster is available and up to date", func() string {
		if problems := a.whatIsNotReady(2, olderVersion); len(problems) > 0 {
			return strings.Join(problems, "; ")
		}
		var cluster clusterv1.Cluster
		require.NoError(a, a.manager.Get(a.Context(), client.ObjectKey{Namespace: "default", Name: a.name}, &cluster))
		for kind, want := range map[string]metav1.ConditionStatus{
			clusterv1.ClusterAvailableCondition:                    metav1.ConditionTrue,
			clusterv1.ClusterControlPlaneMachinesUpToDateCondition: metav1.ConditionTrue,
			clusterv1.ClusterWorkerMachinesUpToDateCondition:       metav1.ConditionTrue,
			clusterv1.ClusterRollingOutCondition:                   metav1.ConditionFalse,
			clusterv1.PausedCondition:                              metav1.ConditionFalse,
		} {
			found := meta.FindStatusCondition(cluster.Status.Conditions, kind)
			if found == nil || found.Status != want || found.ObservedGeneration != cluster.Generation {
				return fmt.Sprint(kind, ": ", found)
			}
		}
		return ""
	})
}

// adopt runs the command, and returns its output. On vSphere, Lathe uses the other provider's credentials.
func (a *adoption) adopt(flag string) string {
	a.Helper()
	args := []string{"adopt", a.name, "-n", "default", "--kubeconfig", a.manager.kubeconfig}
	if flag != "" {
		args = append(args, flag)
	}
	if a.backend != "vsphere" && (flag == "" || flag == "--apply") {
		args = append(args, "--site", a.backend)
	}
	said := a.lathe(args...)
	a.report("lathe adopt %s has ended", flag)
	return said
}

// moveIn adopts the cluster, gives it back, adopts it again, and uninstalls the other provider. It returns what the last
// --finish printed.
func (a *adoption) moveIn() string {
	identities := a.identities()
	changes := a.provider.Changes()
	stop := a.callAPI()

	before := a.specs()
	assert.Contains(a, a.adopt(""), "nothing was changed")
	require.Equal(a, before, a.specs())

	var said string
	for _, flag := range []string{"--apply", "--finish", "--undo", "--apply", "--finish"} {
		said = a.adopt(flag)
		a.provider.Sync(a.Context())
		a.awaitSettled()
		for _, machine := range a.machines() {
			assert.Equal(a, flag != "--undo", machine.Spec.InfrastructureRef.Kind == "LatheMachine", "%s after %s", machine.Name, flag)
		}
		require.Equal(a, identities, a.identities(), "after %s", flag)
		require.Equal(a, changes, a.provider.Changes(), "after %s", flag)
		require.NoError(a, a.provider.Problems(), "after %s", flag)
	}

	require.NoError(a, a.provider.Uninstall(a.Context()))
	a.await("the other provider is uninstalled", func() string {
		crds := a.manager.kubectl("get", "crds", "-o", "name")
		return wait.Unless(!strings.Contains(crds, "/"+a.backend+"machines.") && !strings.Contains(crds, "/"+a.backend+"clusters."), crds)
	})
	a.awaitReady(2, olderVersion)
	a.checkPodNetwork()
	assert.Equal(a, identities, a.identities())
	assert.Zero(a, stop().failed, "calls through the endpoint failed")
	return said
}

// specs lists the management cluster's objects, with all that an adoption would change in them.
func (a *adoption) specs() string {
	const columns = ":kind,:metadata.name,:metadata.generation,:metadata.labels,:metadata.annotations,:metadata.finalizers,:metadata.ownerReferences"
	return a.manager.kubectl("get", "cluster-api,secrets,configmaps,virtualmachines", "-o", "custom-columns="+columns)
}

// identities returns what a replacement or a restart would change: the UID of each Machine, Node and VM, each Node's
// addresses, and an id of each guest's boot.
func (a *adoption) identities() map[string]string {
	ids := map[string]string{}
	for _, machine := range a.machines() {
		var node corev1.Node
		require.NoError(a, a.workload.Get(a.Context(), client.ObjectKey{Name: machine.Status.NodeRef.Name}, &node))
		// Guests share the host's kernel, and so its boot_id. systemd makes up this id at each boot.
		boot, err := a.inGuest(machine.Name, "systemctl show --value --property InvocationID cloud-init-local.service")
		require.NoError(a, err)
		require.Regexp(a, `^[0-9a-f]{32}\n$`, boot)
		ids["Machine "+machine.Name] = string(machine.UID)
		ids["Node "+node.Name] = fmt.Sprint(node.UID, node.Status.Addresses)
		ids["boot of "+machine.Name] = boot
	}
	for _, vm := range a.VCenter.VMs("") {
		ids["VM "+vm.Name] += vm.ID + " " + vm.Config.Uuid
	}
	for _, instance := range a.OCI.Live("instances", "") {
		ids["VM "+instance.Text("displayName")] += instance.Text("id")
	}
	const columns = "custom-columns=:metadata.name,:metadata.uid"
	for line := range strings.Lines(a.manager.kubectl("get", "virtualmachines,virtualmachineinstances", "--no-headers", "-o", columns)) {
		if name, uid, found := strings.Cut(line, " "); found {
			ids["VM "+name] += strings.TrimSpace(uid)
		}
	}
	require.Len(a, ids, 4*len(a.machines()))
	ids["claims"] = a.manager.kubectl("get", "ipaddressclaims,ipaddresses.ipam.cluster.x-k8s.io", "-o", columns)
	return ids
}

// scaleAndUpgrade adds a worker node beside the adopted ones, and then replaces every machine.
func (a *adoption) scaleAndUpgrade() {
	adopted := a.machineNames()
	a.manager.kubectl("scale", "machinedeployment", a.name+"-workers", "--replicas=2")
	a.awaitReady(3, olderVersion)
	assert.Subset(a, a.machineNames(), adopted)
	a.checkPodNetwork()

	a.manager.kubectl("patch", "kubeadmcontrolplane", a.name+"-control-plane", "--type=merge", "--patch", fmt.Sprintf(
		"spec: {version: %s, machineTemplate: {spec: {infrastructureRef: {name: %s}}}}", newerVersion, a.newerTemplate(a.name+"-control-plane")))
	// Cluster API makes no worker node of the new version until the control plane has it.
	a.manager.kubectl("patch", "machinedeployment", a.name+"-workers", "--type=merge", "--patch", fmt.Sprintf(
		"spec: {replicas: 1, template: {spec: {version: %s, infrastructureRef: {name: %s}}}}", newerVersion, a.newerTemplate(a.name+"-workers")))
	a.awaitReady(2, newerVersion)
	for _, name := range adopted {
		assert.NotContains(a, a.Guests.Disks(), name)
	}
	a.checkEtcd(1)
	a.checkPodNetwork()
}

// newerTemplate copies one of the LatheMachineTemplates that the adoption made, with the newer image, and returns its name.
func (a *adoption) newerTemplate(name string) string {
	var older infrav1.LatheMachineTemplate
	require.NoError(a, a.manager.Get(a.Context(), client.ObjectKey{Namespace: "default", Name: name}, &older))
	spec, err := yaml.Marshal(older.Spec)
	require.NoError(a, err)
	require.Contains(a, string(spec), a.olderImage)
	newer := &infrav1.LatheMachineTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name + "-newer"}}
	require.NoError(a, yaml.Unmarshal([]byte(strings.ReplaceAll(string(spec), a.olderImage, a.newerImage)), &newer.Spec))
	require.NoError(a, a.manager.Create(a.Context(), newer))
	return newer.Name
}

// removeWhatStays checks that the command has named what the other provider made for the whole cluster, and that this has
// outlasted the cluster. It then removes that, as the user would.
func (a *adoption) removeWhatStays(said string) {
	switch a.backend {
	case "vsphere":
		assert.Contains(a, said, "Secret "+a.name)
		a.manager.kubectl("delete", "secret", a.name, "--wait=false")
		a.await("every address is released", func() string {
			return a.manager.kubectl("get", "ipaddressclaims,ipaddresses.ipam.cluster.x-k8s.io", "-o", "name")
		})
	case "kubevirt":
		assert.Contains(a, said, "Service "+a.name+"-lb")
		a.manager.kubectl("delete", "service", a.name+"-lb")
	case "oci":
		networks := a.OCI.Live("vcns", a.name)
		balancers := a.OCI.Live(oci.Network, a.name+"-apiserver")
		require.Len(a, networks, 1)
		require.Len(a, balancers, 1)
		assert.Contains(a, said, networks[0].Text("id"))
		assert.Contains(a, said, balancers[0].Text("id"))
		assert.Empty(a, a.OCI.Backends(balancers[0].Text("id")))
		require.NoError(a, a.OCI.DeleteCAPOCICluster(a.Context(), networks[0].At("freeformTags").Text("ClusterResourceIdentifier")))
	}
}
