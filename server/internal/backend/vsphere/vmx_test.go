package vsphere

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/config"
)

func TestWhichSitesKeepADeviceKeyFromATenant(t *testing.T) {
	listing := func(entry string) backend.Bounds {
		return backend.Bounds{Configured: true, Allow: map[string]backend.AllowList{"extraConfig": config.Patterns{entry}}}
	}
	isKept := func(bounds backend.Bounds) bool { return isKeptFromTenant(bounds, "serial0.present", "TRUE") }
	assert.False(t, isKept(backend.Bounds{}), "an inline site")
	assert.False(t, isKept(backend.Bounds{Configured: true}), "one tenant, and no lists")
	assert.True(t, isKept(backend.Bounds{Configured: true, Shared: true}))
	assert.True(t, isKept(listing("*")))
	assert.False(t, isKept(listing("serial0.present")))
}
