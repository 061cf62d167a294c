package vsphere

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/config/configpb"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

const (
	plainSpec = "vsphere: {template: ubuntu-2404}"
	userData  = "#cloud-config\n"
	healthy   = lathev1.HealthState_HEALTH_STATE_HEALTHY
	unhealthy = lathev1.HealthState_HEALTH_STATE_UNHEALTHY
)

// lab is a simulated vCenter and a worker.
type lab struct {
	*workertest.Worker
	t   *testing.T
	sim *vcenter.VCenter
}

func newLab(t *testing.T, edits ...func(*lathev1.VSphereSite)) *lab {
	t.Helper()
	return newLabWith(t, vcenter.Options{}, edits...)
}

func newLabWith(t *testing.T, options vcenter.Options, edits ...func(*lathev1.VSphereSite)) *lab {
	t.Helper()
	t.Parallel()
	sim, err := vcenter.Start(options)
	require.NoError(t, err)
	t.Cleanup(sim.Close)
	return (&lab{t: t, sim: sim}).another(edits...)
}

// another starts one more worker on the same vCenter.
func (l *lab) another(edits ...func(*lathev1.VSphereSite)) *lab {
	block := &lathev1.VSphereSite{Url: l.sim.URL, Username: vcenter.Username, Password: l.sim.Password(), Ca: l.sim.CA()}
	for _, edit := range edits {
		edit(block)
	}
	worker := workertest.Start(l.t, Driver, &configpb.Site{Backend: &configpb.Site_Vsphere{Vsphere: block}})
	return &lab{Worker: worker, t: l.t, sim: l.sim}
}

func (l *lab) request(name, spec string) *lathev1.CreateMachineRequest {
	return &lathev1.CreateMachineRequest{Ref: workertest.Ref(name), Spec: workertest.Spec(l.t, spec), Bootstrap: workertest.Text(userData)}
}

func (l *lab) create(name, spec string) error {
	_, err := l.Machines.Create(l.t.Context(), l.request(name, spec))
	return err
}

// run makes a machine, and returns its VM once every step is done.
func (l *lab) run(name, spec string) vcenter.VM {
	l.t.Helper()
	require.NoError(l.t, l.create(name, spec))
	l.Until(name, "finished", func(m *lathev1.Machine) bool { return m.GetState() == backend.Running && m.GetNext() == nil })
	return l.vm(name)
}

func (l *lab) vm(name string) vcenter.VM {
	l.t.Helper()
	vms := l.sim.VMs(name)
	require.Len(l.t, vms, 1)
	return vms[0]
}

func (l *lab) disks() []string {
	files, err := l.sim.Disks()
	require.NoError(l.t, err)
	return files
}
