package machines

import (
	"cmp"
	"context"
	"encoding/base64"
	"strings"

	"google.golang.org/protobuf/proto"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/access"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
	"github.com/cluster-api-lathe/lathe/server/internal/watchcache"
)

const (
	defaultPageSize = 500
	// maxPageBytes keeps a page well under the 4 MiB that gRPC clients accept by default.
	maxPageBytes = 2 << 20
	// A page token is this prefix and the last name given, so any lathe-server can go on from it.
	tokenPrefix = "after:"
)

// List returns one page of machines from the watch cache.
func (s *Service) List(ctx context.Context, req *lathev1.ListMachinesRequest) (*lathev1.ListMachinesResponse, error) {
	after, err := parsePageToken(req.GetPageToken())
	if err != nil {
		return nil, err
	}
	selector := req.GetRef()
	lease, err := s.acquire(ctx, req)
	if err != nil {
		return nil, err
	}
	defer lease.Release()
	if err := lease.Run(ctx, site.Reads, lease.Cache.Ready); err != nil {
		return nil, err
	}

	v := view{site: selector.GetSite(), backend: lease.Driver.Name, scope: lease.Scope}
	pageSize := int(cmp.Or(req.GetPageSize(), defaultPageSize))
	page := &lathev1.ListMachinesResponse{}
	size := 0
	for _, report := range lease.Cache.List() {
		if report.Name <= after || !selects(selector, report) {
			continue
		}
		if len(page.Machines) == pageSize || size >= maxPageBytes {
			page.NextPageToken = pageToken(after)
			break
		}
		machine := v.machine(report)
		page.Machines = append(page.Machines, machine)
		size += proto.Size(machine)
		after = report.Name
	}
	return page, nil
}

func pageToken(after string) string {
	return base64.RawURLEncoding.EncodeToString([]byte(tokenPrefix + after))
}

func parsePageToken(token string) (string, error) {
	if token == "" {
		return "", nil
	}
	text, err := base64.RawURLEncoding.DecodeString(token)
	after, ok := strings.CutPrefix(string(text), tokenPrefix)
	if err != nil || !ok {
		return "", fault.Invalid(fault.InvalidRequest, "page_token", "is not one that a worker gave out")
	}
	return after, nil
}

// selection is what every request about a whole site or scope has.
type selection interface {
	proto.Message
	GetRef() *lathev1.Selector
	GetInlineSite() *lathev1.InlineSite
}

func (s *Service) acquire(ctx context.Context, req selection) (*site.Lease, error) {
	selector := req.GetRef()
	return s.sites.Acquire(site.Request{
		Caller: access.From(ctx),
		Name:   selector.GetSite(),
		Inline: req.GetInlineSite(),
		Tenant: selector.GetTenant(),
		Scope:  selector.GetScope(),
		Size:   proto.Size(req),
	})
}

func selects(selector *lathev1.Selector, report *watchcache.Report) bool {
	fits := func(wanted, actual string) bool { return wanted == "" || wanted == actual }
	return fits(selector.GetName(), report.Name) && fits(selector.GetOwner(), report.Owner) && fits(selector.GetTenant(), report.Tenant)
}
