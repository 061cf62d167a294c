package conformance

import (
	"fmt"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var quotaCases = []testCase{
	{"9_isolation/quotas_bound_cpus_and_memory", simulator, quotasBoundSize},
}

func quotasBoundSize(e *env) {
	as := func(tenant, suffix string) *lathev1.Ref {
		ref := e.ref(suffix)
		ref.Tenant = tenant
		return ref
	}
	first := as("team-a", "first")
	request := e.request(first)
	request.Cluster = &lathev1.ClusterInfo{Name: "prod"}
	e.create(request)
	machine := e.await(first, running).GetMachine()
	assert.Equal(e, "prod", machine.GetCluster())
	size := machine.GetSize()
	require.Positive(e, size.GetCpus())
	require.Positive(e, size.GetMemoryMib())

	// Each tenant has room for one machine, and almost for two.
	limited := siteOn(e.platform)
	limited.CPUQuotas = map[string]int32{"team-a": 2*size.GetCpus() - 1}
	limited.MemoryQuotas = map[string]string{"dev-*": fmt.Sprint(2*size.GetMemoryMib()-1, "Mi")}
	e.restartWith(config{Sites: map[string]site{e.site: limited}})
	e.create(e.request(as("dev-b", "second")))

	for tenant, unit := range map[string]string{"team-a": "CPUs", "dev-b": "memory"} {
		ref := as(tenant, "beyond-"+tenant)
		_, err := e.api.Create(e.ctx, e.request(ref))
		e.refused(err, "QUOTA_EXCEEDED")
		assert.ErrorContains(e, err, unit)
		assert.Empty(e, e.platform.Instances(ref.GetName()))

		validation, err := e.api.sites.Validate(e.ctx, &lathev1.ValidateRequest{
			Ref: &lathev1.Selector{Site: e.site, Tenant: tenant}, Machines: []*lathev1.MachineGroup{{Spec: e.spec}},
		})
		require.NoError(e, err)
		assert.Regexp(e, "no room in its quota: .*"+unit, validation.String())
	}
	e.create(request)
	e.delete(first)
	e.create(e.request(as("team-a", "successor")))
}
