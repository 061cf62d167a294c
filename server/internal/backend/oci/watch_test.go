package oci

import (
	"context"
	"log/slog"
	"sync"
	"testing"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// slowLane marks a context with the operation that finds the rate limit used up.
type slowLane struct{}

// blockedInterceptor keeps a marked request waiting until its context ends.
type blockedInterceptor struct {
	backend.Interceptor
	waiting chan struct{}
}

func (m blockedInterceptor) Do(ctx context.Context, operation string, request func(context.Context) error) error {
	if ctx.Value(slowLane{}) == operation {
		close(m.waiting)
		<-ctx.Done()
	}
	return request(ctx)
}

func TestTheWatchWaitsBehindNoCall(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	l.run("a", spec(""))
	target, err := Driver.Configure(l.site(), backend.Source{})
	require.NoError(t, err)
	// A call lists for a name that it does not know, and then reads the addresses of what it has found.
	for _, operation := range []string{"ListInstances", "ListVnicAttachments"} {
		interceptor := blockedInterceptor{waiting: make(chan struct{})}
		c := target.Open(backend.Env{Log: slog.New(slog.DiscardHandler), Clock: clockwork.NewRealClock(), Interceptor: interceptor}).(*site).compartment(l.sim.Compartment)
		ctx, cancel := context.WithTimeout(t.Context(), wait.Patience)
		var call sync.WaitGroup
		call.Go(func() {
			_, err := c.find(context.WithValue(ctx, slowLane{}, operation), "a", "")
			assert.Error(t, err)
		})
		<-interceptor.waiting

		machines, _, err := c.poll(ctx)
		cancel()
		call.Wait()
		c.Close(t.Context())
		require.NoError(t, err, operation)
		assert.Equal(t, backend.StatusOn, machines["a"][0].Status)
		assert.NotEmpty(t, machines["a"][0].Addresses)
	}
}
