package manifest

import (
	"fmt"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"

	"github.com/cluster-api-lathe/lathe/deploy"
)

// crdVersion is the one version that each of Lathe's CRDs has.
type crdVersion struct {
	kind   string
	Name   string
	Schema struct{ OpenAPIV3Schema spec.Schema }
}

// versions has the CRDs that have been read, by path. Reading one takes far longer than checking an object against it.
var versions = struct {
	sync.Mutex
	byPath map[string]*crdVersion
}{byPath: map[string]*crdVersion{}}

// versionOf returns the version in a kind's CRD. The caller must not change it.
func versionOf(kind schema.GroupVersionKind) (*crdVersion, error) {
	path := "crds/" + kind.Group + "_" + strings.ToLower(kind.Kind) + "s.yaml"
	versions.Lock()
	defer versions.Unlock()
	//nolint:staticcheck // The message starts with a name.
	unknown := fmt.Errorf("Lathe has no kind %s in %q", kind.Kind, kind.GroupVersion())
	if versions.byPath[path] == nil {
		crds, err := ReadFile(deploy.Files, path)
		if err != nil {
			return nil, unknown
		}
		var crd struct {
			Spec struct {
				Names    struct{ Kind string }
				Versions []*crdVersion
			}
		}
		if err := convert(crds[0].Object, &crd); err != nil {
			return nil, err
		}
		crd.Spec.Versions[0].kind = crd.Spec.Names.Kind
		versions.byPath[path] = crd.Spec.Versions[0]
	}
	// The file's name does not tell the kind's case.
	if versions.byPath[path].kind != kind.Kind {
		return nil, unknown
	}
	return versions.byPath[path], nil
}

// maxInvalidValues is the number of invalid values after which the rest of an object is not checked. The validator
// compares each error with all before it, so thousands of them would take minutes.
const maxInvalidValues = 200

// schemaProblems returns the ways in which an object does not fit a schema.
func schemaProblems(object any, against *spec.Schema) (problems []Problem) {
	invalid := 0
	var limited validate.Option
	newValidator := func(s *spec.Schema, root any, path string) validate.ValueValidator {
		return limitedValidator{
			ValueValidator: validate.NewSchemaValidator(s, root, path, strfmt.Default, limited),
			invalid:        &invalid,
		}
	}
	limited = func(options *validate.SchemaValidatorOptions) {
		options.NewValidatorForField = func(
			_ string, s *spec.Schema, root any, path string, _ strfmt.Registry, _ ...validate.Option,
		) validate.ValueValidator {
			return newValidator(s, root, path)
		}
		options.NewValidatorForIndex = func(
			_ int, s *spec.Schema, root any, path string, _ strfmt.Registry, _ ...validate.Option,
		) validate.ValueValidator {
			return newValidator(s, root, path)
		}
	}
	for _, err := range newValidator(against, nil, "").Validate(object).Errors {
		// The validator words an error as "FIELD in body PROBLEM".
		field, message, found := strings.Cut(err.Error(), " in body ")
		if !found {
			field, message = "", err.Error()
		}
		problems = append(problems, Problem{Field: strings.TrimPrefix(field, "."), Message: message})
	}
	if invalid > maxInvalidValues {
		problems = append(problems, Problem{Message: fmt.Sprintf("the check stopped after %d invalid values", maxInvalidValues)})
	}
	return problems
}

// limitedValidator validates one value, unless too many others of the same object were invalid.
type limitedValidator struct {
	validate.ValueValidator
	invalid *int
}

func (v limitedValidator) Validate(value any) *validate.Result {
	if *v.invalid > maxInvalidValues {
		return &validate.Result{}
	}
	result := v.ValueValidator.Validate(value)
	if result.HasErrors() {
		*v.invalid++
	}
	return result
}
