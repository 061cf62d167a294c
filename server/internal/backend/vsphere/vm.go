package vsphere

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

var (
	marksPath    = extraConfigPath(marksKey)
	planPath     = extraConfigPath(planKey)
	progressPath = extraConfigPath(progressKey)

	// These lists name single extraConfig keys, never all of extraConfig, because that holds the bootstrap data.
	identityPaths = []string{"config.instanceUuid", "config.uuid", "config.template", marksPath}
	summaryPaths  = slices.Concat(identityPaths, []string{
		planPath, progressPath, "parent", "runtime.powerState", "runtime.connectionState", "runtime.host",
		"guest.net", "guest.hostName",
	})
	detailPaths = slices.Concat(summaryPaths, []string{
		"config.changeVersion", "config.version", "config.hardware.device", "config.files.vmPathName",
		"guest.toolsRunningStatus",
	})
)

// vmSummary is all that a report needs of a VM. The watch keeps one for every VM in the datacenter.
type vmSummary struct {
	ref          moref
	instanceUUID string
	biosUUID     string
	template     bool
	marks        *marks
	progress     progress
	// badMarks and badProgress mean that the key is there and cannot be decoded.
	badMarks, badProgress bool

	folder     string
	host       string
	power      types.VirtualMachinePowerState
	connection types.VirtualMachineConnectionState
	ips        []guestIP
	network    plannedNetwork
	guestName  string
}

func (v *vmSummary) set(path string, value any) {
	switch path {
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
	case progressPath:
		v.progress = progress{}
		v.badProgress = false
		if stored := text(value); stored != "" {
			if err := json.Unmarshal([]byte(stored), &v.progress); err != nil {
				v.badProgress = true
			}
		}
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
	return summary
}

// isMachine reports whether Lathe created this VM. A copy of such a VM has the same marks, but neither of its UUIDs.
func (v *vmSummary) isMachine() bool {
	if v.marks == nil || v.template {
		return false
	}
	return v.biosUUID == v.marks.BIOSUUID || v.instanceUUID == instanceUUID(moref{Value: v.marks.Datacenter}, v.marks.Name)
}

// machineName returns v's machine name, or "" if v is not one of Lathe's machines in this datacenter.
func (d *datacenter) machineName(v *vmSummary) string {
	if !v.isMachine() || v.marks.Datacenter != d.ref.Value {
		return ""
	}
	return v.marks.Name
}

func (v *vmSummary) reachable() bool {
	return v.connection == types.VirtualMachineConnectionStateConnected
}

func (v *vmSummary) on() bool { return v.power == types.VirtualMachinePowerStatePoweredOn }

func (v *vmSummary) off() bool              { return v.power == types.VirtualMachinePowerStatePoweredOff }
func (v *vmSummary) lookupHint() lookupHint { return lookupHint{VM: v.ref.Value, Folder: v.folder} }

// vmDetail is all that changing a VM needs.
type vmDetail struct {
	vmSummary
	hostName        string
	tasks           []task
	plan            string
	changeVersion   string
	hardwareVersion string
	devices         object.VirtualDeviceList
	vmxPath         string
	toolsRunning    bool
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
	return &vmDetail{
		vmSummary:       summarize(read),
		plan:            text(read.values[planPath]),
		changeVersion:   text(read.values["config.changeVersion"]),
		hardwareVersion: text(read.values["config.version"]),
		devices:         as[types.ArrayOfVirtualDevice](read.values["config.hardware.device"]).VirtualDevice,
		vmxPath:         text(read.values["config.files.vmPathName"]),
		toolsRunning: text(read.values["guest.toolsRunningStatus"]) ==
			string(types.VirtualMachineToolsRunningStatusGuestToolsRunning),
	}
}

// isNamed reports whether vm is the machine called name. It fails where that cannot be told.
func (d *datacenter) isNamed(vm *vmDetail, name string) (bool, error) {
	switch {
	case vm.biosUUID == "":
		return false, fault.New(fault.BackendError, "vCenter cannot read the configuration of %s, which is %s",
			vm.ref.Value, vm.connection).After(unreadableRetry)
	case vm.badMarks && !vm.template && vm.instanceUUID == instanceUUID(d.ref, name):
		return false, fault.New(fault.BackendError, "the %s key of %s is damaged", marksKey, vm.ref.Value)
	}
	return d.machineName(&vm.vmSummary) == name, nil
}
