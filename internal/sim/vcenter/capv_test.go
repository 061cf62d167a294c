package vcenter_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
)

func TestACAPVMachineBootsWithItsDataAndLeavesNothing(t *testing.T) {
	t.Parallel()
	sim, err := vcenter.Start(vcenter.Options{})
	require.NoError(t, err)
	t.Cleanup(sim.Close)
	spec := vcenter.CAPVSpec{
		Name: "node-1", InstanceUUID: "0b9c3f0e-52b5-4f0b-8d55-0d0b6f3f7a11", Folder: []string{"capv"}, DataDisksGiB: []int64{5},
		UserData: []byte("#cloud-config\n"), Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.7/24")}, Gateway4: "192.0.2.1",
	}
	made, err := sim.CreateCAPVMachine(spec)
	require.NoError(t, err)
	again, err := sim.CreateCAPVMachine(spec)
	require.NoError(t, err)
	require.Equal(t, made.ProviderID, again.ProviderID)

	require.Eventually(t, func() bool { return sim.GuestHostname("node-1") == "node-1" }, 10*time.Second, time.Millisecond)
	running, _ := sim.FindCAPVMachine(made.BIOSUUID)
	require.Equal(t, []string{"192.0.2.7"}, running.Addresses)
	require.Equal(t, spec.UserData, sim.BootedWith("node-1"))
	disks, err := sim.Disks()
	require.NoError(t, err)
	require.Len(t, disks, 2)

	require.NoError(t, sim.DestroyCAPVMachine(made.BIOSUUID))
	require.NoError(t, sim.DestroyCAPVMachine(made.BIOSUUID))
	require.Empty(t, sim.VMs(""))
	disks, err = sim.Disks()
	require.NoError(t, err)
	require.Empty(t, disks)
}
