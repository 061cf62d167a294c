package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// Object is an object of any kind.
type Object = unstructured.Unstructured

// Problem is one way in which an object does not fit its schema.
type Problem struct {
	// Field is empty if the problem is with the whole object.
	Field, Message string
}

func (p Problem) Error() string { return strings.TrimPrefix(p.Field+": "+p.Message, ": ") }

// Problems checks one of Lathe's objects against its CRD's schema. It runs no CEL rule.
func Problems(object *Object) []Problem {
	kind := object.GroupVersionKind()
	version, err := versionOf(kind)
	if err != nil {
		return []Problem{{Field: "kind", Message: err.Error()}}
	}
	problems := unknownFields("", object.Object, version.Schema.OpenAPIV3Schema)
	invalid := schemaProblems(withoutNulls(object.Object), &version.Schema.OpenAPIV3Schema)
	slices.SortStableFunc(invalid, func(a, b Problem) int { return strings.Compare(a.Field, b.Field) })
	problems = append(problems, invalid...)
	if kind.Version != version.Name {
		problems = append(problems, Problem{Field: "apiVersion", Message: "must end in " + version.Name})
	}
	if object.GetName() == "" {
		problems = append(problems, Problem{Field: "metadata.name", Message: "is required"})
	}
	return problems
}

// Decode reads one of Lathe's objects into its Go type, unless it has Problems. The error has a line for each.
func Decode[T any](object *Object, into *T) error {
	var errs []error
	for _, problem := range Problems(object) {
		errs = append(errs, problem)
	}
	if len(errs) > 0 {
		return errors.Join(errs...)
	}
	return convert(object.Object, into)
}

// withoutNulls returns a value without its fields that are null, which the API server drops before it checks an object.
func withoutNulls(value any) any {
	switch value := value.(type) {
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = withoutNulls(item)
		}
		return items
	case map[string]any:
		fields := map[string]any{}
		for key, field := range value {
			if field != nil {
				fields[key] = withoutNulls(field)
			}
		}
		return fields
	}
	return value
}

func convert[T any](from map[string]any, into *T) error {
	text, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

// unknownFields returns a problem for each field below value that the schema does not have.
func unknownFields(path string, value any, schema spec.Schema) (problems []Problem) {
	switch value := value.(type) {
	case []any:
		if schema.Items == nil {
			return nil
		}
		for i := range value {
			problems = append(problems, unknownFields(fmt.Sprintf("%s[%d]", path, i), value[i], *schema.Items.Schema)...)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			at := strings.TrimPrefix(path+"."+key, ".")
			if property, known := schema.Properties[key]; known {
				problems = append(problems, unknownFields(at, value[key], property)...)
			} else if len(schema.Properties) > 0 {
				names := slices.Sorted(maps.Keys(schema.Properties))
				problems = append(problems, Problem{Field: at, Message: "is not a field; those here are " + strings.Join(names, ", ")})
			}
		}
	}
	return problems
}
