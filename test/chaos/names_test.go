package chaos

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func (m *machine) reuseName() {
	later := m.machine(m.name, m.platform.spec)
	if !m.live() || !later.bringUp() {
		return
	}
	protected := m.protect(later.vm, "the later "+m.name)
	for _, handle := range m.handles {
		m.expectGone(handle)
	}
	if m.release(protected) {
		m.vm = later.vm
		m.unanswered = later.notAfter
		m.delete()
	}
}

// racingFolders has a vSphere folder for each worker.
var racingFolders = []string{"east", "north", "west"}

func (s story) raceInFolders() {
	var (
		callers         sync.WaitGroup
		mu              sync.Mutex
		racers, winners []*machine
	)
	for i, folder := range racingFolders {
		m := s.machine(s.name, s.platform.spec)
		racers = append(racers, m)
		m.order.Spec.GetVsphere().Folder = folder
		callers.Go(func() {
			if m.race(s.direct[i]) {
				mu.Lock()
				defer mu.Unlock()
				winners = append(winners, m)
			}
		})
	}
	callers.Wait()
	if s.ctx.Err() != nil {
		return
	}
	if len(winners) != 1 {
		s.violate("duplicate", "%d callers were told that their %s runs", len(winners), s.name)
		return
	}
	winner := winners[0]
	// A loser's Create that went unanswered may still build, too.
	for _, racer := range racers {
		if racer.unanswered.AsTime().After(winner.unanswered.AsTime()) {
			winner.unanswered = racer.unanswered
		}
	}
	settled := winner.unanswered.AsTime().Add(settleTime)
	// A loser's worker may have been killed before it removed its VM, so the winner keeps calling.
	s.until("removing the VMs that lost "+s.name, func(ctx context.Context) string {
		mayStillBuild := time.Now().Before(settled)
		_, callErr := winner.bootstrapCall(winner.handle).send(ctx)
		found, err := s.platform.find(ctx, s.name)
		return cmp.Or(s.failed(callErr), wait.Unless(err == nil && len(found) <= 1 && !mayStillBuild, len(found)))
	})
	if s.guestsBooted(s.name) > 1 {
		s.violate("duplicate", "more than one %s has booted", s.name)
	}
	if winner.confirm() && winner.findVM() {
		winner.delete()
	}
}

// race repeats Create until the machine runs, or the caller is told that another's request has won.
func (m *machine) race(worker *clients.Client) (won bool) {
	m.until("racing for "+m.name, func(ctx context.Context) string {
		answer, err := m.sendCreate(ctx, worker)
		if refusalOf(err) == specMismatch {
			return ""
		}
		won = answer.GetMachine().GetState() == lathev1.MachineState_MACHINE_STATE_RUNNING
		return cmp.Or(m.note(answer.GetMachine(), answer.GetHandle(), err), wait.Unless(won, answer))
	})
	return won
}
