package bench

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver/dns"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/guesttest"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// serveNames answers every look-up of this process with 127.0.0.n for each n of the pool, as a headless Service does.
func serveNames(t *testing.T, pool *atomic.Pointer[[]byte]) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	usual := net.DefaultResolver
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", socket.LocalAddr().String())
	}}
	t.Cleanup(func() {
		net.DefaultResolver = usual
		require.NoError(t, socket.Close())
	})
	go func() {
		buffer := make([]byte, 1500)
		for {
			var message dnsmessage.Message
			size, from, err := socket.ReadFrom(buffer)
			if err != nil || message.Unpack(buffer[:size]) != nil {
				return
			}
			message.Response, message.Authoritative = true, true
			for _, n := range *pool.Load() {
				if question := message.Questions[0]; question.Type == dnsmessage.TypeA {
					message.Answers = append(message.Answers, dnsmessage.Resource{
						Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}, Body: &dnsmessage.AResource{A: [4]byte{127, 0, 0, n}},
					})
				}
			}
			answer, _ := message.Pack()         // It was just unpacked.
			_, _ = socket.WriteTo(answer, from) // The client asks again.
		}
	}()
}

func TestWorkersComeAndGoUnderLoad(t *testing.T) {
	guesttest.Need(t, "Linux, where all of 127.0.0.0/8 is local", "test", "-d", "/proc/sys/net")
	dns.SetMinResolutionInterval(time.Second)
	var pool atomic.Pointer[[]byte]
	pool.Store(&[]byte{1, 2})
	serveNames(t, &pool)
	sim, site := rig.VSphere(t, vcenter.Options{})
	r := newRig(t, map[string]rig.Site{"vsphere": site})
	_, port, _ := net.SplitHostPort(r.FreeAddress())
	first, second := r.Worker("127.0.0.1:"+port), r.Worker("127.0.0.2:"+port)
	client, err := clients.New(rig.PoolName+":"+port, clients.WithTLSDir(r.ClientTLS), clients.WithMaxAttempts(1), clients.WithDialOptions(grpc.WithNoProxy()))
	require.NoError(t, err)
	defer func() { require.NoError(t, client.Close()) }()

	var (
		load sync.WaitGroup
		over atomic.Bool
	)
	defer load.Wait()
	defer over.Store(true)
	const callers = 8
	for i := range callers {
		load.Go(func() {
			for request := rig.Order("vsphere", machineName(i), rig.Specs["vsphere"]); !over.Load(); {
				if _, err := client.Machines.Create(t.Context(), request); !assert.NoError(t, err) {
					return
				}
			}
		})
	}
	awaitTraffic := func(worker *rig.Program) {
		const creates = `grpc_server_handled_total\{grpc_code="OK",grpc_method="Create"`
		before := worker.Metric(creates)
		wait.For(t, "calls at "+worker.Address, func() string { return wait.Unless(worker.Metric(creates) > before+50, "too few") })
	}
	awaitTraffic(first)
	awaitTraffic(second)
	third := r.Worker("127.0.0.3:" + port)
	pool.Store(&[]byte{1, 2, 3})
	awaitTraffic(third)
	// A name can go on listing a worker that has stopped.
	for _, leaving := range []*rig.Program{first, second} {
		assert.Zero(t, leaving.Stop(syscall.SIGTERM))
		awaitTraffic(third)
	}
	assert.Len(t, sim.VMs(""), callers)
}
