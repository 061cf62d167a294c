package convert

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// field is a path in an input object, and the node there. The node is nil if the object has no such field.
//
// Most ways to get a field's value mark it as read. What is still unread after the conversion is reported as lost, so a
// field that no rule knows is never dropped silently.
type field struct {
	object    *object
	key, node *yaml.Node
	path      *step
}

// step is the last step of a field's path, and nil for an object's root. A path becomes text only when it is needed, since
// a long key would otherwise be copied for each field below it.
type step struct {
	parent *step
	// key is the key in a mapping, unless index is set.
	key string
	// index is the position in a list, in brackets.
	index string
}

func (s *step) String() string {
	switch {
	case s == nil:
		return ""
	case s.index != "":
		return s.parent.String() + s.index
	}
	return strings.TrimPrefix(s.parent.String()+"."+s.key, ".")
}

// at returns the field at a dotted path below f.
func (f field) at(path string) field {
	for key := range strings.SplitSeq(path, ".") {
		f = f.child(key)
	}
	return f
}

func (f field) child(key string) field {
	if f.node != nil && f.node.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(f.node.Content, 2) {
			if pair[0].Value == key {
				return field{object: f.object, key: pair[0], node: pair[1], path: f.pathTo(key)}
			}
		}
	}
	return field{object: f.object, path: f.pathTo(key)}
}

func (f field) pathTo(key string) *step { return &step{parent: f.path, key: key} }

func (f field) entries() (entries []field) {
	if f.node != nil && f.node.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(f.node.Content, 2) {
			entries = append(entries, field{object: f.object, key: pair[0], node: pair[1], path: f.pathTo(pair[0].Value)})
		}
	}
	return entries
}

func (f field) items() (items []field) {
	if f.node != nil && f.node.Kind == yaml.SequenceNode {
		for i, item := range f.node.Content {
			path := &step{parent: f.path, index: fmt.Sprintf("[%d]", i)}
			items = append(items, field{object: f.object, node: item, path: path})
		}
	}
	return items
}

func (f field) children() []field { return append(f.entries(), f.items()...) }

// present reports whether the field exists and is not null. An empty mapping or list is present.
func (f field) present() bool { return f.node != nil && f.node.Tag != "!!null" }

// hasValue reports whether the field, or any field below it, is a scalar that is not empty.
func (f field) hasValue() bool {
	return f.present() && (f.node.Value != "" || slices.ContainsFunc(f.children(), field.hasValue))
}

// or returns f if it has a value, and otherwise other.
func (f field) or(other field) field {
	if f.hasValue() {
		return f
	}
	return other
}

// peek returns a scalar's text, and does not mark it as read.
func (f field) peek() string {
	if !f.present() {
		return ""
	}
	return f.node.Value
}

// text returns a scalar's text, and marks it as read.
func (f field) text() string {
	if f.peek() != "" {
		f.markRead()
	}
	return f.peek()
}

// markRead marks the fields at the given paths as read, with all below them. Without paths it marks f itself.
func (f field) markRead(paths ...string) {
	for _, path := range paths {
		f.at(path).markRead()
	}
	if len(paths) == 0 && f.node != nil {
		f.object.read[f.node] = true
	}
}

// isTrue reads a boolean. For a clusterctl variable it returns false and leaves the field unread, so that it is reported.
func (f field) isTrue() bool {
	if hasVariable(f.peek()) {
		return false
	}
	return slices.Contains([]string{"true", "yes", "on", "y"}, strings.ToLower(f.text()))
}

// translate maps the old provider's enum value to Lathe's, and reports a loss for one that words lacks. The key "" stands
// for an absent field.
func (f field) translate(words map[string]string) string {
	word, known := words[f.text()]
	switch {
	case known:
	case hasVariable(f.peek()):
		f.reportLoss("its values are spelt differently in Lathe, so a variable cannot stand for it")
	default:
		f.reportLoss("%q has no equivalent", f.peek())
	}
	return word
}

// asNumber returns a copy of the field as a YAML integer, for a number that the old provider keeps as a string.
func (f field) asNumber() field {
	if f.peek() == "" {
		return f
	}
	number := *f.node
	number.Style = 0
	number.Tag = ""
	if hasVariable(f.peek()) {
		number.Value = f.object.converter.variables.unquoted(f.text())
		f.object.retyped = append(f.object.retyped, f.peek())
	} else if value, err := strconv.ParseFloat(f.text(), 64); err == nil && value == float64(int64(value)) {
		number.Value = strconv.FormatInt(int64(value), 10)
	} else {
		f.reportLoss("%q is not a whole number", f.peek())
		return field{object: f.object}
	}
	return field{object: f.object, key: f.key, node: &number, path: f.path}
}

// report marks the field as read, and adds a message about it to list, unless that message was added before.
func (f field) report(list *[]Message, format string, args ...any) {
	f.markRead()
	message := Message{Object: f.object.String(), Path: f.path.String(), Text: fmt.Sprintf(format, args...)}
	if !f.object.reported[message] {
		f.object.reported[message] = true
		*list = append(*list, message)
	}
}

func (f field) reportLoss(format string, args ...any) {
	f.report(&f.object.converter.Losses, format, args...)
}

func (f field) addNote(format string, args ...any) {
	f.report(&f.object.converter.Notes, format, args...)
}

// reportUnread reports each unread value as lost. A subtree in which nothing was read is reported once, at its root.
func (f field) reportUnread() {
	switch {
	case !f.hasValue() || f.object.read[f.node]:
	case f.anyRead():
		for _, child := range f.children() {
			child.reportUnread()
		}
	default:
		f.reportLoss("has no equivalent, or is not one of the old provider's fields")
	}
}

// anyRead reports whether the field, or any field below it, has been read.
func (f field) anyRead() bool {
	return f.object.read[f.node] || slices.ContainsFunc(f.children(), field.anyRead)
}
