package protofile

import (
	"fmt"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const maxKey = 1024

// entry is a key and its value, neither of them an alias.
type entry struct{ key, value *yaml.Node }

// entries returns a mapping's own entries, then those that its merge keys add. Two keys are the same if
// identity gives the same for both.
func (d *decoder) entries(node *yaml.Node, at location, identity func(string) string) []entry {
	var entries []entry
	var merged []*yaml.Node
	seen := map[string]int{}
	for i := 0; i+1 < len(node.Content); i += 2 {
		key := resolve(node.Content[i])
		value := resolve(node.Content[i+1])
		id := identity(key.Value)
		switch {
		case key.Kind != yaml.ScalarNode || len(key.Value) > maxKey || hasForeignTag(key):
			d.fail(key, at, "a key must be text of at most %d bytes", maxKey)
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.ShortTag() == "!!merge":
			merged = append(merged, value)
		case seen[id] != 0 && (at.secret || isNull(value)):
			d.fail(key, at, "duplicate key, first set on line %d", seen[id])
		case seen[id] != 0:
			d.fail(key, at, "duplicate key %q, first set on line %d", firstWord(key.Value), seen[id])
		default:
			seen[id] = key.Line
			entries = append(entries, entry{key: key, value: value})
		}
	}
	for _, source := range merged {
		source = resolve(source)
		if source.Kind != yaml.MappingNode {
			d.fail(source, at, "<< needs keys with values, or a list of such")
			continue
		}
		for _, inherited := range d.entries(source, at, identity) {
			if id := identity(inherited.key.Value); seen[id] == 0 {
				seen[id] = inherited.key.Line
				entries = append(entries, inherited)
			}
		}
	}
	return entries
}

func lookUp(fields protoreflect.FieldDescriptors, key string) protoreflect.FieldDescriptor {
	if field := fields.ByJSONName(key); field != nil {
		return field
	}
	return fields.ByName(protoreflect.Name(key))
}

func keys(fields protoreflect.FieldDescriptors) []string {
	names := make([]string, fields.Len())
	for i := range names {
		names[i] = fields.Get(i).JSONName()
	}
	return names
}

// firstWord cuts a key at the first colon, equals sign or space, so that the value in {password:hunter2} is not shown.
func firstWord(key string) string {
	end := strings.IndexFunc(key, func(r rune) bool { return r == ':' || r == '=' || unicode.IsSpace(r) })
	if end < 0 {
		return key
	}
	return key[:end] + "..."
}

// unknownKey says what is wrong with a key. One that may be part of a secret is shown only if it is
// plainly a misspelt field.
func unknownKey(key string, fields protoreflect.FieldDescriptors, maybeSecret bool) string {
	known := keys(fields)
	shown := firstWord(key)
	guess := closest(shown, known)
	switch {
	case guess == "" && maybeSecret:
		return "unknown key, not shown as it may be part of a secret; put a secret that has a comma in quotes"
	case guess == "":
		return fmt.Sprintf("unknown key %q; the keys here are: %s", shown, strings.Join(known, ", "))
	case shown != key:
		return fmt.Sprintf("unknown key %q; did you mean %q, then a colon and a space?", shown, guess)
	default:
		return fmt.Sprintf("unknown key %q; did you mean %q?", shown, guess)
	}
}

var punctuation = strings.NewReplacer("_", "", "-", "", ".", "")

// closest returns the known key that is most like key, or "" if none is much like it.
func closest(key string, known []string) string {
	key = strings.ToLower(punctuation.Replace(key))
	best := ""
	least := min(3, len(key)/3+1) + 1
	for _, candidate := range known {
		lower := strings.ToLower(candidate)
		distance := editDistance(key, lower)
		if len(key) >= 4 && strings.HasPrefix(lower, key) {
			distance = min(distance, 2)
		}
		if distance < least {
			best = candidate
			least = distance
		}
	}
	return best
}

// editDistance returns the Levenshtein distance between a and b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			above := row[j+1]
			row[j+1] = min(diagonal, row[j]+1, above+1)
			diagonal = above
		}
	}
	return row[len(b)]
}
