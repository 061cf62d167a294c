package watchcache

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/quota"
)

func TestUsageAgreesWithTheListAfterAnyChange(t *testing.T) {
	c, watch, clock := newCache()
	random := rand.New(rand.NewPCG(1, 2))
	tenants := []string{"", "a", "b"}
	statuses := []backend.Status{backend.StatusOn, backend.StatusFailed, backend.StatusFailedAndGone, backend.StatusDeleting}
	for step := range 5000 {
		clock.Advance(time.Duration(random.IntN(20)) * time.Second)
		name := fmt.Sprint("m", random.IntN(6))
		machines := []backend.Machine{{
			Marks:  backend.Marks{Name: name, Tenant: tenants[random.IntN(len(tenants))], Created: time.Unix(random.Int64N(3), 0)},
			Status: statuses[random.IntN(len(statuses))],
			Size:   backend.Size{CPUs: random.Int32N(3), MemoryMiB: random.Int32N(3)},
		}}
		changes := []func(){
			func() { watch.Update(name, machines) },
			func() { watch.Update(name, nil) },
			func() { c.Record(NewReport(machines, clock.Now())) },
			func() { c.RecordAbsent(name, clock.Now()) },
			func() { watch.Snapshot(map[string][]backend.Machine{name: machines}) },
			func() { watch.platformID.Identity = fmt.Sprint("platform-", step) },
			c.expire,
		}
		changes[random.IntN(len(changes))]()

		for _, except := range [][]string{nil, {name, "absent"}} {
			want := map[string]quota.Usage{}
			for _, report := range c.List() {
				if report.Status != backend.StatusFailedAndGone && !slices.Contains(except, report.Name) {
					want[report.Tenant] = want[report.Tenant].Plus(quota.Of(report.Size))
				}
			}
			for _, tenant := range tenants {
				require.Equal(t, want[tenant], c.Usage(tenant, except), "step %d, tenant %q, except %v", step, tenant, except)
			}
		}
	}
}
