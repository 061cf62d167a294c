package config

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/server/internal/backend/vsphere"
)

func loadText(text []byte) (*Config, error) {
	return load("lathe.yaml", Drivers{"vsphere": vsphere.Driver}, func(string) ([]byte, error) { return text, nil })
}

func TestAConfigMeansTheSameInYAMLAndJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			name     = rapid.StringMatching(`[a-z]([a-z0-9-]{0,8}[a-z0-9])?`).Draw(t, "name")
			password = rapid.OneOf(rapid.StringMatching(`[ -~é☃]{1,12}`), rapid.SampledFrom([]string{"no", "null", "0123", "1e3", "~", "a\nb"})).Draw(t, "password")
			creates  = rapid.IntRange(1, 100).Draw(t, "creates")
			tenants  = rapid.SliceOfN(rapid.StringMatching(`[a-z]{1,3}\*?`), 1, 3).Draw(t, "tenants")
		)
		file := func(password string) map[string]any {
			return map[string]any{"sites": map[string]any{name: map[string]any{
				"vsphere": map[string]string{"url": "127.0.0.1", "username": "u", "password": password},
				"tenants": tenants, "limits": map[string]int{"concurrentCreates": creates},
			}}}
		}
		read := func(encode func(any) ([]byte, error), password string) Site {
			text, err := encode(file(password))
			require.NoError(t, err)
			config, err := loadText(text)
			require.NoError(t, err, "%s", text)
			return config.Sites[name]
		}
		site := read(yaml.Marshal, password)
		require.Equal(t, creates, site.Limits.ConcurrentCreates)
		require.EqualValues(t, tenants, site.Tenants)
		require.Equal(t, site.Key, read(json.Marshal, password).Key)
		require.NotEqual(t, site.Key, read(yaml.Marshal, password+" ").Key, "each character of a password counts")
	})
}

func TestErrorsSpellKeysAsTheFileDoes(t *testing.T) {
	for site, want := range map[string]string{
		"vsphere: {url: a, username: u}":                                              `sites["lab"].vsphere.password: is required unless passwordFile is set`,
		"vsphere: {url: a, username: u, password: p, fallbackThumbprint: x}":          `sites["lab"].vsphere.fallbackThumbprint: `,
		"vsphere: {url: a, username: u, password: p, fallback_thumbprint: x}":         `sites["lab"].vsphere.fallback_thumbprint: `,
		"vsphere: {url: a, username: u, password: p}, limits: {concurrentCreates: 0}": `sites["lab"].limits.concurrentCreates: `,
	} {
		_, err := loadText([]byte("sites: {lab: {" + site + "}}"))
		require.ErrorContains(t, err, want)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add([]byte("sites: {lab: {vsphere: {url: 'https://u:p@[::1]:443/sdk', username: u, passwordFile: p}, quotas: {'*': 1}}}"))
	f.Add([]byte("sites: {lab: {vsphere: {url: a, username: u, password: p}, limits: {settleTime: 1s, checkNetworks: [10.0.0.0/8]}}}"))
	f.Fuzz(func(t *testing.T, text []byte) {
		config, err := loadText(text)
		if err != nil {
			require.ErrorContains(t, err, "lathe.yaml")
			return
		}
		for _, site := range config.Sites {
			require.NotContains(t, site.Target.Endpoint, "@")
			require.Positive(t, site.Limits.ConcurrentCreates)
		}
	})
}
