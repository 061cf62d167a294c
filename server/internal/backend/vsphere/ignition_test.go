package vsphere

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

const ignitionConfig = `{"ignition": {"version": "3.4.0"}}`

func internalIPs(m *lathev1.Machine) (ips []string) {
	for _, address := range m.GetAddresses() {
		if address.GetType() == lathev1.AddressType_ADDRESS_TYPE_INTERNAL_IP {
			ips = append(ips, address.GetAddress())
		}
	}
	return ips
}

func TestCoreOSGetsItsStaticAddresses(t *testing.T) {
	l := newLab(t)
	require.NoError(t, l.sim.AddTemplate("coreos"))
	const addresses = withGateway + `, {address: "2001:db8:1::10/64", gateway: "fe80::1"}`
	l.boot("a", specWithCards("coreos", addresses, `nameservers: [192.0.2.53, "2001:db8::53"]`), workertest.Text(ignitionConfig))
	m := l.Await("a", backend.ReasonRunning)
	assert.Equal(t, []string{"192.0.2.10", "2001:db8:1::10"}, internalIPs(m))
	assert.NotContains(t, m.GetMessage(), "staticAddresses")
	assert.Equal(t, "ip=192.0.2.10::192.0.2.1:255.255.255.0:::none ip=[2001:db8:1::10]::[fe80::1]:64:::none "+
		"nameserver=192.0.2.53 nameserver=[2001:db8::53]", l.vm("a").ExtraConfig()[networkArgsKey])
	assert.Equal(t, ignitionConfig, string(l.vm("a").GuestInfo(ignitionKey)))

	l.boot("clone", cloneOf("a"), workertest.Text(ignitionConfig))
	assert.NotContains(t, l.vm("clone").ExtraConfig(), networkArgsKey)
}

func TestAHeldMachineGetsItsStaticAddressesWithItsIgnitionConfig(t *testing.T) {
	l := newLab(t)
	require.NoError(t, l.sim.AddTemplate("coreos"))
	request := l.request("a", specWithCards("coreos", "{interface: 1, address: 192.0.2.10/24, gateway: 192.0.2.1}", "", ""))
	request.Bootstrap = nil
	_, err := l.Machines.Create(t.Context(), request)
	require.NoError(t, err)
	l.Await("a", backend.ReasonWaitingForData)
	l.Bootstrap("a", workertest.Text(ignitionConfig))
	assert.Contains(t, internalIPs(l.Await("a", backend.ReasonRunning)), "192.0.2.10")
	assert.Equal(t, []string{"0.0.0.0/0 via 192.0.2.1 dev eth1"}, l.sim.GuestRoutes("a"))
	assert.Regexp(t, `^ip=00-50-56(-\w\w){3}:dhcp ip=192`, l.vm("a").ExtraConfig()[networkArgsKey])
}

func TestNetworkArgumentsAreWrittenOnlyWhereNeeded(t *testing.T) {
	l := newLab(t)
	const static = "staticAddresses: [" + withGateway + "]\n"
	l.boot("own", static+cloneOf("ubuntu-2404, extraConfig: {"+networkArgsKey+": ip=dhcp}"), workertest.Text(ignitionConfig))
	assert.Equal(t, "ip=dhcp", l.vm("own").ExtraConfig()[networkArgsKey])
	l.boot("dhcp", plainSpec, workertest.Text(ignitionConfig))
	assert.NotContains(t, l.vm("dhcp").ExtraConfig(), networkArgsKey)
	assert.NotContains(t, l.run("cloud-init", static+plainSpec).ExtraConfig(), networkArgsKey)
}

func TestAStaticAddressThatFlatcarHasNotTakenIsReported(t *testing.T) {
	l := newLab(t)
	require.NoError(t, l.sim.AddTemplate("flatcar"))
	l.boot("a", specWithCards("flatcar", withGateway, ""), workertest.Text(ignitionConfig))
	assert.Contains(t, l.Await("a", backend.ReasonRunning).GetMessage(), "has not reported 192.0.2.10 of its staticAddresses")
}
