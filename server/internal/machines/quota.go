package machines

import (
	"context"
	"sync"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/quota"
)

var quotaTopic = backend.Topic{Name: "quota", Advice: "Ask for fewer or smaller machines, or raise the site's quotas."}

// building tracks the machines that this lathe-server is creating for tenants with a quota. They count against the
// quota although no watch cache shows them yet.
type building struct {
	mu sync.Mutex
	// sizes are by the machine's name.
	sizes map[quotaKey]map[string]backend.Size
}

// quotaKey identifies the machines that one quota counts.
type quotaKey struct {
	platformID    backend.PlatformID
	scope, tenant string
}

func (c *call) quotaKey() quotaKey {
	return quotaKey{platformID: c.platformID, scope: c.Scope, tenant: c.ref.GetTenant()}
}

// reserve counts a new machine against its tenant's quota, or fails if the quota is used up. If the quota bounds CPUs or
// memory, it sets wanted.Reserve, through which the backend adds the machine's size. Call release once the machine is
// in the watch cache, which counts it from then on. The caller holds the machine's lock, so no name is reserved twice.
func (c *call) reserve(ctx context.Context, wanted *backend.CreateRequest) (release func(), err error) {
	limits := c.Bounds.Quotas.For(c.ref.GetTenant())
	if limits.IsUnlimited() {
		return func() {}, nil
	}
	if err := c.Cache.Ready(ctx); err != nil {
		return nil, err
	}
	if err := c.reserveSize(limits, backend.Size{}); err != nil {
		return nil, err
	}
	if limits.BoundsSize() {
		wanted.Reserve = func(size backend.Size) error {
			if !limits.CanCount(size) {
				return fault.Invalid(fault.InvalidSpec, "spec", "does not say how many CPUs and how much memory the machine has, which the quota of tenant %q needs", c.ref.GetTenant())
			}
			return c.reserveSize(limits, size)
		}
	}
	key := c.quotaKey()
	return func() { c.service.building.remove(key, c.ref.GetName()) }, nil
}

// reserveSize makes or replaces the reservation of the call's machine.
func (c *call) reserveSize(limits quota.Limits, size backend.Size) error {
	b := &c.service.building
	b.mu.Lock()
	defer b.mu.Unlock()
	if excess := limits.Excess(c.used(), quota.Of(size)); excess != "" {
		return fault.New(fault.QuotaExceeded, "tenant %q has no room in its quota at this site: %s", c.ref.GetTenant(), excess)
	}
	key := c.quotaKey()
	if b.sizes == nil {
		b.sizes = map[quotaKey]map[string]backend.Size{}
	}
	if b.sizes[key] == nil {
		b.sizes[key] = map[string]backend.Size{}
	}
	b.sizes[key][c.ref.GetName()] = size
	return nil
}

func (b *building) remove(key quotaKey, name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.sizes[key], name)
	if len(b.sizes[key]) == 0 {
		delete(b.sizes, key)
	}
}

// used adds up the tenant's other machines in the scope. The caller must hold building.mu.
func (c *call) used() quota.Usage {
	var reserved quota.Usage
	// A reserved machine may be in the watch cache already, and must not count twice.
	except := []string{c.ref.GetName()}
	for name, size := range c.service.building.sizes[c.quotaKey()] {
		if name != c.ref.GetName() {
			reserved = reserved.Plus(quota.Of(size))
			except = append(except, name)
		}
	}
	return reserved.Plus(c.Cache.Usage(c.ref.GetTenant(), except))
}

// validateQuota comes after the backend's checks, which find each group's capacity.
func (c *call) validateQuota(ctx context.Context, v *backend.Validation) error {
	limits := c.Bounds.Quotas.For(v.Owner.Tenant)
	if limits.IsUnlimited() {
		return nil
	}
	if err := c.Cache.Ready(ctx); err != nil {
		return err
	}
	var wanted quota.Usage
	for _, group := range v.Groups {
		size := backend.Size{CPUs: group.Capacity.GetCpus(), MemoryMiB: group.Capacity.GetMemoryMib()}
		wanted = wanted.Plus(quota.Of(size).Times(int64(group.Count)))
	}
	c.service.building.mu.Lock()
	defer c.service.building.mu.Unlock()
	v.Ran(quotaTopic)
	if excess := limits.Excess(c.used(), wanted); excess != "" {
		v.Warn(quotaTopic, "machines", "tenant %q has no room in its quota: %s", v.Owner.Tenant, excess)
	}
	return nil
}
