package workers

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// reopenDelay follows a refusal, such as that of a site which the workers do not have yet.
const reopenDelay = 3 * time.Second

// stream is one Watch, shared by all objects of a namespace that use its site and scope.
type stream struct {
	target target.Target
	key    string
	grace  time.Duration
	stop   context.CancelFunc
	// cannotHold is learnt from the first machine that the backend would not build without data.
	cannotHold atomic.Bool

	mu       sync.Mutex
	client   *clients.Client
	machines map[string]*lathev1.WatchMachinesResponse
	// readers are by machine name, which is empty for those that follow only the site's health.
	readers               map[string]map[*Session]struct{}
	synced, healthy, live bool
	// recoveries counts how often the stream has turned live.
	recoveries int
	// cause says why it is not live. That counts as an outage once the timer has run.
	cause  condition.Condition
	timer  *time.Timer
	outage bool
}

func (s *stream) run(ctx context.Context, pools Pools) {
	streams.Inc()
	defer streams.Dec()
	for ctx.Err() == nil {
		client, err := pools.find(ctx, s.target)
		if err == nil {
			err = s.follow(ctx, client)
		}
		s.locked(func() {
			s.synced = false
			clear(s.machines)
			s.lose(condition.FromError(err).AsUnknown())
		})
		select {
		case <-ctx.Done():
		case <-time.After(reopenDelay):
		}
	}
}

func (s *stream) locked(work func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	work()
}

func (s *stream) follow(ctx context.Context, client *clients.Client) error {
	s.locked(func() {
		if s.client != client {
			s.client = client
			s.wakeAll()
		}
	})
	for event, err := range client.Watch(ctx, &lathev1.WatchMachinesRequest{Ref: s.target.Selector(), InlineSite: s.target.Inline}) {
		if err != nil {
			return err
		}
		s.locked(func() { s.apply(event) })
	}
	return ctx.Err()
}

func (s *stream) apply(event *lathev1.WatchMachinesResponse) {
	name, urgency := "", Usual
	switch {
	case event.GetMachine() != nil:
		name = event.GetMachine().GetRef().GetName()
		urgency = urgencyOf(s.machines[name].GetMachine(), event.GetMachine())
		s.machines[name] = event
	case event.GetRemoved() != nil:
		name, urgency = event.GetRemoved().GetName(), Turn
		delete(s.machines, name)
		for reader := range s.readers[name] {
			reader.removedAt = time.Now()
		}
	case event.GetSynced() != nil:
		s.synced = true
	case event.GetHealth() != nil:
		health := event.GetHealth()
		if s.healthy = health.GetState() == lathev1.HealthState_HEALTH_STATE_HEALTHY; !s.healthy {
			s.lose(condition.FromHealth(health))
		}
	}
	switch {
	case !s.live && s.synced && s.healthy:
		s.timer.Stop()
		s.live, s.outage, s.cause = true, false, condition.Condition{}
		s.recoveries++
		s.wakeAll()
	case s.live && name != "":
		for reader := range s.readers[name] {
			reader.wake(urgency)
		}
	}
}

func urgencyOf(before, now *lathev1.Machine) Urgency {
	switch now.GetState() {
	case before.GetState(), lathev1.MachineState_MACHINE_STATE_PROVISIONING, lathev1.MachineState_MACHINE_STATE_HELD, lathev1.MachineState_MACHINE_STATE_DELETING:
		if now.GetProviderId() != before.GetProviderId() {
			return Built
		}
		return Usual
	default:
		return Turn
	}
}

// lose notes why reports are not current. Streams are cut all the time, as workers come and go, so only a loss that
// outlasts the grace is an outage. A site that has never worked gets no grace once a worker has said why.
func (s *stream) lose(cause condition.Condition) {
	if s.live {
		s.live = false
		s.timer.Reset(s.grace)
	}
	unreachable := cause.Reason == string(condition.WorkerUnreachable)
	// gRPC's words differ from one attempt to the next, and each change would be written to every object.
	if cause == s.cause || s.outage && unreachable && cause.Reason == s.cause.Reason {
		return
	}
	s.cause = cause
	if s.outage = s.outage || s.recoveries == 0 && !unreachable; s.outage {
		s.wakeAll()
	}
}

func (s *stream) endGrace() {
	s.locked(func() {
		if !s.live {
			s.outage = true
			s.wakeAll()
		}
	})
}

func (s *stream) wakeAll() {
	for _, readers := range s.readers {
		for reader := range readers {
			reader.wake(Usual)
		}
	}
}
