package vcenter

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/simulator/esx"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// govmomi's clone drops most of its spec and every error in it, so this one makes a VM from the source's config.

func (a *api) CloneVMTask(_ *simulator.Context, req *types.CloneVM_Task) soap.HasFault {
	v, place := a.v, req.Spec.Location
	for _, ref := range []*moref{&req.Folder, place.Pool, place.Datastore, place.Host, req.Spec.Snapshot} {
		if ref != nil && v.objects.Get(*ref) == nil {
			return refuse("The object has already been deleted or has not been completely created", &types.ManagedObjectNotFound{Obj: *ref})
		}
	}
	v.clones = append(v.clones, *req)
	task := v.startTask("CloneVM_Task", req.This, func(source *simulator.VirtualMachine) types.BaseMethodFault {
		return v.clone(source, types.MustDeepCopy(*req))
	})
	v.post(&types.VmBeingClonedEvent{DestName: req.Name, DestFolder: types.FolderEventArgument{Folder: req.Folder}}, task.Info.EventChainId)
	return &methods.CloneVM_TaskBody{Res: &types.CloneVM_TaskResponse{Returnval: task.Self}}
}

// Clones returns the clone requests that were accepted, oldest first.
func (v *VCenter) Clones() (clones []types.CloneVM_Task) {
	v.locked(func() { clones = slices.Clone(v.clones) })
	return clones
}

func (v *VCenter) clone(source *simulator.VirtualMachine, req types.CloneVM_Task) types.BaseMethodFault {
	place, from := req.Spec.Location, source.Config
	linked := place.DiskMoveType == string(types.VirtualMachineRelocateDiskMoveOptionsCreateNewChildDiskBacking)
	switch {
	case place.Pool == nil && source.Config.Template:
		return &types.InvalidArgument{InvalidProperty: "spec.location.pool"}
	case req.Spec.Snapshot != nil:
		from = &v.objects.Get(*req.Spec.Snapshot).(*simulator.VirtualMachineSnapshot).Config
	case linked:
		return &types.InvalidArgument{InvalidProperty: "spec.snapshot"}
	}
	pool := *cmp.Or(place.Pool, source.ResourcePool)
	if cluster, ok := v.ownerOf(pool).(*simulator.ClusterComputeResource); ok && place.Host == nil && !hasDRS(cluster) {
		return &types.InvalidArgument{InvalidProperty: "spec.location.host"}
	}

	config := *cmp.Or(req.Spec.Config, &types.VirtualMachineConfigSpec{})
	config.Name, config.GuestId, config.Version = req.Name, from.GuestId, from.Version
	config.NumCPUs = cmp.Or(config.NumCPUs, from.Hardware.NumCPU)
	config.NumCoresPerSocket = cmp.Or(config.NumCoresPerSocket, from.Hardware.NumCoresPerSocket)
	config.MemoryMB = cmp.Or(config.MemoryMB, int64(from.Hardware.MemoryMB))
	config.ExtraConfig = slices.Concat(from.ExtraConfig, config.ExtraConfig)
	var fault types.BaseMethodFault
	config.DeviceChange, fault = cloneDevices(from.Hardware.Device, config.DeviceChange, linked)
	if fault != nil {
		return fault
	}
	datastore := v.objects.Get(*cmp.Or(place.Datastore, &source.Datastore[0])).(*simulator.Datastore)
	vm, fault := v.create(config, req.Folder, pool, place.Host, datastore.Name)
	if fault != nil {
		return fault
	}
	v.images[vm.Self] = cmp.Or(v.images[source.Self], source.Name)
	if linked {
		parents := object.VirtualDeviceList(from.Hardware.Device)
		for _, disk := range disksOf(vm) {
			if parent, ok := parents.FindByKey(disk.Key).(*types.VirtualDisk); ok {
				backingOf(disk).Parent = new(*backingOf(parent))
			}
		}
	}
	return nil
}

func (v *VCenter) ownerOf(pool moref) mo.Reference {
	return v.objects.Get(v.objects.Get(pool).(*simulator.ResourcePool).Owner)
}

func hasDRS(cluster *simulator.ClusterComputeResource) bool {
	enabled := cluster.ConfigurationEx.(*types.ClusterConfigInfoEx).DrsConfig.Enabled
	return enabled != nil && *enabled
}

// cloneDevices returns the additions that give a new VM the source's devices, with changes.
func cloneDevices(source []types.BaseVirtualDevice, changes []types.BaseVirtualDeviceConfigSpec, linked bool) (
	[]types.BaseVirtualDeviceConfigSpec, types.BaseMethodFault,
) {
	devices := object.VirtualDeviceList(types.MustDeepCopy(types.ArrayOfVirtualDevice{VirtualDevice: source}).VirtualDevice)
	assignKeys(devices, changes)
	for i, change := range changes {
		spec, invalid := change.GetVirtualDeviceConfigSpec(), &types.InvalidDeviceSpec{DeviceIndex: int32(i)}
		old := devices.FindByKey(spec.Device.GetVirtualDevice().Key)
		oldDisk, isDisk := old.(*types.VirtualDisk)
		switch {
		case spec.Operation == types.VirtualDeviceConfigSpecOperationAdd:
			if _, isDisk := spec.Device.(*types.VirtualDisk); isDisk && spec.FileOperation != types.VirtualDeviceConfigSpecFileOperationCreate {
				return nil, invalid
			}
			devices = append(devices, spec.Device)
		case old == nil:
			return nil, invalid
		case spec.Operation == types.VirtualDeviceConfigSpecOperationRemove:
			devices = slices.DeleteFunc(devices, func(device types.BaseVirtualDevice) bool { return device == old })
		case !isDisk || linked || spec.Device.(*types.VirtualDisk).CapacityInKB < oldDisk.CapacityInKB:
			return nil, &types.InvalidDeviceOperation{InvalidDeviceSpec: *invalid}
		default:
			grown := spec.Device.(*types.VirtualDisk)
			oldDisk.CapacityInKB, oldDisk.CapacityInBytes = grown.CapacityInKB, grown.CapacityInBytes
		}
	}
	var additions []types.BaseVirtualDeviceConfigSpec
	for _, device := range devices {
		add := &types.VirtualDeviceConfigSpec{Operation: types.VirtualDeviceConfigSpecOperationAdd, Device: device}
		switch typed := device.(type) {
		case *types.VirtualDisk:
			backing := backingOf(typed)
			backing.FileName, backing.Uuid, backing.Parent, typed.VDiskId = "", "", nil, nil
			add.FileOperation = types.VirtualDeviceConfigSpecFileOperationCreate
		case types.BaseVirtualEthernetCard:
			if card := typed.GetVirtualEthernetCard(); card.AddressType != string(types.VirtualEthernetCardMacTypeManual) {
				card.MacAddress = ""
			}
		}
		// govmomi gives every VM these by itself.
		if object.VirtualDeviceList(esx.VirtualDevice).FindByKey(device.GetVirtualDevice().Key) == nil {
			additions = append(additions, add)
		}
	}
	return additions, nil
}

func (v *VCenter) create(config types.VirtualMachineConfigSpec, folderRef, pool moref, host *moref, datastore string) (
	*simulator.VirtualMachine, types.BaseMethodFault,
) {
	folder := v.objects.Get(folderRef).(*simulator.Folder)
	if namesake := v.objects.FindByName(config.Name, folder.ChildEntity); namesake != nil {
		return nil, &types.DuplicateName{Name: config.Name, Object: namesake.Reference()}
	}
	if cores := config.NumCoresPerSocket; cores != nil && config.NumCPUs%*cores != 0 {
		return nil, &types.InvalidArgument{InvalidProperty: "configSpec.numCoresPerSocket"}
	}
	if config.MemoryMB%4 != 0 {
		return nil, &types.InvalidArgument{InvalidProperty: "configSpec.memoryMB"}
	}
	config.Uuid, config.InstanceUuid = cmp.Or(config.Uuid, uuid.NewString()), cmp.Or(config.InstanceUuid, uuid.NewString())
	base := fmt.Sprintf("[%s] %s", datastore, config.Name)
	for i := 1; os.Mkdir(v.localPath(base), 0o700) != nil && i < 100; i++ {
		base = fmt.Sprintf("[%s] %s_%d", datastore, config.Name, i)
	}
	base += "/" + config.Name
	config.Files = &types.VirtualMachineFileInfo{VmPathName: base + ".vmx"}
	for _, change := range config.DeviceChange {
		if disk, ok := change.GetVirtualDeviceConfigSpec().Device.(*types.VirtualDisk); ok {
			backingOf(disk).FileName = fmt.Sprintf("%s_%d.vmdk", base, disk.Key)
		}
	}
	v.assignMACAddresses(config.DeviceChange)
	options := config.ExtraConfig
	config.ExtraConfig = nil
	ref, fault := v.settle(folder.CreateVMTask(v.admin(), &types.CreateVM_Task{This: folderRef, Config: config, Pool: pool, Host: host}))
	if fault != nil {
		return nil, fault
	}
	vm := v.objects.Get(ref).(*simulator.VirtualMachine)
	v.configured(vm, options)
	v.stopGuest(vm)
	return vm, nil
}
