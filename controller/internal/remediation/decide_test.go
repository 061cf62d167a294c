package remediation

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func TestTheDefaultIsOneRebootAndTenMinutes(t *testing.T) {
	o := hungWorker()
	o.reportPower("earlier", reboot, done)
	call := o.runAttempt(t, done)
	assert.Equal(t, firstID, call.GetRequestId())
	assert.Equal(t, reboot, call.GetAction())
	assert.Equal(t, "earlier", call.GetAfterRequestId())
	assert.Equal(t, "h", call.GetHandle())
	assert.False(t, call.GetForce())
	assert.Equal(t, start.Add(10*time.Minute), o.now)
	assert.Contains(t, o.step(t, replace).ready.Message, "still unhealthy after attempt 1 of 1")

	set(&o.machine.Status.Conditions, clusterv1.MachineOwnerRemediatedCondition, "False", "RemediationDeferred")
	o.machine.Status.Conditions[2].Message = "too many at once"
	assert.Contains(t, o.step(t, "").ready.Message, "its owner says: too many at once")
}

func TestOnlyAnUnconfirmedRebootMakesTheNextOneForced(t *testing.T) {
	o := hungWorker()
	o.request.Spec.Strategy = infrav1.RemediationStrategy{RetryLimit: 3, TimeoutSeconds: 120}
	assert.False(t, o.runAttempt(t, done).GetForce())
	assert.False(t, o.runAttempt(t, lathev1.PowerState_POWER_STATE_UNCONFIRMED).GetForce())
	assert.True(t, o.runAttempt(t, lathev1.PowerState_POWER_STATE_FORCED).GetForce())
	assert.Equal(t, start.Add(6*time.Minute), o.now)
	o.step(t, replace)
}

func TestAMoveAddsNoReboot(t *testing.T) {
	o := hungWorker()
	o.request.Spec.Strategy.RetryLimit = 2
	o.runAttempt(t, done)
	o.step(t, beginAttempt)

	moved := hungWorker()
	moved.request.UID = "another"
	moved.request.Spec = o.request.Spec
	moved.machine.Status = clusterv1.MachineStatus{}
	assert.Equal(t, secondID, moved.step(t, callPower).power.GetRequestId())
	moved.reportPower(secondID, reboot, done)
	moved.step(t, recordAttempt)
	moved.now = moved.step(t, "").at
	moved.step(t, replace)
}

func TestAnUnfinishedRebootIsRepeatedWhenTheWorkerAsks(t *testing.T) {
	o := hungWorker()
	o.step(t, beginAttempt)
	answer := &powerAnswer{Power: &lathev1.PowerStatus{RequestId: firstID, State: inProgress}, RetryAfter: durationpb.New(7 * time.Second)}
	o.history[powerKey(firstID)] = backoff.Attempt[*powerAnswer]{Answer: answer, Ended: start}
	d := o.step(t, callPower)
	assert.Equal(t, start.Add(7*time.Second), d.at)
	assert.Nil(t, d.power.AfterRequestId)

	// The answer is enough, although the stream lags.
	answer.Power.State = done
	o.reportPower(firstID, reboot, inProgress)
	assert.Equal(t, infrav1.RemediationOutcomeDone, o.step(t, recordAttempt).attempt.Outcome)
}

func TestAWithdrawnAnnotationRebootsNothingUntilTheTimeout(t *testing.T) {
	o := hungWorker()
	o.machine.Annotations = map[string]string{clusterv1.RemediateMachineAnnotation: ""}
	set(&o.machine.Status.Conditions, clusterv1.MachineHealthCheckSucceededCondition, "False", clusterv1.MachineHealthCheckHasRemediateAnnotationReason)
	o.step(t, replace)

	o.machine.Annotations = nil
	deadline := o.step(t, "").at
	assert.Equal(t, start.Add(10*time.Minute), deadline)
	o.now = deadline.Add(-time.Second)
	assert.Equal(t, deadline, o.step(t, "").at)

	// A new condition puts the action off to the next reconcile, which must decide the same.
	o.now = deadline
	o.step(t, beginAttempt)
	o.request.Spec.Attempt = nil
	o.step(t, beginAttempt)
}

func TestWhatIsReplacedAtOnce(t *testing.T) {
	for why, change := range map[string]func(*observed){
		"no LatheMachine":        func(o *observed) { o.latheMachine = nil },
		"will not recover: gone": func(o *observed) { o.latheMachine.Status.Failure = &infrav1.Failure{Message: "gone"} },
		"will not recover":       func(o *observed) { o.site.Report.Machine.State = lathev1.MachineState_MACHINE_STATE_FAILED },
		"remediate-machine":      func(o *observed) { o.machine.Annotations = map[string]string{clusterv1.RemediateMachineAnnotation: ""} },
		"never started": func(o *observed) {
			o.site.Report.Machine.Bootstrap = &lathev1.BootstrapStatus{State: lathev1.BootstrapState_BOOTSTRAP_STATE_WAITING}
		},
		"was never started": func(o *observed) {
			o.latheMachine.Spec.ProviderID = ""
			set(&o.latheMachine.Status.Conditions, infrav1.ReadyCondition, "False", "CloneFailed")
		},
		"stopped through Power": func(o *observed) {
			o.switchOff()
			o.reportPower("theirs", stop, done)
		},
		"it is not switched on": func(o *observed) { o.reportPower("theirs", stop, inProgress) },
	} {
		t.Run(why, func(t *testing.T) {
			o := hungWorker()
			change(o)
			assert.Contains(t, o.step(t, replace).why, why)
		})
	}
}

func TestARefusalReplacesTheMachine(t *testing.T) {
	for reason, severity := range map[string]string{"POWER_REFUSED": "TROUBLE", "BACKEND_FORBIDDEN": "UNKNOWN", "MACHINE_NOT_FOUND": "UNKNOWN"} {
		o := hungWorker()
		o.request.Spec.Strategy.RetryLimit = 5
		o.step(t, beginAttempt)
		o.failPower(t, reason, severity)
		o.step(t, recordAttempt)
		clear(o.history)
		assert.Equal(t, "it cannot be rebooted: the platform says no", o.step(t, replace).why)
	}
}

func TestAMachineThatIsOffIsStarted(t *testing.T) {
	o := hungWorker()
	o.switchOff()
	o.reportPower("theirs", stop, lathev1.PowerState_POWER_STATE_EXPIRED)
	assert.Equal(t, lathev1.PowerAction_POWER_ACTION_START, o.runAttempt(t, done).GetAction())
}

func TestAnOldStopDoesNotKeepARunningMachineFromAReboot(t *testing.T) {
	o := hungWorker()
	o.reportPower("theirs", stop, done)
	assert.Equal(t, reboot, o.runAttempt(t, done).GetAction())
}

func TestSomeoneElsesRebootIsWaitedForAndUsesNoAttempt(t *testing.T) {
	o := hungWorker()
	o.reportPower("theirs", reboot, inProgress)
	o.step(t, recordAttempt)
	assert.Contains(t, o.step(t, "").ready.Message, "someone else's request theirs")
	o.reportPower("theirs", reboot, done)
	o.step(t, recordAttempt)
	o.now = o.step(t, "").at
	assert.Equal(t, start.Add(10*time.Minute), o.now)
	assert.Equal(t, firstID, o.runAttempt(t, done).GetRequestId())
}

func TestAnOutageUsesNoAttemptAndReplacesNothing(t *testing.T) {
	o := hungWorker()
	outlastOutage := func() {
		o.site.Live = false
		o.site.Outage = condition.WorkerUnreachable.Trouble("down").AsUnknown()
		o.now = o.now.Add(time.Hour)
		assert.Equal(t, metav1.ConditionUnknown, o.step(t, "").ready.Status)
		o.site.Live = true
		o.site.LiveSince = o.now
		o.step(t, "")
		o.now = o.step(t, "").at
		assert.Equal(t, o.site.LiveSince.Add(time.Minute), o.now, "the Node gets time to report")
	}
	outlastOutage()
	o.step(t, beginAttempt)

	o.failPower(t, "SITE_UNREACHABLE", "UNKNOWN")
	o.now = o.now.Add(time.Hour)
	d := o.step(t, callPower)
	assert.Equal(t, "SiteUnreachable", d.ready.Reason)
	assert.Equal(t, firstID, d.power.GetRequestId())

	o.reportPower(firstID, reboot, done)
	o.step(t, recordAttempt)
	outlastOutage()
	o.step(t, replace)
}

func TestAnExpiredAttemptIsRepeatedOnce(t *testing.T) {
	o := hungWorker()
	o.runAttempt(t, lathev1.PowerState_POWER_STATE_EXPIRED)
	assert.Equal(t, firstID+"-again", o.runAttempt(t, lathev1.PowerState_POWER_STATE_EXPIRED).GetRequestId())
	o.step(t, replace)
}

func TestAMachineOnADeadHostIsReplacedAfterOneTimeout(t *testing.T) {
	o := hungWorker()
	o.site.Report.Machine.Severity = lathev1.ReasonSeverity_REASON_SEVERITY_UNKNOWN
	o.site.Report.Machine.Reason = "HOST_UNREACHABLE"
	o.step(t, "")
	o.now = o.now.Add(time.Minute)
	o.now = o.step(t, "").at
	assert.Equal(t, start.Add(10*time.Minute), o.now)
	o.step(t, replace)
	// The action follows in the reconcile after the one that stores the condition.
	o.step(t, replace)
}

func TestWhatHoldsEverythingUp(t *testing.T) {
	paused := map[string]string{clusterv1.PausedAnnotation: ""}
	for name, change := range map[string]func(*observed){
		"a paused request":      func(o *observed) { o.request.Annotations = paused },
		"a paused Machine":      func(o *observed) { o.machine.Annotations = paused },
		"a paused LatheMachine": func(o *observed) { o.latheMachine.Annotations = paused },
		"a paused Cluster":      func(o *observed) { o.cluster.Spec.Paused = new(true) },
		"skip-remediation": func(o *observed) {
			o.machine.Annotations = map[string]string{clusterv1.MachineSkipRemediationAnnotation: ""}
		},
		"no owner":          func(o *observed) { o.machine = nil },
		"a deleted Machine": func(o *observed) { o.machine.DeletionTimestamp = new(metav1.NewTime(start)) },
		"no report":         func(o *observed) { o.site.Report.Machine = nil },
		"a namesake":        func(o *observed) { o.site.Report.Machine.ProviderId = "vsphere://2" },
		"an outage before the machine is built": func(o *observed) {
			o.latheMachine.Spec.ProviderID = ""
			set(&o.latheMachine.Status.Conditions, infrav1.ReadyCondition, "Unknown", "SiteUnreachable")
		},
		"an unreachable workload cluster": func(o *observed) {
			set(&o.machine.Status.Conditions, clusterv1.MachineNodeReadyCondition, "Unknown", clusterv1.MachineNodeConnectionDownReason)
		},
	} {
		t.Run(name, func(t *testing.T) {
			fresh, usedUp := hungWorker(), hungWorker()
			usedUp.runAttempt(t, done)
			for _, o := range []*observed{fresh, usedUp} {
				change(o)
				assert.Empty(t, decide(o).action)
			}
		})
	}
}

func TestANodeThatTurnsReadyAtTheDeadlineIsNotReplaced(t *testing.T) {
	o := hungWorker()
	o.runAttempt(t, done)
	set(&o.machine.Status.Conditions, clusterv1.MachineNodeReadyCondition, "True", "NodeReady")
	o.machine.Status.Conditions[1].LastTransitionTime = metav1.NewTime(o.now)
	o.now = o.step(t, "").at
	// The health check fails for some other cause.
	o.step(t, replace)
}

func TestTheRequestOfAHealthyMachineIsDeletedAfterAWhile(t *testing.T) {
	o := hungWorker()
	set(&o.machine.Status.Conditions, clusterv1.MachineHealthCheckSucceededCondition, "True", "HealthCheckSucceeded")
	d := o.step(t, deleteRequest)
	require.Equal(t, start.Add(recoveredGrace), d.at)
	assert.False(t, d.ready.IsSet(), "the condition is older than the request")
}
