package config

import (
	"slices"
	"strings"
)

// scopeOwners implements backend.ScopeOwners for one tenant of a site.
type scopeOwners struct {
	tenant string
	Bounds
}

// IsAnotherTenants reports whether a scope has the name of another tenant, or is what `{tenant}` gives another tenant.
// One that shared lists in full is everyone's.
//
// A pattern such as `team-*` in `tenants` also matches names that no tenant has, such as `team-images`. So such a name
// counts as a tenant's only if the site neither lists it in full nor gives it to this tenant through `{tenant}`.
func (s scopeOwners) IsAnotherTenants(scope string, shared []string) bool {
	siteDefault := !s.target.TenantScope && scope == s.target.Scope
	if scope == s.tenant || siteDefault || slices.Contains(shared, scope) {
		return false
	}
	own := s.givenTo(s.tenant, scope)
	for _, other := range s.tenants {
		// `{tenant}-*` gives `a-b-1` to both `a` and `a-b`. It belongs to the tenant with the longer name.
		isOtherName := other != s.tenant && !strings.Contains(other, "*")
		mayClaim := isOtherName && (!own || len(other) > len(s.tenant))
		if other == scope || (mayClaim && s.givenTo(other, scope)) {
			return true
		}
	}
	if own || slices.Contains(s.scopes, scope) {
		return false
	}
	return slices.ContainsFunc(s.tenants, func(pattern string) bool {
		// A bare `*` says nothing about a scope's name, unless each tenant has the scope of its own name.
		hasItsName := (pattern != "*" || s.target.TenantScope) && matches(pattern, scope)
		return hasItsName || s.givenTo(pattern, scope)
	})
}

// givenTo reports whether an entry of `scopes` that has `{tenant}` gives a scope to a tenant, or to any
// that a pattern matches.
func (s scopeOwners) givenTo(tenant, scope string) bool {
	return slices.ContainsFunc(s.scopes, func(pattern string) bool {
		return strings.Contains(pattern, tenantVariable) && matches(strings.ReplaceAll(pattern, tenantVariable, tenant), scope)
	})
}

// NamedScopes returns the scopes, besides the site's own, that the config names in full for the tenants that mayActFor
// accepts. mayActFor is also asked about the patterns in `tenants`. more reports whether a pattern admits other scopes.
func (b Bounds) NamedScopes(mayActFor func(tenant string) bool) (scopes []string, more bool) {
	var patterns Patterns
	for _, scope := range b.scopes {
		if !strings.Contains(scope, tenantVariable) {
			patterns = append(patterns, scope)
		}
	}
	for _, tenant := range b.tenants {
		if !mayActFor(tenant) {
			continue
		}
		patterns = append(patterns, b.scopes.For(tenant)...)
		if b.target.TenantScope {
			patterns = append(patterns, tenant)
		}
	}
	for _, scope := range patterns {
		switch {
		case strings.Contains(scope, "*"):
			more = true
		case scope != b.target.Scope:
			scopes = append(scopes, scope)
		}
	}
	slices.Sort(scopes)
	return slices.Compact(scopes), more
}
