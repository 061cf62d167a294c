package vsphere

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"
	"google.golang.org/protobuf/proto"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

var (
	datacenterTopic = backend.Topic{Name: "datacenter", Advice: "Name what the datacenter has, by its full path if names repeat."}
	endpointTopic   = backend.Topic{Name: "endpoint", Advice: "Give a free IP address on the machines' network, or your own load balancer's name."}
	domainTopic     = backend.Topic{Name: "failure-domains", Advice: "Name what the domain's compute cluster has, and only domains that the cluster declares."}
	templateTopic   = backend.Topic{Name: "template", Advice: "Name one template; `govc find -type m -config.template true` lists them."}
	tagTopic        = backend.Topic{Name: "tags", Advice: "Make the tag and attach it where it is required, or take it out of the spec."}
	networkTopic    = backend.Topic{Name: "networks", Advice: "Correct the interface; `govc find -type n` lists the networks."}
	datastoreTopic  = backend.Topic{Name: "datastore", Advice: "Name storage that the pool's hosts have; `govc find -type s` lists the datastores."}
	folderTopic     = backend.Topic{Name: "folder", Advice: "Make the folder, or name another; `govc find -type f` lists them."}
	poolTopic       = backend.Topic{Name: "resource-pool", Advice: "Name one pool or cluster; `govc find -type p` lists the pools."}
	diskTopic       = backend.Topic{Name: "disks", Advice: "Keep the template's sizes, or grow them in a full clone. A linked clone needs a snapshot."}
	capacityTopic   = backend.Topic{Name: "capacity", Advice: "Free some room or spread the machines, unless you mean to overcommit."}

	topics = backend.Topics{
		"endpoint": endpointTopic, "failure_domains": domainTopic, "failure_domain": domainTopic,
		"template": templateTopic, "snapshot": templateTopic, "tags": tagTopic, "required_template_tags": tagTopic,
		"interfaces": networkTopic, "static_addresses": networkTopic, "datastore": datastoreTopic, "storage_policy": datastoreTopic,
		"folder": folderTopic, "resource_pool": poolTopic,
		"clone_mode": diskTopic, "disk_gib": diskTopic, "additional_disks_gib": diskTopic, "data_disks": diskTopic,
	}
)

// validator adds up the capacity and privileges that the machines would need on each inventory object.
type validator struct {
	*backend.Validation
	datacenter *datacenter
	inventory  *inventory
	// bytes is the memory needed from each resource pool, and the disk space needed from each datastore.
	bytes      map[moref]float64
	privileges map[moref][]string
	// fields has, for each object, the first field that selected it. Findings about the object name that field.
	fields map[moref]string
}

func (d *datacenter) validate(ctx context.Context, validation *backend.Validation) error {
	known, err := d.currentInventory(ctx, true)
	if err != nil {
		return err
	}
	if err := d.checkPassword(ctx, validation); err != nil {
		return err
	}
	v := validator{validation, d, known, map[moref]float64{}, map[moref][]string{}, map[moref]string{}}
	v.checkSite()
	if v.Cluster != nil {
		v.Ran(endpointTopic, domainTopic)
		_, bad := known.checkCluster(v.Owner.Tenant, v.Bounds, v.Cluster)
		v.Refuse(topics, nil, bad)
		if host := v.Cluster.GetEndpoint().GetHost(); host != "" {
			if _, err := netip.ParseAddr(host); err != nil {
				v.Warn(endpointTopic, backend.ClusterPath+"endpoint.host", "%q is a name, and a virtual IP must be an address", host)
			}
		}
	}
	for _, group := range v.Groups {
		v.Ran(templateTopic, tagTopic, networkTopic, datastoreTopic, folderTopic, poolTopic)
		domains := v.domainsOf(group)
		for i, domain := range domains {
			// If the count does not divide evenly, the first domains get one machine more.
			if err := v.checkMachines(ctx, group, domain, (group.Count+len(domains)-1-i)/len(domains)); err != nil {
				return err
			}
		}
	}
	if err := v.checkCapacity(ctx); err != nil {
		return err
	}
	return v.checkPrivileges(ctx)
}

// checkSite validates the site's default folder, pool, datastore and network, even if no spec uses them.
func (v validator) checkSite() {
	v.Ran(datacenterTopic)
	site := v.datacenter.site
	for _, usual := range []struct {
		field, what, name string
		matches           []*entity
	}{
		{"folder", "VM folder", site.folder, v.inventory.vmFolders(site.folder)},
		{"resource_pool", "resource pool or cluster", site.resourcePool, v.inventory.match(site.resourcePool, slices.Concat(poolKinds, computeKinds)...)},
		{"datastore", "datastore", site.datastore, v.inventory.storage(site.datastore)},
	} {
		if usual.name != "" && len(usual.matches) != 1 {
			v.Fail(datacenterTopic, "site."+usual.field, "%s", mismatchFor(v.Owner.Tenant, usual.what, usual.name, usual.matches))
		}
	}
	// Most machines keep their template's cards, so this is an error only for one that cannot.
	if networks := v.inventory.match(site.network, networkKinds...); site.network != "" && len(networks) != 1 {
		v.Warn(datacenterTopic, "site.network", "a machine that needs it will be refused: %s",
			mismatchFor(v.Owner.Tenant, "network", site.network, networks))
	}
	if len(v.Groups) == 0 {
		b := &builder{datacenter: v.datacenter, inventory: v.inventory}
		folder := b.chooseFolder()
		if folder != (moref{}) {
			v.need(folder, "site.folder", vmPrivileges...)
		}
	}
}

// domainsOf returns the failure domains that a group's machines would go to. As in Cluster API, a control plane that
// names none is spread over all domains that allow control-plane machines.
func (v validator) domainsOf(group *backend.Group) (names []string) {
	if group.Spec.GetFailureDomain() == "" && group.Marks.Role == backend.ControlPlane {
		for _, declared := range v.Cluster.GetVsphere().GetFailureDomains() {
			if takesControlPlane(declared) && declared.GetName() != "" {
				names = append(names, declared.GetName())
			}
		}
	}
	if len(names) == 0 {
		return []string{group.Spec.GetFailureDomain()}
	}
	return names
}

func (v validator) checkMachines(ctx context.Context, group *backend.Group, domain string, count int) error {
	req := group.CreateRequest
	req.Spec = proto.CloneOf(req.Spec)
	req.Spec.FailureDomain = domain
	b := &builder{datacenter: v.datacenter, inventory: v.inventory, req: req, spec: req.Spec.GetVsphere()}
	from, err := b.check(ctx)
	if err != nil {
		return err
	}
	v.Refuse(topics, group, b.bad)
	for _, bad := range b.badSite {
		v.Fail(datacenterTopic, "site."+bad.Path, "%s", bad.Problem)
	}
	for _, each := range b.outages {
		v.Fail(topics.Of(each.field), group.Path(specPath)+each.field, "%v", each.err)
	}
	if from != nil {
		v.Ran(diskTopic)
		v.warnOfDroppedSizes(b, from, group.Path(specPath))
		proto.Merge(group.Capacity, b.capacity(from))
	}
	path := group.Path(specPath)
	location := b.request.Spec.Location
	if location.Pool != nil && from != nil {
		v.bytes[*location.Pool] += float64(count) * float64(group.Capacity.GetMemoryMib()) * (1 << 20)
	}
	if location.Datastore != nil && from != nil {
		storage := *location.Datastore
		if pod := b.podChoice.pod; pod != nil {
			storage = pod.ref
			v.fields[storage] = cmp.Or(v.fields[storage], path+"datastore")
		}
		v.bytes[storage] += float64(count) * float64(b.diskKiB(from)) * (1 << 10)
	}
	v.notePrivileges(b, from, path)
	v.checkAntiAffinity(ctx, b, path+"resource_pool", count)
	hosts := len(b.usableHosts(from))
	switch {
	case len(b.hosts()) == 0, hosts == 0 && len(b.bad) > 0:
	case hosts == 0:
		v.Fail(capacityTopic, path+"resource_pool", "no host of %s that the VM may use is in service and has the datastore", b.cluster().path)
	case b.marks.Affinity.Group == controlPlaneGroup && hosts < count:
		v.Warn(capacityTopic, path+"resource_pool", "%d control-plane VMs will share %d hosts of %s", count, hosts, b.cluster().path)
	}
	return nil
}

// warnOfDroppedSizes names the disk sizes that LinkedIfPossible leaves unapplied, because it can link this template.
func (v validator) warnOfDroppedSizes(b *builder, from *source, path string) {
	if b.spec.GetCloneMode() != linkedIfPossible || !b.linked(from) {
		return
	}
	disks := disksOf(from.devices)
	for i, gib := range slices.Concat([]int32{b.spec.GetDiskGib()}, b.spec.GetAdditionalDisksGib()) {
		field := path + "disk_gib"
		if i > 0 {
			field = fmt.Sprintf("%sadditional_disks_gib[%d]", path, i-1)
		}
		switch {
		case gib == 0:
		case i >= len(disks):
			v.Warn(diskTopic, field, "will not be applied: it is for disk %d, and the template has %d", i+1, len(disks))
		case int64(gib)*kibPerGiB < capacityKiB(disks[i]):
			v.Warn(diskTopic, field, "will not be applied: the template's disk has %g GiB, and a disk cannot shrink",
				float64(capacityKiB(disks[i]))/kibPerGiB)
		case int64(gib)*kibPerGiB > capacityKiB(disks[i]):
			v.Warn(diskTopic, field, "will not be applied: the template has a snapshot, so the clone is linked and keeps its %g GiB; use clone_mode Full",
				float64(capacityKiB(disks[i]))/kibPerGiB)
		}
	}
}

func (b *builder) capacity(from *source) *lathev1.Capacity {
	capacity := &lathev1.Capacity{Cpus: cmp.Or(b.spec.GetCpus(), from.cpus), MemoryMib: cmp.Or(b.spec.GetMemoryMib(), from.memoryMiB), Architecture: "amd64"}
	if strings.HasPrefix(from.guestID, "arm-") {
		capacity.Architecture = "arm64"
	}
	// vCenter does not report a PCI device's class before it is attached. Count every NVIDIA (0x10de) and AMD (0x1002)
	// device as a GPU, since few of their other devices are passed through.
	for _, device := range b.plan.PCI {
		if device.VGPU != "" || device.VendorID == 0x10de || device.VendorID == 0x1002 {
			capacity.Gpus++
		}
	}
	return capacity
}

// diskKiB is what one VM's disks can grow to.
func (b *builder) diskKiB(from *source) (total int64) {
	sizes := map[string]int64{}
	for _, disk := range disksOf(from.devices) {
		sizes[slotOf(from.devices, &disk.VirtualDevice)] = capacityKiB(disk)
	}
	maps.Copy(sizes, b.plan.DiskKiB)
	for _, kib := range sizes {
		total += kib
	}
	return total
}

// checkCapacity only warns, since disks may be thin and memory overcommitted.
func (v validator) checkCapacity(ctx context.Context) error {
	refs := slices.SortedFunc(maps.Keys(v.bytes), compareAge)
	objects, err := v.datacenter.read(ctx, objectSpecs(refs...),
		types.PropertySpec{Type: "ResourcePool", PathSet: []string{"runtime"}}, types.PropertySpec{Type: "Datastore", PathSet: []string{"summary"}},
		types.PropertySpec{Type: podKind, PathSet: []string{"summary"}})
	for _, read := range objects {
		v.Ran(capacityTopic)
		memory := as[types.ResourcePoolRuntimeInfo](read.values["runtime"]).Memory
		free, what := memory.MaxUsage-memory.OverallUsage, "memory"
		switch summary := read.values["summary"].(type) {
		case types.DatastoreSummary:
			free, what = summary.FreeSpace, "disk"
		case types.StoragePodSummary:
			free, what = summary.FreeSpace, "disk"
		}
		if wanted := v.bytes[read.ref]; read.err == nil && wanted > float64(free) {
			v.Warn(capacityTopic, v.fields[read.ref], "the machines can take %.0f GiB of %s, and %s has %d GiB free", wanted/(1<<30), what, v.pathOf(read.ref), free>>30)
		}
	}
	if fault.Is(err, fault.BackendForbidden) {
		v.Warn(capacityTopic, "site", "could not be checked: %v", err)
		return nil
	}
	return err
}

func (v validator) pathOf(ref moref) string {
	if known := v.inventory.lookUp(ref); known != nil {
		return known.path
	}
	return ref.Value
}
