package capi

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/plan"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// planWithGroup returns a plan with the failure domains a and B.2, and one group with these fields.
func planWithGroup(fields string) string {
	text, _, _ := strings.Cut(smallPlan, "  workers:")
	return strings.Replace(text, "DC0_C0}", "DC0_C0}, {name: B.2, computeCluster: DC0_C0}", 1) + "  " + oneGroup(fields)
}

func oneGroup(fields string) string {
	return "workers: [{name: g, machine: {vsphere: {template: $(os)}}, " + fields + "}]"
}

func (l *lab) setGroup(fields string) {
	patch[infrav1.LatheClusterPlan](l, "$", "spec: {"+oneGroup(fields)+"}")
}

func (l *lab) workerMachines() []clusterv1.Machine {
	var list clusterv1.MachineList
	require.NoError(l, l.List(l.Context(), &list))
	return slices.DeleteFunc(list.Items, func(m clusterv1.Machine) bool { return m.Labels[clusterv1.MachineDeploymentNameLabel] == "" })
}

// driftEvents has the reason and text of each event about something that the plan has put back.
func (l *lab) driftEvents() (events []string) {
	var list eventsv1.EventList
	require.NoError(l, l.List(l.Context(), &list))
	for _, event := range list.Items {
		if event.Reason == "Reverted" || event.Reason == "Recreated" {
			events = append(events, event.Reason+": "+event.Note)
		}
	}
	slices.Sort(events)
	return events
}

// healthCheckWrites has the method and name of each write to a MachineHealthCheck, in order.
func (l *lab) healthCheckWrites() (writes []string) {
	for _, request := range l.requests.matching(`^(PATCH|DELETE) \S+/machinehealthchecks/`) {
		method, address, _ := strings.Cut(request, " ")
		path, query, _ := strings.Cut(address, "?")
		if !strings.Contains(query, "dryRun") {
			writes = append(writes, method+" "+strings.Replace(filepath.Base(path), l.name, "$", 1))
		}
	}
	return writes
}

func TestAGroupIsSpreadWithoutLosingItsMachines(t *testing.T) {
	l := newLab(t)
	l.apply(planWithGroup("autoscale: {min: 0, max: 4}"))
	l.awaitPlan("Ready", "True")
	l.scale("$-g", 2)
	l.awaitRunning(3)
	l.awaitPlan("Ready", "True")
	l.awaitMatch("two ready machines", "2", func() string {
		return l.kubectl("get", "machinedeployment", l.name+"-g", "-o", "jsonpath={.status.readyReplicas}")
	})

	l.setGroup("autoscale: {min: 0, max: 4}, failureDomains: [a, nope]")
	l.awaitPlan("Valid", `False InvalidSpec: spec.workers\[0\].failureDomains\[1\]: `)

	// The new machines get no bootstrap data until the Secret exists.
	const spread = "autoscale: {min: 0, max: 4}, failureDomains: [a, B.2], kubeadm: {files: [{path: /a, contentFrom: {secret: {name: late, key: a}}}]}"
	l.setGroup(spread)
	l.awaitPlan("Ready", `False MachineStuck: Machine $-g-a-\S+ gets no bootstrap data: .*late.*Machine $-g-b-2-.*$-g stays until`)
	assert.Nil(t, find[clusterv1.MachineDeployment](l, "$-g").DeletionTimestamp)

	l.apply("{apiVersion: v1, kind: Secret, metadata: {name: late}, stringData: {a: a}}")
	awaitGone[clusterv1.MachineDeployment](l, "$-g")
	l.awaitPlan("Ready", "True")
	var domains []string
	for _, machine := range l.workerMachines() {
		domains = append(domains, machine.Status.FailureDomain)
		assert.Contains(t, string(box.VCenter.BootedWith(machine.Name)), corev1.LabelTopologyZone+"="+machine.Spec.FailureDomain)
	}
	assert.ElementsMatch(t, []string{"a", "B.2"}, domains)
	assert.Empty(t, l.driftEvents())
}

func TestAGroupsSettingsAndChangesMadeByHand(t *testing.T) {
	l := newLab(t)
	const group = "replicas: 2, failureDomains: [a, B.2]"
	l.apply(planWithGroup(group))
	l.awaitPlan("Ready", "True")
	machines := l.awaitRunning(3)
	awaitTargets := func(check string, count int) {
		l.await(fmt.Sprint(count, " machines in the check ", check), func() string {
			found := find[clusterv1.MachineHealthCheck](l, check)
			return wait.Unless(found != nil && found.Status.ObservedGeneration == found.Generation && len(found.Status.Targets) == count, found)
		})
	}

	earlier := len(l.healthCheckWrites())
	l.setGroup(group + ", healthCheck: {nodeStartupTimeoutSeconds: 600}, rollout: {maxSurge: 0, maxUnavailable: 50%}, deletion: {nodeDrainTimeoutSeconds: 60}")
	awaitTargets("$-g", 2)
	awaitTargets("$", 0)
	l.await("the timeout to reach the machines", func() string {
		lacksIt := func(m clusterv1.Machine) bool { return m.Spec.Deletion.NodeDrainTimeoutSeconds == nil }
		return wait.Unless(!slices.ContainsFunc(l.workerMachines(), lacksIt), "not yet")
	})
	assert.Equal(t, []string{"PATCH $", "PATCH $-g"}, slices.Compact(l.healthCheckWrites()[earlier:])[:2], "the shared check lets go first")

	earlier = len(l.healthCheckWrites())
	patch[infrav1.LatheClusterPlan](l, "$", "spec: {controlPlane: {rollout: {maxSurge: 1, before: {certificatesExpiryDays: 30}}}, "+oneGroup(group)+"}")
	awaitTargets("$", 2)
	assert.Equal(t, []string{"DELETE $-g", "PATCH $"}, l.healthCheckWrites()[earlier:][:2], "the group's check goes first")
	l.awaitPlan("Ready", "True")
	assert.EqualValues(t, 30, find[controlplanev1.KubeadmControlPlane](l, "$-control-plane").Spec.Rollout.Before.CertificatesExpiryDays)
	assert.Equal(t, machines, l.awaitRunning(3))
	assert.Empty(t, l.driftEvents(), "the plan's own edits")

	deployment := l.names(plan.MachineDeployment)[0]
	l.scale(deployment, 2)
	remove[clusterv1.MachineHealthCheck](l, "$-control-plane")
	want := []string{
		l.expand("Recreated: MachineHealthCheck $-control-plane was deleted, and the plan has made it again; it comes from the plan's spec.controlPlane"),
		"Reverted: MachineDeployment " + deployment + " was changed, and the plan has put back spec.replicas (change the plan's spec.workers[0].replicas instead)",
	}
	l.await("the events", func() string { return wait.Unless(slices.Equal(want, l.driftEvents()), l.driftEvents()) })
}

func TestAPlanNamesItsStuckMachine(t *testing.T) {
	l := newLab(t)
	own := l.ownVCenter()
	own.FailNextTask("CloneVM_Task", "Insufficient disk space on datastore", &types.NoDiskSpace{})
	text := planWithGroup("replicas: 1, addressPool: {name: nodes, interface: 3}")
	output, _ := l.run(filepath.Join(bin, "lathe"), "validate", "-f", l.write("plan.yaml", text))
	assert.Contains(t, output, "spec.workers[0].addressPool.interface: is 3")
	assert.Contains(t, output, "spec.workers[0].addressPool.kind: ")

	l.apply(strings.Replace(planWithGroup("replicas: 0"), "controlPlane: {", "controlPlane: {addressPool: {name: nodes}, ", 1))
	var claims ipamv1.IPAddressClaimList
	l.await("the machine's claim", func() string {
		require.NoError(t, l.List(t.Context(), &claims))
		return wait.Unless(len(claims.Items) == 1, "none")
	})
	claim := &claims.Items[0]
	require.NoError(t, l.Status().Patch(t.Context(), claim, l.mergePatch(
		`status: {conditions: [{type: Ready, status: "False", reason: PoolExhausted, message: no address is free, lastTransitionTime: "2026-01-01T00:00:00Z"}]}`)))
	const stuck = `False MachineStuck: Machine $-control-plane-\S+ is at `
	l.awaitPlan("Ready", stuck+"WaitingForIPAddress: .*InClusterIPPool nodes .*no address is free")
	assert.True(t, find[infrav1.LatheMachine](l, claim.OwnerReferences[0].Name).Status.NeedsAttention, "the plan did not wait for a timer")

	l.apply("{apiVersion: ipam.cluster.x-k8s.io/v1beta2, kind: IPAddress, metadata: {name: one}, spec: {claimRef: {name: " + claim.Name + "}, " +
		"poolRef: {apiGroup: ipam.cluster.x-k8s.io, kind: InClusterIPPool, name: nodes}, address: 192.0.2.7, prefix: 24}}")
	require.NoError(t, l.Status().Patch(t.Context(), claim, l.mergePatch("status: {addressRef: {name: one}, conditions: null}")))
	l.awaitPlan("Ready", stuck+"CloneFailed: .*Insufficient disk space")
	l.awaitPlan("Ready", "False WaitingForControlPlane")
}
