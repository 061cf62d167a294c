package machines

import (
	"cmp"
	"context"
	"strings"
	"time"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
)

const maxOwnResources = 256

// Adopt marks a machine that someone else made. It uses nothing new on the platform, so no quota refuses it.
func (s *Service) Adopt(ctx context.Context, req *lathev1.AdoptMachineRequest) (*lathev1.AdoptMachineResponse, error) {
	c, err := s.begin(ctx, req)
	if err != nil {
		return nil, err
	}
	defer c.Release()

	spec := cmp.Or(req.GetSpec(), &lathev1.MachineSpec{})
	if err := c.checkSpecs(spec, req.GetCluster()); err != nil {
		return nil, err
	}
	wanted := backend.AdoptRequest{
		Scope:        c.Scope,
		Marks:        c.marks(spec),
		ProviderID:   req.GetProviderId(),
		Spec:         spec,
		Bounds:       c.Bounds.For(c.ref.GetTenant()),
		Cluster:      req.GetCluster(),
		ValidateOnly: req.GetValidateOnly(),
	}
	var response *lathev1.AdoptMachineResponse
	err = c.change(ctx, site.Bootstraps, func(ctx context.Context) (err error) {
		response, err = c.adopt(ctx, wanted)
		return err
	})
	return response, err
}

func (c *call) adopt(ctx context.Context, wanted backend.AdoptRequest) (*lathev1.AdoptMachineResponse, error) {
	if err := c.checkNameIsFor(ctx, wanted.ProviderID); err != nil {
		return nil, err
	}
	began := c.now()
	wanted.Marks.Created = began.UTC().Truncate(time.Millisecond)
	adoption, err := c.Backend.Adopt(ctx, wanted)
	if err != nil {
		return nil, err
	}
	response := &lathev1.AdoptMachineResponse{OwnResources: adoption.OwnResources[:min(len(adoption.OwnResources), maxOwnResources)]}
	if !wanted.ValidateOnly {
		report := c.record([]backend.Machine{adoption.Machine}, began)
		response.Machine = c.view().machine(report)
		response.Handle = c.view().handle(report)
	}
	return response, nil
}

// checkNameIsFor returns an error if the call's name is that of any machine but the caller's own with this provider ID.
func (c *call) checkNameIsFor(ctx context.Context, providerID string) error {
	seen, err := c.findByName(ctx)
	switch {
	case fault.Is(err, fault.MarksRemoved):
		// This may be the very machine, after a Release. The backend tells.
		return nil
	case err != nil:
		return err
	case seen.unconfirmed != "":
		return fault.New(fault.BackendBusy, "%s", seen.unconfirmed)
	case seen.report == nil || seen.report.Status.Gone():
		return nil
	}
	if err := c.mayAdvance(seen.report.Machine); err != nil {
		return err
	}
	if !isSameProviderID(seen.report.ProviderID, providerID) {
		return fault.New(fault.NameTaken, "machine %q exists, and is not %s; pick another name", c.ref.GetName(), providerID)
	}
	return nil
}

// isSameProviderID ignores the scheme, which an OCID may go without, and case, in which UUIDs differ.
func isSameProviderID(a, b string) bool {
	return a != "" && strings.EqualFold(withoutScheme(a), withoutScheme(b))
}

func withoutScheme(providerID string) string {
	if _, id, hasScheme := strings.Cut(providerID, "://"); hasScheme {
		return id
	}
	return providerID
}
