package machines

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
)

const (
	clusterDelay = time.Second
	// maxNamed bounds the machines that a message lists.
	maxNamed = 5
)

// clusters is the ClusterService.
type clusters struct {
	lathev1.UnimplementedClusterServiceServer
	machines *Service
}

func (s clusters) begin(ctx context.Context, req request) (*call, error) {
	c, err := s.machines.begin(ctx, req)
	if err == nil {
		c.aboutCluster = true
	}
	return c, err
}

func (s clusters) Ensure(ctx context.Context, req *lathev1.EnsureClusterRequest) (*lathev1.EnsureClusterResponse, error) {
	c, err := s.begin(ctx, req)
	if err != nil {
		return nil, err
	}
	defer c.Release()
	notAfter, err := c.notAfter(ctx, req.GetNotAfter())
	specErr := c.checkClusterSpec(req.GetSpec()).Err(fault.InvalidSpec)
	if err != nil {
		return nil, asOwnSpec(err)
	}
	if specErr != nil {
		return nil, asOwnSpec(specErr)
	}
	var found backend.FoundCluster
	var report backend.Cluster
	err = c.change(ctx, site.ControlPlanes, func(ctx context.Context) (err error) {
		found, err = c.findCluster(ctx)
		if err != nil {
			return err
		}
		if err := c.requireOwnCluster(found); err != nil {
			return err
		}
		return backend.CreateRequest{NotAfter: notAfter}.Build(ctx, s.machines.clock, func(ctx context.Context) (err error) {
			report, err = found.Ensure(ctx, backend.ClusterRequest{
				Owner: c.owner(), Bounds: c.Bounds.For(c.ref.GetTenant()), Spec: cmp.Or(req.GetSpec(), &lathev1.ClusterSpec{}),
			})
			return err
		})
	})
	if err != nil {
		return nil, asOwnSpec(err)
	}
	response := &lathev1.EnsureClusterResponse{Cluster: c.viewCluster(c.owner(), report, found), Handle: c.clusterHandle(found)}
	if !report.Reason.IsZero() {
		response.RetryAfter = durationpb.New(clusterDelay)
	}
	return response, nil
}

func (s clusters) Get(ctx context.Context, req *lathev1.GetClusterRequest) (*lathev1.GetClusterResponse, error) {
	c, err := s.begin(ctx, req)
	if err != nil {
		return nil, err
	}
	defer c.Release()
	if err := c.checkClusterSpec(req.GetSpec()).Err(fault.InvalidSpec); err != nil {
		return nil, asOwnSpec(err)
	}
	var response *lathev1.GetClusterResponse
	err = c.Run(ctx, site.Reads, func(ctx context.Context) (err error) {
		response, err = c.getCluster(ctx, req.GetSpec())
		return err
	})
	if err != nil {
		return nil, asOwnSpec(err)
	}
	return response, nil
}

func (c *call) getCluster(ctx context.Context, spec *lathev1.ClusterSpec) (*lathev1.GetClusterResponse, error) {
	if err := c.locate(ctx); err != nil {
		return nil, err
	}
	found, err := c.findCluster(ctx)
	if err != nil {
		return nil, err
	}
	if c.isLaterCluster(found) {
		if err := requireWhollyListed(found); err != nil {
			return nil, err
		}
		return nil, fault.New(fault.ClusterNotFound, "the handle's cluster is gone, and a later one is called %q", c.ref.GetName())
	}
	owner, exists := found.Owner()
	if !exists {
		owner = c.owner()
	}
	if !c.maySee(owner.Tenant) {
		return nil, c.notTheirs("cluster", owner)
	}
	if !exists && spec == nil {
		return nil, fault.New(fault.ClusterNotFound, "the site holds nothing for cluster %q; one that needs nothing is known only by its spec", c.ref.GetName())
	}
	report, err := found.Ensure(ctx, backend.ClusterRequest{Owner: owner, Spec: spec, ReadOnly: true})
	if err != nil {
		return nil, err
	}
	// A cluster that needs nothing made can still fail, if the user's own load balancer does.
	if !exists && !report.Reason.IsZero() && report.Reason != backend.ReasonEndpointFailed {
		return nil, fault.New(fault.ClusterNotFound, "there is no cluster %q", c.ref.GetName())
	}
	return &lathev1.GetClusterResponse{Cluster: c.viewCluster(owner, report, found), Handle: c.clusterHandle(found)}, nil
}

func (s clusters) Delete(ctx context.Context, req *lathev1.DeleteClusterRequest) (*lathev1.DeleteClusterResponse, error) {
	c, err := s.begin(ctx, req)
	if err != nil {
		return nil, err
	}
	defer c.Release()
	c.settled, err = c.settledAt(req.GetNotAfter())
	if err != nil {
		return nil, err
	}
	// An earlier Ensure may take effect until settled, so only a read that starts later proves that the cluster is
	// gone. That is why the clock is read before the platform. Kubernetes rounds creation times down to a second, so a
	// cluster that is made later in the same second would pass for that Ensure's.
	unsettled := c.settled.Truncate(time.Second).Add(time.Second).After(c.now())

	var left backend.Cluster
	var found backend.FoundCluster
	err = c.change(ctx, site.Deletes, func(ctx context.Context) (err error) {
		found, err = c.findCluster(ctx)
		if err != nil {
			return err
		}
		left, err = c.deleteCluster(ctx, found)
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case left.Message == "" && !unsettled:
		return &lathev1.DeleteClusterResponse{Gone: true}, nil
	case left.Message == "":
		left.Reason = backend.ReasonWaitingForCreate
		left.Message = "nothing is there, but an Ensure may take effect until " + c.settled.UTC().Format(time.RFC3339)
	}
	return &lathev1.DeleteClusterResponse{Cluster: c.viewCluster(c.owner(), left, found), RetryAfter: durationpb.New(clusterDelay)}, nil
}

// deleteCluster takes the next steps. The report has no message if nothing of the caller's cluster is left.
func (c *call) deleteCluster(ctx context.Context, found backend.FoundCluster) (backend.Cluster, error) {
	if err := requireWhollyListed(found); err != nil {
		return backend.Cluster{}, err
	}
	if c.isLaterCluster(found) {
		return backend.Cluster{}, nil
	}
	if err := c.requireOwnCluster(found); err != nil {
		return backend.Cluster{}, err
	}
	if err := c.requireNoMachines(ctx); err != nil {
		return backend.Cluster{}, err
	}
	// Only its age tells a copy from the original, so it would pass for the cluster's own once the original had gone.
	if copies := firstCopies(found.Copies()); len(copies) > 0 {
		why := "someone's copies carry the cluster's marks; remove the marks from " + strings.Join(copies, ", ")
		return backend.Cluster{Reason: backend.ReasonRemoveFailed, Message: why}, nil
	}
	left, err := found.Delete(ctx, c.owner())
	return backend.Cluster{Reason: backend.ReasonRemoving, Message: left}, err
}

// requireWhollyListed fails if what was found cannot prove that a cluster is gone.
func requireWhollyListed(found backend.FoundCluster) error {
	if partly, ok := found.(backend.PartlyListed); ok {
		return partly.Unlisted()
	}
	return nil
}

func (c *call) requireNoMachines(ctx context.Context) error {
	names, err := c.Backend.Machines(ctx, c.Scope, c.owner())
	if err != nil || len(names) == 0 {
		return err
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if more := len(names) - maxNamed; more > 0 {
		names = append(names[:maxNamed], fmt.Sprintf("and %d more", more))
	}
	return fault.New(fault.ClusterInUse, "owner %q still has machines: %s", c.ref.GetOwner(), strings.Join(names, ", "))
}

func (c *call) findCluster(ctx context.Context) (backend.FoundCluster, error) {
	found, err := c.Backend.FindCluster(ctx, c.key())
	if err != nil {
		return nil, err
	}
	// FindCluster may have logged in again, and the site's address may now reach a different platform.
	if err := c.locate(ctx); err != nil {
		return nil, err
	}
	if resource := found.WithoutMarks(c.handle.UID); resource != "" {
		return nil, backend.MarksRemoved(resource)
	}
	return found, nil
}

// isLaterCluster reports whether the handle's cluster is gone, and another has its name.
func (c *call) isLaterCluster(found backend.FoundCluster) bool {
	origin := found.Origin()
	return origin.UID != "" && !c.handle.names(origin, c.settled)
}

func (c *call) requireOwnCluster(found backend.FoundCluster) error {
	if owner, exists := found.Owner(); exists && owner != c.owner() {
		return c.notTheirs("cluster", owner)
	}
	return nil
}

func (c *call) checkClusterSpec(spec *lathev1.ClusterSpec) fault.Fields {
	bad := c.Bounds.Check(c.ref.GetTenant(), spec, backend.ClusterPath)
	if kind, _ := backend.Block(spec); kind != "" && kind != c.Driver.Name {
		bad.Add(backend.ClusterPath+kind, "the site is on %s, so the spec can have only a %s block", c.Driver.Name, c.Driver.Name)
	}
	return bad
}

// asOwnSpec strips "cluster." from the field paths in err. Backends use the paths of a machine request (cluster.spec),
// and a cluster request has the same fields directly under spec.
func asOwnSpec(err error) error {
	cause := fault.From(err)
	if len(cause.Fields) == 0 {
		return err
	}
	var bad fault.Fields
	for _, field := range cause.Fields {
		bad.Add(strings.TrimPrefix(field.Path, "cluster."), "%s", field.Problem)
	}
	return bad.Err(cause.Reason)
}

func (c *call) clusterHandle(found backend.FoundCluster) string {
	return handle{Backend: c.Driver.Name, PlatformID: c.platformID, Scope: c.Scope, Name: c.ref.GetName(), UID: found.Origin().UID}.String()
}

func (c *call) viewCluster(owner backend.Owner, report backend.Cluster, found backend.FoundCluster) *lathev1.Cluster {
	state := lathev1.ClusterState_CLUSTER_STATE_PROVISIONING
	switch report.Reason {
	case backend.Reason{}:
		state = lathev1.ClusterState_CLUSTER_STATE_READY
		report.Reason = backend.ReasonReady
		report.Message = "machines can be made"
	case backend.ReasonRemoving, backend.ReasonRemoveFailed, backend.ReasonWaitingForCreate:
		state = lathev1.ClusterState_CLUSTER_STATE_DELETING
	}
	slices.SortFunc(report.FailureDomains, func(a, b *lathev1.FailureDomain) int { return strings.Compare(a.GetName(), b.GetName()) })
	return &lathev1.Cluster{
		Ref:            &lathev1.Ref{Site: c.ref.GetSite(), Name: c.ref.GetName(), Owner: owner.ID, Scope: c.Scope, Tenant: owner.Tenant},
		State:          state,
		Reason:         report.Reason.String(),
		Severity:       report.Reason.Severity(),
		Message:        fault.Clip(report.Message),
		Endpoint:       report.Endpoint,
		FailureDomains: report.FailureDomains,
		ResourceIds:    report.ResourceIDs,
		SiteSettings:   report.SiteSettings,
		Copies:         firstCopies(found.Copies()),
	}
}
