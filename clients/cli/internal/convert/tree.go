package convert

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// tree is a YAML mapping of the output. The paths that its methods take have dots between their keys.
type tree struct{ node *yaml.Node }

func newTree() tree { return tree{node: &yaml.Node{Kind: yaml.MappingNode}} }

func (t tree) get(path string) field { return field{node: t.node}.at(path) }

// text returns a string node. It is quoted if Kubernetes might read it as another type, as after a variable is filled in.
func text(value string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
	if hasVariable(value) || yaml11Boolean.MatchString(value) {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

// plainScalar returns an unquoted node, for a number or a boolean.
func plainScalar(value string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: value} }

// put sets one key, and returns that key's node.
func (t tree) put(key string, value *yaml.Node) *yaml.Node {
	if old := (field{node: t.node}).child(key); old.node != nil {
		t.node.Content[slices.Index(t.node.Content, old.key)+1] = value
		return old.key
	}
	t.node.Content = append(t.node.Content, text(key), value)
	return t.node.Content[len(t.node.Content)-2]
}

// putAll is put for many keys of the mapping at a path, without a search for each. pairs has a key, then its value, and so
// on. If there are none, the mapping is not made.
func (t tree) putAll(path string, pairs []*yaml.Node) {
	if len(pairs) == 0 {
		return
	}
	mapping := t.at(path).node
	all := slices.Concat(mapping.Content, pairs)
	mapping.Content = nil
	positions := map[string]int{}
	for pair := range slices.Chunk(all, 2) {
		if position, known := positions[pair[0].Value]; known {
			mapping.Content[position+1] = pair[1]
			continue
		}
		positions[pair[0].Value] = len(mapping.Content)
		mapping.Content = append(mapping.Content, pair...)
	}
}

// at returns the mapping at a path, which it makes if need be.
func (t tree) at(path string) tree {
	for key := range strings.SplitSeq(path, ".") {
		if next := t.get(key).node; next == nil || next.Kind != yaml.MappingNode {
			t.put(key, newTree().node)
		}
		t = tree{node: t.get(key).node}
	}
	return t
}

func (t tree) set(path string, value *yaml.Node) *yaml.Node {
	if i := strings.LastIndex(path, "."); i >= 0 {
		return t.at(path[:i]).put(path[i+1:], value)
	}
	return t.put(path, value)
}

// setText sets a string, unless it is empty.
func (t tree) setText(path, value string) {
	if value != "" {
		t.set(path, text(value))
	}
}

// add appends to a list.
func (t tree) add(path string, item *yaml.Node) {
	if t.get(path).node == nil {
		t.set(path, &yaml.Node{Kind: yaml.SequenceNode})
	}
	list := t.get(path).node
	list.Content = append(list.Content, item)
}

// addTree appends a new mapping to a list.
func (t tree) addTree(path string) tree {
	item := newTree()
	t.add(path, item.node)
	return item
}

// copy copies an input field with its comments, and marks it as read. It skips a field without a value, but not a
// mapping whose values are all empty, since labels can be.
func (t tree) copy(path string, from field) {
	if !from.hasValue() && len(from.entries()) == 0 {
		return
	}
	from.markRead()
	key := t.set(path, expand(from.node, false))
	if from.key != nil {
		key.HeadComment = from.key.HeadComment
		key.LineComment = from.key.LineComment
	}
}

// copyAll copies several fields. Each is given by its path, or as "old>new" if the path changes.
func (t tree) copyAll(from field, paths ...string) {
	for _, path := range paths {
		old, next, renamed := strings.Cut(path, ">")
		if !renamed {
			next = old
		}
		t.copy(next, from.at(old))
	}
}

func (t tree) remove(key string) {
	if old := (field{node: t.node}).child(key); old.node != nil {
		i := slices.Index(t.node.Content, old.key)
		t.node.Content = slices.Delete(t.node.Content, i, i+2)
	}
}

// removeFrom removes keys from the mapping under name, and the mapping too if it is then empty.
func (t tree) removeFrom(name string, keys ...string) {
	if inner := t.get(name); len(inner.entries()) > 0 {
		for _, key := range keys {
			tree{node: inner.node}.remove(key)
		}
		if len(inner.entries()) == 0 {
			t.remove(name)
		}
	}
}
