package server

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/watchcache"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func TestRequestSize(t *testing.T) {
	w := newWorker(t, "")
	request := w.request("a")
	request.Bootstrap = workertest.Text(strings.Repeat("x", 2<<20))
	_, err := w.Machines.Create(t.Context(), request)
	assert.Equal(t, codes.ResourceExhausted, status.Code(err))
	require.ErrorContains(t, err, "2097152")

	request.Bootstrap = workertest.Text(strings.Repeat("x", 512<<10))
	_, err = w.Machines.Create(t.Context(), request)
	require.NoError(t, err)
}

func TestStreamLimit(t *testing.T) {
	w := newWorker(t, "")
	open := func(ctx context.Context) error {
		stream, err := w.Machines.Watch(ctx, &lathev1.WatchMachinesRequest{Ref: &lathev1.Selector{Site: "lab"}})
		require.NoError(t, err)
		_, err = stream.Recv()
		return err
	}
	ctx, closeAll := context.WithCancel(t.Context())
	defer closeAll()
	for range 1000 {
		require.NoError(t, open(ctx))
	}
	workertest.Refused(t, open(ctx), fault.TooManyStreams)
	// A stream's first message can come before the worker has logged in.
	w.awaitHealth(watchcache.Healthy)
	assert.Equal(t, 1, w.sim.Calls()["CreatePropertyCollector"], "one watch feeds them all")
	closeAll()
	wait.For(t, "room for a stream", func() string { return wait.Unless(open(t.Context()) == nil, "none") })
}

func TestRateLimitRefusesWhatCannotMeetItsDeadline(t *testing.T) {
	w := newWorker(t, "    limits: {requestsPerSecond: 0.1}\n")
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	assert.Contains(t, []codes.Code{codes.ResourceExhausted, codes.DeadlineExceeded}, status.Code(w.create(ctx, "a")))
	assert.Zero(t, w.sim.Calls()["Login"], "the one request of these ten seconds has been spent")
}

func TestMetrics(t *testing.T) {
	w := newWorker(t, "    limits: {concurrentCreates: 1}\n")
	w.awaitHealth(watchcache.Healthy)
	reached, release := w.sim.StallNextCall("CloneVM_Task")
	done := make(chan error)
	for _, name := range []string{"a", "b"} {
		go func() { done <- w.create(t.Context(), name) }()
	}
	wait.For(t, "a queued create", func() string {
		return wait.Unless(reached() && strings.Contains(w.scrape(), `lathe_queue_depth{queue="create",site="lab"} 1`), "none")
	})
	release()
	require.NoError(t, <-done)
	require.NoError(t, <-done)
	w.sim.Deny("CloneVM_Task")
	workertest.Refused(t, w.create(t.Context(), "c"), fault.BackendForbidden)

	metrics := w.scrape()
	for _, line := range []string{
		`lathe_backend_requests_total{backend="vsphere",operation="CloneVM_Task",site="lab"} 3`,
		`lathe_backend_request_failures_total{backend="vsphere",operation="CloneVM_Task",site="lab"} 1`,
		`lathe_site_errors_total{reason="BACKEND_FORBIDDEN",site="lab"} 1`,
		`lathe_site_healthy{site="lab"} 1`,
		`grpc_server_handled_total{grpc_code="OK",grpc_method="Create",grpc_service="lathe.v1.MachineService",grpc_type="unary"} 2`,
	} {
		assert.Contains(t, metrics, line)
	}
}

func TestStopDrainsThenLogsOut(t *testing.T) {
	w := newWorker(t, "")
	reached, release := w.sim.StallNextCall("CloneVM_Task")
	created, stopped := make(chan error), make(chan struct{})
	go func() { created <- w.create(t.Context(), "a") }()
	wait.For(t, "the call to reach vCenter", func() string { return wait.Unless(reached(), "no") })
	go func() {
		w.Stop(t.Context())
		close(stopped)
	}()
	wait.For(t, "new calls to be refused", func() string {
		_, err := w.Sites.List(t.Context(), &lathev1.ListSitesRequest{})
		return wait.Unless(status.Code(err) == codes.Unavailable, err)
	})
	release()
	require.NoError(t, <-created)
	<-stopped
	assert.Zero(t, w.sim.Sessions())
}

func TestAQueueIsBoundedInBytes(t *testing.T) {
	w := newWorker(t, "    limits: {concurrentCreates: 1}\n")
	reached, release := w.sim.StallNextCall("CloneVM_Task")
	defer release()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	const calls, fit = 80, 63
	ended := make(chan error, calls+1)
	go func() { ended <- w.create(ctx, "first") }()
	wait.For(t, "the call to reach vCenter", func() string { return wait.Unless(reached(), "no") })
	for range calls {
		request := w.request("large")
		request.Bootstrap = workertest.Text(strings.Repeat("x", 512<<10))
		go func() {
			_, err := w.Machines.Create(ctx, request)
			ended <- err
		}()
	}
	for range calls - fit {
		err := <-ended
		workertest.Refused(t, err, fault.QueueFull)
		require.ErrorContains(t, err, "32 MiB")
		assert.Positive(t, clients.RetryDelay(err))
	}
}
