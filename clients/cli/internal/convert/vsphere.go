package convert

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/cluster-api-lathe/lathe/internal/target"
)

// anyDatacenter is how the old provider names a vCenter's only datacenter.
const anyDatacenter = "*"

// datacenterOf returns the datacenter of a cluster's first machine template or zone. A VSphereCluster has no such field.
func (c *conversion) datacenterOf(cluster *object) field {
	if machine := c.own(c.withDatacenter[c.original(cluster)]); machine != nil && machine.spec().at("datacenter").peek() != anyDatacenter {
		return machine.spec().at("datacenter")
	}
	for _, zone := range c.zonesOf(cluster) {
		return c.failureDomainOf(zone).at("topology.datacenter")
	}
	return field{}
}

// vsphereSite builds a site from a machine's spec, and takes what that lacks from the machine's cluster.
func (c *conversion) vsphereSite(machine field) site {
	cluster := c.cluster.spec()
	s := newSite("vsphere")
	server := machine.at("server")
	thumbprint := machine.at("thumbprint")
	datacenter := machine.at("datacenter")
	if c.cluster.isPatched("server") && server.hasValue() {
		server.addNote("is taken to be the one that the class gives its cluster")
		thumbprint.markRead()
		server = field{}
		thumbprint = field{}
	}
	s.block.copy("url", server.or(cluster.at("server")))
	if datacenter.text() == anyDatacenter {
		datacenter = field{}
	}
	if c.cluster != nil {
		datacenter = datacenter.or(c.datacenterOf(c.cluster))
	}
	if datacenter.text() != anyDatacenter {
		s.block.copy("datacenter", datacenter)
	}
	for _, other := range c.otherDatacenters(datacenter.peek()) {
		s.block.addOnce("otherDatacenters", other)
	}
	s.block.copy("thumbprint", thumbprint.or(cluster.at("thumbprint")))
	if !s.block.get("thumbprint").hasValue() && c.cluster != nil && !c.cluster.isPatched("thumbprint") {
		s.block.set("insecure", plainScalar("true"))
		cluster.at("thumbprint").addNote(
			"without one the old provider trusts any certificate, so the site has insecure: true; give it a ca instead",
		)
	}
	cluster.markRead("insecure")
	s.credentials.setText("username", "USERNAME")
	s.credentials.setText("passwordFile", "PASSWORD_FILE")
	switch ref := cluster.at("identityRef"); ref.at("kind").peek() {
	case "Secret":
		s.secret = ref.at("name").text()
		s.name = ref.at("name").text()
		ref.markRead("kind")
	case "VSphereClusterIdentity":
		s.name = ref.at("name").text()
		ref.markRead("kind")
		if identity := c.helper("VSphereClusterIdentity", "", s.name); identity.hasValue() {
			s.credentials.get("username").node.LineComment = "from Secret " + identity.at("secretName").text()
			s.tenants = tenantsOf(identity.at("allowedNamespaces"))
		}
	}
	return s
}

// tenantsOf reads an identity's allowedNamespaces, which allows no namespace if it is absent, and all if it is empty.
func tenantsOf(allowed field) (tenants []string) {
	if allowed.present() && !allowed.hasValue() {
		return []string{"*"}
	}
	for _, name := range allowed.at("list").items() {
		tenants = append(tenants, name.text())
	}
	if selector := allowed.at("selector"); selector.hasValue() {
		names := selectedNames(selector)
		if len(names) == 0 {
			selector.reportLoss("a site lists its tenants by name or pattern, not by label")
		}
		selector.markRead()
		tenants = append(tenants, names...)
	}
	return tenants
}

// selectedNames returns the namespaces of a label selector that only names them, and nothing for any other selector.
func selectedNames(selector field) (names []string) {
	labels := selector.at("matchLabels").entries()
	expressions := selector.at("matchExpressions").items()
	if len(labels)+len(expressions) != 1 {
		return nil
	}
	if name := selector.at("matchLabels").child(corev1.LabelMetadataName).peek(); name != "" {
		return []string{name}
	}
	for _, expression := range expressions {
		if expression.at("key").peek() == corev1.LabelMetadataName && expression.at("operator").peek() == "In" {
			for _, name := range expression.at("values").items() {
				names = append(names, name.peek())
			}
		}
	}
	return names
}

func vsphereCluster(c *conversion) {
	site := c.vsphereSite(field{})
	c.setSite(site)
	c.copyEndpoint()
	c.awaitMissingEndpoint()
	if hasAntiAffinity(c.old) {
		c.spec.set("vsphere.workerAntiAffinity", plainScalar("true"))
	} else {
		c.spec.set("vsphere.disableAntiAffinity", plainScalar("true"))
	}
	c.old.markRead("clusterModules")
	c.addZones(c.spec.at("vsphere"), site, false)
}

// awaitMissingEndpoint makes a cluster wait if the input gives it no endpoint. The old provider makes none either, and lets
// another program write one later, where Lathe would refuse the spec.
func (c *conversion) awaitMissingEndpoint() {
	hasHost := func(o *object) bool { return o.spec().at("controlPlaneEndpoint.host").hasValue() }
	users := c.users[c.original(c.source)]
	if hasHost(c.source) || slices.ContainsFunc(users, hasHost) || c.source.isPatchedBelow("controlPlaneEndpoint") || c.hostedBy() != "" {
		return
	}
	c.spec.set("waitForEndpoint", plainScalar("true"))
	c.source.addNote("has no endpoint, so unlike the old provider's cluster it is not provisioned until it is given one")
}

// hasAntiAffinity reads a VSphereCluster's spec. The old provider has anti-affinity only behind a feature gate, and a
// cluster that had it has clusterModules.
func hasAntiAffinity(cluster field) bool {
	isDisabled := cluster.at("disableClusterModule").isTrue()
	return !isDisabled && cluster.at("clusterModules").hasValue()
}

func vsphereMachine(c *conversion) {
	old := c.old
	site := c.vsphereSite(old)
	own, _ := encode(site.block.node) // A node that was parsed or built here always encodes.
	shared, _ := encode(c.vsphereSite(field{}).block.node)
	hasOwnSite := c.Live || own != shared
	if hasOwnSite {
		c.setSite(site)
		if site.secret == placeholder || site.block.get("url").peek() == placeholder {
			c.source.reportLoss("needs a site of its own, and the class's patches give the server or the Secret only to the cluster")
		}
	}
	c.spec.setText("build", "WithData")
	// The old provider powers on each VM that it finds off.
	c.spec.setText("restartPolicy", "UnlessStopped")
	c.setNameTemplate(old.at("naming.template").or(old.at("namingStrategy.template")))
	out := c.spec.at("vsphere")
	out.copyAll(old, "template", "folder", "resourcePool", "datastore", "storagePolicyName>storagePolicy")
	mode := old.at("cloneMode").translate(map[string]string{
		"":            "LinkedIfPossible",
		"linkedClone": "LinkedIfPossible",
		"fullClone":   "Full",
	})
	out.setText("cloneMode", mode)
	if mode != "Full" {
		out.copyAll(old, "snapshot")
	} else if old.at("snapshot").hasValue() {
		old.at("snapshot").addNote("is left out, since the old provider ignores it for a full clone")
	}
	for _, size := range []field{old.at("diskGiB"), old.at("additionalDisksGiB")} {
		if mode == "LinkedIfPossible" && size.hasValue() && size.peek() != "0" {
			size.addNote("is not applied if the template has a snapshot, as with the old provider; set cloneMode: Full to apply it")
		}
	}
	atLeast(out, "cpus", old.at("numCPUs"), 2, "2")
	atLeast(out, "memoryMiB", old.at("memoryMiB"), 1, "2048")
	out.copyAll(
		old,
		"numCoresPerSocket>coresPerSocket",
		"hardwareVersion",
		"nestedHV>nestedVirtualization",
		"diskGiB",
		"additionalDisksGiB",
		"tagIDs>tags",
		"customVMXKeys>extraConfig",
		"migrateEncryption>vmotionEncryption",
		"resources.shares.cpu>cpuAllocation.shares",
		"resources.shares.memory>memoryAllocation.shares",
	)
	out.setText("faultToleranceEncryption", old.at("ftEncryptionMode").translate(map[string]string{
		"":                          "",
		"ftEncryptionDisabled":      "disabled",
		"ftEncryptionOpportunistic": "opportunistic",
		"ftEncryptionRequired":      "required",
	}))
	if !out.get("storagePolicy").hasValue() {
		out.copyAll(old, "cryptoProfile>storagePolicy")
	}
	for _, name := range []struct{ from, to string }{{from: "requests", to: "reservation"}, {from: "limits", to: "limit"}} {
		inUnits(out, "cpuAllocation."+name.to, old.at("resources."+name.from+".cpu"), 1e6)
		inUnits(out, "memoryAllocation."+name.to, old.at("resources."+name.from+".memory"), 1<<20)
	}
	for _, disk := range old.at("dataDisks").items() {
		// A disk's name is only its key in the list, so nothing is lost with it.
		disk.markRead("name")
		out.addTree("dataDisks").copyAll(disk, "sizeGiB", "provisioningMode>provisioning")
	}
	for _, device := range old.at("pciDevices").items() {
		out.addTree("pciDevices").copyAll(device, "vendorId", "deviceId", "customLabel", "vGPUProfile>vgpuProfile")
	}
	old.at("os").translate(map[string]string{"": "", "Linux": ""})
	c.setInterfaces(out)
	setShutdown(out, old)
	c.reportMachineDifferences()
	// A machine with a site of its own is not given its cluster's failure domains or anti-affinity.
	if hasOwnSite && c.cluster != nil {
		c.addZones(out, site, true)
		if hasAntiAffinity(c.cluster.spec()) {
			c.cluster.spec().at("clusterModules").addNote(
				"Lathe does not keep the machines of %s apart, because they need a site of their own", old.object.name,
			)
		}
	}
}

// setNameTemplate copies the template of a VM's name, which has the same data and functions in Lathe.
func (c *conversion) setNameTemplate(from field) {
	if err := target.CheckNameTemplate(from.peek()); err != nil && !hasVariable(from.peek()) {
		from.reportLoss("%v", err)
		return
	}
	c.spec.copy("nameTemplate", from)
}

// atLeast copies a number. If that is absent or below least, it writes instead, as the old provider would have.
func atLeast(out tree, path string, from field, least int, instead string) {
	if number, err := strconv.Atoi(cmp.Or(from.text(), "0")); err == nil && number < least {
		out.set(path, plainScalar(instead))
	} else {
		out.copy(path, from)
	}
}

// inUnits writes a Kubernetes quantity as a whole number of units, rounded up.
func inUnits(out tree, path string, from field, unit int64) {
	if !from.hasValue() {
		return
	}
	quantity, err := resource.ParseQuantity(from.text())
	if err != nil {
		from.reportLoss("Lathe's %s is a plain number of MHz or MiB, which %q cannot be turned into", path, from.peek())
	} else if !quantity.IsZero() {
		out.set(path, plainScalar(strconv.FormatInt((quantity.Value()+unit-1)/unit, 10)))
	}
}

func setShutdown(out tree, old field) {
	const path = "shutdownTimeoutSeconds"
	mode := old.at("powerOffMode")
	duration := old.at("guestSoftPowerOffTimeout")
	seconds := mode.translate(map[string]string{"": "0", "hard": "0", "trySoft": "300", "soft": "3600"})
	out.set(path, plainScalar(cmp.Or(seconds, "0")))
	if mode.peek() == "soft" {
		mode.reportLoss("Lathe waits at most an hour for a guest to shut down")
	}
	isTimeoutPatched := old.object.isPatched("guestSoftPowerOffTimeout") || old.object.isPatched("guestSoftPowerOffTimeoutSeconds")
	if isTimeoutPatched && old.object.isPatched("powerOffMode") {
		mode.reportLoss("is patched apart from its timeout, and Lathe has one field for both")
	}
	if mode.peek() != "trySoft" {
		old.markRead("guestSoftPowerOffTimeout", "guestSoftPowerOffTimeoutSeconds")
		return
	}
	// The old provider takes a timeout of zero for its default, where Lathe would cut the power at once.
	if timeout := old.at("guestSoftPowerOffTimeoutSeconds"); timeout.text() != "0" {
		out.copy(path, timeout)
	}
	if wait, err := time.ParseDuration(duration.peek()); err == nil {
		duration.markRead()
		if wait != 0 {
			out.set(path, plainScalar(strconv.Itoa(int(wait.Seconds()))))
		}
	}
}
