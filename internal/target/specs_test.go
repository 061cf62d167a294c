package target

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// A spec without the field must be sent as it always was, or its hash would change.
func TestKeepBootstrapDataIsSentOnlyWhenSet(t *testing.T) {
	for _, text := range []string{`{"vsphere": {}}`, `{"vsphere": {}, "keepBootstrapData": true}`} {
		var object infrav1.LatheMachineSpec
		require.NoError(t, json.Unmarshal([]byte(text), &object))
		spec, err := MachineSpec(object)
		require.NoError(t, err)
		assert.JSONEq(t, text, protojson.Format(spec))
	}
}
