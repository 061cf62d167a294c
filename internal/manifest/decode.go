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

// Decode checks one of Lathe's objects against its CRD's schema, and reads it into its Go type. It runs no CEL rule.
func Decode[T any](object *Object, into *T) error {
	kind := object.GroupVersionKind()
	version, err := versionOf(kind)
	if err != nil {
		return err
	}
	problems := unknownFields("", object.Object, version.Schema.OpenAPIV3Schema)
	problems = append(problems, schemaErrors(object.Object, &version.Schema.OpenAPIV3Schema)...)
	if kind.Version != version.Name {
		problems = append(problems, fmt.Errorf("apiVersion: must end in %s", version.Name))
	}
	if object.GetName() == "" {
		problems = append(problems, errors.New("metadata.name: is required"))
	}
	if len(problems) > 0 {
		return errors.Join(problems...)
	}
	return convert(object.Object, into)
}

func convert[T any](from map[string]any, into *T) error {
	text, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

// unknownFields returns an error for each field below value that the schema does not have.
func unknownFields(path string, value any, schema spec.Schema) (problems []error) {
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
				problems = append(problems, fmt.Errorf("%s: is not a field; those here are %s", at, strings.Join(names, ", ")))
			}
		}
	}
	return problems
}
