package plan

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

var (
	cloneFailed = condition.Reason("CloneFailed").Trouble("the disk is full")
	cloning     = condition.Reason("Cloning").Waiting("40%%")
	outage      = condition.WorkerUnreachable.Trouble("no route").AsUnknown()
)

// addMachine adds a worker's Machine without a Node, whose LatheMachine has had one condition since it was made.
func addMachine(o *observed, age time.Duration, ready condition.Condition) machine {
	made := metav1.NewTime(now.Add(-age))
	m := machine{Machine: &clusterv1.Machine{}, infrastructure: &infrav1.LatheMachine{}}
	m.Name, m.CreationTimestamp = fmt.Sprint("m", len(o.machines)), made
	m.infrastructure.CreationTimestamp = made
	status := &m.infrastructure.Status
	status.Since, status.NeedsAttention = made, ready.Warning
	status.Conditions = []metav1.Condition{{Type: infrav1.ReadyCondition, Status: ready.Status, Reason: ready.Reason, Message: ready.Message}}
	o.machines = append(o.machines, m)
	return m
}

func addWorkingMachine(o *observed, ready condition.Condition) machine {
	m := addMachine(o, time.Hour, ready)
	m.Status.NodeRef.Name = m.Name
	m.infrastructure.Status.Initialization.Provisioned = new(true)
	return m
}

func addDeletedMachine(o *observed, ago time.Duration, message string) machine {
	m := addWorkingMachine(o, condition.Ready.Good(""))
	m.DeletionTimestamp = &metav1.Time{Time: now.Add(-ago)}
	m.Status.Conditions = []metav1.Condition{{Type: clusterv1.MachineDeletingCondition, Reason: "DrainingNode", Message: message}}
	return m
}

func TestDecideStuckMachines(t *testing.T) {
	const stuck = "False MachineStuck: Machine m0 "
	noAddress := condition.WaitingForIPAddress.Waiting("waiting for a pool")
	inControlPlane := map[string]string{clusterv1.MachineControlPlaneLabel: ""}
	withBootstrap := func(message string) func(*observed) {
		return func(o *observed) {
			addMachine(o, 0, cloning).Status.Conditions = []metav1.Condition{{Type: clusterv1.MachineBootstrapConfigReadyCondition, Message: message}}
		}
	}
	runTable(t, map[string]row{
		"an ordinary step": {
			change: func(o *observed) { addMachine(o, time.Minute, cloning) },
			want:   summary{ready: "True Ready", reached: workersReady, requeueAfter: joinPatience - time.Minute},
		},
		"a step that never ends": {
			change: func(o *observed) { addMachine(o, joinPatience, cloning) },
			want:   summary{ready: stuck + "has had no Node for over 15 minutes, and is at Cloning: 40%", reached: workersReady},
		},
		"a platform's error comes before the wait for the CNI": {
			change: func(o *observed) {
				addMachine(o, 0, cloneFailed)
				setStatus(t, o, plan.ResourceSet, `{}`)
				setStatus(t, o, plan.MachineDeployment, `{}`)
			},
			want: summary{ready: stuck + "is at CloneFailed: the disk is full; prod-a has 0 of 2", reached: workersReady},
		},
		"the first control-plane machine": {
			change: func(o *observed) {
				addMachine(o, 0, cloneFailed).Labels = inControlPlane
				setStatus(t, o, plan.KubeadmControlPlane, `{}`)
			},
			want: summary{ready: stuck + "is at CloneFailed", reached: controlPlaneAvailable},
		},
		"a machine of an available control plane holds nothing up": {
			change: func(o *observed) { addMachine(o, 0, cloneFailed).Labels = inControlPlane },
			want:   summary{ready: stuck + "is at CloneFailed", reached: workersReady},
		},
		"a new claim": {
			change: func(o *observed) { addMachine(o, 0, noAddress) },
			want:   summary{ready: "True Ready", reached: workersReady, requeueAfter: addressPatience},
		},
		"an unanswered claim": {
			change: func(o *observed) { addMachine(o, addressPatience, noAddress) },
			want:   summary{ready: stuck + "is at WaitingForIPAddress: waiting for a pool", reached: workersReady},
		},
		"bootstrap data is awaited": {
			change: withBootstrap("Waiting for Cluster control plane to be initialized"),
			want:   summary{ready: "True Ready", reached: workersReady, requeueAfter: joinPatience},
		},
		"bootstrap data cannot be made": {
			change: withBootstrap("Failed to prepare spec.files:\n no Secret"),
			want:   summary{ready: stuck + "gets no bootstrap data: Failed to prepare spec.files: no Secret", reached: workersReady},
		},
		"a drain": {
			change: func(o *observed) { addDeletedMachine(o, 0, "a Pod is going") },
			want:   summary{ready: "True Ready", reached: workersReady, requeueAfter: deletionPatience},
		},
		"a long drain": {
			change: func(o *observed) { addDeletedMachine(o, deletionPatience, "a Pod is going") },
			want:   summary{ready: stuck + "has been deleting for over 5 minutes, and is at DrainingNode: a Pod is going", reached: workersReady},
		},
		"a refused eviction in a deleted plan": {
			change: func(o *observed) { deleting(o); addDeletedMachine(o, 0, "cannot evict pod") },
			want:   summary{ready: "False Deleting: Machine m0 cannot be deleted: cannot evict pod; waiting", action: deleteCluster},
		},
		"an outage": {
			change: func(o *observed) { addWorkingMachine(o, outage) },
			want:   summary{ready: "True Ready", reached: workersReady},
		},
		"an outage explains a wait": {
			change: func(o *observed) { addWorkingMachine(o, outage); setStatus(t, o, plan.MachineDeployment, `{}`) },
			want: summary{
				ready:   "False WaitingForWorkers: prod-a has 0 of 2 machines ready and up to date; Machine m0 is at WorkerUnreachable",
				reached: workersReady,
			},
		},
	})
}

func TestManyStuckMachinesGiveOneMessageInAnyOrder(t *testing.T) {
	o := readyPlan(t)
	for range 5 {
		addMachine(&o, 0, cloneFailed)
	}
	first := decide(o).ready
	assert.Regexp(t, "^Machine m0 .*; Machine m1 .*; Machine m2 [^;]*; and 2 more$", first.Message)
	slices.Reverse(o.machines)
	assert.Equal(t, first, decide(o).ready)
}

func TestAnOrdinaryStepWakesNoPlan(t *testing.T) {
	var o observed
	part := func(age time.Duration, ready condition.Condition) watchedPart {
		return watchedPartOfLatheMachine(addMachine(&o, age, ready).infrastructure, now)
	}
	starting := condition.Reason("Starting").Waiting("")
	assert.Equal(t, part(0, cloning), part(0, starting))
	assert.NotEqual(t, part(0, cloning), part(0, cloneFailed))
	assert.NotEqual(t, part(joinPatience, cloning), part(joinPatience, starting))

	draining := func(ago time.Duration, message string) watchedPart {
		return watchedPartOfMachine(addDeletedMachine(&o, ago, message).Machine, now)
	}
	assert.Equal(t, draining(0, "2 Pods"), draining(0, "1 Pod"))
	assert.NotEqual(t, draining(0, "2 Pods"), draining(0, "cannot evict pod"))
	assert.NotEqual(t, draining(deletionPatience, "2 Pods"), draining(deletionPatience, "1 Pod"))
}
