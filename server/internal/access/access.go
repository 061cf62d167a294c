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

// The kinds of access.
const (
	Read  = "Read"
	Write = "Write"
)

// Call is what a request would touch.
type Call struct {
	Changes, Inline bool
	// Anywhere is true of a request that is about no one site.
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

// CallOf reads a request. Only health and reflection are not guarded, and an RPC changes something unless it is
// known not to.
func CallOf(method string, request any) (call Call, guarded bool) {
	if strings.HasPrefix(method, "/grpc.health.") || strings.HasPrefix(method, "/grpc.reflection.") {
		return call, false
	}
	call.Changes = !slices.Contains([]string{"Get", "List", "Watch", "Validate"}, path.Base(method))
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

// Caller is a client with its rights. A nil one called in plaintext on loopback, and may do anything.
type Caller struct {
	name  string
	rules []*configpb.Client
}

// Everything gives each name one kind of access to all sites and tenants.
func Everything(access string, names []string) (rules []*configpb.Client) {
	for _, name := range names {
		rules = append(rules, &configpb.Client{Name: name, Access: access, Sites: []string{"*"}, Tenants: []string{"*"}, InlineSites: true})
	}
	return rules
}

// NewCaller picks a name's rules out of lists.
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

// Check refuses a call that no one rule allows.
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
	if call.Inline {
		site = "an inline site"
	}
	if call.Tenant == "" {
		tenant = "without naming a tenant"
	}
	return fault.New(fault.AccessDenied, "client %q may not %s at %s %s", c.name, verb, site, tenant)
}

// short bounds what has not been validated yet.
func short(text string) string { return fmt.Sprintf("%.63q", text) }

func allows(rule *configpb.Client, call Call) bool {
	if call.Changes && rule.GetAccess() != Write {
		return false
	}
	site := config.Patterns(rule.GetSites()).Allow(call.Site)
	if call.Inline {
		site = rule.GetInlineSites()
	}
	return call.Anywhere || (site && config.Patterns(rule.GetTenants()).Allow(call.Tenant))
}

// MayUse is true of a site at which the caller has any right.
func (c *Caller) MayUse(site string) bool {
	return c == nil || slices.ContainsFunc(c.rules, func(rule *configpb.Client) bool { return config.Patterns(rule.GetSites()).Allow(site) })
}

// MaySee is true of a tenant whose machines the caller may read at a site, which is empty for an inline one.
func (c *Caller) MaySee(site, tenant string) bool {
	return c.Check(Call{Site: site, Inline: site == "", Tenant: tenant}) == nil
}

type callerKey struct{}

// With has From return the caller.
func With(ctx context.Context, caller *Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// From returns the caller of a unary call.
func From(ctx context.Context) *Caller {
	caller, _ := ctx.Value(callerKey{}).(*Caller)
	return caller
}
