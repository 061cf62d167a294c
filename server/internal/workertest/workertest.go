// Package workertest runs a worker with one site, for the tests of a backend.
package workertest

import (
	"context"
	"log/slog"
	"net"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/config"
	"github.com/cluster-api-lathe/lathe/server/internal/config/configpb"
	"github.com/cluster-api-lathe/lathe/server/internal/machines"
	"github.com/cluster-api-lathe/lathe/server/internal/rpc"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
)

// SiteName is the name of the worker's one site.
const SiteName = "site"

// Worker is a client of a running worker. It does not retry calls.
type Worker struct {
	*clients.Client
	Clock *Clock
	t     testing.TB
}

// Start runs a worker until the test ends. The site admits every tenant, has no rate limit to speak of,
// and checks guests only on loopback.
func Start(t testing.TB, driver backend.Driver, block *configpb.Site) *Worker {
	t.Helper()
	if block.Tenants == nil {
		block.Tenants = []string{"*"}
	}
	block.Limits = &configpb.Limits{RequestsPerSecond: new(100000.0), CheckNetworks: []string{"127.0.0.0/8", "::1/128"}}
	drivers := config.Drivers{driver.Name: driver}
	fixed, err := config.Fixed(&configpb.Config{Sites: map[string]*configpb.Site{SiteName: block}}, drivers)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)

	clock := startClock(t)
	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	sites := site.NewRegistry(fixed, drivers, clock, log)
	service := machines.New(sites, clock, log)
	server := rpc.NewServer(t.Context(), log, prometheus.NewRegistry(), nil)
	service.Register(rpc.Paced{Server: server})
	go func() { _ = server.Serve(listener) }() // It ends with Stop.

	client, err := clients.New(listener.Addr().String(), clients.WithMaxAttempts(1), clients.WithTimeout(wait.Patience))
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, client.Close())
		server.Stop()
		stopped, cancel := context.WithCancel(context.Background())
		cancel()
		service.Stop(stopped)
		sites.Close()
	})
	return &Worker{Client: client, Clock: clock, t: t}
}

// Ref names a machine at the worker's site.
func Ref(name string) *lathev1.Ref { return &lathev1.Ref{Site: SiteName, Name: name} }

// Text returns text as bootstrap data.
func Text(text string) *lathev1.BootstrapData {
	return &lathev1.BootstrapData{Content: &lathev1.BootstrapData_Text{Text: text}}
}

// Get reports on a machine.
func (w *Worker) Get(name string) (*lathev1.Machine, error) {
	answer, err := w.Machines.Get(w.t.Context(), &lathev1.GetMachineRequest{Ref: Ref(name)})
	return answer.GetMachine(), err
}

// Bootstrap makes one call. data may be nil.
func (w *Worker) Bootstrap(name string, data *lathev1.BootstrapData) *lathev1.Machine {
	w.t.Helper()
	answer, err := w.Machines.Bootstrap(w.t.Context(), &lathev1.BootstrapMachineRequest{Ref: Ref(name), Bootstrap: data})
	require.NoError(w.t, err)
	return answer.GetMachine()
}

// Await polls Get, and makes no other call, until the machine has the given reason.
func (w *Worker) Await(name string, reason backend.Reason) *lathev1.Machine {
	w.t.Helper()
	return w.Until(name, "reason "+reason.String(), func(m *lathev1.Machine) bool { return m.GetReason() == reason.String() })
}

// Until polls Get, and makes no other call, until done returns true.
func (w *Worker) Until(name, what string, done func(*lathev1.Machine) bool) (machine *lathev1.Machine) {
	w.t.Helper()
	wait.For(w.t, name+" to have "+what, func() string {
		var err error
		machine, err = w.Get(name)
		if err != nil {
			return err.Error()
		}
		return wait.Unless(done(machine), machine)
	})
	return machine
}

// Delete makes one call.
func (w *Worker) Delete(name string) *lathev1.DeleteMachineResponse {
	w.t.Helper()
	answer, err := w.Machines.Delete(w.t.Context(), &lathev1.DeleteMachineRequest{Ref: Ref(name)})
	require.NoError(w.t, err)
	return answer
}

// DeleteUntilGone repeats Delete.
func (w *Worker) DeleteUntilGone(name string) {
	w.t.Helper()
	wait.For(w.t, name+" to be gone", func() string {
		answer := w.Delete(name)
		return wait.Unless(answer.GetGone(), answer)
	})
}

// AwaitHealth waits until the site is in a state.
func (w *Worker) AwaitHealth(state lathev1.HealthState) (health *lathev1.SiteHealth) {
	w.t.Helper()
	wait.For(w.t, "the site to be "+state.String(), func() string {
		answer, err := w.Sites.List(w.t.Context(), &lathev1.ListSitesRequest{})
		require.NoError(w.t, err)
		health = answer.GetSites()[0].GetHealth()
		return wait.Unless(health.GetState() == state, health)
	})
	return health
}
