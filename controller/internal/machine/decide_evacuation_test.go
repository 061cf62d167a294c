package machine

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const leaving = "False Evacuating"

// evacuating has the stream report a running VM that must leave its host.
func evacuating(options ...func(*lathev1.Machine)) change {
	report := vm(stateRunning, "EVACUATING", append(options, severity("EXTERNAL"))...)
	report.MustLeaveHost = true
	return event(report)
}

func ephemeralRoot(report *lathev1.Machine) { report.EphemeralRootDisk = true }

func runningAt(address string) change {
	report := vm(stateRunning, "RUNNING", bootstrapAt("SUCCEEDED", "CONFIRMED"))
	report.Addresses = []*lathev1.Address{{Type: lathev1.AddressType_ADDRESS_TYPE_INTERNAL_IP, Address: address}}
	return event(report)
}

// begun is an evacuation that has just begun, of a machine with a Node.
func begun(o *observed) {
	o.evacuation = &evacuation{RequestID: "e", StartedAt: now, Node: "a", Addresses: []string{"192.0.2.1"}}
}

func withoutNode(o *observed) { o.evacuation.Node = "" }

func evacuated(o *observed) { o.evacuation.Evacuated = true }

// thisTime makes the attempts before it those of the current evacuation.
func thisTime(o *observed) {
	for a, attempt := range o.attempts {
		attempt.Answer.evacuationID = o.evacuationID()
		o.attempts[a] = attempt
	}
}

func done(a action) change { return attempted(a, answer{evacuationID: "e"}, nil) }

func waiting(a action) change {
	return attempted(a, answer{evacuationID: "e", waitingFor: "something"}, nil)
}

func inControlPlane(o *observed) {
	o.machine.Labels = map[string]string{clusterv1.MachineControlPlaneLabel: ""}
}

func inKubeadmControlPlane(replicas int32) change {
	return func(o *observed) {
		inControlPlane(o)
		o.machine.OwnerReferences = []metav1.OwnerReference{{Kind: "KubeadmControlPlane", Controller: new(true)}}
		o.cluster.Status.ControlPlane = &clusterv1.ClusterControlPlaneStatus{DesiredReplicas: &replicas}
	}
}

func inMachineSet(o *observed) {
	o.machine.OwnerReferences = []metav1.OwnerReference{{Kind: "MachineSet", Controller: new(true)}}
}

func machineDeleted(o *observed) { o.machine.DeletionTimestamp = new(metav1.NewTime(now)) }

func machineAnnotated(key, value string) change {
	return func(o *observed) { metav1.SetMetaDataAnnotation(&o.machine.ObjectMeta, key, value) }
}

func drainTimeout(value string) change {
	return func(o *observed) {
		o.cluster.Annotations = map[string]string{infrav1.HostDrainTimeoutAnnotation: value}
	}
}

// latchedEvacuation is what the first release stored for a machine that had to leave its host.
func latchedEvacuation(o *observed) {
	o.object.Status.Failure = &infrav1.Failure{Reason: "Evacuating", Message: "host a is being drained", Replace: true}
}

// reconciled stores the status that the changes before it lead to.
func reconciled(o *observed) { o.object, _ = withStatus(o, decide(o)) }

func TestAMachineIsRestartedOnAnotherHost(t *testing.T) {
	rebooted := power("REBOOT", "e", "DONE")
	runCases(t, []decideCase{
		{"the host is drained", given(up, evacuating()), leaving, "BeginEvacuation"},
		{"not its turn", given(up, evacuating(), waiting(beginEvacuation), thisTime), leaving, "BeginEvacuation in 1s"},
		{"begun", given(up, evacuating(), begun), leaving, "DrainNode"},
		{"pods remain", given(up, evacuating(), begun, waiting(drainNode)), leaving, "DrainNode in 1s"},
		{"drained", given(up, evacuating(), begun, done(drainNode)), leaving, "RestartElsewhere"},
		{"drained for an earlier evacuation", given(up, evacuating(), begun, attempted(drainNode, answer{evacuationID: "old"}, nil), later(time.Second)), leaving, "DrainNode"},
		{"no Node", given(up, evacuating(), begun, withoutNode), leaving, "RestartElsewhere"},
		{"a Node that is yet to be found", given(up, evacuating(bootstrapAt("SUCCEEDED", "CONFIRMED")), begun, withoutNode), leaving, "DrainNode"},
		{"rebooting", given(up, evacuating(power("REBOOT", "e", "IN_PROGRESS")), begun), leaving, "AdvancePower in 2s"},
		{"someone is stopping it", given(up, evacuating(power("STOP", "x", "IN_PROGRESS")), begun, done(drainNode)), leaving, "AdvancePower in 2s"},
		{"booting", given(up, begun, event(vm(stateProvisioning, "STARTING", rebooted))), "False Starting", ""},
		{"running again, or cancelled", given(up, begun), "True Ready", "MarkEvacuated"},
		{"evacuated", given(up, begun, evacuated), "True Ready", "RestoreNode"},
		{"its Node is not back", given(up, begun, evacuated, waiting(restoreNode)), "True Ready", "RestoreNode in 1s"},
		{"restored", given(up, begun, evacuated, done(restoreNode)), "True Ready", "EndEvacuation"},
		{"nothing to restore", given(up, begun, evacuated, withoutNode), "True Ready", "EndEvacuation"},
		{"its new host is drained too", given(up, begun, evacuating(rebooted)), leaving, "BeginEvacuation in 2s"},
		{"drained again after a cancellation", given(up, begun, evacuated, evacuating(), later(time.Hour)), leaving, "BeginEvacuation"},
		{"superseded", given(up, evacuating(), begun, attempted(restartElsewhere, answer{power: lathev1.PowerState_POWER_STATE_SUPERSEDED}, nil), thisTime), leaving, "BeginEvacuation"},
		{"an outage cancels nothing", given(up, begun, outage), "Unknown SiteUnreachable", ""},
		{"paused", given(up, evacuating(), begun, annotated(clusterv1.PausedAnnotation)), "", ""},
	})

	request := powerRequest(observeWith(up, evacuating(power("START", "x", "DONE")), begun), restartElsewhere)
	assert.Equal(t, "e", request.GetRequestId())
	assert.Equal(t, "x", request.GetAfterRequestId())
	assert.True(t, request.GetLeaveHost())
}

func TestADrainEndsAtItsDeadline(t *testing.T) {
	hung := attempted(drainNode, answer{evacuationID: "e"}, errors.New("no answer"))
	runCases(t, []decideCase{
		{"before", given(up, evacuating(), begun, hung, later(10*time.Minute-time.Second)), leaving, "DrainNode"},
		{"at it", given(up, evacuating(), begun, hung, later(10*time.Minute)), leaving, "RestartElsewhere"},
		{"before the next attempt", given(up, evacuating(), begun, hung, repeatedFor(drainNode, time.Hour), drainTimeout("5s")), leaving, "Recheck in 5s"},
		{"the Machine's comes first", given(up, evacuating(), begun, drainTimeout("1h"), machineAnnotated(infrav1.HostDrainTimeoutAnnotation, "0s")), leaving, "RestartElsewhere"},
		{"Cluster API's own drain", given(up, evacuating(), begun, machineDeleted), leaving, "SkipMachineDrain in 10m0s"},
		{"that has been ended", given(up, evacuating(), begun, machineDeleted, machineAnnotated(clusterv1.ExcludeNodeDrainingAnnotation, "")), leaving, ""},
	})

	assert.Equal(t, "DrainTimedOut", decide(observeWith(up, evacuating(), begun, later(time.Hour))).event.Reason)
	for _, bad := range []string{"10", "-1s", "25h"} {
		d := decide(observeWith(up, evacuating(), begun, drainTimeout(bad)))
		assert.Contains(t, d.provisioned.Message, `host-drain-timeout is ignored, because "`+bad)
		assert.Contains(t, d.provisioned.Message, "until 2026-01-01T12:10:00Z")
	}
}

func TestAMachineThatCannotBeRestartedIsReplaced(t *testing.T) {
	ephemeral := evacuating(ephemeralRoot)
	withoutClusterStatus := func(o *observed) { o.cluster.Status.ControlPlane = nil }
	hadTwoAddresses := func(o *observed) { o.evacuation.Addresses = []string{"192.0.2.1", "198.51.100.1"} }
	static := func(o *observed) { o.object.Spec.StaticAddresses = []infrav1.StaticAddress{{Address: "192.0.2.1/24"}} }
	runCases(t, []decideCase{
		{"it takes its turn too", given(up, ephemeral), leaving, "BeginEvacuation"},
		{"a worker node", given(up, ephemeral, begun, inMachineSet), leaving, "DeleteOwnerMachine"},
		{"one that nothing would replace", given(up, ephemeral, begun), leaving, ""},
		{"one that may be deleted all the same", given(up, ephemeral, begun, annotated(infrav1.DeleteOnFailureAnnotation)), leaving, "DeleteOwnerMachine"},
		{"on request", given(up, evacuating(), begun, inMachineSet, annotated(infrav1.ReplaceOnHostDrainAnnotation)), leaving, "DeleteOwnerMachine"},
		{"the reboot is refused", given(up, evacuating(), begun, inMachineSet, refused(restartElsewhere, "POWER_REFUSED", "TROUBLE"), thisTime), leaving, "DeleteOwnerMachine"},
		{"the site lacks the right", given(up, evacuating(), begun, refused(restartElsewhere, "BACKEND_FORBIDDEN", "TROUBLE"), thisTime), leaving, "MarkForEvacuation"},
		{"exempt", given(up, ephemeral, begun, inMachineSet, machineAnnotated(clusterv1.MachineSkipRemediationAnnotation, "")), leaving, ""},
		{"a control plane's", given(up, ephemeral, begun, inKubeadmControlPlane(3)), leaving, "RequestReplacement"},
		{"a control-plane Machine without an owner", given(up, ephemeral, begun, inControlPlane), leaving, ""},
		{"unless it may be deleted", given(up, ephemeral, begun, inControlPlane, annotated(infrav1.DeleteOnFailureAnnotation)), leaving, "DeleteOwnerMachine"},
		{"one of three is restarted", given(up, evacuating(), begun, inKubeadmControlPlane(3)), leaving, "DrainNode"},
		{"the only one is not", given(up, evacuating(), begun, inKubeadmControlPlane(1)), leaving, "RequestReplacement"},
		{"unless its address lasts", given(up, evacuating(), begun, inKubeadmControlPlane(1), static), leaving, "DrainNode"},
		{"a move has lost the control plane's size", given(up, evacuating(), begun, inKubeadmControlPlane(3), withoutClusterStatus), leaving, "Recheck in 5s"},
		{"back with its address", given(up, begun, evacuated, inKubeadmControlPlane(3), runningAt("192.0.2.1")), "True Ready", "RestoreNode"},
		{"back with another", given(up, begun, evacuated, inKubeadmControlPlane(3), runningAt("192.0.2.2")), "True Ready", "RequestReplacement"},
		{"which a worker node may", given(up, begun, evacuated, runningAt("192.0.2.2")), "True Ready", "RestoreNode"},
		{"its second address is yet to show", given(up, begun, evacuated, hadTwoAddresses, inKubeadmControlPlane(3), runningAt("192.0.2.2")), "True Ready", "RestoreNode"},
		{"that never shows", given(up, begun, evacuated, hadTwoAddresses, inKubeadmControlPlane(3), runningAt("192.0.2.2"), later(5*time.Minute)), "True Ready", "RequestReplacement"},
	})
}

func TestARequestForRemediationIsWithdrawn(t *testing.T) {
	// The value is on users' Machines.
	ours := machineAnnotated(clusterv1.RemediateMachineAnnotation, "lathe.cluster.x-k8s.io/evacuation")
	theirs := machineAnnotated(clusterv1.RemediateMachineAnnotation, "")
	runCases(t, []decideCase{
		{"an earlier release's, for a machine that can be restarted", given(up, evacuating(), ours), leaving, "WithdrawRemediation"},
		{"one that cannot keeps it", given(up, evacuating(ephemeralRoot), ours), leaving, "BeginEvacuation"},
		{"cancelled", given(up, evacuating(), reconciled, ours, up), "True Ready", "WithdrawRemediation"},
		{"someone else's request stays", given(up, evacuating(), reconciled, theirs, up), "True Ready", ""},
		{"an outage cancels nothing", given(up, ours, outage), "Unknown SiteUnreachable", ""},
		{"it fails meanwhile", given(up, ours, event(vm(stateFailed, "ROOT_DISK_LOST", severity("EXTERNAL")))), "False RootDiskLost", ""},
		// The evacuation may have ended with a restart that wiped the root disk, which no worker can see on such a machine.
		{"the first release's failure stays", given(up, latchedEvacuation, theirs), leaving, ""},
	})

	assert.Nil(t, observeWith(up, evacuating(), reconciled).object.Status.Failure)
}

func TestAControlPlaneMachineWaitsForItsTurn(t *testing.T) {
	is := func(kind string, status metav1.ConditionStatus, reason string) []metav1.Condition {
		return []metav1.Condition{{Type: kind, Status: status, Reason: reason}}
	}
	for _, c := range []struct {
		name       string
		edit       func(peer)
		replicas   int32
		waitingFor string
	}{
		{"healthy", func(peer) {}, 2, ""},
		{"it only waits too", func(p peer) { p.object.Status.Conditions = is("Provisioned", "False", "Evacuating") }, 2, ""},
		{"it has the turn", func(p peer) {
			p.object.Annotations = map[string]string{"lathe.cluster.x-k8s.io/evacuation": `{"requestID": "e"}`}
		}, 2, "control-plane Machine b to finish leaving its host"},
		{"off", func(p peer) { p.object.Status.Conditions = is("Provisioned", "False", "PoweredOff") }, 2, "control-plane Machine b to be healthy"},
		{"rebooting", func(p peer) { p.object.Status.Conditions = is("Provisioned", "True", "Rebooting") }, 2, "control-plane Machine b to be healthy"},
		{"no Node", func(p peer) { p.machine.Status.Conditions = nil }, 2, "control-plane Machine b to be healthy"},
		{"etcd", func(p peer) {
			p.machine.Status.Conditions = append(p.machine.Status.Conditions, is("EtcdMemberHealthy", "Unknown", "")...)
		}, 2, "control-plane Machine b to be healthy"},
		{"deleted", func(p peer) { p.machine.DeletionTimestamp = new(metav1.NewTime(now)) }, 2, "control-plane Machine b to be deleted"},
		{"one is missing", func(peer) {}, 3, "the control plane to have all its Machines"},
	} {
		other := peer{machine: &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Name: "b"}}, object: &infrav1.LatheMachine{}}
		other.machine.Status.Conditions = is("NodeReady", "True", "")
		c.edit(other)
		assert.Equal(t, c.waitingFor, decideTurn(observeWith(up, begun, inKubeadmControlPlane(c.replicas)), []peer{other}), c.name)
	}

	withoutNodes := []peer{{machine: &clusterv1.Machine{}}}
	assert.Empty(t, decideTurn(observeWith(up, inControlPlane), withoutNodes), "there is no etcd to protect")
}
