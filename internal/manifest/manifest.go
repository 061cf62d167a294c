// Package manifest reads files of Kubernetes objects.
package manifest

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	stream "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/internal/yamllimit"
)

// Read returns the objects in YAML or JSON text. It skips empty documents, and refuses a duplicate key or text
// that is over the limits of package yamllimit.
func Read(text []byte) ([]*unstructured.Unstructured, error) {
	var (
		objects []*unstructured.Unstructured
		counter yamllimit.Counter
	)
	asUTF8 := transform.NewReader(bytes.NewReader(text), unicode.BOMOverride(transform.Nop))
	reader := stream.NewYAMLReader(bufio.NewReader(asUTF8))
	for number := 1; ; number++ {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
		if err := counter.Check(document); err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
		object, err := parseDocument(document)
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
		if object != nil {
			objects = append(objects, object)
		}
	}
}

// parseDocument returns the object in one YAML document, or nil if the document is empty.
func parseDocument(document []byte) (*unstructured.Unstructured, error) {
	asJSON, err := yaml.YAMLToJSONStrict(document)
	if err != nil {
		return nil, err
	}
	if string(asJSON) == "null" {
		return nil, nil
	}
	object := &unstructured.Unstructured{}
	if err := object.UnmarshalJSON(asJSON); err != nil {
		return nil, err
	}
	return object, nil
}

// ReadFile returns the objects in a file, as Read does.
func ReadFile(files fs.FS, path string) ([]*unstructured.Unstructured, error) {
	text, err := fs.ReadFile(files, path)
	if err != nil {
		return nil, err
	}
	return Read(text)
}

// Digest returns the SHA-256 of a value's JSON, in hexadecimal. The value must be one that JSON can encode.
func Digest[T any](value T) string {
	text, _ := json.Marshal(value) // Callers pass only values that encode.
	return fmt.Sprintf("%x", sha256.Sum256(text))
}
