package oci

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

const (
	start  = lathev1.PowerAction_POWER_ACTION_START
	stop   = lathev1.PowerAction_POWER_ACTION_STOP
	reboot = lathev1.PowerAction_POWER_ACTION_REBOOT

	inProgress  = lathev1.PowerState_POWER_STATE_IN_PROGRESS
	done        = lathev1.PowerState_POWER_STATE_DONE
	forced      = lathev1.PowerState_POWER_STATE_FORCED
	unconfirmed = lathev1.PowerState_POWER_STATE_UNCONFIRMED

	pastGrace = 3 * time.Minute
)

// powerRequest is for the machine "a".
func powerRequest(action lathev1.PowerAction, id string) *lathev1.PowerMachineRequest {
	return &lathev1.PowerMachineRequest{Ref: workertest.Ref("a"), Action: action, RequestId: id}
}

func forcedRequest(action lathev1.PowerAction, id string) *lathev1.PowerMachineRequest {
	request := powerRequest(action, id)
	request.Force = true
	return request
}

func (l *lab) powerOnce(request *lathev1.PowerMachineRequest) (lathev1.PowerState, error) {
	answer, err := l.Machines.Power(l.t.Context(), request)
	return answer.GetPower().GetState(), err
}

// power repeats a request, whatever the errors, until it has ended.
func (l *lab) power(request *lathev1.PowerMachineRequest) (state lathev1.PowerState) {
	l.t.Helper()
	wait.For(l.t, "request "+request.GetRequestId(), func() string {
		var err error
		state, err = l.powerOnce(request)
		return wait.Unless(err == nil && state != inProgress, fmt.Sprint(state, err))
	})
	return state
}

// runA makes the machine "a", and returns its OCID.
func (l *lab) runA(more string) string {
	l.t.Helper()
	l.run("a", spec(more))
	return l.only("a").Text("id")
}

// hangIn begins a request that the guest ignores.
func (l *lab) hangIn(id string, request *lathev1.PowerMachineRequest) {
	l.t.Helper()
	l.sim.Hang(id)
	state, err := l.powerOnce(request)
	require.NoError(l.t, err)
	require.Equal(l.t, inProgress, state)
	require.Equal(l.t, "STOPPING", l.stateOf(id))
}

func (l *lab) stateOf(id string) string { return l.sim.Get(id).Text("lifecycleState") }

func TestPowerOnAMachineWithEveryTagInUse(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		id := l.runA("freeformTags: {a: a, b: b, c: c, d: d, e: e, f: f}, metadata: {ssh_authorized_keys: key}, extendedMetadata: {x: {y: z}}")
		l.sim.EditTags(id, func(tags map[string]string) { tags[progressTag], tags[checkTag] = "{}", "{}" })
		before := l.sim.Get(id)
		require.Len(t, before.At("freeformTags"), 10)

		for n, step := range []struct {
			action  lathev1.PowerAction
			force   bool
			outcome lathev1.PowerState
			state   string
			boots   int
		}{
			{start, false, done, "RUNNING", 1},
			{reboot, false, done, "RUNNING", 2},
			{reboot, true, forced, "RUNNING", 3},
			{stop, false, done, "STOPPED", 3},
			{stop, true, done, "STOPPED", 3},
			{start, false, done, "RUNNING", 4},
			{stop, true, forced, "STOPPED", 4},
			{reboot, true, done, "RUNNING", 5},
		} {
			request := powerRequest(step.action, fmt.Sprint("r", n))
			request.Force = step.force
			assert.Equal(t, step.outcome, l.power(request), n)
			assert.Equal(t, step.state, l.stateOf(id), n)
			assert.Equal(t, step.boots, l.sim.Boots(id), n)
		}
		after := l.sim.Get(id)
		delete(after.At("metadata"), powerKey)
		assert.Equal(t, before, after)
	})
}

func TestOneRebootFromManyWorkers(t *testing.T) {
	t.Parallel()
	for _, switches := range []sim.Unverified{{}, sim.OtherWay} {
		l := startCloud(t, sim.Options{WorkTime: 10 * time.Millisecond, Unverified: switches}).another()
		id := l.runA("")
		var callers sync.WaitGroup
		for _, worker := range []*lab{l, l.another(), l.another()} {
			callers.Go(func() { assert.Equal(t, done, worker.power(powerRequest(reboot, "once"))) })
		}
		callers.Wait()
		assert.Equal(t, 2, l.sim.Boots(id))
	}
}

func TestOneRebootWhateverIsLost(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		id := l.runA("")
		for n, operation := range []string{"UpdateInstance", "InstanceAction"} {
			lost := l.sim.LoseNextAnswer(operation)
			request := powerRequest(reboot, "lost-"+operation)
			_, err := l.powerOnce(request)
			require.Error(t, err)
			require.True(t, lost())
			assert.Equal(t, done, l.another().power(request))
			assert.Equal(t, n+2, l.sim.Boots(id))
		}
	})
}

func TestARebootWhoseTokenIsInvalidatedIsNotRisked(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	id := l.runA("")
	l.sim.RefuseNext("InstanceAction", http.StatusConflict, "InvalidatedRetryToken", "no")
	assert.Equal(t, unconfirmed, l.power(powerRequest(reboot, "r")))
	assert.Equal(t, 1, l.sim.Boots(id))
}

func TestALateActionOfASupersededRequestDoesNothing(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	id := l.runA("")
	reached, release := l.sim.StallNextCall("InstanceAction")
	var caller sync.WaitGroup
	caller.Go(func() {
		assert.Equal(t, lathev1.PowerState_POWER_STATE_SUPERSEDED, l.power(forcedRequest(stop, "late")))
	})
	wait.For(t, "the action", func() string { return wait.Unless(reached(), "none") })
	assert.Equal(t, done, l.another().power(powerRequest(start, "next")))
	release()
	caller.Wait()
	assert.Equal(t, "RUNNING", l.stateOf(id))
}

func TestAHungGuestIsForcedAtItsDeadline(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		id := l.runA("")
		for _, action := range []lathev1.PowerAction{reboot, stop} {
			request := powerRequest(action, action.String())
			l.hangIn(id, request)
			state, err := l.powerOnce(request)
			require.NoError(t, err)
			require.Equal(t, inProgress, state)

			// The worker that forces the guest is not the one that stores the outcome.
			forcing, finishing := l.another(), l.another()
			forcing.Clock.Skip(pastGrace)
			finishing.Clock.Skip(pastGrace)
			lost := l.sim.LoseNextAnswer("InstanceAction")
			_, err = forcing.powerOnce(request)
			require.Error(t, err)
			require.True(t, lost())
			assert.Equal(t, forced, finishing.power(request))
			assert.Equal(t, 2, l.sim.Boots(id))
		}
		assert.Equal(t, "STOPPED", l.stateOf(id))
	})
}

func TestARebootThatIsNoticedLateIsNotForced(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		id := l.runA("")
		l.sim.LoseNextAnswer("InstanceAction")
		_, err := l.powerOnce(powerRequest(reboot, "r"))
		require.Error(t, err)
		wait.For(t, "the reboot", func() string { return wait.Unless(l.sim.Boots(id) == 2, "none") })
		l.Clock.Skip(pastGrace)
		assert.Equal(t, done, l.power(powerRequest(reboot, "r")))
		assert.Equal(t, 2, l.sim.Boots(id))
	})
}

func TestANewRequestWaitsForAHungGuestUnlessItIsForced(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		id := l.runA("")
		l.hangIn(id, powerRequest(stop, "patient"))
		_, err := l.powerOnce(powerRequest(start, "early"))
		workertest.Refused(t, err, fault.BackendBusy)
		assert.Equal(t, "STOPPING", l.stateOf(id))
		assert.Equal(t, forced, l.power(forcedRequest(reboot, "reset")))
		assert.Equal(t, 2, l.sim.Boots(id))

		// The unfinished reboot starts the instance between the stop's action and its record.
		l.hangIn(id, powerRequest(reboot, "slow"))
		_, err = l.powerOnce(forcedRequest(stop, "cut"))
		if err != nil {
			l.power(powerRequest(reboot, "slow"))
		}
		assert.Equal(t, forced, l.power(forcedRequest(stop, "cut")))
		assert.Equal(t, "STOPPED", l.stateOf(id))
	})
}

func TestIfOCICannotForceAStoppingInstanceTheRequestStaysInProgress(t *testing.T) {
	l := newLab(t, sim.Unverified{NoForceWhileStopping: true})
	l.hangIn(l.runA(""), powerRequest(stop, "r"))
	l.Clock.Skip(pastGrace)
	state, err := l.powerOnce(powerRequest(stop, "r"))
	require.NoError(t, err)
	assert.Equal(t, inProgress, state)
}

func TestAStartThatLacksCapacityIsReportedAndTriedAgain(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		id := l.runA("")
		l.sim.SetFull(allFaultDomains...)
		assert.Equal(t, done, l.power(powerRequest(reboot, "keeps-its-host")))
		l.power(powerRequest(stop, "stop"))
		_, err := l.powerOnce(powerRequest(start, "start"))
		workertest.Refused(t, err, fault.NoCapacity)

		l.sim.SetFull()
		restore := l.sim.FailLate("InstanceAction", "no host")
		wait.For(t, "the start to fail late", func() string {
			_, err := l.powerOnce(powerRequest(start, "start"))
			return wait.Unless(strings.Contains(fmt.Sprint(err), "accepted the start and left the instance stopped"), err)
		})
		restore()
		assert.Equal(t, done, l.power(powerRequest(start, "start")))
		assert.Equal(t, 3, l.sim.Boots(id))
	})
}

func TestARebootingMachineKeepsItsProviderIDOnANewWorker(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	id := l.runA("")
	l.power(powerRequest(start, "r"))
	l.sim.Set(id, "lifecycleState", "STARTING")
	m, err := l.another().Get("a")
	require.NoError(t, err)
	assert.Equal(t, "oci://"+id, m.GetProviderId())
}

func TestAPreemptibleInstanceIsRefused(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	l.runA("preemptible: true")
	_, err := l.powerOnce(powerRequest(reboot, "r"))
	workertest.Refused(t, err, fault.PowerRefused)
	assert.ErrorContains(t, err, "preemptible")
	assert.Zero(t, l.sim.Calls()["UpdateInstance"])
}

func TestCloudConfigLeavesRoomForTheLargestPowerRecord(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	nearlyAll := userData + strings.Repeat("#", base64.StdEncoding.DecodedLen(maxMetadata-250))
	request := l.request("a", spec(""))
	request.Bootstrap = workertest.Text(nearlyAll)
	require.NoError(t, l.send(request))
	l.finish("a")
	assert.Equal(t, done, l.power(powerRequest(reboot, "r")))

	largest := powerRecord{StaleEtag: strings.Repeat("e", 64), PowerRequest: backend.PowerRequest{
		ID: strings.Repeat("i", 63), Action: backend.Reboot, Force: true, Deadline: time.Now().Unix(), Earlier: strings.Repeat("123456789012 ", 15),
	}}
	assert.Less(t, sizeAsJSON(map[string]string{powerKey: backend.Encode(largest.atItsLargest())}), roomForPower)

	// Other data cannot be compressed.
	l.DeleteUntilGone("a")
	request.Bootstrap.Format = string(backend.Opaque)
	require.NoError(t, l.send(request))
	l.finish("a")
	_, err := l.powerOnce(powerRequest(reboot, "r"))
	workertest.Refused(t, err, fault.PowerRefused)
	assert.ErrorContains(t, err, "over OCI's limit of 32000")
}
