package machines

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/access"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
)

// request is what every request about one machine or cluster has.
type request interface {
	proto.Message
	GetRef() *lathev1.Ref
	GetInlineSite() *lathev1.InlineSite
	GetHandle() string
}

// call is one request's work on one machine or cluster.
type call struct {
	*site.Lease
	service      *Service
	ref          *lathev1.Ref
	inline       *lathev1.InlineSite
	handle       handle
	aboutCluster bool
	// platformID is known once locate has run.
	platformID backend.PlatformID
	// settled is when the caller's last unanswered Create or Ensure could take effect. Only Delete sets it.
	settled time.Time
	// copies has the ids of the copies of the caller's machine that this call has seen.
	copies []string
}

// begin leases the request's site. The caller releases it.
func (s *Service) begin(ctx context.Context, req request) (*call, error) {
	ref := req.GetRef()
	h, err := parseHandle(req.GetHandle(), ref.GetName())
	if err != nil {
		return nil, err
	}
	// The handle's scope takes precedence over the site's default scope, which may have changed since the handle was
	// issued.
	lease, err := s.sites.Acquire(site.Request{
		Caller: access.From(ctx),

		Name: ref.GetSite(), Inline: req.GetInlineSite(), Tenant: ref.GetTenant(), Scope: cmp.Or(ref.GetScope(), h.Scope), Size: proto.Size(req),
	})
	if err != nil {
		if h.Scope != "" && ref.GetScope() == "" && refusesScope(err) {
			return nil, siteChanged("scope " + h.Scope)
		}
		return nil, err
	}
	if h.given() && (h.Backend != lease.Driver.Name || h.Scope != lease.Scope) {
		lease.Release()
		if h.Backend == lease.Driver.Name && ref.GetScope() != "" {
			return nil, fault.Invalid(fault.InvalidHandle, "handle", "belongs to scope %q, not %q", h.Scope, ref.GetScope())
		}
		return nil, siteChanged("a " + h.Backend + " site")
	}
	return &call{Lease: lease, service: s, ref: ref, inline: req.GetInlineSite(), handle: h}, nil
}

func refusesScope(err error) bool {
	cause := fault.From(err)
	onlyScopeIsInvalid := len(cause.Fields) == 1 && cause.Fields[0].Path == "ref.scope"
	return cause.Reason == fault.ScopeNotAllowed || onlyScopeIsInvalid
}

func siteChanged(origin string) error {
	return fault.New(fault.SiteChanged, "it was made in %s, where this site no longer points", origin)
}

func (c *call) key() backend.Key { return backend.Key{Scope: c.Scope, Name: c.ref.GetName()} }

func (c *call) now() time.Time { return c.service.clock.Now() }

// locate sets c.platformID. It fails if the site now points at a different platform than it did earlier in this call,
// or than the handle records.
func (c *call) locate(ctx context.Context) error {
	platformID, err := c.Backend.Locate(ctx)
	if err != nil {
		return err
	}
	if expected := cmp.Or(c.platformID, c.handle.PlatformID); expected.Known() && !expected.Is(platformID) {
		return fmt.Errorf("%w: it points at %s", siteChanged(expected.String()), platformID)
	}
	c.platformID = platformID
	return nil
}

// change runs work in the named queue, holding this lathe-server's lock on the machine or cluster. It takes the queue
// slot before the lock, so that a delete never waits for a create that is itself still queued.
func (c *call) change(ctx context.Context, queueName site.QueueName, work func(context.Context) error) error {
	return c.Run(ctx, queueName, func(ctx context.Context) error {
		if err := c.locate(ctx); err != nil {
			return err
		}
		release, err := c.service.locks.acquire(ctx, identity{platformID: c.platformID, key: c.key(), cluster: c.aboutCluster})
		if err != nil {
			return err
		}
		defer release()
		return work(ctx)
	})
}

// owns reports whether the machine is the caller's. It is also true if the owner is not known yet (Unmarked). That is
// safe, because nothing changes such a machine until its marks can be read.
func (c *call) owns(machine backend.Machine) bool {
	return machine.Unmarked || c.owner().Owns(machine.Marks)
}

func (c *call) owner() backend.Owner {
	return backend.Owner{ID: c.ref.GetOwner(), Tenant: c.ref.GetTenant()}
}

// maySee reports whether the caller may read a tenant's machine or cluster.
func (c *call) maySee(tenant string) bool { return c.Caller.MaySee(c.ref.GetSite(), tenant) }

func (c *call) notOwned(machine backend.Machine) error {
	return c.notTheirs("machine", backend.Owner{ID: machine.Owner, Tenant: machine.Tenant})
}

func (c *call) notTheirs(noun string, owner backend.Owner) error {
	// Do not reveal the owner or tenant of another tenant's object.
	if c.ref.GetTenant() != "" && c.ref.GetTenant() != owner.Tenant {
		return fault.New(fault.NotOwned, "%s %q does not belong to tenant %q", noun, c.ref.GetName(), c.ref.GetTenant())
	}
	return fault.New(fault.NotOwned, "%s %q has owner %q and tenant %q, but the request has owner %q and tenant %q",
		noun, c.ref.GetName(), owner.ID, owner.Tenant, c.ref.GetOwner(), c.ref.GetTenant())
}

// mayAdvance returns an error if the machine belongs to someone else or is being deleted.
func (c *call) mayAdvance(machine backend.Machine) error {
	switch {
	case !c.owns(machine):
		return c.notOwned(machine)
	case machine.Status == backend.StatusDeleting:
		return fault.New(fault.MachineDeleting, "machine %q is being deleted; repeat Delete until it is gone", machine.Name)
	}
	return nil
}

func (c *call) view() view {
	return view{site: c.ref.GetSite(), backend: c.Driver.Name, platformID: c.platformID, scope: c.Scope}
}
