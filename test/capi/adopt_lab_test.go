package capi

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	virt "kubevirt.io/api/core/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/peers"
)

var peerPrefixes = map[string]string{"vsphere": "VSphere", "kubevirt": "Kubevirt", "oci": "OCI"}

// peerLab is a lab in which an old provider's stand-in runs beside Lathe.
type peerLab struct {
	*lab
	backend string
	peer    *peers.Provider
	// settled is what must not change, and oldObjects how the old provider's objects were, once the cluster was up.
	settled, oldObjects []string
}

func newPeerLab(t *testing.T, home *installation, backend string) *peerLab {
	t.Parallel()
	l := bareLab(t, home)
	// Every lab's worker has the shared installation's certificate.
	l.adminDir = adminDirOf(t, shared)
	l.configure(func(map[string]map[string]any) {})
	l.startWorker()
	l.startController()
	options := peers.Options{Management: home.Management, Namespace: l.name, VCenter: box.VCenter, KubeVirt: box.KubeVirt, OCI: box.OCI}
	p := &peerLab{lab: l, backend: backend, peer: must(peers.Start(backend, options))}
	t.Cleanup(p.peer.Stop)
	switch backend {
	case "vsphere":
		t.Cleanup(peers.StartIPAM(options).Stop)
	case "kubevirt":
		require.NoError(t, box.KubeVirt.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: l.name}}))
	}
	return p
}

// addOldCluster has the old provider build its typical cluster. edit may change each object, or drop it by returning false.
func (p *peerLab) addOldCluster(edit func(*unstructured.Unstructured) bool) {
	text := must(p.peer.Manifest(peers.Cluster{Name: p.name, AddressPool: p.backend == "vsphere"}))
	for _, object := range must(manifest.Read([]byte(text))) {
		if edit == nil || edit(object) {
			require.NoError(p, p.Create(p.Context(), object))
		}
	}
}

// settle waits until just so many Machines have a Node and nothing stands in the way, and records that state.
func (p *peerLab) settle(machines int) (preview *adoptRun) {
	p.Helper()
	p.awaitNodes(machines)
	p.await("a cluster that can be adopted", func() string {
		preview = p.try()
		return wait.Unless(preview.code == 0, preview.output)
	})
	p.settled, p.oldObjects = p.invariants(), p.describeOldObjects()
	return preview
}

func (p *peerLab) awaitNodes(count int) {
	p.Helper()
	p.await(fmt.Sprint(count, " Machines with a Node"), func() string {
		all := p.machines()
		joined := slices.DeleteFunc(slices.Clone(all), func(m clusterv1.Machine) bool { return !m.Status.NodeRef.IsDefined() })
		return wait.Unless(len(joined) == count && len(all) == count, fmt.Sprint(len(joined), " of ", len(all), p.peer.Problems()))
	})
}

func (p *peerLab) try(args ...string) *adoptRun { return p.runAdopt(p.home.Config, neverKill, args...) }

func (p *peerLab) adopt(args ...string) *adoptRun {
	p.Helper()
	run := p.try(args...)
	require.Zero(p, run.code, run.output)
	return run
}

func (l *lab) machines() []clusterv1.Machine {
	var list clusterv1.MachineList
	require.NoError(l, l.List(l.Context(), &list, client.MatchingLabels{clusterv1.ClusterNameLabel: l.name}))
	return list.Items
}

func (l *lab) machineSets() []clusterv1.MachineSet {
	var list clusterv1.MachineSetList
	require.NoError(l, l.List(l.Context(), &list, client.MatchingLabels{clusterv1.ClusterNameLabel: l.name}))
	return list.Items
}

func (l *lab) claims() []ipamv1.IPAddressClaim {
	var list ipamv1.IPAddressClaimList
	require.NoError(l, l.List(l.Context(), &list))
	return list.Items
}

// invariants describes all that no run of lathe adopt may change, in Cluster API and on the platform.
func (p *peerLab) invariants() []string {
	lines := slices.Concat(p.vms(), p.peer.Changes())
	add := func(parts ...any) { lines = append(lines, fmt.Sprintln(parts...)) }
	cluster := find[clusterv1.Cluster](p.lab, "$")
	add(cluster.Spec.ControlPlaneEndpoint)
	for _, domain := range cluster.Status.FailureDomains {
		add("failure domain", domain.Name, ptr.Deref(domain.ControlPlane, false))
	}
	for _, m := range p.machines() {
		isMarked := metav1.HasAnnotation(m.ObjectMeta, clusterv1.RemediateMachineAnnotation)
		hasFailed := strings.HasPrefix(condition(m.Status.Conditions, clusterv1.MachineInfrastructureReadyCondition), "False")
		add("Machine", m.Name, m.UID, m.Spec.ProviderID, m.Spec.FailureDomain, m.DeletionTimestamp, m.Status.NodeRef, isMarked, hasFailed)
	}
	for _, set := range p.machineSets() {
		add("MachineSet", set.Name, set.UID, *set.Spec.Replicas)
	}
	for _, claim := range p.claims() {
		add("IPAddressClaim", claim.Name, claim.UID, claim.DeletionTimestamp)
	}
	for _, name := range []string{"$", "$-ssh-keys"} {
		if secret := find[corev1.Secret](p.lab, name); secret != nil {
			add("Secret", secret.Name, secret.UID, secret.DeletionTimestamp)
		}
	}
	for _, vm := range p.vms() {
		add(vm, p.powerHistory(vm))
	}
	slices.Sort(lines)
	return lines
}

// powerHistory changes whenever a VM is stopped, started or reset. vm is a name and an id.
func (p *peerLab) powerHistory(vm string) string {
	name, id, _ := strings.Cut(vm, " ")
	switch p.backend {
	case "vsphere":
		found := box.VCenter.VMs(name)[0]
		return fmt.Sprint(found.On, found.PowerChanges, found.Boots)
	case "oci":
		return fmt.Sprint(box.OCI.Get(id).Text("lifecycleState"), box.OCI.Boots(id))
	}
	var instance virt.VirtualMachineInstance
	require.NoError(p, box.KubeVirt.Client.Get(p.Context(), client.ObjectKey{Namespace: p.name, Name: name}, &instance))
	return fmt.Sprint(instance.UID, instance.DeletionTimestamp, box.KubeVirt.Boots(p.name, name))
}

// requireUnharmed gives the old provider a turn, and then checks what must hold at every instant.
func (p *peerLab) requireUnharmed(after string) {
	p.Helper()
	p.peer.Sync(p.Context())
	require.Equal(p, p.settled, p.invariants(), "after %s", after)
	if !ptr.Deref(find[clusterv1.Cluster](p.lab, "$").Spec.Paused, false) {
		p.requireNothingToRoll(after)
	}
}

// requireNothingToRoll applies the rule of matchesInfraMachine in the kubeadm control plane's filters.go. Its real manager
// is paused here, for lack of etcd. A MachineDeployment's manager runs, and would show a rollout as a new MachineSet.
func (p *peerLab) requireNothingToRoll(after string) {
	plane := find[controlplanev1.KubeadmControlPlane](p.lab, "$-control-plane")
	for _, m := range p.machines() {
		if plane == nil || !metav1.IsControlledBy(&m, plane) {
			continue
		}
		template := plane.Spec.MachineTemplate.Spec.InfrastructureRef
		objects := p.infrastructure(m.Spec.InfrastructureRef.Kind)
		i := slices.IndexFunc(objects, func(o unstructured.Unstructured) bool { return o.GetName() == m.Spec.InfrastructureRef.Name })
		require.GreaterOrEqual(p, i, 0, "after %s", after)
		annotations := objects[i].GetAnnotations()
		require.Equal(p, template.Name, annotations[clusterv1.TemplateClonedFromNameAnnotation], "after %s", after)
		require.Equal(p, template.GroupKind().String(), annotations[clusterv1.TemplateClonedFromGroupKindAnnotation], "after %s", after)
	}
}

// infrastructure lists the objects of some kinds.
func (l *lab) infrastructure(kinds ...string) (all []unstructured.Unstructured) {
	for _, kind := range kinds {
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(must(l.RESTMapper().RESTMapping(schema.GroupKind{Group: infrav1.GroupVersion.Group, Kind: kind})).GroupVersionKind)
		require.NoError(l, l.List(l.Context(), &list))
		all = append(all, list.Items...)
	}
	return all
}

// describeOldObjects has all that --undo must put back, which leaves out UIDs.
func (p *peerLab) describeOldObjects() (lines []string) {
	prefix := peerPrefixes[p.backend]
	objects := p.infrastructure(prefix+"Cluster", prefix+"Machine", prefix+"MachineTemplate")
	if p.backend == "vsphere" {
		objects = append(objects, p.infrastructure("VSphereVM")...)
	}
	for _, o := range objects {
		lines = append(lines, fmt.Sprintln(o.GetKind(), holders(&o), o.GetLabels(), o.GetAnnotations(), o.Object["spec"], o.Object["status"] != nil))
	}
	return lines
}

// holders describes an object by its name, owners and finalizers.
func holders(object metav1.Object) string {
	text := fmt.Sprint(object.GetName(), object.GetFinalizers())
	for _, owner := range object.GetOwnerReferences() {
		text += " " + owner.Kind + "/" + owner.Name
	}
	return text
}

// references has the kinds that the cluster's objects refer to, without repeats.
func (p *peerLab) references() []string {
	kinds := []string{find[clusterv1.Cluster](p.lab, "$").Spec.InfrastructureRef.Kind}
	for _, m := range p.machines() {
		kinds = append(kinds, m.Spec.InfrastructureRef.Kind)
	}
	for _, set := range p.machineSets() {
		kinds = append(kinds, set.Spec.Template.Spec.InfrastructureRef.Kind)
	}
	if deployment := find[clusterv1.MachineDeployment](p.lab, "$-workers"); deployment != nil {
		kinds = append(kinds, deployment.Spec.Template.Spec.InfrastructureRef.Kind)
	}
	if plane := find[controlplanev1.KubeadmControlPlane](p.lab, "$-control-plane"); plane != nil {
		kinds = append(kinds, plane.Spec.MachineTemplate.Spec.InfrastructureRef.Kind)
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

// requireRunBy checks a cluster that is at rest under the provider whose kinds start with prefix.
func (p *peerLab) requireRunBy(prefix, after string) {
	p.Helper()
	p.requireUnharmed(after)
	require.Equal(p, []string{prefix + "Cluster", prefix + "Machine", prefix + "MachineTemplate"}, p.references(), "after %s", after)
	require.Nil(p, find[clusterv1.Cluster](p.lab, "$").Spec.Paused, "after %s", after)
	require.NotContains(p, find[clusterv1.MachineHealthCheck](p.lab, "$").Annotations, clusterv1.PausedAnnotation, "after %s", after)
	for _, m := range p.machines() {
		require.NotContains(p, m.Annotations, clusterv1.PausedAnnotation, "after %s", after)
	}
	for _, request := range []string{"CreateMachine", "DeleteMachine", "PowerMachine"} {
		require.Zero(p, p.calls(request), "%s after %s", request, after)
	}
}

func (p *peerLab) requireAdopted(after string) {
	p.Helper()
	p.requireRunBy("Lathe", after)
	p.awaitRunning(len(p.machines()))
	for _, old := range p.infrastructure(peerPrefixes[p.backend] + "Machine") {
		assert.NotContains(p, old.GetAnnotations(), clusterv1.TemplateClonedFromNameAnnotation, "a stale cache could start a rollout")
	}
	for _, claim := range p.claims() {
		assert.Regexp(p, `^\S+\[`+infrav1.Finalizer+`\] LatheMachine/\S+$`, holders(&claim))
	}
}

func (p *peerLab) requireGivenBack(after string) {
	p.Helper()
	p.requireRunBy(peerPrefixes[p.backend], after)
	require.Equal(p, p.oldObjects, p.describeOldObjects(), "after %s", after)
	require.NoError(p, p.peer.Problems(), "after %s", after)
	require.Empty(p, p.infrastructure("LatheCluster", "LatheMachine", "LatheMachineTemplate"), "after %s", after)
	require.Nil(p, find[corev1.Secret](p.lab, "$-lathe-adoption"), "after %s", after)
	require.NotContains(p, fmt.Sprint(find[clusterv1.Cluster](p.lab, "$").Annotations), "adoption", "after %s", after)
	for _, claim := range p.claims() {
		assert.Regexp(p, `^\S+\[vspherevm\S+\] VSphereVM/\S+$`, holders(&claim))
	}
	list := []string{"machine", "list", "--site", p.backend, "--tenant", p.name}
	if p.backend == "kubevirt" {
		list = append(list, "--scope", p.name)
	}
	p.await("the worker to have no machine", func() string {
		output := p.lathe(list...)
		return wait.Unless(!strings.Contains(output, p.name+"-"), output)
	})
}
