package site

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/access"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/config"
	"github.com/cluster-api-lathe/lathe/server/internal/config/configpb"
)

// silent is a platform that never answers.
type silent struct{ backend.Backend }

func (silent) Locate(ctx context.Context) (backend.PlatformID, error) {
	<-ctx.Done()
	return backend.PlatformID{}, ctx.Err()
}

func (silent) Close(context.Context) {}

// openRegistry returns a registry that takes inline sites, each of which runs one create at a time.
func openRegistry(t *testing.T) *Registry {
	drivers := config.Drivers{"vsphere": {
		Name: "vsphere", Capabilities: &lathev1.Capabilities{Scopes: true},
		Configure: func(proto.Message, backend.Source) (backend.Target, error) {
			return backend.Target{Open: func(backend.Env) backend.Backend { return silent{} }}, nil
		},
	}}
	settings := &config.Config{Inline: &configpb.InlineSites{Limits: &configpb.Limits{ConcurrentCreates: new(int32(1))}}}
	r := NewRegistry(settings, drivers, clockwork.NewRealClock(), slog.New(slog.DiscardHandler))
	t.Cleanup(r.Close)
	return r
}

func inline(user string) *lathev1.InlineSite {
	return &lathev1.InlineSite{Backend: &lathev1.InlineSite_Vsphere{Vsphere: &lathev1.VSphereSite{Username: user}}}
}

func TestSitesAndScopesAreSharedAndComeBackWhenIdle(t *testing.T) {
	for limit, requestFor := range map[int]func(name string) Request{
		maxInlineSites: func(name string) Request { return Request{Inline: inline(name)} },
		maxScopes:      func(name string) Request { return Request{Inline: inline("only"), Scope: name} },
	} {
		synctest.Test(t, func(t *testing.T) {
			r := openRegistry(t)
			use := func(tenant, name string) error {
				request := requestFor(name)
				request.Tenant = tenant
				lease, err := r.Acquire(request)
				if err == nil {
					lease.Release()
				}
				return err
			}
			// This keeps one site open, so that its other scopes are dropped one by one.
			kept, err := r.Acquire(requestFor("kept"))
			require.NoError(t, err)
			defer kept.Release()
			for round := range 2 {
				for i := range limit - 1 {
					require.NoError(t, use("a", fmt.Sprint(round, "-", i)))
				}
				require.ErrorContains(t, use("a", "one-more"), `tenant "a" has used up its share`)
				require.NoError(t, use("a", "kept"), "what is open takes no more room")
				require.NoError(t, use("b", "of-b"))
				time.Sleep(2 * idleTime)
			}
		})
	}
}

func TestClientsAndTenantsTakeTurnsInAQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := openRegistry(t)
		var order []string
		finish := make(chan struct{})
		// Each word is one call, by its client and its tenant. The first runs, and the rest wait.
		calls := strings.Fields("x/a x/a x/a x/a x/a x/b x/c y/a")
		for _, call := range calls {
			client, tenant, _ := strings.Cut(call, "/")
			lease, err := r.Acquire(Request{Caller: access.NewCaller(client), Tenant: tenant, Inline: inline("only")})
			require.NoError(t, err)
			go func() {
				defer lease.Release()
				assert.NoError(t, lease.Run(t.Context(), Creates, func(context.Context) error {
					order = append(order, call)
					<-finish
					return nil
				}))
			}()
			synctest.Wait()
		}
		for range calls {
			finish <- struct{}{}
			synctest.Wait()
		}
		assert.Equal(t, "x/a x/a y/a x/b x/c x/a x/a x/a", strings.Join(order, " "))
	})
}

func TestACallThatGivesUpLeavesTheQueueAsItWas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease, err := openRegistry(t).Acquire(Request{Tenant: "a", Inline: inline("only"), Size: maxWaitingBytes})
		require.NoError(t, err)
		defer lease.Release()
		nothing := func(context.Context) error { return nil }
		require.NoError(t, lease.Run(t.Context(), Creates, func(ctx context.Context) error {
			for range lease.Limits.QueueLength + 1 {
				waiting, cancel := context.WithTimeout(ctx, time.Second)
				err := lease.Run(waiting, Creates, nothing)
				cancel()
				require.ErrorIs(t, err, context.DeadlineExceeded)
			}
			return nil
		}))
		require.NoError(t, lease.Run(t.Context(), Creates, nothing))
	})
}
