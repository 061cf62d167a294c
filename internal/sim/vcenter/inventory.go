package vcenter

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vapi/rest"
	"github.com/vmware/govmomi/vapi/tags"
	"github.com/vmware/govmomi/vim25"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

const kibPerGiB = 1 << 20

func asError(fault types.BaseMethodFault) error {
	if fault == nil {
		return nil
	}
	return fmt.Errorf("%T: %+v", fault, fault)
}

func (v *VCenter) cluster() *simulator.ClusterComputeResource {
	return v.clusterNamed(Cluster)
}

// AddTemplate makes a template like Template under another name.
func (v *VCenter) AddTemplate(name string) (err error) {
	v.locked(func() { err = v.addTemplate(name) })
	return err
}

func (v *VCenter) addTemplate(name string) error {
	v.templates = append(v.templates, name)
	controller := &types.ParaVirtualSCSIController{}
	controller.Key, controller.ScsiCtlrUnitNumber, controller.SharedBus = 1000, 7, types.VirtualSCSISharingNoSharing
	card := &types.VirtualVmxnet3{}
	card.Key, card.AddressType = 4000, string(types.VirtualEthernetCardMacTypeGenerated)
	card.Backing = &types.VirtualEthernetCardNetworkBackingInfo{
		VirtualDeviceDeviceBackingInfo: types.VirtualDeviceDeviceBackingInfo{DeviceName: Network},
	}
	vm, fault := v.create(types.VirtualMachineConfigSpec{
		Name: name, GuestId: string(types.VirtualMachineGuestOsIdentifierUbuntu64Guest), Version: "vmx-15",
		NumCPUs: 2, NumCoresPerSocket: new(int32(2)), MemoryMB: 2048,
		DeviceChange: []types.BaseVirtualDeviceConfigSpec{
			&types.VirtualDeviceConfigSpec{Operation: types.VirtualDeviceConfigSpecOperationAdd, Device: controller},
			addDisk(2000, 0, 20, ""),
			&types.VirtualDeviceConfigSpec{Operation: types.VirtualDeviceConfigSpecOperationAdd, Device: card},
		},
	}, moref{}, v.datacenter.VmFolder, *v.cluster().ResourcePool, nil, Datastore)
	if fault == nil {
		_, fault = v.settle(vm.CreateSnapshotTask(v.admin(), &types.CreateSnapshot_Task{This: vm.Self, Name: Snapshot}))
	}
	if fault == nil {
		fault = faultOf(vm.MarkAsTemplate(&types.MarkAsTemplate{This: vm.Self}))
	}
	return asError(fault)
}

// addDisk puts a new disk on the first controller. With no file name, it goes in the VM's directory.
func addDisk(key, unit int32, gib int64, file string) *types.VirtualDeviceConfigSpec {
	backing := &types.VirtualDiskFlatVer2BackingInfo{DiskMode: string(types.VirtualDiskModePersistent), ThinProvisioned: new(true)}
	backing.FileName = file
	return &types.VirtualDeviceConfigSpec{
		Operation: types.VirtualDeviceConfigSpecOperationAdd, FileOperation: types.VirtualDeviceConfigSpecFileOperationCreate,
		Device: &types.VirtualDisk{
			CapacityInKB:  gib * kibPerGiB,
			VirtualDevice: types.VirtualDevice{Key: key, ControllerKey: 1000, UnitNumber: &unit, Backing: backing},
		},
	}
}

// folder returns the VM folder at a path below the datacenter's, making what is missing.
func (v *VCenter) folder(path []string) moref {
	ref := v.datacenter.VmFolder
	for _, name := range path {
		parent := v.objects.Get(ref).(*simulator.Folder)
		if child := v.objects.FindByName(name, parent.ChildEntity); child != nil {
			ref = child.Reference()
		} else {
			ref = parent.CreateFolder(v.admin(), &types.CreateFolder{Name: name}).(*methods.CreateFolderBody).Res.Returnval
		}
	}
	return ref
}

// AddFolder makes a VM folder and its parents, and returns its id.
func (v *VCenter) AddFolder(path ...string) (id string) {
	v.locked(func() { id = v.folder(path).Value })
	return id
}

// AddResourcePool makes a pool in the cluster, and returns its id.
func (v *VCenter) AddResourcePool(name string) (id string, err error) {
	v.locked(func() {
		root := v.objects.Get(*v.cluster().ResourcePool).(*simulator.ResourcePool)
		answer := root.CreateResourcePool(v.admin(), &types.CreateResourcePool{Name: name, Spec: types.DefaultResourceConfigSpec()})
		err = asError(faultOf(answer))
		if err == nil {
			id = answer.(*methods.CreateResourcePoolBody).Res.Returnval.Value
		}
		v.sizePools()
	})
	return id, err
}

// AddDatastore mounts a new datastore on every host of the first cluster.
func (v *VCenter) AddDatastore(name string) (err error) {
	v.locked(func() { err = v.mount(v.cluster(), name) })
	return err
}

func (v *VCenter) mount(cluster *simulator.ClusterComputeResource, name string) error {
	dir := filepath.Join(filepath.Dir(v.localPath("["+Datastore+"]")), "datastore-"+name)
	err := os.Mkdir(dir, 0o700)
	for _, ref := range cluster.Host {
		host := v.objects.Get(ref).(*simulator.HostSystem)
		system := v.objects.Get(*host.ConfigManager.DatastoreSystem).(*simulator.HostDatastoreSystem)
		if err == nil {
			_, fault := v.settle(system.CreateLocalDatastore(v.admin(), &types.CreateLocalDatastore{Name: name, Path: dir}))
			err = asError(fault)
		}
	}
	return err
}

// DisableDRS switches DRS off in the first cluster.
func (v *VCenter) DisableDRS() {
	v.locked(func() { configOf(v.cluster()).DrsConfig.Enabled = new(false) })
}

// withTags runs work in a REST session of its own.
func (v *VCenter) withTags(work func(context.Context, *tags.Manager) error) error {
	ctx := context.Background()
	address, err := soap.ParseURL(v.URL)
	if err != nil {
		return err
	}
	client := rest.NewClient(&vim25.Client{Client: soap.NewClient(address, true)})
	defer client.CloseIdleConnections()
	if err := client.Login(ctx, url.UserPassword(Username, v.Password())); err != nil {
		return err
	}
	if err := work(ctx, tags.NewManager(client)); err != nil {
		return err
	}
	return client.Logout(ctx)
}

// AddTag makes a tag in a new category, and returns its id.
func (v *VCenter) AddTag(category, name string) (id string, err error) {
	err = v.withTags(func(ctx context.Context, manager *tags.Manager) error {
		categoryID, err := manager.CreateCategory(ctx, &tags.Category{Name: category, Cardinality: "MULTIPLE"})
		if err == nil {
			id, err = manager.CreateTag(ctx, &tags.Tag{Name: name, CategoryID: categoryID})
		}
		return err
	})
	return id, err
}

// TagsOf returns the ids of a VM's tags, in order.
func (v *VCenter) TagsOf(vmID string) (ids []string, err error) {
	err = v.withTags(func(ctx context.Context, manager *tags.Manager) (err error) {
		ids, err = manager.ListAttachedTags(ctx, moref{Type: "VirtualMachine", Value: vmID})
		return err
	})
	slices.Sort(ids)
	return ids, err
}

// Tag attaches a tag to a VM.
func (v *VCenter) Tag(vmID, tagID string) error {
	return v.withTags(func(ctx context.Context, manager *tags.Manager) error {
		return manager.AttachTag(ctx, tagID, moref{Type: "VirtualMachine", Value: vmID})
	})
}

// markUplinks sets the API's DVPortgroupConfigInfo.uplink on each switch's uplink port group, which govmomi only names so.
func (v *VCenter) markUplinks() {
	for _, entity := range v.objects.All("DistributedVirtualPortgroup") {
		group := entity.(*simulator.DistributedVirtualPortgroup)
		group.Config.Uplink = new(strings.Contains(group.Name, "-DVUplinks"))
	}
}
