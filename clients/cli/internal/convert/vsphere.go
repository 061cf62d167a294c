package convert

import (
	"cmp"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
)

// datacenterOf is that of a cluster's first machine template or zone. The old cluster has none of its own.
func (j *job) datacenterOf(cluster *object) field {
	for _, o := range j.objects {
		if o.provider == cluster.provider && o.isMachine() && o.spec().at("datacenter").has() {
			if theirs, _ := j.usersOf(o); theirs == cluster {
				return o.spec().at("datacenter")
			}
		}
	}
	for _, zone := range j.zonesOf(cluster) {
		return j.helper("VSphereFailureDomain", "", zone.at("failureDomain").peek()).at("topology.datacenter")
	}
	return field{}
}

// vsphereSite takes from a machine's spec what that has, and the rest from its cluster.
func (j *job) vsphereSite(machine field) site {
	cluster, s := j.cluster.spec(), newSite("vsphere")
	server, thumbprint, datacenter := machine.at("server"), machine.at("thumbprint"), machine.at("datacenter")
	if j.cluster.isPatched("server") && server.has() {
		server.note("is taken to be the one that the class gives its cluster")
		thumbprint.skip()
		server, thumbprint = field{}, field{}
	}
	s.block.copy("url", server.or(cluster.at("server")))
	if j.cluster != nil {
		datacenter = datacenter.or(j.datacenterOf(j.cluster))
	}
	if datacenter.text() != "*" {
		s.block.copy("datacenter", datacenter)
	}
	s.block.copy("thumbprint", thumbprint.or(cluster.at("thumbprint")))
	if !s.block.get("thumbprint").has() && j.cluster != nil && !j.cluster.isPatched("thumbprint") {
		s.block.set("insecure", plain("true"))
		cluster.at("thumbprint").note("without one the old provider trusts any certificate, so the site has insecure: true; give it a ca instead")
	}
	cluster.skip("insecure")
	s.credentials.setText("username", "USERNAME")
	s.credentials.setText("passwordFile", "PASSWORD_FILE")
	switch ref := cluster.at("identityRef"); ref.at("kind").peek() {
	case "Secret":
		s.secret, s.name = ref.at("name").text(), ref.at("name").text()
		ref.skip("kind")
	case "VSphereClusterIdentity":
		s.name = ref.at("name").text()
		ref.skip("kind")
		if identity := j.helper("VSphereClusterIdentity", "", s.name); identity.has() {
			s.credentials.get("username").node.LineComment = "from Secret " + identity.at("secretName").text()
			s.tenants = tenantsOf(identity.at("allowedNamespaces"))
		}
	}
	return s
}

// tenantsOf reads an identity's allowedNamespaces. Absent, that allows none, and empty all.
func tenantsOf(allowed field) (tenants []string) {
	if allowed.present() && !allowed.has() {
		return []string{"*"}
	}
	for _, name := range allowed.at("list").items() {
		tenants = append(tenants, name.text())
	}
	if selector := allowed.at("selector"); selector.has() {
		selector.lose("a site lists its tenants by name or pattern, not by label")
	}
	return tenants
}

func vsphereCluster(j *job) {
	j.setSite(j.vsphereSite(field{}))
	j.copyEndpoint()
	// The old provider keeps VMs apart only behind a feature gate, and then records its modules.
	if disabled := j.old.at("disableClusterModule").isTrue(); disabled || !j.old.at("clusterModules").has() {
		j.spec.set("vsphere.disableAntiAffinity", plain("true"))
	}
	j.old.skip("clusterModules")
	j.addZones(j.spec.at("vsphere"))
}

func vsphereMachine(j *job) {
	old := j.old
	site := j.vsphereSite(old)
	own, _ := encode(site.block.node) // These were parsed, or made here.
	shared, _ := encode(j.vsphereSite(field{}).block.node)
	if j.Live || own != shared {
		j.setSite(site)
	}
	j.spec.setText("build", "WithData")
	out := j.spec.at("vsphere")
	out.copyAll(old, "template", "folder", "resourcePool", "datastore", "storagePolicyName>storagePolicy")
	mode := old.at("cloneMode").choose(map[string]string{"": "LinkedIfPossible", "linkedClone": "LinkedIfPossible", "fullClone": "Full"})
	if out.setText("cloneMode", mode); mode != "Full" {
		out.copyAll(old, "snapshot")
	} else if old.at("snapshot").has() {
		old.at("snapshot").note("is left out, since the old provider ignores it for a full clone")
	}
	atLeast(out, "cpus", old.at("numCPUs"), 2, "2")
	atLeast(out, "memoryMiB", old.at("memoryMiB"), 1, "2048")
	out.copyAll(old, "numCoresPerSocket>coresPerSocket", "hardwareVersion", "nestedHV>nestedVirtualization", "diskGiB", "additionalDisksGiB",
		"tagIDs>tags", "customVMXKeys>extraConfig", "migrateEncryption>vmotionEncryption", "resources.shares.cpu>cpuAllocation.shares",
		"resources.shares.memory>memoryAllocation.shares")
	out.setText("faultToleranceEncryption", old.at("ftEncryptionMode").choose(map[string]string{
		"": "", "ftEncryptionDisabled": "disabled", "ftEncryptionOpportunistic": "opportunistic", "ftEncryptionRequired": "required",
	}))
	if !out.get("storagePolicy").has() {
		out.copyAll(old, "cryptoProfile>storagePolicy")
	}
	for _, kind := range [][2]string{{"requests", "reservation"}, {"limits", "limit"}} {
		inUnits(out, "cpuAllocation."+kind[1], old.at("resources."+kind[0]+".cpu"), 1e6)
		inUnits(out, "memoryAllocation."+kind[1], old.at("resources."+kind[0]+".memory"), 1<<20)
	}
	for _, disk := range old.at("dataDisks").items() {
		// Its name only tells it from the list's others.
		disk.skip("name")
		out.addTree("dataDisks").copyAll(disk, "sizeGiB", "provisioningMode>provisioning")
	}
	for _, device := range old.at("pciDevices").items() {
		out.addTree("pciDevices").copyAll(device, "vendorId", "deviceId", "customLabel", "vGPUProfile>vgpuProfile")
	}
	old.at("os").choose(map[string]string{"": "", "Linux": ""})
	j.setInterfaces(out)
	setShutdown(out, old)
	if j.Live && j.cluster != nil {
		j.addZones(out)
	}
}

// atLeast copies a number, or states what the old provider makes of one that is absent or too low.
func atLeast(out tree, path string, from field, least int, instead string) {
	if number, err := strconv.Atoi(cmp.Or(from.text(), "0")); err == nil && number < least {
		out.set(path, plain(instead))
	} else {
		out.copy(path, from)
	}
}

// inUnits rounds a quantity up.
func inUnits(out tree, path string, from field, unit int64) {
	if !from.has() {
		return
	}
	quantity, err := resource.ParseQuantity(from.text())
	if err != nil {
		from.lose("Lathe's %s is a plain number of MHz or MiB, which %q cannot be turned into", path, from.peek())
	} else if !quantity.IsZero() {
		out.set(path, plain(strconv.FormatInt((quantity.Value()+unit-1)/unit, 10)))
	}
}

func setShutdown(out tree, old field) {
	const path = "shutdownTimeoutSeconds"
	mode, duration := old.at("powerOffMode"), old.at("guestSoftPowerOffTimeout")
	seconds := mode.choose(map[string]string{"": "0", "hard": "0", "trySoft": "300", "soft": "3600"})
	out.set(path, plain(cmp.Or(seconds, "0")))
	if mode.peek() == "soft" {
		mode.lose("Lathe waits at most an hour for a guest to shut down")
	}
	if mode.peek() != "trySoft" {
		old.skip("guestSoftPowerOffTimeout", "guestSoftPowerOffTimeoutSeconds")
		return
	}
	out.copy(path, old.at("guestSoftPowerOffTimeoutSeconds"))
	if wait, err := time.ParseDuration(duration.peek()); err == nil {
		duration.skip()
		out.set(path, plain(strconv.Itoa(int(wait.Seconds()))))
	}
}
