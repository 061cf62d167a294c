package vsphere

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// capvData has a part that erasing would remove.
const capvData = "#cloud-config\nruncmd: [kubeadm join]\n"

// runCAPV makes a VM as cluster-api-provider-vsphere does, and waits for its guest.
func (l *lab) runCAPV(spec vcenter.CAPVSpec) vcenter.CAPVMachine {
	l.t.Helper()
	spec.UserData = []byte(capvData)
	machine, err := l.sim.CreateCAPVMachine(spec)
	require.NoError(l.t, err)
	wait.For(l.t, spec.Name+" to boot", func() string {
		machine, _ = l.sim.FindCAPVMachine(machine.BIOSUUID)
		return wait.Unless(len(machine.Addresses) > 0, machine)
	})
	return machine
}

func adoptRequest(name, providerID string) *lathev1.AdoptMachineRequest {
	return &lathev1.AdoptMachineRequest{Ref: workertest.Ref(name), ProviderId: providerID}
}

func (l *lab) adopt(name, providerID string) (*lathev1.AdoptMachineResponse, error) {
	return l.Machines.Adopt(l.t.Context(), adoptRequest(name, providerID))
}

func (l *lab) mustAdopt(name, providerID string) *lathev1.AdoptMachineResponse {
	l.t.Helper()
	answer, err := l.adopt(name, providerID)
	require.NoError(l.t, err)
	return answer
}

func (l *lab) adoptControlPlane(name, providerID string) *lathev1.Machine {
	l.t.Helper()
	request := adoptRequest(name, providerID)
	request.Spec = workertest.Spec(l.t, controlPlaneSpec)
	request.Cluster = l.Cluster(clusterSpec(""))
	answer, err := l.Machines.Adopt(l.t.Context(), request)
	require.NoError(l.t, err)
	return answer.GetMachine()
}

// requireAdoptRefused also checks that no VM was written to.
func (l *lab) requireAdoptRefused(request *lathev1.AdoptMachineRequest, reason fault.Reason, words string) {
	l.t.Helper()
	before := l.sim.Calls()["ReconfigVM_Task"]
	for _, validateOnly := range []bool{true, false} {
		request.ValidateOnly = validateOnly
		_, err := l.Machines.Adopt(l.t.Context(), request)
		workertest.Refused(l.t, err, reason)
		require.ErrorContains(l.t, err, words)
	}
	require.Equal(l.t, before, l.sim.Calls()["ReconfigVM_Task"])
}

func isLathesKey(key, _ string) bool { return strings.HasPrefix(key, "lathe.") }

// assertOnlyLathesKeysDiffer compares all that the simulator shows of a VM.
func assertOnlyLathesKeysDiffer(t *testing.T, before, after vcenter.VM) {
	t.Helper()
	var keys []map[string]string
	for _, vm := range []*vcenter.VM{&before, &after} {
		others := vm.ExtraConfig()
		maps.DeleteFunc(others, isLathesKey)
		keys = append(keys, others)
		vm.Config.ExtraConfig = nil
		vm.Config.ChangeVersion = ""
		vm.Config.Modified = before.Config.Modified
	}
	assert.Equal(t, keys[0], keys[1])
	assert.Equal(t, before, after)
}

func addressesOf(m *lathev1.Machine) (addresses []string) {
	for _, address := range m.GetAddresses() {
		addresses = append(addresses, address.GetAddress())
	}
	return addresses
}

func TestAdoptingWritesOnlyLathesKeys(t *testing.T) {
	l := newLab(t)
	made := l.runCAPV(vcenter.CAPVSpec{Name: "a", Folder: []string{"capv"}, CPUs: 4, DataDisksGiB: []int64{1}})
	before := l.vm("a")
	request := adoptRequest("a", strings.ToUpper(made.ProviderID))
	request.ValidateOnly = true
	preview, err := l.Machines.Adopt(t.Context(), request)
	require.NoError(t, err)
	assert.Equal(t, before, l.vm("a"))

	answer := l.mustAdopt("a", made.ProviderID)
	assert.Equal(t, []string{"disk " + l.disks()[0], "disk " + l.disks()[1]}, answer.GetOwnResources())
	assert.Equal(t, preview.GetOwnResources(), answer.GetOwnResources())
	m := answer.GetMachine()
	assert.Equal(t, backend.Running, m.GetState())
	assert.Equal(t, made.ProviderID, m.GetProviderId())
	assert.Equal(t, append(made.Addresses, "a", "a"), addressesOf(m))
	assert.Nil(t, m.GetNext())
	assert.Equal(t, backend.Size{CPUs: 4, MemoryMiB: 2048}, l.withoutWorker().find().Report().Size)

	assert.Equal(t, answer.GetHandle(), l.another().mustAdopt("a", made.ProviderID).GetHandle())
	_, err = l.Machines.Bootstrap(t.Context(), &lathev1.BootstrapMachineRequest{
		Ref: workertest.Ref("a"), Bootstrap: workertest.Text(userData), NodeJoined: true,
	})
	require.NoError(t, err)
	assert.Equal(t, 1, l.sim.Calls()["ReconfigVM_Task"])
	assertOnlyLathesKeysDiffer(t, before, l.vm("a"))
}

// These values are on users' VMs. Earlier releases read them too, and must find no step left to take.
func TestTheStoredFormatOfAnAdoptedVM(t *testing.T) {
	l := newLab(t)
	const instance = "0b9c3f0e-52b5-4f0b-8d55-0d0b6f3f7a11"
	l.mustAdopt("a", l.runCAPV(vcenter.CAPVSpec{Name: "node-1", InstanceUUID: instance}).ProviderID)
	keys := l.vm("node-1").ExtraConfig()
	assert.Contains(t, keys["lathe.marks"], `"disks":["scsi0:0"],"keepData":true,"adopted":{"instanceUUID":"`+instance+`","name":"node-1"}}`)
	assert.JSONEq(t, `{"prepared":true,"hasData":true,"started":true,"confirmed":true,"dataKeptBecause":"the machine was adopted"}`,
		keys["lathe.progress"])
	assert.Contains(t, keys["lathe.id"], `"vm":"`+l.vm("node-1").ID+`"`)
}

func TestAnAdoptedVMIsFoundWithoutAHandleUnderAnyName(t *testing.T) {
	l := newLab(t)
	made := l.runCAPV(vcenter.CAPVSpec{Name: "prod-node-1", DataDisksGiB: []int64{1}})
	request := adoptRequest("a", made.ProviderID)
	request.Spec = workertest.Spec(t, plainSpec)
	_, err := l.Machines.Adopt(t.Context(), request)
	require.NoError(t, err)
	require.NoError(t, l.sim.Rename("prod-node-1", "renamed"))
	require.NoError(t, l.sim.Move("renamed", "elsewhere"))

	l.another().awaitListed(1)
	l.withAndWithoutWatch(func(worker *lab) {
		workertest.Refused(t, worker.create("a", withDataDisk), fault.SpecMismatch)
		require.NoError(t, worker.create("a", plainSpec))
		m, err := worker.Get("a")
		require.NoError(t, err)
		assert.Equal(t, append(made.Addresses, "prod-node-1", "prod-node-1"), addressesOf(m))
	})
	assert.Empty(t, l.sim.Clones())

	l.another().DeleteUntilGone("a")
	assert.Empty(t, l.sim.VMs(""))
	assert.Empty(t, l.disks())
}

func TestAWorkerWhoseWatchIsBehindFindsAnAdoptedVM(t *testing.T) {
	behind := newLab(t)
	made := behind.runCAPV(vcenter.CAPVSpec{Name: "node-1"})
	own := behind.run("own", plainSpec)
	behind.awaitListed(1)
	reached, resume := behind.sim.StallNextCall("WaitForUpdatesEx")
	defer resume()
	require.NoError(t, behind.sim.Move("node-1", "capv"))
	wait.For(t, "the watch to stall", func() string { return wait.Unless(reached(), "no call") })
	defer behind.sim.Deny("CreatePropertyCollector")()

	other := behind.another()
	other.mustAdopt("a", made.ProviderID)
	other.mustAdopt("b", other.mustRelease("own"))

	for name, id := range map[string]string{"a": made.ID, "b": own.ID} {
		workertest.Refused(t, behind.create(name, plainSpec), fault.SpecMismatch)
		m, err := behind.Get(name)
		require.NoError(t, err)
		assert.Equal(t, id, m.GetLocation().GetId())
	}
	assert.Len(t, behind.sim.Clones(), 1)
}

func TestAnAdoptedVMThatLosesAKeyIsNeitherRebuiltNorGone(t *testing.T) {
	l := newLab(t)
	made := l.runCAPV(vcenter.CAPVSpec{Name: "node-1"})
	handle := l.mustAdopt("a", made.ProviderID).GetHandle()
	l.removeKeys(made.ID, marksKey)
	l.another().assertEveryCallGives(fault.MarksRemoved, handle)

	l.mustAdopt("a", made.ProviderID)
	l.removeKeys(made.ID, progressKey)
	l.removeKeys(made.ID, stampKey)
	require.NoError(t, l.sim.PowerOff("node-1"))
	before := l.vm("node-1")
	assert.Equal(t, backend.Stopped, l.another().Bootstrap("a", workertest.Text(userData)).GetState())
	assert.Equal(t, before, l.vm("node-1"))
}

func TestDeletingAnAdoptedVMKeepsTheDisksOfOthers(t *testing.T) {
	l := newLab(t)
	made := l.runCAPV(vcenter.CAPVSpec{Name: "a", DataDisksGiB: []int64{1}})
	l.runCAPV(vcenter.CAPVSpec{Name: "b"})
	const (
		volume    = "[LocalDS_0] a/volume.vmdk"
		shared    = "[LocalDS_0] a/shared.vmdk"
		neighbour = "[LocalDS_0] b/lent.vmdk"
		later     = "[LocalDS_0] a/later.vmdk"
	)
	l.attachDisk(3, volume, func(disk *types.VirtualDisk) { disk.VDiskId = &types.ID{Id: "a-csi-volume"} })
	l.attachDisk(4, shared, func(disk *types.VirtualDisk) {
		disk.Backing.(*types.VirtualDiskFlatVer2BackingInfo).Sharing = string(types.VirtualDiskSharingSharingMultiWriter)
	})
	require.NoError(t, l.sim.AttachDisk("a", 5, neighbour))
	assert.Len(t, l.mustAdopt("a", made.ProviderID).GetOwnResources(), 2)
	require.NoError(t, l.sim.AttachDisk("a", 6, later))
	require.NoError(t, l.sim.AddDatastore("fast"))
	require.NoError(t, l.sim.MoveDisk("a", 1, "fast"))

	l.DeleteUntilGone("a")
	assert.ElementsMatch(t, []string{volume, shared, neighbour, later, fileOf(disksOf(l.vm("b").Config.Hardware.Device)[0])}, l.disks())
}

// attachDisk gives the VM "a" a new disk on its first controller.
func (l *lab) attachDisk(unit int32, file string, edit func(*types.VirtualDisk)) {
	l.t.Helper()
	backing := &types.VirtualDiskFlatVer2BackingInfo{DiskMode: string(types.VirtualDiskModePersistent)}
	backing.FileName = file
	disk := &types.VirtualDisk{
		CapacityInKB: 1024, VirtualDevice: types.VirtualDevice{Key: -1, ControllerKey: 1000, UnitNumber: &unit, Backing: backing},
	}
	edit(disk)
	require.NoError(l.t, l.sim.Reconfigure("a", types.VirtualMachineConfigSpec{DeviceChange: []types.BaseVirtualDeviceConfigSpec{
		&types.VirtualDeviceConfigSpec{
			Operation: types.VirtualDeviceConfigSpecOperationAdd, FileOperation: types.VirtualDeviceConfigSpecFileOperationCreate, Device: disk,
		},
	}}))
}

func TestAnAdoptedControlPlaneHidesItsVirtualIPAndJoinsTheNextModule(t *testing.T) {
	l := newLab(t)
	first := l.runCAPV(vcenter.CAPVSpec{Name: "a"})
	require.NoError(t, l.sim.SetGuestAddresses("a", netip.MustParsePrefix("192.0.2.7/24"), netip.MustParsePrefix("192.0.2.10/24")))
	assert.Equal(t, []string{"192.0.2.7"}, workertest.InternalIPs(l.adoptControlPlane("a", first.ProviderID)))
	l.adoptControlPlane("b", l.runCAPV(vcenter.CAPVSpec{Name: "b"}).ProviderID)
	assert.Empty(t, l.sim.Rules())
	assert.Zero(t, l.sim.Modules())
	names, err := l.withoutWorker().site.Machines(t.Context(), "", backend.Owner{})
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"a", "b"}, names)

	added := l.runIn("c", controlPlaneSpec, clusterSpec(""))
	assert.NotContains(t, []string{l.vm("a").Host, l.vm("b").Host}, added.Host)
	assert.Equal(t, []string{recordGroup, "module [a b c]"}, l.rules())
	l.deleteCluster("a", "b", "c")
}

func TestAnAdoptedVMRebootsWithItsData(t *testing.T) {
	l := newLab(t)
	l.mustAdopt("a", l.runCAPV(vcenter.CAPVSpec{Name: "node-1"}).ProviderID)
	console, err := l.Machines.Console(t.Context(), &lathev1.ConsoleMachineRequest{Ref: workertest.Ref("a")})
	require.NoError(t, err)
	assert.NotEmpty(t, console.GetScreenshot())

	p := l.withoutWorker()
	p.complete(p.newRequest("once", backend.Reboot))
	assert.Equal(t, 2, l.sim.Boots("node-1"))
	assert.Equal(t, capvData, string(l.sim.BootedWith("node-1")))
}

func (l *lab) startAdopting(ctx context.Context, request *lathev1.AdoptMachineRequest) (finish func() error) {
	return l.stallWrite(func() error {
		_, err := l.Machines.Adopt(ctx, request)
		return err
	})
}

// stallWrite starts a call, and returns once its write is on its way to vCenter. finish lets the write arrive, and
// returns the call's error.
func (l *lab) stallWrite(call func() error) (finish func() error) {
	reached, resume := l.sim.StallNextCall("ReconfigVM_Task")
	result := make(chan error, 1)
	go func() { result <- call() }()
	wait.For(l.t, "the write to be sent", func() string { return wait.Unless(reached(), "no call") })
	return func() error {
		resume()
		return <-result
	}
}

func TestOfTwoRacingAdoptersOneWins(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		slowName, slowOwner, slowVM string
		want                        fault.Reason
	}{
		"two owners for one VM": {"a", "rival", "first", fault.NotOwned},
		"two names for one VM":  {"b", "", "first", fault.AdoptRefused},
		"one name for two VMs":  {"a", "", "older", fault.NameTaken},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			ids := map[string]string{}
			for _, vm := range []string{"older", "first"} {
				ids[vm] = l.runCAPV(vcenter.CAPVSpec{Name: vm}).ProviderID
			}
			request := adoptRequest(test.slowName, ids[test.slowVM])
			request.Ref.Owner = test.slowOwner
			finish := l.startAdopting(t.Context(), request)
			l.another().mustAdopt("a", ids["first"])
			won := l.vm("first")

			workertest.Refused(t, finish(), test.want)
			assert.Equal(t, won, l.vm("first"))
			assertHasNoKeyOfLathes(t, l.vm("older"))
		})
	}
}

func TestAnAdoptionThatWasCutOffCanBeRepeated(t *testing.T) {
	l := newLab(t)
	made := l.runCAPV(vcenter.CAPVSpec{Name: "a"})
	before := l.vm("a")

	// The first worker's write is still on its way when another repeats the call, and arrives after a Release.
	ctx, kill := context.WithCancel(t.Context())
	finish := l.startAdopting(ctx, adoptRequest("a", made.ProviderID))
	kill()
	second := l.another()
	lost := l.sim.LoseNextAnswer("ReconfigVM_Task")
	_, err := second.adopt("a", made.ProviderID)
	require.Error(t, err)
	require.True(t, lost())
	third := l.another()
	assert.Len(t, third.mustAdopt("a", made.ProviderID).GetOwnResources(), 1)
	assertOnlyLathesKeysDiffer(t, before, l.vm("a"))

	third.mustRelease("a")
	require.Error(t, finish())
	d := l.withoutWorker().connected()
	wait.For(t, "the late write to fail", func() string {
		vms, _, err := d.readVMs(t.Context(), []moref{{Type: "VirtualMachine", Value: made.ID}}, nil)
		require.NoError(t, err)
		return wait.Unless(slices.ContainsFunc(vms[0].tasks, func(each task) bool { return each.failed() }), vms[0].tasks)
	})
	assertHasNoKeyOfLathes(t, l.vm("a"))
}

func (p *powerLab) connected() *datacenter {
	current, err := p.site.connect(p.t.Context())
	require.NoError(p.t, err)
	return current.datacenter
}
