package machines

import (
	"context"
	"sync"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

var quotaTopic = backend.Topic{Name: "quota", Advice: "Ask for fewer machines, or raise the site's quotas."}

// building tracks the machines that this lathe-server is creating for tenants with a quota. They count against the
// quota although no watch cache shows them yet.
type building struct {
	mu      sync.Mutex
	tenants map[identity]string
}

// reserve counts a new machine against its tenant's quota, or fails if the quota is used up. Call release once the
// machine is in the watch cache, which counts it from then on.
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
	if b.tenants == nil {
		b.tenants = map[identity]string{}
	}
	machine := identity{platformID: c.platformID, key: c.key()}
	b.tenants[machine] = tenant
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.tenants, machine)
	}, nil
}

// used counts the tenant's other machines in the scope. The caller must hold building.mu.
func (c *call) used() int {
	names := map[string]bool{}
	for machine, tenant := range c.service.building.tenants {
		if tenant == c.ref.GetTenant() && machine.platformID == c.platformID && machine.key.Scope == c.Scope {
			names[machine.key.Name] = true
		}
	}
	for _, report := range c.Cache.List() {
		if report.Tenant == c.ref.GetTenant() && report.Status != backend.StatusFailedAndGone {
			names[report.Name] = true
		}
	}
	delete(names, c.ref.GetName())
	return len(names)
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
	if wanted > max(0, limit-c.used()) {
		v.Warn(quotaTopic, "machines", "tenant %q has %d machines and wants %d more, but its quota is %d", v.Owner.Tenant, c.used(), wanted, limit)
	}
	return nil
}
