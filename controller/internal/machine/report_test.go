package machine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func TestAnAnswerFromBeforeARevertDoesNotCount(t *testing.T) {
	stage := func(number int32) func(*lathev1.Machine) {
		return func(m *lathev1.Machine) {
			m.CreatedAt = timestamppb.New(now.Add(-time.Hour))
			m.Stage = number
		}
	}
	o := observeWith(built, answered(confirmJoin, vm(stateRunning, "RUNNING", stage(40))), later(time.Second),
		event(vm(stateStopped, "POWERED_OFF", stage(30))))
	assert.Equal(t, stateRunning, latestReport(o).Machine.GetState(), "the stream may only be lagging")

	o.site.RevertedAt = o.now
	assert.Equal(t, stateStopped, latestReport(o).Machine.GetState())
}

func TestDeleteNeverSendsTheHandleOfAnEarlierVM(t *testing.T) {
	stillThere := func(o *observed) {
		o.attempts[deleteVM] = backoff.Attempt[answer]{Answer: answer{handle: "from Delete"}, Started: o.now}
	}
	createdAgain := func(o *observed) { o.attempts[createVM] = backoff.Attempt[answer]{Started: o.now} }
	assert.Equal(t, "from Delete", handleForDelete(observeWith(up, createdAgain, later(time.Second), stillThere)))
	assert.Equal(t, "handle", handleForDelete(observeWith(up, stillThere, later(time.Second), createdAgain)))
}

func TestCopiesThatAreLeftAreNamedInAnEvent(t *testing.T) {
	d := decide(observeWith(up, deleted, attempted(deleteVM, answer{gone: true, copies: []string{"vm-7"}}, nil)))
	assert.Equal(t, string(condition.CopiesLeft), d.event.Reason)
	assert.Contains(t, d.event.Message, "vm-7")
}
