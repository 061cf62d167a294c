package containers

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// chosen returns the members that get a share of the connections.
func chosen(b *balancer) map[string]bool {
	members := map[string]bool{}
	for range 10 {
		members[b.choose()] = true
	}
	return members
}

func TestABalancerUsesOnlyItsMembers(t *testing.T) {
	b := &balancer{ctx: t.Context()}
	assert.Equal(t, map[string]bool{"": true}, chosen(b))

	first, second := netip.MustParseAddrPort("127.0.0.1:1"), netip.MustParseAddrPort("127.0.0.1:2")
	b.setMembers([]guest.Member{{Address: first}, {Address: second}})
	assert.Equal(t, map[string]bool{first.String(): true, second.String(): true}, chosen(b))
	b.setMembers([]guest.Member{{Address: second}})
	assert.Equal(t, map[string]bool{second.String(): true}, chosen(b))
}

func TestABalancerFollowsItsHealthCheck(t *testing.T) {
	var isReady atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/readyz" || !isReady.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	t.Cleanup(server.Close)
	address := netip.MustParseAddrPort(server.Listener.Addr().String())
	b := &balancer{ctx: t.Context()}
	b.setMembers([]guest.Member{{Address: address, Check: &guest.HealthCheck{
		Protocol: "HTTPS", Path: "/readyz", Status: http.StatusOK, Interval: time.Millisecond, Timeout: time.Minute, Retries: 3,
	}}})
	assert.Empty(t, b.choose(), "a new member has yet to pass")

	isReady.Store(true)
	wait.For(t, "the member to be used", func() string { return wait.Unless(b.choose() == address.String(), "it is not") })
	isReady.Store(false)
	wait.For(t, "the member to be taken out", b.choose)
}
