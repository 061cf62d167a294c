package sites

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// Snapshot is what a stream knew of its site when a reconcile looked.
type Snapshot struct {
	target.Target
	// Key is a fingerprint of the target, with its credentials.
	Key string
	// Client is nil until the site's pool is known.
	Client *clients.Client
	// Live is true while the stream is current and the site is healthy.
	Live bool
	// Outage says why the site is not live. It is unset during the grace period.
	Outage condition.Condition
	// LiveSince is when the stream last turned live. A call that failed before that is worth repeating at once.
	LiveSince time.Time
	// NeedsDataAtCreate is true of a backend that is known to build nothing without bootstrap data.
	NeedsDataAtCreate bool

	// Report is the stream's latest on the object's machine, if it has one.
	Report Report
	// RemovedAt is when the stream last said that the machine went. Only the answer to a call can confirm that.
	RemovedAt time.Time
	// RevertedAt is when the stream last showed the machine going back to an earlier stage.
	RevertedAt time.Time
}

// Report is a worker's report on a machine.
type Report struct {
	Machine  *lathev1.Machine
	Handle   string
	Received time.Time
}

// Source is one controller's use of the hub. Add it to the controller with WatchesRawSource.
type Source struct {
	*Limiter
	hub           *Hub
	subscriptions map[types.NamespacedName]*subscription
}

// subscription routes a stream's events to one object.
type subscription struct {
	stream *stream
	// machine is the name at the site. It is empty for an object that follows only the site's health.
	machine    string
	removedAt  time.Time
	revertedAt time.Time
	enqueue    func()
}

// NewSource returns a source for one controller.
func (h *Hub) NewSource() *Source {
	return &Source{Limiter: &Limiter{}, hub: h, subscriptions: map[types.NamespacedName]*subscription{}}
}

// Subscribe returns what is known of a site, and of one machine there unless the name is empty. Until Unsubscribe,
// or a Subscribe to something else, news of either reconciles the object.
func (s *Source) Subscribe(object types.NamespacedName, t target.Target, machine string) Snapshot {
	key := target.Fingerprint(t.Selector(), t.Inline)
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	sub := s.subscriptions[object]
	if sub == nil || sub.stream.key != key || sub.machine != machine {
		previous := sub
		sub = &subscription{machine: machine, enqueue: func() { s.enqueue(object) }}
		s.subscriptions[object] = sub
		// Joining first keeps the stream open if only the machine's name has changed.
		s.hub.join(t, key, sub)
		if previous != nil {
			s.hub.leave(previous)
		}
	}
	stream := sub.stream
	site := Snapshot{
		Target:            t,
		Key:               key,
		Client:            stream.client,
		Live:              stream.live,
		LiveSince:         stream.liveSince,
		NeedsDataAtCreate: stream.needsDataAtCreate,
		Report:            stream.reports[machine],
		RemovedAt:         sub.removedAt,
		RevertedAt:        sub.revertedAt,
	}
	if stream.outage {
		site.Outage = stream.cause
	}
	return site
}

// Unsubscribe ends an object's subscription, if it has one.
func (s *Source) Unsubscribe(object types.NamespacedName) {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	if sub := s.subscriptions[object]; sub != nil {
		s.hub.leave(sub)
		delete(s.subscriptions, object)
	}
}

// NoteNeedsDataAtCreate records that an object's site refused to build without bootstrap data, which spares the
// other machines there the same refusal.
func (s *Source) NoteNeedsDataAtCreate(object types.NamespacedName) {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	if sub := s.subscriptions[object]; sub != nil {
		sub.stream.needsDataAtCreate = true
	}
}
