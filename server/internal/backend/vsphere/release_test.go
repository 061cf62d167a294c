package vsphere

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func (l *lab) release(name string) (providerID string, err error) {
	answer, err := l.Machines.Release(l.t.Context(), &lathev1.ReleaseMachineRequest{Ref: workertest.Ref(name)})
	return answer.GetProviderId(), err
}

func (l *lab) mustRelease(name string) (providerID string) {
	l.t.Helper()
	providerID, err := l.release(name)
	require.NoError(l.t, err)
	return providerID
}

func assertHasNoKeyOfLathes(t *testing.T, vm vcenter.VM) {
	t.Helper()
	for key, value := range vm.ExtraConfig() {
		assert.False(t, isLathesKey(key, value), key)
	}
}

func TestReleaseUndoesAnAdoption(t *testing.T) {
	l := newLab(t)
	made := l.runCAPV(vcenter.CAPVSpec{Name: "a"})
	before := l.vm("a")
	handle := l.mustAdopt("a", made.ProviderID).GetHandle()

	lost := l.sim.LoseNextAnswer("ReconfigVM_Task")
	_, err := l.release("a")
	require.Error(t, err)
	require.True(t, lost())
	l.mustRelease("a")
	assert.Empty(t, l.mustRelease("a"))
	l.awaitListed(0)

	fresh := l.another()
	assert.True(t, fresh.Delete("a").GetGone())
	workertest.Refused(t, fresh.create("a", plainSpec), fault.NameTaken)
	fresh.assertEveryCallGives(fault.MarksRemoved, handle)
	assertHasNoKeyOfLathes(t, l.vm("a"))
	assertOnlyLathesKeysDiffer(t, before, l.vm("a"))

	l.mustAdopt("a", made.ProviderID)
}

func TestAVMThatLatheMadeIsReleasedAndAdoptedAgain(t *testing.T) {
	withAndWithoutStamp(t, func(l *lab, vm vcenter.VM, handle string) {
		providerID := l.mustRelease("a")
		assert.Equal(l.t, providerIDOf(vm), providerID)
		l.another().assertEveryCallGives(fault.MarksRemoved, "")
		l.assertEveryCallGives(fault.MarksRemoved, handle)
		assertHasNoKeyOfLathes(l.t, l.vm("a"))
		assertOnlyLathesKeysDiffer(l.t, vm, l.vm("a"))

		other := l.runCAPV(vcenter.CAPVSpec{Name: "other"})
		l.requireAdoptRefused(adoptRequest("a", other.ProviderID), fault.NameTaken, "another VM")
		require.NoError(l.t, l.sim.DestroyCAPVMachine(other.BIOSUUID))

		l.another().mustAdopt("a", providerID)
		l.another().DeleteUntilGone("a")
		assert.Empty(l.t, l.sim.VMs(""))
		assert.Empty(l.t, l.disks())
	})
}

func TestAClusterIsDeletedAroundItsReleasedVMs(t *testing.T) {
	l := newLab(t)
	l.runControlPlane("a", "b")
	before := l.vm("a")
	l.mustRelease("a")
	l.mustRelease("b")
	assert.Equal(t, []string{recordGroup, "module [a b]"}, l.rules())

	l.deleteCluster()
	assertOnlyLathesKeysDiffer(t, before, l.vm("a"))
}

func TestReleaseAndDeleteDoNotBothSucceed(t *testing.T) {
	l := newLab(t)
	made := l.runCAPV(vcenter.CAPVSpec{Name: "a"})
	l.mustAdopt("a", made.ProviderID)
	before := l.vm("a")
	finish := l.stallWrite(func() error {
		_, err := l.Machines.Delete(t.Context(), &lathev1.DeleteMachineRequest{Ref: workertest.Ref("a")})
		return err
	})
	l.another().mustRelease("a")
	_ = finish() // The answer is gone or MARKS_REMOVED, depending on what the worker's watch has seen.
	assertOnlyLathesKeysDiffer(t, before, l.vm("a"))
	assertHasNoKeyOfLathes(t, l.vm("a"))

	l.mustAdopt("a", made.ProviderID)
	defer l.sim.IgnoreShutdown()()
	finish = l.stallWrite(func() error {
		_, err := l.release("a")
		return err
	})
	require.False(t, l.another().Delete("a").GetGone())
	workertest.Refused(t, finish(), fault.MachineDeleting)
}

func TestAVMOutOfReachIsNotReleased(t *testing.T) {
	l := newLab(t)
	l.run("a", plainSpec)
	require.NoError(t, l.sim.SetConnection("a", types.VirtualMachineConnectionStateDisconnected))
	_, err := l.release("a")
	workertest.Refused(t, err, fault.ReleaseRefused)
	assert.ErrorContains(t, err, "disconnected")
}

// The controller takes MACHINE_NOT_FOUND for a VM that has vanished, and has its Node replaced and its address reused.
func TestAReleasedVMOfAnotherNameIsNotAbsentForItsHandle(t *testing.T) {
	l := newLab(t)
	handle := l.mustAdopt("a", l.runCAPV(vcenter.CAPVSpec{Name: "node-1"}).ProviderID).GetHandle()
	l.mustRelease("a")
	l.another().assertEveryCallGives(fault.MarksRemoved, handle)
}

func TestACallThatIsOvertakenByReleaseAndAdoptLeavesTheNextOwnersMachine(t *testing.T) {
	ref := workertest.Ref("a")
	for name, call := range map[string]func(*lab) error{
		"Delete": func(l *lab) error {
			_, err := l.Machines.Delete(l.t.Context(), &lathev1.DeleteMachineRequest{Ref: ref})
			return err
		},
		"Power": func(l *lab) error {
			_, err := l.Machines.Power(l.t.Context(),
				&lathev1.PowerMachineRequest{Ref: ref, Action: lathev1.PowerAction_POWER_ACTION_STOP, RequestId: "late", Force: true})
			return err
		},
		"Release": func(l *lab) error {
			_, err := l.release("a")
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			l.mustAdopt("a", l.runCAPV(vcenter.CAPVSpec{Name: "a"}).ProviderID)
			finish := l.stallWrite(func() error { return call(l) })
			other := l.another()
			request := adoptRequest("a", other.mustRelease("a"))
			request.Ref.Owner = "next"
			_, err := other.Machines.Adopt(t.Context(), request)
			require.NoError(t, err)
			adopted := l.vm("a")

			_ = finish() // Each call has its own way to say that its machine has gone.
			assert.Equal(t, []vcenter.VM{adopted}, l.sim.VMs("a"))
		})
	}
}
