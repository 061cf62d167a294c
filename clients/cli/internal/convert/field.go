package convert

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// field is a place in an old object, which may hold nothing. Reading one marks it, so that whatever no rule has
// read can be listed. No field is dropped by being forgotten.
type field struct {
	object    *object
	key, node *yaml.Node
	path      string
}

// at follows keys with dots between them.
func (f field) at(path string) field {
	for key := range strings.SplitSeq(path, ".") {
		f = f.child(key)
	}
	return f
}

func (f field) child(key string) field {
	for _, entry := range f.entries() {
		if entry.key.Value == key {
			return entry
		}
	}
	return field{object: f.object, path: f.pathTo(key)}
}

func (f field) pathTo(key string) string { return strings.TrimPrefix(f.path+"."+key, ".") }

func (f field) entries() (entries []field) {
	if f.node != nil && f.node.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(f.node.Content, 2) {
			entries = append(entries, field{f.object, pair[0], pair[1], f.pathTo(pair[0].Value)})
		}
	}
	return entries
}

func (f field) items() (items []field) {
	if f.node != nil && f.node.Kind == yaml.SequenceNode {
		for i, item := range f.node.Content {
			items = append(items, field{object: f.object, node: item, path: fmt.Sprintf("%s[%d]", f.path, i)})
		}
	}
	return items
}

func (f field) children() []field { return append(f.entries(), f.items()...) }

// present is also true of an empty object.
func (f field) present() bool { return f.node != nil && f.node.Tag != "!!null" }

// has is true if there is a value here or below.
func (f field) has() bool {
	return f.present() && (f.node.Value != "" || slices.ContainsFunc(f.children(), field.has))
}

// or returns the first that has a value.
func (f field) or(other field) field {
	if f.has() {
		return f
	}
	return other
}

// peek returns a scalar's text, and leaves it unread.
func (f field) peek() string {
	if !f.present() {
		return ""
	}
	return f.node.Value
}

func (f field) text() string {
	if f.peek() != "" {
		f.skip()
	}
	return f.peek()
}

// skip marks all below as read, for what needs no equivalent.
func (f field) skip(paths ...string) {
	for _, path := range paths {
		f.at(path).skip()
	}
	if len(paths) == 0 && f.node != nil {
		f.object.read[f.node] = true
	}
}

// isTrue leaves a variable unread, since its value is not known.
func (f field) isTrue() bool {
	if hasVariable(f.peek()) {
		return false
	}
	return slices.Contains([]string{"true", "yes", "on", "y"}, strings.ToLower(f.text()))
}

// choose translates one of a few words. The word for "" is the old default.
func (f field) choose(words map[string]string) string {
	word, known := words[f.text()]
	switch {
	case known:
	case hasVariable(f.peek()):
		f.lose("its values are spelt differently in Lathe, so a variable cannot stand for it")
	default:
		f.lose("%q has no equivalent", f.peek())
	}
	return word
}

// asNumber is for a number that the old provider keeps as text.
func (f field) asNumber() field {
	if f.peek() == "" {
		return f
	}
	number := *f.node
	number.Style, number.Tag = 0, ""
	if hasVariable(f.peek()) {
		number.Value, f.object.retyped = f.object.run.variables.unquoted(f.text()), append(f.object.retyped, f.peek())
	} else if value, err := strconv.ParseFloat(f.text(), 64); err == nil && value == float64(int64(value)) {
		number.Value = strconv.FormatInt(int64(value), 10)
	} else {
		f.lose("%q is not a whole number", f.peek())
		return field{object: f.object}
	}
	return field{f.object, f.key, &number, f.path}
}

func (f field) remark(list *[]Remark, format string, args ...any) {
	f.skip()
	if remark := (Remark{f.object.String(), f.path, fmt.Sprintf(format, args...)}); !f.object.listed[remark] {
		f.object.listed[remark], *list = true, append(*list, remark)
	}
}

func (f field) lose(format string, args ...any) { f.remark(&f.object.run.Losses, format, args...) }
func (f field) note(format string, args ...any) { f.remark(&f.object.run.Notes, format, args...) }

// unread lists as lost each value that has not been read, by the widest path that has only such.
func (f field) unread() {
	switch {
	case !f.has() || f.object.read[f.node]:
	case f.touched():
		for _, child := range f.children() {
			child.unread()
		}
	default:
		f.lose("has no equivalent, or is not one of the old provider's fields")
	}
}

func (f field) touched() bool {
	return f.object.read[f.node] || slices.ContainsFunc(f.children(), field.touched)
}
