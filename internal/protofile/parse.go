package protofile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on a document once its aliases are expanded.
const (
	maxNodes = 250_000
	maxText  = 4 * MaxSize
	maxDepth = 100
)

const quoteHint = "if it is text, put it in quotes"

// parse returns the root of the file's only document, which is within the limits.
func parse(data []byte) (*yaml.Node, *problem) {
	text, bad := toUTF8(data)
	if bad != nil {
		return nil, bad
	}
	var documents []*yaml.Node
	if json.Valid(text) {
		documents, bad = parseJSON(text)
	} else {
		documents, bad = parseYAML(text)
	}
	switch {
	case bad != nil:
		return nil, bad
	case len(documents) == 0:
		return nil, &problem{text: "the file is empty"}
	case len(documents) > 1:
		return nil, &problem{line: documents[1].Line, text: "a second document starts here, and the file may hold only one"}
	}
	return documents[0], new(size).add(documents[0], 0)
}

func toUTF8(data []byte) ([]byte, *problem) {
	if len(data) > MaxSize {
		return nil, &problem{text: fmt.Sprintf("the file is larger than %d MiB", MaxSize>>20)}
	}
	const advice = "the file is not UTF-8 text; save it as UTF-8"
	text := bytes.TrimPrefix(data, []byte("\uFEFF"))
	if bytes.HasPrefix(data, []byte{0xFF, 0xFE}) || bytes.HasPrefix(data, []byte{0xFE, 0xFF}) {
		var err error
		text, _, err = transform.Bytes(unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM).NewDecoder(), data)
		if err != nil || bytes.Contains(text, []byte("\uFFFD")) {
			return nil, &problem{text: advice}
		}
	}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, &problem{line: number, text: advice}
		}
	}
	return text, nil
}

func parseYAML(text []byte) ([]*yaml.Node, *problem) {
	documents, err := yamlDocuments(text)
	if err != nil {
		return nil, &problem{line: failingLine(text, err), text: explain(err)}
	}
	return documents, nil
}

// yamlDocuments returns the first two documents that are not empty.
func yamlDocuments(text []byte) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	stream := yaml.NewDecoder(bytes.NewReader(text))
	for len(roots) < 2 {
		var document yaml.Node
		err := stream.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && !isNull(document.Content[0]) {
			roots = append(roots, document.Content[0])
		}
	}
	return roots, nil
}

// failingLine returns the line of a syntax error, by searching for the shortest prefix of the file that fails with the
// same error. The parser's own line number is often absent, or is that of the enclosing block.
func failingLine(text []byte, failure error) int {
	var ends []int
	end := 0
	for line := range bytes.Lines(text) {
		end += len(line)
		ends = append(ends, end)
	}
	return 1 + sort.Search(len(ends)-1, func(i int) bool {
		_, err := yamlDocuments(text[:ends[i]])
		return err != nil && err.Error() == failure.Error()
	})
}

var yamlErrorPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

// explain rewords a YAML parser's error. It replaces the one about an unknown anchor, which would quote the file's text.
func explain(err error) string {
	text := yamlErrorPrefix.ReplaceAllString(err.Error(), "")
	switch {
	case strings.HasPrefix(text, "unknown anchor"):
		return "a value that starts with * names an anchor, and there is no such anchor; " + quoteHint
	case strings.Contains(text, "cannot start any token"):
		text += "; indent with spaces, not tabs, and quote text that starts with @, ` or %"
	}
	return "not valid YAML or JSON: " + text
}

// size measures a document with its aliases expanded, to refuse a small file that expands to a huge one.
type size struct{ nodes, text int }

func (s *size) add(node *yaml.Node, depth int) *problem {
	s.nodes++
	s.text += len(node.Value)
	switch {
	case depth > maxDepth:
		return tooDeep(node.Line)
	case s.nodes > maxNodes || s.text > maxText:
		return tooBig()
	case node.Kind == yaml.AliasNode:
		return s.add(node.Alias, depth+1)
	}
	for _, child := range node.Content {
		if bad := s.add(child, depth+1); bad != nil {
			return bad
		}
	}
	return nil
}

func tooDeep(line int) *problem {
	return &problem{line: line, text: fmt.Sprintf("nested more than %d levels deep", maxDepth)}
}

func tooBig() *problem {
	return &problem{text: fmt.Sprintf("the file has more than %d keys and values or %d MiB of text, aliases included",
		maxNodes, maxText>>20)}
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}

// HasKey reports whether the file's document has one of the keys at its top. A file that cannot be read has none.
func HasKey(data []byte, keys ...string) bool {
	root, bad := parse(data)
	if bad != nil || root.Kind != yaml.MappingNode {
		return false
	}
	for i := 0; i < len(root.Content); i += 2 {
		if slices.Contains(keys, root.Content[i].Value) {
			return true
		}
	}
	return false
}
