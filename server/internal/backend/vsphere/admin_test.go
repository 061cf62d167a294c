package vsphere

import (
	"encoding/base64"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// These tests have an administrator rename, move, copy and re-register the machine "a", or make it a template.

// runWithHandle makes the machine "a", and returns its VM and its handle.
func (l *lab) runWithHandle() (vcenter.VM, string) {
	l.t.Helper()
	vm := l.run("a", plainSpec)
	answer, err := l.Machines.Get(l.t.Context(), &lathev1.GetMachineRequest{Ref: workertest.Ref("a")})
	require.NoError(l.t, err)
	return vm, answer.GetHandle()
}

// removeKeys removes the VM's extraConfig keys that start with a prefix.
func (l *lab) removeKeys(id, prefix string) {
	l.t.Helper()
	var spec types.VirtualMachineConfigSpec
	for key := range l.vm(vcenter.ByID(id)).ExtraConfig() {
		if strings.HasPrefix(key, prefix) {
			spec.ExtraConfig = append(spec.ExtraConfig, option(key, ""))
		}
	}
	require.NoError(l.t, l.sim.Reconfigure(vcenter.ByID(id), spec))
}

// withAndWithoutStamp runs a test on a machine of this release, and on one without the key that earlier releases lack.
func withAndWithoutStamp(t *testing.T, test func(l *lab, vm vcenter.VM, handle string)) {
	t.Parallel()
	for name, stamped := range map[string]bool{"stamped": true, "from an earlier release": false} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			vm, handle := l.runWithHandle()
			if !stamped {
				l.removeKeys(vm.ID, "lathe.id")
			}
			test(l, vm, handle)
		})
	}
}

func (l *lab) deleteWithHandle(handle string) {
	l.t.Helper()
	wait.For(l.t, "a to be gone", func() string {
		answer, err := l.Machines.Delete(l.t.Context(), &lathev1.DeleteMachineRequest{Ref: workertest.Ref("a"), Handle: handle})
		require.NoError(l.t, err)
		return wait.Unless(answer.GetGone(), answer)
	})
}

// assertEveryCallGives makes each call about "a". It waits for Get, which follows the watch.
func (l *lab) assertEveryCallGives(reason lathev1.ErrorReason, handle string) {
	l.t.Helper()
	ctx, ref := l.t.Context(), workertest.Ref("a")
	_, err := l.Machines.Delete(ctx, &lathev1.DeleteMachineRequest{Ref: ref, Handle: handle})
	require.Equal(l.t, reason, clients.Reason(err), "Delete: %v", err)
	_, err = l.Machines.Bootstrap(ctx, &lathev1.BootstrapMachineRequest{Ref: ref, Handle: handle, NodeJoined: true})
	assert.Equal(l.t, reason, clients.Reason(err), "Bootstrap: %v", err)
	create := l.request("a", plainSpec)
	create.Handle = handle
	_, err = l.Machines.Create(ctx, create)
	assert.Equal(l.t, reason, clients.Reason(err), "Create: %v", err)
	wait.For(l.t, "Get to give "+reason.String(), func() string {
		_, err := l.Machines.Get(ctx, &lathev1.GetMachineRequest{Ref: ref, Handle: handle})
		return wait.Unless(clients.Reason(err) == reason, err)
	})
}

func (l *lab) awaitCopies(machineID string, copies ...string) {
	l.t.Helper()
	slices.Sort(copies)
	l.Until("a", "the copies listed", func(m *lathev1.Machine) bool {
		require.Empty(l.t, m.GetDuplicates())
		return m.GetLocation().GetId() == machineID && slices.Equal(copies, slices.Sorted(slices.Values(m.GetCopies())))
	})
}

func TestATemplateIsNeverGone(t *testing.T) {
	withAndWithoutStamp(t, func(l *lab, vm vcenter.VM, handle string) {
		require.NoError(l.t, l.sim.PowerOff("a"))
		require.NoError(l.t, l.sim.MarkAsTemplate("a"))
		before := l.vm("a")
		for _, worker := range []*lab{l, l.another()} {
			worker.assertEveryCallGives(lathev1.ErrorReason_ERROR_REASON_MARKED_AS_TEMPLATE, handle)
			worker.assertEveryCallGives(lathev1.ErrorReason_ERROR_REASON_MARKED_AS_TEMPLATE, "")
		}
		assert.Equal(l.t, before, l.vm("a"))

		require.NoError(l.t, l.sim.MarkAsVM("a"))
		assert.Equal(l.t, vm.ID, l.Await("a", backend.ReasonPoweredOff).GetLocation().GetId())
		l.deleteWithHandle(handle)
		assert.Empty(l.t, l.disks())
	})
}

func TestATemplateMadeFromACopyDoesNotHoldUpDelete(t *testing.T) {
	withAndWithoutStamp(t, func(l *lab, _ vcenter.VM, handle string) {
		require.NoError(l.t, l.sim.Copy("a", "golden", true))
		require.NoError(l.t, l.sim.MarkAsTemplate("golden"))
		before := l.vm("golden")
		l.deleteWithHandle(handle)
		l.another().deleteWithHandle("")
		assert.Empty(l.t, l.sim.VMs("a"))
		assert.Equal(l.t, before, l.vm("golden"))
	})
}

// The instance UUID still shows which machine the VM was.
func TestAVMWithoutItsMarksIsNeverGoneEvenWithoutAHandle(t *testing.T) {
	l := newLab(t)
	vm, _ := l.runWithHandle()
	l.removeKeys(vm.ID, "lathe.")
	before := l.vm("a")
	for _, worker := range []*lab{l, l.another()} {
		worker.assertEveryCallGives(lathev1.ErrorReason_ERROR_REASON_MARKS_REMOVED, "")
	}
	assert.Equal(t, before, l.vm("a"))
}

func TestARenamedAndMovedVMStaysTheMachine(t *testing.T) {
	withAndWithoutStamp(t, func(l *lab, vm vcenter.VM, handle string) {
		require.NoError(l.t, l.sim.Rename("a", "renamed"))
		require.NoError(l.t, l.sim.Move("renamed", "elsewhere"))
		// The copy takes the name and the place that the machine had.
		require.NoError(l.t, l.sim.Copy("renamed", "a", true))
		copied := l.vm("a")
		for _, worker := range []*lab{l, l.another()} {
			worker.awaitCopies(vm.ID, copied.ID)
		}
		l.deleteWithHandle(handle)
		assert.Empty(l.t, l.sim.VMs("renamed"))
		l.another().deleteWithHandle(handle)
		assert.Equal(l.t, copied, l.vm("a"))
	})
}

func TestAVMThatIsRegisteredAgainStaysTheMachine(t *testing.T) {
	withAndWithoutStamp(t, func(l *lab, vm vcenter.VM, handle string) {
		// The copy's id is lower than the one that the machine gets.
		require.NoError(l.t, l.sim.Copy("a", "copy", true))
		copied := l.vm("copy")
		require.NoError(l.t, l.sim.PowerOff("a"))
		path, err := l.sim.Unregister("a")
		require.NoError(l.t, err)
		id, err := l.sim.Register(path, "elsewhere")
		require.NoError(l.t, err)
		require.NoError(l.t, l.sim.PowerOn("a"))

		for _, worker := range []*lab{l, l.another()} {
			worker.awaitCopies(id, copied.ID)
			answer, err := worker.Machines.Bootstrap(l.t.Context(), &lathev1.BootstrapMachineRequest{Ref: workertest.Ref("a"), Handle: handle})
			require.NoError(l.t, err)
			assert.Equal(l.t, "vsphere://"+vm.Config.Uuid, answer.GetMachine().GetProviderId())
		}
		l.deleteWithHandle(handle)
		assert.Empty(l.t, l.sim.VMs("a"))
		assert.Equal(l.t, copied, l.vm("copy"))
	})
}

func TestACopyUnderAnotherNameIsLeftAlone(t *testing.T) {
	withAndWithoutStamp(t, func(l *lab, vm vcenter.VM, handle string) {
		require.NoError(l.t, l.sim.Copy("a", "copy", true))
		require.NoError(l.t, l.sim.PowerOn("copy"))
		copied := l.vm("copy")
		l.awaitCopies(vm.ID, copied.ID)

		l.deleteWithHandle("")
		assert.Empty(l.t, l.sim.VMs("a"))
		l.another().deleteWithHandle(handle)
		l.another().deleteWithHandle("")
		_, err := l.another().Get("a")
		assert.Equal(l.t, lathev1.ErrorReason_ERROR_REASON_MACHINE_NOT_FOUND, clients.Reason(err))
		l.run("a", plainSpec)
		assert.Equal(l.t, copied, l.vm("copy"))
	})
}

// Without a stamp, only its age and the handle tell this copy from the machine.
func TestACopyUnderTheSameNameIsLeftAlone(t *testing.T) {
	withAndWithoutStamp(t, func(l *lab, vm vcenter.VM, handle string) {
		require.NoError(l.t, l.sim.Copy("a", "a", true, "restores"))
		copied := l.sim.VMs("a")[1]
		l.awaitCopies(vm.ID, copied.ID)

		l.deleteWithHandle(handle)
		assert.Equal(l.t, copied, l.vm("a"))
		l.another().deleteWithHandle(handle)
		assert.Equal(l.t, copied, l.vm("a"))
	})
}

// The watch has no handle to go by, so it takes this copy for the machine. If Get answered with the watch's report, its
// handle would name the copy too, and a Delete with that handle would destroy it.
func TestGetWithAHandleDoesNotAnswerWithACopyFromTheWatch(t *testing.T) {
	l := newLab(t)
	vm, handle := l.runWithHandle()
	l.removeKeys(vm.ID, stampKey)
	require.NoError(t, l.sim.Copy("a", "a", true, "restores"))
	copied := l.sim.VMs("a")[1]
	require.NoError(t, l.sim.Destroy(vcenter.ByID(vm.ID)))

	for _, handle := range []string{handle, withoutVMXPath(t, handle)} {
		worker := l.another()
		worker.AwaitHealth(lathev1.HealthState_HEALTH_STATE_HEALTHY)
		worker.awaitCopies(copied.ID)
		_, err := worker.Machines.Get(t.Context(), &lathev1.GetMachineRequest{Ref: workertest.Ref("a"), Handle: handle})
		workertest.Refused(t, err, fault.MachineNotFound)
		assert.ErrorContains(t, err, "which Lathe leaves alone: "+copied.ID)
	}
}

func TestACopyOfAHeldMachineIsNeverStarted(t *testing.T) {
	l := newLab(t)
	request := l.request("a", plainSpec)
	request.Bootstrap = nil
	_, err := l.Machines.Create(t.Context(), request)
	require.NoError(t, err)
	l.Await("a", backend.ReasonWaitingForData)
	require.NoError(t, l.sim.Copy("a", "a", true, "restores"))
	copied := l.sim.VMs("a")[1]
	require.NoError(t, l.sim.Destroy("a"))

	_, err = l.another().Machines.Bootstrap(t.Context(), &lathev1.BootstrapMachineRequest{Ref: workertest.Ref("a"), Bootstrap: workertest.Text(userData)})
	assert.Equal(t, lathev1.ErrorReason_ERROR_REASON_MACHINE_NOT_FOUND, clients.Reason(err))
	assert.Equal(t, copied, l.vm("a"))
}

func TestTheStampIsRenewedWhenTheVMIsRegisteredAgain(t *testing.T) {
	l := newLab(t)
	l.runWithHandle()
	require.NoError(t, l.sim.PowerOff("a"))
	path, err := l.sim.Unregister("a")
	require.NoError(t, err)
	id, err := l.sim.Register(path)
	require.NoError(t, err)

	worker := l.another()
	machine := worker.Await("a", backend.ReasonPoweredOff)
	assert.Equal(t, lathev1.Call_CALL_BOOTSTRAP, machine.GetNext().GetCall())
	assert.Equal(t, lathev1.BootstrapState_BOOTSTRAP_STATE_SUCCEEDED, machine.GetBootstrap().GetState())
	assert.Nil(t, worker.Bootstrap("a", nil).GetNext())
	assert.Contains(t, l.vm("a").ExtraConfig()[stampKey], `"`+id+`"`)
	assert.False(t, l.vm("a").On)
}

func TestAHeldVMWhoseProgressWasClearedStillTakesItsData(t *testing.T) {
	l := newLab(t)
	request := l.request("a", plainSpec)
	request.Bootstrap = nil
	_, err := l.Machines.Create(t.Context(), request)
	require.NoError(t, err)
	l.Await("a", backend.ReasonWaitingForData)
	l.removeKeys(l.vm("a").ID, progressKey)

	l.Bootstrap("a", workertest.Text(userData))
	l.Await("a", backend.ReasonRunning)
	assert.Equal(t, userData, string(l.sim.BootedWith("a")))
}

// withoutVMXPath returns a handle with the lookup hint of an earlier release.
func withoutVMXPath(t *testing.T, handle string) string {
	return editHandle(t, handle, `,\\"vmx\\":\\"[^"]*\\"`, "")
}

// editHandle replaces what a pattern matches in a handle's JSON.
func editHandle(t *testing.T, handle, pattern, replacement string) string {
	decoded, err := base64.RawURLEncoding.DecodeString(handle)
	require.NoError(t, err)
	edited := regexp.MustCompile(pattern).ReplaceAll(decoded, []byte(replacement))
	require.NotEqual(t, string(decoded), string(edited))
	return base64.RawURLEncoding.EncodeToString(edited)
}

func TestACopyIsToldByItsPlaceWithAnEarlierReleasesHandle(t *testing.T) {
	l := newLab(t)
	vm, handle := l.runWithHandle()
	handle = withoutVMXPath(t, handle)
	l.removeKeys(vm.ID, stampKey)
	require.NoError(t, l.sim.Copy("a", "a", true, "restores"))
	copied := l.sim.VMs("a")[1]
	require.NoError(t, l.sim.PowerOff("a"))
	path, err := l.sim.Unregister("a")
	require.NoError(t, err)
	_, err = l.sim.Register(path, "elsewhere")
	require.NoError(t, err)

	l.another().deleteWithHandle(handle)
	assert.Equal(t, copied, l.vm("a"))
	l.another().deleteWithHandle(handle)
	assert.Equal(t, copied, l.vm("a"))
}
