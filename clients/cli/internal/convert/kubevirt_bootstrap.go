package convert

import (
	"cmp"
	"encoding/base64"
	"regexp"
	"slices"
	"strings"
)

// dataFormat is what the input shows of a machine's bootstrap data.
type dataFormat int

const (
	unknownData dataFormat = iota
	cloudConfigData
	// otherData is Ignition, a Talos config, a script, or anything else that is not cloud-config.
	otherData
)

// kubevirtCheck asks for the SSH check where the old provider ran it. That provider adds its login only to cloud-config,
// and only in a cluster that it manages. Elsewhere it skips the check, while Lathe would refuse to build the machine.
func (c *conversion) kubevirtCheck() {
	check := c.old.at("virtualMachineBootstrapCheck.checkStrategy")
	isWanted := check.translate(map[string]string{"": "ssh", "ssh": "ssh", "none": ""}) == "ssh"
	format := c.dataFormat()
	if c.cluster.managedBy().present() || format == otherData {
		return
	}
	c.addNoteOnce("guests get no capk user, and the cluster no Secret with its key; to log in, add a user to the bootstrap config")
	switch {
	case !isWanted:
	case format == cloudConfigData:
		// The old provider's check never times out, so it gets the longest timeout that Lathe allows.
		c.spec.set("sshCheck.timeoutSeconds", plainScalar("86400"))
	default:
		c.source.addNote("gets no SSH check, since the input does not show that all of its bootstrap data is cloud-config; " +
			"if it is, add sshCheck: {} to have the machine wait for its bootstrap as before")
	}
}

// dataFormat returns the format on which all users of a machine or template agree.
func (c *conversion) dataFormat() dataFormat {
	source := c.original(c.source)
	var formats []dataFormat
	for _, user := range slices.Compact(slices.Clone(c.users[source])) {
		formats = append(formats, c.formatsIn(user, source)...)
	}
	if len(slices.Compact(formats)) != 1 {
		return unknownData
	}
	return formats[0]
}

// formatsIn returns the format of the data for each use that one of Cluster API's objects makes of a machine or template.
func (x *index) formatsIn(user, machine *object) []dataFormat {
	spec := user.root.at("spec")
	switch user.kind {
	case "Machine":
		return []dataFormat{x.formatOfBootstrap(spec.at("bootstrap"))}
	case "MachineDeployment", "MachineSet":
		return []dataFormat{x.formatOfBootstrap(spec.at("template.spec.bootstrap"))}
	case "ClusterClass":
		return x.formatsInClass(user, machine)
	}
	return []dataFormat{formatOfConfig(user.kind, user)}
}

func (x *index) formatsInClass(class, machine *object) (formats []dataFormat) {
	add := func(part, configRef field) {
		isMachine := func(ref field) bool { return x.target(ref) == machine }
		if !slices.ContainsFunc(references(part), isMachine) {
			return
		}
		kind := configRef.at("kind").peek()
		format := formatOfConfig(kind, x.target(configRef))
		if mayPatchFormat(class, kind) {
			format = unknownData
		}
		formats = append(formats, format)
	}
	controlPlane := class.root.at("spec.controlPlane")
	add(controlPlane, controlPlane.at("templateRef").or(controlPlane.at("ref")))
	for _, worker := range class.root.at("spec.workers.machineDeployments").items() {
		add(worker, worker.at("bootstrap.templateRef").or(worker.at("template.bootstrap.ref")))
	}
	return formats
}

// formatPointer matches the JSON pointers of a kubeadm template's format, and of the blocks that hold it.
var formatPointer = regexp.MustCompile(`^/spec(/template(/spec(/kubeadmConfigSpec)?(/format)?)?)?$`)

// mayPatchFormat reports whether a ClusterClass can change the format in its templates of a kind.
func mayPatchFormat(class *object, kind string) bool {
	setsFormat := func(change field) bool { return formatPointer.MatchString(change.at("path").peek()) }
	for _, patch := range class.root.at("spec.patches").items() {
		if patch.at("external").hasValue() {
			return true
		}
		for _, definition := range patch.at("definitions").items() {
			if definition.at("selector.kind").peek() == kind && slices.ContainsFunc(definition.at("jsonPatches").items(), setsFormat) {
				return true
			}
		}
	}
	return false
}

// formatOfBootstrap returns the format of the data that a Machine's bootstrap field leads to.
func (x *index) formatOfBootstrap(bootstrap field) dataFormat {
	if ref := bootstrap.at("configRef"); ref.hasValue() {
		return formatOfConfig(ref.at("kind").peek(), x.target(ref))
	}
	secret := x.find("Secret", bootstrap.object.namespace, bootstrap.at("dataSecretName").peek())
	if secret == nil {
		return unknownData
	}
	format, value := secretValue(secret, "format"), secretValue(secret, "value")
	firstLine, _, _ := strings.Cut(strings.TrimPrefix(value, "## template: jinja\n"), "\n")
	switch {
	case strings.HasPrefix(firstLine, "#cloud-config"):
		return formatNamed(format)
	case firstLine == "" || hasVariable(firstLine):
		return unknownData
	}
	return otherData
}

// secretValue returns "" for a key that the Secret lacks, or that is not base64.
func secretValue(secret *object, key string) string {
	decoded, err := base64.StdEncoding.DecodeString(secret.root.at("data").child(key).peek())
	if err != nil {
		decoded = nil
	}
	return cmp.Or(secret.root.at("stringData").child(key).peek(), string(decoded))
}

// formatOfConfig returns the format of the data that a bootstrap config or a control plane makes. config is nil if the
// input has only a reference to it.
func formatOfConfig(kind string, config *object) dataFormat {
	switch kind = strings.TrimSuffix(kind, "Template"); {
	case strings.HasPrefix(kind, "Talos"):
		return otherData
	case config == nil:
		return unknownData
	case kind == "KubeadmConfig":
		return formatNamed(config.spec().at("format").peek())
	case kind == "KubeadmControlPlane":
		return formatNamed(config.spec().at("kubeadmConfigSpec.format").peek())
	}
	return unknownData
}

func formatNamed(name string) dataFormat {
	switch {
	case name == "" || name == "cloud-config":
		return cloudConfigData
	case hasVariable(name):
		return unknownData
	}
	return otherData
}
