package watchcache

import "github.com/cluster-api-lathe/lathe/server/internal/quota"

// Usage adds up a tenant's machines, leaving out those with the names in except, which has no name twice.
// Its cost does not depend on how many machines the watch cache holds.
func (c *Cache) Usage(tenant string, except []string) quota.Usage {
	c.mu.RLock()
	defer c.mu.RUnlock()
	usage := c.usage[tenant]
	for _, name := range except {
		if report := c.entries[name].present(); isCounted(report) && report.Tenant == tenant {
			usage = usage.Plus(quota.Of(report.Size).Times(-1))
		}
	}
	return usage
}

// addToUsage adds a machine to its tenant's usage if sign is 1, and takes it off if sign is -1. report may be nil.
// c.mu is held.
func (c *Cache) addToUsage(report *Report, sign int64) {
	if !isCounted(report) {
		return
	}
	c.usage[report.Tenant] = c.usage[report.Tenant].Plus(quota.Of(report.Size).Times(sign))
	if c.usage[report.Tenant].Machines == 0 {
		delete(c.usage, report.Tenant)
	}
}

func isCounted(report *Report) bool {
	return report != nil && !report.Status.Gone()
}
