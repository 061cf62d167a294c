package machines

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/watchcache"
)

// obedientMachine finishes at once each power request that has no outcome yet.
type obedientMachine struct {
	backend.Found
	machine backend.Machine
}

func (o obedientMachine) Report() backend.Machine { return o.machine }

func (o obedientMachine) Power(_ context.Context, request backend.PowerRequest) (backend.Machine, error) {
	if request.InProgress() {
		request.Outcome = backend.PowerDone
	}
	o.machine.Power = request
	return o.machine, nil
}

func TestAnAbandonedRequestIsNotCarriedOutLongAfterwards(t *testing.T) {
	c := siteWithQuota(t, 0, 0)("", "m")
	for _, test := range []struct {
		action backend.PowerAction
		status backend.Status
		age    time.Duration
		want   backend.PowerOutcome
	}{
		{backend.Stop, backend.StatusOn, 59 * time.Minute, backend.PowerDone},
		{backend.Stop, backend.StatusOn, 61 * time.Minute, backend.PowerExpired},
		{backend.Stop, backend.StatusOff, 61 * time.Minute, backend.PowerDone},
		{backend.Start, backend.StatusOn, 61 * time.Minute, backend.PowerDone},
		{backend.Start, backend.StatusOff, 61 * time.Minute, backend.PowerExpired},
		{backend.Reboot, backend.StatusOn, 61 * time.Minute, backend.PowerExpired},
	} {
		request := backend.PowerRequest{ID: "old", Action: test.action, Deadline: c.now().Add(-test.age).Unix()}
		found := obedientMachine{machine: backend.Machine{Marks: backend.Marks{Name: "m"}, Status: test.status, Power: request}}
		report, err := c.continuePower(t.Context(), newObservation([]backend.Found{found}, nil, c.now()))
		require.NoError(t, err)
		assert.Equal(t, test.want, report.Power.Outcome, "%+v", test)
	}
}

func TestAStoredRequestStaysWithinItsLimit(t *testing.T) {
	var last backend.PowerRequest
	for i := range 40 {
		id := fmt.Sprintf("%063d", i)
		last = newPowerRequest(&lathev1.PowerMachineRequest{
			RequestId: id, Action: lathev1.PowerAction_POWER_ACTION_REBOOT, Force: true, LeaveHost: true,
		}, last, time.Now())
	}
	last.Outcome = backend.PowerUnconfirmed
	assert.Len(t, strings.Fields(last.Earlier), 15)
	assert.LessOrEqual(t, len(backend.Encode(last)), 400)
}

func TestNothingSwitchesAnEphemeralRootDiskOff(t *testing.T) {
	machine := backend.Machine{
		Progress: backend.Progress{Phase: backend.PhaseConfirmed}, Status: backend.StatusOn, EphemeralRootDisk: "it is a containerDisk",
	}
	for _, request := range []backend.PowerRequest{{Action: backend.Stop}, {Action: backend.Reboot, LeaveHost: true}} {
		err := checkMayPower(machine, request)
		assert.True(t, fault.Is(err, fault.PowerRefused))
		assert.ErrorContains(t, err, "it is a containerDisk")
	}
	assert.NoError(t, checkMayPower(machine, backend.PowerRequest{Action: backend.Reboot}))
}

func TestAPowerRequestHidesNoTrouble(t *testing.T) {
	machine := backend.Machine{
		Progress: backend.Progress{Phase: backend.PhaseConfirmed}, Status: backend.StatusOff,
		Power: backend.PowerRequest{ID: "r", Action: backend.Reboot},
	}
	assert.Equal(t, backend.ReasonRebooting, stateOf(machine).reason)
	machine.SetStatus(backend.StatusPending, backend.ReasonUnschedulable, "no node has room")
	assert.Equal(t, backend.ReasonUnschedulable, stateOf(machine).reason)
}

func TestAFollowUpOutlastsAReportFromBeforeItsRequest(t *testing.T) {
	asked := time.Now()
	after := func(last backend.PowerRequest, id string) backend.PowerRequest {
		return newPowerRequest(&lathev1.PowerMachineRequest{RequestId: id, Action: lathev1.PowerAction_POWER_ACTION_STOP}, last, asked)
	}
	isDone := func(last backend.PowerRequest, seenAfter time.Duration) bool {
		return job{powerID: "own", asked: asked}.done(watchcache.NewReport([]backend.Machine{{Power: last}}, asked.Add(seenAfter)))
	}
	earlier := after(backend.PowerRequest{}, "earlier")
	own := after(earlier, "own")

	assert.False(t, isDone(backend.PowerRequest{}, time.Second))
	assert.False(t, isDone(earlier, time.Second))
	assert.False(t, isDone(own, time.Hour))
	assert.True(t, isDone(after(own, "later"), time.Second))
	assert.True(t, isDone(earlier, time.Hour), "someone has reverted the machine")
}
