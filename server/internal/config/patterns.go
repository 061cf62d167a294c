package config

import (
	"path"
	"slices"
)

// Patterns is an allow-list in which `*` matches any text.
type Patterns []string

// Allow reports whether a pattern matches name.
func (p Patterns) Allow(name string) bool {
	return slices.ContainsFunc(p, func(pattern string) bool { return matches(pattern, name) })
}

func matches(pattern, name string) bool {
	matched, err := path.Match(pattern, name)
	return err == nil && matched
}
