package watchcache

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

func TestARevertReplacesAnAnswerOfAHigherStage(t *testing.T) {
	c, watch, clock := newCache()
	confirmed := machine(backend.Progress{Phase: backend.PhaseConfirmed}, "confirmed")
	c.Record(NewReport(confirmed, clock.Now()))
	watch.Update("a", confirmed)
	clock.Advance(time.Second)
	watch.Update("a", machine(backend.Progress{Phase: backend.PhaseBuilt}, "reverted"))
	assert.Equal(t, "reverted", messageIn(c))
}

func TestALateReportDoesNotTakeAPowerRequestBack(t *testing.T) {
	c, watch, clock := newCache()
	with := func(request backend.PowerRequest, message string) []backend.Machine {
		machines := machine(backend.Progress{Phase: backend.PhaseConfirmed}, message)
		machines[0].Power = request
		return machines
	}
	stopping := backend.PowerRequest{ID: "stop", Action: backend.Stop}
	stopped := backend.PowerRequest{ID: "stop", Action: backend.Stop, Outcome: backend.PowerDone}
	starting := backend.PowerRequest{ID: "start", Action: backend.Start, Earlier: stopped.History()}

	last := backend.PowerRequest{}
	for _, next := range []backend.PowerRequest{stopping, stopped, starting} {
		callBegan := clock.Now()
		clock.Advance(time.Second)
		watch.Update("a", with(last, "before the call's write"))
		shown, _ := c.Get("a")
		c.Record(NewReport(with(next, "answered"), callBegan))
		answered, _ := c.Get("a")
		assert.Equal(t, "answered", answered.Message)
		assert.True(t, answered.Observed.After(shown.Observed), "a caller can tell that it is the newer")

		clock.Advance(time.Second)
		watch.Update("a", with(last, "late"))
		assert.Equal(t, "answered", messageIn(c))
		assert.Equal(t, "answered", c.Freshest(NewReport(with(last, "a lagging read"), clock.Now())).Message)
		watch.Update("a", with(next, "caught up"))
		assert.Equal(t, "caught up", messageIn(c))
		last = next
	}
	watch.Update("a", with(backend.PowerRequest{}, "reverted"))
	assert.Equal(t, "reverted", messageIn(c))
}
