package oci

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func TestTheReportedSizeIsValidatesCapacity(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	for n, c := range []struct {
		spec string
		want [2]int32
	}{
		{spec(""), [2]int32{2, 12 << 10}},
		{spec("shapeConfig: {ocpus: 2, memoryGB: 8}"), [2]int32{4, 8 << 10}},
		{spec("shapeConfig: {ocpus: 2}, platformConfig: {type: AMD_VM, symmetricMultiThreading: false}"), [2]int32{2, 24 << 10}},
		{"oci: {image: ubuntu-2404-arm, shape: VM.Standard.A1.Flex, vnic: {subnet: nodes}}", [2]int32{2, 12 << 10}},
		{"oci: {image: ubuntu-2404, shape: VM.GPU.A10.1, availabilityDomain: AD-1, vnic: {subnet: nodes}}", [2]int32{30, 240 << 10}},
	} {
		shapeLists := l.sim.Calls()["ListShapes"]
		m, _ := l.run(fmt.Sprint("m", n), c.spec)
		assert.Equal(t, c.want, [2]int32{m.GetSize().GetCpus(), m.GetSize().GetMemoryMib()}, c.spec)
		assert.Equal(t, shapeLists, l.sim.Calls()["ListShapes"])
		answer, _ := l.Validate("machines: [{spec: {" + c.spec + "}}]")
		assert.Equal(t, c.want[:], workertest.Sizes(answer)[0][:2], c.spec)
	}
}

func TestAnInstanceOfTheFirstReleaseHasASize(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	require.NoError(t, l.launchAsFirstRelease("sized"))
	m, _ := l.finish("a")
	assert.EqualValues(t, 2, m.GetSize().GetCpus())
	assert.Empty(t, m.GetCluster())
}

func TestAQuotaCountsTheSizeBeforeTheLaunch(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	tenant := l.withConfig("cpuQuotas: {team-a: 6}").As("team-a")
	require.NoError(t, tenant.Create("a", spec("shapeConfig: {ocpus: 2}")))
	workertest.Refused(t, tenant.Create("b", spec("shapeConfig: {ocpus: 2}")), fault.QuotaExceeded)
	assert.NoError(t, tenant.Create("c", spec("")))
	assert.Equal(t, 2, l.sim.Calls()["LaunchInstance"])
}

const ownNetwork = "{endpoint: {host: a.example}, oci: {subnets: {controlPlane: {subnet: nodes}}}}"

func TestTheClusterIsReportedUnlessTheDataNeedsItsRoom(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	request := l.request("a", spec(""))
	request.Cluster = l.Cluster(ownNetwork)
	require.NoError(t, l.send(request))
	m, _ := l.another().finish("a")
	assert.Equal(t, request.GetCluster().GetName(), m.GetCluster())

	plan := backend.Encode(plan{Compartment: l.sim.Compartment})
	room := maxMetadata - sizeAsJSON(map[string]string{planKey: plan, userDataKey: ""})
	request.Ref = workertest.Ref("b")
	request.Bootstrap = workertest.Text(strings.Repeat("x", base64.StdEncoding.DecodedLen(room)))
	request.Bootstrap.Format = string(backend.Opaque)
	require.NoError(t, l.send(request))
	m, _ = l.finish("b")
	assert.Empty(t, m.GetCluster())
}

func TestALaunchWithoutTheClustersNameIsFoundHoweverLongListsLag(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		// The release before sent the same launch for a machine with its own subnet, whether or not it had a cluster.
		l.sim.LagLists()
		request := l.request("a", spec(""))
		require.NoError(t, l.send(request))

		upgraded := l.another()
		request.Cluster = l.Cluster(ownNetwork)
		workertest.Refused(t, upgraded.send(request), fault.BackendBusy)
		upgraded.Clock.Skip(2 * Driver.SettleTime)
		require.NoError(t, upgraded.send(request))
		l.only("a")
	})
}
