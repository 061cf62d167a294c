package machines

import (
	"context"
	"encoding/json"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/feed"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
)

// Bootstrap takes every step that is possible now.
func (s *Service) Bootstrap(ctx context.Context, req *lathev1.BootstrapMachineRequest) (*lathev1.BootstrapMachineResponse, error) {
	c, err := s.begin(req)
	if err != nil {
		return nil, err
	}
	defer c.Release()

	work := job{data: dataOf(req.GetBootstrap())}
	var report *feed.Report
	err = c.change(ctx, c.bootstrapLane(), func(ctx context.Context) error {
		seen, err := c.findOwn(ctx, "")
		if err != nil {
			return err
		}
		report, err = c.advance(ctx, seen, backend.Goal{Data: work.data, Confirm: req.GetNodeJoined() && hasBooted(seen.report)})
		return err
	})
	if err != nil {
		return nil, err
	}
	c.followUp(report, work)
	return &lathev1.BootstrapMachineResponse{Machine: c.view().machine(report), Handle: c.view().handle(report)}, nil
}

func (c *call) bootstrapLane() site.Lane {
	if known, _ := c.Feed.Get(c.ref.GetName()); known != nil {
		return laneFor(known.Role, site.Bootstraps)
	}
	return site.Bootstraps
}

// findOwn reads a machine that must exist and be the caller's to advance.
func (c *call) findOwn(ctx context.Context, hash string) (sighting, error) {
	seen, err := c.find(ctx)
	if err != nil {
		return seen, err
	}
	if seen.report == nil {
		return seen, c.notFound()
	}
	return seen, c.isOrdered(seen.report.Machine, hash)
}

func (c *call) advance(ctx context.Context, seen sighting, goal backend.Goal) (*feed.Report, error) {
	if seen.report.Unmarked || seen.report.State == backend.Failed {
		return seen.report, nil
	}
	machine, err := seen.found[0].Advance(ctx, goal)
	if err != nil {
		return nil, err
	}
	// Advance may pass on what Find read, so its report is no newer than that.
	return c.record(machine, seen.report.Duplicates, seen.report.Observed), nil
}

func dataOf(bootstrap *lathev1.BootstrapData) *backend.Data {
	if bootstrap == nil {
		return nil
	}
	data := &backend.Data{Content: bootstrap.GetData(), Format: backend.Format(bootstrap.GetFormat())}
	if data.Content == nil {
		data.Content = []byte(bootstrap.GetText())
	}
	if data.Format == "" {
		data.Format = guessFormat(data.Content)
	}
	return data
}

func guessFormat(content []byte) backend.Format {
	var keys map[string]json.RawMessage
	if json.Unmarshal(content, &keys) == nil && keys["ignition"] != nil {
		return backend.Ignition
	}
	return backend.CloudConfig
}
