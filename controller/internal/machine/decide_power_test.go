package machine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/types/known/timestamppb"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// power gives a report its last power request. A stop or a reboot is forced now.
func power(action, id, state string) func(*lathev1.Machine) {
	return func(report *lathev1.Machine) {
		report.Power = &lathev1.PowerStatus{
			RequestId: id,
			Action:    lathev1.PowerAction(lathev1.PowerAction_value["POWER_ACTION_"+action]),
			State:     lathev1.PowerState(lathev1.PowerState_value["POWER_STATE_"+state]),
		}
		if action != "START" {
			report.Power.ForceAt = timestamppb.New(now)
		}
		if state == "IN_PROGRESS" {
			nextCall(lathev1.Call_CALL_POWER, time.Second)(report)
		}
	}
}

func switchedOff(options ...func(*lathev1.Machine)) change {
	return event(vm(stateStopped, "POWERED_OFF", append(options, severity("EXTERNAL"))...))
}

func unlessStopped(o *observed) { o.object.Spec.RestartPolicy = infrav1.RestartUnlessStopped }

func TestAStoppedMachineIsStartedIfItsSpecAsks(t *testing.T) {
	const off = "False PoweredOff"
	started := attempted(startVM, answer{}, nil)
	runCases(t, []decideCase{
		{"by default", given(up, switchedOff()), off, ""},
		{"asked", given(up, unlessStopped, switchedOff()), off, "Start in 2s"},
		{"stopped through Power", given(up, unlessStopped, switchedOff(power("STOP", "x", "DONE"))), off, ""},
		{"that stop expired", given(up, unlessStopped, switchedOff(power("STOP", "x", "EXPIRED"))), off, "Start in 2s"},
		{"in the middle of a reboot", given(up, unlessStopped, switchedOff(power("REBOOT", "x", "IN_PROGRESS"))), off, "AdvancePower in 2s"},
		{"off again", given(up, unlessStopped, switchedOff(), started), off, "Start in 5s"},
		{"and again", given(up, unlessStopped, switchedOff(), started, repeatedFor(startVM, time.Hour)), off, "Start in 5m0s"},
		{"no room", given(up, unlessStopped, switchedOff(), refused(startVM, "NO_CAPACITY", "TROUBLE"), repeatedFor(startVM, time.Hour)), off, "Start in 1m0s"},
		{"the VM is paused", given(up, unlessStopped, event(vm(stateStopped, "PAUSED", severity("EXTERNAL")))), "False Paused", ""},
		{"its host is lost", given(up, unlessStopped, event(vm(stateStopped, "HOST_UNREACHABLE", severity("UNKNOWN")))), "Unknown HostUnreachable", ""},
		{"the object is paused", given(up, unlessStopped, switchedOff(), annotated(clusterv1.PausedAnnotation)), "", ""},
		{"its Machine is deleted", given(up, unlessStopped, switchedOff(), machineDeleted), off, ""},
	})
}

func TestAStartNamesTheLastRequestThatWasSeen(t *testing.T) {
	first := powerRequest(observeWith(up, switchedOff()), startVM)
	assert.Equal(t, new(""), first.AfterRequestId)
	assert.Equal(t, first.GetRequestId(), powerRequest(observeWith(up, switchedOff(), later(time.Hour)), startVM).GetRequestId())

	second := powerRequest(observeWith(up, switchedOff(power("START", first.GetRequestId(), "DONE"))), startVM)
	assert.Equal(t, first.GetRequestId(), second.GetAfterRequestId())
	assert.NotEqual(t, first.GetRequestId(), second.GetRequestId())
}

func TestTheRestartPolicyIsNoPartOfARequest(t *testing.T) {
	assert.Equal(t, fingerprintInputs(observeWith(up)), fingerprintInputs(observeWith(up, unlessStopped)))
}

func TestAPowerRequestIsNeitherAGapNorAFailure(t *testing.T) {
	noAddress := func(option func(*lathev1.Machine)) change {
		return event(vm(stateProvisioning, waitingForAddress, option))
	}
	ended := event(vm(stateFailed, "ENDED", severity("EXTERNAL"), power("REBOOT", "x", "IN_PROGRESS")))
	runCases(t, []decideCase{
		{"the guest shuts down", given(up, reconciled, noAddress(power("STOP", "x", "IN_PROGRESS"))), "False WaitingForAddress", "AdvancePower in 2s"},
		{"after a reset", given(up, reconciled, noAddress(power("REBOOT", "x", "FORCED"))), "False WaitingForAddress", ""},
		{"a gap long after", given(up, reconciled, later(time.Hour), noAddress(power("REBOOT", "x", "FORCED"))), "True Ready", "Recheck in 5m0s"},
		{"ended in the middle of a reboot", given(up, ended), "False Ended", "AdvancePower in 2s"},
		{"ended for good", given(up, ended, later(time.Minute)), "False Ended", "MarkForRemediation"},
	})

	assert.Nil(t, observeWith(up, ended, reconciled).object.Status.Failure)
}
