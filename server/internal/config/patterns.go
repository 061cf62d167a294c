package config

import (
	"cmp"
	"slices"
	"strings"
)

const tenantVariable = "{tenant}"

// Patterns is an allow-list in which `*` matches any text.
type Patterns []string

// Allow reports whether a pattern matches name.
func (p Patterns) Allow(name string) bool {
	return slices.ContainsFunc(p, func(pattern string) bool { return matches(pattern, name) })
}

// For returns the patterns with a tenant's name in place of `{tenant}`. A call without a tenant is an
// administrator's, who may reach every tenant's, so it gets `*` there.
func (p Patterns) For(tenant string) Patterns {
	var expanded Patterns
	for _, pattern := range p {
		expanded = append(expanded, strings.ReplaceAll(pattern, tenantVariable, cmp.Or(tenant, "*")))
	}
	return expanded
}

func matches(pattern, name string) bool {
	parts := strings.Split(pattern, "*")
	rest, fits := strings.CutPrefix(name, parts[0])
	if len(parts) == 1 {
		return pattern == name
	}
	for _, part := range parts[1 : len(parts)-1] {
		if fits {
			_, rest, fits = strings.Cut(rest, part)
		}
	}
	return fits && strings.HasSuffix(rest, parts[len(parts)-1])
}

// ListsInFull reports whether a name is itself an entry, and not only matched by one.
func (p Patterns) ListsInFull(name string) bool { return slices.Contains(p, name) }
