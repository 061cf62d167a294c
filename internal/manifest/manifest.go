// Package manifest reads files of Kubernetes objects.
package manifest

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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
	number := 0
	for next, err := range documents(text) {
		number++
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
		object, err := parseDocument(next.text, &counter)
		if err != nil {
			// With the lines before it left blank, the document gives the same error with the line's number in the file.
			inPlace := append(bytes.Repeat([]byte("\n"), next.linesBefore), next.text...)
			_, errInPlace := parseDocument(inPlace, &yamllimit.Counter{})
			return nil, fmt.Errorf("document %d: %w", number, cmp.Or(errInPlace, err))
		}
		if object != nil {
			objects = append(objects, object)
		}
	}
	return objects, nil
}

// parseDocument returns the object in one YAML document, or nil if the document is empty.
func parseDocument(document []byte, counter *yamllimit.Counter) (*unstructured.Unstructured, error) {
	if err := counter.Check(document); err != nil {
		return nil, err
	}
	asJSON, err := yaml.YAMLToJSONStrict(document)
	if err != nil {
		return nil, err
	}
	if string(asJSON) == "null" {
		return nil, nil
	}
	object := &unstructured.Unstructured{}
	// The error is left out because it quotes the whole document, which may be a Secret.
	if err := object.UnmarshalJSON(asJSON); err != nil {
		return nil, errNoObject
	}
	return object, nil
}

var errNoObject = errors.New("is no Kubernetes object: it needs an apiVersion and a kind")

// ReadItems is like Read, but returns the items of each list, such as kubectl get prints, in place of the list.
func ReadItems(text []byte) ([]*Object, error) {
	objects, err := Read(text)
	if err != nil {
		return nil, err
	}
	return appendItems(nil, objects)
}

func appendItems(all, objects []*Object) ([]*Object, error) {
	for _, object := range objects {
		itemKind, isList := strings.CutSuffix(object.GetKind(), "List")
		items, hasItems := object.Object["items"].([]any)
		if !isList || !hasItems {
			all = append(all, object)
			continue
		}
		inner := make([]*Object, len(items))
		for i, item := range items {
			fields, _ := item.(map[string]any)
			inner[i] = &Object{Object: fields}
			// The items of a list of one kind may leave that kind out.
			if fields != nil && inner[i].GetKind() == "" {
				inner[i].SetKind(itemKind)
				inner[i].SetAPIVersion(object.GetAPIVersion())
			}
			if inner[i].GetKind() == "" {
				return nil, fmt.Errorf("items[%d] of a %s %w", i, object.GetKind(), errNoObject)
			}
		}
		var err error
		all, err = appendItems(all, inner)
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// apiVersionKey matches the key apiVersion at the top of a document in YAML's block style, or first in its flow style.
var apiVersionKey = regexp.MustCompile(`(?m)^(\{\s*)?"?apiVersion"?:`)

// LooksLikeObjects reports whether text, which need not parse, was meant as Kubernetes objects.
func LooksLikeObjects(text []byte) bool {
	return apiVersionKey.Match(normalize(text))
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
