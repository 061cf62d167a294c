package bench

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// createAll returns how long it took until each machine had been accepted.
func createAll(t testing.TB, client *clients.Client, first, count int) time.Duration {
	began := time.Now()
	each(t, count, count, func(i int) error {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		_, err := client.Machines.Create(ctx, rig.Order("vsphere", machineName(first+i), rig.Specs["vsphere"]))
		return err
	})
	return time.Since(began)
}

func BenchmarkVCenterCalls(b *testing.B) {
	skipUnlessChosen(b, "VCenterCalls")
	const count = 200
	sim, site := rig.VSphere(b, vcenter.Options{ExtraBootTime: bootTime})
	r := newRig(b, map[string]rig.Site{"vsphere": site})
	client := r.Client(r.Worker(r.FreeAddress()))
	createAll(b, client, 0, count)
	awaitRunning(b, client, "vsphere", count)
	perMachine := float64(sum(sim.Calls())) / count
	row("vSphere, 200: vCenter calls per machine until it runs", fmt.Sprintf("%.1f", perMachine), "15", perMachine <= 15)
}

func BenchmarkMoreWorkers(b *testing.B) {
	skipUnlessChosen(b, "MoreWorkers")
	const count = 160
	took := map[int]time.Duration{}
	for _, size := range []int{1, 4} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			sim, site := rig.VSphere(b, vcenter.Options{})
			r := newRig(b, map[string]rig.Site{"vsphere": site.With(rig.Limits{"concurrentCreates": 4})})
			var workers []*rig.Program
			for range size {
				workers = append(workers, r.Worker(r.FreeAddress()))
			}
			// These connect to every worker, which then knows the inventory.
			client := r.Client(workers...)
			createAll(b, client, count, 8)
			createAll(b, client, count+8, 8)
			awaitRunning(b, client, "vsphere", 16)
			sim.Meddle(func(w http.ResponseWriter, r *http.Request, simulator http.Handler) {
				time.Sleep(200 * time.Millisecond)
				simulator.ServeHTTP(w, r)
			})
			before := sim.Calls()
			took[size] = createAll(b, client, 0, count)
			fmt.Printf("MoreWorkers/%d: vCenter calls per machine: %s\n", size, describe(since(before, sim.Calls()), count))
		})
	}
	ratio := float64(took[1]) / float64(took[4])
	row("160 creates at 200 ms a request: one worker, four", fmt.Sprintf("%s, %s: %.1f ×", seconds(took[1]), seconds(took[4]), ratio), "3.5 ×", ratio >= 3.5)
}

// BenchmarkOverload floods a site that hangs, and meanwhile uses another over the same connection.
func BenchmarkOverload(b *testing.B) {
	skipUnlessChosen(b, "Overload")
	const flood, count = 8000, 100
	hung, hungSite := rig.VSphere(b, vcenter.Options{})
	_, site := rig.VSphere(b, vcenter.Options{})
	r := newRig(b, map[string]rig.Site{"vsphere": site, "hung": hungSite})
	worker := r.Worker(r.FreeAddress())
	client := r.Client(worker)
	worker.AwaitSites()
	createAll(b, client, 0, count)
	awaitRunning(b, client, "vsphere", count)
	alone := createAll(b, client, count, count)
	awaitRunning(b, client, "vsphere", 2*count)

	hung.Meddle(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body) // The server sees a client leave only once the body has been read.
		<-r.Context().Done()
	})
	var (
		calls          sync.WaitGroup
		refused, ended atomic.Int64
	)
	ctx, giveUp := context.WithCancel(b.Context())
	defer calls.Wait()
	defer giveUp()
	data := &lathev1.BootstrapData{Content: &lathev1.BootstrapData_Text{Text: rig.Data + strings.Repeat("#", 256<<10)}}
	for i := range flood {
		request := rig.Order("hung", machineName(i), rig.Specs["vsphere"])
		request.Bootstrap = data
		calls.Go(func() {
			if _, err := client.Machines.Create(ctx, request); status.Code(err) == codes.ResourceExhausted && clients.RetryDelay(err) > 0 {
				refused.Add(1)
			}
			ended.Add(1)
		})
	}
	wait.For(b, "each call to wait or end", func() string {
		return wait.Unless(ended.Load()+int64(worker.Metric(`lathe_queue_\w+\{queue="create",site="hung"`)) == flood, ended.Load())
	})
	require.Equal(b, ended.Load(), refused.Load(), "each call that has ended was refused with a delay")
	beside := createAll(b, client, 2*count, count)
	row("8,000 creates of 256 KiB at a site that hangs", fmt.Sprintf("%d refused with a delay; peak %d MiB", refused.Load(), worker.PeakMemory()>>20),
		"within the pod's 1 GiB", worker.PeakMemory() < 1<<30)
	row("100 creates at another site: before, meanwhile", seconds(alone)+", "+seconds(beside), "no slower, within a quarter", beside <= alone*5/4)
}
