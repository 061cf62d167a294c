package oci

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// withTwoVnics has a VNIC in 10.1.0.0/18 and 2001:db8::/64, and one in 10.1.64.0/18.
func withTwoVnics(addresses string) string {
	return "staticAddresses: [" + addresses + "]\n" +
		"oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, vnic: {subnet: nodes, ipv6: true}, secondaryVnics: [{subnet: private}]}"
}

func TestEachVnicGetsItsStaticAddresses(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	wanted := withTwoVnics("{address: 10.1.2.9/18, gateway: 10.1.0.1}, {address: '2001:db8::99/64', gateway: 'fe80::200:17ff:fe00:1'}, " +
		"{interface: 1, address: 10.1.64.9/18}")
	_, findings := l.Validate("machines:\n- spec: " + inFlow(wanted))
	assert.Empty(t, findings)

	require.NoError(t, l.create("a", wanted))
	m, _ := l.another().finish("a")
	assert.Equal(t, []string{"10.1.2.9", "2001:db8::99", "10.1.64.9"}, workertest.InternalIPs(m))
}

// inFlow turns a spec of two lines into one value.
func inFlow(spec string) string { return "{" + strings.ReplaceAll(spec, "\n", ", ") + "}" }

func TestALaunchWithoutStaticAddressesNamesNone(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	l.run("a", withTwoVnics(""))
	launch := l.sim.Bodies("LaunchInstance")[0]
	assert.Equal(t, []string{"assignIpv6Ip", "assignPublicIp", "subnetId"}, slices.Sorted(maps.Keys(launch.At("createVnicDetails"))))
	assert.NotRegexp(t, "privateIP|ipv6Address", launch.At("metadata").Text(planKey))
}

func TestAStaticAddressMustFitItsSubnet(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	for _, c := range []struct{ addresses, field, problem string }{
		{"{address: 10.1.64.9/18}", "static_addresses[0].address", "outside the subnet of interface 0, which has 10.1.0.0/18"},
		{"{address: '2001:db9::9/64'}", "static_addresses[0].address", "which has 2001:db8::/64"},
		{"{address: 10.1.0.9/24}", "static_addresses[0].address", "prefix length of its subnet, 10.1.0.0/18"},
		{"{address: 10.1.0.0/18}", "static_addresses[0].address", "reserves"},
		{"{address: 10.1.0.1/18}", "static_addresses[0].address", "reserves"},
		{"{address: 10.1.63.255/18}", "static_addresses[0].address", "reserves"},
		{"{address: 10.1.0.9/18, gateway: 10.1.0.254}", "static_addresses[0].gateway", "which is 10.1.0.1"},
		{"{address: '2001:db8::9/64', gateway: '2001:db8::1'}", "static_addresses[0].gateway", "which is fe80::200:17ff:fe00:1"},
		{"{address: 10.1.0.8/18}, {address: 10.1.0.9/18}", "static_addresses[1].address", "one address of each family"},
		{"{interface: 2, address: 10.1.0.9/18}", "static_addresses[0].interface", "has 2 VNICs"},
		{"{interface: 1, address: '2001:db8::9/64'}", "oci.secondary_vnics[0].ipv6", "must be true"},
	} {
		problems := workertest.Refused(t, l.create("a", withTwoVnics(c.addresses)), fault.InvalidSpec)
		assert.Len(t, problems, 1, c.addresses)
		assert.Contains(t, problems["spec."+c.field], c.problem, c.addresses)
		_, findings := l.Validate("machines:\n- spec: " + inFlow(withTwoVnics(c.addresses)))
		require.Len(t, findings, 1, c.addresses)
		assert.Regexp(t, `^ERROR \S+ \Qmachines[0].spec.`+c.field, findings[0])
	}
	assert.Zero(t, l.sim.Calls()["LaunchInstance"])
}

func TestAStaticAddressIsCheckedBeforeTheClustersSubnetExists(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	const (
		usual  = "{oci: {cidr: 10.8.0.0/16}}"
		listed = "{endpoint: {host: api.example.com}, oci: {cidr: 10.8.0.0/16, network: {subnets: " +
			"[{name: planes, role: ControlPlane, cidr: 10.8.1.0/24}, {name: nodes, role: Worker, cidr: 10.8.2.0/24}]}}}"
	)
	validate := func(cluster, address string) []string {
		_, findings := l.Validate("cluster: " + cluster + "\nmachines: [{spec: {staticAddresses: [{address: " + address + "}], " + bareSpec + "}}]")
		return findings
	}
	const outside = "ERROR addresses machines[0].spec.static_addresses[0].address"
	assert.Empty(t, validate(usual, "10.8.128.9/17"))
	assert.Equal(t, []string{outside}, validate(usual, "10.8.0.40/27"))
	assert.Empty(t, validate(listed, "10.8.2.9/24"))
	assert.Equal(t, []string{outside}, validate(listed, "10.8.1.9/24"))
	assert.Contains(t, validate("{oci: {cidr: 10.8.0.0/32}}", "10.8.2.9/24"), "ERROR networks cluster.oci.cidr")

	l.EnsureUntilReady(usual)
	require.NoError(t, l.join("a", "role: ControlPlane\nstaticAddresses: [{address: 10.8.0.40/27, gateway: 10.8.0.33}]\n"+bareSpec, usual))
	m, _ := l.finish("a")
	assert.Equal(t, []string{"10.8.0.40"}, workertest.InternalIPs(m))
}

func TestAReplacementWaitsForItsAddress(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		all := []string{"{address: 10.1.2.9/18}", "{address: '2001:db8::99/64'}", "{interface: 1, address: 10.1.64.9/18}"}
		l.run("old", withTwoVnics(strings.Join(all, ", ")))
		for _, address := range all {
			err := l.create("new", withTwoVnics(address))
			workertest.Refused(t, err, fault.AddressTaken)
			assert.ErrorContains(t, err, "spec.static_addresses[0].address: ")
		}
		assert.Equal(t, 1, l.sim.Calls()["LaunchInstance"])
		_, findings := l.Validate("machines:\n- spec: " + inFlow(withTwoVnics(all[0])) + "\n- count: 0\n  spec: " + inFlow(withTwoVnics(all[1])))
		assert.Equal(t, []string{"WARNING addresses machines[0].spec.static_addresses[0].address"}, findings)

		l.DeleteUntilGone("old")
		m, _ := l.run("new", withTwoVnics(all[0]))
		assert.Contains(t, workertest.InternalIPs(m), "10.1.2.9")
	})
}

func TestAnAddressThatIsOnlyReservedIsTaken(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	for _, subnet := range l.sim.Live("subnets", sim.Subnet) {
		l.sim.Add("privateIps", "", sim.Doc{"subnetId": subnet.Text("id"), "ipAddress": "10.1.2.9"})
	}
	workertest.Refused(t, l.create("a", withTwoVnics("{address: 10.1.2.9/18}")), fault.AddressTaken)
}

func TestAMachinesOwnAddressIsNotTakenWhileListsLag(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		wanted := withTwoVnics("{address: 10.1.2.9/18}")
		l.sim.LagLists()
		require.NoError(t, l.create("a", wanted))
		wait.For(t, "the VNIC", func() string {
			private, _ := l.sim.Addresses(l.only("a").Text("id"))
			return wait.Unless(len(private) > 0, "no address")
		})
		require.NoError(t, l.another().create("a", wanted))
		l.only("a")
	})
}

func TestOfTwoLaunchesWithOneAddressTheSecondFails(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	wanted := withTwoVnics("{address: 10.1.2.9/18}")
	release := l.sim.HoldLaunches()
	require.NoError(t, l.create("a", wanted))
	require.NoError(t, l.create("b", wanted))
	release()
	l.finish("a")
	assert.Contains(t, l.Await("b", backend.ReasonLaunchFailed).GetMessage(), "10.1.2.9 is already used")
	wait.For(t, "the failed instance to end", func() string { return wait.Unless(len(l.sim.Live("instances", "b")) == 0, "it lives") })
	workertest.Refused(t, l.create("b", wanted), fault.AddressTaken)
}

func TestAnAdoptedInstanceMustHaveItsStaticAddresses(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	wanted := withTwoVnics("{address: 10.1.2.9/18}, {interface: 1, address: 10.1.64.9/18}")
	l.run("a", wanted)
	request := &lathev1.AdoptMachineRequest{Ref: workertest.Ref("a"), ProviderId: l.release()}

	request.Spec = workertest.Spec(t, withTwoVnics("{address: 10.1.2.10/18}"))
	err := l.tryAdopt(request)
	workertest.Refused(t, err, fault.AdoptRefused)
	assert.ErrorContains(t, err, "lacks the spec's static address 10.1.2.10")

	request.Spec = workertest.Spec(t, wanted)
	assert.Subset(t, workertest.InternalIPs(l.adopt(request).GetMachine()), []string{"10.1.2.9", "10.1.64.9"})
}
