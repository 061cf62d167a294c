package vsphere

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func TestFailedCloneIsReportedOnAnyWorker(t *testing.T) {
	l := newLab(t)
	l.sim.FailNextTask("CloneVM_Task", "Insufficient disk space on datastore 'LocalDS_0'.", &types.NoDiskSpace{})
	require.NoError(t, l.create("a", plainSpec))
	other := l.another()
	for _, worker := range []*lab{l, other} {
		m := worker.Await("a", backend.ReasonCloneFailed)
		assert.Equal(t, backend.Failed, m.GetState())
		assert.Contains(t, m.GetMessage(), "Insufficient disk space on datastore 'LocalDS_0'. (NoDiskSpace)")
		assert.Contains(t, m.GetLocation().GetTask(), "task-")
	}

	other.DeleteUntilGone("a")
	_, err := l.Get("a")
	workertest.Refused(t, err, fault.MachineNotFound)
	l.run("a", plainSpec)
}

func TestCreateTriesAgainAfterAFailedClone(t *testing.T) {
	l := newLab(t)
	l.sim.FailNextTask("CloneVM_Task", "no", &types.NoDiskSpace{})
	require.NoError(t, l.create("a", plainSpec))
	l.Await("a", backend.ReasonCloneFailed)
	l.run("a", plainSpec)
	l.DeleteUntilGone("a")
	_, err := l.another().Get("a")
	workertest.Refused(t, err, fault.MachineNotFound)
}

func TestFailedStepIsReportedOnAnyWorkerAndRepeated(t *testing.T) {
	for method, reason := range map[string]backend.Reason{
		"ReconfigVM_Task": backend.ReasonConfigureFailed,
		"PowerOnVM_Task":  backend.ReasonStartFailed,
	} {
		t.Run(method, func(t *testing.T) {
			l := newLab(t)
			l.sim.FailNextTask(method, "The host does not have sufficient memory.", &types.InsufficientMemoryResourcesFault{})
			require.NoError(t, l.create("a", plainSpec))
			for _, worker := range []*lab{l, l.another()} {
				m := worker.Await("a", reason)
				assert.Equal(t, backend.Provisioning, m.GetState())
				assert.Contains(t, m.GetMessage(), "The host does not have sufficient memory.")
				assert.Equal(t, 30*time.Second, m.GetNext().GetAfter().AsDuration())
			}
			l.Bootstrap("a", nil)
			l.Await("a", backend.ReasonRunning)
		})
	}
}

func TestRunningCloneIsFoundWithoutNotes(t *testing.T) {
	l := newLab(t)
	l.sim.Deny("LogUserEvent")
	release := l.sim.HoldTasks("CloneVM_Task")
	require.NoError(t, l.create("a", plainSpec))

	other := l.another()
	other.Await("a", backend.ReasonCloning)
	require.NoError(t, other.create("a", plainSpec))
	assert.Len(t, l.sim.Clones(), 1)
	assert.False(t, other.Delete("a").GetGone())
	assert.True(t, other.Delete("b").GetGone(), "a clone of another name holds nothing up")
	release()
	other.DeleteUntilGone("a")
	assert.Empty(t, l.sim.VMs(""))
}

func TestCloneOfUnknownNameLeavesAbsenceUnconfirmed(t *testing.T) {
	l := newLab(t)
	l.sim.Deny("QueryEvents")
	release := l.sim.HoldTasks("CloneVM_Task")
	require.NoError(t, l.create("a", plainSpec))

	other := l.another()
	_, err := other.Get("a")
	workertest.Refused(t, err, fault.BackendBusy)
	assert.Equal(t, backend.ReasonWaitingForCreate.String(), other.Delete("a").GetMachine().GetReason())
	release()
	other.Await("a", backend.ReasonRunning)
}

func TestHeldMachineThatSomeoneStartedIsBootedAgainWithItsData(t *testing.T) {
	l := newLab(t)
	request := l.request("a", plainSpec)
	request.Bootstrap = nil
	_, err := l.Machines.Create(t.Context(), request)
	require.NoError(t, err)
	l.Await("a", backend.ReasonWaitingForData)
	early := l.vm("a").GuestInfo(metadataKey)
	require.NoError(t, l.sim.PowerOn("a"))

	l.Bootstrap("a", workertest.Text(userData))
	l.Await("a", backend.ReasonRunning)
	assert.Equal(t, 1, l.sim.Calls()["PowerOffVM_Task"])
	assert.NotEqual(t, early, l.vm("a").GuestInfo(metadataKey), "cloud-init runs again only for a new instance id")
}

func TestDeleteAsksTheGuestFirst(t *testing.T) {
	l := newLab(t)
	l.run("a", plainSpec)
	l.DeleteUntilGone("a")
	assert.Equal(t, 1, l.sim.Calls()["ShutdownGuest"])
	assert.Zero(t, l.sim.Calls()["PowerOffVM_Task"])
}

func TestDeleteCutsThePowerAfterTheDeadlineOnAnyWorker(t *testing.T) {
	l := newLab(t)
	l.sim.IgnoreShutdown()
	l.run("a", "vsphere: {template: ubuntu-2404, shutdownTimeoutSeconds: 600}")
	assert.Equal(t, backend.ReasonShuttingDown.String(), l.Delete("a").GetMachine().GetReason())

	other := l.another()
	other.Clock.Skip(5 * time.Minute)
	assert.False(t, other.Delete("a").GetGone())
	assert.True(t, l.vm("a").On)
	workertest.Refused(t, other.create("a", plainSpec), fault.MachineDeleting)

	other.Clock.Skip(5 * time.Minute)
	assert.True(t, other.Delete("a").GetGone())
	assert.Equal(t, 1, l.sim.Calls()["ShutdownGuest"])
}

func TestDeleteSparesDisksThatLatheDidNotMake(t *testing.T) {
	l := newLab(t)
	l.run("a", "vsphere: {template: ubuntu-2404, dataDisks: [{sizeGiB: 1}]}")
	require.NoError(t, l.sim.AttachDisk("a", 5, "[LocalDS_0] volume.vmdk"))
	require.Len(t, l.disks(), 3)
	l.DeleteUntilGone("a")
	assert.Equal(t, []string{"[LocalDS_0] volume.vmdk"}, l.disks())
}

func TestFailedDestroyIsReportedAndRepeated(t *testing.T) {
	l := newLab(t)
	l.run("a", "vsphere: {template: ubuntu-2404, shutdownTimeoutSeconds: 0}")
	l.sim.FailNextTask("Destroy_Task", "Unable to access file since it is locked", &types.FileLocked{})
	m := l.Delete("a").GetMachine()
	assert.Equal(t, backend.ReasonRemoveFailed.String(), m.GetReason())
	assert.Contains(t, m.GetMessage(), "it is locked")
	assert.True(t, l.Delete("a").GetGone())
}

func TestUnreachableHostIsNeitherFailureNorAbsence(t *testing.T) {
	l := newLab(t)
	l.run("a", plainSpec)
	require.NoError(t, l.sim.SetConnection("a", types.VirtualMachineConnectionStateDisconnected))
	assert.Equal(t, backend.Stopped, l.Await("a", backend.ReasonHostUnreachable).GetState())
	assert.False(t, l.Delete("a").GetGone())
	require.NoError(t, l.sim.SetConnection("a", types.VirtualMachineConnectionStateConnected))
	l.DeleteUntilGone("a")
}

func TestCopyOfAMachineIsNotTheMachine(t *testing.T) {
	l := newLab(t)
	l.run("a", plainSpec)
	require.NoError(t, l.sim.Copy("a", "a", false, "backups"))
	copied := l.sim.VMs("a")[1]
	require.Contains(t, copied.ExtraConfig(), marksKey)
	l.DeleteUntilGone("a")
	assert.Equal(t, copied, l.vm("a"))
}

func TestRenamedVMIsStillTheMachine(t *testing.T) {
	l := newLab(t)
	l.run("a", plainSpec)
	require.NoError(t, l.sim.Reconfigure("a", types.VirtualMachineConfigSpec{Name: "renamed"}))
	other := l.another()
	require.NoError(t, other.create("a", plainSpec))
	assert.Len(t, l.sim.Clones(), 1)
	other.DeleteUntilGone("a")
	assert.Empty(t, l.sim.VMs(""))
}

func TestCallsPerMachine(t *testing.T) {
	l := newLab(t)
	l.run("first", plainSpec)
	count := func() (total int) {
		for method, calls := range l.sim.Calls() {
			// The watch's polls serve every machine.
			if method != "WaitForUpdatesEx" {
				total += calls
			}
		}
		return total
	}
	searches := func() int { return l.sim.Calls()["FindAllByUuid"] }
	before, searchesBefore := count(), searches()
	l.run("second", plainSpec)
	t.Log(count()-before, "calls")
	assert.LessOrEqual(t, count()-before, 15, "%v", l.sim.Calls())
	assert.Equal(t, 2, searches()-searchesBefore, "one before the clone, and one before the VM is started")

	before = count()
	for range 20 {
		l.Await("second", backend.ReasonRunning)
	}
	assert.Equal(t, before, count(), "Get is answered from the watch")
}

func TestAVMThatHasGoneIsSearchedForOnce(t *testing.T) {
	l := newLab(t)
	l.run("a", plainSpec)
	answer, err := l.Machines.Get(t.Context(), &lathev1.GetMachineRequest{Ref: workertest.Ref("a")})
	require.NoError(t, err)
	l.DeleteUntilGone("a")

	other := l.another()
	other.AwaitHealth(healthy)
	before := l.sim.Calls()["FindAllByUuid"]
	deleted, err := other.Machines.Delete(t.Context(), &lathev1.DeleteMachineRequest{Ref: workertest.Ref("a"), Handle: answer.GetHandle()})
	require.NoError(t, err)
	assert.True(t, deleted.GetGone())
	assert.Equal(t, 1, l.sim.Calls()["FindAllByUuid"]-before)
}

func TestWatchSeesAnotherWorkersClone(t *testing.T) {
	l := newLab(t)
	l.AwaitHealth(healthy)
	l.sim.HoldTasks("CloneVM_Task")
	require.NoError(t, l.another().create("a", plainSpec))
	wait.For(t, "List to show the clone", func() string {
		page, err := l.Machines.List(t.Context(), &lathev1.ListMachinesRequest{Ref: &lathev1.Selector{Site: workertest.SiteName}})
		require.NoError(t, err)
		return wait.Unless(len(page.GetMachines()) == 1 && page.GetMachines()[0].GetReason() == "CLONING", page)
	})
}
