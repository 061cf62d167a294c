package site

import (
	"context"
	"maps"
	"slices"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/access"
	"github.com/cluster-api-lathe/lathe/server/internal/config"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Service implements the methods of SiteService that need no call to a backend.
type Service struct {
	lathev1.UnimplementedSiteServiceServer
	Sites *Registry
}

// List reports on each configured site from memory.
func (s Service) List(ctx context.Context, _ *lathev1.ListSitesRequest) (*lathev1.ListSitesResponse, error) {
	r := s.Sites
	caller := access.From(ctx)
	r.mu.RLock()
	defer r.mu.RUnlock()
	response := &lathev1.ListSitesResponse{}
	// The config error may quote any site or tenant, so show it only to a caller with access to all of them.
	if r.configError != nil && caller.MaySeeEverySite() {
		response.ConfigError = fault.Clip(r.configError.Error())
	}
	for _, name := range slices.Sorted(maps.Keys(r.defaultScopes)) {
		site := r.config.Sites[name]
		if !caller.MayUse(name, site.Tenants) {
			continue
		}
		mayActFor := func(tenant string) bool { return caller.MayActFor(name, tenant) }
		scopes, moreScopes := site.Bounds.NamedScopes(mayActFor)
		response.Sites = append(response.Sites, &lathev1.Site{
			Name:         name,
			Backend:      site.Driver.Name,
			Endpoint:     site.Target.Endpoint,
			Health:       r.defaultScopes[name].scope.cache.Health().Proto(),
			Capabilities: site.Driver.Capabilities,
			Quotas:       visibleQuotas(site.Bounds.Quotas, mayActFor),
			Scopes:       scopes,
			MoreScopes:   moreScopes,
		})
	}
	return response, nil
}

func visibleQuotas(quotas config.Quotas, mayActFor func(tenant string) bool) (visible []*lathev1.Quota) {
	for _, quota := range quotas {
		if mayActFor(quota.Tenant) {
			visible = append(visible, &lathev1.Quota{Tenant: quota.Tenant, Machines: quota.Machines, Cpus: quota.CPUs, MemoryMib: quota.MemoryMiB})
		}
	}
	return visible
}
