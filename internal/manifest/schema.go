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
	if version := versions.byPath[path]; version != nil {
		return version, nil
	}
	crds, err := ReadFile(deploy.Files, path)
	if err != nil {
		//nolint:staticcheck // The message starts with a name.
		return nil, fmt.Errorf("Lathe has no kind %s in %s", kind.Kind, kind.GroupVersion())
	}
	var crd struct {
		Spec struct{ Versions []*crdVersion }
	}
	if err := convert(crds[0].Object, &crd); err != nil {
		return nil, err
	}
	versions.byPath[path] = crd.Spec.Versions[0]
	return crd.Spec.Versions[0], nil
}

// maxInvalidValues is the number of invalid values after which the rest of an object is not checked. The validator
// compares each error with all before it, so thousands of them would take minutes.
const maxInvalidValues = 200

// schemaErrors returns the ways in which an object does not fit a schema.
func schemaErrors(object map[string]any, against *spec.Schema) []error {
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
	errs := newValidator(against, nil, "").Validate(object).Errors
	if invalid > maxInvalidValues {
		errs = append(errs, fmt.Errorf("the check stopped after %d invalid values", maxInvalidValues))
	}
	return errs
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
