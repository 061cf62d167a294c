package vsphere

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

var (
	marksPath       = extraConfigPath(marksKey)
	planPath        = extraConfigPath(planKey)
	progressPath    = extraConfigPath(progressKey)
	stampPath       = extraConfigPath(stampKey)
	disksPath       = extraConfigPath(disksKey)
	powerPath       = extraConfigPath(powerKey)
	networkArgsPath = extraConfigPath(networkArgsKey)
	// hasMetadataPath is of a key that is set together with the guest's metadata, and is shorter.
	hasMetadataPath = extraConfigPath(metadataKey + ".encoding")

	// These lists name single extraConfig keys, never all of extraConfig, because that holds the bootstrap data.
	identityPaths = []string{"name", "config.instanceUuid", "config.uuid", "config.template", "config.files.vmPathName", marksPath, stampPath}
	summaryPaths  = slices.Concat(identityPaths, []string{
		planPath, progressPath, hasMetadataPath, "parent", "runtime.powerState", "runtime.connectionState", "runtime.host",
		"runtime.question", "guest.net", "guest.hostName", powerPath, "config.hardware.numCPU", "config.hardware.memoryMB",
	})
	detailPaths = slices.Concat(summaryPaths, []string{
		"config.changeVersion", "config.version", "config.hardware.device", "guest.toolsRunningStatus", disksPath,
		"config.flags.snapshotPowerOffBehavior", "rootSnapshot", networkArgsPath, "resourcePool", "config.managedBy",
	})
)

// vmSummary is all that a report needs of a VM. The watch keeps one for every VM in the datacenter.
type vmSummary struct {
	ref          moref
	name         string
	vmxPath      string
	instanceUUID string
	biosUUID     string
	template     bool
	marks        *marks
	stamp        stamp
	// progress is what deriveProgress makes of storedProgress.
	progress       progress
	storedProgress string
	hasMetadata    bool
	// badMarks and badProgress mean that the key is there and cannot be decoded.
	badMarks, badProgress bool
	powerRecord           powerRecord
	size                  backend.Size

	folder     string
	host       string
	power      types.VirtualMachinePowerState
	connection types.VirtualMachineConnectionState
	question   *types.VirtualMachineQuestionInfo
	ips        []guestIP
	network    plannedNetwork
	guestName  string
}

func (v *vmSummary) set(path string, value any) {
	switch path {
	case "name":
		v.name = text(value)
	case "config.files.vmPathName":
		v.vmxPath = text(value)
	case "config.instanceUuid":
		v.instanceUUID = strings.ToLower(text(value))
	case "config.uuid":
		v.biosUUID = strings.ToLower(text(value))
	case "config.template":
		v.template = as[bool](value)
	case marksPath:
		v.marks = nil
		v.badMarks = false
		if stored := text(value); stored != "" {
			if err := json.Unmarshal([]byte(stored), &v.marks); err != nil {
				v.marks = nil
				v.badMarks = true
			}
		}
	case stampPath:
		v.stamp = stamp{}
		_ = json.Unmarshal([]byte(text(value)), &v.stamp) // A stamp that cannot be decoded counts as none.
	case progressPath:
		v.storedProgress = text(value)
	case powerPath:
		v.powerRecord = powerRecord{}
		if err := json.Unmarshal([]byte(text(value)), &v.powerRecord); err != nil {
			// A record that cannot be decoded counts as none.
			v.powerRecord = powerRecord{}
		}
	case "config.hardware.numCPU":
		v.size.CPUs = as[int32](value)
	case "config.hardware.memoryMB":
		v.size.MemoryMiB = as[int32](value)
	case hasMetadataPath:
		v.hasMetadata = text(value) != ""
	case planPath:
		v.network = readPlannedNetwork(text(value))
	case "parent":
		v.folder = as[moref](value).Value
	case "runtime.host":
		v.host = as[moref](value).Value
	case "runtime.powerState":
		v.power = types.VirtualMachinePowerState(text(value))
	case "runtime.connectionState":
		v.connection = types.VirtualMachineConnectionState(text(value))
	case "runtime.question":
		v.question = nil
		if question, ok := value.(types.VirtualMachineQuestionInfo); ok {
			v.question = &question
		}
	case "guest.net":
		v.ips = usableIPs(as[types.ArrayOfGuestNicInfo](value).GuestNicInfo)
	case "guest.hostName":
		v.guestName = text(value)
	}
}

func summarize(read properties) vmSummary {
	summary := vmSummary{ref: read.ref}
	for path, value := range read.values {
		summary.set(path, value)
	}
	summary.deriveProgress()
	return summary
}

// deriveProgress decodes the stored progress, once the other properties are set. If someone has cleared it on a VM that
// was prepared, the VM counts as started: redoing the steps would switch it off and give it its data again.
func (v *vmSummary) deriveProgress() {
	v.progress = progress{}
	v.badProgress = false
	err := json.Unmarshal([]byte(v.storedProgress), &v.progress)
	isCleared := v.storedProgress == ""
	switch {
	case v.marks.isAdopted():
		v.progress = v.progress.adopted()
	case v.progress.Prepared, v.progress.Broken != "", !v.progress.OffBy.IsZero():
		// Only Lathe's own writes set these.
	case v.stamp.Held && (isCleared || err == nil):
		// The VM was built, and still waits for its data.
		v.progress = progress{Prepared: true}
	case !v.off() && (v.hasMetadata || err != nil):
		// The VM runs. Started stays false, so that the next call stores the progress again.
		v.progress = progress{Prepared: true, HasData: true}
	case err != nil && !isCleared:
		v.badProgress = true
	case v.stamp != stamp{}, isCleared && v.hasMetadata:
		// The VM was prepared, by this release or an earlier one, and is off. It stays off.
		v.progress = progress{Prepared: true, HasData: true, Started: true}
	}
}

func (v *vmSummary) reachable() bool {
	return v.connection == types.VirtualMachineConnectionStateConnected
}

func (v *vmSummary) orphaned() bool {
	return v.connection == types.VirtualMachineConnectionStateOrphaned
}

// hasConfig reports whether vCenter returns the VM's configuration, and so its marks.
func (v *vmSummary) hasConfig() bool { return v.biosUUID != "" }

// isPlaceholder reports whether the VM is what vCenter shows of a clone that has not ended. Any other VM without a
// configuration is one that vCenter cannot reach on its host.
func (v *vmSummary) isPlaceholder() bool {
	// A VM that is off may have no host either, so that says nothing of one that is orphaned, inaccessible or invalid.
	hasNoHostYet := v.host == "" && (v.connection == "" || v.connection == types.VirtualMachineConnectionStateDisconnected)
	return !v.hasConfig() && (hasNoHostYet || v.reachable())
}

func (v *vmSummary) on() bool { return v.power == types.VirtualMachinePowerStatePoweredOn }

func (v *vmSummary) off() bool { return v.power == types.VirtualMachinePowerStatePoweredOff }
func (v *vmSummary) lookupHint() lookupHint {
	hint := lookupHint{VM: v.ref.Value, Folder: v.folder, VMXPath: v.vmxPath}
	if v.marks.isAdopted() {
		hint.BIOSUUID = v.biosUUID
	}
	return hint
}

// vmDetail is all that changing a VM needs.
type vmDetail struct {
	vmSummary
	hostName        string
	tasks           []task
	plan            string
	storedDisks     string
	changeVersion   string
	hardwareVersion string
	devices         object.VirtualDeviceList
	toolsRunning    bool
	hasNetworkArgs  bool
	// revertsWhenOff means that the VM has a snapshot, and is set to go back to it at each power-off.
	revertsWhenOff bool
	pool           moref
	// managedBy is the key of the vCenter extension that manages the VM, if one does.
	managedBy string
}

const nonPersistentRoot = "its root disk is non-persistent"

// ephemeralRootDisk says why switching the VM off would lose what is on its root disk, or returns "".
func (v *vmDetail) ephemeralRootDisk() string {
	switch {
	case hasNonPersistentRoot(v.devices):
		return nonPersistentRoot
	case v.revertsWhenOff:
		return "it is set to revert to its snapshot at each power-off"
	default:
		return ""
	}
}

// readVMs reads VMs with their hosts' names and recent tasks, oldest first, in one request. It also returns
// the folders that still exist. It fails if any VM or folder is there and cannot be read.
func (d *datacenter) readVMs(ctx context.Context, refs, folders []moref) (vms []*vmDetail, readable []moref, err error) {
	specs := objectSpecs(slices.Concat(refs, folders)...)
	for i := range refs {
		specs[i].Skip = new(false)
		specs[i].SelectSet = []types.BaseSelectionSpec{
			&types.TraversalSpec{Type: "VirtualMachine", Path: "recentTask", Skip: new(false)},
			&types.TraversalSpec{Type: "VirtualMachine", Path: "runtime.host", Skip: new(false)},
		}
	}
	objects, err := d.read(ctx, specs, taskProperties,
		types.PropertySpec{Type: "VirtualMachine", PathSet: detailPaths},
		types.PropertySpec{Type: "HostSystem", PathSet: []string{"name"}},
		types.PropertySpec{Type: "Folder", PathSet: []string{"name"}})
	if err != nil {
		return nil, nil, err
	}
	hosts := map[string]string{}
	tasks := map[moref][]task{}
	for _, read := range objects {
		switch {
		case read.ref.Type == "HostSystem":
			hosts[read.ref.Value] = text(read.values["name"])
		case read.ref.Type == "Task":
			recent := task{ref: read.ref}
			recent.setAll(read.values)
			tasks[recent.entity] = append(tasks[recent.entity], recent)
		case read.err != nil:
			return nil, nil, fmt.Errorf("reading %s: %w", read.ref.Value, read.err)
		case read.ref.Type == "Folder":
			readable = append(readable, read.ref)
		default:
			vms = append(vms, newVMDetail(read))
		}
	}
	for _, vm := range vms {
		vm.hostName = hosts[vm.host]
		vm.tasks = tasks[vm.ref]
	}
	slices.SortFunc(vms, func(a, b *vmDetail) int { return compareAge(a.ref, b.ref) })
	return vms, readable, nil
}

func newVMDetail(read properties) *vmDetail {
	hasSnapshot := len(as[types.ArrayOfManagedObjectReference](read.values["rootSnapshot"]).ManagedObjectReference) > 0
	atPowerOff := types.VirtualMachinePowerOffBehavior(text(read.values["config.flags.snapshotPowerOffBehavior"]))
	return &vmDetail{
		hasNetworkArgs:  text(read.values[networkArgsPath]) != "",
		revertsWhenOff:  hasSnapshot && atPowerOff == types.VirtualMachinePowerOffBehaviorRevert,
		vmSummary:       summarize(read),
		pool:            as[moref](read.values["resourcePool"]),
		managedBy:       as[types.ManagedByInfo](read.values["config.managedBy"]).ExtensionKey,
		plan:            text(read.values[planPath]),
		storedDisks:     text(read.values[disksPath]),
		changeVersion:   text(read.values["config.changeVersion"]),
		hardwareVersion: text(read.values["config.version"]),
		devices:         as[types.ArrayOfVirtualDevice](read.values["config.hardware.device"]).VirtualDevice,
		toolsRunning: text(read.values["guest.toolsRunningStatus"]) ==
			string(types.VirtualMachineToolsRunningStatusGuestToolsRunning),
	}
}
