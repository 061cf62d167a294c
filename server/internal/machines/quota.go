package machines

import (
	"context"
	"slices"
	"sync"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

var quotaTopic = backend.Topic{Name: "quota", Advice: "Ask for fewer machines, or raise the site's quotas."}

// building tracks the machines that this lathe-server is creating for tenants with a quota. They count against the
// quota although no watch cache shows them yet.
type building struct {
	mu    sync.Mutex
	names map[quotaKey][]string
}

// quotaKey identifies the machines that one quota counts.
type quotaKey struct {
	platformID    backend.PlatformID
	scope, tenant string
}

func (c *call) quotaKey() quotaKey {
	return quotaKey{platformID: c.platformID, scope: c.Scope, tenant: c.ref.GetTenant()}
}

// reserve counts a new machine against its tenant's quota, or fails if the quota is used up. Call release once the
// machine is in the watch cache, which counts it from then on. The caller holds the machine's lock, so no name is
// reserved twice.
func (c *call) reserve(ctx context.Context) (release func(), err error) {
	tenant := c.ref.GetTenant()
	b := &c.service.building
	limit, limited := c.Bounds.Quota(tenant)
	if !limited {
		return func() {}, nil
	}
	if err := c.Cache.Ready(ctx); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if used := c.used(); used >= limit {
		return nil, fault.New(fault.QuotaExceeded, "tenant %q has used up its quota of %d machines at this site", tenant, limit)
	}
	if b.names == nil {
		b.names = map[quotaKey][]string{}
	}
	key := c.quotaKey()
	b.names[key] = append(b.names[key], c.ref.GetName())
	return func() { b.remove(key, c.ref.GetName()) }, nil
}

func (b *building) remove(key quotaKey, name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.names[key] = slices.DeleteFunc(b.names[key], func(reserved string) bool { return reserved == name })
	if len(b.names[key]) == 0 {
		delete(b.names, key)
	}
}

// used counts the tenant's other machines in the scope. The caller must hold building.mu.
func (c *call) used() int {
	reserved := c.service.building.names[c.quotaKey()]
	// A reserved machine may be in the watch cache already, and must not count twice.
	except := slices.Concat(reserved, []string{c.ref.GetName()})
	return len(reserved) + c.Cache.Count(c.ref.GetTenant(), except)
}

func (c *call) validateQuota(ctx context.Context, v *backend.Validation) error {
	limit, limited := c.Bounds.Quota(v.Owner.Tenant)
	if !limited {
		return nil
	}
	if err := c.Cache.Ready(ctx); err != nil {
		return err
	}
	wanted := 0
	for _, group := range v.Groups {
		wanted += group.Count
	}
	c.service.building.mu.Lock()
	defer c.service.building.mu.Unlock()
	v.Ran(quotaTopic)
	if used := c.used(); wanted > max(0, limit-used) {
		v.Warn(quotaTopic, "machines", "tenant %q has %d machines and wants %d more, but its quota is %d", v.Owner.Tenant, used, wanted, limit)
	}
	return nil
}
