package machines

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// Hashes are on users' machines, and handles in their objects. A change that needs these tests edited breaks them.

func TestSpecHashNeverChanges(t *testing.T) {
	spec := &lathev1.MachineSpec{
		Role:            "Worker",
		StaticAddresses: []*lathev1.StaticAddress{{Address: "192.0.2.1/24"}, {Interface: 1}},
		Backend: &lathev1.MachineSpec_Vsphere{Vsphere: &lathev1.VSphereMachine{
			Template: "t", Cpus: 4, NestedVirtualization: new(false), ExtraConfig: map[string]string{"b": "2", "a": ""},
		}},
	}
	sum := sha256.Sum256([]byte("{1=6:Worker,3=[{2=12:192.0.2.1/24},{1=1}],10={1=1:t,8=4,14=false,21=[1:a=0:,1:b=1:2]}}"))
	assert.Equal(t, hex.EncodeToString(sum[:16]), specHash(spec))
}

func TestHandleOfFormatOne(t *testing.T) {
	stored := base64.RawURLEncoding.EncodeToString([]byte(`{"v":1,"b":"vsphere","p":"uuid/datacenter-1","s":"ns","n":"a","c":5,"t":"trail"}`))
	h, err := parseHandle(stored, "a")
	require.NoError(t, err)
	assert.Equal(t, handle{Version: 1, Backend: "vsphere", PlatformID: backend.PlatformID{Identity: "uuid/datacenter-1"}, Scope: "ns", Name: "a", Created: 5, LookupHint: "trail"}, h)
	assert.Equal(t, stored, h.String())
}
