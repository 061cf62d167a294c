// Package site holds a worker's live sites: for each a connection, a rate limit, queues and watches.
package site

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/config"
	"github.com/cluster-api-lathe/lathe/server/internal/config/configpb"
	"github.com/cluster-api-lathe/lathe/server/internal/share"
)

const (
	// idleTime is how long an inline site or an extra scope is kept after its last use.
	idleTime       = 10 * time.Minute
	maxInlineSites = 256
	// inlineLabel stands for every inline site in logs and metrics. No configured site can have this name.
	inlineLabel = "(inline)"
)

// Registry keeps a connection for each site in the current config, and gives calls leases on them.
type Registry struct {
	drivers config.Drivers
	clock   clockwork.Clock
	log     *slog.Logger
	metrics *metrics
	stop    context.CancelFunc
	running sync.WaitGroup
	// inlineSites counts each inline site against whoever used it first, until its connection is retired.
	inlineSites *share.Limit

	mu          sync.RWMutex
	config      *config.Config
	configError error
	connections map[config.Key]*connection
	// defaultScopes has the default scope of each configured site, whose watch cache is the site's health.
	defaultScopes map[string]defaultScope
	// reloaded is closed when config is replaced.
	reloaded chan struct{}
	closed   bool
}

type defaultScope struct {
	connection *connection
	scope      *scope
}

// NewRegistry starts connecting to the sites of initial, and waits for none of them.
func NewRegistry(initial *config.Config, drivers config.Drivers, clock clockwork.Clock, log *slog.Logger) *Registry {
	ctx, stop := context.WithCancel(context.Background())
	r := &Registry{
		drivers: drivers, clock: clock, log: log, metrics: newMetrics(), stop: stop,
		connections: map[config.Key]*connection{}, reloaded: make(chan struct{}),
		inlineSites: share.NewLimit(maxInlineSites, fmt.Sprintf("this worker's limit of %d inline sites", maxInlineSites)),
	}
	r.apply(initial)
	r.running.Go(func() { r.dropIdleUntil(ctx) })
	return r
}

// Reload applies the result of reading a changed config. If err is set, the last good config stays in use.
func (r *Registry) Reload(next *config.Config, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.configError = err
	switch {
	case err != nil:
		r.log.Error("config refused, so the last good one stays", "error", err)
	case !r.closed:
		r.apply(next)
		r.log.Info("config reloaded", "sites", len(next.Sites))
	}
}

// Clients returns who may do what, and a channel that is closed when that may have changed.
func (r *Registry) Clients() ([]*configpb.Client, <-chan struct{}) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.config.Clients, r.reloaded
}

// apply switches to the config next. It keeps the connections that next still uses, opens new ones, and retires those
// of removed or edited sites. r.mu is held.
func (r *Registry) apply(next *config.Config) {
	defaultScopes := map[string]defaultScope{}
	wanted := map[*connection]bool{}
	for _, name := range slices.Sorted(maps.Keys(next.Sites)) {
		settings := next.Sites[name].Connection
		c := r.connections[settings.Key]
		if c == nil {
			var replaced backend.Backend
			if old, edited := r.defaultScopes[name]; edited {
				replaced = old.connection.backend
			}
			c = r.open(settings, name, replaced)
		}
		if !wanted[c] {
			c.label.Store(&name)
		}
		wanted[c] = true
		// A connection's first scope is its default one and is never dropped, so the limit cannot refuse it.
		s, _ := c.acquire(settings.Target.Scope, share.Holder{})
		defaultScopes[name] = defaultScope{connection: c, scope: s}
	}
	for name, old := range r.defaultScopes {
		old.connection.release(old.scope)
		if _, kept := defaultScopes[name]; !kept {
			r.metrics.forget(name)
		}
	}
	for key, c := range r.connections {
		if !wanted[c] && !c.inline {
			r.retire(key)
		}
	}
	close(r.reloaded)
	r.config = next
	r.defaultScopes = defaultScopes
	r.reloaded = make(chan struct{})
}

// retire stops giving out leases on a connection, and closes it once the existing ones are released. r.mu is held.
func (r *Registry) retire(key config.Key) {
	c := r.connections[key]
	delete(r.connections, key)
	if c.inline {
		c.releaseShare()
	}
	r.running.Go(c.close)
}

func (r *Registry) dropIdleUntil(ctx context.Context) {
	ticker := r.clock.NewTicker(idleTime / 10)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.Chan():
		}
		r.mu.Lock()
		for key, c := range r.connections {
			unused := c.dropIdle()
			if unused {
				r.retire(key)
			}
		}
		r.mu.Unlock()
	}
}

// Close waits for every lease to be released, then logs out everywhere.
func (r *Registry) Close() {
	r.stop()
	r.mu.Lock()
	r.closed = true
	for key := range r.connections {
		r.retire(key)
	}
	r.mu.Unlock()
	r.running.Wait()
}
