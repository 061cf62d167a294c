package userdata

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/cluster-api-lathe/lathe/internal/yamllimit"
)

const cloudConfigHeader = "#cloud-config\n"

// topLevelKey matches a line that starts a key of the outermost mapping.
var topLevelKey = regexp.MustCompile(`^["']?(\w[\w.-]*)["']?[ \t]*:(\s|$)`)

// section is the text of one top-level key and its value.
type section struct{ key, text string }

// entry is one top-level key and its value, parsed.
type entry struct{ key, value *yaml.Node }

// reduceCloudConfig keeps the top-level keys that cloud-init reads at every boot.
//
// It copies their text and does not encode them again: a template is not YAML until it is rendered, and cloud-init's
// YAML 1.1 reads some values differently. The YAML parser only proves that the text was cut in the right places.
func reduceCloudConfig(text string, isTemplate bool) ([]byte, error) {
	entries, err := parseEntries(text, isTemplate)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(entries, setsModuleToAlways) {
		return nil, errAlways
	}
	wanted := slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return !isReadAtEveryBoot(e.key.Value) })

	sections := splitSections(text)
	if !slices.EqualFunc(sections, entries, func(s section, e entry) bool { return s.key == e.key.Value }) {
		return encodeEntries(entries, wanted, isTemplate)
	}
	var remainder strings.Builder
	remainder.WriteString(cloudConfigHeader)
	for _, section := range sections {
		if isTemplate && !isSelfContained(section.text) {
			return nil, errJinja
		}
		if isReadAtEveryBoot(section.key) {
			remainder.WriteString(section.text)
		}
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	return verified(remainder.String(), wanted, isTemplate)
}

// encodeEntries is for a document that does not start each key on a line of its own, such as JSON.
func encodeEntries(all, wanted []entry, isTemplate bool) ([]byte, error) {
	hasMergeKey := slices.ContainsFunc(all, func(e entry) bool { return e.key.Value == "<<" })
	if isTemplate || hasMergeKey {
		return nil, errInseparable
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	for _, e := range wanted {
		mapping.Content = append(mapping.Content, e.key, e.value)
	}
	encoded, err := yaml.Marshal(mapping)
	if err != nil {
		return nil, errInseparable
	}
	return verified(cloudConfigHeader+string(encoded), wanted, false)
}

// verified returns remainder if it has just the wanted entries. It does not if, for example, one of them has an
// alias to an anchor that was erased.
func verified(remainder string, wanted []entry, isTemplate bool) ([]byte, error) {
	got, err := parseEntries(remainder, isTemplate)
	if err != nil {
		return nil, errInseparable
	}
	if !slices.EqualFunc(got, wanted, sameEntry) {
		return nil, errInseparable
	}
	return []byte(remainder), nil
}

func sameEntry(a, b entry) bool { return sameNode(a.key, b.key) && sameNode(a.value, b.value) }

// sameNode compares content. Aliases are compared by name. An anchor whose name is
// used twice could differ unnoticed, so parseEntries refuses that.
func sameNode(a, b *yaml.Node) bool {
	return a.Kind == b.Kind && a.ShortTag() == b.ShortTag() && a.Value == b.Value &&
		slices.EqualFunc(a.Content, b.Content, sameNode)
}

// parseEntries returns the top-level keys of a cloud-config in order.
func parseEntries(text string, isTemplate bool) ([]entry, error) {
	if isTemplate {
		rendered, err := renderPlaceholders(text)
		if err != nil {
			return nil, err
		}
		text = rendered
	}
	var counter yamllimit.Counter
	if err := counter.CheckText([]byte(text)); err != nil {
		return nil, fmt.Errorf("its cloud-config is refused: %w", err)
	}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	var document yaml.Node
	err := decoder.Decode(&document)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	if err != nil {
		return nil, errBadYAML
	}
	if err := decoder.Decode(&yaml.Node{}); !errors.Is(err, io.EOF) {
		return nil, errBadYAML
	}
	if err := counter.Add(&document); err != nil {
		return nil, fmt.Errorf("its cloud-config is refused: %w", err)
	}
	root := document.Content[0]
	if root.ShortTag() == "!!null" {
		return nil, nil
	}
	if root.Kind != yaml.MappingNode {
		return nil, errBadYAML
	}
	if hasRepeatedAnchor(root) {
		return nil, errBadYAML
	}
	var entries []entry
	for pair := range slices.Chunk(root.Content, 2) {
		entries = append(entries, entry{key: pair[0], value: pair[1]})
	}
	return entries, nil
}

// hasRepeatedAnchor finds what cloud-init's YAML parser refuses, and Go's allows.
func hasRepeatedAnchor(root *yaml.Node) bool {
	seen := map[string]bool{}
	for _, node := range flatten(root) {
		if node.Anchor != "" && seen[node.Anchor] {
			return true
		}
		seen[node.Anchor] = true
	}
	return false
}

// setsModuleToAlways finds a module list with an item such as [runcmd, always]. That module may read any key.
func setsModuleToAlways(e entry) bool {
	if !slices.Contains(moduleListKeys, e.key.Value) {
		return false
	}
	return slices.ContainsFunc(flatten(e.value), func(node *yaml.Node) bool {
		mayHideIt := node.Kind == yaml.AliasNode || strings.Contains(node.Value, placeholder)
		return mayHideIt || strings.TrimSpace(node.Value) == "always"
	})
}

// flatten returns a node and all the nodes below it.
func flatten(root *yaml.Node) []*yaml.Node {
	nodes := []*yaml.Node{root}
	for i := 0; i < len(nodes); i++ {
		nodes = append(nodes, nodes[i].Content...)
	}
	return nodes
}

// splitSections cuts text before each top-level key. It leaves out what precedes the first key, and unindented
// comments, which are often about the next key.
func splitSections(text string) []section {
	var keys []string
	var lines [][]string
	for line := range strings.Lines(text) {
		if match := topLevelKey.FindStringSubmatch(line); match != nil {
			keys = append(keys, match[1])
			lines = append(lines, nil)
		}
		isComment := strings.HasPrefix(line, "#") && !hasJinjaControl(line)
		if len(keys) == 0 || isComment {
			continue
		}
		last := len(lines) - 1
		lines[last] = append(lines[last], line)
	}
	sections := make([]section, len(keys))
	for i, key := range keys {
		sections[i] = section{key: key, text: strings.Join(lines[i], "")}
	}
	return sections
}
