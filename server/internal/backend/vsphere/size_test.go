package vsphere

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func TestEveryWorkerKnowsAMachinesClusterAndSize(t *testing.T) {
	l := newLab(t)
	other := l.another()
	has := func(cpus int32) func(*lathev1.Machine) bool {
		return func(m *lathev1.Machine) bool {
			return m.GetCluster() == "c" && m.GetSize().GetCpus() == cpus && m.GetSize().GetMemoryMib() == 2048
		}
	}
	finishClone := l.sim.HoldTasks("CloneVM_Task")
	request := l.request("a", cloneOf("ubuntu-2404, cpus: 4"))
	request.Cluster = &lathev1.ClusterInfo{Name: "c"}
	answer, err := l.Machines.Create(t.Context(), request)
	require.NoError(t, err)
	assert.True(t, has(4)(answer.GetMachine()), "%v", answer)
	assert.Equal(t, backend.ReasonCloning.String(), other.Until("a", "its size while it is cloned", has(4)).GetReason())

	finishClone()
	assert.True(t, has(4)(other.Await("a", backend.ReasonRunning)))
	// The size is the VM's own and no mark, so a VM of an earlier release has one too.
	require.NoError(t, l.sim.Reconfigure("a", types.VirtualMachineConfigSpec{NumCPUs: 8}))
	other.Until("a", "its new size", has(8))
}

func TestAQuotaCountsTheTemplatesSize(t *testing.T) {
	l := newLab(t)
	tenant := l.withConfig(`cpuQuotas: {"*": 3}`).As("team-a")
	l.sim.HoldTasks("CloneVM_Task")
	require.NoError(t, tenant.Create("a", plainSpec))
	workertest.Refused(t, tenant.Create("b", plainSpec), fault.QuotaExceeded)
	require.NoError(t, tenant.Create("c", cloneOf("ubuntu-2404, cpus: 1")))
	assert.Equal(t, 2, l.sim.Calls()["CloneVM_Task"])
}

func TestANonPersistentRootDiskIsReported(t *testing.T) {
	l := newLab(t)
	require.NoError(t, l.sim.Copy(vcenter.Template, "kiosk", false))
	require.NoError(t, l.makeNonPersistent("kiosk"))
	l.run("a", cloneOf("kiosk"))
	l.run("b", plainSpec)
	other := l.another()
	other.AwaitHealth(healthy)
	assert.True(t, other.Await("a", backend.ReasonRunning).GetEphemeralRootDisk())
	assert.False(t, other.Await("b", backend.ReasonRunning).GetEphemeralRootDisk())
}
