package vsphere

import (
	"encoding/pem"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/soap"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func TestAClusterReportsHowToReachVCenter(t *testing.T) {
	l, _ := newLabWithDC1(t)
	address, err := url.Parse(l.sim.URL)
	require.NoError(t, err)
	settingsWith := func(edit func(*lathev1.VSphereSite)) map[string]string {
		return l.another(withDC1, edit).EnsureUntilReady(clusterSpec("")).GetSiteSettings()
	}
	only := func(key, value string) map[string]string {
		return map[string]string{"server": address.Hostname(), "port": address.Port(), "datacenters": "/DC0", key: value}
	}

	assert.Equal(t, "/DC0\n/DC1", l.EnsureUntilReady(nearAndFar).GetSiteSettings()["datacenters"])

	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("secret")}))
	assert.Equal(t, only("ca", l.sim.CA()), settingsWith(func(site *lathev1.VSphereSite) {
		site.Ca = "a comment\n" + key + site.GetCa()
	}))

	// The drivers compare the thumbprint as text with the one that govmomi prints.
	thumbprint := soap.ThumbprintSHA256(l.sim.Certificate)
	assert.Equal(t, only("thumbprint", thumbprint), settingsWith(func(site *lathev1.VSphereSite) {
		site.Ca = ""
		site.Thumbprint = strings.ToLower(strings.ReplaceAll(thumbprint, ":", ""))
	}))

	assert.Equal(t, only("insecure", "true"), settingsWith(func(site *lathev1.VSphereSite) {
		site.Ca = ""
		site.Insecure = true
	}))
}
