package plan

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

const (
	mirrorsField = "spec.registryMirrors"
	// hostsDirectory has a folder for each registry. containerd reads anyRegistry for a registry that has none.
	hostsDirectory = "/etc/containerd/certs.d"
	anyRegistry    = "_default"
	loginDirectory = "/etc/lathe/logins"
	loginKey       = "basic"
	// maxLoginPart limits a user name and a password. A cloud registry's password can be a whole key file.
	maxLoginPart = 8192
)

// hostsStep makes containerd read hostsDirectory. It edits containerd's own dump of its config, which has the setting in
// every version, whatever the image's file has. An imported file would not do: in containerd 1 it replaces all of a
// plugin's settings.
const hostsStep = `containerd config dump >/etc/containerd/config.toml.new
sed -Ei '/\.registry]$/,/config_path/s|config_path = .*|config_path = "` + hostsDirectory + `"|' /etc/containerd/config.toml.new
mv /etc/containerd/config.toml.new /etc/containerd/config.toml
if ! containerd config dump | grep -q 'config_path = .` + hostsDirectory + `'; then
  echo 'registryMirrors cannot work: a file that containerd imports overrides registry.config_path' >&2
  exit 1
fi
`

// loginStep puts each login in the place of its file's name. The hosts.toml files are in the plan's objects for anyone
// to read, while only the bootstrap data has the logins.
const loginStep = `for login in ` + loginDirectory + `/*; do
  sed -i "s|Basic $login\"|Basic $(cat "$login")\"|" ` + hostsDirectory + `/*/hosts.toml
done
`

// repositoryPath matches the path of a mirror's URL, with the characters that an image's name can have.
var repositoryPath = regexp.MustCompile(`^[-._/A-Za-z0-9]*$`)

// mirror is a RegistryMirror that has been checked.
type mirror struct {
	url        *url.URL
	registries []string
	// caFile and loginFile are empty if the mirror has none.
	caFile, loginFile string
}

func (r renderer) addMirrors(settings *guestSettings) {
	var mirrors []mirror
	for i, wanted := range r.spec.RegistryMirrors {
		field := fmt.Sprintf("%s[%d]", mirrorsField, i)
		checked := r.checkMirror(field, wanted, mirrors)
		if checked == nil {
			continue
		}
		if certificates := r.readCertificates(field+".ca", wanted.CA); len(certificates) > 0 {
			checked.caFile = fmt.Sprintf("/etc/lathe/mirror-%d.crt", i)
			settings.files = append(settings.files, r.file(field+".ca", checked.caFile, strings.Join(certificates, "")))
		}
		if wanted.SecretName != "" {
			checked.loginFile = r.addLogin(field+".secretName", wanted.SecretName, settings)
		}
		mirrors = append(mirrors, *checked)
	}
	if len(mirrors) == 0 {
		return
	}

	hosts := hostsFiles(mirrors)
	for _, registry := range slices.Sorted(maps.Keys(hosts)) {
		file := r.file(mirrorsField, hostsDirectory+"/"+registry+"/hosts.toml", hosts[registry])
		file.Permissions = "0600"
		settings.files = append(settings.files, file)
	}
	settings.steps = append(settings.steps, hostsStep)
	if slices.ContainsFunc(mirrors, func(m mirror) bool { return m.loginFile != "" }) {
		settings.steps = append(settings.steps, loginStep)
	}
}

// checkMirror returns nil for a mirror whose URL cannot be used.
func (r renderer) checkMirror(field string, wanted infrav1.RegistryMirror, earlier []mirror) *mirror {
	address, err := parseServerURL(wanted.URL, "https", "http")
	if err != nil {
		r.addFinding(field+".url", "%v", err)
		return nil
	}
	if !repositoryPath.MatchString(address.Path) {
		r.addFinding(field+".url", "can have only letters, digits and -._/ in its path")
		return nil
	}
	// People write the path as an image's name has it, or with the /v2 of the registry's API.
	address.Path = strings.Trim(strings.TrimPrefix(address.Path+"/", "/v2/"), "/")
	if slices.ContainsFunc(earlier, func(other mirror) bool { return other.url.String() == address.String() }) {
		r.addFinding(field+".url", "is an earlier mirror's too; give that one all of the registries")
	}
	if address.Scheme == "http" && (wanted.CA != "" || wanted.SecretName != "") {
		r.addFinding(field+".url", "must start with https:// for a ca or a secretName")
	}
	for i, registry := range wanted.Registries {
		if !isHostAndPort(registry) {
			r.addFinding(fmt.Sprintf("%s.registries[%d]", field, i), "%q is not a registry's host, such as docker.io", registry)
			return nil
		}
	}
	return &mirror{url: address, registries: wanted.Registries}
}

// hostsFiles returns the content of containerd's hosts.toml for each registry.
func hostsFiles(mirrors []mirror) map[string]string {
	var registries []string
	for _, m := range mirrors {
		registries = append(registries, m.registries...)
		if len(m.registries) == 0 {
			registries = append(registries, anyRegistry)
		}
	}
	files := map[string]string{}
	for _, registry := range registries {
		var text strings.Builder
		for _, m := range mirrors {
			if len(m.registries) == 0 || slices.Contains(m.registries, registry) {
				text.WriteString(m.hostEntry(m.url.Path))
			}
		}
		files[registry] = text.String()
	}
	// An image that is named by the mirror's own host needs the CA and the login too.
	for _, m := range mirrors {
		if files[m.url.Host] == "" {
			files[m.url.Host] = m.hostEntry("")
		}
	}
	return files
}

// hostEntry returns the mirror's part of a hosts.toml, with prefix before each image's name.
func (m mirror) hostEntry(prefix string) string {
	api := strings.TrimSuffix(fmt.Sprintf("%s://%s/v2/%s", m.url.Scheme, m.url.Host, prefix), "/")
	entry := fmt.Sprintf("[host.%q]\ncapabilities = [\"pull\", \"resolve\"]\noverride_path = true\n", api)
	if m.caFile != "" {
		entry += fmt.Sprintf("ca = %q\n", m.caFile)
	}
	if m.loginFile != "" {
		entry += fmt.Sprintf("[host.%q.header]\nauthorization = \"Basic %s\"\n", api, m.loginFile)
	}
	return entry
}

// addLogin adds the file with a mirror's login, and returns its path. Cluster API fills the file from a Secret that the
// plan derives from the user's. That has the login in base64, which no password can turn into YAML, Jinja or TOML.
func (r renderer) addLogin(field, secretName string, settings *guestSettings) string {
	id := manifest.Digest(secretName)[:8]
	derivedName := r.plan.Name + "-mirror-" + id
	path := loginDirectory + "/" + id
	if slices.ContainsFunc(settings.files, func(file guestFile) bool { return file.Path == path }) {
		return path
	}
	source := bootstrapv1.FileSource{Secret: bootstrapv1.SecretFileSource{Name: derivedName, Key: loginKey}}
	settings.files = append(settings.files, guestFile{
		field: field,
		File:  bootstrapv1.File{Path: path, Permissions: "0600", ContentFrom: source},
	})

	data, isRead := r.secrets[secretName]
	if r.isSitesSecret(secretName) {
		r.addFinding(field, "is a site's, which can make machines; give the mirror a Secret of its own")
	} else if isRead {
		settings.logins = append(settings.logins, r.loginSecret(field, derivedName, data))
	}
	return path
}

func (r renderer) loginSecret(field, name string, data map[string][]byte) *unstructured.Unstructured {
	var parts []string
	for _, key := range []string{corev1.BasicAuthUsernameKey, corev1.BasicAuthPasswordKey} {
		// A Secret that was made from a file has the file's last line end.
		value := strings.TrimRight(string(data[key]), "\r\n")
		if value == "" || len(value) > maxLoginPart {
			r.addFinding(field, "names a Secret that needs the key %s, with 1 to %d bytes", key, maxLoginPart)
		}
		parts = append(parts, value)
	}
	login := base64.StdEncoding.EncodeToString([]byte(strings.Join(parts, ":")))
	return r.object(Secret, name, &corev1.Secret{Data: map[string][]byte{loginKey: []byte(login)}})
}
