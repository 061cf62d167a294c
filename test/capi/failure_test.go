package capi

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	virt "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

func TestAVanishedVMIsReplaced(t *testing.T) {
	l := newLab(t)
	l.example("vsphere")
	victim := l.awaitRunning(3)[1]
	require.NoError(t, box.VCenter.Destroy(victim))
	awaitGone[clusterv1.Machine](l, victim)
	assert.NotContains(t, l.awaitRunning(3), victim)
	assert.Contains(t, l.events(victim), "Warning Vanished")
	assert.Equal(t, 4, l.metric(`lathe_controller_calls_total\{reason="OK",request="CreateMachine"`), "the same machine is never created again")
	l.deleteCluster()
}

// ownVCenter gives the lab's site vsphere a simulator that no other test uses.
func (l *lab) ownVCenter() *vcenter.VCenter {
	own := must(vcenter.Start(vcenter.Options{}))
	l.Cleanup(own.Close)
	l.worker.Stop(terminate)
	l.pointAt(own)
	l.startWorker()
	return own
}

func (l *lab) pointAt(own *vcenter.VCenter) {
	l.configure(func(sites map[string]map[string]any) {
		sites["vsphere"]["vsphere"] = map[string]string{"url": own.URL, "username": vcenter.Username, "password": own.Password(), "ca": own.CA()}
	})
}

func TestAnOutageReplacesNoMachine(t *testing.T) {
	l := newLab(t)
	l.example("mixed")
	names, vms := l.awaitRunning(4), l.vms()
	// On the cluster's own site, an outage would also switch the check off.
	patch[infrav1.LatheCluster](l, "$", `metadata: {annotations: {cluster.x-k8s.io/managed-by: test}}`)
	const timeout = 2 * time.Second
	patch[clusterv1.MachineHealthCheck](l, "$", `spec: {checks: {unhealthyMachineConditions: [{type: InfrastructureReady, status: "False", timeoutSeconds: 2}]}}`)
	outlast := func(name, reason string) {
		l.await("the outage to outlast the check's timeout", func() string {
			seen := meta.FindStatusCondition(find[clusterv1.Machine](l, name).Status.Conditions, clusterv1.InfrastructureReadyCondition)
			return wait.Unless(seen.Status == "Unknown" && seen.Reason == reason && time.Since(seen.LastTransitionTime.Time) > 3*timeout, seen)
		})
	}
	l.worker.Stop(syscall.SIGKILL)
	for _, name := range names {
		outlast(name, "WorkerUnreachable")
	}
	l.startWorker()
	assert.Equal(t, names, l.awaitRunning(4))

	l.ownVCenter()
	outlast(names[3], "SiteChanged")
	l.configure(func(map[string]map[string]any) {})
	assert.Equal(t, names, l.awaitRunning(4))
	assert.Equal(t, vms, l.vms())

	// The check does work.
	require.NoError(t, box.VCenter.PowerOff(names[3]))
	awaitGone[clusterv1.Machine](l, names[3])
}

func (l *lab) patchVM(object client.Object, name, change string) {
	object.SetNamespace("default")
	object.SetName(l.expand(name))
	require.NoError(l, l.kubeVirt.Client.Patch(l.Context(), object, l.mergePatch(change)))
}

func (l *lab) isMarked(name string) bool {
	_, marked := find[clusterv1.Machine](l, name).Annotations[clusterv1.RemediateMachineAnnotation]
	return marked
}

func TestFailuresAreMarkedForRemediation(t *testing.T) {
	l := newLab(t)
	l.addCluster("site: {name: kubevirt}")
	for _, name := range []string{"$-dead", "$-deleted"} {
		l.addMachine(name, withData, virtVM)
	}
	l.awaitRunning(2)
	patch[clusterv1.Machine](l, "$-deleted", `metadata: {annotations: {lathe.cluster.x-k8s.io/delete-on-failure: "true"}}`)
	for _, name := range []string{"$-dead", "$-deleted"} {
		l.patchVM(&virt.VirtualMachine{}, name, `metadata: {labels: {lathe.cluster.x-k8s.io/dead: "true"}}`)
	}
	l.awaitReady("$-dead", "False DeclaredDead: an operator")
	l.await("$-dead to be marked", func() string { return wait.Unless(l.isMarked("$-dead"), "no") })
	awaitGone[clusterv1.Machine](l, "$-deleted")
	assert.Equal(t, 1, l.metric(l.expand(`lathe_controller_cluster_machines\{cluster="$",namespace="$",reason="DeclaredDead",state="failed"`)))

	l.patchVM(&virt.VirtualMachine{}, "$-dead", `metadata: {labels: {lathe.cluster.x-k8s.io/dead: null}}`)
	l.restartController()
	l.addMachine("$-new", withData, virtVM)
	l.awaitReady("$-new", "True")
	l.awaitReady("$-dead", "False DeclaredDead")
	l.deleteCluster()
}

func TestAFailedBuildIsRepeatedAndNotReplaced(t *testing.T) {
	l := newLab(t)
	own := l.ownVCenter()
	own.FailNextTask("CloneVM_Task", "Insufficient disk space on datastore", &types.NoDiskSpace{})
	l.addCluster(onVSphere)
	l.addMachine("$-a", withData, vsphereVM)
	l.awaitReady("$-a", "False CloneFailed: .*Insufficient disk space")
	l.awaitReady("$-a", "True")
	assert.False(t, l.isMarked("$-a"))
	assert.Len(t, own.VMs(""), 1)
}

func TestAnUnansweredCreateLeaksNothing(t *testing.T) {
	l := newLab(t)
	own := l.ownVCenter()
	l.addCluster(onVSphere)
	reached, release := own.StallNextCall("CloneVM_Task")
	l.addMachine("$-a", withData, vsphereVM)
	l.await("the clone's call", func() string { return wait.Unless(reached(), "none") })
	l.controller.Stop(syscall.SIGKILL)
	binding := find[infrav1.LatheMachine](l, "$-a").Spec.Binding
	require.Empty(t, binding.Handle)

	remove[clusterv1.Machine](l, "$-a")
	remove[corev1.Secret](l, "$-data")
	l.startController()
	l.await("a Delete", func() string { return wait.Unless(l.calls("DeleteMachine") > 0, "none") })
	release()
	awaitGone[infrav1.LatheMachine](l, "$-a")
	assert.True(t, time.Now().After(binding.NotAfter.Time))
	assert.Empty(t, own.VMs(""))
}

func TestDeletionNeedsNoOtherObject(t *testing.T) {
	l := newLab(t)
	l.addCluster(onVSphere)
	l.addMachine("$-a", withData, vsphereVM)
	l.awaitRunning(1)
	l.controller.Stop(terminate)
	patch[clusterv1.Cluster](l, "$", "spec: {paused: true}")
	remove[corev1.Secret](l, "$-data")
	force[clusterv1.Machine](l, "$-a")
	force[infrav1.LatheCluster](l, "$")
	force[clusterv1.Cluster](l, "$")
	l.startController()
	awaitGone[infrav1.LatheMachine](l, "$-a")
	assert.Empty(t, l.vms())
}

// force deletes an object whatever its finalizers.
func force[T any, P pointer[T]](l *lab, name string) {
	remove[T, P](l, name)
	require.NoError(l, client.IgnoreNotFound(tryPatch[T, P](l, name, "metadata: {finalizers: null}")))
}

func TestPauseAndAbandon(t *testing.T) {
	l := newLab(t)
	l.addCluster(onVSphere)
	for _, name := range []string{"$-paused", "$-abandoned"} {
		l.addMachine(name, withData, vsphereVM)
	}
	l.awaitRunning(2)
	patch[clusterv1.Cluster](l, "$", "spec: {paused: true}")
	l.awaitMachine("$-paused", "Paused", "True")
	remove[infrav1.LatheMachine](l, "$-paused")
	l.await("the deletion to be seen", func() string {
		machine := find[infrav1.LatheMachine](l, "$-paused")
		return wait.Unless(meta.FindStatusCondition(machine.Status.Conditions, "Paused").ObservedGeneration == machine.Generation, "not yet")
	})
	assert.Zero(t, l.calls("DeleteMachine"))
	patch[clusterv1.Cluster](l, "$", "spec: {paused: false}")
	awaitGone[infrav1.LatheMachine](l, "$-paused")

	l.configure(func(sites map[string]map[string]any) { delete(sites, "vsphere") })
	l.awaitReady("$-abandoned", "Unknown SiteUnknown")
	remove[clusterv1.Machine](l, "$-abandoned")
	l.await("a refused Delete", func() string {
		return wait.Unless(l.metric(`lathe_controller_calls_total\{reason="SiteUnknown",request="DeleteMachine"`) > 0, "none")
	})
	patch[infrav1.LatheMachine](l, "$-abandoned", `metadata: {annotations: {lathe.cluster.x-k8s.io/abandon: "true"}}`)
	awaitGone[clusterv1.Machine](l, "$-abandoned")
	assert.Len(t, l.vms(), 1)
	patch[infrav1.LatheCluster](l, "$", `metadata: {annotations: {lathe.cluster.x-k8s.io/abandon: "true"}}`)
	remove[clusterv1.Cluster](l, "$")
	awaitGone[clusterv1.Cluster](l, "$")
}

func TestAnotherOwnersMachineIsLeftAlone(t *testing.T) {
	l := newLab(t)
	spec := l.write("spec.yaml", vsphereVM)
	l.lathe("machine", "create", l.expand("$-a"), "--site", "vsphere", "--tenant", l.name, "--owner", "other", "-f", spec, "--wait")
	l.lathe("cluster", "ensure", l.name, "--site", "kubevirt", "--owner", "other")
	vms := l.vms()
	l.addCluster("site: {name: kubevirt}")
	assert.Regexp(t, l.expand("^$-[0-9a-f]{8}"), l.awaitCluster("True").Spec.Binding.Name, "it steps aside for its namesake")
	l.addMachine("$-a", withData, "site: {name: vsphere}, "+vsphereVM)
	l.awaitReady("$-a", "False NotOwned")
	remove[clusterv1.Cluster](l, "$")
	awaitGone[clusterv1.Cluster](l, "$")
	assert.Equal(t, vms, l.vms())
	assert.Contains(t, l.lathe("cluster", "get", l.name, "--site", "kubevirt"), "READY")
}
