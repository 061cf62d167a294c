package vsphere

import (
	"regexp"
	"slices"
	"strings"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// A VMX key can attach any file on a datastore, join any network and open a VM's console. This file tells such keys
// from those that only tune the VM. VMware publishes no list of keys, so it goes by a key's family, by the ending of
// its name, and by its value. All patterns are for keys in lower case.

var (
	// deviceKey matches the keys of a virtual device, such as "scsi0:1.filename", and captures the setting's name.
	deviceKey = regexp.MustCompile(`^(?:scsi|sata|ide|nvme|nvdimm|floppy|serial|parallel|ethernet|vmiop|pcipassthru|sharedfolder|` +
		`usb|usb_xhci|ehci|sound|vmci|vtpm|qat|sriov)[0-9:]*(?:\.(.*))?$`)
	// tuningSettings are the settings of a device that neither add it nor say what it is connected to.
	tuningSettings = []string{
		"use64bitmmio", "64bitmmiosizegb", "allowp2p", "relaxacsforp2p", "msienabled", "cfg.enable_uvm", "cfg.enable_profiling",
		"ctxperdev", "pnicfeatures", "coalescingscheme", "coalescingparams", "rssoffload", "udprss", "maxtxqueues", "maxrxqueues",
		"linkspeed", "pcislotnumber", "ctkenabled", "virtualssd", "uptcompatibility", "cfg.frame_rate_limiter",
	}

	// safeValues has the value with which a key that could reach outside the VM does not. Hardening guides ask for them.
	safeValues = map[string]string{
		"remotedisplay.vnc.enabled": "false", "vmci0.unrestricted": "false", "sched.swap.vmxswapenabled": "false", "uuid.action": "keep",
	}

	// hostKey matches the keys that choose identities, listening ports or memory that other VMs may have too.
	hostKey = regexp.MustCompile(`^(?:uuid|vc|wwn|remotedisplay\.vnc|remotedisplay\.websocket|debugstub|sched\.swap|` +
		`sched\.mem\.pshare\.salt|checkpoint|migrate\.hostlog|hgfs|hbr_filter|encryption|vmfork|disk\.locking)(?:\.|$)`)
	// fileKey matches a key that is named for a file or directory, such as "log.filename" and "workingdir".
	fileKey = regexp.MustCompile(`(?:file|filename|dir|directory|path|^nvram|derivedname|vmstate|\.redo)[0-9]*$`)
	// fileValue matches a path that leaves the VM's directory, on the host or in a datastore's "[name] path" form.
	fileValue = regexp.MustCompile(`^\s*(?:/|\[[^"\]]+\])|\.\.[/\\]|/vmfs/`)
)

// isOnlyText reports whether the host only passes a key on to the guest, or shows it to people.
func isOnlyText(key string) bool {
	return strings.HasPrefix(key, "guestinfo.") || key == "machine.id" || key == "annotation"
}

// namesFile reports whether a VMX key may attach a file, which could be another machine's disk.
func namesFile(key, value string) bool {
	isFileKey := fileKey.MatchString(key) && !strings.HasSuffix(key, "profile")
	return !isOnlyText(key) && (isFileKey || fileValue.MatchString(value))
}

// isKeptFromTenant reports whether a key, as the user wrote it, would go around a site's lists or reach the site's other
// tenants. The site can open such a key by listing it in full.
func isKeptFromTenant(bounds backend.Bounds, key, value string) bool {
	isBounded := bounds.Shared || bounds.HasLists()
	return isBounded && reachesOutside(strings.ToLower(key), value) && !bounds.ListsInFull("extraConfig", key)
}

// reachesOutside reports whether a VMX key may give a VM a device, network or identity that the spec's fields do not name.
func reachesOutside(key, value string) bool {
	if safe, known := safeValues[key]; known {
		return !strings.EqualFold(value, safe)
	}
	if device := deviceKey.FindStringSubmatch(key); device != nil {
		removesDevice := device[1] == "present" && strings.EqualFold(value, "false")
		return !removesDevice && !slices.Contains(tuningSettings, device[1])
	}
	return hostKey.MatchString(key)
}
