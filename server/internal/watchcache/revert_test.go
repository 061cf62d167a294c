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
