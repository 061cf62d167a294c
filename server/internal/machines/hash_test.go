package machines

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Texts are short and made of the encoding's own marks, so that two specs are often nearly the same.
var specs = rapid.Custom(func(t *rapid.T) *lathev1.MachineSpec {
	text := rapid.StringOfN(rapid.RuneFrom([]rune("1:=,[]{}")), 0, 3, -1)
	return &lathev1.MachineSpec{FailureDomain: text.Draw(t, "domain"), Backend: &lathev1.MachineSpec_Vsphere{Vsphere: &lathev1.VSphereMachine{
		Template: text.Draw(t, "template"), Cpus: rapid.Int32Range(0, 1).Draw(t, "cpus"), NestedVirtualization: rapid.Ptr(rapid.Bool(), true).Draw(t, "nested"),
		Tags: rapid.SliceOfN(text, 0, 2).Draw(t, "tags"), ExtraConfig: rapid.MapOfN(text, text, 0, 3).Draw(t, "keys"),
	}}}
})

func TestSpecsHashAlikeOnlyIfEqual(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		seen := map[string]*lathev1.MachineSpec{}
		for _, spec := range rapid.SliceOfN(specs, 50, 50).Draw(t, "specs") {
			hash := specHash(spec)
			require.True(t, seen[hash] == nil || proto.Equal(seen[hash], spec), "%v and %v", seen[hash], spec)
			seen[hash] = spec

			text, err := protojson.Marshal(spec)
			require.NoError(t, err)
			sent := &lathev1.MachineSpec{}
			require.NoError(t, protojson.Unmarshal(text, sent))
			require.Equal(t, hash, specHash(sent))
		}
	})
}

func FuzzParseHandle(f *testing.F) {
	f.Add(handle{Backend: "oci", PlatformID: backend.PlatformID{Identity: "i"}, Name: "a", LookupHint: "{}"}.String())
	f.Add("e30")
	f.Fuzz(func(t *testing.T, text string) {
		h, err := parseHandle(text, "a")
		if err != nil {
			require.True(t, fault.Is(err, fault.InvalidHandle), err)
		} else if h.given() {
			again, err := parseHandle(h.String(), "a")
			require.NoError(t, err)
			require.Equal(t, h, again)
		}
	})
}
