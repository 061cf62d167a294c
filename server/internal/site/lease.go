package site

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/access"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/config"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/share"
	"github.com/cluster-api-lathe/lathe/server/internal/watchcache"
)

// Request says which site a call is for, and on whose behalf.
type Request struct {
	// Caller is nil for a call in plaintext.
	Caller *access.Caller
	Name   string
	Inline *lathev1.InlineSite
	Tenant string
	// Scope is empty for the site's default.
	Scope string
	// Size is the request's size in bytes, which counts against a queue's limit while the call waits.
	Size int
}

// holder is whose share of the worker's limits the request uses.
func (r Request) holder() share.Holder {
	return share.Holder{Client: r.Caller.Name(), Tenant: r.Tenant}
}

// Lease is one call's use of a site and scope.
type Lease struct {
	Caller *access.Caller
	// Holder is whose share of the worker's limits the call uses.
	Holder  share.Holder
	Driver  backend.Driver
	Backend backend.Backend
	Limits  config.Limits
	Bounds  config.Bounds
	Scope   string
	Cache   *watchcache.Cache
	// ProbesEndpoint is copied from backend.Target.
	ProbesEndpoint bool
	// Reloaded is closed when the config changes. A long call must then ask for its site again.
	Reloaded <-chan struct{}

	label      string
	size       int64
	metrics    *metrics
	connection *connection
	scope      *scope
}

// Acquire returns a lease on a site, if the config allows the request's tenant and scope. The caller must release it.
func (r *Registry) Acquire(request Request) (*Lease, error) {
	for {
		r.mu.RLock()
		current := r.config
		r.mu.RUnlock()

		// An inline site has keys to parse, so this happens outside the lock.
		site, err := r.find(current, request)
		if err != nil {
			return nil, err
		}
		scopeName, err := admit(site, request)
		if err != nil {
			return nil, err
		}
		r.mu.Lock()
		if r.config == current {
			defer r.mu.Unlock()
			return r.newLease(site, request, scopeName)
		}
		r.mu.Unlock()
	}
}

func (r *Registry) find(current *config.Config, request Request) (config.Site, error) {
	switch {
	case request.Inline != nil && request.Name != "":
		return config.Site{}, fault.Invalid(fault.InvalidRequest, "ref.site", "must be empty when inline_site is set")
	case request.Inline != nil:
		return current.InlineSite(request.Inline, r.drivers)
	case request.Name == "":
		return config.Site{}, fault.Invalid(fault.InvalidRequest, "ref.site", "is required; %s", offered(current, request))
	}
	if site, ok := current.Sites[request.Name]; ok {
		return site, nil
	}
	if site, ok := current.Unserved[request.Name]; ok && request.mayUse(request.Name, site.Tenants) {
		return config.Site{}, fault.New(fault.SiteUnknown, "site %q is on %s, which this worker's --backends leaves out", request.Name, site.Backend)
	}
	return config.Site{}, fault.New(fault.SiteUnknown, "there is no site %q; %s", request.Name, offered(current, request))
}

// offered lists the sites that the request could have named.
func offered(current *config.Config, request Request) string {
	var names []string
	for name, site := range current.Sites {
		if request.mayUse(name, site.Tenants) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return "this worker has no sites that the call may use"
	}
	slices.Sort(names)
	return "this worker has: " + strings.Join(names, ", ")
}

// mayUse reports whether both the caller and the tenant may use a site. The caller's rights are not enough, because the
// controller may use every site, and copies errors to its tenants' objects.
func (r Request) mayUse(site string, tenants config.Patterns) bool {
	admitted := r.Tenant == "" || tenants.Allow(r.Tenant)
	return admitted && r.Caller.MaySee(site, r.Tenant)
}

// admit checks the tenant and scope, and returns the resolved scope.
func admit(site config.Site, request Request) (string, error) {
	if request.Tenant != "" && !site.Tenants.Allow(request.Tenant) {
		return "", fault.New(fault.TenantNotAllowed, "site %q does not list tenant %q", request.Name, request.Tenant)
	}
	own := site.Target.Scope
	if site.Target.TenantScope && request.Tenant != "" {
		own = request.Tenant
	}
	switch {
	case request.Scope == "" || request.Scope == own:
		return own, nil
	case !site.Driver.Capabilities.GetScopes():
		return "", fault.Invalid(fault.InvalidRequest, "ref.scope", "a %s site has no scopes", site.Driver.Name)
	case !site.Scopes.For(request.Tenant).Allow(request.Scope):
		return "", fault.New(fault.ScopeNotAllowed, "site %q does not list scope %q", request.Name, request.Scope)
	}
	return request.Scope, nil
}

// newLease makes a lease. r.mu is held.
func (r *Registry) newLease(site config.Site, request Request, scopeName string) (*Lease, error) {
	label := cmp.Or(request.Name, inlineLabel)
	if r.closed {
		return nil, fault.New(fault.StreamReset, "the worker is stopping")
	}
	c := r.connections[site.Key]
	if c == nil {
		// Every configured site has a connection, so this is an inline site.
		release, err := r.inlineSites.Take(request.holder(), 1)
		if err != nil {
			return nil, fault.New(fault.QueueFull, "%v", err).After(time.Minute)
		}
		c = r.open(site.Connection, label, nil)
		c.releaseShare = release
	}
	s, err := c.acquire(scopeName, request.holder())
	if err != nil {
		return nil, err
	}
	c.leases.Add(1)
	return &Lease{
		Caller: request.Caller, Holder: request.holder(),
		Driver: site.Driver, Backend: c.backend, Limits: site.Limits, Bounds: site.Bounds, Scope: scopeName, Cache: s.cache, ProbesEndpoint: site.Target.ProbesEndpoint,
		Reloaded: r.reloaded, label: label, size: int64(request.Size), metrics: r.metrics, connection: c, scope: s,
	}, nil
}

// Run waits its turn in a queue, then runs work.
func (l *Lease) Run(ctx context.Context, queueName QueueName, work func(context.Context) error) (err error) {
	defer func() {
		if err != nil && !errors.Is(err, errGaveWay) {
			l.metrics.errors.WithLabelValues(l.label, fault.Word(fault.From(err).Reason)).Inc()
		}
	}()
	q := l.connection.queues[queueName]
	if err := q.enter(ctx, l.Holder, l.size); err != nil {
		return err
	}
	defer q.leave()
	switch queueName {
	case ControlPlanes, Deletes, Powers:
		ctx = context.WithValue(ctx, urgent{}, true)
	case Confirmations:
		ctx, err = l.connection.background.admit(ctx)
		if err != nil {
			return err
		}
	}
	return work(ctx)
}

// Release ends the lease.
func (l *Lease) Release() {
	l.connection.release(l.scope)
	l.connection.leases.Done()
}
