package backend

import (
	"fmt"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Bounds say what a site lets one tenant's specs name. The zero value restricts nothing, and is what a call without a
// tenant gets. The worker has already checked the fields in Driver.Named, and the backend checks the rest.
type Bounds struct {
	// Strict is set by `isolation: Strict`. The backend must then refuse all that is neither listed nor known to be
	// harmless.
	Strict bool
	// Configured means that the site's credentials are the worker's, and not ones that the call has brought. Shared
	// means that the site also admits other tenants.
	Configured, Shared bool
	// Allow has the tenant's allow-lists, by their keys in the config, such as "extraConfig". It is nil on a site that
	// has neither `allow` nor Strict.
	Allow map[string]AllowList
	// Scopes is nil for a call without a tenant.
	Scopes ScopeOwners
}

// AllowList is one list under a site's `allow`.
type AllowList interface {
	// Allow reports whether the list has an entry that matches name.
	Allow(name string) bool
	// ListsInFull reports whether name is itself an entry.
	ListsInFull(name string) bool
}

// ScopeOwners tells which of a site's scopes are kept for other tenants.
type ScopeOwners interface {
	// IsAnotherTenants reports whether a scope is another tenant's. shared has scopes that the backend's own config
	// offers to all tenants.
	IsAnotherTenants(scope string, shared []string) bool
}

// HasLists reports whether allow-lists apply. A list that the site leaves out is then empty.
func (b Bounds) HasLists() bool { return b.Allow != nil }

// Allows reports whether the tenant may name something that a list covers.
func (b Bounds) Allows(list, name string) bool {
	return !b.HasLists() || (b.Allow[list] != nil && b.Allow[list].Allow(name))
}

// ListsInFull reports whether a list has name itself, and not only a pattern that matches it.
func (b Bounds) ListsInFull(list, name string) bool {
	return b.Allow[list] != nil && b.Allow[list].ListsInFull(name)
}

// CheckOptional is Check for a list that applies only if the site sets it or is Strict. Sites had `allow` before such a
// list existed, and it must not begin to refuse their specs. An empty name is a field that is not set.
func (b Bounds) CheckOptional(list, name, path string) fault.Fields {
	applies := b.Strict || b.Allow[list] != nil
	if name == "" || !applies {
		return nil
	}
	return b.Check(list, name, path)
}

// Check refuses the field at path unless the tenant may name what it holds.
func (b Bounds) Check(list, name, path string) fault.Fields {
	if b.Allows(list, name) {
		return nil
	}
	return fault.Fields{{Path: path, Problem: fmt.Sprintf("the site does not list %q under allow.%s", name, list)}}
}
