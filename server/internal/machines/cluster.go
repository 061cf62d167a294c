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
	"github.com/cluster-api-lathe/lathe/server/internal/access"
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

func (s clusters) begin(req request) (*call, error) {
	c, err := s.machines.begin(req)
	if err == nil {
		c.aboutCluster = true
	}
	return c, err
}

func (s clusters) Ensure(ctx context.Context, req *lathev1.EnsureClusterRequest) (*lathev1.EnsureClusterResponse, error) {
	c, err := s.begin(req)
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
	var report backend.Cluster
	err = c.change(ctx, site.ControlPlanes, func(ctx context.Context) error {
		found, err := c.findOwnCluster(ctx)
		if err != nil {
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
	response := &lathev1.EnsureClusterResponse{Cluster: c.viewCluster(c.owner(), report), Handle: c.clusterHandle()}
	if !report.Reason.IsZero() {
		response.RetryAfter = durationpb.New(clusterDelay)
	}
	return response, nil
}

func (s clusters) Get(ctx context.Context, req *lathev1.GetClusterRequest) (*lathev1.GetClusterResponse, error) {
	c, err := s.begin(req)
	if err != nil {
		return nil, err
	}
	defer c.Release()
	if err := c.checkClusterSpec(req.GetSpec()).Err(fault.InvalidSpec); err != nil {
		return nil, asOwnSpec(err)
	}
	var cluster *lathev1.Cluster
	err = c.Run(ctx, site.Reads, func(ctx context.Context) (err error) {
		cluster, err = c.getCluster(ctx, req.GetSpec())
		return err
	})
	if err != nil {
		return nil, asOwnSpec(err)
	}
	return &lathev1.GetClusterResponse{Cluster: cluster, Handle: c.clusterHandle()}, nil
}

func (c *call) getCluster(ctx context.Context, spec *lathev1.ClusterSpec) (*lathev1.Cluster, error) {
	if err := c.locate(ctx); err != nil {
		return nil, err
	}
	found, err := c.findCluster(ctx)
	if err != nil {
		return nil, err
	}
	owner, exists := found.Owner()
	if !exists {
		owner = c.owner()
	}
	if !access.From(ctx).MaySee(c.ref.GetSite(), owner.Tenant) {
		return nil, c.notTheirs("cluster", owner)
	}
	if !exists && spec == nil {
		return nil, fault.New(fault.ClusterNotFound, "the site holds nothing for cluster %q; one that needs nothing is known only by its spec", c.ref.GetName())
	}
	report, err := found.Ensure(ctx, backend.ClusterRequest{Owner: owner, Spec: spec, ReadOnly: true})
	if err == nil && !exists && !report.Reason.IsZero() {
		err = fault.New(fault.ClusterNotFound, "there is no cluster %q", c.ref.GetName())
	}
	return c.viewCluster(owner, report), err
}

func (s clusters) Delete(ctx context.Context, req *lathev1.DeleteClusterRequest) (*lathev1.DeleteClusterResponse, error) {
	c, err := s.begin(req)
	if err != nil {
		return nil, err
	}
	defer c.Release()
	settled, err := c.settledAt(req.GetNotAfter())
	if err != nil {
		return nil, err
	}
	// An earlier Ensure may take effect until settled, so only a read that starts later proves that the cluster is
	// gone. That is why the clock is read before the platform.
	unsettled := settled.After(c.now())

	left := backend.Cluster{Reason: backend.ReasonRemoving}
	err = c.change(ctx, site.Deletes, func(ctx context.Context) error {
		found, err := c.findOwnCluster(ctx)
		if err == nil {
			err = c.requireNoMachines(ctx)
		}
		if err == nil {
			left.Message, err = found.Delete(ctx, c.owner())
		}
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case left.Message == "" && !unsettled:
		return &lathev1.DeleteClusterResponse{Gone: true}, nil
	case left.Message == "":
		left.Reason = backend.ReasonWaitingForCreate
		left.Message = "nothing is there, but an Ensure may take effect until " + settled.UTC().Format(time.RFC3339)
	}
	return &lathev1.DeleteClusterResponse{Cluster: c.viewCluster(c.owner(), left), RetryAfter: durationpb.New(clusterDelay)}, nil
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
	return found, c.locate(ctx)
}

func (c *call) findOwnCluster(ctx context.Context) (backend.FoundCluster, error) {
	found, err := c.findCluster(ctx)
	if err != nil {
		return nil, err
	}
	if owner, exists := found.Owner(); exists && owner != c.owner() {
		return nil, c.notTheirs("cluster", owner)
	}
	return found, nil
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

func (c *call) clusterHandle() string {
	return handle{Backend: c.Driver.Name, PlatformID: c.platformID, Scope: c.Scope, Name: c.ref.GetName()}.String()
}

func (c *call) viewCluster(owner backend.Owner, report backend.Cluster) *lathev1.Cluster {
	state := lathev1.ClusterState_CLUSTER_STATE_PROVISIONING
	switch report.Reason {
	case backend.Reason{}:
		state = lathev1.ClusterState_CLUSTER_STATE_READY
		report.Reason = backend.ReasonReady
		report.Message = "machines can be made"
	case backend.ReasonRemoving, backend.ReasonWaitingForCreate:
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
	}
}
