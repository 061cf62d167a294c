package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"iter"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	stream "k8s.io/apimachinery/pkg/util/yaml"
	strict "sigs.k8s.io/json"

	"github.com/cluster-api-lathe/lathe/internal/safetext"
)

// document is the text of one object, as YAML.
type document struct {
	text []byte
	// linesBefore is how many lines of the file come before it.
	linesBefore int
}

// normalize returns text as UTF-8, with every line break as a line feed, which is how YAML reads them all.
func normalize(text []byte) []byte {
	// The decoder replaces what it cannot read, and so never fails.
	text, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	return bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
}

// documents splits a file into its documents. It stops after an error.
func documents(text []byte) iter.Seq2[document, error] {
	text = normalize(text)
	if isJSON(text) {
		return jsonDocuments(text)
	}
	return yamlDocuments(text)
}

// isJSON reports whether text is one JSON object, or starts with one that another follows, as kubectl prints them.
func isJSON(text []byte) bool {
	decoder := json.NewDecoder(bytes.NewReader(text))
	var first json.RawMessage
	if err := decoder.Decode(&first); err != nil || first[0] != '{' {
		return false
	}
	rest := bytes.TrimSpace(text[decoder.InputOffset():])
	return len(rest) == 0 || rest[0] == '{'
}

func jsonDocuments(text []byte) iter.Seq2[document, error] {
	return func(yield func(document, error) bool) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		for {
			asYAML, err := nextJSON(decoder)
			if errors.Is(err, io.EOF) {
				return
			}
			if !yield(document{text: asYAML}, err) || err != nil {
				return
			}
		}
	}
}

// nextJSON reads a value and encodes it again, since the YAML parser refuses some of JSON's escapes.
func nextJSON(decoder *json.Decoder) ([]byte, error) {
	var raw json.RawMessage
	if err := decoder.Decode(&raw); err != nil {
		return nil, err
	}
	var value any
	duplicates, err := strict.UnmarshalStrict(raw, &value, strict.DisallowDuplicateFields)
	if err != nil || len(duplicates) > 0 {
		return nil, errors.Join(append(duplicates, err)...)
	}
	encoded, err := json.Marshal(value)
	return []byte(safetext.Escape(string(encoded))), err
}

func yamlDocuments(text []byte) iter.Seq2[document, error] {
	return func(yield func(document, error) bool) {
		reader := stream.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
		rest := text
		lines := 0
		for {
			next, err := reader.Read()
			if errors.Is(err, io.EOF) {
				return
			}
			// The reader drops the line between two documents, and ends the last one with a line feed.
			between, after, _ := bytes.Cut(rest, bytes.TrimSuffix(next, []byte("\n")))
			lines += bytes.Count(between, []byte("\n"))
			if !yield(document{text: next, linesBefore: lines}, err) || err != nil {
				return
			}
			lines += bytes.Count(rest[len(between):len(rest)-len(after)], []byte("\n"))
			rest = after
		}
	}
}
