package oci

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/jonboulle/clockwork"
	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/common/auth"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

var principalsAsked = map[string]*atomic.Int32{"InstancePrincipal": {}, "WorkloadIdentity": {}}

// realWorkloadIdentity only reads the environment and a file. Its keys would contact OKE, so no test asks for them.
var realWorkloadIdentity = principals["WorkloadIdentity"]

// No test may build a real instance principal, which would contact the metadata address.
func TestMain(m *testing.M) {
	for name := range principals {
		principals[name] = func(string) (common.KeyProvider, error) {
			if principalsAsked[name].Add(1) == 1 {
				return nil, errors.New("not yet")
			}
			return common.NewRawConfigurationProvider(sim.Tenancy, sim.User, sim.Region, sim.Fingerprint, sim.Key(), nil), nil
		}
	}
	m.Run()
}

func withoutKey(site *lathev1.OCISite) {
	site.Tenancy, site.User, site.Fingerprint, site.Key = "", "", "", ""
}

func TestEveryWayToSign(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	block, _ := pem.Decode([]byte(sim.Key()))
	locked, err := x509.EncryptPEMBlock(rand.Reader, block.Type, block.Bytes, []byte("a = b"), x509.PEMCipherAES128) //nolint:staticcheck // OCI's CLI writes these.
	require.NoError(t, err)
	dir := t.TempDir()
	for name, content := range map[string]string{
		"key": sim.Key(), "locked": string(pem.EncodeToMemory(locked)), "token": sim.SessionToken + "\n",
		"config": "\ufeff[locked]\r\nkey_file = " + dir + "/locked\r\npass_phrase=a = b\r\n" +
			"[DEFAULT]\r\n# user=old\r\nuser=" + sim.User + "\r\ntenancy=" + sim.Tenancy + "\r\nfingerprint=" + sim.Fingerprint +
			"\r\nregion=" + sim.Region + "\r\nkey_file=" + dir + "/key\r\n[session]\r\nuser=nobody\r\nsecurity_token_file=" + dir + "/token\r\n",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	for _, profile := range []string{"", "locked", "session"} {
		l.another(withoutKey, func(site *lathev1.OCISite) { site.ConfigFile, site.Profile, site.Region = dir+"/config", profile, "" }).
			AwaitHealth(lathev1.HealthState_HEALTH_STATE_HEALTHY)
	}
	for name, asked := range principalsAsked {
		require.Zero(t, asked.Load())
		worker := l.another(withoutKey, func(site *lathev1.OCISite) { site.Auth = name })
		worker.AwaitHealth(lathev1.HealthState_HEALTH_STATE_HEALTHY)
		_, findings := worker.Validate("")
		assert.Equal(t, name == "InstancePrincipal", slices.Contains(findings, "WARNING identity site.auth"), findings)
		assert.EqualValues(t, 2, asked.Swap(0), "%s is asked again after a failure, and then kept", name)
	}

	_, err = l.another(func(site *lathev1.OCISite) { site.Fingerprint = "00" }).Get("a")
	workertest.Refused(t, err, fault.SiteLoginRefused)
	_, err = l.another(func(site *lathev1.OCISite) { site.Ca = "" }).Get("a")
	workertest.Refused(t, err, fault.SiteUntrusted)
}

func TestValidateProvesTheKeyEachTime(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	l.runA("")
	_, findings := l.Validate("")
	require.NotContains(t, findings, "ERROR login site")
	l.sim.RevokeKey()
	_, findings = l.Validate("")
	assert.Contains(t, findings, "ERROR login site")
}

func TestWorkloadIdentityNeedsOnlyWhatAPodHas(t *testing.T) {
	certificate := filepath.Join(t.TempDir(), "ca.crt")
	require.NoError(t, os.WriteFile(certificate, nil, 0o600))
	t.Setenv(auth.OciKubernetesServiceAccountCertPath, certificate)
	t.Setenv(auth.KubernetesServiceHostEnvVar, "127.0.0.1")
	for _, name := range []string{auth.ResourcePrincipalVersionEnvVar, auth.ResourcePrincipalRegionEnvVar} {
		t.Setenv(name, "") // This restores the variable after the test.
		require.NoError(t, os.Unsetenv(name))
	}
	region := func() string {
		keys, err := realWorkloadIdentity(sim.Region)
		require.NoError(t, err)
		region, err := keys.(common.ConfigurationProvider).Region()
		require.NoError(t, err)
		return region
	}

	assert.Equal(t, sim.Region, region())
	t.Setenv(auth.ResourcePrincipalRegionEnvVar, "eu-frankfurt-1")
	assert.Equal(t, "eu-frankfurt-1", region(), "the pod's own setting stays")
}

// renewingKeys is a principal whose token is renewed just after its key is first read.
type renewingKeys struct {
	before, after fixedKey
	isRenewed     bool
}

func (k *renewingKeys) KeyID() (string, error) {
	if k.isRenewed {
		return k.after.id, nil
	}
	return k.before.id, nil
}

func (k *renewingKeys) PrivateRSAKey() (*rsa.PrivateKey, error) {
	if k.isRenewed {
		return k.after.key, nil
	}
	k.isRenewed = true
	return k.before.key, nil
}

func TestARequestIsSignedRightlyWhileTheTokenIsRenewed(t *testing.T) {
	t.Parallel()
	l := startCloud(t, sim.Options{})
	oldKey, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	newKey, err := common.PrivateKeyFromBytes([]byte(sim.Key()), nil)
	require.NoError(t, err)
	keys := &renewingKeys{before: fixedKey{"ST$old", oldKey}, after: fixedKey{"ST$" + sim.SessionToken, newKey}}
	roots := x509.NewCertPool()
	roots.AddCert(l.sim.Certificate)
	c := open(
		settings{keys: func() (common.KeyProvider, error) { return keys, nil }, roots: roots, endpoints: map[string]string{"core": l.sim.URL}},
		backend.Env{Clock: clockwork.NewRealClock(), Interceptor: blockedInterceptor{}},
	)
	defer c.Close(t.Context())

	_, err = c.Find(t.Context(), backend.Key{Scope: l.sim.Compartment, Name: "a"}, "")
	require.NoError(t, err)
}

func TestSitesThatAreRefused(t *testing.T) {
	l := startCloud(t, sim.Options{})
	inline := backend.Source{Inline: true, ReadFile: func(string) ([]byte, error) { return nil, errors.New("no files") }}
	for field, edit := range map[string]func(*lathev1.OCISite){
		"auth":          func(site *lathev1.OCISite) { withoutKey(site); site.Auth = "InstancePrincipal" },
		"config_file":   func(site *lathev1.OCISite) { withoutKey(site); site.ConfigFile = "~/.oci/config" },
		"key_file":      func(site *lathev1.OCISite) { site.Key, site.KeyFile = "", "key" },
		"key":           func(site *lathev1.OCISite) { site.Key = "hunter2" },
		"user":          func(site *lathev1.OCISite) { site.User = "" },
		"region":        func(site *lathev1.OCISite) { site.Region = "" },
		"endpoints.all": func(site *lathev1.OCISite) { site.Endpoints.All += "/path" },
		"endpoints.core": func(site *lathev1.OCISite) {
			site.Endpoints.Core = "https://u:hunter2@example.com"
		},
	} {
		site := l.site()
		edit(site)
		_, err := configure(site, inline)
		require.Error(t, err, field)
		assert.Equal(t, field, fault.From(err).Fields[0].Path)
		assert.NotContains(t, err.Error(), "hunter2")
	}

	withPrincipal := backend.Source{ReadFile: func(string) ([]byte, error) { return []byte("[DEFAULT]\nauthentication_type=instance_principal"), nil }}
	_, err := configure(&lathev1.OCISite{ConfigFile: "config"}, withPrincipal)
	require.ErrorContains(t, err, "set auth to InstancePrincipal")
}

func TestARegionsOwnHosts(t *testing.T) {
	site := startCloud(t, sim.Options{}).site()
	site.Endpoints = nil
	target, err := configure(site, backend.Source{})
	require.NoError(t, err)
	assert.Equal(t, []string{
		"iaas.us-phoenix-1.oraclecloud.com:443", "identity.us-phoenix-1.oci.oraclecloud.com:443",
		"iaas.us-phoenix-1.oraclecloud.com:443", "network-load-balancer-api.us-phoenix-1.oci.oraclecloud.com:443",
	}, target.Hosts)
}
