// Package sites connects reconcilers to lathe-servers. It keeps one Watch stream open for each site, scope and
// namespace in use, reconciles an object when its stream has news, and limits the calls that wait on one site.
package sites

import (
	"context"
	"sync"
	"time"

	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/internal/target"
)

// Timing has the times that an installation can tune.
type Timing struct {
	// Grace is how long a stream may be broken before its objects turn Unknown.
	Grace time.Duration
	// CallTimeout bounds a call, and so how long an unanswered Create holds a deletion up.
	CallTimeout time.Duration
}

// Hub has the streams, which all controllers share.
type Hub struct {
	ctx    context.Context
	pools  Pools
	timing Timing

	// mu guards the fields below, and those of every stream and subscription.
	mu      sync.Mutex
	streams map[string]*stream
}

// NewHub returns a hub whose streams end with ctx.
func NewHub(ctx context.Context, pools Pools, timing Timing) *Hub {
	return &Hub{ctx: ctx, pools: pools, timing: timing, streams: map[string]*stream{}}
}

// join adds a subscription to the stream of a target, which it opens if need be. The caller holds the lock.
func (h *Hub) join(t target.Target, key string, sub *subscription) {
	s := h.streams[key]
	if s == nil {
		ctx, stop := context.WithCancel(h.ctx)
		s = h.newStream(t, key, stop)
		h.streams[key] = s
		go s.run(ctx)
	}
	if s.subscriptions[sub.machine] == nil {
		s.subscriptions[sub.machine] = map[*subscription]bool{}
	}
	s.subscriptions[sub.machine][sub] = true
	sub.stream = s
}

func (h *Hub) newStream(t target.Target, key string, stop context.CancelFunc) *stream {
	s := &stream{
		hub:           h,
		target:        t,
		key:           key,
		stop:          stop,
		reports:       map[string]Report{},
		subscriptions: map[string]map[*subscription]bool{},
		cause:         condition.FromHealth(nil),
	}
	s.graceTimer = time.AfterFunc(h.timing.Grace, s.endGrace)
	return s
}

// leave ends a subscription, and closes the stream with its last one. The caller holds the lock.
func (h *Hub) leave(sub *subscription) {
	s := sub.stream
	delete(s.subscriptions[sub.machine], sub)
	if len(s.subscriptions[sub.machine]) == 0 {
		delete(s.subscriptions, sub.machine)
	}
	if len(s.subscriptions) == 0 {
		s.stop()
		s.graceTimer.Stop()
		delete(h.streams, s.key)
	}
}
