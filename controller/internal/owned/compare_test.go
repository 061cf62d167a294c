package owned

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

func TestDriftIsADifferenceFromWhatWasLastApplied(t *testing.T) {
	object := func(digest, spec string) *Object {
		read := &Object{}
		require.NoError(t, yaml.Unmarshal([]byte("spec: "+spec), &read.Object))
		read.SetAnnotations(map[string]string{appliedAnnotation: digest})
		return read
	}
	wanted := object("same", "{a: 1, b: {c: [{d: 1}]}, paused: false}")

	assert.Empty(t, drift(object("same", "{a: 1, b: {c: [{d: 1, added: 1}]}, added: 1}"), wanted))
	assert.Equal(t, []string{"spec.a", "spec.b.c"}, drift(object("same", "{a: 2, b: {c: []}}"), wanted))
	assert.Empty(t, drift(object("earlier", "{a: 2}"), wanted), "the owner's own edit, or a new release")
	assert.Empty(t, drift(nil, wanted))
}
