package backend

import (
	"cmp"
	"context"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const (
	// APIPort is where control-plane machines serve.
	APIPort = 6443
	// ClusterPath starts the path by which a backend refuses a field of a cluster's spec, whatever the call.
	ClusterPath = "cluster.spec."
)

// FoundCluster is what FindCluster has just read, for one call of Ensure or Delete.
type FoundCluster interface {
	// Owner says whose the cluster is, if the platform holds anything that tells.
	Owner() (owner Owner, exists bool)

	// Ensure takes every step that is possible now, waits for none, and reports. Another worker may be doing the
	// same; that still makes one of each thing.
	Ensure(ctx context.Context, req ClusterRequest) (Cluster, error)

	// Delete takes every step that is possible now towards removing what was made for the owner. It says what
	// is left, or "" only if FindCluster found nothing of it.
	Delete(ctx context.Context, owner Owner) (left string, err error)
}

// ClusterRequest asks for one cluster.
type ClusterRequest struct {
	Owner Owner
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
}

// PortOf returns the port of a cluster's endpoint.
func PortOf(spec *lathev1.ClusterSpec) int32 { return cmp.Or(spec.GetEndpoint().GetPort(), APIPort) }

// OwnEndpoint returns the endpoint that the user brought, or nil.
func OwnEndpoint(spec *lathev1.ClusterSpec) *lathev1.Endpoint {
	if host := spec.GetEndpoint().GetHost(); host != "" {
		return &lathev1.Endpoint{Host: host, Port: PortOf(spec)}
	}
	return nil
}
