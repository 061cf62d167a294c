package vcenter

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"
	"go.yaml.in/yaml/v3"
)

// This file makes and destroys VMs as cluster-api-provider-vsphere (CAPV) does: see Clone in its
// pkg/services/govmomi/vcenter/clone.go, and ReconcileVM and DestroyVM in pkg/services/govmomi/service.go. None of it counts as a call.

// CAPVSpec is the part of a VSphereVM that the simulator acts on. Only Name is required.
type CAPVSpec struct {
	// Name is the VM's name and its guest's host name.
	Name string
	// InstanceUUID is the VSphereVM's UID. The default is a random one.
	InstanceUUID string
	// Template defaults to the constant of that name.
	Template string
	// Folder is a path below the datacenter's VM folder. What is missing is made.
	Folder []string
	// Pool is the id that AddResourcePool has returned. The default is the root pool of Cluster.
	Pool string
	// FullClone copies the template's disks. The default is a linked clone, if the template has a snapshot.
	FullClone bool
	// CPUs defaults to 2, and MemoryMiB to 2048.
	CPUs      int32
	MemoryMiB int64
	// DataDisksGiB has the sizes of further disks, which go in the VM's directory.
	DataDisksGiB []int64
	// UserData is cloud-config, unless Ignition is set.
	UserData []byte
	Ignition bool
	// Addresses are the static addresses of the VM's one card, which is on Network. Without any it uses DHCP for IPv4.
	Addresses          []netip.Prefix
	Gateway4, Gateway6 string
	Nameservers        []string
}

// CAPVMachine is what CAPV reports of a VM.
type CAPVMachine struct {
	// ID is the VM's managed object id.
	ID                   string
	BIOSUUID, ProviderID string
	On                   bool
	// Addresses are those of the VM's cards, but for link-local ones. There are none until the guest has booted.
	Addresses []string
}

// CreateCAPVMachine clones a VM, gives it its metadata and switches it on. It does not wait for the guest. If a VM has the
// spec's instance UUID already, that one is returned.
func (v *VCenter) CreateCAPVMachine(spec CAPVSpec) (machine CAPVMachine, err error) {
	v.locked(func() {
		vm := v.firstVM(func(vm *simulator.VirtualMachine) bool { return vm.Config.InstanceUuid == spec.InstanceUUID })
		if vm == nil {
			vm, err = v.runAsCAPV(spec)
		}
		if err == nil {
			machine = describeAsCAPV(vm)
		}
	})
	return machine, err
}

// FindCAPVMachine looks for a VM by its BIOS UUID.
func (v *VCenter) FindCAPVMachine(biosUUID string) (machine CAPVMachine, found bool) {
	v.locked(func() {
		if vm := v.withBIOSUUID(biosUUID); vm != nil {
			machine = describeAsCAPV(vm)
			found = true
		}
	})
	return machine, found
}

// DestroyCAPVMachine cuts the power of the VM with a BIOS UUID, and destroys it with every attached disk, whatever marks it has.
// It succeeds if there is no such VM.
func (v *VCenter) DestroyCAPVMachine(biosUUID string) error {
	machine, found := v.FindCAPVMachine(biosUUID)
	if !found {
		return nil
	}
	return v.Destroy(ByID(machine.ID))
}

func (v *VCenter) withBIOSUUID(biosUUID string) *simulator.VirtualMachine {
	return v.firstVM(func(vm *simulator.VirtualMachine) bool { return strings.EqualFold(vm.Config.Uuid, biosUUID) })
}

// firstVM returns the oldest VM that matches, or nil.
func (v *VCenter) firstVM(matches func(*simulator.VirtualMachine) bool) *simulator.VirtualMachine {
	vms := v.named("")
	if i := slices.IndexFunc(vms, matches); i >= 0 {
		return vms[i]
	}
	return nil
}

func (v *VCenter) runAsCAPV(spec CAPVSpec) (*simulator.VirtualMachine, error) {
	vm, err := v.cloneAsCAPV(spec)
	if err != nil {
		return nil, fmt.Errorf("cloning %q: %w", spec.Name, err)
	}
	// The metadata names the card by its MAC address, which is not known before the clone.
	metadata, err := capvMetadata(spec, cardsOf(vm)[0].MacAddress)
	if err != nil {
		return nil, err
	}
	if fault := v.reconfigure(vm, types.VirtualMachineConfigSpec{ExtraConfig: encodedKey("guestinfo.metadata", metadata)}); fault != nil {
		return nil, asError(fault)
	}
	return vm, asError(v.powerOn(vm))
}

func (v *VCenter) cloneAsCAPV(spec CAPVSpec) (*simulator.VirtualMachine, error) {
	templates := v.named(cmp.Or(spec.Template, Template))
	pool := moref{Type: "ResourcePool", Value: cmp.Or(spec.Pool, v.cluster().ResourcePool.Value)}
	switch {
	case spec.Name == "":
		return nil, errors.New("the spec has no name")
	case len(templates) == 0:
		return nil, fmt.Errorf("there is no template %q", spec.Template)
	case v.objects.Get(pool) == nil:
		return nil, fmt.Errorf("there is no resource pool %q", spec.Pool)
	}
	template := templates[0]
	dataKey := "guestinfo.userdata"
	if spec.Ignition {
		dataKey = "guestinfo.ignition.config.data"
	}
	request := types.CloneVM_Task{Name: spec.Name, Folder: v.folder(spec.Folder)}
	request.Spec.Location.Pool = &pool
	request.Spec.Config = &types.VirtualMachineConfigSpec{
		InstanceUuid: cmp.Or(spec.InstanceUUID, uuid.NewString()),
		NumCPUs:      max(spec.CPUs, 2),
		MemoryMB:     cmp.Or(spec.MemoryMiB, 2048),
		Flags:        &types.VirtualMachineFlagInfo{DiskUuidEnabled: new(true)},
		ExtraConfig:  encodedKey(dataKey, spec.UserData),
		DeviceChange: capvDeviceChanges(template, spec.DataDisksGiB),
	}
	if !spec.FullClone && template.Snapshot != nil {
		request.Spec.Snapshot = template.Snapshot.CurrentSnapshot
		request.Spec.Location.DiskMoveType = string(types.VirtualMachineRelocateDiskMoveOptionsCreateNewChildDiskBacking)
	}
	if fault := v.clone(template, request, moref{}); fault != nil {
		return nil, asError(fault)
	}
	siblings := v.objects.Get(request.Folder).(*simulator.Folder).ChildEntity
	return v.objects.Get(siblings[len(siblings)-1]).(*simulator.VirtualMachine), nil
}

// capvDeviceChanges adds the data disks after the template's, and replaces the template's cards with a new one.
func capvDeviceChanges(template *simulator.VirtualMachine, dataDisksGiB []int64) []types.BaseVirtualDeviceConfigSpec {
	const controllerUnit = 7
	var changes []types.BaseVirtualDeviceConfigSpec
	unit := int32(len(disksOf(template)))
	for _, gib := range dataDisksGiB {
		if unit == controllerUnit {
			unit++
		}
		changes = append(changes, addDisk(-unit, unit, gib, ""))
		unit++
	}
	for _, old := range object.VirtualDeviceList(template.Config.Hardware.Device).SelectByType((*types.VirtualEthernetCard)(nil)) {
		changes = append(changes, &types.VirtualDeviceConfigSpec{Operation: types.VirtualDeviceConfigSpecOperationRemove, Device: old})
	}
	card := &types.VirtualVmxnet3{}
	card.Key = -100
	card.AddressType = string(types.VirtualEthernetCardMacTypeGenerated)
	card.Backing = &types.VirtualEthernetCardNetworkBackingInfo{
		VirtualDeviceDeviceBackingInfo: types.VirtualDeviceDeviceBackingInfo{DeviceName: Network},
	}
	return append(changes, &types.VirtualDeviceConfigSpec{Operation: types.VirtualDeviceConfigSpecOperationAdd, Device: card})
}

// capvMetadata has the keys that GetMachineMetadata in CAPV's pkg/util/machines.go sets for one card.
func capvMetadata(spec CAPVSpec, mac string) ([]byte, error) {
	usesDHCP := len(spec.Addresses) == 0
	card := map[string]any{
		"match": map[string]string{"macaddress": mac}, "set-name": "eth0", "wakeonlan": true,
		"dhcp4": usesDHCP, "dhcp6": false, "accept-ra": false,
	}
	if !usesDHCP {
		card["addresses"] = spec.Addresses
	}
	if spec.Gateway4 != "" {
		card["gateway4"] = spec.Gateway4
	}
	if spec.Gateway6 != "" {
		card["gateway6"] = spec.Gateway6
	}
	if len(spec.Nameservers) > 0 {
		card["nameservers"] = map[string][]string{"addresses": spec.Nameservers}
	}
	return yaml.Marshal(map[string]any{
		"instance-id":     spec.Name,
		"local-hostname":  spec.Name,
		"wait-on-network": map[string]bool{"ipv4": usesDHCP, "ipv6": false},
		"network":         map[string]any{"version": 2, "ethernets": map[string]any{"id0": card}},
	})
}

// encodedKey returns the options that set a guestinfo key in base64, or none if there is no content.
func encodedKey(key string, content []byte) []types.BaseOptionValue {
	if len(content) == 0 {
		return nil
	}
	return []types.BaseOptionValue{
		&types.OptionValue{Key: key, Value: base64.StdEncoding.EncodeToString(content)},
		&types.OptionValue{Key: key + ".encoding", Value: "base64"},
	}
}

func cardsOf(vm *simulator.VirtualMachine) []*types.VirtualEthernetCard {
	var cards []*types.VirtualEthernetCard
	for _, device := range vm.Config.Hardware.Device {
		if card, isCard := device.(types.BaseVirtualEthernetCard); isCard {
			cards = append(cards, card.GetVirtualEthernetCard())
		}
	}
	return cards
}

// describeAsCAPV matches what VMware Tools reports to the cards by MAC address, as GetNetworkStatus in CAPV's
// pkg/services/govmomi/net/net.go does.
func describeAsCAPV(vm *simulator.VirtualMachine) CAPVMachine {
	machine := CAPVMachine{
		ID: vm.Self.Value, BIOSUUID: vm.Config.Uuid, ProviderID: "vsphere://" + vm.Config.Uuid,
		On: vm.Runtime.PowerState == types.VirtualMachinePowerStatePoweredOn,
	}
	for _, card := range cardsOf(vm) {
		for _, nic := range vm.Guest.Net {
			if strings.EqualFold(nic.MacAddress, card.MacAddress) {
				machine.Addresses = append(machine.Addresses, nic.IpAddress...)
			}
		}
	}
	machine.Addresses = slices.DeleteFunc(machine.Addresses, func(text string) bool {
		address, err := netip.ParseAddr(text)
		return err != nil || !address.IsGlobalUnicast()
	})
	return machine
}
