package convert

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// pointer is a JSON pointer, as its keys without escapes.
type pointer []string

var (
	unescapeKey = strings.NewReplacer("~1", "/", "~0", "~")
	escapeKey   = strings.NewReplacer("~", "~0", "/", "~1")
)

func parsePointer(text string) (p pointer) {
	for key := range strings.SplitSeq(strings.TrimPrefix(text, "/"), "/") {
		p = append(p, unescapeKey.Replace(key))
	}
	return p
}

func (p pointer) String() string {
	var text strings.Builder
	for _, key := range p {
		text.WriteString("/" + escapeKey.Replace(key))
	}
	return text.String()
}

func (p pointer) child(key string) pointer { return append(slices.Clone(p), key) }

// contains reports whether other is p, or is below it.
func (p pointer) contains(other pointer) bool {
	return len(other) >= len(p) && slices.Equal(p, other[:len(p)])
}

func (p pointer) overlaps(other pointer) bool { return p.contains(other) || other.contains(p) }

// endOfList is the key with which a JSON patch appends to a list.
const endOfList = "-"

func (p pointer) appends() bool { return p[len(p)-1] == endOfList }

// upToList returns the pointer of the first list that p leads into, or else p.
func (p pointer) upToList() pointer {
	if i := slices.IndexFunc(p, isIndex); i >= 0 {
		return p[:i]
	}
	return p
}

func isIndex(key string) bool {
	_, err := strconv.Atoi(key)
	return err == nil || key == endOfList
}

// get returns the node that p leads to through mappings, or nil.
func (p pointer) get(root *yaml.Node) *yaml.Node {
	f := field{node: root}
	for _, key := range p {
		f = f.child(key)
	}
	return f.node
}

// indexes returns those of p's keys that are positions in a list.
func (p pointer) indexes() []string {
	return slices.DeleteFunc(slices.Clone(p), func(key string) bool { return !isIndex(key) })
}

// lastItem returns the last list item that p leads through, and the rest of p. The item is nil if root lacks it, and root
// itself if p leads through no list.
func (p pointer) lastItem(root *yaml.Node) (*yaml.Node, pointer) {
	list := p.upToList()
	if len(list) == len(p) {
		return root, p
	}
	items := field{node: list.get(root)}.items()
	i, err := strconv.Atoi(p[len(list)])
	if err != nil || i < 0 || i >= len(items) {
		return nil, nil
	}
	return p[len(list)+1:].lastItem(items[i].node)
}

// makeParent creates the mappings that lead to p's last key, since a JSON patch fails without them. It makes no list items.
func (p pointer) makeParent(root *yaml.Node) {
	item, parent := p[:len(p)-1].lastItem(root)
	if len(parent) > 0 && parent.get(item) == nil {
		parent.set(item, newTree().node)
	}
}

// set puts a value at p, or removes what is there if value is nil, and reports whether it could. It creates what is missing on
// the way. It can append to a list and change what is inside an item, but not insert, replace or remove an item.
func (p pointer) set(node, value *yaml.Node) bool {
	key := p[0]
	if node.Kind == yaml.SequenceNode {
		if len(p) == 1 && key == endOfList && value != nil {
			node.Content = append(node.Content, value)
			return true
		}
		i, err := strconv.Atoi(key)
		inRange := err == nil && i >= 0 && i < len(node.Content)
		return inRange && len(p) > 1 && p[1:].set(node.Content[i], value)
	}
	if node.Kind != yaml.MappingNode {
		return false
	}
	mapping := tree{node: node}
	next := field{node: node}.child(key)
	switch {
	case len(p) == 1 && value == nil:
		mapping.remove(key)
		return true
	case len(p) == 1:
		mapping.put(key, value)
		return true
	case next.present():
		return p[1:].set(next.node, value)
	case value == nil:
		return true
	}
	made := newTree().node
	if isIndex(p[1]) {
		made = &yaml.Node{Kind: yaml.SequenceNode}
	}
	mapping.put(key, made)
	return p[1:].set(made, value)
}

// pointersTo returns each pointer below f whose value is marker.
func pointersTo(f field, marker string) (found []pointer) {
	if f.peek() == marker {
		return []pointer{nil}
	}
	for i, child := range f.children() {
		key := strconv.Itoa(i)
		if child.key != nil {
			key = child.key.Value
		}
		for _, rest := range pointersTo(child, marker) {
			found = append(found, append(pointer{key}, rest...))
		}
	}
	return found
}
