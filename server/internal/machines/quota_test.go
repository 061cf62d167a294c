package machines

import (
	"context"
	"fmt"
	"log/slog"
	"testing"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/config"
	"github.com/cluster-api-lathe/lathe/server/internal/config/configpb"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
)

// fixedPlatform is a backend whose watch shows the same machines for ever.
type fixedPlatform struct {
	backend.Backend
	machines map[string][]backend.Machine
}

func (fixedPlatform) Locate(context.Context) (backend.PlatformID, error) {
	return backend.PlatformID{Identity: "here"}, nil
}

func (p fixedPlatform) Watch(ctx context.Context, _ string, sink backend.Sink) error {
	sink.Snapshot(p.machines)
	<-ctx.Done()
	return ctx.Err()
}

func (fixedPlatform) Close(context.Context) {}

// siteWithQuota starts a site whose machines m0, m1 and so on belong to the tenants t0 to t9 in turn. It returns a
// function that makes a call to it.
func siteWithQuota(t testing.TB, machines int, quota int32) func(tenant, name string) *call {
	platform := fixedPlatform{machines: map[string][]backend.Machine{}}
	for i := range machines {
		marks := backend.Marks{Name: fmt.Sprint("m", i), Tenant: fmt.Sprint("t", i%10)}
		platform.machines[marks.Name] = []backend.Machine{{Marks: marks}}
	}
	drivers := config.Drivers{"vsphere": {Name: "vsphere", Configure: func(proto.Message, backend.Source) (backend.Target, error) {
		return backend.Target{Open: func(backend.Env) backend.Backend { return platform }}, nil
	}}}
	fixed, err := config.Fixed(&configpb.Config{Sites: map[string]*configpb.Site{"lab": {
		Tenants: []string{"*"}, Quotas: map[string]int32{"*": quota},
		Backend: &configpb.Site_Vsphere{Vsphere: &lathev1.VSphereSite{Url: "unused", Username: "unused", Password: "unused"}},
	}}}, drivers)
	require.NoError(t, err)
	clock, log := clockwork.NewFakeClock(), slog.New(slog.DiscardHandler)
	sites := site.NewRegistry(fixed, drivers, clock, log)
	t.Cleanup(sites.Close)
	lease, err := sites.Acquire(site.Request{Name: "lab"})
	require.NoError(t, err)
	t.Cleanup(lease.Release)
	require.NoError(t, lease.Cache.Ready(t.Context()))
	service := New(sites, clock, log)
	return func(tenant, name string) *call {
		return &call{Lease: lease, service: service, ref: &lathev1.Ref{Name: name, Tenant: tenant}}
	}
}

func reserveAndRelease(t testing.TB, c *call) {
	release, err := c.reserve(t.Context(), &backend.CreateRequest{})
	require.NoError(t, err)
	release()
}

func TestAQuotaCountsEachMachineOnce(t *testing.T) {
	callFor := siteWithQuota(t, 10, 3)
	isFull := func(tenant, name string) bool {
		release, err := callFor(tenant, name).reserve(t.Context(), &backend.CreateRequest{})
		if err == nil {
			release()
		}
		return fault.Is(err, fault.QuotaExceeded)
	}
	second := callFor("t0", "second")
	releaseSecond, err := second.reserve(t.Context(), &backend.CreateRequest{})
	require.NoError(t, err)
	second.record([]backend.Machine{{Marks: backend.Marks{Name: "second", Tenant: "t0"}}}, second.now())
	releaseThird, err := callFor("t0", "third").reserve(t.Context(), &backend.CreateRequest{})
	require.NoError(t, err, "a machine that is both reserved and cached counts once")

	assert.True(t, isFull("t0", "fourth"))
	assert.True(t, isFull("t0", "m1"), "another tenant's machine of the name makes no room")
	assert.False(t, isFull("t0", "m0"), "a machine does not count against itself")
	assert.False(t, isFull("t1", "fourth"), "each tenant has its own count")
	releaseSecond()
	assert.True(t, isFull("t0", "fourth"), "the watch cache counts the second machine now")
	releaseThird()
	assert.False(t, isFull("t0", "fourth"), "the third machine was never made")
}

func TestAQuotaCheckAllocatesNoMoreAtALargeSite(t *testing.T) {
	allocations := func(machines int) float64 {
		c := siteWithQuota(t, machines, 1000000)("t0", "new")
		return testing.AllocsPerRun(100, func() { reserveAndRelease(t, c) })
	}
	// The race detector adds an allocation now and then.
	assert.InDelta(t, allocations(10), allocations(10000), 2)
}

func BenchmarkQuotaCheck(b *testing.B) {
	for _, machines := range []int{100, 10000, 100000} {
		b.Run(fmt.Sprint(machines), func(b *testing.B) {
			c := siteWithQuota(b, machines, 1000000)("t0", "new")
			b.ReportAllocs()
			for b.Loop() {
				reserveAndRelease(b, c)
			}
		})
	}
}
