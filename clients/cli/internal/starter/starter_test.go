package starter

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/internal/safetext"
)

// shape returns a YAML file's value with a placeholder for one string.
func shape(t *testing.T, file, text string) any {
	var tree any
	require.NoError(t, yaml.UnmarshalStrict([]byte(file), &tree), file)
	var replace func(any) any
	replace = func(node any) any {
		switch node := node.(type) {
		case string:
			if node == text {
				return "TEXT"
			}
		case []any:
			for i := range node {
				node[i] = replace(node[i])
			}
		case map[string]any:
			for key := range node {
				node[key] = replace(node[key])
			}
		}
		return node
	}
	return replace(tree)
}

func TestASitesTextStaysText(t *testing.T) {
	write := func(backend, text string) string {
		choice := Choice{Value: text, Listed: []Item{{Name: text, DisplayName: "the " + text}}}
		file, err := (&Plan{
			Name: "a", Version: "v1.34.3", Backend: backend, Site: text, Scope: text, Namespace: text, Endpoint: text,
			Image: choice, Size: choice, Network: choice, Storage: choice, ComputeCluster: choice,
			ImageType: "DataSource", ImageNamespace: text, ZoneLabel: text, FailureDomains: []string{text, text},
		}).YAML()
		require.NoError(t, err)
		return file
	}
	uncommented := func(file string) string {
		return regexp.MustCompile(`(?m)^( *)#([a-z])`).ReplaceAllString(file, "$1$2")
	}

	for _, backend := range []string{"vsphere", "oci", "kubevirt"} {
		plain := write(backend, "plain")
		for _, text := range []string{
			"a\nforged: true", "a\rb\u0085c\u2028d\x1b[2J\u202e\x7f\ufeff\uffff", `"}], 'x': #&*!|\`, "on", "Null", "1.5", "0x10", "~", " é😀 ", "{{.Site}}",
		} {
			file := write(backend, text)
			assert.False(t, safetext.NeedsEscaping(file), "%q", file)
			assert.Equal(t, strings.Count(plain, "\n"), strings.Count(file, "\n"))
			assert.Equal(t, shape(t, plain, "plain"), shape(t, file, text))
			assert.Equal(t, shape(t, uncommented(plain), "plain"), shape(t, uncommented(file), text))
		}
	}
}
