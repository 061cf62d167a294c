package machines

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
	"github.com/cluster-api-lathe/lathe/server/internal/watchcache"
)

// Create makes the machine unless it exists, in which case it takes the machine's next steps.
func (s *Service) Create(ctx context.Context, req *lathev1.CreateMachineRequest) (*lathev1.CreateMachineResponse, error) {
	c, err := s.begin(ctx, req)
	if err != nil {
		return nil, err
	}
	defer c.Release()
	wanted, err := c.createRequest(ctx, req)
	if err != nil {
		return nil, err
	}

	var report *watchcache.Report
	err = c.change(ctx, queueFor(wanted.Marks.Role, site.Creates), func(ctx context.Context) (err error) {
		report, err = c.create(ctx, wanted)
		return err
	})
	if err != nil {
		return nil, err
	}
	c.followUp(report, job{data: wanted.Data, specHash: wanted.Marks.SpecHash})
	// A build that raced with this one may have been asked for at any time during the call.
	return &lathev1.CreateMachineResponse{Machine: c.view().machine(report), Handle: c.view().handleAt(report, c.now())}, nil
}

func queueFor(role backend.Role, usual site.QueueName) site.QueueName {
	if role == backend.ControlPlane {
		return site.ControlPlanes
	}
	return usual
}

func (c *call) createRequest(ctx context.Context, req *lathev1.CreateMachineRequest) (backend.CreateRequest, error) {
	if err := c.checkSpecs(req.GetSpec(), req.GetCluster()); err != nil {
		return backend.CreateRequest{}, err
	}
	notAfter, err := c.notAfter(ctx, req.GetNotAfter())
	if err != nil {
		return backend.CreateRequest{}, err
	}
	if req.GetBootstrap() != nil && req.GetBootstrap().GetContent() == nil {
		return backend.CreateRequest{}, errNoContent
	}
	data, err := dataOf(req.GetBootstrap())
	if err != nil {
		return backend.CreateRequest{}, err
	}
	return backend.CreateRequest{
		Scope:    c.Scope,
		Marks:    c.marks(req.GetSpec()),
		Spec:     req.GetSpec(),
		Bounds:   c.Bounds.For(c.ref.GetTenant()),
		Cluster:  req.GetCluster(),
		Data:     data,
		NotAfter: notAfter,
	}, nil
}

// checkSpecs returns INVALID_SPEC for what is wrong with a machine's spec or its cluster's on any platform.
func (c *call) checkSpecs(spec *lathev1.MachineSpec, cluster *lathev1.ClusterInfo) error {
	bad := slices.Concat(checkSpec(spec, c.Driver), c.Bounds.Check(c.ref.GetTenant(), spec, "spec."), c.checkClusterSpec(cluster.GetSpec()))
	if cluster.GetSpec() != nil && cluster.GetName() == "" {
		bad.Add("cluster.name", "is required with cluster.spec")
	}
	return bad.Err(fault.InvalidSpec)
}

// marks returns those of the call's machine, without the time of its creation.
func (c *call) marks(spec *lathev1.MachineSpec) backend.Marks {
	return backend.Marks{
		Name:     c.ref.GetName(),
		Owner:    c.ref.GetOwner(),
		Tenant:   c.ref.GetTenant(),
		Role:     roleOf(spec),
		SpecHash: specHash(spec),
	}
}

func (c *call) notAfter(ctx context.Context, given *timestamppb.Timestamp) (time.Time, error) {
	if given == nil {
		// The server's interceptor gives every call a deadline.
		deadline, _ := ctx.Deadline()
		return c.now().Add(time.Until(deadline)), nil
	}
	if !given.IsValid() {
		return time.Time{}, fault.Invalid(fault.InvalidRequest, "not_after", "is not a valid time")
	}
	return given.AsTime(), nil
}

func roleOf(spec *lathev1.MachineSpec) backend.Role {
	return cmp.Or(backend.Role(spec.GetRole()), backend.Worker)
}

// checkSpec validates the spec's backend-independent fields against the rules that the proto cannot express.
func checkSpec(spec *lathev1.MachineSpec, driver backend.Driver) (bad fault.Fields) {
	if kind, _ := backend.Block(spec); kind != "" && kind != driver.Name {
		bad.Add("spec."+kind, "the site is on %s, so the spec needs a %s block", driver.Name, driver.Name)
	}
	if len(spec.GetStaticAddresses()) > 0 && !driver.Capabilities.GetStaticAddresses() {
		bad.Add("spec.static_addresses", "%s takes no static addresses", driver.Name)
	}
	seen := map[netip.Addr]bool{}
	for i, static := range spec.GetStaticAddresses() {
		path := fmt.Sprintf("spec.static_addresses[%d]", i)
		prefix, err := netip.ParsePrefix(static.GetAddress())
		if err != nil {
			bad.Add(path+".address", "%v", err)
			continue
		}
		if seen[prefix.Addr()] {
			bad.Add(path+".address", "%s is given twice", prefix.Addr())
		}
		seen[prefix.Addr()] = true
		if gateway, err := netip.ParseAddr(static.GetGateway()); err == nil && gateway.Is4() != prefix.Addr().Is4() {
			bad.Add(path+".gateway", "%s is not of the same family as %s", gateway, prefix)
		}
	}
	return bad
}

func (c *call) create(ctx context.Context, wanted backend.CreateRequest) (*watchcache.Report, error) {
	// The time is from before the search, so that a racing build is older than every answer about its rival.
	wanted.Marks.Created = c.now().UTC().Truncate(time.Millisecond)
	var refusal error
	if c.nameLooksFree() {
		report, err := c.build(ctx, wanted)
		switch {
		case err == nil && report.HasData() == (wanted.Data != nil):
			return report, nil
		case err == nil, fault.Is(err, fault.BackendBusy):
			// Another call has made the machine, or may have.
		case fault.From(err).IsRefusal():
			// This is the answer only if there is no machine. A repeated Create need not fit a quota again, for example.
			refusal = err
		default:
			return nil, err
		}
	}
	// The caller's handle may be that of a failed build, which an unanswered Create has since repeated.
	seen, err := c.findByName(ctx)
	if err != nil {
		return nil, err
	}
	if seen.report != nil && !seen.report.Status.Gone() {
		if err := c.checkIsRequested(seen.report.Machine, wanted.Marks.SpecHash); err != nil {
			return nil, err
		}
		return c.advance(ctx, seen, backend.Goal{Data: wanted.Data})
	}
	if refusal != nil {
		return nil, refusal
	}
	return c.build(ctx, wanted)
}

// nameLooksFree reports whether nothing suggests that the machine exists, and the backend can do without a search for it.
func (c *call) nameLooksFree() bool {
	guard, isGuard := c.Backend.(backend.NameGuard)
	if !isGuard || c.handle.given() {
		return false
	}
	cached, health := c.Cache.Get(c.ref.GetName())
	return cached == nil && health.State == watchcache.Healthy && guard.LooksFree(c.key())
}

func (c *call) build(ctx context.Context, wanted backend.CreateRequest) (*watchcache.Report, error) {
	if wanted.Data == nil && !c.Driver.Capabilities.GetHeldMachines() {
		return nil, fault.New(fault.BootstrapDataRequired, "%s takes bootstrap data only at creation, so Create needs it", c.Driver.Name)
	}
	release, err := c.reserve(ctx, &wanted)
	if err != nil {
		return nil, err
	}
	defer release()
	began := c.now()
	machine, err := c.Backend.Create(ctx, wanted)
	if err != nil {
		return nil, err
	}
	report := c.record([]backend.Machine{machine}, began)
	if finder, canRace := c.Backend.(backend.RaceFinder); canRace {
		report = c.settleRace(ctx, finder, report)
	}
	// Another lathe-server may have won a race to create the name, for a request with a different owner or spec.
	return report, c.checkIsRequested(report.Machine, wanted.Marks.SpecHash)
}

// checkIsRequested returns an error if the machine belongs to someone else, is being deleted, or has a different spec
// hash. An empty hash matches any spec.
func (c *call) checkIsRequested(machine backend.Machine, hash string) error {
	if err := c.mayAdvance(machine); err != nil {
		return err
	}
	if !machine.Unmarked && hash != "" && machine.SpecHash != hash {
		return fault.New(fault.SpecMismatch, "machine %q exists with another spec; delete it, or pick another name", machine.Name)
	}
	return nil
}
