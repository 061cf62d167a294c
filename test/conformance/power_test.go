package conformance

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var powerCases = []testCase{
	{"power/stop_start_and_reboot", anySite, stopStartAndReboot},
	{"power/refusals", anySite, powerRefusals},
	{"power/one_id_one_reboot", simulator, oneIDOneReboot},
	{"power/a_hung_guest_is_forced_at_the_deadline", simulator, hungGuestIsForced},
	{"power/another_worker_finishes", simulator, anotherWorkerFinishesPower},
	{"power/a_new_request_supersedes", simulator, newRequestSupersedes},
}

// The API's power actions and states, under shorter names.
const (
	start  = lathev1.PowerAction_POWER_ACTION_START
	stop   = lathev1.PowerAction_POWER_ACTION_STOP
	reboot = lathev1.PowerAction_POWER_ACTION_REBOOT

	powerInProgress = lathev1.PowerState_POWER_STATE_IN_PROGRESS
	powerDone       = lathev1.PowerState_POWER_STATE_DONE
	powerForced     = lathev1.PowerState_POWER_STATE_FORCED
	powerSuperseded = lathev1.PowerState_POWER_STATE_SUPERSEDED
)

func powerRequest(ref *lathev1.Ref, action lathev1.PowerAction, id string) *lathev1.PowerMachineRequest {
	return &lathev1.PowerMachineRequest{Ref: ref, Action: action, RequestId: id}
}

// power repeats a request until it has ended, and returns how.
func (e *env) power(request *lathev1.PowerMachineRequest) lathev1.PowerState {
	e.Helper()
	var state lathev1.PowerState
	e.until("power request "+request.GetRequestId(), func() string {
		answer, err := e.api.Power(e.ctx, request)
		if err != nil {
			return e.waitable(err)
		}
		state = answer.GetPower().GetState()
		require.Equal(e, request.GetRequestId(), answer.GetPower().GetRequestId())
		require.Equal(e, state == powerInProgress, answer.GetRetryAfter() != nil, "Power must say when to call again: %v", answer)
		return wait.Unless(state != powerInProgress, answer)
	})
	return state
}

// beginPower makes the first call of a request that the guest will ignore.
func (e *env) beginPower(request *lathev1.PowerMachineRequest) *lathev1.Machine {
	e.Helper()
	answer, err := e.api.Power(e.ctx, request)
	require.NoError(e, err)
	require.Equal(e, powerInProgress, answer.GetPower().GetState())
	require.Equal(e, lathev1.Call_CALL_POWER, answer.GetMachine().GetNext().GetCall())
	return answer.GetMachine()
}

// awaitSecondBoot waits until a machine runs and has booted twice, and fails if it has booted more often.
func (e *env) awaitSecondBoot(ref *lathev1.Ref) {
	e.Helper()
	e.until("the second boot", func() string {
		boots := e.platform.Boots(ref.GetName())
		require.LessOrEqual(e, boots, 2)
		return wait.Unless(boots == 2, boots)
	})
	e.await(ref, running)
}

func stopStartAndReboot(e *env) {
	ref := e.ref("m")
	e.runToTheEnd(ref, true)
	before := e.await(ref, running).GetMachine()
	assert.Nil(e, before.GetPower())
	if before.GetEphemeralRootDisk() {
		_, err := e.api.Power(e.ctx, powerRequest(ref, stop, "stop"))
		e.refused(err, "POWER_REFUSED")
		return
	}

	assert.Equal(e, powerDone, e.power(powerRequest(ref, start, "needless-start")))
	assert.Equal(e, powerDone, e.power(powerRequest(ref, stop, "stop")))
	off := e.await(ref, stopped).GetMachine()
	assert.Equal(e, "STOPPED_ON_REQUEST", off.GetReason())
	assert.Equal(e, stop, off.GetPower().GetAction())
	assert.Nil(e, off.GetNext())
	assert.Equal(e, stopped, e.create(e.request(ref)).GetMachine().GetState(), "a repeated Create starts nothing")
	assert.Equal(e, powerDone, e.power(powerRequest(ref, stop, "needless-stop")))

	assert.Equal(e, powerDone, e.power(powerRequest(ref, start, "start")))
	e.await(ref, running)
	assert.Equal(e, powerSuperseded, e.power(powerRequest(ref, stop, "stop")), "a late repeat does nothing")
	forced := powerRequest(ref, reboot, "reset")
	forced.Force = true
	assert.Equal(e, powerForced, e.power(forced))

	after := e.await(ref, running).GetMachine()
	assert.Equal(e, before.GetProviderId(), after.GetProviderId())
	assert.True(e, after.GetBootstrap().GetConfirmed())
}

func powerRefusals(e *env) {
	ref := e.ref("m")
	_, err := e.api.Power(e.ctx, powerRequest(ref, reboot, "early"))
	e.refused(err, "MACHINE_NOT_FOUND")
	if e.can.GetHeldMachines() {
		e.create(changed(e.request(ref), func(r *lathev1.CreateMachineRequest) { r.Bootstrap = nil }))
		e.await(ref, held)
		_, err = e.api.Power(e.ctx, powerRequest(ref, start, "early"))
		e.refused(err, "POWER_REFUSED")
	}
	e.runToTheEnd(ref, false)

	minute := durationpb.New(time.Minute)
	for field, requests := range map[string][]*lathev1.PowerMachineRequest{
		"action":     {{RequestId: "x"}, {RequestId: "x", Action: 99}},
		"request_id": {{Action: stop}, {Action: stop, RequestId: "two words"}},
		"force":      {{Action: start, RequestId: "x", Force: true}},
		"leave_host": {{Action: stop, RequestId: "x", LeaveHost: true}},
		"grace_period": {
			{Action: start, RequestId: "x", GracePeriod: minute},
			{Action: stop, RequestId: "x", GracePeriod: minute, Force: true},
			{Action: stop, RequestId: "x", GracePeriod: durationpb.New(time.Hour)},
		},
	} {
		for _, request := range requests {
			request.Ref = ref
			_, err = e.api.Power(e.ctx, request)
			e.refused(err, "INVALID_REQUEST", field)
		}
	}
	if !e.can.GetLeaveHost() {
		_, err = e.api.Power(e.ctx, &lathev1.PowerMachineRequest{Ref: ref, Action: reboot, RequestId: "x", LeaveHost: true})
		e.refused(err, "INVALID_REQUEST", "leave_host")
	}

	first := powerRequest(ref, start, "first")
	first.AfterRequestId = new("")
	assert.Equal(e, powerDone, e.power(first))
	assert.Equal(e, powerDone, e.power(first), "a repeat is not held to its condition")
	_, err = e.api.Power(e.ctx, powerRequest(ref, reboot, "first"))
	e.refused(err, "INVALID_REQUEST", "request_id")
	_, err = e.api.Power(e.ctx, changed(first, func(r *lathev1.PowerMachineRequest) { r.RequestId = "second" }))
	e.refused(err, "POWER_CONFLICT")
	assert.Equal(e, "first", e.await(ref, running).GetMachine().GetPower().GetRequestId())
}

func oneIDOneReboot(e *env) {
	ref := e.ref("m")
	e.runToTheEnd(ref, true)
	request := powerRequest(ref, reboot, "once")

	var callers sync.WaitGroup
	for _, w := range []*worker{e.api, e.startWorker(), e.startWorker()} {
		callers.Go(func() {
			ctx, cancel := context.WithTimeout(e.ctx, e.timeout)
			defer cancel()
			for ended := false; !ended && assert.NoError(e, ctx.Err()); {
				answer, err := w.Power(ctx, request)
				ended = err == nil && answer.GetPower().GetState() != powerInProgress
			}
		})
	}
	callers.Wait()
	assert.Equal(e, powerDone, e.power(request))
	e.awaitSecondBoot(ref)

	// The id is remembered as long as the API promises.
	for i := range 15 {
		e.power(powerRequest(ref, start, fmt.Sprint("later-", i)))
	}
	e.replaceWorker()
	assert.Equal(e, powerSuperseded, e.power(request))
	e.awaitSecondBoot(ref)
}

func hungGuestIsForced(e *env) {
	for _, action := range []lathev1.PowerAction{stop, reboot} {
		ref := e.ref(fmt.Sprint("m", int32(action)))
		e.runToTheEnd(ref, true)
		e.platform.Hang(ref.GetName())
		request := powerRequest(ref, action, "patient")
		request.GracePeriod = durationpb.New(time.Second)
		forceAt := e.beginPower(request).GetPower().GetForceAt().AsTime()

		// The worker goes on by itself.
		e.until("the guest to be forced", func() string {
			answer, err := e.get(ref, "")
			require.NoError(e, err)
			return wait.Unless(answer.GetMachine().GetPower().GetState() == powerForced, answer.GetMachine())
		})
		assert.False(e, time.Now().Before(forceAt))
		if action == stop {
			e.await(ref, stopped)
		} else {
			e.awaitSecondBoot(ref)
		}
	}
}

func anotherWorkerFinishesPower(e *env) {
	ref := e.ref("m")
	e.runToTheEnd(ref, true)
	e.platform.Hang(ref.GetName())
	request := powerRequest(ref, reboot, "orphan")
	request.GracePeriod = durationpb.New(2 * time.Second)
	assert.Equal(e, "REBOOTING", e.beginPower(request).GetReason())
	e.replaceWorker()

	// A caller that knows only the report can finish the request.
	answer, err := e.get(ref, "")
	require.NoError(e, err)
	last := answer.GetMachine().GetPower()
	assert.Equal(e, powerForced, e.power(powerRequest(ref, last.GetAction(), last.GetRequestId())))
	e.awaitSecondBoot(ref)
}

func newRequestSupersedes(e *env) {
	ref := e.ref("m")
	e.runToTheEnd(ref, true)
	e.platform.Hang(ref.GetName())
	patient := powerRequest(ref, stop, "patient")
	e.beginPower(patient)

	impatient := powerRequest(ref, stop, "impatient")
	impatient.Force = true
	assert.Equal(e, powerForced, e.power(impatient))
	assert.Equal(e, powerDone, e.power(powerRequest(ref, reboot, "from-off")))
	assert.Equal(e, powerSuperseded, e.power(patient))
	e.awaitSecondBoot(ref)
}
