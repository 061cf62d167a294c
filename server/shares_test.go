package server

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// reconfigure replaces all of the config that follows the block of site "lab", and waits until the worker has it.
func (s *secured) reconfigure(more string) {
	_, reloaded := s.server.sites.Clients()
	s.write("lathe.yaml", s.worker.config(more))
	wait.For(s.t, "the new config", func() string {
		select {
		case <-reloaded:
			return ""
		default:
			return "the old one"
		}
	})
}

// requireShares checks a limit, of which take takes one more for a client and tenant.
func requireShares(t *testing.T, s *secured, limit int, reason fault.Reason, take func(client *grpc.ClientConn, tenant string) error) {
	greedy, other := s.as("admin:greedy"), s.as("admin:other")
	for range limit {
		require.NoError(t, take(greedy, "a"), "one tenant may use all of the limit")
	}
	err := take(greedy, "a")
	workertest.Refused(t, err, reason)
	assert.ErrorContains(t, err, `tenant "a" has used up its share`)
	assert.Positive(t, clients.RetryDelay(err))
	require.NoError(t, take(greedy, "b"), "another tenant of the same client")

	err = nil
	for i := 0; err == nil && i < limit; i++ {
		err = take(greedy, fmt.Sprint("invented-", i))
	}
	workertest.Refused(t, err, reason)
	assert.ErrorContains(t, err, `client "admin:greedy" has used up its share`)
	require.NoError(t, take(other, "a"), "another client, even for the same tenant")
}

func TestStreamsAreShared(t *testing.T) {
	s := newSecured(t)
	requireShares(t, s, 1000, fault.TooManyStreams, func(client *grpc.ClientConn, tenant string) error {
		stream, err := lathev1.NewMachineServiceClient(client).Watch(t.Context(), &lathev1.WatchMachinesRequest{Ref: &lathev1.Selector{Site: "lab", Tenant: tenant}})
		require.NoError(t, err)
		_, err = stream.Recv()
		return err
	})
}

func TestInlineSitesAreShared(t *testing.T) {
	s := newSecured(t)
	s.reconfigure("inlineSites: {hosts: ['127.0.0.1']}\n")
	sites := 0
	requireShares(t, s, 256, fault.QueueFull, func(client *grpc.ClientConn, tenant string) error {
		// Each user makes another site. The worker keeps it although it cannot log in.
		sites++
		block := &lathev1.VSphereSite{Url: s.sim.URL, Username: fmt.Sprint("user-", sites), Password: "wrong", Ca: s.sim.CA()}
		_, err := lathev1.NewMachineServiceClient(client).List(t.Context(), &lathev1.ListMachinesRequest{
			Ref: &lathev1.Selector{Tenant: tenant}, InlineSite: &lathev1.InlineSite{Backend: &lathev1.InlineSite_Vsphere{Vsphere: block}},
		})
		if clients.Reason(err) == fault.SiteLoginRefused {
			return nil
		}
		return err
	})
}

func TestAQueuesBytesAreShared(t *testing.T) {
	w := newWorker(t, "    tenants: [a, b]\n    limits: {concurrentCreates: 1}\n")
	reached, release := w.sim.StallNextCall("CloneVM_Task")
	defer release()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	const fit = 63
	ended := make(chan error, fit+3)
	create := func(tenant string) {
		request := w.request("of-" + tenant)
		request.Ref.Tenant = tenant
		request.Bootstrap = workertest.Text(strings.Repeat("x", 512<<10))
		go func() {
			_, err := w.Machines.Create(ctx, request)
			ended <- err
		}()
	}
	awaitWaiting := func(calls int) {
		wait.For(t, fmt.Sprint(calls, " waiting calls"), func() string {
			require.Empty(t, ended)
			return wait.Unless(strings.Contains(w.scrape(), fmt.Sprintf("lathe_queue_depth{queue=\"create\",site=\"lab\"} %d\n", calls)), "another number")
		})
	}
	create("a")
	wait.For(t, "the call to reach vCenter", func() string { return wait.Unless(reached(), "no") })
	for range fit + 1 {
		create("a")
	}
	refusal := <-ended
	workertest.Refused(t, refusal, fault.QueueFull)
	awaitWaiting(fit)
	create("b")
	awaitWaiting(fit + 1)
	assert.ErrorContains(t, refusal, `tenant "a" has used up its share`)
}

func TestAValidationCountsAgainstItsQueuesBytes(t *testing.T) {
	w := newWorker(t, "")
	lease, err := w.sites.Acquire(site.Request{Name: "lab"})
	require.NoError(t, err)
	defer lease.Release()
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()

	// These take every slot of the queue.
	for range 32 {
		started := make(chan struct{})
		running.Go(func() {
			assert.NoError(t, lease.Run(ctx, site.Checks, func(context.Context) error {
				close(started)
				<-ctx.Done()
				return nil
			}))
		})
		<-started
	}
	const calls = 32
	ended := make(chan error, calls)
	for range calls {
		spec := &lathev1.MachineSpec{FailureDomain: strings.Repeat("x", 1<<20)}
		running.Go(func() {
			_, err := w.Sites.Validate(ctx, &lathev1.ValidateRequest{Ref: &lathev1.Selector{Site: "lab"}, Machines: []*lathev1.MachineGroup{{Spec: spec}}})
			ended <- err
		})
	}
	wait.For(t, "a refusal", func() string {
		require.NotContains(t, w.scrape(), fmt.Sprintf(`lathe_queue_depth{queue="check",site="lab"} %d`, calls))
		return wait.Unless(len(ended) > 0, "none")
	})
	assert.ErrorContains(t, <-ended, "32 MiB")
}
