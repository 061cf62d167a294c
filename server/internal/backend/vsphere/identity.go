package vsphere

import (
	"cmp"
	"path"
	"slices"

	"github.com/vmware/govmomi/object"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// A clone or restore of a VM has its extraConfig, and may have its UUIDs and its name too. This file tells the VMs that
// Lathe built or adopted, the originals, from such copies.

// markedName returns the machine name in v's marks, or "" if it has none for this datacenter. v may be a copy.
func (d *datacenter) markedName(v *vmSummary) string {
	if v.marks == nil || v.marks.Datacenter != d.ref.Value {
		return ""
	}
	return v.marks.Name
}

// machineName returns v's machine name, or "" if v is not one of Lathe's machines in this datacenter.
func (d *datacenter) machineName(v *vmSummary) string {
	if !v.isMachine() {
		return ""
	}
	return d.markedName(v)
}

// isMachine reports whether Lathe built or adopted this VM, and it is still a VM.
func (v *vmSummary) isMachine() bool {
	return v.marks != nil && !v.template && v.isOriginal(lookupHint{})
}

// isOriginal reports whether Lathe built or adopted a VM that has marks, as far as the VM itself and the caller's hint show.
func (v *vmSummary) isOriginal(given lookupHint) bool {
	hasBIOSUUID := v.biosUUID == v.marks.BIOSUUID
	hasInstanceUUID := v.instanceUUID == instanceUUID(moref{Value: v.marks.Datacenter}, v.marks.Name)
	switch {
	case v.stamp.VM == v.ref.Value:
		return true
	case v.stamp != stamp{}:
		wasRegisteredAgain := v.stamp.VMXPath == v.vmxPath && hasBIOSUUID
		return wasRegisteredAgain
	case v.marks.isAdopted():
		// Someone has removed the stamp.
		return hasBIOSUUID && v.instanceUUID == v.marks.Adopted.InstanceUUID

	// There is no stamp on a VM that has just been cloned, or that only earlier releases have changed.
	case !hasBIOSUUID && !hasInstanceUUID:
		return false
	case given.VM == v.ref.Value:
		return true
	case given.VMXPath != "" && v.progress.Prepared:
		// The VM has another id than the hint's, so it is a copy unless it was registered again.
		return given.VMXPath == v.vmxPath
	case given.VM != "" && v.progress.Prepared:
		// The same, for an earlier release's hint, which has no path. A copy that was made beside the original could have
		// neither that one's name in its folder, nor its directory on its datastore.
		isInItsPlace := given.Folder == v.folder || path.Dir(v.vmxFile()) == v.marks.Name
		return isInItsPlace && v.name == v.marks.Name && hasBIOSUUID && hasInstanceUUID
	default:
		return v.isCalled(v.marks.Name)
	}
}

// hasOutdatedStamp reports whether an original has got another id or path since it was stamped. If the other changed too,
// it could not be told from a copy.
func (v *vmSummary) hasOutdatedStamp() bool {
	return v.stamp != stamp{} && (v.stamp.VM != v.ref.Value || v.stamp.VMXPath != v.vmxPath)
}

// isCalled reports whether a VM has a name, or had it when its files were made. Renaming a VM leaves its files' names.
func (v *vmSummary) isCalled(name string) bool {
	return v.name == name || path.Base(v.vmxFile()) == name+".vmx"
}

// vmxFile returns the VMX file's path within its datastore.
func (v *vmSummary) vmxFile() string {
	var vmx object.DatastorePath
	vmx.FromString(v.vmxPath)
	return vmx.Path
}

// sortOut divides VMs whose marks have one name into the originals and the copies. The machine is the first original.
func sortOut(marked []*vmSummary, given lookupHint) (originals []*vmSummary, copies []backend.Machine) {
	var replaced []*vmSummary
	for _, vm := range slices.SortedFunc(slices.Values(marked), compareClaims) {
		if vm.isReplacedOrphan(marked, given) {
			replaced = append(replaced, vm)
			continue
		}
		// Each clone that Lathe starts has a BIOS UUID of its own in its marks.
		isSecondOfBuild := slices.ContainsFunc(originals, func(other *vmSummary) bool { return other.marks.BIOSUUID == vm.marks.BIOSUUID })
		if vm.isOriginal(given) && !isSecondOfBuild {
			originals = append(originals, vm)
		} else {
			copies = append(copies, backend.Copy(vm.marks.Marks, vm.ref.Value))
		}
	}
	// A replaced orphan is a duplicate, so that Delete removes both it and the VM that has its files.
	return append(originals, replaced...), copies
}

// isReplacedOrphan reports whether v is an original that is orphaned, and whose files are registered as another of the VMs.
func (v *vmSummary) isReplacedOrphan(marked []*vmSummary, given lookupHint) bool {
	if !v.orphaned() || !v.isOriginal(given) {
		return false
	}
	return slices.ContainsFunc(marked, func(other *vmSummary) bool {
		// Only the VM that Lathe takes for the machine gets a stamp or a handle, and those last when its files move.
		wasTheMachine := other.stamp.VM == other.ref.Value || given.VM == other.ref.Value
		hasItsFiles := (other.vmxPath == v.vmxPath || wasTheMachine) && other.marks.BIOSUUID == v.marks.BIOSUUID
		isMoreCurrent := !other.orphaned() || compareAge(other.ref, v.ref) > 0
		return hasItsFiles && isMoreCurrent && other.isOriginal(given)
	})
}

// compareClaims puts first the VM with the better claim to be the machine: one that Lathe has configured already, and
// then the older.
func compareClaims(a, b *vmSummary) int {
	rank := func(v *vmSummary) int {
		isRegisteredAgain := v.stamp != stamp{} && v.stamp.VM != v.ref.Value
		switch {
		case !v.progress.Prepared && v.progress.Broken == "":
			return 2
		case isRegisteredAgain:
			return 1
		default:
			return 0
		}
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), compareAge(a.ref, b.ref))
}

// hasLostMarks reports whether a VM without the marks of a machine was that machine. hints are where the machine has
// been seen, and given is the caller's.
func (d *datacenter) hasLostMarks(v *vmSummary, name string, given lookupHint, hints []lookupHint) bool {
	isCopy := v.stamp != stamp{} && v.stamp.VM != v.ref.Value && v.stamp.VMXPath != v.vmxPath
	isAnotherVM := given.VM != "" && given.VM != v.ref.Value
	if isCopy || isAnotherVM {
		return false
	}
	// An adopted VM may have any name, and Release removes its stamp too.
	if given.BIOSUUID != "" && given.BIOSUUID == v.biosUUID {
		return true
	}
	hasOnlyStamp := v.marks == nil && v.stamp != stamp{}
	return v.instanceUUID == instanceUUID(d.ref, name) || (wasSeen(v, hints) && (v.isCalled(name) || hasOnlyStamp))
}

// wasSeen reports whether one of a machine's hints names the VM.
func wasSeen(v *vmSummary, hints []lookupHint) bool {
	return slices.ContainsFunc(hints, func(hint lookupHint) bool { return hint.VM == v.ref.Value })
}

func unreadableNamesake(v *vmSummary) error {
	return fault.New(fault.BackendError,
		"vCenter cannot read the configuration of %s, which is %s and has the machine's name; repair that VM, or remove it from the inventory",
		v.ref.Value, v.connection).After(unreadableRetry)
}

func describePlaceholder(id string) string {
	return id + " has the machine's name and no configuration yet, as while it is being cloned; if no clone is running, remove that VM"
}

func markedAsTemplate(v *vmSummary) error {
	return fault.New(fault.MarkedAsTemplate,
		"someone has marked %s as a template, so Lathe leaves it alone; convert it back to a VM, or remove it yourself", v.ref.Value)
}

// checkReadable fails if it cannot be told whether vm is the machine called name.
func (d *datacenter) checkReadable(vm *vmDetail, name string) error {
	switch {
	case !vm.hasConfig():
		return fault.New(fault.BackendError, "vCenter cannot read the configuration of %s, which is %s",
			vm.ref.Value, vm.connection).After(unreadableRetry)
	case vm.badMarks && !vm.template && vm.instanceUUID == instanceUUID(d.ref, name):
		return fault.New(fault.BackendError, "the %s key of %s is damaged", marksKey, vm.ref.Value)
	}
	return nil
}

// isNamed reports whether vm is the machine called name. It fails where that cannot be told.
func (d *datacenter) isNamed(vm *vmDetail, name string, given lookupHint) (bool, error) {
	if err := d.checkReadable(vm, name); err != nil {
		return false, err
	}
	return d.markedName(&vm.vmSummary) == name && !vm.template && vm.isOriginal(given), nil
}
