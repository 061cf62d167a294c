package config

import (
	"slices"
	"strings"
)

// Patterns is an allow-list in which `*` matches any text.
type Patterns []string

// Allow reports whether a pattern matches name.
func (p Patterns) Allow(name string) bool {
	return slices.ContainsFunc(p, func(pattern string) bool { return matches(pattern, name) })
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
