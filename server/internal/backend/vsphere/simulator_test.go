package vsphere

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// These tests hold the simulator to vCenter's behaviour where the runs with real guests depend on it.

func TestEveryCardGetsItsOwnMACAddressFromVCentersRange(t *testing.T) {
	l := newLab(t)
	const twoCards = "vsphere: {template: ubuntu-2404, interfaces: [{network: VM Network, dhcp4: true}, {network: DC0_DVPG0, dhcp4: true}]}"
	l.run("a", plainSpec)
	l.run("b", twoCards)
	added := &types.VirtualVmxnet3{}
	added.Backing = &types.VirtualEthernetCardNetworkBackingInfo{
		VirtualDeviceDeviceBackingInfo: types.VirtualDeviceDeviceBackingInfo{DeviceName: vcenter.Network},
	}
	require.NoError(t, l.sim.Reconfigure("a", types.VirtualMachineConfigSpec{
		DeviceChange: []types.BaseVirtualDeviceConfigSpec{change(types.VirtualDeviceConfigSpecOperationAdd, added)},
	}))

	addresses := map[string]bool{}
	for _, name := range []string{"a", "b"} {
		for _, card := range networkCards(l.vm(name).Config.Hardware.Device) {
			address := card.GetVirtualEthernetCard().MacAddress
			assert.Regexp(t, `^00:50:56:[89ab][0-9a-f](:[0-9a-f]{2}){2}$`, address)
			addresses[address] = true
		}
	}
	assert.Len(t, addresses, 4)
}

// fullHost is a host on which no guest starts.
type fullHost struct{ guest.Host }

func (fullHost) PowerOn(guest.Machine) error { return errors.New("the host has no room") }
func (fullHost) PowerOff(string)             {}
func (fullHost) SetData(string, guest.Data)  {}

func TestASystemErrorIsReportedWithItsCause(t *testing.T) {
	l := newLabWith(t, vcenter.Options{Guests: fullHost{}})
	require.NoError(t, l.create("a", plainSpec))
	m := l.Await("a", backend.ReasonStartFailed)
	assert.Contains(t, m.GetMessage(), "A general system error occurred: the host has no room (SystemError)")
}
