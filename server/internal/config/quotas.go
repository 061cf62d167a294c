package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/cluster-api-lathe/lathe/server/internal/config/configpb"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/quota"
)

const mebibyte = 1 << 20

// Quotas are a site's quotas in the order in which they count: tenants' own names, and then patterns, longest first.
type Quotas []Quota

// Quota has the limits that the config sets under one key.
type Quota struct {
	// Tenant is a name or a pattern.
	Tenant string
	quota.Limits
}

func quotasOf(site *configpb.Site) (quotas Quotas, bad fault.Fields) {
	byTenant := map[string]quota.Limits{}
	for tenant, machines := range site.GetQuotas() {
		byTenant[tenant] = quota.Limits{Machines: new(int64(machines))}
	}
	for tenant, cpus := range site.GetCpuQuotas() {
		limits := byTenant[tenant]
		limits.CPUs = new(int64(cpus))
		byTenant[tenant] = limits
	}
	for _, tenant := range slices.Sorted(maps.Keys(site.GetMemoryQuotas())) {
		memory, err := resource.ParseQuantity(site.GetMemoryQuotas()[tenant])
		if err != nil {
			bad.Add(fmt.Sprintf("memory_quotas[%q]", tenant), "%v", err)
			continue
		}
		limits := byTenant[tenant]
		limits.MemoryMiB = new(memory.Value() / mebibyte)
		byTenant[tenant] = limits
	}
	for _, tenant := range slices.SortedFunc(maps.Keys(byTenant), mostSpecificFirst) {
		quotas = append(quotas, Quota{Tenant: tenant, Limits: byTenant[tenant]})
	}
	return quotas, bad
}

func mostSpecificFirst(a, b string) int {
	aIsPattern := strings.Contains(a, "*")
	bIsPattern := strings.Contains(b, "*")
	switch {
	case aIsPattern && !bIsPattern:
		return 1
	case bIsPattern && !aIsPattern:
		return -1
	}
	return cmp.Or(len(b)-len(a), strings.Compare(a, b))
}

// For returns a tenant's limits. A call without a tenant has none.
func (q Quotas) For(tenant string) (limits quota.Limits) {
	if tenant == "" {
		return limits
	}
	for _, entry := range q {
		if matches(entry.Tenant, tenant) {
			limits.Machines = cmp.Or(limits.Machines, entry.Machines)
			limits.CPUs = cmp.Or(limits.CPUs, entry.CPUs)
			limits.MemoryMiB = cmp.Or(limits.MemoryMiB, entry.MemoryMiB)
		}
	}
	return limits
}
