package oci

import (
	"cmp"
	"crypto/rsa"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/common/auth"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// keySource returns the key that signs requests. For an instance principal or a workload identity, that needs network
// calls and can take minutes.
type keySource func() (common.KeyProvider, error)

// principals are the ways to authenticate as the worker itself. Tests replace them, since InstancePrincipal contacts
// the instance metadata service.
var principals = map[string]func(region string) (common.KeyProvider, error){
	"InstancePrincipal": func(region string) (common.KeyProvider, error) {
		return auth.InstancePrincipalConfigurationProviderForRegion(common.StringToRegion(region))
	},
	"WorkloadIdentity": workloadIdentity,
}

// workloadIdentity returns the keys of the pod's service account on OKE. The SDK takes two settings only from the
// environment, and fails without them. Signing does not use the region, so sites in several regions can share the first.
func workloadIdentity(region string) (common.KeyProvider, error) {
	defaults := map[string]string{
		auth.ResourcePrincipalVersionEnvVar: auth.ResourcePrincipalVersion2_2,
		auth.ResourcePrincipalRegionEnvVar:  region,
	}
	for name, setting := range defaults {
		if os.Getenv(name) != "" {
			continue
		}
		if err := os.Setenv(name, setting); err != nil {
			return nil, fmt.Errorf("setting %s: %w", name, err)
		}
	}
	return auth.OkeWorkloadIdentityConfigurationProvider()
}

// signWith signs a request with a key and an ID that belong together. A principal renews both from time to time, and the
// SDK's signer asks for one after the other, so OCI would refuse a request that is signed just then.
func signWith(keys common.KeyProvider, request *http.Request) error {
	const attempts = 3
	for range attempts {
		id, err := keys.KeyID()
		if err != nil {
			return err
		}
		key, err := keys.PrivateRSAKey()
		if err != nil {
			return err
		}
		idAfterwards, err := keys.KeyID()
		if err != nil {
			return err
		}
		if id == idAfterwards {
			return common.DefaultRequestSigner(fixedKey{id, key}).Sign(request)
		}
	}
	return errors.New("the worker's security token changes each time that it is read")
}

// fixedKey is a KeyProvider whose key is parsed once. The SDK's own providers parse it for each request, and read files
// directly instead of through backend.Source.
type fixedKey struct {
	id  string
	key *rsa.PrivateKey
}

func (k fixedKey) KeyID() (string, error)                  { return k.id, nil }
func (k fixedKey) PrivateRSAKey() (*rsa.PrivateKey, error) { return k.key, nil }

var regionPattern = regexp.MustCompile(`^[-a-z0-9]+$`)

func readCredentials(wanted *lathev1.OCISite, source backend.Source, bad *fault.Fields) (keys keySource, region string) {
	hasKeyFields := wanted.GetTenancy()+wanted.GetUser()+wanted.GetFingerprint()+wanted.GetKey()+wanted.GetKeyFile() != ""
	principal := principals[wanted.GetAuth()]
	region = wanted.GetRegion()
	var key fixedKey
	switch {
	case source.Inline && cmp.Or(wanted.GetAuth(), "APIKey") != "APIKey":
		bad.Add("auth", "an inline site can use only an API key")
	case wanted.GetProfile() != "" && wanted.GetConfigFile() == "":
		bad.Add("profile", "needs config_file")
	case principal != nil:
		if hasKeyFields || wanted.GetConfigFile()+wanted.GetPassphrase() != "" {
			bad.Add("auth", "%s takes no key and no config file", wanted.GetAuth())
		}
		keys = func() (common.KeyProvider, error) { return principal(region) }
	case wanted.GetConfigFile() != "" && hasKeyFields:
		bad.Add("config_file", "cannot be set together with the key's fields")
	case wanted.GetConfigFile() != "":
		var fromFile string
		key, fromFile = keyFromProfile(wanted, source, bad)
		region = cmp.Or(region, fromFile)
	case wanted.GetAuth() == "SessionToken":
		bad.Add("config_file", "is required for a session token")
	default:
		key = keyFromFields(wanted, source, bad)
	}
	if len(*bad) == 0 && !regionPattern.MatchString(region) {
		bad.Add("region", "is required, such as us-ashburn-1")
	}
	if keys == nil {
		keys = func() (common.KeyProvider, error) { return key, nil }
	}
	return keys, string(common.StringToRegion(region))
}

func keyFromFields(wanted *lathev1.OCISite, source backend.Source, bad *fault.Fields) fixedKey {
	for _, field := range [][2]string{
		{"tenancy", wanted.GetTenancy()}, {"user", wanted.GetUser()}, {"fingerprint", wanted.GetFingerprint()}, {"key", wanted.GetKey() + wanted.GetKeyFile()},
	} {
		if field[1] == "" {
			bad.Add(field[0], "is required for an API key")
		}
	}
	pem, field := source.TextOrFile("key", wanted.GetKey(), wanted.GetKeyFile(), bad)
	return fixedKey{wanted.GetTenancy() + "/" + wanted.GetUser() + "/" + wanted.GetFingerprint(), parseKey(pem, wanted.GetPassphrase(), field, bad)}
}

func parseKey(pem []byte, passphrase, field string, bad *fault.Fields) *rsa.PrivateKey {
	if pem == nil {
		return nil
	}
	var password []byte
	if passphrase != "" {
		password = []byte(passphrase)
	}
	key, err := common.PrivateKeyFromBytesWithPassword(pem, password)
	if err != nil {
		bad.Add(field, "has no RSA private key in PEM, or the passphrase is wrong")
	}
	return key
}

func keyFromProfile(wanted *lathev1.OCISite, source backend.Source, bad *fault.Fields) (key fixedKey, region string) {
	const field = "config_file"
	text := source.Text(field, wanted.GetConfigFile(), bad)
	name := cmp.Or(wanted.GetProfile(), "DEFAULT")
	profile := readProfile(string(text), name)
	session := wanted.GetAuth() == "SessionToken" || (wanted.GetAuth() == "" && profile["security_token_file"] != "")
	needed := []string{"key_file", "tenancy", "user", "fingerprint"}
	if session {
		needed = []string{"key_file", "security_token_file"}
	}
	switch {
	case text == nil:
		return key, ""
	case profile == nil:
		bad.Add("profile", "the config file has no profile %q", name)
		return key, ""
	case strings.HasPrefix(profile["authentication_type"], "instance_principal"):
		bad.Add(field, "profile %s asks for the worker's own identity; set auth to InstancePrincipal instead", name)
		return key, ""
	}
	for _, entry := range needed {
		if profile[entry] == "" {
			bad.Add(field, "profile %s has no %q", name, entry)
			return key, ""
		}
	}
	key.id = profile["tenancy"] + "/" + profile["user"] + "/" + profile["fingerprint"]
	if session {
		key.id = "ST$" + strings.TrimSpace(string(source.Text(field, profile["security_token_file"], bad)))
	}
	passphrase := cmp.Or(wanted.GetPassphrase(), profile["pass_phrase"], profile["passphrase"])
	key.key = parseKey(source.Text(field, profile["key_file"], bad), passphrase, field, bad)
	return key, profile["region"]
}

// readProfile returns the entries of a profile in an OCI config file, with those that it inherits from DEFAULT. It
// returns nil if there is no such profile.
func readProfile(text, name string) map[string]string {
	profile := map[string]string{}
	section := ""
	found := false
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		key, value, isEntry := strings.Cut(line, "=")
		key = strings.ToLower(strings.TrimSpace(key))
		_, set := profile[key]
		inherited := section == "DEFAULT" && !set
		switch {
		case strings.HasPrefix(line, "[") && strings.HasSuffix(line, "]"):
			section = strings.TrimSpace(line[1 : len(line)-1])
			found = found || section == name
		case isEntry && (section == name || inherited):
			profile[key] = strings.TrimSpace(value)
		}
	}
	if !found {
		return nil
	}
	return profile
}
