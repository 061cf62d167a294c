package backend

import (
	"cmp"
	"context"
	"time"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const (
	// APIPort is the port of the Kubernetes API server on control-plane machines.
	APIPort = 6443
	// ClusterPath is the prefix of the field path with which a backend reports an invalid field of a cluster's spec,
	// whichever call carried the spec.
	ClusterPath = "cluster.spec."
)

// FoundCluster is what FindCluster has just read, for one call of Ensure or Delete.
type FoundCluster interface {
	// Owner returns the cluster's owner. exists is false if the platform has no resource that records one.
	Owner() (owner Owner, exists bool)

	// Origin identifies the cluster's oldest resource, including one that Ensure has just made. It is zero if there is
	// none.
	Origin() Origin

	// WithoutMarks names the resource with an Origin's UID if it is still there without Lathe's marks. Otherwise it
	// returns "".
	WithoutMarks(uid string) string

	// Copies returns the ids of resources that carry the same marks as an older one. No method changes them.
	Copies() []string

	// Ensure takes every step that is possible now, without waiting for any to finish, and reports the cluster's state.
	// If another worker does the same at the same time, each resource is still created only once.
	Ensure(ctx context.Context, req ClusterRequest) (Cluster, error)

	// Delete takes every step that is possible now towards removing what was made for the owner. It says what
	// is left, or "" only if FindCluster found nothing of it.
	Delete(ctx context.Context, owner Owner) (left string, err error)
}

// PartlyListed is a FoundCluster whose site may lack the right to list a kind of resource that only some clusters have.
type PartlyListed interface {
	// Unlisted returns the error of such a list, or nil. After an error, the cluster may have more than was found.
	Unlisted() error
}

// Origin tells a machine or cluster from every other that has had its name.
type Origin struct {
	UID     string
	Created time.Time
}

// ClusterRequest asks for one cluster.
type ClusterRequest struct {
	Owner Owner
	// Bounds are those of the owner's tenant. They are zero if ReadOnly is set.
	Bounds Bounds
	// Spec has passed the proto's rules, and has no other backend's block. It is nil only if ReadOnly is set and
	// the cluster exists.
	Spec     *lathev1.ClusterSpec
	ReadOnly bool
}

// Cluster is a report on one cluster.
type Cluster struct {
	// Reason is empty once the cluster is ready.
	Reason         Reason
	Message        string
	Endpoint       *lathev1.Endpoint
	FailureDomains []*lathev1.FailureDomain
	// ResourceIDs has the platform's ids that software in the cluster needs. It has at most 32.
	ResourceIDs map[string]string
	// SiteSettings has what such software needs to reach the platform. Tenants read it, so it never has credentials.
	SiteSettings map[string]string
}

// PortOf returns the port of a cluster's endpoint.
func PortOf(spec *lathev1.ClusterSpec) int32 { return cmp.Or(spec.GetEndpoint().GetPort(), APIPort) }

// OwnEndpoint returns the control-plane endpoint that the user set in the spec, or nil if the spec has no host.
func OwnEndpoint(spec *lathev1.ClusterSpec) *lathev1.Endpoint {
	if host := spec.GetEndpoint().GetHost(); host != "" {
		return &lathev1.Endpoint{Host: host, Port: PortOf(spec)}
	}
	return nil
}
