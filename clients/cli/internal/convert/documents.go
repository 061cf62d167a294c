package convert

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// document is the text between two separators. It is printed as it came unless something in it has changed.
type document struct {
	separator, text string
	// objects has the document's one object, or the items of its List.
	objects []*object
	isList  bool
	// head and foot are the comments before and after the whole document.
	head, foot string
}

var separator = regexp.MustCompile(`(?m)^---(?:[ \t]+(?:#.*)?\n|\n|[ \t]+|\z)`)

// read splits the input into documents, and adds their objects to cv.objects.
func (cv *converter) read(input []byte) (documents []*document, _ error) {
	if !utf8.Valid(input) || bytes.ContainsRune(input, 0) {
		return nil, errors.New("it is not UTF-8 text")
	}
	text := strings.TrimPrefix(string(input), "\ufeff")
	text = strings.ReplaceAll(text, "\r\n", "\n")
	text = cv.variables.mask(text)
	separators := append([]string{""}, separator.FindAllString(text, -1)...)
	line := 0
	for i, part := range separator.Split(text, -1) {
		d := &document{separator: separators[i], text: part}
		line += strings.Count(d.separator, "\n")
		// A document that cannot be parsed is passed on as it is, unless it seems to need converting.
		err := cv.parse(d)
		if err != nil && mentionsProvider.MatchString(part) {
			return nil, fmt.Errorf("the document that starts at line %d: %s", line+1, cv.variables.unmask(err.Error()))
		}
		line += strings.Count(part, "\n")
		documents = append(documents, d)
	}
	if len(cv.objects) == 0 {
		return nil, errors.New("it has no Kubernetes object")
	}
	return documents, nil
}

var mentionsProvider = regexp.MustCompile(`infrastructure\.cluster\.x-k8s\.io|Kubevirt|OCI[CM]|VSphere`)

func (cv *converter) parse(d *document) error {
	var (
		parsed yaml.Node
		whole  any
	)
	decoder := yaml.NewDecoder(strings.NewReader(d.text))
	err := decoder.Decode(&parsed)
	if errors.Is(err, io.EOF) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := decoder.Decode(&whole); !errors.Is(err, io.EOF) {
		return errors.New("more follows its object, with no --- between them")
	}
	// Decoding into a yaml.Node accepts duplicate keys and alias cycles. Decoding into a value refuses them.
	if err := parsed.Decode(&whole); err != nil {
		return err
	}
	isJSON := strings.HasPrefix(strings.TrimSpace(d.text), `{`) && json.Valid([]byte(d.text))
	root := field{node: expand(parsed.Content[0], isJSON)}
	d.head = parsed.HeadComment
	d.foot = parsed.FootComment
	items := []field{root}
	d.isList = strings.HasSuffix(root.at("kind").peek(), "List") && root.at("items").node != nil
	if d.isList {
		items = root.at("items").items()
	}
	for _, item := range items {
		if item.at("kind").peek() == "" || item.at("apiVersion").peek() == "" {
			d.objects = nil
			return errors.New("an object needs apiVersion and kind")
		}
		d.objects = append(d.objects, newObject(cv, item.node))
	}
	cv.objects = append(cv.objects, d.objects...)
	return nil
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
		for _, source := range append(merge.items(), merge) {
			for _, entry := range source.entries() {
				if (field{node: &expanded}).child(entry.key.Value).node == nil {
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

func encode(node *yaml.Node) (string, error) {
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(node); err != nil {
		return "", err
	}
	err := encoder.Close()
	return out.String(), err
}

func (cv *converter) print(documents []*document) (string, error) {
	var out strings.Builder
	// add starts on a new line, since the input may have ended without a newline.
	add := func(separator, text string) {
		if out.Len() > 0 && !strings.HasSuffix(out.String(), "\n") {
			out.WriteString("\n")
		}
		out.WriteString(separator + text)
	}
	for _, d := range documents {
		if text, whole := d.edited(); whole && !cv.Live {
			add(d.separator, text)
			continue
		}
		separator := cmp.Or(d.separator, "---\n")
		for _, o := range d.objects {
			if o.output == nil && (cv.Live || o.isFoldedIn()) {
				continue
			}
			text, err := encode(&yaml.Node{
				Kind:        yaml.DocumentNode,
				HeadComment: d.head,
				FootComment: d.foot,
				Content:     []*yaml.Node{cmp.Or(o.output, o.root.node)},
			})
			if err != nil {
				return "", err
			}
			add(strings.TrimRight(separator, " \t\n")+"\n", text)
			separator = "---\n"
			d.head = ""
			d.foot = ""
		}
	}
	advice, err := cv.sitesComment()
	add("", advice)
	return cv.variables.unmask(out.String()), err
}

// edited applies a document's edits to its original text, which keeps its formatting and comments. It returns false if
// the document needs more than that, and so must be encoded again.
func (d *document) edited() (string, bool) {
	lines := strings.SplitAfter(d.text, "\n")
	for _, o := range d.objects {
		if d.isList || o.output != nil || o.needsEncoding || o.isFoldedIn() {
			return "", false
		}
		// Later edits go first, so that the positions of earlier ones stay valid.
		slices.SortFunc(o.edits, func(a, b edit) int { return cmp.Or(b.line-a.line, b.column-a.column) })
		for _, e := range slices.Compact(o.edits) {
			line := []rune(lines[min(e.line, len(lines))-1])
			column := min(e.column-1, len(line))
			before := string(line[:column])
			rest := string(line[column:])
			if !strings.HasPrefix(strings.TrimLeft(rest, `"'`), e.old) {
				return "", false
			}
			lines[e.line-1] = before + strings.Replace(rest, e.old, e.next, 1)
		}
	}
	return strings.Join(lines, ""), true
}
