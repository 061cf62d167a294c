package vsphere

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	// podKind is what the API calls a datastore cluster.
	podKind        = "StoragePod"
	storageDRSPath = "podStorageDrsEntry.storageDrsConfig.podConfig.enabled"
)

// podChoice is the datastore cluster that a VM goes to. It is zero if the VM goes to a datastore that was named.
type podChoice struct {
	pod *entity
	// datastores are those of its members that can take the VM, emptiest first.
	datastores []moref
}

// storage returns the datastores that match name or, if there is none, the datastore clusters.
func (t tree) storage(name string) []*entity {
	if datastores := t.match(name, "Datastore"); len(datastores) > 0 {
		return datastores
	}
	return t.match(name, podKind)
}

// datastoresIn returns the members of a datastore cluster. Given a datastore, it returns that.
func (t tree) datastoresIn(storage moref) (members []moref) {
	if storage.Type != podKind {
		return []moref{storage}
	}
	for ref, e := range t {
		if as[moref](e.values["parent"]) == storage {
			members = append(members, ref)
		}
	}
	return members
}

func (t tree) summaryOf(datastore moref) types.DatastoreSummary {
	return as[types.DatastoreSummary](t[datastore].values["summary"])
}

// takesVMs reports whether a datastore is accessible and not in maintenance.
func (t tree) takesVMs(datastore moref) bool {
	summary := t.summaryOf(datastore)
	isNormal := summary.MaintenanceMode == "" || summary.MaintenanceMode == string(types.DatastoreSummaryMaintenanceModeStateNormal)
	return summary.Accessible && isNormal
}

// chooseDatastore sets the clone's datastore and storage policy. In a datastore cluster it picks the emptiest member,
// which followStorageDRS may replace.
func (b *builder) chooseDatastore(ctx context.Context, from *source) error {
	policy, err := b.choosePolicy(ctx)
	if err != nil {
		return err
	}
	location := &b.request.Spec.Location
	name := b.spec.GetDatastore()
	if b.spec.GetStoragePolicy() == "" {
		name = cmp.Or(name, b.inventory.defaults.datastore)
	}
	switch {
	case name != "":
		location.Datastore = b.chooseNamedStorage(name, policy)
	case policy != nil:
		location.Datastore = b.chooseByPolicy(policy)
	case from != nil && b.spec.GetStoragePolicy() == "":
		location.Datastore = b.datastoreOf(from)
	}
	return nil
}

// chooseByPolicy returns the emptiest datastore that fits a policy.
func (b *builder) chooseByPolicy(policy *storagePolicy) *moref {
	name := b.spec.GetStoragePolicy()
	fitting := mountedOnAny(b.allowedHosts(), policy.datastores)
	if len(fitting) == 0 {
		b.refuseFromInventory("storage_policy", "no usable datastore of the resource pool's hosts fits %q", name)
		return nil
	}
	usable := b.usableDatastores(fitting)
	if len(usable) == 0 {
		b.noteOutage("storage_policy", fault.NoCapacity, "no datastore that fits storage policy %q is in service", name)
		return nil
	}
	return &usable[0]
}

// chooseNamedStorage returns the datastore of a name, or one in the datastore cluster of that name. policy may be nil.
func (b *builder) chooseNamedStorage(name string, policy *storagePolicy) *moref {
	named := b.only("datastore", "datastore", b.spec.GetDatastore(), name, b.inventory.storage(name))
	if named == nil {
		return nil
	}
	misfit := func(datastore moref) bool { return policy != nil && !slices.Contains(policy.datastores, datastore) }
	if named.Type != podKind {
		if misfit(*named) {
			b.refuseFromInventory("datastore", "%q does not fit storage policy %q", name, b.spec.GetStoragePolicy())
		}
		return named
	}
	mounted := mountedOnAny(b.allowedHosts(), b.inventory.datastoresIn(*named))
	if len(mounted) == 0 {
		b.refuseSpecOrSite("datastore", b.spec.GetDatastore() == "", "datastore cluster %q has no datastore that the VM's hosts have", name)
		return nil
	}
	fitting := slices.DeleteFunc(mounted, misfit)
	if len(fitting) == 0 {
		b.refuseFromInventory("datastore", "no usable datastore in %q fits storage policy %q", name, b.spec.GetStoragePolicy())
		return nil
	}
	usable := b.usableDatastores(fitting)
	if len(usable) == 0 {
		b.noteOutage("datastore", fault.NoCapacity, "no datastore in %q that the VM may use is in service", name)
		return nil
	}
	b.podChoice = podChoice{pod: b.inventory.tree[*named], datastores: usable}
	return &usable[0]
}

// datastoreOf returns the template's datastore. The clone names it explicitly, which puts all disks in the VM's own
// directory even if the template's are spread over several datastores.
func (b *builder) datastoreOf(from *source) *moref {
	var home object.DatastorePath
	home.FromString(from.vmxPath)
	matches := b.inventory.match(home.Datastore, "Datastore")
	if len(matches) != 1 {
		b.refuseFromInventory("datastore", "is required, because the template's %s", mismatchFor(b.req.Marks.Tenant, "datastore", home.Datastore, matches))
		return nil
	}
	return &matches[0].ref
}

// mountedOnAny returns those of the datastores that one of the hosts has. If no host can be read, it returns them all.
func mountedOnAny(hosts []*entity, datastores []moref) []moref {
	return filter(datastores, func(datastore moref) bool {
		return len(hosts) == 0 || slices.ContainsFunc(hosts, func(host *entity) bool { return mounts(host, datastore) })
	})
}

// usableDatastores returns those of the datastores that are in service and that a host for the VM has, emptiest first.
func (b *builder) usableDatastores(datastores []moref) []moref {
	hosts := b.allowedHosts()
	// If the hosts are out of service for now, chooseHost or vCenter says so. That is not the datastore's fault.
	if available := slices.DeleteFunc(slices.Clone(hosts), func(host *entity) bool { return !inService(host) }); len(available) > 0 {
		hosts = available
	}
	usable := filter(mountedOnAny(hosts, datastores), b.inventory.takesVMs)
	slices.SortFunc(usable, func(x, y moref) int {
		return cmp.Or(cmp.Compare(b.inventory.summaryOf(y).FreeSpace, b.inventory.summaryOf(x).FreeSpace), compareAge(x, y))
	})
	return usable
}

func (b *builder) checkDatastoreInReach() {
	compute := b.cluster()
	datastore := b.request.Spec.Location.Datastore
	if compute != nil && datastore != nil && b.inventory.outOfReach(compute, *datastore) {
		b.refuseFromInventory("datastore", "no host of %s has %s", compute.path, b.inventory.tree[*datastore].path)
	}
}

// followStorageDRS sends the clone to the datastore that Storage DRS recommends, if it goes to a datastore cluster that
// has Storage DRS on. As in govc, the recommendation is not applied: the VM is still made by a clone task of Lathe's own.
func (b *builder) followStorageDRS(ctx context.Context) error {
	pod := b.podChoice.pod
	if pod == nil || !as[bool](pod.values[storageDRSPath]) {
		return nil
	}
	location := &b.request.Spec.Location
	// The clone's Config is left out, as in govc, because requests that add disks are reported to fail.
	clone := types.VirtualMachineCloneSpec{
		Location: types.VirtualMachineRelocateSpec{Folder: location.Folder, Pool: location.Pool, DiskMoveType: location.DiskMoveType},
		Snapshot: b.request.Spec.Snapshot,
	}
	answer, err := methods.RecommendDatastores(ctx, b.datacenter, &types.RecommendDatastores{
		This: *b.datacenter.content.StorageResourceManager,
		StorageSpec: types.StoragePlacementSpec{
			Type: string(types.StoragePlacementSpecPlacementTypeClone), Vm: &b.request.This, CloneName: b.req.Marks.Name,
			Folder: location.Folder, CloneSpec: &clone, PodSelectionSpec: types.StorageDrsPodSelectionSpec{StoragePod: &pod.ref},
			// Nothing would carry out the moves of other VMs that a recommendation depends on.
			DisallowPrerequisiteMoves: new(true),
		},
	})
	if err != nil {
		// Storage DRS may have been turned off since the inventory was read.
		b.inventoryMayBeStale = true
		return fmt.Errorf("asking Storage DRS for a datastore in %s: %w", pod.path, err)
	}
	recommended := destinations(answer.Returnval)
	if len(recommended) == 0 {
		b.inventoryMayBeStale = true
		return fault.New(fault.NoCapacity, "Storage DRS recommends no datastore in %s: %s", pod.path, describeDRSFaults(answer.Returnval.DrsFault))
	}
	// Storage DRS was not told of the storage policy or the host group. If nothing that it recommends suits those, the
	// emptiest datastore that does stays.
	i := slices.IndexFunc(recommended, func(datastore moref) bool { return slices.Contains(b.podChoice.datastores, datastore) })
	if i < 0 {
		return nil
	}
	location.Datastore = &recommended[i]
	for n := range location.Disk {
		location.Disk[n].Datastore = recommended[i]
	}
	return nil
}

// destinations returns the datastores that Storage DRS recommends, in its order.
func destinations(result types.StoragePlacementResult) (datastores []moref) {
	for _, recommendation := range result.Recommendations {
		for _, action := range recommendation.Action {
			if placement, ok := action.(*types.StoragePlacementAction); ok {
				datastores = append(datastores, placement.Destination)
			}
		}
	}
	return datastores
}

func describeDRSFaults(faults *types.ClusterDrsFaults) string {
	var words []string
	if faults != nil {
		for _, byVM := range faults.FaultsByVm {
			for _, cause := range byVM.GetClusterDrsFaultsFaultsByVm().Fault {
				words = append(words, describe(cause))
			}
		}
	}
	return fault.Clip(cmp.Or(strings.Join(slices.Compact(words), "; "), "it gives no reason"))
}
