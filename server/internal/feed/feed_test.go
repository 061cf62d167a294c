package feed

import (
	"log/slog"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

func newFeed() (*Feed, sink, *clockwork.FakeClock) {
	clock := clockwork.NewFakeClock()
	f := New(clock)
	watch := sink{feed: f, platformID: backend.PlatformID{Identity: "here"}, log: slog.New(slog.DiscardHandler)}
	watch.Snapshot(nil)
	return f, watch, clock
}

func machine(progress backend.Progress, message string) []backend.Machine {
	return []backend.Machine{{Marks: backend.Marks{Name: "a", Created: time.Unix(1, 0)}, Progress: progress, Message: message}}
}

func messageIn(f *Feed) string {
	if report, _ := f.Get("a"); report != nil {
		return report.Message
	}
	return "absent"
}

func TestALaggingWatchDoesNotUndoAStep(t *testing.T) {
	f, watch, clock := newFeed()
	f.Record(NewReport(machine(backend.Progress{Phase: backend.PhaseBuilt}, "built"), clock.Now()))
	clock.Advance(time.Second)
	watch.Update("a", machine(backend.Progress{}, "cloning"))
	assert.Equal(t, "built", messageIn(f))
	watch.Update("a", machine(backend.Progress{Phase: backend.PhaseBuilt}, "news"))
	assert.Equal(t, "news", messageIn(f))
}

func TestALateAnswerDoesNotBringAMachineBack(t *testing.T) {
	f, watch, clock := newFeed()
	began := clock.Now()
	watch.Update("a", machine(backend.Progress{}, "there"))
	clock.Advance(time.Second)
	watch.Update("a", nil)
	f.Record(NewReport(machine(backend.Progress{Phase: backend.PhaseBuilt}, "late"), began))
	assert.Equal(t, "absent", messageIn(f))
}

func TestAnOldReadDoesNotHideANewMachine(t *testing.T) {
	f, watch, clock := newFeed()
	began := clock.Now()
	clock.Advance(time.Second)
	watch.Update("a", machine(backend.Progress{}, "new"))
	f.RecordAbsent("a", began)
	assert.Equal(t, "new", messageIn(f))
}

func TestWhatTheWatchNeverSeesExpires(t *testing.T) {
	f, _, clock := newFeed()
	f.Record(NewReport(machine(backend.Progress{}, "only answered"), clock.Now()))
	clock.Advance(catchUpTime + time.Second)
	f.expire()
	assert.Empty(t, f.entries)
}

func TestASlowReaderGetsEachNameOnce(t *testing.T) {
	f, watch, _ := newFeed()
	reader := f.Follow("")
	defer reader.Close()
	for _, message := range []string{"1", "2", "3"} {
		watch.Update("a", machine(backend.Progress{}, message))
	}
	require.Equal(t, []string{"a"}, reader.Take())
	watch.Update("a", machine(backend.Progress{}, "3"))
	assert.Empty(t, reader.Take(), "the same report is no change")
}
