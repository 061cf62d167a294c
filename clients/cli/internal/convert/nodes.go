package convert

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/cluster-api-lathe/lathe/internal/safetext"
)

// checkNode refuses what the parser accepts in a yaml.Node but no reader of values would, such as a duplicate key.
// yaml.Node's own Decode does that too, but it compares each key of a mapping with every other.
func checkNode(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode && node.Style&yaml.TaggedStyle != 0 {
		var value any
		return node.Decode(&value)
	}
	if node.Kind == yaml.MappingNode {
		if err := checkKeys(node); err != nil {
			return err
		}
	}
	for _, child := range node.Content {
		if err := checkNode(child); err != nil {
			return err
		}
	}
	return nil
}

// maxKey is the length of the longest key. The conversion repeats some keys, such as the namespace of OCI's defined tags.
const maxKey = 1024

func checkKeys(mapping *yaml.Node) error {
	lines := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key := resolve(pair[0])
		line := pair[0].Line
		switch {
		case key.Kind != yaml.ScalarNode || len(key.Value) > maxKey:
			return fmt.Errorf("line %d: a key must be text of at most %d bytes", line, maxKey)
		case lines[key.Value] != 0:
			return fmt.Errorf("line %d: mapping key %q already defined at line %d", line, key.Value, lines[key.Value])
		case key.Tag == "!!merge" && !isMergeable(resolve(pair[1])):
			return fmt.Errorf("line %d: << needs a mapping, or a list of mappings", line)
		}
		lines[key.Value] = line
	}
	return nil
}

func isMergeable(node *yaml.Node) bool {
	isNotMapping := func(item *yaml.Node) bool { return resolve(item).Kind != yaml.MappingNode }
	if node.Kind == yaml.SequenceNode {
		return !slices.ContainsFunc(node.Content, isNotMapping)
	}
	return node.Kind == yaml.MappingNode
}

// resolve returns the node that an alias stands for, or any other node as it is.
func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// expand returns a deep copy of a node with its aliases and merge keys resolved. If the node was parsed from JSON, the
// copy has YAML's block style and no needless quotes.
func expand(node *yaml.Node, wasJSON bool) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return expand(node.Alias, wasJSON)
	}
	expanded := *node
	expanded.Anchor = ""
	expanded.Content = nil
	if wasJSON && !needsQuotes(node) {
		expanded.Style = 0
	}
	for _, child := range node.Content {
		expanded.Content = append(expanded.Content, expand(child, wasJSON))
	}
	merge := field{node: &expanded}.child("<<")
	if merge.node != nil && merge.key.Tag == "!!merge" {
		expanded.Content = slices.DeleteFunc(expanded.Content, func(n *yaml.Node) bool { return n == merge.key || n == merge.node })
		taken := map[string]bool{}
		for pair := range slices.Chunk(expanded.Content, 2) {
			taken[pair[0].Value] = true
		}
		for _, source := range append(merge.items(), merge) {
			for _, entry := range source.entries() {
				if !taken[entry.key.Value] {
					taken[entry.key.Value] = true
					expanded.Content = append(expanded.Content, entry.key, entry.node)
				}
			}
		}
	}
	return &expanded
}

var (
	plainText = regexp.MustCompile(`^[a-zA-Z][-\w./]*$`)
	// yaml11Boolean matches the booleans of YAML 1.1. Kubernetes reads them as booleans, and this package's parser as text.
	yaml11Boolean = regexp.MustCompile(`^(?i:y|n|yes|no|on|off)$`)
)

// needsQuotes reports whether a node is a scalar that might be read as something else without its quotes.
func needsQuotes(node *yaml.Node) bool {
	if node.Kind != yaml.ScalarNode {
		return false
	}
	return !plainText.MatchString(node.Value) || yaml11Boolean.MatchString(node.Value)
}

// quoteControls puts each scalar that has a control character in double quotes, where the character can be escaped.
func quoteControls(node *yaml.Node) {
	if node.Kind == yaml.ScalarNode && safetext.NeedsEscaping(node.Value) {
		node.Style = node.Style&yaml.TaggedStyle | yaml.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteControls(child)
	}
}

func encode(node *yaml.Node) (string, error) {
	quoteControls(node)
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(node); err != nil {
		return "", err
	}
	err := encoder.Close()
	return out.String(), err
}
