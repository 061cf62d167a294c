package kubevirt

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/testutil/guesttest"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

const (
	onLAN   = "{interface: 1, address: 192.0.2.20/24, gateway: 192.0.2.254}"
	withDNS = "nameservers: [192.0.2.53], searchDomains: [example.com], "
)

// withCards returns a spec in one line, whose second interface is on the Multus network lan. keys go in its block.
func withCards(addresses, keys string) string {
	instance := template("", rootDisk, rootMount+", networks: [{name: default, pod: {}}, {name: lan, multus: {networkName: lan}}]")
	block := withDevices(instance, "disks: [{name: root, disk: {bus: virtio}}], interfaces: [{name: default, masquerade: {}}, {name: lan, bridge: {}}]")
	return "{staticAddresses: [" + addresses + "], " + strings.Replace(block, "kubevirt: {", "kubevirt: {"+keys, 1) + "}"
}

func newLabWithLAN(t *testing.T, moreConfig string) *lab {
	l := newLab(t)
	l.add(`{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition, metadata: {name: lan, namespace: NS},
		spec: {config: '{"type": "bridge", "bridge": "br0"` + moreConfig + `}'}}`)
	require.NoError(t, l.access.ShowCatalogue(t.Context()))
	return l
}

func (l *lab) macs(name string) (macs []string) {
	for _, card := range l.vm(name).Spec.Template.Spec.Domain.Devices.Interfaces {
		macs = append(macs, card.MacAddress)
	}
	return macs
}

func (l *lab) networkData(name string) []byte {
	todo, _ := decode[plan](&l.vm(name).ObjectMeta, planKey)
	return read(l, todo.Secret, &corev1.Secret{}).Data["networkdata"]
}

func TestAGuestGetsItsStaticAddresses(t *testing.T) {
	// The two formats say the same, and cloud-init renders their default routes in different words.
	for source, routes := range map[string]struct{ networkd, netplan string }{
		"NoCloud": {"[Route] Gateway=192.0.2.254 [Route] Gateway=fe80::1", `gateway4: 192.0.2.254, gateway6: "fe80::1"`},
		"ConfigDrive": {
			"[Route] Destination=0.0.0.0/0 Gateway=192.0.2.254 [Route] Destination=::/0 Gateway=fe80::1",
			`routes: [{to: 0.0.0.0/0, via: 192.0.2.254}, {to: "::/0", via: "fe80::1"}], accept-ra: false`,
		},
	} {
		t.Run(source, func(t *testing.T) {
			l := newLabWithLAN(t, `, "ipam": {}`)
			spec := withCards(onLAN+", {interface: 1, address: 192.0.2.21/24, gateway: 192.0.2.254}, "+
				"{interface: 1, address: '2001:db8::20/48', gateway: 'fe80::1'}", withDNS+"dataSource: "+source+", ")
			_, findings := l.Validate("machines: [{spec: " + spec + "}]")
			assert.Empty(t, findings)

			m := l.run("a", spec)
			assert.Regexp(t, `^10\.244\S+ fd00\S+ 192.0.2.20 192.0.2.21 2001:db8::20$`, strings.Join(workertest.InternalIPs(m), " "))
			assert.NotContains(t, m.GetMessage(), "static address")

			macs := l.macs("a")
			rendered := guesttest.RenderNetwork(t, source, l.networkData("a"))
			require.Len(t, rendered.Networkd, 2)
			assert.Subset(t, strings.Fields(rendered.Networkd["10-cloud-init-eth0.network"]), []string{"MACAddress=" + macs[0], "DHCP=ipv4"})
			assert.Equal(t, "[Address] Address=192.0.2.20/24 [Address] Address=192.0.2.21/24 [Address] Address=2001:db8::20/48 "+
				"[Match] MACAddress="+macs[1]+" Name=eth1 [Network] DHCP=no DNS=192.0.2.53 Domains=example.com "+routes.networkd,
				strings.Join(strings.Fields(rendered.Networkd["10-cloud-init-eth1.network"]), " "))
			assert.YAMLEq(t, fmt.Sprintf(`network: {version: 2, ethernets: {
  eth0: {match: {macaddress: %q}, set-name: eth0, dhcp4: true},
  eth1: {match: {macaddress: %q}, set-name: eth1, addresses: [192.0.2.20/24, 192.0.2.21/24, "2001:db8::20/48"],
    nameservers: {addresses: [192.0.2.53], search: [example.com]}, %s}}}`, macs[0], macs[1], routes.netplan), rendered.Netplan)
		})
	}
}

func TestAStaticAddressOutlastsARestart(t *testing.T) {
	l := newLabWithLAN(t, "")
	l.run("a", strings.Replace(withCards(onLAN, ""), "name: lan, bridge: {}", "name: lan, bridge: {}, macAddress: 02-AB-00-00-00-01", 1))
	assert.Contains(t, string(l.networkData("a")), `"02:ab:00:00:00:01"`)
	first := l.instance("a")
	require.NoError(t, l.cluster.Client.Delete(t.Context(), first))
	m := l.Until("a", "another pod's address", func(m *lathev1.Machine) bool {
		ips := workertest.InternalIPs(m)
		return len(ips) > 0 && !slices.Contains(first.Status.Interfaces[0].IPs, ips[0])
	})
	assert.Contains(t, workertest.InternalIPs(m), "192.0.2.20")
	assert.Equal(t, first.Spec.Domain.Devices.Interfaces, l.instance("a").Spec.Domain.Devices.Interfaces)
}

func TestAMachineWithoutStaticAddressesGetsNoMACOrNetworkData(t *testing.T) {
	l := newLabWithLAN(t, "")
	l.run("a", withCards("", ""))
	assert.Equal(t, []string{"", ""}, l.macs("a"))
	assert.Regexp(t, `^\{"secret":"[^"]+","runStrategy":"Always"\}$`, l.vm("a").Annotations[planKey])
}

func TestWhatAStaticAddressNeedsOfATemplate(t *testing.T) {
	l := newLabWithLAN(t, "")
	edited := func(old, replacement string) string {
		return strings.Replace(withCards(onLAN, ""), old, replacement, 1)
	}
	const first = "static_addresses[0]."
	for _, c := range []struct{ spec, field, problem string }{
		{withCards("{address: 192.0.2.20/24}", ""), first + "interface", `"default" is on the pod network`},
		{edited("networkName: lan", "networkName: lan, default: true"), first + "interface", `"lan" is on the pod network`},
		{edited("name: lan, bridge: {}", "name: lan, sriov: {}"), first + "interface", "is not bridged"},
		{withCards("{interface: 2, address: 192.0.2.20/24}", ""), first + "interface", "has 2 interfaces"},
		{"{staticAddresses: [{address: 192.0.2.20/24}], " + plainSpec + "}", first + "interface", "has 0 interfaces"},
		{withCards(onLAN, "networkData: '{}', "), "kubevirt.network_data", "together with static addresses"},
		{withCards("{interface: 1, address: 127.0.0.2/8}", ""), first + "address", "unicast"},
		{withCards("{interface: 1, address: 192.0.2.20/25, gateway: 192.0.2.254}", ""), first + "gateway", "in 192.0.2.0/25"},
		{withCards(onLAN+", {interface: 1, address: 192.0.2.21/24, gateway: 192.0.2.1}", ""), "static_addresses[1].gateway", "second default"},
		{
			edited("name: lan, bridge: {}", "name: lan, bridge: {}, macAddress: none"),
			"kubevirt.virtual_machine_template.spec.template.spec.domain.devices.interfaces[1].macAddress", "not a MAC address",
		},
	} {
		problems := workertest.Refused(t, l.create("a", c.spec), fault.InvalidSpec)
		assert.Len(t, problems, 1, c.spec)
		assert.Contains(t, problems["spec."+c.field], c.problem, c.spec)
		_, findings := l.Validate("machines: [{spec: " + c.spec + "}]")
		assert.Regexp(t, `^ERROR \S+ \Qmachines[0].spec.`+c.field, strings.Join(findings, "\n"))
	}
}

func TestDNSSettingsNeedAStaticAddressOnlyOnceTheMachineIsMade(t *testing.T) {
	l := newLabWithLAN(t, "")
	_, findings := l.Validate("machines: [{spec: " + withCards("", withDNS) + "}]")
	require.Len(t, findings, 2)
	assert.Regexp(t, `^WARNING \S+ \Qmachines[0].spec.kubevirt.nameservers`, findings[0])
	problems := workertest.Refused(t, l.create("a", withCards("", withDNS)), fault.InvalidSpec)
	assert.Contains(t, problems, "spec.kubevirt.nameservers")
	assert.Contains(t, problems, "spec.kubevirt.search_domains")
}

func TestStaticAddressesAreRefusedWithIgnition(t *testing.T) {
	l := newLabWithLAN(t, "")
	ignition := workertest.Text(`{"ignition": {"version": "3.4.0"}}`)
	ignition.Format = string(backend.Ignition)
	request := l.request("a", withCards(onLAN, ""))
	request.Bootstrap = ignition
	assert.Contains(t, workertest.Refused(t, l.send(request), fault.InvalidSpec), "spec.static_addresses")

	request.Bootstrap = nil
	require.NoError(t, l.send(request))
	_, err := l.Machines.Bootstrap(t.Context(), &lathev1.BootstrapMachineRequest{Ref: request.GetRef(), Bootstrap: ignition})
	assert.Contains(t, workertest.Refused(t, err, fault.InvalidSpec), "spec.static_addresses")

	l.another().Bootstrap("a", workertest.Text(userData))
	assert.Contains(t, workertest.InternalIPs(l.Await("a", backend.ReasonRunning)), "192.0.2.20")
}

func TestANetworksOwnIPAMHidesAStaticAddress(t *testing.T) {
	l := newLabWithLAN(t, `, "ipam": {"type": "whereabouts"}`)
	_, findings := l.Validate("machines: [{spec: " + withCards("", "") + "}, {spec: " + withCards(onLAN, "") + "}]")
	assert.Equal(t, []string{"ERROR addresses machines[1].spec.kubevirt.virtual_machine_template.spec.template.spec.networks[1].multus.networkName"}, findings)

	m := l.run("a", withCards(onLAN, ""))
	assert.Contains(t, m.GetMessage(), "has not reported its static address 192.0.2.20")
	assert.NotContains(t, workertest.InternalIPs(m), l.instance("a").Status.Interfaces[1].IPs[1], "the pod's IPv4 address on lan")
}

func TestAStaticAddressIsNotReportedWithoutAnAgent(t *testing.T) {
	l := newLabWithLAN(t, "")
	m := l.run("a", strings.Replace(withCards(onLAN, ""), "metadata: {}", "metadata: {annotations: {"+sim.NoAgentKey+": ''}}", 1))
	assert.Contains(t, m.GetMessage(), "needs qemu-guest-agent")
	assert.NotContains(t, workertest.InternalIPs(m), "192.0.2.20")
}

func TestAnAdoptedVMMustHaveItsStaticAddresses(t *testing.T) {
	l := newLabWithLAN(t, "")
	l.run("a", withCards(onLAN, ""))
	require.NoError(t, l.release("a"))
	request := adoptRequest("a")

	request.Spec = workertest.Spec(t, withCards("{interface: 1, address: 192.0.2.21/24}", ""))
	err := l.tryAdopt(request)
	workertest.Refused(t, err, fault.AdoptRefused)
	assert.ErrorContains(t, err, "does not report the spec's static address 192.0.2.21")

	request.Spec = workertest.Spec(t, withCards(onLAN, ""))
	assert.Contains(t, workertest.InternalIPs(l.adopt(request).GetMachine()), "192.0.2.20")
}
