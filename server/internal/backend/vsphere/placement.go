package vsphere

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

func (b *builder) place(ctx context.Context, from *source) error {
	location := &b.request.Spec.Location
	b.request.Folder = b.chooseFolder()
	location.Folder = &b.request.Folder
	location.Pool = b.choosePool()
	if b.spec.GetStoragePolicy() != "" {
		return b.placeByPolicy(ctx)
	}
	if name := cmp.Or(b.spec.GetDatastore(), b.datacenter.site.datastore); name != "" {
		location.Datastore = b.only("datastore", "datastore", b.spec.GetDatastore(), name, b.inventory.match(name, "Datastore"))
	} else if from != nil {
		// Use the template's datastore, and name it explicitly: that puts all disks in the VM's own directory, which is
		// how Delete tells them from attached volumes.
		var home object.DatastorePath
		home.FromString(from.vmxPath)
		if matches := b.inventory.match(home.Datastore, "Datastore"); len(matches) == 1 {
			location.Datastore = &matches[0].ref
		} else {
			b.refuseFromInventory("datastore", "is required, because the template's %s", mismatchFor(b.req.Marks.Tenant, "datastore", home.Datastore, matches))
		}
	}
	return nil
}

// only returns the single match for name, or records an error and returns nil. name is inSpec if the spec set the
// field, and otherwise the site's default, in which case the error is recorded against the site.
func (b *builder) only(field, what, inSpec, name string, matches []*entity) *moref {
	switch {
	case len(matches) == 1:
		return &matches[0].ref
	case inSpec == "" && name != "":
		b.inventoryMayBeStale = true
		b.badSite.Add(field, "%s", mismatchFor(b.req.Marks.Tenant, what, name, matches))
	default:
		b.refuseFromInventory(field, "%s", mismatchFor(b.req.Marks.Tenant, what, name, matches))
	}
	return nil
}

func (b *builder) chooseFolder() moref {
	name := cmp.Or(b.spec.GetFolder(), b.datacenter.site.folder)
	if name == "" {
		return b.datacenter.vmFolder
	}
	if folder := b.only("folder", "VM folder", b.spec.GetFolder(), name, b.inventory.vmFolders(name)); folder != nil {
		return *folder
	}
	return moref{}
}

func (t tree) vmFolders(name string) []*entity {
	return slices.DeleteFunc(t.match(name, "Folder"), func(folder *entity) bool {
		return !slices.Contains(as[types.ArrayOfString](folder.values["childType"]).String, "VirtualMachine")
	})
}

func (b *builder) choosePool() *moref {
	if b.marks.FailureDomain != "" {
		return b.choosePoolInDomain()
	}
	name := cmp.Or(b.spec.GetResourcePool(), b.datacenter.site.resourcePool)
	what := "resource pool or cluster"
	matches := b.inventory.match(name, slices.Concat(poolKinds, computeKinds)...)
	if name == "" {
		what = "cluster"
		matches = b.inventory.match("", clusterKind)
		// A standalone host is used only in a datacenter that has no cluster.
		if len(matches) == 0 {
			matches = b.inventory.match("", "ComputeResource")
		}
	}
	chosen := b.only("resource_pool", what, b.spec.GetResourcePool(), name, matches)
	if chosen != nil && slices.Contains(computeKinds, chosen.Type) {
		return new(as[moref](matches[0].values["resourcePool"]))
	}
	return chosen
}

// cluster returns the compute resource that owns the chosen pool, or nil if that cannot be read.
func (b *builder) cluster() *entity {
	if pool := b.request.Spec.Location.Pool; pool != nil && b.inventory.tree[*pool] != nil {
		return b.inventory.tree[as[moref](b.inventory.tree[*pool].values["owner"])]
	}
	return nil
}

// hosts returns the readable hosts of the chosen pool.
func (b *builder) hosts() []*entity {
	var hosts []*entity
	if cluster := b.cluster(); cluster != nil {
		for _, ref := range cluster.refs("host") {
			if host := b.inventory.tree[ref]; host != nil {
				hosts = append(hosts, host)
			}
		}
	}
	return hosts
}

func (b *builder) placeByPolicy(ctx context.Context) error {
	name := b.spec.GetStoragePolicy()
	location := &b.request.Spec.Location
	if wanted := b.spec.GetDatastore(); wanted != "" {
		location.Datastore = b.only("datastore", "datastore", wanted, wanted, b.inventory.match(wanted, "Datastore"))
	}
	policy, err := b.inventory.policies.Get(ctx, name, func() (storagePolicy, error) {
		return b.datacenter.readPolicy(ctx, name, b.inventory.match("", "Datastore"))
	})
	if err != nil {
		return err
	}
	if policy.id == "" {
		b.refuseFromInventory("storage_policy", "storage policy %q was not found", name)
		return nil
	}
	b.profile = []types.BaseVirtualMachineProfileSpec{&types.VirtualMachineDefinedProfileSpec{ProfileId: policy.id}}
	location.Profile = b.profile
	b.config.VmProfile = b.profile
	switch {
	case b.spec.GetDatastore() == "":
		location.Datastore = b.emptiest(policy.datastores)
		if location.Datastore == nil {
			b.refuseFromInventory("storage_policy", "no usable datastore of the resource pool's hosts fits %q", name)
		}
	case location.Datastore != nil && !slices.Contains(policy.datastores, *location.Datastore):
		b.refuseFromInventory("datastore", "%q does not fit storage policy %q", b.spec.GetDatastore(), name)
	}
	return nil
}

func (b *builder) emptiest(datastores []moref) *moref {
	var best *moref
	mostFree := int64(-1)
	hosts := b.hosts()
	for _, ref := range datastores {
		summary := as[types.DatastoreSummary](b.inventory.tree[ref].values["summary"])
		mounted := len(hosts) == 0 || slices.ContainsFunc(hosts, func(host *entity) bool { return mounts(host, ref) })
		inService := summary.MaintenanceMode == "" || summary.MaintenanceMode == string(types.DatastoreSummaryMaintenanceModeStateNormal)
		if mounted && summary.Accessible && inService && summary.FreeSpace > mostFree {
			best, mostFree = &ref, summary.FreeSpace
		}
	}
	return best
}

func (b *builder) checkDatastoreInReach() {
	compute := b.cluster()
	datastore := b.request.Spec.Location.Datastore
	if compute != nil && datastore != nil && b.inventory.outOfReach(compute, *datastore) {
		b.refuseFromInventory("datastore", "no host of %s has %s", compute.path, b.inventory.tree[*datastore].path)
	}
}

func mounts(host *entity, datastore moref) bool {
	return slices.Contains(host.refs("datastore"), datastore)
}

// usesDRS reports whether DRS is enabled. It is false for a standalone host.
func usesDRS(compute *entity) bool {
	enabled := configOf(compute).DrsConfig.Enabled
	return enabled != nil && *enabled
}

func inService(host *entity) bool {
	return text(host.values["runtime.connectionState"]) == string(types.HostSystemConnectionStateConnected) &&
		!as[bool](host.values["runtime.inMaintenanceMode"])
}

// usableHosts returns the hosts that could take the VM now.
func (b *builder) usableHosts() []*entity {
	datastore := b.request.Spec.Location.Datastore
	return slices.DeleteFunc(b.hosts(), func(host *entity) bool {
		if !inService(host) {
			return true
		}
		if datastore != nil && !mounts(host, *datastore) {
			return true
		}
		group := b.marks.Affinity.HostGroup
		return group != "" && !slices.Contains(hostGroup(b.cluster(), group), host.ref)
	})
}

// chooseHost picks the VM's host in two cases: the cluster has no DRS, so vCenter will not pick one; or the VM has
// affinity rules, which DRS cannot apply because the VM joins them only after the clone.
func (b *builder) chooseHost(ctx context.Context) error {
	cluster := b.cluster()
	if cluster == nil || cluster.ref.Type != clusterKind {
		return nil
	}
	if usesDRS(cluster) && b.marks.Affinity == (affinity{}) {
		return nil
	}
	hosts := b.usableHosts()
	if len(hosts) == 0 {
		b.inventoryMayBeStale = true
		return fault.New(fault.NoCapacity, "no host of %s that the VM may use is in service and has the datastore", cluster.path)
	}
	rand.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
	// Prefer the host with the fewest of this cluster's control-plane VMs. On a tie, prefer the host with the older
	// VM, because a rolling upgrade will soon free it.
	siblings, age := map[string]int{}, map[string]int{}
	if b.marks.Affinity.Apart {
		vms, err := b.datacenter.ruleMembers(ctx, b.marks.Affinity)
		if err != nil {
			return err
		}
		for i, vm := range vms {
			if vm.marks.Affinity.Apart {
				siblings[vm.host]++
				age[vm.host] = i
			}
		}
	}
	b.request.Spec.Location.Host = &slices.MinFunc(hosts, func(x, y *entity) int {
		return cmp.Or(siblings[x.ref.Value]-siblings[y.ref.Value], age[y.ref.Value]-age[x.ref.Value])
	}).ref
	return nil
}
