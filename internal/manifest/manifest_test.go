package manifest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryObjectOfAFileIsRead(t *testing.T) {
	t.Parallel()
	const (
		plain = "apiVersion: v1\nkind: A\nmetadata: {name: a}\n---\napiVersion: v1\nkind: B\nmetadata: {name: 😀}\n"
		a     = `{"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}, "data": "\u007f\/"}`
		b     = `{"apiVersion": "v1", "kind": "B", "metadata": {"name": "\ud83d\ude00"}}`
	)
	for name, text := range map[string]string{
		"YAML":             plain,
		"CRLF":             strings.ReplaceAll(plain, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(plain, "\n", "\r"),
		"a stream of JSON": "\ufeff" + a + "\n" + b + "\n",
		"a List":           `{"apiVersion": "v1", "kind": "List", "items": [` + a + "," + b + "]}",
		"a list of a kind": "{apiVersion: v1, kind: A, metadata: {name: a}}\n---\n{apiVersion: v1, kind: BList, items: [{metadata: {name: 😀}}]}",
	} {
		objects, err := ReadItems([]byte(text))
		require.NoError(t, err, name)
		var got []string
		for _, object := range objects {
			got = append(got, object.GetKind()+" "+object.GetName())
		}
		assert.Equal(t, []string{"A a", "B 😀"}, got, name)
	}
}

func TestAnErrorSaysWhereInTheFileItIs(t *testing.T) {
	t.Parallel()
	const first = "---\n# a\nkind: A\n--- # b\n\n---\n"
	for text, want := range map[string]string{
		first + "kind: B\nspec:\n\ta: b":            "document 3: yaml: line 9: ",
		first + "kind: B\nkind: C":                  "line 8: ",
		first + "stringData: {password: hunter2}":   "document 3: is no Kubernetes object",
		`{"kind": "A"} {"kind": "B",}`:              "document 2: invalid character",
		`{"kind": "A", "kind": "B"}`:                `document 1: duplicate field "kind"`,
		`{"kind": "List", "items": [{"spec": {}}]}`: "items[0] of a List is no Kubernetes object",
	} {
		_, err := ReadItems([]byte(text))
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
