package oci

import (
	"context"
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
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// console reads the console of the machine "a".
func (l *lab) console(ctx context.Context, limit int32) (*lathev1.ConsoleMachineResponse, error) {
	return l.Machines.Console(ctx, &lathev1.ConsoleMachineRequest{Ref: workertest.Ref("a"), LimitBytes: limit})
}

// abandonCapture leaves a capture, as a worker does that is killed before it can delete it.
func (l *lab) abandonCapture() {
	l.t.Helper()
	l.sim.RefuseNext("DeleteConsoleHistory", http.StatusInternalServerError, "InternalError", "no")
	before := l.sim.Captures()
	_, err := l.console(l.t.Context(), 0)
	require.NoError(l.t, err)
	require.Equal(l.t, before+1, l.sim.Captures())
}

func TestConsoleReturnsTheEndOfTheLog(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	id := l.runA("")
	answer, err := l.console(t.Context(), 0)
	require.NoError(t, err)
	assert.Contains(t, answer.GetLog(), "a login:")
	assert.False(t, answer.GetTruncated())

	l.sim.Print(id, strings.Repeat("x", 2<<20)+"the end")
	for _, limit := range []int32{7, 1 << 20} {
		answer, err = l.console(t.Context(), limit)
		require.NoError(t, err)
		assert.Equal(t, int(limit), len(answer.GetLog()))
		assert.True(t, strings.HasSuffix(answer.GetLog(), "the end"))
		assert.True(t, answer.GetTruncated())
	}
	assert.Zero(t, l.sim.Captures())
}

func TestAFailedConsoleLeavesNoCapture(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	l.runA("")
	l.sim.FailNextLate("CaptureConsoleHistory", "no")
	_, err := l.console(t.Context(), 0)
	workertest.Refused(t, err, fault.ConsoleUnavailable)

	l.sim.LoseNextAnswer("CaptureConsoleHistory")
	_, err = l.console(t.Context(), 0)
	workertest.Refused(t, err, fault.SiteUnreachable)

	l.sim.RefuseNext("DeleteConsoleHistory", http.StatusConflict, "IncorrectState", "not yet")
	_, err = l.console(t.Context(), 0)
	require.NoError(t, err)
	assert.Zero(t, l.sim.Captures())
}

func TestACancelledConsoleLeavesNoCapture(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	l.runA("")
	for n, operation := range []string{"CaptureConsoleHistory", "GetConsoleHistoryContent"} {
		reached, release := l.sim.StallNextCall(operation)
		ctx, cancel := context.WithCancel(t.Context())
		var caller sync.WaitGroup
		caller.Go(func() {
			_, err := l.console(ctx, 0)
			assert.Error(t, err)
		})
		wait.For(t, operation, func() string { return wait.Unless(reached(), "no call") })
		cancel()
		caller.Wait()
		release()
		wait.For(t, "the deletion", func() string { return wait.Unless(l.sim.Calls()["DeleteConsoleHistory"] == n+1, l.sim.Calls()) })
		assert.Zero(t, l.sim.Captures())
	}
}

func TestOnlyLathesAbandonedCapturesAreRemoved(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	theirs := l.sim.Capture(l.runA(""), "lathe-console-of-my-own")
	l.abandonCapture()
	for _, capture := range l.sim.Live("consoleHistories", "") {
		l.sim.Set(capture.Text("id"), "timeCreated", time.Now().Add(-abandonedAge-time.Minute).UTC().Format(time.RFC3339))
	}

	// The slow call's capture is there during the whole of the other call.
	reached, release := l.sim.StallNextCall("GetConsoleHistoryContent")
	var slow sync.WaitGroup
	slow.Go(func() {
		answer, err := l.console(t.Context(), 0)
		assert.NoError(t, err)
		assert.NotEmpty(t, answer.GetLog())
	})
	wait.For(t, "the slow call", func() string { return wait.Unless(reached(), "no call") })
	_, err := l.another().console(t.Context(), 0)
	require.NoError(t, err)
	release()
	slow.Wait()
	assert.Equal(t, 1, l.sim.Captures())

	l.abandonCapture()
	l.kill("a")
	l.sim.Purge()
	l.another().DeleteUntilGone("a")
	assert.Equal(t, 1, l.sim.Captures())
	assert.NotNil(t, l.sim.Get(theirs))
}

func TestConsoleBeforeTheLaunchHasEnded(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	l.sim.HoldLaunches()
	require.NoError(t, l.create("a", spec("")))
	_, err := l.console(t.Context(), 0)
	workertest.Refused(t, err, fault.ConsoleUnavailable)
}

func TestConsoleWhereATagIsRequired(t *testing.T) {
	t.Parallel()
	l := startCloud(t, sim.Options{RequiredTag: "ops.team"}).another()
	l.runA("definedTags: {ops.team: a}")
	_, err := l.console(t.Context(), 0)
	assert.NoError(t, err)
}

func TestASiteWithoutTheRightToConsolesStillDeletes(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	l.runA("")
	l.sim.Deny("ListConsoleHistories")
	_, err := l.console(t.Context(), 0)
	workertest.Refused(t, err, fault.BackendForbidden)
	assert.ErrorContains(t, err, "manage console-histories")
	l.DeleteUntilGone("a")
}
