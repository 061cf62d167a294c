// Package access decides what a caller may do.
package access

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/config"
	"github.com/cluster-api-lathe/lathe/server/internal/config/configpb"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// The kinds of access. Each includes those before it.
const (
	Read  = "Read"
	Write = "Write"
	// Adopt is apart from Write, because it turns anyone's machine into one that the caller can delete.
	Adopt = "Adopt"
)

// Call is what a request would touch.
type Call struct {
	Changes, Inline bool
	// Adopts is true of Adopt and Release, which change which machines are Lathe's.
	Adopts bool
	// Anywhere is true of a request that is not about a particular site, such as listing the sites.
	Anywhere                         bool
	Site, Scope, Tenant, Owner, Name string
}

type ref interface {
	GetSite() string
	GetScope() string
	GetTenant() string
	GetOwner() string
	GetName() string
}

// CallOf describes what a request would touch. guarded is false only for health and reflection, which need no
// authorization. Any RPC that is not known to be read-only counts as a write, and so does Console, whose answer can
// hold secrets.
func CallOf(method string, request any) (call Call, guarded bool) {
	if strings.HasPrefix(method, "/grpc.health.") || strings.HasPrefix(method, "/grpc.reflection.") {
		return call, false
	}
	call.Changes = !slices.Contains([]string{"Get", "List", "Watch", "Validate", "Inventory"}, path.Base(method))
	call.Adopts = slices.Contains([]string{"Adopt", "Release"}, path.Base(method))
	var r ref = &lathev1.Ref{}
	switch request := request.(type) {
	case interface{ GetRef() *lathev1.Ref }:
		r = request.GetRef()
	case interface{ GetRef() *lathev1.Selector }:
		r = request.GetRef()
	case *lathev1.ListSitesRequest:
		call.Anywhere = true
	}
	if request, ok := request.(interface{ GetInlineSite() *lathev1.InlineSite }); ok {
		call.Inline = request.GetInlineSite() != nil
	}
	call.Site = r.GetSite()
	call.Scope = r.GetScope()
	call.Tenant = r.GetTenant()
	call.Owner = r.GetOwner()
	call.Name = r.GetName()
	return call, true
}

// Caller is a client with its access rules. A nil Caller is a client that called in plaintext on loopback, and may do
// anything.
type Caller struct {
	name  string
	rules []*configpb.Client
}

// Everything returns rules that give each named client the given access to all sites and tenants.
func Everything(access string, names []string) (rules []*configpb.Client) {
	for _, name := range names {
		rules = append(rules, &configpb.Client{Name: name, Access: access, Sites: []string{"*"}, Tenants: []string{"*"}, InlineSites: true})
	}
	return rules
}

// NewCaller returns a Caller with those rules in lists whose name pattern matches the client's name.
func NewCaller(name string, lists ...[]*configpb.Client) *Caller {
	c := &Caller{name: name}
	for _, rules := range lists {
		for _, rule := range rules {
			if name != "" && (config.Patterns{rule.GetName()}).Allow(name) {
				c.rules = append(c.rules, rule)
			}
		}
	}
	return c
}

// Check returns ACCESS_DENIED unless a single rule allows the whole call. Rules are not combined.
func (c *Caller) Check(call Call) error {
	if c == nil || slices.ContainsFunc(c.rules, func(rule *configpb.Client) bool { return allows(rule, call) }) {
		return nil
	}
	if len(c.rules) == 0 {
		return fault.New(fault.AccessDenied, "client %q has no rights at this worker", c.name)
	}
	verb := "read"
	site := "site " + short(call.Site)
	tenant := "for tenant " + short(call.Tenant)
	if call.Changes {
		verb = "write"
	}
	if call.Adopts {
		verb = "adopt or release machines"
	}
	if call.Inline {
		site = "an inline site"
	}
	if call.Tenant == "" {
		tenant = "without naming a tenant"
	}
	return fault.New(fault.AccessDenied, "client %q may not %s at %s %s", c.name, verb, site, tenant)
}

// short quotes and truncates a request's field for an error message, since the request has not been validated yet.
func short(text string) string { return fmt.Sprintf("%.63q", text) }

func allows(rule *configpb.Client, call Call) bool {
	if call.Changes && rule.GetAccess() == Read {
		return false
	}
	if call.Adopts && rule.GetAccess() != Adopt {
		return false
	}
	site := config.Patterns(rule.GetSites()).Allow(call.Site)
	if call.Inline {
		site = rule.GetInlineSites()
	}
	return call.Anywhere || (site && config.Patterns(rule.GetTenants()).Allow(call.Tenant))
}

// Name returns the common name of the caller's certificate, or "" for a call in plaintext.
func (c *Caller) Name() string {
	if c == nil {
		return ""
	}
	return c.name
}

// MaySee reports whether the caller may read a tenant's machines at a site. site is empty for an inline site.
func (c *Caller) MaySee(site, tenant string) bool {
	return c.Check(Call{Site: site, Inline: site == "", Tenant: tenant}) == nil
}

type callerKey struct{}

// With returns a context that carries the caller, for From to read.
func With(ctx context.Context, caller *Caller) context.Context {
	return WithCurrent(ctx, func() *Caller { return caller })
}

// WithCurrent is like With for a stream, which may outlive the rules that it began under. From calls current each time.
func WithCurrent(ctx context.Context, current func() *Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, current)
}

// From returns the caller of a call.
func From(ctx context.Context) *Caller {
	if current, ok := ctx.Value(callerKey{}).(func() *Caller); ok {
		return current()
	}
	return nil
}
