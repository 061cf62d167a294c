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
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"

	"github.com/cluster-api-lathe/lathe/deploy"
)

// Object is an object of any kind.
type Object = unstructured.Unstructured

// Decode reads one of Lathe's objects into its type, and refuses what its CRD's schema would. It runs no CEL rule.
func Decode[T any](object *Object, into *T) error {
	kind := object.GroupVersionKind()
	crds, err := ReadFile(deploy.Files, "crds/"+kind.Group+"_"+strings.ToLower(kind.Kind)+"s.yaml")
	if err != nil {
		return fmt.Errorf("Lathe has no kind %s in %s", kind.Kind, object.GetAPIVersion()) //nolint:staticcheck // It starts with a name.
	}
	var crd struct {
		Spec struct {
			Versions []struct {
				Name   string
				Schema struct{ OpenAPIV3Schema spec.Schema }
			}
		}
	}
	if err := convert(crds[0].Object, &crd); err != nil {
		return err
	}
	version := crd.Spec.Versions[0]
	problems := unknown("", object.Object, version.Schema.OpenAPIV3Schema)
	problems = append(problems, validate.NewSchemaValidator(&version.Schema.OpenAPIV3Schema, nil, "", strfmt.Default).Validate(object.Object).Errors...)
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

func unknown(path string, value any, schema spec.Schema) (problems []error) {
	switch value := value.(type) {
	case []any:
		for i := 0; i < len(value) && schema.Items != nil; i++ {
			problems = append(problems, unknown(fmt.Sprintf("%s[%d]", path, i), value[i], *schema.Items.Schema)...)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			at := strings.TrimPrefix(path+"."+key, ".")
			if property, known := schema.Properties[key]; known {
				problems = append(problems, unknown(at, value[key], property)...)
			} else if len(schema.Properties) > 0 {
				problems = append(problems, fmt.Errorf("%s: is not a field; those here are %s", at, strings.Join(slices.Sorted(maps.Keys(schema.Properties)), ", ")))
			}
		}
	}
	return problems
}
