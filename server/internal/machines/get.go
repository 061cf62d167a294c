package machines

import (
	"context"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
	"github.com/cluster-api-lathe/lathe/server/internal/watchcache"
)

// Get answers from the watch cache when that can be trusted (see cached), and otherwise reads the platform.
func (s *Service) Get(ctx context.Context, req *lathev1.GetMachineRequest) (*lathev1.GetMachineResponse, error) {
	c, err := s.begin(ctx, req)
	if err != nil {
		return nil, err
	}
	defer c.Release()

	report := c.cached()
	if report == nil {
		err := c.Run(ctx, site.Reads, func(ctx context.Context) error {
			if err := c.locate(ctx); err != nil {
				return err
			}
			seen, err := c.findExisting(ctx)
			if err != nil {
				return err
			}
			report = c.Cache.Freshest(seen.report)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	if !report.Unmarked && !c.maySee(report.Tenant) {
		return nil, c.notOwned(report.Machine)
	}
	return &lathev1.GetMachineResponse{Machine: c.view().machine(report), Handle: c.view().handle(report)}, nil
}

// cached returns the watch's report, or nil if the platform must be asked.
func (c *call) cached() *watchcache.Report {
	report, health := c.Cache.Get(c.ref.GetName())
	switch {
	case report == nil || health.State != watchcache.Healthy:
		return nil
	case report.Status.Final():
		// Another lathe-server's Delete may just have reported the machine as gone, and the cache must not contradict
		// that.
		return nil
	case c.handle.given() && !c.handle.Is(health.PlatformID):
		return nil
	case c.handle.Created > createdMillis(report) || !c.handleNames(report.Machine):
		// The cache has an earlier or a later machine of the name.
		return nil
	case c.hintHasOtherID(report.ID):
		// The cache has either a copy, or the machine under a new id. Only Find can tell, from the hint.
		return nil
	}
	c.platformID = health.PlatformID
	return report
}

// hintHasOtherID reports whether the request's handle saw its machine under another id on the platform.
func (c *call) hintHasOtherID(id string) bool {
	if c.Driver.IDInHint == nil {
		return false
	}
	hinted := c.Driver.IDInHint(c.handle.LookupHint)
	return hinted != "" && hinted != id
}
