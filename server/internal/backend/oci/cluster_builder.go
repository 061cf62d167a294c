package oci

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// maxPartTokens bounds how often one resource can be created again within the day for which OCI keeps a retry token.
const maxPartTokens = 200

// clusterBuilder creates a cluster's resources during one Ensure call. The same request leads to the same OCI calls on
// every worker.
type clusterBuilder struct {
	*foundCluster
	ctx    context.Context
	req    backend.ClusterRequest
	layout layout
	report backend.Cluster
	err    error
}

// stuck reports whether a step has failed or is still pending, so that the steps that depend on it cannot begin.
func (b *clusterBuilder) stuck() bool { return b.err != nil || !b.report.Reason.IsZero() }

func (b *clusterBuilder) await(reason backend.Reason, format string, args ...any) {
	if b.report.Reason.IsZero() {
		b.report.Reason = reason
		b.report.Message = fmt.Sprintf(format, args...)
	}
}

// title returns a resource's display name.
func (b *clusterBuilder) title(kind *partKind, role string) *string {
	return new(cmp.Or(b.layout.displayName(kind, role), b.name+"-"+role))
}

func (b *clusterBuilder) tags(role string) map[string]string { return b.tagsOfAttempt(role, 0) }

// tagsOfAttempt returns a resource's free-form tags, with the number of its retry token in the marks.
func (b *clusterBuilder) tagsOfAttempt(role string, attempt int) map[string]string {
	marks := backend.Marks{Owner: b.req.Owner.ID, Tenant: b.req.Owner.Tenant, Role: clusterRole, SpecHash: b.layout.hash()}
	tags := map[string]string{clusterTag: b.name, partTag: role, marksTag: encodeMarks(marks, attempt)}
	if b.layout.balancerKind != nil {
		tags[portTag] = fmt.Sprint(backend.PortOf(b.req.Spec))
	}
	maps.Copy(tags, b.req.Spec.GetOci().GetFreeformTags())
	return tags
}

// ensurePart returns the cluster's resource of a kind and role, and creates it if it is missing. create must return at
// least the resource's id and creation time.
func ensurePart[Details any](b *clusterBuilder, kind *partKind, role string, details Details, create func(Details, *string) (part, error)) part {
	return ensureNumberedPart(b, kind, role, func(int) Details { return details }, create)
}

// ensureNumberedPart is ensurePart for a resource whose details depend on the number of its retry token.
func ensureNumberedPart[Details any](b *clusterBuilder, kind *partKind, role string, details func(attempt int) Details, create func(Details, *string) (part, error)) part {
	p := b.find(kind, role)
	if p.id == "" && b.err == nil && !b.req.ReadOnly {
		p, b.err = b.create(kind, func(attempt int) (part, error) {
			// The token is derived from the request body, so no token is ever sent with two different bodies.
			request := details(attempt)
			body, _ := json.Marshal(request) // The SDK's requests always encode.
			return create(request, new(backend.Digest("part", kind.noun, string(body), strconv.Itoa(attempt))))
		})
		if p.id != "" {
			p.kind = kind
			b.parts = append(b.parts, p)
		}
	}
	reason := backend.ReasonBuildingNetwork
	if kind == b.layout.balancerKind {
		reason = backend.ReasonWaitingForEndpoint
	}
	p.kind = kind
	p.name = *b.title(kind, role)
	switch {
	case p.id == "":
		b.await(reason, "%s has not been made", p)
	case p.deleting():
		b.await(reason, "%s is being removed, and will be made again", p)
	case p.broken():
		// Only a load balancer can fail, and makeBalancer reports that.
	case !p.usable():
		b.await(reason, "OCI is making %s", p)
	}
	return p
}

// create tries a fixed sequence of retry tokens, as launching an instance does, until one gives a resource that has not
// been deleted.
func (b *clusterBuilder) create(kind *partKind, send func(attempt int) (part, error)) (part, error) {
	for attempt := range maxPartTokens {
		made, err := send(attempt)
		switch refusal := refusalIn(err); {
		case refusal.code == "InvalidatedRetryToken":
			continue
		case refusal.status == http.StatusBadRequest && fault.Is(err, fault.BackendError):
			return part{}, fault.Invalid(fault.InvalidSpec, backend.ClusterPath+"oci", "%v", err)
		case err != nil:
			return part{}, err
		}
		// Read the resource again: for a token that it has seen, OCI may replay the first response, which is out of
		// date.
		switch current, err := kind.get(b.ctx, b.client, &made.id); {
		case isUnseen(err) && b.Clock.Since(made.created) <= b.SettleTime:
			return part{id: made.id}, nil
		case isUnseen(err):
			// The resource may exist although the site cannot get it, and then a second must not be created. Check the
			// list.
			made, err = kind.listed(b.ctx, b.client, b.id, made.id)
			if made.id != "" || err != nil {
				return made, err
			}
		case err != nil || !current.gone():
			return current, err
		}
	}
	return part{}, fault.New(fault.BackendError, "this %s has been made %d times in a day; wait, or pick another name", kind.noun, maxPartTokens)
}

func (b *clusterBuilder) makeAll() {
	endpoint := b.layout.endpoint
	switch {
	case b.layout.isListed():
		endpoint = b.makeListedNetwork()
	case b.layout.network.IsValid():
		endpoint = b.makeNetwork()
	default:
		endpoint.groups = slices.Concat(endpoint.groups, b.makeListedGroups(b.layout.ownVCN))
	}
	lb := b.layout.existing
	if lb.broken() {
		b.await(backend.ReasonEndpointFailed, "%s", b.describeFailure(b.ctx, lb, "repair it in OCI, since Lathe did not make it"))
	}
	if b.layout.balancerKind != nil && !b.stuck() {
		lb = b.makeBalancer(endpoint)
	}
	b.report.Endpoint = backend.OwnEndpoint(b.req.Spec)
	switch {
	case b.report.Endpoint != nil:
	case lb.address != "" && !lb.gone():
		b.report.Endpoint = &lathev1.Endpoint{Host: lb.address, Port: backend.PortOf(b.req.Spec)}
	case !b.stuck():
		b.await(backend.ReasonWaitingForEndpoint, "%s is %s, and has no address", lb, lb.state)
	}
}
