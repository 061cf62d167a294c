package vsphere

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// dynamicPCIHardware is the first hardware version in which a PCI device can be requested by vendor and device ID.
const dynamicPCIHardware = 17

// hardwareNumber returns 19 for "vmx-19", and 0 for "".
func hardwareNumber(version string) int {
	number, _ := strconv.Atoi(strings.TrimPrefix(version, "vmx-"))
	return number
}

// setCompute sets the CPUs, memory and related options. from is nil if the template field is invalid; like the other
// setters, it then still validates what it can.
func (b *builder) setCompute(from *source) {
	var inherited hardware
	if from != nil {
		inherited = from.hardware
	}
	cpus := cmp.Or(b.spec.GetCpus(), inherited.cpus)
	cores := b.spec.GetCoresPerSocket()
	switch {
	case cores != 0 && cpus%cores != 0:
		b.refuseFromInventory("cores_per_socket", "must divide the %d CPUs", cpus)
	case cores == 0 && inherited.coresPerSocket != 0 && cpus%inherited.coresPerSocket != 0:
		cores = cpus
	}
	b.config.NumCPUs = b.spec.GetCpus()
	if cores != 0 {
		b.config.NumCoresPerSocket = &cores
	}

	if b.spec.GetMemoryMib()%4 != 0 {
		b.refuse("memory_mib", "must be a multiple of 4")
	}
	b.config.MemoryMB = int64(b.spec.GetMemoryMib())
	b.config.CpuAllocation = b.allocation("cpu_allocation", b.spec.GetCpuAllocation())
	b.config.MemoryAllocation = b.allocation("memory_allocation", b.spec.GetMemoryAllocation())
	memory := cmp.Or(b.spec.GetMemoryMib(), inherited.memoryMiB)
	wanted := b.spec.GetMemoryAllocation()
	switch {
	case memory == 0 || wanted == nil || wanted.Reservation == nil:
	case wanted.GetReservation() > memory:
		b.refuseFromInventory("memory_allocation.reservation", "is more than the %d MiB of memory", memory)
	case wanted.GetReservation() < memory && len(b.spec.GetPciDevices()) > 0:
		b.refuseFromInventory("memory_allocation.reservation", "must be all %d MiB of memory, because of pci_devices", memory)
	}

	b.config.NestedHVEnabled = b.spec.NestedVirtualization
	b.config.MigrateEncryption = b.spec.GetVmotionEncryption()
	if mode := b.spec.GetFaultToleranceEncryption(); mode != "" {
		b.config.FtEncryptionMode = "ftEncryption" + strings.ToUpper(mode[:1]) + mode[1:]
	}
	b.plan.HardwareVersion = b.spec.GetHardwareVersion()
	if wanted := b.plan.HardwareVersion; wanted != "" && hardwareNumber(wanted) < hardwareNumber(inherited.version) {
		b.refuseFromInventory("hardware_version", "is lower than the template's %s", inherited.version)
	}
}

func (b *builder) allocation(field string, wanted *lathev1.VSphereAllocation) *types.ResourceAllocationInfo {
	if wanted == nil {
		return nil
	}
	var info types.ResourceAllocationInfo
	if wanted.Reservation != nil {
		info.Reservation = new(int64(wanted.GetReservation()))
	}
	if wanted.Limit != nil {
		info.Limit = new(int64(wanted.GetLimit()))
		if wanted.GetLimit() >= 0 && wanted.GetReservation() > wanted.GetLimit() {
			b.refuse(field+".reservation", "is more than the limit of %d", wanted.GetLimit())
		}
	}
	if wanted.GetShares() != 0 {
		info.Shares = &types.SharesInfo{Level: types.SharesLevelCustom, Shares: wanted.GetShares()}
	}
	return &info
}

// setPCI adds the PCI devices to the plan and not to the clone request, because they may need the hardware upgrade
// that follows the clone.
func (b *builder) setPCI(from *source) {
	for i, device := range b.spec.GetPciDevices() {
		field := fmt.Sprintf("pci_devices[%d]", i)
		planned := pciDevice{
			VendorID: device.GetVendorId(), DeviceID: device.GetDeviceId(),
			Label: device.GetCustomLabel(), VGPU: device.GetVgpuProfile(),
		}
		switch {
		case planned.VGPU != "":
			if planned != (pciDevice{VGPU: planned.VGPU}) {
				b.refuse(field+".vgpu_profile", "cannot be set together with vendor_id, device_id or custom_label")
			}
		case planned.VendorID == 0 || planned.DeviceID == 0:
			b.refuse(field, "needs both vendor_id and device_id, or vgpu_profile")
		case from != nil && hardwareNumber(cmp.Or(b.plan.HardwareVersion, from.version)) < dynamicPCIHardware:
			b.refuseFromInventory(field, "needs hardware_version vmx-%d or later", dynamicPCIHardware)
		}
		b.plan.PCI = append(b.plan.PCI, planned)
		b.config.MemoryReservationLockedToMax = new(true)
	}
}

func addPCIDevices(devices []pciDevice) []types.BaseVirtualDeviceConfigSpec {
	var changes []types.BaseVirtualDeviceConfigSpec
	for i, device := range devices {
		var backing types.BaseVirtualDeviceBackingInfo = &types.VirtualPCIPassthroughVmiopBackingInfo{Vgpu: device.VGPU}
		if device.VGPU == "" {
			backing = &types.VirtualPCIPassthroughDynamicBackingInfo{
				AllowedDevice: []types.VirtualPCIPassthroughAllowedDevice{{VendorId: device.VendorID, DeviceId: device.DeviceID}},
				CustomLabel:   device.Label,
			}
		}
		changes = append(changes, change(types.VirtualDeviceConfigSpecOperationAdd,
			&types.VirtualPCIPassthrough{VirtualDevice: types.VirtualDevice{Key: int32(-1 - i), Backing: backing}}))
	}
	return changes
}

func change(operation types.VirtualDeviceConfigSpecOperation, device types.BaseVirtualDevice) *types.VirtualDeviceConfigSpec {
	return &types.VirtualDeviceConfigSpec{Operation: operation, Device: device}
}
