package watchcache

import (
	"log/slog"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

const settleTime = time.Minute

func newCache() (*Cache, sink, *clockwork.FakeClock) {
	clock := clockwork.NewFakeClock()
	c := New(clock, settleTime)
	watch := sink{cache: c, platformID: backend.PlatformID{Identity: "here"}, log: slog.New(slog.DiscardHandler)}
	watch.Snapshot(nil)
	return c, watch, clock
}

func machine(progress backend.Progress, message string) []backend.Machine {
	return []backend.Machine{{Marks: backend.Marks{Name: "a", Created: time.Unix(1, 0)}, Progress: progress, Message: message}}
}

func messageIn(c *Cache) string {
	if report, _ := c.Get("a"); report != nil {
		return report.Message
	}
	return "absent"
}

func TestALaggingWatchDoesNotUndoAStep(t *testing.T) {
	c, watch, clock := newCache()
	c.Record(NewReport(machine(backend.Progress{Phase: backend.PhaseBuilt}, "built"), clock.Now()))
	clock.Advance(time.Second)
	watch.Update("a", machine(backend.Progress{}, "cloning"))
	assert.Equal(t, "built", messageIn(c))
	watch.Update("a", machine(backend.Progress{Phase: backend.PhaseBuilt}, "news"))
	assert.Equal(t, "news", messageIn(c))
}

func TestALateAnswerDoesNotBringAMachineBack(t *testing.T) {
	c, watch, clock := newCache()
	began := clock.Now()
	watch.Update("a", machine(backend.Progress{}, "there"))
	clock.Advance(time.Second)
	watch.Update("a", nil)
	c.Record(NewReport(machine(backend.Progress{Phase: backend.PhaseBuilt}, "late"), began))
	assert.Equal(t, "absent", messageIn(c))
}

func TestAnOldReadDoesNotHideANewMachine(t *testing.T) {
	c, watch, clock := newCache()
	began := clock.Now()
	clock.Advance(time.Second)
	watch.Update("a", machine(backend.Progress{}, "new"))
	c.RecordAbsent("a", began)
	assert.Equal(t, "new", messageIn(c))
}

func TestWhatTheWatchNeverSeesExpires(t *testing.T) {
	c, _, clock := newCache()
	c.Record(NewReport(machine(backend.Progress{}, "only answered"), clock.Now()))
	clock.Advance(catchUpTime + time.Second)
	c.expire()
	assert.Empty(t, c.entries)
}

func TestASnapshotDropsWhatWentWhileTheWatchWasCut(t *testing.T) {
	for when, test := range map[string]struct {
		readAfter time.Duration
		want      string
	}{
		"read long before the watch began": {readAfter: -settleTime - time.Second, want: "absent"},
		"too new for a list that lags":     {readAfter: -settleTime + time.Second, want: "only answered"},
		"read after the watch began":       {readAfter: time.Second, want: "only answered"},
	} {
		t.Run(when, func(t *testing.T) {
			c, watch, clock := newCache()
			watch.began = clock.Now()
			clock.Advance(2 * time.Second)
			c.Record(NewReport(machine(backend.Progress{}, "only answered"), watch.began.Add(test.readAfter)))
			watch.Snapshot(nil)
			assert.Equal(t, test.want, messageIn(c))
		})
	}
}

func TestASlowReaderGetsEachNameOnce(t *testing.T) {
	c, watch, _ := newCache()
	reader := c.Follow("")
	defer reader.Close()
	for _, message := range []string{"1", "2", "3"} {
		watch.Update("a", machine(backend.Progress{}, message))
	}
	require.Equal(t, []string{"a"}, reader.Take())
	watch.Update("a", machine(backend.Progress{}, "3"))
	assert.Empty(t, reader.Take(), "the same report is no change")
}
