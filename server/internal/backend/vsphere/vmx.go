package vsphere

import (
	"regexp"
	"slices"
	"strings"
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
		"linkspeed", "pcislotnumber", "ctkenabled", "virtualssd",
	}

	// hostKey matches the keys that choose files, identities, listening ports or memory that other VMs may have too.
	hostKey = regexp.MustCompile(`^(?:nvram$|(?:uuid|vc|wwn|remotedisplay\.vnc|remotedisplay\.websocket|debugstub|sched\.swap|` +
		`sched\.mem\.pshare\.salt|checkpoint|migrate\.hostlog|hgfs|hbr_filter|encryption|vmfork|disk\.locking)(?:\.|$))`)
	// fileKey matches any other key that is named for a file or directory, such as "log.filename" and "workingdir".
	fileKey = regexp.MustCompile(`(?:file|filename|dir|directory|path)[0-9]*$`)
	// fileValue matches a path that leaves the VM's directory, on the host or in a datastore's "[name] path" form.
	fileValue = regexp.MustCompile(`^\s*(?:/|\[[^"\]]+\])|\.\.[/\\]|/vmfs/`)
)

// reachesOutside reports whether a VMX key may give a VM something other than what the spec's own fields name.
func reachesOutside(key, value string) bool {
	key = strings.ToLower(key)
	// The host only passes these on to the guest, or shows them to people.
	if strings.HasPrefix(key, "guestinfo.") || key == "machine.id" || key == "annotation" {
		return false
	}
	if fileValue.MatchString(value) {
		return true
	}
	if device := deviceKey.FindStringSubmatch(key); device != nil {
		removesDevice := device[1] == "present" && strings.EqualFold(value, "false")
		return !removesDevice && !slices.Contains(tuningSettings, device[1])
	}
	// Hardening guides ask for this one.
	if key == "remotedisplay.vnc.enabled" && strings.EqualFold(value, "false") {
		return false
	}
	isFileKey := fileKey.MatchString(key) && !strings.HasSuffix(key, "profile")
	return isFileKey || hostKey.MatchString(key)
}
