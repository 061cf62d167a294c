package e2e

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const userData = "#cloud-config\n# a secret\n"

func startVCenter(t *testing.T) *vcenter.VCenter {
	sim, err := vcenter.Start(vcenter.Options{})
	require.NoError(t, err)
	t.Cleanup(sim.Close)
	return sim
}

func vsphereConfig(sim *vcenter.VCenter) string {
	return fmt.Sprintf("sites: {vsphere: {vsphere: {url: %q, username: lathe, password: %q, ca: %q}, limits: {requestsPerSecond: 10000}}}",
		sim.URL, sim.Password(), sim.CA())
}

func vsphereWorker(t *testing.T, sim *vcenter.VCenter) worker {
	return startWorker(t, nil, "--config", writeFile(t, t.TempDir()+"/lathe.yaml", vsphereConfig(sim)))
}

func vsphereRequest(name string) *lathev1.CreateMachineRequest {
	return &lathev1.CreateMachineRequest{
		Ref:       &lathev1.Ref{Site: "vsphere", Name: name},
		Spec:      &lathev1.MachineSpec{Backend: &lathev1.MachineSpec_Vsphere{Vsphere: &lathev1.VSphereMachine{Template: vcenter.Template}}},
		Bootstrap: &lathev1.BootstrapData{Content: &lathev1.BootstrapData_Text{Text: userData}},
	}
}

func (w worker) awaitRunning(t *testing.T, ref *lathev1.Ref) {
	t.Helper()
	wait.For(t, ref.GetName()+" to run", func() string {
		answer, err := w.Machines.Get(t.Context(), &lathev1.GetMachineRequest{Ref: ref})
		require.NoError(t, err)
		return wait.Unless(answer.GetMachine().GetState() == lathev1.MachineState_MACHINE_STATE_RUNNING, answer)
	})
}

func (w worker) deleteUntilGone(t *testing.T, ref *lathev1.Ref) {
	t.Helper()
	wait.For(t, ref.GetName()+" to be gone", func() string {
		answer, err := w.Machines.Delete(t.Context(), &lathev1.DeleteMachineRequest{Ref: ref})
		require.NoError(t, err)
		return wait.Unless(answer.GetGone(), answer)
	})
}

// createAtOnce sends 100 requests side by side, spread over the workers.
func createAtOnce(t *testing.T, workers []worker, request func(int) *lathev1.CreateMachineRequest) {
	t.Helper()
	var group errgroup.Group
	for i := range 100 {
		group.Go(func() error {
			_, err := workers[i%len(workers)].Machines.Create(t.Context(), request(i))
			return err
		})
	}
	require.NoError(t, group.Wait())
}

func TestParallelCreatesOnTwoWorkers(t *testing.T) {
	sim := startVCenter(t)
	workers := []worker{vsphereWorker(t, sim), vsphereWorker(t, sim)}
	same := vsphereRequest("same")
	createAtOnce(t, workers, func(int) *lathev1.CreateMachineRequest { return same })
	workers[0].awaitRunning(t, same.GetRef())
	assert.Len(t, sim.VMs(""), 1)

	different := func(i int) *lathev1.CreateMachineRequest { return vsphereRequest(fmt.Sprint("node-", i)) }
	createAtOnce(t, workers, different)
	for i := range 100 {
		workers[0].awaitRunning(t, different(i).GetRef())
	}
	assert.Len(t, sim.VMs(""), 101)
	assert.Equal(t, 2, sim.Calls()["Login"])

	for _, w := range workers {
		assert.Zero(t, w.Stop(syscall.SIGTERM))
	}
	assert.Zero(t, sim.Sessions(), "a worker logs out as it stops")
}

func TestWorkerKilledBetweenCloneAndPowerOn(t *testing.T) {
	t.Parallel()
	for _, heldAt := range []string{"CloneVM_Task", "ReconfigVM_Task"} {
		sim := startVCenter(t)
		release := sim.HoldTasks(heldAt)
		first := vsphereWorker(t, sim)
		kept, dropped := vsphereRequest("kept"), vsphereRequest("dropped")
		for _, request := range []*lathev1.CreateMachineRequest{kept, dropped} {
			_, err := first.Machines.Create(t.Context(), request)
			require.NoError(t, err)
		}
		wait.For(t, "both tasks", func() string { return wait.Unless(sim.Calls()[heldAt] == 2, sim.Calls()) })
		first.Stop(os.Kill)
		release()
		wait.For(t, "both clones", func() string { return wait.Unless(len(sim.VMs("")) == 2, "fewer") })
		require.Zero(t, sim.Calls()["PowerOnVM_Task"])

		second := vsphereWorker(t, sim)
		_, err := second.Machines.Bootstrap(t.Context(), &lathev1.BootstrapMachineRequest{Ref: kept.GetRef()})
		require.NoError(t, err)
		second.awaitRunning(t, kept.GetRef())
		second.deleteUntilGone(t, dropped.GetRef())
		left := sim.VMs("")
		require.Len(t, left, 1)
		assert.Equal(t, userData, string(left[0].GuestInfo("guestinfo.userdata")))
	}
}

func TestRepointedSite(t *testing.T) {
	t.Parallel()
	first, second := startVCenter(t), startVCenter(t)
	config := writeFile(t, t.TempDir()+"/lathe.yaml", vsphereConfig(first))
	w, request := startWorker(t, nil, "--config", config), vsphereRequest("a")
	created, err := w.Machines.Create(t.Context(), request)
	require.NoError(t, err)
	w.awaitRunning(t, request.GetRef())

	writeFile(t, config, vsphereConfig(second))
	w.Await("config reloaded")
	_, getErr := w.Machines.Get(t.Context(), &lathev1.GetMachineRequest{Ref: request.GetRef(), Handle: created.GetHandle()})
	_, deleteErr := w.Machines.Delete(t.Context(), &lathev1.DeleteMachineRequest{Ref: request.GetRef(), Handle: created.GetHandle()})
	for _, err := range []error{getErr, deleteErr} {
		assert.Equal(t, lathev1.ErrorReason_ERROR_REASON_SITE_CHANGED, clients.Reason(err), "%v", err)
	}
}

func TestGovcVariablesAndTraces(t *testing.T) {
	t.Parallel()
	sim := startVCenter(t)
	w := startWorker(t, []string{
		"GOVC_URL=" + sim.URL, "GOVC_USERNAME=" + vcenter.Username, "GOVC_PASSWORD=" + sim.Password(), "GOVC_INSECURE=1",
		"OTEL_TRACES_EXPORTER=console", "OTEL_SERVICE_NAME=worker-7",
	}, "--log-level", "debug")
	request := vsphereRequest("a")
	_, err := w.Machines.Create(t.Context(), request)
	require.NoError(t, err)
	w.awaitRunning(t, request.GetRef())
	require.Zero(t, w.Stop(syscall.SIGINT))

	for _, text := range []string{`"Name":"lathe.v1.MachineService/Create"`, `"Name":"vsphere CloneVM_Task"`, "worker-7", "trace_id="} {
		assert.Contains(t, w.String(), text)
	}
	assert.NotContains(t, w.String(), sim.Password())
	assert.NotContains(t, w.String(), "a secret")
}
