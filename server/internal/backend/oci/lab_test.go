package oci

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/config/configpb"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

const userData = "#cloud-config\n"

// spec has a place for more keys.
func spec(more string) string {
	return "oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, vnic: {subnet: nodes}, " + more + "}"
}

// lab is a simulated region and a worker.
type lab struct {
	*workertest.Worker
	t   testing.TB
	sim *sim.Cloud
}

func newLab(t *testing.T, switches sim.Unverified) *lab {
	t.Helper()
	t.Parallel()
	return startCloud(t, sim.Options{WorkTime: 10 * time.Millisecond, PageSize: 2, Unverified: switches}).another()
}

// bothWays runs a test under each answer to what Oracle does not document.
func bothWays(t *testing.T, test func(*testing.T, *lab)) {
	t.Parallel()
	for name, switches := range map[string]sim.Unverified{"one way": {}, "other way": sim.OtherWay, "failures spend tokens": {FailureSpendsToken: true}} {
		t.Run(name, func(t *testing.T) { test(t, newLab(t, switches)) })
	}
}

func startCloud(t testing.TB, options sim.Options) *lab {
	cloud, err := sim.Start(options)
	require.NoError(t, err)
	t.Cleanup(cloud.Close)
	return &lab{t: t, sim: cloud}
}

func (l *lab) site() *lathev1.OCISite {
	return &lathev1.OCISite{
		CompartmentId: l.sim.Compartment, Region: sim.Region, Tenancy: sim.Tenancy, User: sim.User, Fingerprint: sim.Fingerprint, Key: sim.Key(),
		Endpoints: &lathev1.OCIEndpoints{All: l.sim.URL}, Ca: l.sim.CA(), PollInterval: durationpb.New(50 * time.Millisecond),
	}
}

// another starts one more worker.
func (l *lab) another(edits ...func(*lathev1.OCISite)) *lab {
	block := l.site()
	for _, edit := range edits {
		edit(block)
	}
	return &lab{Worker: workertest.Start(l.t, Driver, &configpb.Site{Backend: &configpb.Site_Oci{Oci: block}}), t: l.t, sim: l.sim}
}

func (l *lab) request(name, spec string) *lathev1.CreateMachineRequest {
	return &lathev1.CreateMachineRequest{Ref: workertest.Ref(name), Spec: workertest.Spec(l.t, spec), Bootstrap: workertest.Text(userData)}
}

func (l *lab) send(request *lathev1.CreateMachineRequest) error {
	_, err := l.Machines.Create(l.t.Context(), request)
	return err
}

func (l *lab) create(name, spec string) error { return l.send(l.request(name, spec)) }

// run makes a machine and takes every step, and returns its handle.
func (l *lab) run(name, spec string) (*lathev1.Machine, string) {
	l.t.Helper()
	require.NoError(l.t, l.create(name, spec))
	return l.finish(name)
}

func (l *lab) finish(name string) (m *lathev1.Machine, handle string) {
	l.t.Helper()
	wait.For(l.t, name+" to finish", func() string {
		answer, err := l.Machines.Bootstrap(l.t.Context(), &lathev1.BootstrapMachineRequest{Ref: workertest.Ref(name)})
		require.NoError(l.t, err)
		m, handle = answer.GetMachine(), answer.GetHandle()
		return wait.Unless(m.GetState() == backend.Running && m.GetNext() == nil, m)
	})
	return m, handle
}

func (l *lab) only(name string) sim.Doc {
	l.t.Helper()
	instances := l.sim.Live("instances", name)
	require.Len(l.t, instances, 1)
	return instances[0]
}

// kill terminates a machine's instance behind Lathe's back.
func (l *lab) kill(name string) {
	l.sim.Terminate(l.only(name).Text("id"))
	wait.For(l.t, name+" to die", func() string { return wait.Unless(len(l.sim.Live("instances", name)) == 0, "it") })
}
