// Package undecodable keeps one stored object that does not fit its Go type from stopping the controller.
//
// A CRD's schema can admit a value that Go cannot decode, such as a date-time in lower case. client-go then fails the
// whole list or watch, which stops the cache for every tenant. This package replaces such an object, below the client,
// with a placeholder: the same object without the values that cannot be decoded.
//
//   - Lists and watch events have the placeholder, so the object still exists, holds its Secrets, and counts as a
//     member of its cluster.
//   - Get fails, so no reconciler acts on an object that it has read only in part.
//   - A reconciler of this package names the fields in a condition and an event.
package undecodable

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// placeholderAnnotation marks a placeholder, and has the message for the user. The API server refuses a key with a
// space, so nobody can forge the mark, and a placeholder cannot be written back over the real object.
const placeholderAnnotation = "lathe undecodable"

// maxMessage is the API server's limit on an event's text.
const maxMessage = 1024

func isPlaceholder(object metav1.Object) bool {
	return object.GetAnnotations()[placeholderAnnotation] != ""
}

// replaceIfUndecodable returns an object's JSON unchanged if it decodes or is of a kind that the scheme lacks, and
// otherwise the JSON of its placeholder.
func replaceIfUndecodable(scheme *runtime.Scheme, text []byte) ([]byte, error) {
	var header metav1.TypeMeta
	if err := kjson.Unmarshal(text, &header); err != nil {
		return nil, fmt.Errorf("reading an object's kind: %w", err)
	}
	kind := header.GroupVersionKind()
	if !scheme.Recognizes(kind) || decodes(scheme, kind, text) {
		return text, nil
	}

	placeholder := &unstructured.Unstructured{}
	if err := placeholder.UnmarshalJSON(text); err != nil {
		return nil, fmt.Errorf("reading a %s: %w", kind.Kind, err)
	}
	message := describe(removeBadValues(scheme, placeholder))
	if err := unstructured.SetNestedField(placeholder.Object, message, "metadata", "annotations", placeholderAnnotation); err != nil {
		return nil, fmt.Errorf("marking a %s as undecodable: %w", kind.Kind, err)
	}
	// Without a generation, even a correction to the status passes the watches that wait for a new generation.
	placeholder.SetGeneration(0)
	return placeholder.MarshalJSON()
}

// hugeExponent matches a JSON string that could take hours to parse as a quantity.
var hugeExponent = regexp.MustCompile(`"[-+]?[0-9.]+[eE][-+]?0*[1-9][0-9]{6,}"`)

// decodes reports whether client-go would decode the JSON as the kind, and promptly.
func decodes(scheme *runtime.Scheme, kind schema.GroupVersionKind, text []byte) bool {
	typed, err := scheme.New(kind)
	if err != nil {
		return false
	}
	// The substitute fails at once in a quantity, and passes in a string.
	text = hugeExponent.ReplaceAllLiteral(text, []byte(`"not a quantity"`))
	return kjson.Unmarshal(text, typed) == nil
}

// describe is the message that tells a user which fields to correct.
func describe(fields []string) string {
	message := "Lathe leaves this object alone until these invalid values are corrected: " + strings.Join(fields, ", ")
	if len(message) > maxMessage {
		return strings.ToValidUTF8(message[:maxMessage-3], "") + "..."
	}
	return message
}

// removeBadValues deletes the values that the object's Go type cannot decode, and returns their paths.
func removeBadValues(scheme *runtime.Scheme, object *unstructured.Unstructured) []string {
	kind := object.GroupVersionKind()
	_, removed := prune(nil, object.Object, func(value any) bool {
		text, err := json.Marshal(value)
		return err == nil && decodes(scheme, kind, text)
	})
	return removed
}

// prune returns a JSON value without the parts that cannot be decoded, and the paths of those. fits reports whether
// an object decodes that has nothing but a value at this path. The search goes by trial because a decoding error names
// no list index, and no field at all for types with their own decoder, such as a time.
func prune(path *field.Path, value any, fits func(any) bool) (kept any, removed []string) {
	if fits(value) {
		return value, nil
	}
	switch parent := value.(type) {
	case map[string]any:
		if !fits(map[string]any{}) {
			break
		}
		for _, key := range slices.Sorted(maps.Keys(parent)) {
			child, paths := prune(path.Child(key), parent[key], func(child any) bool { return fits(map[string]any{key: child}) })
			parent[key] = child
			if child == nil {
				delete(parent, key)
			}
			removed = append(removed, paths...)
		}
	case []any:
		if !fits([]any{}) {
			break
		}
		for i := range parent {
			child, paths := prune(path.Index(i), parent[i], func(child any) bool { return fits([]any{child}) })
			parent[i] = child
			removed = append(removed, paths...)
		}
	}
	if fits(value) {
		return value, removed
	}
	return nil, []string{path.String()}
}
