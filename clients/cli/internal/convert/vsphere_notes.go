package convert

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// reservedKey matches the VMX keys that Lathe writes itself, and refuses in a spec.
var reservedKey = regexp.MustCompile(`(?i)^(lathe\.|guestinfo\.(userdata|metadata|ignition\.))`)

// reportMachineDifferences reports the fields of a machine that are converted, but that Lathe treats differently.
func (c *conversion) reportMachineDifferences() {
	if snapshot := c.old.at("snapshot"); c.spec.get("vsphere.snapshot").hasValue() {
		snapshot.addNote("must exist; without it the old provider makes a full clone, and Lathe makes none")
	}
	if c.source.isPatched("snapshot") && c.source.isPatched("cloneMode") && c.spec.get("vsphere.cloneMode").peek() == "Full" {
		c.old.at("cloneMode").reportLoss("is patched apart from its snapshot, and Lathe's full clone cannot have one")
	}
	if version := c.old.at("hardwareVersion"); version.hasValue() {
		version.addNote("must not be below the template's; the old provider ignores a lower one, and Lathe refuses it")
	}
	for _, disk := range c.old.at("dataDisks").items() {
		if mode := disk.at("provisioningMode"); !mode.hasValue() {
			mode.addNote("without one the old provider leaves the choice to vCenter, and Lathe makes a thin disk")
		}
	}
	for _, key := range c.old.at("customVMXKeys").entries() {
		if reservedKey.MatchString(key.key.Value) {
			key.reportLoss("Lathe writes this key itself, and refuses a spec that has it")
		}
	}
	for _, user := range c.users[c.original(c.source)] {
		if user.kind == "Machine" && user.name != c.source.name {
			c.source.addNote("its VM and host are named after this object, and no longer after Machine %s", user.name)
		}
	}
}

// addVSphereNotes says what the old provider does that no field shows. Each note is given once for the whole input.
func (cv *converter) addVSphereNotes() {
	var clusters, machines []*object
	for _, o := range cv.objects {
		switch {
		case o.output == nil || o.provider.backend != "vsphere":
		case o.isMachine():
			machines = append(machines, o)
		default:
			clusters = append(clusters, o)
		}
	}
	cv.addSiteNotes(slices.Concat(clusters, machines))
	mayHaveHadModules := func(o *object) bool {
		return !o.exists() && !o.spec().at("clusterModules").hasValue() && !o.spec().at("disableClusterModule").isTrue()
	}
	if i := slices.IndexFunc(clusters, mayHaveHadModules); i >= 0 {
		clusters[i].addNote("if the old provider runs with the NodeAntiAffinity gate, replace disableAntiAffinity with workerAntiAffinity")
	}
	if len(machines) == 0 {
		return
	}
	// lathe adopt shows only the notes on a field of a template.
	first := max(slices.IndexFunc(machines, func(o *object) bool { return o.newKind == "LatheMachineTemplate" }), 0)
	spec := machines[first].spec()
	spec.addNote("on vSphere, new Machines and Nodes get no label node.cluster.x-k8s.io/esxi-host, and a Machine's addresses are InternalIP, not ExternalIP")
	spec.addNote("on vSphere, bootstrap data is erased once the Node has joined, but for what cloud-init reads at every boot; keepBootstrapData keeps it")
	for _, o := range cv.objects {
		if strings.HasPrefix(o.kind, "Kubeadm") && usesInstanceID(o.root.node) {
			o.addNote("cloud-init's instance ID is the VM's BIOS UUID in Lathe, and no longer its name; local_hostname has the name")
		}
	}
}

// addSiteNotes notes the first of the converted objects whose site has a Secret, and the first whose site has a thumbprint.
func (cv *converter) addSiteNotes(converted []*object) {
	hasSecret := func(o *object) bool { return tree{node: o.output}.get(o.specPath() + ".site.secretName").hasValue() }
	if i := slices.IndexFunc(converted, hasSecret); i >= 0 {
		converted[i].addNote("the workers must list this vCenter under inlineSites; the credentials' Secret is no longer deleted with the cluster")
	}
	hasThumbprint := func(o *object) bool { return o.spec().at("thumbprint").hasValue() || o.isPatched("thumbprint") }
	if i := slices.IndexFunc(converted, hasThumbprint); i >= 0 {
		converted[i].spec().at("thumbprint").addNote(
			"Lathe trusts only this certificate, where the old provider also trusts the system's CAs, as fallbackThumbprint does; " +
				"if it is left empty, Lathe trusts the system's CAs and not every certificate",
		)
	}
}

var instanceID = regexp.MustCompile(`\{\{[^{}]*instance[-_]id`)

// usesInstanceID reports whether a bootstrap config has a Jinja expression with cloud-init's instance ID.
func usesInstanceID(config *yaml.Node) (uses bool) {
	eachScalar(config, func(scalar *yaml.Node) { uses = uses || instanceID.MatchString(scalar.Value) })
	return uses
}
