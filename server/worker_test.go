package server

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// worker has one site, "lab", whose password and CA are in files beside its config.
type worker struct {
	*Server
	*clients.Client
	t   *testing.T
	sim *vcenter.VCenter
	dir string
}

func newWorker(t *testing.T, moreConfig string) *worker {
	t.Helper()
	t.Parallel()
	sim, err := vcenter.Start(vcenter.Options{})
	require.NoError(t, err)
	t.Cleanup(sim.Close)
	w := &worker{t: t, sim: sim, dir: t.TempDir()}
	w.write("password", sim.Password()+"\n")
	w.write("ca.pem", sim.CA())
	w.write("lathe.yaml", w.config(moreConfig))
	return w.another()
}

// another starts a worker with the same files.
func (w *worker) another() *worker {
	t := w.t
	w = &worker{t: t, sim: w.sim, dir: w.dir}
	var err error
	w.Server, err = Start(Options{
		Config: filepath.Join(w.dir, "lathe.yaml"), Listen: "127.0.0.1:0", MetricsListen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	t.Cleanup(func() { w.Stop(t.Context()) })
	w.Client, err = clients.New(w.Addr(), clients.WithMaxAttempts(1))
	require.NoError(t, err)
	t.Cleanup(func() { _ = w.Close() })
	return w
}

func (w *worker) config(more string) string {
	return fmt.Sprintf("sites:\n  lab:\n    vsphere: {url: %q, username: lathe, passwordFile: password, caFile: ca.pem}\n%s", w.sim.URL, more)
}

// write replaces a file as an editor or Kubernetes does.
func (w *worker) write(name, content string) {
	path := filepath.Join(w.dir, name)
	require.NoError(w.t, os.WriteFile(path+".new", []byte(content), 0o600))
	require.NoError(w.t, os.Rename(path+".new", path))
}

func (w *worker) request(name string) *lathev1.CreateMachineRequest {
	return &lathev1.CreateMachineRequest{
		Ref: &lathev1.Ref{Site: "lab", Name: name}, Spec: workertest.Spec(w.t, "vsphere: {template: ubuntu-2404}"),
	}
}

func (w *worker) create(ctx context.Context, name string) error {
	_, err := w.Machines.Create(ctx, w.request(name))
	return err
}

func (w *worker) awaitSites(what string, done func(*lathev1.ListSitesResponse) bool) (answer *lathev1.ListSitesResponse) {
	w.t.Helper()
	wait.For(w.t, what, func() string {
		var err error
		answer, err = w.Sites.List(w.t.Context(), &lathev1.ListSitesRequest{})
		require.NoError(w.t, err)
		return wait.Unless(done(answer), answer)
	})
	return answer
}

func (w *worker) awaitHealth(state lathev1.HealthState) {
	w.t.Helper()
	w.awaitSites(state.String(), func(answer *lathev1.ListSitesResponse) bool {
		return answer.GetSites()[0].GetHealth().GetState() == state
	})
}

func (w *worker) scrape() string {
	request, err := http.NewRequestWithContext(w.t.Context(), http.MethodGet, "http://"+w.MetricsAddr()+"/metrics", nil)
	require.NoError(w.t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(w.t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	require.NoError(w.t, err)
	return string(text)
}
