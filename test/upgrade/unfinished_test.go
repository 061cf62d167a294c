package upgrade

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// This file has the work that the release leaves unfinished, all in the busy namespace. What is named "half-..." is
// half built and must be finished, and what is named "doomed-..." is half deleted and must go.

// clusterBackends are those on which Lathe makes something for a cluster.
var clusterBackends = []string{"kubevirt", "oci"}

const smallPlan = `
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheClusterPlan
metadata: {name: %s}
spec:
  site: {name: vsphere}
  version: v1.34.3
  images: {v1.34.3: {os: ubuntu-2404}}
  endpoint: {host: 192.0.2.30}
  cni: {none: true}
  controlPlane: {replicas: 1, machine: {vsphere: {template: $(os)}}}
  workers: [{name: a, replicas: %d, machine: {vsphere: {template: $(os)}}}]
`

// addBusyObjects makes what interruptRelease needs to have been built: all that it deletes, and the held machines.
func (l *lab) addBusyObjects() {
	l.create(busy, fmt.Sprintf(smallPlan, "doomed-plan", 0))
	for _, backend := range clusterBackends {
		l.addCluster(busy, "doomed-cluster-"+backend, backend)
	}
	l.addMachines("doomed-machine")
	l.addWarmImports()

	// No provider fills this config, so the machines wait for their data. OCI cannot hold one, and builds nothing.
	const noData = "configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfig, name: none}"
	for _, backend := range backends {
		name := "half-held-" + backend
		objects := strings.Join(rig.MachineObjects("Lathe", "busy-"+backend, name, memberSpecs[backend]), "\n---\n")
		l.create(busy, strings.Replace(objects, "dataSecretName: "+name+"-data", noData, 1))
	}
}

func (l *lab) awaitBusyObjects() {
	l.awaitReason("LatheClusterPlan", "doomed-plan", infrav1.ReadyCondition, "Ready")
	for _, backend := range clusterBackends {
		l.awaitReason("LatheCluster", "doomed-cluster-"+backend, infrav1.ReadyCondition, "Ready")
	}
	l.awaitJoined("doomed-machine")
	for _, name := range []string{"half-held-kubevirt", "half-held-vsphere"} {
		l.awaitReason("LatheMachine", name, infrav1.ProvisionedCondition, "WaitingForData")
	}
}

// unfinished is what interruptRelease has left.
type unfinished struct {
	// resume lets the platforms go on with their work.
	resume []func()
	// halfBuilt is what is on the platforms for the half-built objects.
	halfBuilt       []resource
	forkliftObjects map[string]types.UID
}

// interruptRelease starts builds and deletions that cannot end, and kills the controller and the worker amid them.
func (l *lab) interruptRelease() unfinished {
	resume := []func(){l.kubevirt.HoldStarts(kubevirtSite), l.oci.HoldLaunches(), l.vcenter.HoldTasks("CloneVM_Task"), l.haltImports()}

	// The controller knows of these builds, which the platforms hold up.
	l.addMachines("half-building")
	l.create(busy, fmt.Sprintf(smallPlan, "half-plan", 1))
	// The platforms never get the last step of these deletions, nor the load balancer of the new OCI cluster.
	lostRequests := []*trap{
		loseRequest(`^DELETE \S+/virtualmachines/doomed-machine-`),
		loseRequest(`^DELETE \S+/instances/`),
		loseRequest(`<Destroy_Task`),
		loseRequest(`^DELETE \S+/services/doomed-cluster-`),
		loseRequest(`^DELETE \S+/vcns/`),
		loseRequest(`^POST \S+/networkLoadBalancers `),
	}
	// The platforms accept these builds, but neither the worker nor the controller hears of it.
	lostAnswers := []*trap{loseAnswer(`^POST \S+/services .*half-cluster-`)}
	for _, prefix := range []string{"half-lost", "doomed-lost"} {
		lostAnswers = append(lostAnswers,
			loseAnswer(`^POST \S+/virtualmachines .*`+prefix), loseAnswer(`^POST \S+/instances .*`+prefix), loseAnswer(`<CloneVM_Task.*`+prefix))
	}
	removeTraps := l.setTraps(slices.Concat(lostRequests, lostAnswers))

	l.deleteMachines("doomed-machine")
	l.delete(busy, "doomed-plan", &infrav1.LatheClusterPlan{})
	for _, backend := range clusterBackends {
		l.delete(busy, "doomed-cluster-"+backend, &clusterv1.Cluster{})
	}
	l.addCluster(busy, "half-cluster-oci", "oci")
	l.awaitCaught(lostRequests)
	l.awaitReason("LatheClusterPlan", "doomed-plan", infrav1.ReadyCondition, "Deleting")
	l.awaitHandles("half-building-", len(backends))
	l.awaitHandles("half-plan-", 1)

	// These come last, since the controller would find their machines once its calls have timed out.
	l.addCluster(busy, "half-cluster-kubevirt", "kubevirt")
	l.addMachines("half-lost")
	l.addMachines("doomed-lost")
	l.awaitCaught(lostAnswers)
	l.controller.Stop(os.Kill)
	l.worker.Stop(os.Kill)
	removeTraps()

	for _, backend := range backends {
		require.Empty(l, l.latheMachine("half-lost-"+backend).Spec.Binding.Handle, "the answer was to be lost")
		require.Empty(l, l.latheMachine("doomed-lost-"+backend).Spec.Binding.Handle, "the answer was to be lost")
	}
	l.deleteMachines("doomed-lost")
	return unfinished{resume: resume, halfBuilt: l.resourcesNamed("half-"), forkliftObjects: l.forkliftObjects()}
}

// awaitHandles waits until so many LatheMachines with a prefix have a handle.
func (l *lab) awaitHandles(prefix string, count int) {
	l.Helper()
	wait.For(l, "the handles of "+prefix+"*", func() string {
		var machines infrav1.LatheMachineList
		require.NoError(l, l.management.Client.List(l.Context(), &machines))
		var names []string
		for _, machine := range machines.Items {
			hasHandle := machine.Spec.Binding != nil && machine.Spec.Binding.Handle != ""
			if hasHandle && strings.HasPrefix(machine.Name, prefix) {
				names = append(names, machine.Name)
			}
		}
		return wait.Unless(len(names) == count, names)
	})
}

// requireFinished lets the platforms go on once the controller has seen the work under way, and checks how it ends.
func (l *lab) requireFinished(left unfinished) {
	l.awaitAll(busy, "reconciled, if it is half built", func(object *unstructured.Unstructured) bool {
		return !strings.HasPrefix(object.GetName(), "half-") || l.isReconciled(object)
	})
	for _, resume := range left.resume {
		resume()
	}
	for _, backend := range backends {
		name := "half-held-" + backend
		l.patch(busy, name, &clusterv1.Machine{}, "spec: {bootstrap: {configRef: null, dataSecretName: "+name+"-data}}")
	}
	l.awaitAll(busy, "ready or gone", func(object *unstructured.Unstructured) bool {
		return l.isDone(object) && !strings.HasPrefix(object.GetName(), "doomed-")
	})

	l.requireStillThere(left.halfBuilt)
	require.Empty(l, l.resourcesNamed("doomed-"))
	l.requireNoStrayVM()
	require.Equal(l, left.forkliftObjects, l.forkliftObjects())
	l.requireImported()
}
