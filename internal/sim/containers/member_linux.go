package containers

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
)

// member is one backend of a load balancer.
type member struct {
	address    netip.AddrPort
	healthy    atomic.Bool
	stopChecks context.CancelFunc
}

// newMember returns a member that is healthy once it has passed its check, or at once if it has none.
func newMember(ctx context.Context, address netip.AddrPort, check *guest.HealthCheck) *member {
	m := &member{address: address}
	ctx, m.stopChecks = context.WithCancel(ctx)
	if check == nil {
		m.healthy.Store(true)
		return m
	}
	failures := 0
	go wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) {
		if m.passes(ctx, check) {
			failures = 0
			m.healthy.Store(true)
			return
		}
		failures++
		if failures >= check.Retries {
			m.healthy.Store(false)
		}
	}, check.Interval)
	return m
}

func (m *member) is(other guest.Member) bool { return m.address == other.Address }

var checkClient = &http.Client{Transport: &http.Transport{
	DisableKeepAlives: true,
	TLSClientConfig:   &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // A load balancer's check trusts any certificate.
}}

func (m *member) passes(ctx context.Context, check *guest.HealthCheck) bool {
	ctx, cancel := context.WithTimeout(ctx, check.Timeout)
	defer cancel()
	target := netip.AddrPortFrom(m.address.Addr(), cmp.Or(check.Port, m.address.Port())).String()
	if check.Protocol == "TCP" {
		var dialer net.Dialer
		conn, err := dialer.DialContext(ctx, "tcp", target)
		if err != nil {
			return false
		}
		_ = conn.Close()
		return true
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.ToLower(check.Protocol)+"://"+target+check.Path, nil)
	if err != nil {
		return false
	}
	response, err := checkClient.Do(request)
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.StatusCode == check.Status
}
