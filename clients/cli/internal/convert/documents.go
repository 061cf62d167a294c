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
	// objects has one, or a list's items.
	objects []*object
	isList  bool
	// comments are those around the whole document.
	head, foot string
}

var separator = regexp.MustCompile(`(?m)^---(?:[ \t]+(?:#.*)?\n|\n|[ \t]+|\z)`)

func (r *run) read(input []byte) (documents []*document, _ error) {
	if !utf8.Valid(input) || bytes.ContainsRune(input, 0) {
		return nil, errors.New("it is not UTF-8 text")
	}
	text := r.variables.hide(strings.ReplaceAll(strings.TrimPrefix(string(input), "\ufeff"), "\r\n", "\n"))
	separators, line := append([]string{""}, separator.FindAllString(text, -1)...), 0
	for i, part := range separator.Split(text, -1) {
		d := &document{separator: separators[i], text: part}
		line += strings.Count(d.separator, "\n")
		// What cannot be read can still be passed on, if it has nothing to convert.
		if err := r.parse(d); err != nil && mayMatter.MatchString(part) {
			return nil, fmt.Errorf("the document that starts at line %d: %s", line+1, r.variables.restore(err.Error()))
		}
		line, documents = line+strings.Count(part, "\n"), append(documents, d)
	}
	if len(r.objects) == 0 {
		return nil, errors.New("it has no Kubernetes object")
	}
	return documents, nil
}

var mayMatter = regexp.MustCompile(`infrastructure\.cluster\.x-k8s\.io|Kubevirt|OCI[CM]|VSphere`)

func (r *run) parse(d *document) error {
	var (
		parsed yaml.Node
		whole  any
	)
	decoder := yaml.NewDecoder(strings.NewReader(d.text))
	if err := decoder.Decode(&parsed); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	if err := decoder.Decode(&whole); !errors.Is(err, io.EOF) {
		return errors.New("more follows its object, with no --- between them")
	}
	// Only this refuses a key that is given twice, and aliases without end.
	if err := parsed.Decode(&whole); err != nil {
		return err
	}
	root := field{node: expand(parsed.Content[0], strings.HasPrefix(strings.TrimSpace(d.text), `{`) && json.Valid([]byte(d.text)))}
	d.head, d.foot = parsed.HeadComment, parsed.FootComment
	items := []field{root}
	if d.isList = strings.HasSuffix(root.at("kind").peek(), "List") && root.at("items").node != nil; d.isList {
		items = root.at("items").items()
	}
	for _, item := range items {
		if item.at("kind").peek() == "" || item.at("apiVersion").peek() == "" {
			d.objects = nil
			return errors.New("an object needs apiVersion and kind")
		}
		d.objects = append(d.objects, newObject(r, item.node))
	}
	r.objects = append(r.objects, d.objects...)
	return nil
}

// expand returns a copy without aliases or merge keys. What was JSON gets YAML's usual style.
func expand(node *yaml.Node, wasJSON bool) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return expand(node.Alias, wasJSON)
	}
	expanded := *node
	expanded.Anchor, expanded.Content = "", nil
	if wasJSON && (node.Kind != yaml.ScalarNode || plainText.MatchString(node.Value) && !oldBoolean.MatchString(node.Value)) {
		expanded.Style = 0
	}
	for _, child := range node.Content {
		expanded.Content = append(expanded.Content, expand(child, wasJSON))
	}
	if merge := (field{node: &expanded}).child("<<"); merge.node != nil && merge.key.Tag == "!!merge" {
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
	// oldBoolean matches what Kubernetes takes for true or false, and this package's YAML for text.
	oldBoolean = regexp.MustCompile(`^(?i:y|n|yes|no|on|off)$`)
)

func encode(node *yaml.Node) (string, error) {
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(node), encoder.Close())
	return out.String(), err
}

func (r *run) print(documents []*document) (string, error) {
	var out strings.Builder
	// add ends the last document's line, which the input's end may have left open.
	add := func(separator, text string) {
		if out.Len() > 0 && !strings.HasSuffix(out.String(), "\n") {
			out.WriteString("\n")
		}
		out.WriteString(separator + text)
	}
	for _, d := range documents {
		if text, whole := d.edited(); whole && !r.Live {
			add(d.separator, text)
			continue
		}
		separator := cmp.Or(d.separator, "---\n")
		for _, o := range d.objects {
			if o.output == nil && (r.Live || o.helper && o.needed) {
				continue
			}
			text, err := encode(&yaml.Node{Kind: yaml.DocumentNode, HeadComment: d.head, FootComment: d.foot, Content: []*yaml.Node{cmp.Or(o.output, o.root.node)}})
			if err != nil {
				return "", err
			}
			add(strings.TrimRight(separator, " \t\n")+"\n", text)
			separator, d.head, d.foot = "---\n", "", ""
		}
	}
	advice, err := r.siteAdvice()
	add("", advice)
	return r.variables.restore(out.String()), err
}

// edited makes a document's changes in its own text, which keeps all else as it was written. It reports false if
// the changes are more than words replaced.
func (d *document) edited() (string, bool) {
	lines := strings.SplitAfter(d.text, "\n")
	for _, o := range d.objects {
		if d.isList || o.output != nil || o.reshaped || o.helper && o.needed {
			return "", false
		}
		// From the right, so that the columns stay true.
		slices.SortFunc(o.edits, func(a, b edit) int { return cmp.Or(b.line-a.line, b.column-a.column) })
		for _, e := range slices.Compact(o.edits) {
			line := []rune(lines[min(e.line, len(lines))-1])
			before, rest := string(line[:min(e.column-1, len(line))]), string(line[min(e.column-1, len(line)):])
			if !strings.HasPrefix(strings.TrimLeft(rest, `"'`), e.old) {
				return "", false
			}
			lines[e.line-1] = before + strings.Replace(rest, e.old, e.next, 1)
		}
	}
	return strings.Join(lines, ""), true
}
