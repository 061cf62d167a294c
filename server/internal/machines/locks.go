package machines

import (
	"context"
	"fmt"
	"sync"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// identity is one machine or cluster, whichever site leads to it.
type identity struct {
	platformID backend.PlatformID
	key        backend.Key
	cluster    bool
}

// locks lets one call at a time change a machine. That saves work and nothing more: other workers hold
// locks of their own, so backends must be safe without.
type locks struct {
	mu   sync.Mutex
	held map[identity]*lock
}

type lock struct {
	held  chan struct{}
	users int
}

func (l *locks) acquire(ctx context.Context, id identity) (release func(), err error) {
	l.mu.Lock()
	if l.held == nil {
		l.held = map[identity]*lock{}
	}
	one := l.held[id]
	if one == nil {
		one = &lock{held: make(chan struct{}, 1)}
		l.held[id] = one
	}
	one.users++
	l.mu.Unlock()

	leave := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		one.users--
		if one.users == 0 {
			delete(l.held, id)
		}
	}
	select {
	case one.held <- struct{}{}:
		return func() {
			<-one.held
			leave()
		}, nil
	case <-ctx.Done():
		leave()
		return nil, fmt.Errorf("waiting for another call on %q: %w", id.key.Name, ctx.Err())
	}
}
