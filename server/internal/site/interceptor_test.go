package site

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/config"
	"github.com/cluster-api-lathe/lathe/server/internal/share"
)

// polled is a platform whose watch makes one request.
type polled struct {
	backend.Backend
	interceptor backend.Interceptor
	sent        chan time.Time
}

func (p *polled) send(ctx context.Context) error {
	return p.interceptor.Do(ctx, "List", func(context.Context) error {
		p.sent <- time.Now()
		return nil
	})
}

func (*polled) Locate(context.Context) (backend.PlatformID, error) { return backend.PlatformID{}, nil }
func (*polled) Close(context.Context)                              {}

func (p *polled) Watch(ctx context.Context, _ string, _ backend.Sink) error {
	err := p.send(ctx)
	<-ctx.Done()
	return err
}

func TestAWatchGoesFirstAndCallsPayForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 10
		platform, began := &polled{sent: make(chan time.Time, calls+2)}, time.Now()
		registry := &Registry{clock: clockwork.NewRealClock(), log: slog.New(slog.DiscardHandler), metrics: newMetrics(), connections: map[config.Key]*connection{}}
		c := registry.open(config.Connection{Limits: config.Limits{RequestsPerSecond: 1}, Target: backend.Target{Open: func(env backend.Env) backend.Backend {
			platform.interceptor = env.Interceptor
			return platform
		}}}, "a", nil)
		defer c.close()
		for range calls {
			go func() { assert.NoError(t, platform.send(t.Context())) }()
		}
		<-platform.sent
		synctest.Wait()

		_, err := c.acquire("", share.Holder{})
		require.NoError(t, err)
		assert.Zero(t, (<-platform.sent).Sub(began), "the watch waits behind no call")
		require.NoError(t, platform.send(t.Context()))
		assert.Equal(t, (calls+1)*time.Second, time.Since(began), "the site gets no more than its limit")
	})
}
