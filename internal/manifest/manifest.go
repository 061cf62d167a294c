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

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	stream "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// Read returns the objects in YAML or JSON text. It refuses a key that is given twice.
func Read(text []byte) (objects []*unstructured.Unstructured, _ error) {
	reader := stream.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for number := 1; ; number++ {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err == nil {
			document, err = yaml.YAMLToJSONStrict(document)
		}
		if err == nil && string(document) != "null" {
			object := &unstructured.Unstructured{}
			objects, err = append(objects, object), object.UnmarshalJSON(document)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
	}
}

// ReadFile is Read for a file.
func ReadFile(files fs.FS, path string) ([]*unstructured.Unstructured, error) {
	text, err := fs.ReadFile(files, path)
	if err != nil {
		return nil, err
	}
	return Read(text)
}

// Digest tells apart values that have another JSON form.
func Digest[T any](value T) string {
	text, _ := json.Marshal(value) // It was read from JSON.
	return fmt.Sprintf("%x", sha256.Sum256(text))
}
