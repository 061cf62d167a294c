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

func TestAnAnswerThatOutranksALaterStateIsAskedForAgain(t *testing.T) {
	// One worker began to read early and read late, so it saw the address. Another began later, and saw none.
	withAddress := vm(stateRunning, "RUNNING", older, bootstrapAt("SUCCEEDED", "DELIVERED"))
	withoutAddress := vm(stateProvisioning, "WAITING_FOR_ADDRESS")
	o := observeWith(built, event(withAddress), answered(createVM, withoutAddress))
	assert.Equal(t, stateProvisioning, decide(o).vm.GetState())
	assert.Equal(t, dueAction{action: getVM, at: now.Add(maxStreamLag)}, decide(o).next)

	o.attempts[getVM] = backoff.Attempt[answer]{Answer: answer{vm: withAddress}, Started: now, Ended: now.Add(time.Second)}
	assert.Equal(t, stateRunning, decide(o).vm.GetState())
	assert.NotEqual(t, getVM, decide(o).next.action)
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
