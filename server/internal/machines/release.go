package machines

import (
	"cmp"
	"context"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
	"github.com/cluster-api-lathe/lathe/server/internal/watchcache"
)

// Release takes Lathe's marks off a machine, and leaves it as it is.
func (s *Service) Release(ctx context.Context, req *lathev1.ReleaseMachineRequest) (*lathev1.ReleaseMachineResponse, error) {
	c, err := s.begin(ctx, req)
	if err != nil {
		return nil, err
	}
	defer c.Release()

	var providerID string
	err = c.change(ctx, site.Bootstraps, func(ctx context.Context) (err error) {
		providerID, err = c.releaseMachine(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &lathev1.ReleaseMachineResponse{ProviderId: providerID}, nil
}

// releaseMachine returns the provider ID of the machine that it has released, or "" if there was none.
func (c *call) releaseMachine(ctx context.Context) (string, error) {
	seen, err := c.findExisting(ctx)
	switch {
	case fault.Is(err, fault.MachineNotFound), fault.Is(err, fault.MarksRemoved):
		return "", nil
	case err != nil:
		return "", err
	case seen.report.Status.Gone():
		return "", nil
	}
	if err := c.mayAdvance(seen.report.Machine); err != nil {
		return "", err
	}
	if work := unfinishedWork(seen.report); work != "" {
		return "", fault.New(fault.ReleaseRefused, "machine %q cannot be released while %s", c.ref.GetName(), work)
	}
	if err := seen.found[0].Release(ctx); err != nil {
		return "", err
	}
	c.Cache.RecordReleased(seen.report)
	return seen.report.ProviderID, nil
}

// unfinishedWork says what nobody would finish if the machine were released now. It is "" if there is nothing.
func unfinishedWork(r *watchcache.Report) string {
	switch {
	case r.Unmarked || !r.Started():
		return "it has not been started"
	case r.Power.InProgress():
		return "a power request is in progress"
	case len(r.Duplicates) > 0:
		return "it has duplicates, one of which would take its place"
	case hasStep(r.Machine):
		return "it is still being set up, which Bootstrap finishes: " + cmp.Or(r.Step.Message, stateOf(r.Machine).message)
	default:
		return ""
	}
}
