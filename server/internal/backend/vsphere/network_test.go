package vsphere

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

const withGateway = "{address: 192.0.2.10/24, gateway: 192.0.2.1}"

// specWithCards returns a spec with static addresses, and an interface for each of the sets of fields.
func specWithCards(template, addresses string, cards ...string) string {
	var interfaces []string
	for _, fields := range cards {
		interfaces = append(interfaces, "{network: VM Network, "+fields+"}")
	}
	return "staticAddresses: [" + addresses + "]\nvsphere: {template: " + template + ", interfaces: [" + strings.Join(interfaces, ", ") + "]}"
}

func TestEachKindOfGuestGetsItsNameAndGateways(t *testing.T) {
	l := newLab(t)
	require.NoError(t, l.sim.AddTemplate("flatcar-netplan"))
	require.NoError(t, l.sim.AddTemplate("talos"))
	const addresses = withGateway + `, {address: "2001:db8:1::10/64", gateway: "fe80::1"}`
	for template, data := range map[string]string{
		"ubuntu-2404":     userData,
		"flatcar-netplan": `{"ignition": {"version": "3.4.0"}}`,
		"talos":           "version: v1alpha1\nmachine: {}\n",
	} {
		name := "on-" + template
		l.boot(name, specWithCards(template, addresses, ""), workertest.Text(data))
		assert.Equal(t, name, l.sim.GuestHostname(name))
		assert.Equal(t, []string{"0.0.0.0/0 via 192.0.2.1 dev eth0", "::/0 via fe80::1 dev eth0"}, l.sim.GuestRoutes(name), name)
	}
}

// cloud-init reads YAML 1.1, in which each of these values would be a boolean or a number if it had no quotes.
func TestTextInTheMetadataStaysText(t *testing.T) {
	l := newLab(t)
	vm := l.run("no", specWithCards("ubuntu-2404", "", `deviceName: "on", macAddress: "12:34:56:12:34:56", searchDomains: ["off"]`))
	for _, line := range []string{`local-hostname: "no"`, `set-name: "on"`, `macaddress: "12:34:56:12:34:56"`, `- "off"`} {
		assert.Contains(t, string(vm.GuestInfo(metadataKey)), line+"\n")
	}
}

func TestTheGuestsRoutes(t *testing.T) {
	l := newLab(t)
	const (
		first  = "0.0.0.0/0 via 192.0.2.1 dev eth0"
		second = "{interface: 1, address: 198.51.100.10/24, gateway: 198.51.100.1}"
		shared = "routes: [{to: 0.0.0.0/0, via: 192.0.2.1, metric: 5}]"
	)
	for name, c := range map[string]struct {
		addresses   string
		cards, want []string
	}{
		"gateway-and-route": {withGateway, []string{"routes: [{to: 0.0.0.0/0, via: 192.0.2.1}]"}, []string{first}},
		"metric-zero":       {withGateway, []string{"routes: [{to: 0.0.0.0/0, via: 192.0.2.1, metric: 0}]"}, []string{first}},
		"two-addresses":     {withGateway + ", {address: 192.0.2.11/24, gateway: 192.0.2.1}", []string{""}, []string{first}},
		"other-spelling": {
			`{address: "2001:db8:1::10/64", gateway: "fe80::1"}`,
			[]string{`routes: [{to: "::0/0", via: "FE80:0::1"}]`},
			[]string{"::/0 via fe80::1 dev eth0"},
		},
		"repeated": {
			withGateway,
			[]string{"routes: [{to: 10.0.0.0/8, via: 192.0.2.2}, {to: 10.0.0.0/8, via: 192.0.2.2}]"},
			[]string{first, "10.0.0.0/8 via 192.0.2.2 dev eth0"},
		},
		"two-next-hops": {
			withGateway,
			[]string{"routes: [{to: 10.0.0.0/8, via: 192.0.2.2}, {to: 10.0.0.0/8, via: 192.0.2.3}, {to: 10.0.0.0/8, via: 192.0.2.3}]"},
			[]string{first, "10.0.0.0/8 via 192.0.2.2 dev eth0", "10.0.0.0/8 via 192.0.2.3 dev eth0"},
		},
		"usual-ipv6-metric": {
			`{address: "2001:db8:1::10/64", gateway: "fe80::1"}`,
			[]string{`routes: [{to: "::/0", via: "fe80::1", metric: 1024}]`},
			[]string{"::/0 via fe80::1 dev eth0"},
		},
		"fallback": {
			withGateway,
			[]string{"routes: [{to: 0.0.0.0/0, via: 192.0.2.2, metric: 9}]"},
			[]string{first, "0.0.0.0/0 via 192.0.2.2 dev eth0 metric 9"},
		},
		"two-cards": {
			withGateway + ", " + second,
			[]string{"", "routes: [{to: 0.0.0.0/0, via: 198.51.100.1}]"},
			[]string{first, "0.0.0.0/0 via 198.51.100.1 dev eth1 metric 2001"},
		},
		"listed-on-two-cards": {
			"",
			[]string{"routes: [{to: 0.0.0.0/0, via: 192.0.2.1}]", "routes: [{to: 0.0.0.0/0, via: 198.51.100.1}]"},
			[]string{first, "0.0.0.0/0 via 198.51.100.1 dev eth1 metric 2001"},
		},
		"machine-wide":       {"", []string{shared, shared}, []string{first + " metric 5", "0.0.0.0/0 via 192.0.2.1 dev eth1 metric 5"}},
		"outside-the-subnet": {"{address: 192.0.2.10/32, gateway: 192.0.2.1}", []string{""}, []string{first + " onlink"}},
	} {
		l.run(name, specWithCards("ubuntu-2404", c.addresses, c.cards...))
		assert.Equal(t, c.want, l.sim.GuestRoutes(name), name)
	}
}

func TestNetworksThatNoGuestCouldSetUpAreRefused(t *testing.T) {
	l := newLab(t)
	for _, c := range []struct {
		addresses   string
		cards       []string
		field, want string
	}{
		{withGateway, []string{"routes: [{to: 0.0.0.0/0, via: 192.0.2.2}]"}, "vsphere.interfaces[0].routes[0].via", "differs from 192.0.2.1"},
		{withGateway + ", {address: 192.0.2.11/24, gateway: 192.0.2.2}", []string{""}, "static_addresses[1].gateway", "differs from 192.0.2.1"},
		{
			"",
			[]string{`routes: [{to: "::/0", via: "fe80::1"}, {to: "::/0", via: "fe80::2", metric: 1024}]`},
			"vsphere.interfaces[0].routes[1].via", "differs from fe80::1",
		},
		{withGateway, []string{"", "routes: [{to: 0.0.0.0/0, via: 192.0.2.2, metric: 0}]"}, "vsphere.interfaces[1].routes[0].via", "interface 0"},
		{"", []string{`routes: [{to: "::/0", via: 192.0.2.1}]`}, "vsphere.interfaces[0].routes[0].via", "same family"},
		{"", []string{`routes: [{to: "::/0", via: "fe80::1%eth0"}]`}, "vsphere.interfaces[0].routes[0].via", "no zone"},
		{"", []string{`nameservers: ["fe80::1%eth0"]`}, "vsphere.interfaces[0].nameservers[0]", "no zone"},
	} {
		t.Run(c.field, func(t *testing.T) {
			problems := workertest.Refused(t, l.create("a", specWithCards("ubuntu-2404", c.addresses, c.cards...)), fault.InvalidSpec)
			assert.Len(t, problems, 1)
			assert.Contains(t, problems["spec."+c.field], c.want, problems)
		})
	}
	assert.Empty(t, l.sim.Clones())
}

// hasAdvertisedAddress reports whether a running machine has an address from the prefix that the simulator's routers advertise.
func (l *lab) hasAdvertisedAddress(name string) bool {
	l.t.Helper()
	addresses := workertest.InternalIPs(l.Await(name, backend.ReasonRunning))
	return strings.Contains(strings.Join(addresses, " "), "2001:db8:aa::")
}

func TestRouterAdvertisementsAreTakenOnlyIfAskedFor(t *testing.T) {
	l := newLab(t)
	for name, c := range map[string]struct {
		addresses, card string
		want            bool
	}{
		"static":  {withGateway, "", false},
		"dhcp4":   {"", "", false},
		"dhcp6":   {"", "dhcp6: true", true},
		"asked":   {withGateway, "acceptRa: true", true},
		"refused": {"", "dhcp6: true, acceptRa: false", false},
	} {
		l.run(name, specWithCards("ubuntu-2404", c.addresses, c.card))
		assert.Equal(t, c.want, l.hasAdvertisedAddress(name), name)
	}
}

func TestAHeldMachineOfTheFirstReleaseKeepsItsNetwork(t *testing.T) {
	l := newLab(t)
	request := l.request("a", specWithCards("ubuntu-2404", withGateway, ""))
	request.Bootstrap = nil
	_, err := l.Machines.Create(t.Context(), request)
	require.NoError(t, err)
	l.Await("a", backend.ReasonWaitingForData)

	const released = `{"interfaces":[{"set-name":"eth0","dhcp4":false,"dhcp6":false,"addresses":["192.0.2.10/24"],` +
		`"routes":[{"to":"0.0.0.0/0","via":"192.0.2.1"}]}]}`
	// A lathe-server of that release may finish a machine during an upgrade, and finds a gateway only among the routes.
	var stored plan
	require.NoError(t, json.Unmarshal([]byte(l.vm("a").ExtraConfig()[planKey]), &stored))
	assert.Equal(t, []route{{To: "0.0.0.0/0", Via: "192.0.2.1"}}, stored.Interfaces[0].Routes)

	require.NoError(t, l.sim.Reconfigure("a", types.VirtualMachineConfigSpec{ExtraConfig: []types.BaseOptionValue{option(planKey, released)}}))
	l.another().Bootstrap("a", workertest.Text(userData))
	assert.True(t, l.hasAdvertisedAddress("a"))
	assert.Equal(t, []string{"0.0.0.0/0 via 192.0.2.1 dev eth0"}, l.sim.GuestRoutes("a"))
}

func TestAMachineOfTheFirstReleaseKeepsRoutesThatANewOneCannotHave(t *testing.T) {
	l := newLab(t)
	request := l.request("a", specWithCards("ubuntu-2404", withGateway, ""))
	request.Bootstrap = nil
	_, err := l.Machines.Create(t.Context(), request)
	require.NoError(t, err)
	l.Await("a", backend.ReasonWaitingForData)

	// Give the VM the hash and the plan that go with this spec.
	spec := specWithCards("ubuntu-2404", withGateway, "routes: [{to: 0.0.0.0/0, via: 192.0.2.2}]")
	var stored marks
	require.NoError(t, json.Unmarshal([]byte(l.vm("a").ExtraConfig()[marksKey]), &stored))
	stored.SpecHash = "9cd0149c27c44b365b392f64fc8dcee6"
	require.NoError(t, l.setKeyOf("a", marksKey, backend.Encode(stored)))
	require.NoError(t, l.setKeyOf("a", planKey, `{"interfaces":[{"set-name":"eth0","addresses":["192.0.2.10/24"],`+
		`"routes":[{"to":"0.0.0.0/0","via":"192.0.2.1"},{"to":"0.0.0.0/0","via":"192.0.2.2"}]}]}`))

	worker := l.another()
	worker.Bootstrap("a", workertest.Text(userData))
	worker.run("a", spec)
	assert.Equal(t, []string{"0.0.0.0/0 via 192.0.2.1 dev eth0", "0.0.0.0/0 via 192.0.2.2 dev eth0"}, l.sim.GuestRoutes("a"))
	workertest.Refused(t, worker.create("b", spec), fault.InvalidSpec)
}

func TestOwnMetadataIsKnownInEitherFormat(t *testing.T) {
	const id = "0b5ad5e0-5b1f-4c7e-9d52-3f0c1e6a7b21"
	for text, want := range map[string]bool{
		`{"instance-id":"` + id + `","network":{"ethernets":{"id0":{}}}}`:     true,
		"instance-id: " + id + "-held\nnetwork:\n  ethernets:\n    id0: {}\n": true,
		"instance-id: packer\nnetwork:\n  ethernets:\n    id0: {}\n":          false,
		"a: &a [*a]": false,
	} {
		encoded := guestInfo(metadataKey, []byte(text))[0].GetOptionValue().Value.(string)
		assert.Equal(t, want, isOwnMetadata(encoded), text)
	}
}
