package vsphere

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// These values are on users' VMs. A change that needs them edited needs a migration.
func TestAVMOfFormatOneIsFinishedAndDeleted(t *testing.T) {
	l := newLab(t)
	require.NoError(t, l.sim.Copy(vcenter.Template, "old", false))
	require.NoError(t, l.sim.Reconfigure("old", types.VirtualMachineConfigSpec{
		InstanceUuid: "240f03b9-f818-577b-806b-90aca2a611b7", Uuid: "0b6cbb1e-6d3e-4c83-9c2b-0f3f6f0f8a11",
		ExtraConfig: []types.BaseOptionValue{
			option("lathe.marks", `{"version":1,"name":"old","role":"Worker","specHash":"89f2d845b1935c6e6da310cf0b9ab807",`+
				`"created":"2026-12-01T10:00:00Z","datacenter":"datacenter-1","biosUUID":"0b6cbb1e-6d3e-4c83-9c2b-0f3f6f0f8a11",`+
				`"shutdownSeconds":120,"disks":["scsi0:0"]}`),
			option("lathe.plan", `{"interfaces":[{"set-name":"eth0","dhcp4":false,"dhcp6":false,"addresses":["192.0.2.7/24"]}]}`),
			option("lathe.progress", `{}`),
		},
	}))

	_, err := l.Machines.Create(t.Context(), &lathev1.CreateMachineRequest{
		Ref: workertest.Ref("old"), Spec: workertest.Spec(t, plainSpec), Bootstrap: workertest.Text(userData),
	})
	require.NoError(t, err)
	m := l.Await("old", backend.ReasonRunning)
	assert.Equal(t, "192.0.2.7", m.GetAddresses()[0].GetAddress())
	assert.Equal(t, time.Date(2026, 12, 1, 10, 0, 0, 0, time.UTC), m.GetCreatedAt().AsTime())
	assert.Empty(t, l.sim.Clones())
	l.DeleteUntilGone("old")
	assert.Empty(t, l.disks())
}
