package plan

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
)

const (
	// prepareScript runs on each machine before any of the user's commands. Like every file here, its text must stay the
	// same in later releases, because a change rolls the machines.
	prepareScript = "/etc/lathe/prepare.sh"

	// maxFileSize is Cluster API's limit on a file's content.
	maxFileSize = 10240
	// maxJSONSize is the most JSON that is sure to stay within maxFileSize as base64.
	maxJSONSize = 7000
)

// guestSettings is what the plan's own fields put on every machine. It is worked out once, so that a mistake in one of
// those fields is reported once.
type guestSettings struct {
	files []guestFile
	// steps are the parts of prepareScript.
	steps   []string
	kubelet map[string]any
	// logins are the Secrets from which Cluster API fills some of the files.
	logins []*unstructured.Unstructured
}

// guestFile is a file for a machine, with the field of the plan that asks for it.
type guestFile struct {
	bootstrapv1.File
	field string
}

func (r renderer) guestSettings() guestSettings {
	settings := guestSettings{kubelet: r.readKubelet("spec.kubelet", r.spec.Kubelet)}
	r.checkSSHKeys()
	r.checkNTPServers()
	r.addTrustedCAs(&settings)
	r.addProxy(&settings)
	r.addMirrors(&settings)
	if len(settings.steps) > 0 {
		script := "set -eu\n" + strings.Join(settings.steps, "") + "systemctl daemon-reload\nsystemctl restart containerd\n"
		settings.files = append(settings.files, r.file(settings.files[0].field, prepareScript, script))
	}
	return settings
}

// addGuestSettings adds the plan's settings to the kubeadm config of the group at path.
func (r renderer) addGuestSettings(path string, kubelet *runtime.RawExtension, config *bootstrapv1.KubeadmConfigSpec) {
	r.addFiles(path, config, r.settings.files...)
	r.addNTPServers(path, config)
	r.addKubelet(path, kubelet, config)
	r.useProxyInCommands(config)
	if len(r.settings.steps) > 0 {
		// cloud-init goes on after a command has failed, and the machine would then join without its settings.
		config.PreKubeadmCommands = slices.Insert(config.PreKubeadmCommands, 0, "sh "+prepareScript+" || exit 1")
	}

	// The systems that take Ignition keep their trust store and containerd's config in other places.
	if config.Format == bootstrapv1.Ignition && r.spec.TrustedCAs != "" {
		r.addConflict("spec.trustedCAs", path+".kubeadm.format", "it needs cloud-config")
	}
	if config.Format == bootstrapv1.Ignition && len(r.spec.RegistryMirrors) > 0 {
		r.addConflict("spec.registryMirrors", path+".kubeadm.format", "it needs cloud-config")
	}
}

// Cluster API puts a file's content into a Jinja template of YAML as it is. These would not come out the same.
var (
	jinjaMarkup = regexp.MustCompile(`\{[{%#]`)
	notASCII    = regexp.MustCompile(`[^ -~\n]`)
)

// file returns a file whose content reaches the machine byte for byte. It stays readable where that is safe.
func (r renderer) file(field, path, content string) guestFile {
	file := bootstrapv1.File{Path: path, Content: content}
	if jinjaMarkup.MatchString(content) || notASCII.MatchString(content) {
		file.Encoding = bootstrapv1.Base64
		file.Content = base64.StdEncoding.EncodeToString([]byte(content))
	}
	if len(file.Content) > maxFileSize {
		r.addFinding(field, "makes %s %d bytes long, and Cluster API takes at most %d", path, len(file.Content), maxFileSize)
	}
	return guestFile{File: file, field: field}
}

func (r renderer) addFiles(path string, config *bootstrapv1.KubeadmConfigSpec, files ...guestFile) {
	for _, file := range files {
		i := slices.IndexFunc(config.Files, func(given bootstrapv1.File) bool { return given.Path == file.Path })
		if i >= 0 {
			r.addConflict(file.field, fmt.Sprintf("%s.kubeadm.files[%d]", path, i), "both write "+file.Path)
		}
		config.Files = append(config.Files, file.File)
	}
}

// addConflict reports a field that cannot go with a part of a kubeadm block.
func (r renderer) addConflict(field, kubeadmField, why string) {
	r.addFinding(field, "conflicts with %s: %s", kubeadmField, why)
}
