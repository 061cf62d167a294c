package capi

import (
	"fmt"
	"net"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	virt "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/testutil/leftout"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// These are VMs that hold up a host's drain. A restart wipes the root disk of the second.
const (
	lastingVM = `kubevirt: {virtualMachineTemplate: {spec: {
  dataVolumeTemplates: [{metadata: {name: root}, spec: {storage: {resources: {requests: {storage: 1Gi}}}, source: {blank: {}}}}],
  template: {spec: {evictionStrategy: External, domain: {memory: {guest: 1Gi}, devices: {}}, volumes: [{name: root, dataVolume: {name: root}}]}}}}}`
	ephemeralVM = `kubevirt: {virtualMachineTemplate: {spec: {template: {spec: {
  evictionStrategy: External, domain: {memory: {guest: 1Gi}, devices: {}}, volumes: [{name: root, containerDisk: {image: registry.example.com/node}}]}}}}}`
)

// ownKubeVirt moves the site kubevirt from the management cluster to an API server of its own. Its guests make no Nodes.
func (l *lab) ownKubeVirt() {
	own := must(kubevirt.Start(kubevirt.Options{}))
	l.Cleanup(func() {
		// An API server waits for its watches to end.
		l.worker.Stop(terminate)
		assert.NoError(l, own.Close())
	})
	l.kubeVirt = own
	kubeconfig := l.write("kubeconfig", string(own.Kubeconfig))
	l.worker.Stop(terminate)
	l.configure(func(sites map[string]map[string]any) {
		sites["kubevirt"]["kubevirt"] = map[string]string{"kubeconfig": kubeconfig, "namespace": "default"}
	})
	l.startWorker()
}

// drainHost does to an instance what KubeVirt does when its pod is evicted, and returns the instance's UID.
func (l *lab) drainHost(name string) types.UID {
	uid := l.instanceUID(name)
	l.patchVM(&virt.VirtualMachineInstance{}, name, "status: {evacuationNodeName: node-0}")
	return uid
}

// cancelEvacuation makes the patch of KubeVirt's pkg/virt-api/rest/evacuate_cancel.go.
func (l *lab) cancelEvacuation(name string) {
	l.patchVM(&virt.VirtualMachineInstance{}, name, "status: {evacuationNodeName: null}")
}

// instanceUID is empty while a VM has no instance.
func (l *lab) instanceUID(name string) types.UID {
	var instance virt.VirtualMachineInstance
	err := l.kubeVirt.Client.Get(l.Context(), client.ObjectKey{Namespace: "default", Name: l.expand(name)}, &instance)
	require.NoError(l, client.IgnoreNotFound(err))
	return instance.UID
}

func (l *lab) awaitEvacuationEnded(name string) {
	l.Helper()
	l.await(name+"'s evacuation to end", func() string {
		object := find[infrav1.LatheMachine](l, name)
		ready := condition(object.Status.Conditions, "Ready")
		_, isEvacuating := object.Annotations["lathe.cluster.x-k8s.io/evacuation"]
		return wait.Unless(!isEvacuating && ready[:4] == "True", ready)
	})
}

func (l *lab) awaitMoved(name string, old types.UID) {
	l.Helper()
	l.await(name+" to have a new instance", func() string {
		uid := l.instanceUID(name)
		return wait.Unless(uid != "" && uid != old, condition(find[infrav1.LatheMachine](l, name).Status.Conditions, "Ready"))
	})
	l.awaitEvacuationEnded(name)
}

// addPod puts a running pod on a Node. It needs no kubelet to be deleted.
func (l *lab) addPod(name, node, labels string) {
	if find[corev1.ServiceAccount](l, "default") == nil {
		l.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}")
	}
	l.apply(fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {%s}}, "+
		"spec: {nodeName: %s, terminationGracePeriodSeconds: 0, containers: [{name: a, image: a}]}}", name, labels, node))
	ready := l.mergePatch(`status: {phase: Running, conditions: [{type: Ready, status: "True"}]}`)
	require.NoError(l, l.Status().Patch(l.Context(), named[corev1.Pod](l, name), ready))
}

// addGuardedPod adds a pod with a disruption budget of the same name, which allows no eviction.
func (l *lab) addGuardedPod(name, node string) {
	l.addPod(name, node, "app: "+name)
	l.apply(fmt.Sprintf("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: %s}, spec: {minAvailable: 1, selector: {matchLabels: {app: %[1]s}}}}", name))
	l.allowDisruptions(name, 0)
}

// allowDisruptions stands in for the disruption controller.
func (l *lab) allowDisruptions(budget string, count int) {
	status := fmt.Sprintf("status: {observedGeneration: 1, disruptionsAllowed: %d, currentHealthy: 1, desiredHealthy: 1, expectedPods: 1}", count)
	require.NoError(l, l.Status().Patch(l.Context(), named[policyv1.PodDisruptionBudget](l, budget), l.mergePatch(status)))
}

func TestAHostsDrainEndsByItself(t *testing.T) {
	l := newLab(t)
	l.ownKubeVirt()
	l.addCluster("site: {name: kubevirt}")
	l.addMachine("$-a", withData, lastingVM)
	l.apply("{apiVersion: v1, kind: Node, metadata: {name: $-a}}")
	require.NoError(t, l.Status().Patch(t.Context(), l.node("$-a"), l.mergePatch(`status: {conditions: [{type: Ready, status: "True"}]}`)))
	l.awaitRunning(1)
	l.addPod("free", "$-a", "")
	l.addPod("skipped", "$-a", "cluster.x-k8s.io/drain: skip")
	l.addGuardedPod("guarded", "$-a")
	const blocked = "False Evacuating: .*guarded .*disruption budget"

	first := l.drainHost("$-a")
	l.awaitReady("$-a", blocked)
	awaitGone[corev1.Pod](l, "free")
	assert.True(t, l.node("$-a").Spec.Unschedulable)

	l.cancelEvacuation("$-a")
	l.awaitEvacuationEnded("$-a")
	assert.False(t, l.node("$-a").Spec.Unschedulable)
	assert.Equal(t, first, l.instanceUID("$-a"))

	// The last release asked for remediation.
	l.drainHost("$-a")
	l.awaitReady("$-a", blocked)
	patch[clusterv1.Machine](l, "$-a", "metadata: {annotations: {cluster.x-k8s.io/remediate-machine: lathe.cluster.x-k8s.io/evacuation}}")
	l.restartController()
	l.allowDisruptions("guarded", 1)
	l.awaitMoved("$-a", first)
	assert.False(t, l.node("$-a").Spec.Unschedulable)
	assert.False(t, l.isMarked("$-a"))
	assert.Nil(t, find[corev1.Pod](l, "guarded"))
	assert.NotNil(t, find[corev1.Pod](l, "skipped"))
	assert.NotContains(t, l.events("$-a"), "Warning DrainTimedOut")

	// The next drain runs into its deadline, and finds someone else's cordon.
	l.addGuardedPod("stubborn", "$-a")
	patch[corev1.Node](l, "$-a", "spec: {unschedulable: true}")
	patch[clusterv1.Cluster](l, "$", "metadata: {annotations: {lathe.cluster.x-k8s.io/host-drain-timeout: 1s}}")
	l.awaitMoved("$-a", l.drainHost("$-a"))
	assert.True(t, l.node("$-a").Spec.Unschedulable)
	assert.NotNil(t, find[corev1.Pod](l, "stubborn"))
	assert.Contains(t, l.events("$-a"), "Warning DrainTimedOut")
	assert.Equal(t, 3, l.kubeVirt.Boots("default", l.expand("$-a")))
}

func TestAWorkloadClusterThatHangsHoldsUpNoHost(t *testing.T) {
	l := newLab(t)
	l.addCluster("site: {name: kubevirt}")
	l.addMachine("$-a", withData, lastingVM)
	l.awaitRunning(1)

	// This accepts connections, and never answers.
	silent := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = silent.Close() })
	kubeconfig := find[corev1.Secret](l, "$-kubeconfig")
	kubeconfig.Data["value"] = regexp.MustCompile(`https://[^\s"]+`).ReplaceAll(kubeconfig.Data["value"], []byte("https://"+silent.Addr().String()))
	require.NoError(t, l.Update(t.Context(), kubeconfig))
	l.restartController()

	old := l.drainHost("$-a")
	l.awaitReady("$-a", "False Evacuating: .*waiting for a connection to the workload cluster")
	l.addMachine("$-b", withData, virtVM)
	l.awaitReady("$-b", "True")
	patch[infrav1.LatheMachine](l, "$-a", "metadata: {annotations: {lathe.cluster.x-k8s.io/host-drain-timeout: 1s}}")
	l.awaitReady("$-a", "True .*waiting for a connection to the workload cluster")
	assert.NotEqual(t, old, l.instanceUID("$-a"))
}

func TestControlPlaneMachinesLeaveTheirHostOneAtATime(t *testing.T) {
	l := newLab(t)
	l.addCluster("site: {name: kubevirt}")
	names := []string{"$-a-cp", "$-b-cp"}
	for _, name := range names {
		l.addMachine(name, withData, lastingVM)
	}
	l.awaitRunning(2)
	reportStarted := func(name string, at time.Time) {
		pod := named[corev1.Pod](l, name)
		pod.Namespace = "kube-system"
		status := fmt.Sprintf(`status: {conditions: [{type: Ready, status: "True"}], containerStatuses: [{name: a, state: {running: {startedAt: %q}}}]}`,
			at.UTC().Format(time.RFC3339))
		require.NoError(t, l.home.Client.Status().Patch(t.Context(), pod, l.mergePatch(status)))
	}
	// Each Node has a pod that stands for etcd, and whose status is from before the restart.
	for _, name := range names {
		pod := fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: kube-system, labels: {tier: control-plane, cluster.x-k8s.io/drain: skip}}, "+
			"spec: {nodeName: %[1]s, terminationGracePeriodSeconds: 0, containers: [{name: a, image: a}]}}", name)
		require.NoError(t, l.home.Client.Create(t.Context(), must(manifest.Read([]byte(l.expand(pod))))[0]))
		reportStarted(name, time.Now().Add(-time.Hour))
	}

	old := map[string]types.UID{}
	for _, name := range names {
		old[name] = l.drainHost(name)
	}
	first, second := names[0], names[1]
	l.await("one machine to be restarted", func() string {
		if l.instanceUID(second) != old[second] {
			first, second = second, first
		}
		return wait.Unless(l.instanceUID(first) != old[first], "none")
	})
	l.awaitReady(first, "True .*waiting for pods to be Ready: kube-system/"+first)
	l.awaitReady(second, "False Evacuating: .*waiting for control-plane Machine "+first+" to finish leaving")
	assert.Equal(t, old[second], l.instanceUID(second))
	assert.False(t, l.node(second).Spec.Unschedulable)

	for _, name := range names {
		reportStarted(name, time.Now().Add(time.Hour))
	}
	for _, name := range names {
		l.awaitMoved(name, old[name])
	}
}

func TestAMachineThatWouldLoseItsDiskIsReplaced(t *testing.T) {
	l := newLab(t)
	l.addCluster("site: {name: kubevirt}")
	l.apply("{" + lathe + ", kind: LatheMachineTemplate, metadata: {name: $}, spec: {template: {spec: {" + ephemeralVM + "}}}}")
	l.addDeployment(ref("LatheMachineTemplate", "$"), 1)
	worker := l.awaitRunning(1)[0]
	l.addMachine("$-cp", withData, ephemeralVM)
	l.awaitRunning(2)

	l.addGuardedPod("stubborn", worker)
	patch[clusterv1.Cluster](l, "$", "metadata: {annotations: {lathe.cluster.x-k8s.io/host-drain-timeout: 1s}}")
	// Once its drain has been refused, Cluster API leaves a Machine alone for 20 seconds. The hook holds it until the deadline.
	const hook = clusterv1.PreDrainDeleteHookAnnotationPrefix + "/test"
	patch[clusterv1.Machine](l, worker, "metadata: {annotations: {"+hook+": test}}")
	l.drainHost(worker)
	l.await("the drain's deadline", func() string {
		annotations := find[clusterv1.Machine](l, worker).Annotations
		_, isSkipped := annotations[clusterv1.ExcludeNodeDrainingAnnotation]
		return wait.Unless(isSkipped, annotations)
	})
	patch[clusterv1.Machine](l, worker, "metadata: {annotations: {"+hook+": null}}")
	awaitGone[clusterv1.Machine](l, worker)
	l.awaitRunning(2)

	// The Secret stands for a control plane that has yet to act.
	owner := fmt.Sprintf("metadata: {ownerReferences: [{apiVersion: v1, kind: Secret, name: $-data, uid: %s, controller: true}]}", find[corev1.Secret](l, "$-data").UID)
	patch[clusterv1.Machine](l, "$-cp", owner)
	conditions := func() string {
		list := find[clusterv1.Machine](l, "$-cp").Status.Conditions
		return fmt.Sprint(l.isMarked("$-cp"), " ", condition(list, "HealthCheckSucceeded"), " ", condition(list, "OwnerRemediated"))
	}
	instance := l.drainHost("$-cp")
	l.awaitMatch("the request", "true False Evacuating.* False WaitingForRemediation", conditions)
	l.cancelEvacuation("$-cp")
	l.awaitMatch("the request", "false absent absent", conditions)
	l.awaitEvacuationEnded("$-cp")
	assert.Equal(t, instance, l.instanceUID("$-cp"))
}

func TestAConvertedMachineWithoutANodeLeavesItsHost(t *testing.T) {
	data := leftout.OutsideData(t, "the drain of a converted machine")
	if data == "" {
		t.Skip("LATHE_TEST_DATA is not set")
	}
	l := newLab(t)
	// This keeps the sandbox from giving the cluster a kubeconfig that works.
	l.apply("{apiVersion: v1, kind: Secret, metadata: {name: drain-kubeconfig}}")
	require.NoError(t, l.create([]byte(l.convert("-f", filepath.Join(data, "cases", "kubevirt-drain.yaml")))))
	l.await("the LatheMachine to be Ready", func() string {
		ready := condition(find[infrav1.LatheMachine](l, "drain-0").Status.Conditions, "Ready")
		return wait.Unless(ready[:4] == "True", ready)
	})
	l.awaitMoved("drain-0", l.drainHost("drain-0"))
	assert.False(t, find[clusterv1.Machine](l, "drain-0").Status.NodeRef.IsDefined())
}

func TestAStoppedMachineIsStartedUnlessThroughPower(t *testing.T) {
	l := newLab(t)
	l.addCluster(onVSphere)
	l.addMachine("$-crashed", withData, vsphereVM)
	l.addMachine("$-stopped", withData, vsphereVM+", restartPolicy: UnlessStopped")
	l.awaitRunning(2)

	binding := find[infrav1.LatheMachine](l, "$-stopped").Spec.Binding
	l.lathe("machine", "stop", binding.Name, "--site", "vsphere", "--owner", binding.Owner, "--tenant", l.name, "--force", "--wait")
	l.awaitReady("$-stopped", "False StoppedOnRequest")
	require.NoError(t, box.VCenter.PowerOff(l.expand("$-crashed")))
	l.awaitReady("$-crashed", "False PoweredOff")

	patch[infrav1.LatheMachine](l, "$-crashed", "spec: {restartPolicy: UnlessStopped}")
	l.awaitReady("$-crashed", "True")
	stopped := l.awaitReady("$-stopped", "False StoppedOnRequest")
	assert.Nil(t, stopped.Status.Failure)
}
