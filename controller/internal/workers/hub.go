package workers

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var (
	streams = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
		Name: "lathe_old_streams", Help: "Watch streams that the controller keeps open.",
	})
	calls = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "lathe_old_calls_total", Help: "Calls to workers, by request and by the reason of their error, or OK.",
	}, []string{"request", "reason"})
)

// Timing has the times that an installation can tune.
type Timing struct {
	// Grace is how long a stream may be broken before its objects turn Unknown.
	Grace time.Duration
	// CallTimeout bounds a call, and so how long an unanswered Create holds a deletion up.
	CallTimeout time.Duration
}

// Hub has the streams.
type Hub struct {
	ctx    context.Context
	pools  Pools
	timing Timing

	mu      sync.Mutex
	streams map[string]*stream
}

// NewHub returns a hub whose streams and calls end with ctx.
func NewHub(ctx context.Context, pools Pools, timing Timing) *Hub {
	return &Hub{ctx: ctx, pools: pools, timing: timing, streams: map[string]*stream{}}
}

// View is what a stream knows at one moment.
type View struct {
	target.Target
	// Client is nil until the site's pool is known.
	Client *clients.Client
	// Live is true while reports are current. Otherwise Outage says why not, unless it is too early to tell.
	Live   bool
	Outage condition.Condition
	// Event is the latest on the session's machine, and RemovedAt when the stream last lost sight of that.
	Event     *lathev1.WatchMachinesResponse
	RemovedAt time.Time
	// CannotHold is true of a backend that builds nothing without bootstrap data.
	CannotHold bool
}

// Attach has the session woken by news of the target, and of one machine there unless the name is empty.
func (s *Session) Attach(t target.Target, name string) View {
	key := target.Fingerprint(t.Selector(), t.Inline)
	if s.stream == nil || s.stream.key != key || s.name != name {
		s.Detach()
		s.hub.join(s, t, key, name)
	}
	view, shared := View{Target: t, CannotHold: s.stream.cannotHold.Load()}, s.stream
	shared.locked(func() {
		view.Client, view.Live, view.Event, view.RemovedAt = shared.client, shared.live, shared.machines[name], s.removedAt
		if shared.outage {
			view.Outage = shared.cause
		}
		// What failed during an outage, or at another site, is worth trying at once.
		if s.recoveries != shared.recoveries {
			s.recoveries = shared.recoveries
			s.Forgive()
		}
	})
	return view
}

// Event is the latest on the session's machine, if its stream is live.
func (s *Session) Event() (event *lathev1.WatchMachinesResponse) {
	if shared := s.stream; shared != nil {
		shared.locked(func() {
			if shared.live {
				event = shared.machines[s.name]
			}
		})
	}
	return event
}

// NoteCannotHold spares the site's other machines the same refusal.
func (s *Session) NoteCannotHold() {
	if s.stream != nil {
		s.stream.cannotHold.Store(true)
	}
}

func (h *Hub) join(reader *Session, t target.Target, key, name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.streams[key]
	if s == nil {
		ctx, stop := context.WithCancel(h.ctx)
		s = &stream{
			target: t, key: key, grace: h.timing.Grace, stop: stop, cause: condition.FromHealth(nil),
			machines: map[string]*lathev1.WatchMachinesResponse{}, readers: map[string]map[*Session]struct{}{},
		}
		s.timer, h.streams[key] = time.AfterFunc(s.grace, s.endGrace), s
		go s.run(ctx, h.pools)
	}
	s.locked(func() {
		if s.readers[name] == nil {
			s.readers[name] = map[*Session]struct{}{}
		}
		s.readers[name][reader] = struct{}{}
		// An answer from before now says nothing about this target.
		reader.stream, reader.name, reader.recoveries, reader.removedAt = s, name, -1, time.Now()
	})
}

// Detach ends the wake-ups, and the stream with its last session.
func (s *Session) Detach() {
	shared := s.stream
	if shared == nil {
		return
	}
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	shared.locked(func() {
		if delete(shared.readers[s.name], s); len(shared.readers[s.name]) == 0 {
			delete(shared.readers, s.name)
		}
		if len(shared.readers) == 0 {
			shared.stop()
			shared.timer.Stop()
			delete(s.hub.streams, shared.key)
		}
	})
	s.stream = nil
}
