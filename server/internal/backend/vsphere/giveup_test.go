package vsphere

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// cloneOnly makes VM "a", whose first attempt at configuration failed for a passing reason.
func (l *lab) cloneOnly() {
	l.t.Helper()
	l.sim.FailNextTask("ReconfigVM_Task", "the file is locked", &types.FileLocked{})
	require.NoError(l.t, l.create("a", plainSpec))
	require.Equal(l.t, backend.Provisioning, l.Await("a", backend.ReasonConfigureFailed).GetState())
}

func (l *lab) setKey(key, value string) {
	l.t.Helper()
	require.NoError(l.t, l.sim.Reconfigure("a", types.VirtualMachineConfigSpec{ExtraConfig: []types.BaseOptionValue{option(key, value)}}))
}

func (l *lab) editPlan(edit func(*plan)) {
	l.t.Helper()
	var todo plan
	require.NoError(l.t, json.Unmarshal([]byte(l.vm("a").ExtraConfig()[planKey]), &todo))
	edit(&todo)
	l.setKey(planKey, backend.Encode(todo))
}

func TestVMThatCanNeverBeConfiguredHasFailed(t *testing.T) {
	// Each case is named by what the machine's message must say.
	for message, spoil := range map[string]func(*lab){
		"key is damaged": func(l *lab) { l.setKey(planKey, "{") },
		"network cards instead of 3": func(l *lab) {
			l.editPlan(func(todo *plan) { todo.Interfaces = make([]ethernet, 3) })
		},
		"no disk at scsi0:9": func(l *lab) {
			l.editPlan(func(todo *plan) { todo.DiskKiB = map[string]int64{"scsi0:9": 1} })
		},
		"no longer exists": func(l *lab) {
			const deleted = "urn:vmomi:InventoryServiceTag:00000000-0000-0000-0000-000000000000:GLOBAL"
			l.editPlan(func(todo *plan) { todo.Tags = []string{deleted} })
		},
		"Invalid configuration for device": func(l *lab) {
			l.sim.FailNextTask("ReconfigVM_Task", "Invalid configuration for device '0'.", &types.InvalidDeviceSpec{})
		},
		"operation is not supported": func(l *lab) {
			l.editPlan(func(todo *plan) { todo.HardwareVersion = "vmx-21" })
			l.sim.FailNextTask("UpgradeVM_Task", "The operation is not supported on the object.", &types.NotSupported{})
		},
	} {
		t.Run(message, func(t *testing.T) {
			l := newLab(t)
			l.cloneOnly()
			spoil(l)
			require.Equal(t, backend.Failed, l.Bootstrap("a", nil).GetState())

			other := l.another()
			before := l.sim.Calls()["ReconfigVM_Task"]
			m := other.Bootstrap("a", workertest.Text(userData))
			assert.Equal(t, backend.Failed, m.GetState())
			assert.Contains(t, m.GetMessage(), message)
			assert.NotEmpty(t, m.GetProviderId(), "the controller repeats the Create of a failed machine that has none")
			assert.Equal(t, lathev1.Call_CALL_DELETE, m.GetNext().GetCall())
			assert.Equal(t, before, l.sim.Calls()["ReconfigVM_Task"], "nothing is tried again")
			assert.False(t, l.vm("a").On)
			other.DeleteUntilGone("a")
		})
	}
}

func TestRefusalThatMayPassIsNoFailure(t *testing.T) {
	for name, cause := range map[string]types.BaseMethodFault{
		"a disk out of reach":  &types.CannotAccessVmDisk{},
		"a host out of reach":  &types.HostCommunication{},
		"a full datastore":     &types.NoDiskSpace{},
		"a device's datastore": &types.InvalidDeviceBacking{},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			l.cloneOnly()
			l.sim.FailNextTask("ReconfigVM_Task", name, cause)
			assert.Equal(t, backend.Provisioning, l.Bootstrap("a", nil).GetState())
			l.Bootstrap("a", nil)
			l.Await("a", backend.ReasonRunning)
		})
	}
}

func TestStartedVMIsNeverGivenUp(t *testing.T) {
	l := newLab(t)
	l.run("a", plainSpec)
	l.setKey(planKey, "{")
	l.sim.FailNextTask("ReconfigVM_Task", "The operation is not supported on the object.", &types.NotSupported{})
	confirm := &lathev1.BootstrapMachineRequest{Ref: workertest.Ref("a"), NodeJoined: true}
	_, err := l.Machines.Bootstrap(t.Context(), confirm)
	require.ErrorContains(t, err, "not supported")
	answer, err := l.Machines.Bootstrap(t.Context(), confirm)
	require.NoError(t, err)
	assert.Equal(t, backend.Running, answer.GetMachine().GetState())
}
