package undecodable

import (
	"encoding/json"
	"io/fs"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/deploy"
)

// probes are values on which Go and OpenAPI may disagree: times, durations, quantities, bytes and the ranges of integers.
var probes = []any{
	"", "a", "not base64", "1d", "1h", "99999999999h", "1Gi", "1e3", "1e1.5", "1e99999999999999999999",
	"2026-01-01", "2026-01-01T00:00:00Z", "2026-01-01T00:00:00.5+02:00", "2026-01-01T00:00:00,5-24:60", "2026-01-01t00:00:00Z", "2026-01-01T00:00:00z",
	"2026-01-01T00:00:00x5Z", "2026-01-01T00:00:00+25:00", "2026-01-01T00:00:00+00:61", "2026-01-01T00:00:00Ztail", "2026-02-30T00:00:00Z",
	int64(-1), int64(1), int64(256), int64(65536), int64(math.MaxInt32), int64(math.MaxInt32 + 1), int64(math.MinInt32), int64(math.MinInt32 - 1),
	int64(math.MaxInt64), 1.5, 1e19, 1e300, true,
	[]any{},
	map[string]any{},
}

func newScheme(t *testing.T) *runtime.Scheme {
	scheme := runtime.NewScheme()
	require.NoError(t, infrav1.AddToScheme(scheme))
	require.NoError(t, clusterv1.AddToScheme(scheme))
	return scheme
}

// node is one place in a CRD's schema. wrap returns an object that has nothing but a value in that place.
type node struct {
	path   string
	schema spec.Schema
	wrap   func(value any) any
}

// flatten returns the node and all that are below it.
func (n node) flatten() []node {
	all := []node{n}
	addKey := func(key string, schema spec.Schema) {
		child := node{path: n.path + "." + key, schema: schema, wrap: func(value any) any { return n.wrap(map[string]any{key: value}) }}
		all = append(all, child.flatten()...)
	}
	for key, schema := range n.schema.Properties {
		addKey(key, schema)
	}
	if values := n.schema.AdditionalProperties; values != nil {
		addKey("key", *values.Schema)
	}
	if items := n.schema.Items; items != nil {
		child := node{path: n.path + "[]", schema: *items.Schema, wrap: func(value any) any { return n.wrap([]any{value}) }}
		all = append(all, child.flatten()...)
	}
	return all
}

// admits checks a value as Kubernetes 1.34 does, which ignores the format of an integer.
func admits(schema spec.Schema, value any) bool {
	if schema.Type.Contains("integer") {
		schema.Format = ""
	}
	return validate.NewSchemaValidator(&schema, nil, "", strfmt.Default).Validate(value).IsValid()
}

// eachCRD calls a function with every node of a CRD, and with a check of whether a value there decodes.
func eachCRD(t *testing.T, visit func(nodes []node, fits func(node, any) bool)) {
	scheme := newScheme(t)
	files, err := fs.Glob(deploy.Files, "crds/infrastructure.*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		var crd struct {
			Spec struct {
				Names    struct{ Kind string }
				Versions []struct {
					Schema struct{ OpenAPIV3Schema spec.Schema }
				}
			}
		}
		text, err := fs.ReadFile(deploy.Files, file)
		require.NoError(t, err)
		require.NoError(t, yaml.Unmarshal(text, &crd))
		kind := infrav1.GroupVersion.WithKind(crd.Spec.Names.Kind)
		root := node{path: kind.Kind, schema: crd.Spec.Versions[0].Schema.OpenAPIV3Schema, wrap: func(value any) any { return value }}
		visit(root.flatten(), func(at node, value any) bool {
			text, err := json.Marshal(at.wrap(value))
			require.NoError(t, err)
			return decodes(scheme, kind, text)
		})
	}
}

func TestWhateverACRDAdmitsCanBeDecoded(t *testing.T) {
	eachCRD(t, func(nodes []node, fits func(node, any) bool) {
		// A Go type may know keys of an object whose schema is open. Those of the rest of the CRD are tried there.
		keys := map[string]bool{}
		for _, at := range nodes {
			for key := range at.schema.Properties {
				keys[key] = true
				keys[strings.ToUpper(key)] = true
			}
		}
		for _, at := range nodes {
			values := append([]any{}, probes...)
			if isOpen, _ := at.schema.Extensions.GetBool("x-kubernetes-preserve-unknown-fields"); isOpen {
				for key := range keys {
					values = append(values, map[string]any{key: int64(1)}, map[string]any{key: "a"})
				}
			}
			for _, value := range values {
				if admits(at.schema, value) {
					assert.True(t, fits(at, value), "%s admits %#v", at.path, value)
				}
			}
		}
	})
}

func TestNoCRDRefusesATimeThatCanBeDecoded(t *testing.T) {
	var times int
	eachCRD(t, func(nodes []node, fits func(node, any) bool) {
		for _, at := range nodes {
			if at.schema.Format != "date-time" {
				continue
			}
			times++
			for _, value := range probes {
				assert.Equal(t, fits(at, value), admits(at.schema, value), "%s: %#v", at.path, value)
			}
		}
	})
	assert.NotZero(t, times)
}
