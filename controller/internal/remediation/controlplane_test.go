package remediation

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"

	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

func TestTheOthersMustKeepAMajority(t *testing.T) {
	for _, test := range []struct {
		replicas, hungPeers int
		want                action
		reason              string
	}{
		{1, 0, "", "WaitingForQuorum"},
		{2, 0, replace, "Replacing"},
		{2, 1, "", "WaitingForQuorum"},
		{3, 0, beginAttempt, "Rebooting"},
		{3, 1, "", "WaitingForQuorum"},
		{3, 2, "", "WaitingForQuorum"},
		{4, 0, beginAttempt, "Rebooting"},
		{4, 1, "", "WaitingForQuorum"},
		{5, 1, beginAttempt, "Rebooting"},
		{5, 2, "", "WaitingForQuorum"},
	} {
		t.Run(fmt.Sprintf("%d replicas, %d more hung", test.replicas, test.hungPeers), func(t *testing.T) {
			o := hungControlPlane(test.replicas)
			for _, other := range o.peers[:test.hungPeers] {
				other.hang()
			}
			d := decide(o)
			assert.Equal(t, test.want, d.action)
			assert.Equal(t, test.reason, d.ready.Reason)

			// A machine that is off has no vote to lose, and starting it may bring the quorum back.
			o.switchOff()
			set(&o.machine.Status.Conditions, clusterv1.MachineNodeReadyCondition, "Unknown", clusterv1.MachineNodeConnectionDownReason)
			assert.Equal(t, infrav1.RemediationActionStart, o.step(t, beginAttempt).attempt.Action)
			o.step(t, callPower)
		})
	}
}

func TestWhichPeersAreNotCountedOn(t *testing.T) {
	for doubt, change := range map[string]func(peer){
		"has no Ready Node": func(p peer) { p.machine.Status.Conditions = nil },
		"has no healthy etcd": func(p peer) {
			set(&p.machine.Status.Conditions, controlplanev1.KubeadmControlPlaneMachineEtcdPodHealthyCondition, "False", "Failed")
		},
		"is being removed": func(p peer) {
			set(&p.machine.Status.Conditions, clusterv1.MachineHealthCheckSucceededCondition, "False", "UnhealthyNode")
			set(&p.machine.Status.Conditions, clusterv1.MachineOwnerRemediatedCondition, "False", "WaitingForRemediation")
		},
		"is at PoweredOff": func(p peer) {
			set(&p.latheMachine.Status.Conditions, infrav1.ProvisionedCondition, "False", "PoweredOff")
		},
		"is at Stopping": func(p peer) { set(&p.latheMachine.Status.Conditions, infrav1.ProvisionedCondition, "True", "Stopping") },
		"has only just":  func(p peer) { p.latheMachine.Status.Conditions[0].LastTransitionTime = metav1.NewTime(start) },
	} {
		t.Run(doubt, func(t *testing.T) {
			o := hungControlPlane(3)
			change(o.peers[1])
			assert.Contains(t, o.step(t, "").ready.Message, "needs 2 of its 3 members, and would be left with 1: peer-1 "+doubt)
		})
	}
}

func TestControlPlaneMachinesTakeTurns(t *testing.T) {
	first, second := hungControlPlane(5), hungControlPlane(5)
	second.peers[0].hang()
	second.peers[0].request = first.request

	first.step(t, beginAttempt)
	assert.Equal(t, "WaitingForTurn", second.step(t, "").ready.Reason)
	first.reportPower(firstID, reboot, done)
	first.step(t, recordAttempt)
	assert.Equal(t, "WaitingForTurn", second.step(t, "").ready.Reason, "the first is still booting")
	second.now = first.step(t, "").at
	second.step(t, beginAttempt)
}

func TestQuorumIsCheckedUntilTheMachineHasTheRequest(t *testing.T) {
	o := hungControlPlane(3)
	o.step(t, beginAttempt)
	o.failPower(t, "SITE_UNREACHABLE", "UNKNOWN")
	o.peers[0].hang()
	assert.Equal(t, "WaitingForQuorum", o.step(t, "").ready.Reason)

	// The call did get through, and a reboot that has begun must end.
	o.reportPower(firstID, reboot, inProgress)
	o.step(t, callPower)
}

func TestExternalEtcdNeedsNoMajority(t *testing.T) {
	o := hungControlPlane(1)
	set(&o.machine.Status.Conditions, controlplanev1.KubeadmControlPlaneMachineAPIServerPodHealthyCondition, "Unknown", "InspectionFailed")
	assert.Equal(t, beginAttempt, decide(o).action)
	set(&o.machine.Status.Conditions, controlplanev1.KubeadmControlPlaneMachineEtcdPodHealthyCondition, "Unknown", "InspectionFailed")
	assert.Empty(t, decide(o).action)
}

func TestAFirstMachineThatNeverJoinedIsReplaced(t *testing.T) {
	o := hungControlPlane(1)
	set(&o.machine.Status.Conditions, clusterv1.MachineHealthCheckSucceededCondition, "False", clusterv1.MachineHealthCheckNodeStartupTimeoutReason)
	assert.Contains(t, o.step(t, replace).why, "first machine")
}

func TestAHostsDrainHasItsTurnUnlessItWaitsForThisMachine(t *testing.T) {
	o := hungControlPlane(5)
	leaving := o.peers[0].latheMachine
	leaving.Annotations = map[string]string{objects.EvacuationAnnotation: "{}"}
	assert.Equal(t, "WaitingForTurn", decide(o).ready.Reason, "it has restarted, and its Node is not back")

	set(&leaving.Status.Conditions, infrav1.ProvisionedCondition, "False", objects.EvacuatingReason)
	assert.Equal(t, beginAttempt, decide(o).action)

	set(&o.machine.Status.Conditions, clusterv1.MachineNodeReadyCondition, "True", "NodeReady")
	o.machine.Status.Conditions[0].LastTransitionTime = metav1.NewTime(start)
	assert.Equal(t, "WaitingForTurn", decide(o).ready.Reason, "the health check has only just failed")
	o.now = start.Add(maxCallTime)
	assert.Equal(t, beginAttempt, decide(o).action)
}

func TestAControlPlaneIsPromptedUntilItSeesACuredMachinesPods(t *testing.T) {
	const pod = controlplanev1.KubeadmControlPlaneMachineAPIServerPodHealthyCondition
	machine := hungControlPlane(3).machine
	set(&machine.Status.Conditions, pod, "Unknown", "InspectionFailed")
	assert.False(t, needsPrompt(machine, longAgo), "someone has deleted the request of an unhealthy Machine")

	set(&machine.Status.Conditions, clusterv1.MachineHealthCheckSucceededCondition, "True", "HealthCheckSucceeded")
	assert.True(t, needsPrompt(machine, longAgo))
	assert.False(t, needsPrompt(machine, longAgo.Add(promptPeriod)))

	set(&machine.Status.Conditions, pod, "True", "Running")
	assert.False(t, needsPrompt(machine, longAgo))
}
