package kubevirt

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

func sizeIn(m *lathev1.Machine) [2]int32 {
	return [2]int32{m.GetSize().GetCpus(), m.GetSize().GetMemoryMib()}
}

var largeSpec = template("", "instancetype: {name: u1.large}, "+rootDisk, rootMount)

func TestReportsHaveTheClusterAndTheSize(t *testing.T) {
	l := newLab(t)
	require.NoError(t, l.cluster.AddCatalogue(t.Context(), l.namespace))
	request := l.request("held", withDomain(plainSpec, "cpu: {cores: 2, sockets: 2}, resources: {requests: {memory: 1073741824}}"))
	request.Bootstrap = nil
	request.Cluster = l.Cluster("kubevirt: {}")
	require.NoError(t, l.send(request))
	held := l.Await("held", backend.ReasonWaitingForData)
	assert.Equal(t, [2]int32{4, 1024}, sizeIn(held))
	assert.Equal(t, request.GetCluster().GetName(), held.GetCluster())

	// The account may not read instance types, so this VM has no stored size, like one of an earlier release.
	earlier := l.run("earlier", largeSpec)
	require.NotContains(t, l.vm("earlier").Annotations, sizeKey)
	assert.Equal(t, [2]int32{2, 8192}, sizeIn(earlier))
	assert.Empty(t, earlier.GetCluster())
	l.finishPower("earlier", stop)
	assert.Equal(t, [2]int32{2, 8192}, sizeIn(l.Await("earlier", backend.ReasonStoppedOnRequest)))

	require.NoError(t, l.access.ShowCatalogue(t.Context()))
	request = l.request("typed", largeSpec)
	request.Bootstrap = nil
	require.NoError(t, l.send(request))
	assert.Equal(t, [2]int32{2, 8192}, sizeIn(l.Await("typed", backend.ReasonWaitingForData)))
}

func TestQuotasCountTheSize(t *testing.T) {
	l := newLab(t).configured("cpuQuotas: {a: 3}")
	require.NoError(t, l.cluster.AddCatalogue(t.Context(), l.namespace))
	create := func(name, spec string) error { return l.send(l.requestFor("a", name, spec)) }
	workertest.Refused(t, create("first", largeSpec), fault.BackendForbidden)
	require.NoError(t, l.access.ShowCatalogue(t.Context()))
	for matcher, field := range map[string]string{"name: missing": "instancetype.name", "inferFromVolume: root": "instancetype"} {
		err := create("first", template("", "instancetype: {"+matcher+"}, "+rootDisk, rootMount))
		assert.Contains(t, workertest.Refused(t, err, fault.InvalidSpec), templatePath+".spec."+field)
	}
	require.NoError(t, create("first", largeSpec))
	workertest.Refused(t, create("second", largeSpec), fault.QuotaExceeded)
	workertest.Refused(t, create("second", withDomain(plainSpec, "cpu: {cores: 2}, memory: {guest: 1Gi}")), fault.QuotaExceeded)
	require.NoError(t, create("second", withDomain(plainSpec, "memory: {guest: 1Gi}")))
}

func TestQuotasHoldHoweverATemplateStatesItsSize(t *testing.T) {
	l := newLab(t).configured("{cpuQuotas: {a: 3}, memoryQuotas: {a: 4Gi}}")
	const padded = "64.00000000000000000000"
	for domain, reason := range map[string]fault.Reason{
		"cpu: {cores: 0}, resources: {limits: {cpu: 64, memory: 1Gi}}":            fault.QuotaExceeded,
		"resources: {limits: {cpu: '" + padded + "', memory: 1Gi}}":               fault.InvalidSpec,
		"resources: {limits: {cpu: '64e000'}, requests: {cpu: 1, memory: 1Gi}}":   fault.InvalidSpec,
		"memory: {guest: " + padded + "Gi}, resources: {requests: {memory: 1Gi}}": fault.InvalidSpec,
	} {
		t.Log(domain)
		workertest.Refused(t, l.send(l.requestFor("a", "big", withDomain(plainSpec, domain))), reason)
	}
}
