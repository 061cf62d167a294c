package manifestcheck

import (
	"slices"
	"strings"
)

// source says where the file has one spec of a cluster or a machine.
type source struct {
	object *object
	// path is the spec's path in the object.
	path string
	// patches has the changes that a ClusterClass makes to the object, in order.
	patches []patch
}

// patch is one change of a ClusterClass to a template.
type patch struct {
	// field is the template's field that changes. origin is where the new value is written, and is empty if only
	// Cluster API can work the value out.
	field, origin string
}

// field names the spec in findings.
func (s source) field() string { return s.object.label() + ": " + s.path }

// fieldAt names the place where the user wrote a field of the spec.
func (s source) fieldAt(path string) string {
	field, _ := s.origin(s.field() + "." + path)
	return field
}

// knows reports whether the value of a field of the spec can be told from the file.
func (s source) knows(path string) bool {
	_, isKnown := s.origin(s.field() + "." + path)
	return isKnown
}

// origin returns the place where the user wrote the value of one of the object's fields, which is that field unless a
// patch sets it. isKnown is false if the value, or a part of it, cannot be told from the file.
func (s source) origin(field string) (origin string, isKnown bool) {
	for _, p := range slices.Backward(s.patches) {
		switch {
		case p.origin == "" && (isWithin(field, p.field) || isWithin(p.field, field)):
			return field, false
		case isWithin(field, p.field):
			return p.origin + strings.TrimPrefix(field, p.field), true
		}
	}
	return field, true
}

// isWithin reports whether a field is outer, or is below it.
func isWithin(field, outer string) bool {
	rest, found := strings.CutPrefix(field, outer)
	return found && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

// isBelowUnknown reports whether a field is inside one whose value cannot be told from the file.
func (s source) isBelowUnknown(field string) bool {
	return slices.ContainsFunc(s.patches, func(p patch) bool { return p.origin == "" && p.field != field && isWithin(field, p.field) })
}
