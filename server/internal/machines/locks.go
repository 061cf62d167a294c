package machines

import (
	"context"
	"fmt"
	"sync"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// identity identifies a machine or cluster independently of the site, since several sites may reach the same platform.
type identity struct {
	platformID backend.PlatformID
	key        backend.Key
	cluster    bool
}

// locks lets one call at a time in this process change a machine. That only avoids duplicate work: other lathe-servers
// have locks of their own, so backends must be safe under concurrent changes.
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
