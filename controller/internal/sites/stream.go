package sites

import (
	"context"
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
	hub    *Hub
	target target.Target
	key    string
	stop   context.CancelFunc

	client *clients.Client
	// reports and subscriptions are by machine name.
	reports           map[string]Report
	subscriptions     map[string]map[*subscription]bool
	needsDataAtCreate bool

	// The stream is live while it has listed every machine (synced) of a site that is healthy.
	synced, healthy, live bool
	// liveSince is when the stream last turned live. It is zero if it never has.
	liveSince time.Time
	// cause says why the stream is not live. That becomes an outage when graceTimer fires.
	cause      condition.Condition
	graceTimer *time.Timer
	outage     bool
}

// run keeps the Watch open until ctx ends.
func (s *stream) run(ctx context.Context) {
	openStreams.Inc()
	defer openStreams.Dec()
	for ctx.Err() == nil {
		err := s.watch(ctx)
		s.hub.mu.Lock()
		s.synced = false
		clear(s.reports)
		s.markBroken(condition.FromError(err).AsUnknown())
		s.hub.mu.Unlock()

		select {
		case <-ctx.Done():
		case <-time.After(reopenDelay):
		}
	}
}

// watch returns only on a refusal. After any other break the client reconnects by itself, and meanwhile yields an event
// that calls the site unhealthy.
func (s *stream) watch(ctx context.Context) error {
	client, err := s.hub.pools.find(ctx, s.target)
	if err != nil {
		return err
	}
	s.setClient(client)
	request := &lathev1.WatchMachinesRequest{Ref: s.target.Selector(), InlineSite: s.target.Inline}
	for event, err := range client.Watch(ctx, request) {
		if err != nil {
			return err
		}
		s.handle(event)
	}
	return ctx.Err()
}

func (s *stream) setClient(client *clients.Client) {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	if s.client != client {
		s.client = client
		s.enqueueAll()
	}
}

// handle takes in one event, and reconciles the objects that it concerns.
func (s *stream) handle(event *lathev1.WatchMachinesResponse) {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	switch {
	case event.GetMachine() != nil:
		name := event.GetMachine().GetRef().GetName()
		if isRevert(s.reports[name].Machine, event.GetMachine()) {
			for sub := range s.subscriptions[name] {
				sub.revertedAt = time.Now()
			}
		}
		s.reports[name] = Report{Machine: event.GetMachine(), Handle: event.GetHandle(), Received: time.Now()}
		s.enqueueMachine(name)
	case event.GetRemoved() != nil:
		name := event.GetRemoved().GetName()
		delete(s.reports, name)
		for sub := range s.subscriptions[name] {
			sub.removedAt = time.Now()
		}
		s.enqueueMachine(name)
	case event.GetSynced() != nil:
		s.synced = true
	case event.GetHealth() != nil:
		s.healthy = event.GetHealth().GetState() == lathev1.HealthState_HEALTH_STATE_HEALTHY
		if !s.healthy {
			s.markBroken(condition.FromHealth(event.GetHealth()))
		}
	}
	if !s.live && s.synced && s.healthy {
		s.markLive()
	}
}

// isRevert reports whether an event shows the machine of the previous one at a lower stage. A stream's events are in
// order, so someone has reverted the machine, for example to a snapshot.
func isRevert(previous, next *lathev1.Machine) bool {
	isSameMachine := previous.GetCreatedAt().AsTime().Equal(next.GetCreatedAt().AsTime())
	return isSameMachine && next.GetStage() < previous.GetStage()
}

func (s *stream) markLive() {
	s.graceTimer.Stop()
	s.live = true
	s.liveSince = time.Now()
	s.outage = false
	s.cause = condition.Condition{}
	s.enqueueAll()
}

// markBroken notes why the stream is not live. Streams are cut all the time, as workers come and go, so only a break
// that outlasts the grace period is an outage.
func (s *stream) markBroken(cause condition.Condition) {
	if s.live {
		s.live = false
		s.graceTimer.Reset(s.hub.timing.Grace)
	}
	unreachable := cause.Reason == string(condition.WorkerUnreachable)
	// gRPC's words differ from one attempt to the next, and each change would be written to every object.
	onlyReworded := s.outage && unreachable && cause.Reason == s.cause.Reason
	if cause == s.cause || onlyReworded {
		return
	}
	s.cause = cause
	// A site that has never worked gets no grace once a worker has said what is wrong with it.
	if s.liveSince.IsZero() && !unreachable {
		s.outage = true
	}
	if s.outage {
		s.enqueueAll()
	}
}

func (s *stream) endGrace() {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	if !s.live {
		s.outage = true
		s.enqueueAll()
	}
}

// enqueueMachine does nothing while the machines are being listed, since markLive then reconciles every object.
func (s *stream) enqueueMachine(name string) {
	if !s.live {
		return
	}
	for sub := range s.subscriptions[name] {
		sub.enqueue()
	}
}

func (s *stream) enqueueAll() {
	for _, subscriptions := range s.subscriptions {
		for sub := range subscriptions {
			sub.enqueue()
		}
	}
}
