package chaos

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// This file has the stale answers. OCI's lists are only eventually consistent. A direct read from vCenter or an API server
// is fresh, so there only the watches fall behind.

const (
	// A site's settleTime must cover lateBy and lagTime together.
	lagTime = 1500 * time.Millisecond
	// lagPause is the time between two spells of lag.
	lagPause = 3 * time.Second
)

func staleAnswers(p *platform) string { return "stale answers on " + p.name }

// lagPlatforms has every platform lag now and then, until stop.
func (r *run) lagPlatforms() (stop func()) {
	ctx, cancel := context.WithCancel(r.ctx)
	var lagging sync.WaitGroup
	for _, p := range r.platforms {
		lagging.Go(func() { r.lagRepeatedly(ctx, p) })
	}
	return func() {
		cancel()
		lagging.Wait()
	}
}

// lagRepeatedly has the platform fall behind and catch up, until ctx ends.
func (r *run) lagRepeatedly(ctx context.Context, p *platform) {
	for ctx.Err() == nil {
		r.lagOnce(p)
		select {
		case <-ctx.Done():
		case <-time.After(lagPause):
		}
	}
}

func (r *run) lagOnce(p *platform) {
	p.lag.Lock()
	defer p.lag.Unlock()
	if p.freezeLists == nil {
		time.Sleep(lagTime)
		return
	}
	catchUp := p.freezeLists()
	time.Sleep(lagTime)
	for range catchUp() {
		r.count(staleAnswers(p))
	}
}

// awaitCatchUp returns once the platform does not lag, and reports whether it had to wait.
func (p *platform) awaitCatchUp() (waited bool) {
	waited = !p.lag.TryRLock()
	if waited {
		p.lag.RLock()
	}
	p.lag.RUnlock()
	return waited
}

// awaitLists returns once the platform's lists show all that has happened before the call.
func (p *platform) awaitLists() {
	if p.freezeLists != nil {
		p.awaitCatchUp()
	}
}

// laggingWriter holds a watch's events back while its platform lags.
type laggingWriter struct {
	http.ResponseWriter
	run      *run
	platform *platform
}

func (w laggingWriter) Write(events []byte) (int, error) {
	waited := w.platform.awaitCatchUp()
	if waited {
		w.run.count(staleAnswers(w.platform))
	}
	return w.ResponseWriter.Write(events)
}

// Unwrap lets a proxy flush each event.
func (w laggingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
