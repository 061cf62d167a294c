package vsphere

import (
	"context"
	"fmt"
	"slices"

	"github.com/vmware/govmomi/pbm"
	pbmmethods "github.com/vmware/govmomi/pbm/methods"
	pbmtypes "github.com/vmware/govmomi/pbm/types"
	"github.com/vmware/govmomi/vim25/types"
)

// dataServiceNamespace is that of a policy's host-based services, such as encryption and Storage I/O Control.
const dataServiceNamespace = "com.vmware.storageprofile.dataservice"

// storagePolicy is a policy and its compatible datastores. id is empty if no policy has the requested name.
type storagePolicy struct {
	id         string
	datastores []moref
	// afterClone means that vCenter would refuse a clone that applies the policy.
	afterClone bool
}

// choosePolicy looks up the spec's storage policy, and puts it in the clone request and the plan. It returns nil if the
// spec has none, or if it has recorded that there is no such policy.
func (b *builder) choosePolicy(ctx context.Context) (*storagePolicy, error) {
	name := b.spec.GetStoragePolicy()
	if name == "" {
		return nil, nil
	}
	policy, err := b.inventory.policies.Get(ctx, name, func() (storagePolicy, error) {
		return b.datacenter.readPolicy(ctx, name, b.inventory.match("", "Datastore"))
	})
	if err != nil {
		return nil, err
	}
	if policy.id == "" {
		b.refuseFromInventory("storage_policy", "storage policy %q was not found", name)
		return nil, nil
	}
	b.plan.StoragePolicy = policy.id
	if !policy.afterClone {
		b.profile = profileSpec(policy.id)
		b.request.Spec.Location.Profile = b.profile
		b.config.VmProfile = b.profile
	}
	return &policy, nil
}

func profileSpec(id string) []types.BaseVirtualMachineProfileSpec {
	return []types.BaseVirtualMachineProfileSpec{&types.VirtualMachineDefinedProfileSpec{ProfileId: id}}
}

func (d *datacenter) policyClient(ctx context.Context) (*pbm.Client, error) {
	content, err := pbmmethods.PbmRetrieveServiceContent(ctx, policyAPI{d}, &pbmtypes.PbmRetrieveServiceContent{This: pbm.ServiceInstance})
	if err != nil {
		return nil, fmt.Errorf("reaching the storage policy service: %w", err)
	}
	return &pbm.Client{ServiceContent: content.Returnval, RoundTripper: policyAPI{d}}, nil
}

// readPolicy finds a storage policy, and which of the datastores fit it.
func (d *datacenter) readPolicy(ctx context.Context, name string, datastores []*entity) (storagePolicy, error) {
	client, err := d.policyClient(ctx)
	if err != nil {
		return storagePolicy{}, err
	}
	profiles, err := readProfiles(ctx, client)
	if err != nil {
		return storagePolicy{}, err
	}
	i := slices.IndexFunc(profiles, func(profile pbmtypes.BasePbmProfile) bool { return profile.GetPbmProfile().Name == name })
	if i < 0 {
		return storagePolicy{}, nil
	}
	id := profiles[i].GetPbmProfile().ProfileId
	policy := storagePolicy{id: id.UniqueId}
	policy.datastores, err = fittingDatastores(ctx, client, id, datastores)
	if err != nil {
		return storagePolicy{}, err
	}
	policy.afterClone, err = mustFollowClone(ctx, client, profiles[i])
	if err != nil {
		return storagePolicy{}, err
	}
	return policy, nil
}

// fittingDatastores returns those of the datastores that fit a storage policy.
func fittingDatastores(ctx context.Context, client *pbm.Client, id pbmtypes.PbmProfileId, datastores []*entity) ([]moref, error) {
	hubs := make([]pbmtypes.PbmPlacementHub, len(datastores))
	for i, datastore := range datastores {
		hubs[i] = pbmtypes.PbmPlacementHub{HubType: datastore.ref.Type, HubId: datastore.ref.Value}
	}
	result, err := client.CheckRequirements(ctx, hubs, nil,
		[]pbmtypes.BasePbmPlacementRequirement{&pbmtypes.PbmPlacementCapabilityProfileRequirement{ProfileId: id}})
	if err != nil {
		return nil, fmt.Errorf("checking datastores against the storage policy: %w", err)
	}
	fitting := result.CompatibleDatastores()
	return filter(refsOf(datastores), func(datastore moref) bool {
		return slices.ContainsFunc(fitting, func(hub pbmtypes.PbmPlacementHub) bool { return hub.HubId == datastore.Value })
	}), nil
}

// readProfiles returns every storage policy.
func readProfiles(ctx context.Context, client *pbm.Client) ([]pbmtypes.BasePbmProfile, error) {
	storage := pbmtypes.PbmProfileResourceType{ResourceType: string(pbmtypes.PbmProfileResourceTypeEnumSTORAGE)}
	ids, err := client.QueryProfile(ctx, storage, string(pbmtypes.PbmProfileCategoryEnumREQUIREMENT))
	var profiles []pbmtypes.BasePbmProfile
	if err == nil && len(ids) > 0 {
		profiles, err = client.RetrieveContent(ctx, ids)
	}
	if err != nil {
		return nil, fmt.Errorf("reading storage policies: %w", err)
	}
	return profiles, nil
}

// mustFollowClone reports whether a policy has a host-based service, which vCenter refuses to apply during a clone.
// Encryption is the exception: a clone can encrypt, and then the bootstrap data is never stored in the clear.
func mustFollowClone(ctx context.Context, client *pbm.Client, profile pbmtypes.BasePbmProfile) (bool, error) {
	if !hasDataService(profile) {
		return false, nil
	}
	encrypts, err := client.SupportsEncryption(ctx, profile.GetPbmProfile().ProfileId.UniqueId)
	if err != nil {
		return false, fmt.Errorf("reading the storage policy's host-based services: %w", err)
	}
	return !encrypts, nil
}

func hasDataService(profile pbmtypes.BasePbmProfile) bool {
	capabilities, ok := profile.(pbmtypes.BasePbmCapabilityProfile)
	if !ok {
		return false
	}
	constraints, ok := capabilities.GetPbmCapabilityProfile().Constraints.(*pbmtypes.PbmCapabilitySubProfileConstraints)
	if !ok {
		return false
	}
	for _, rules := range constraints.SubProfiles {
		for _, capability := range rules.Capability {
			if capability.Id.Namespace == dataServiceNamespace {
				return true
			}
		}
	}
	return false
}

// addMissingPolicy adds to spec the changes that give a storage policy to the VM's home directory and to each disk
// made with the VM, where the clone has left them without it.
func (f *foundVM) addMissingPolicy(ctx context.Context, id string, spec *types.VirtualMachineConfigSpec) error {
	if id == "" {
		return nil
	}
	home := pbmtypes.PbmServerObjectRef{ObjectType: string(pbmtypes.PbmObjectTypeVirtualMachine), Key: f.vm.ref.Value}
	objects := []pbmtypes.PbmServerObjectRef{home}
	disks := slices.DeleteFunc(disksOf(f.vm.devices), func(disk *types.VirtualDisk) bool {
		return !slices.Contains(f.vm.marks.Disks, slotOf(f.vm.devices, &disk.VirtualDevice))
	})
	keyOf := func(disk *types.VirtualDisk) string { return fmt.Sprintf("%s:%d", f.vm.ref.Value, disk.Key) }
	for _, disk := range disks {
		objects = append(objects, pbmtypes.PbmServerObjectRef{ObjectType: string(pbmtypes.PbmObjectTypeVirtualDiskId), Key: keyOf(disk)})
	}
	hasPolicy, err := f.datacenter.keysWithPolicy(ctx, id, objects)
	if err != nil {
		return err
	}
	if !hasPolicy[home.Key] {
		spec.VmProfile = profileSpec(id)
	}
	for _, disk := range disks {
		if !hasPolicy[keyOf(disk)] {
			editOf(spec, disk).Profile = profileSpec(id)
		}
	}
	return nil
}

// keysWithPolicy returns the keys of those VMs and disks that have a storage policy.
func (d *datacenter) keysWithPolicy(ctx context.Context, id string, objects []pbmtypes.PbmServerObjectRef) (map[string]bool, error) {
	client, err := d.policyClient(ctx)
	if err != nil {
		return nil, err
	}
	results, err := client.QueryAssociatedProfiles(ctx, objects)
	if err != nil {
		return nil, fmt.Errorf("reading the VM's storage policies: %w", err)
	}
	keys := map[string]bool{}
	for _, result := range results {
		keys[result.Object.Key] = slices.ContainsFunc(result.ProfileId, func(has pbmtypes.PbmProfileId) bool { return has.UniqueId == id })
	}
	return keys, nil
}

// editOf returns spec's change to a disk, and adds one that changes nothing if there is none yet.
func editOf(spec *types.VirtualMachineConfigSpec, disk *types.VirtualDisk) *types.VirtualDeviceConfigSpec {
	for _, planned := range spec.DeviceChange {
		if edit := planned.GetVirtualDeviceConfigSpec(); edit.Device.GetVirtualDevice().Key == disk.Key {
			return edit
		}
	}
	edit := change(types.VirtualDeviceConfigSpecOperationEdit, disk)
	spec.DeviceChange = append(spec.DeviceChange, edit)
	return edit
}
