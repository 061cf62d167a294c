package protofile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/cluster-api-lathe/lathe/internal/yamllimit"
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
	if err := new(yamllimit.Counter).Add(documents[0]); err != nil {
		return nil, overLimit(err)
	}
	return documents[0], nil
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
	if err := new(yamllimit.Counter).CheckText(text); err != nil {
		return nil, overLimit(err)
	}
	reader := &lineReader{text: text}
	documents, err := yamlDocuments(reader)
	if err != nil {
		return nil, syntaxProblem(text[:reader.offset], err)
	}
	return documents, nil
}

// yamlDocuments returns the first two documents that are not empty.
func yamlDocuments(text io.Reader) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	stream := yaml.NewDecoder(text)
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

// overLimit turns an error of package yamllimit into a problem.
func overLimit(err error) *problem {
	bad := &problem{text: err.Error()}
	if limit, ok := errors.AsType[*yamllimit.Error](err); ok {
		bad.line = limit.Line
	}
	return bad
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
