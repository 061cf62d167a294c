package vsphere

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	specPath               = "spec.vsphere."
	defaultShutdownSeconds = 120
)

func (d *datacenter) create(ctx context.Context, req backend.CreateRequest) (backend.Machine, error) {
	for refresh := false; ; refresh = true {
		cached := d.inventory.Load()
		known, err := d.currentInventory(ctx, refresh)
		if err != nil {
			return backend.Machine{}, err
		}
		b := &builder{datacenter: d, inventory: known, req: req, spec: req.Spec.GetVsphere()}
		request, err := b.build(ctx)
		var m backend.Machine
		if err == nil {
			m, err = d.clone(ctx, req, request, b.size)
		}
		stale := b.inventoryMayBeStale || isGone(err)
		usedCache := !refresh && known == cached
		// A failure that a stale cached inventory could explain is retried once with a fresh inventory.
		if err == nil || !stale || !usedCache {
			return m, err
		}
	}
}

func (d *datacenter) clone(ctx context.Context, req backend.CreateRequest, request *types.CloneVM_Task, size backend.Size) (backend.Machine, error) {
	if m, taken, err := d.namesake(ctx, request.Folder, request.Name); taken || err != nil {
		return m, err
	}
	if err := req.Admit(size); err != nil {
		return backend.Machine{}, err
	}
	var started *types.CloneVM_TaskResponse
	err := req.Build(ctx, d.site.Clock, func(ctx context.Context) (err error) {
		started, err = methods.CloneVM_Task(ctx, d, request)
		return err
	})
	if isFault[*types.DuplicateName](err) {
		if m, taken, err := d.namesake(ctx, request.Folder, request.Name); taken || err != nil {
			return m, err
		}
		return backend.Machine{}, fault.New(fault.BackendBusy, "another VM called %s is being made: %v", request.Name, err)
	}
	if err != nil {
		return backend.Machine{}, fmt.Errorf("cloning the template: %w", err)
	}
	clone := d.leaveNote(ctx, started.Returnval, note{Marks: req.Marks, HasData: req.Data != nil, Cluster: req.Cluster.GetName(), Size: size})
	if cameSecond(&clone) {
		// Another lathe-server's clone of the same name came first. The next Find reports that one.
		clone.state = types.TaskInfoStateRunning
	}
	return reportClone(clone), nil
}

// namesake looks for an object called name in the folder. If that is this machine, created by another lathe-server,
// or a clone that is still running, it returns a report on it. Any other object is a NameTaken error.
func (d *datacenter) namesake(ctx context.Context, folder moref, name string) (m backend.Machine, taken bool, err error) {
	child, err := methods.FindChild(ctx, d, &types.FindChild{This: *d.content.SearchIndex, Entity: folder, Name: name})
	if err != nil || child.Returnval == nil {
		return m, false, err
	}
	if ref := *child.Returnval; ref.Type == "VirtualMachine" {
		vms, _, err := d.readVMs(ctx, []moref{ref}, nil)
		if err != nil || len(vms) == 0 {
			return m, false, err
		}
		if vms[0].isPlaceholder() {
			// Someone has started a clone of this name. A later Find tells whose it is.
			m = reportClone(task{name: name})
			m.Message = describePlaceholder(ref.Value)
			m.Step.Message = m.Message
			return m, true, nil
		}
		ours, err := d.isNamed(vms[0], name, lookupHint{})
		if err != nil {
			return m, true, err
		}
		if ours {
			d.lastSeen.add(name, vms[0].lookupHint())
			return (&foundVM{vm: vms[0], cloning: d.isCloning(name)}).Report(), true, nil
		}
	}
	return m, true, fault.New(fault.NameTaken, "the folder already holds something called %s (%s) that is not this machine",
		name, child.Returnval.Value)
}

// builder turns a CreateRequest into a clone request, and collects every validation error on the way.
type builder struct {
	datacenter *datacenter
	inventory  *inventory
	req        backend.CreateRequest
	// spec is the request's vSphere spec, with the failure domain's datastore, folder and networks applied over it.
	spec      *lathev1.VSphereMachine
	domain    domain
	podChoice podChoice

	bad fault.Fields
	// badSite has the site's defaults (folder, pool, datastore) that do not fit the inventory.
	badSite fault.Fields
	outages []outage
	// inventoryMayBeStale means that an error depends on the inventory, so a fresh inventory might clear it.
	inventoryMayBeStale bool

	request types.CloneVM_Task
	config  types.VirtualMachineConfigSpec
	marks   marks
	plan    plan
	size    backend.Size
	profile []types.BaseVirtualMachineProfileSpec
	lastKey int32
}

// refuse records an error in a field of spec.vsphere that does not depend on the inventory.
func (b *builder) refuse(field, format string, args ...any) {
	b.bad.Add(specPath+field, format, args...)
}

// refuseFromInventory records an error in a field of spec.vsphere that does not fit the inventory.
func (b *builder) refuseFromInventory(field, format string, args ...any) {
	b.inventoryMayBeStale = true
	b.refuse(field, format, args...)
}

// outage is a reason, which may pass, why a field of spec.vsphere cannot be followed now.
type outage struct {
	field string
	err   *fault.Error
}

// noteOutage records an outage. Like an error in a field, it lets the other checks go on.
func (b *builder) noteOutage(field string, reason fault.Reason, format string, args ...any) {
	b.inventoryMayBeStale = true
	b.outages = append(b.outages, outage{field: field, err: fault.New(reason, format, args...)})
}

// newKey returns a temporary key for a new device.
func (b *builder) newKey() int32 {
	b.lastKey--
	return b.lastKey
}

// check validates the spec and fills in the clone request as far as it can. It returns the template, or nil if
// the template field is invalid.
func (b *builder) check(ctx context.Context) (*source, error) {
	b.checkNames()
	if len(b.bad) > 0 {
		return nil, nil
	}
	b.enterDomain()
	from, err := b.chooseSource(ctx)
	if err != nil {
		return nil, err
	}
	if err := b.place(ctx, from); err != nil {
		return nil, err
	}
	b.plan.Tags, err = b.resolveTags(ctx, "tags", b.spec.GetTags())
	if err != nil {
		return nil, err
	}
	b.checkDatastoreInReach()
	b.setAffinity()
	b.setCompute(from)
	b.setPCI(from)
	b.setDisks(from)
	b.setNetwork(from)
	b.setExtraConfig()
	return from, b.requireTemplateTags(ctx, from)
}

func (b *builder) build(ctx context.Context) (*types.CloneVM_Task, error) {
	from, err := b.check(ctx)
	if err != nil {
		return nil, err
	}
	if len(b.bad) > 0 {
		return nil, b.bad.Err(fault.InvalidSpec)
	}
	if len(b.badSite) > 0 {
		return nil, fmt.Errorf("the site's %w", b.badSite.Err(fault.SiteMisconfigured))
	}
	if len(b.outages) > 0 {
		return nil, b.outages[0].err
	}
	if err := b.followStorageDRS(ctx); err != nil {
		return nil, err
	}
	if err := b.chooseHost(ctx, from); err != nil {
		return nil, err
	}
	capacity := b.capacity(from)
	b.size = backend.Size{CPUs: capacity.GetCpus(), MemoryMiB: capacity.GetMemoryMib()}
	b.marks.NonPersistentRoot = hasNonPersistentRoot(from.devices)
	b.dropInheritedAddresses(from)
	b.mark()
	b.request.Name = b.req.Marks.Name
	b.request.Spec.Config = &b.config
	return &b.request, nil
}

// markFromRequest sets the marks that depend only on the request.
func (b *builder) markFromRequest() {
	b.marks.Version = formatVersion
	b.marks.Marks = b.req.Marks
	b.marks.Datacenter = b.datacenter.ref.Value
	b.marks.ShutdownSeconds = defaultShutdownSeconds
	if b.spec != nil && b.spec.ShutdownTimeoutSeconds != nil {
		b.marks.ShutdownSeconds = b.spec.GetShutdownTimeoutSeconds()
	}
	b.marks.KeepData = b.req.Spec.GetKeepBootstrapData()
	b.marks.VirtualIP = b.req.VirtualIP()
	b.marks.Cluster = b.req.Cluster.GetName()
}

func (b *builder) mark() {
	b.markFromRequest()
	b.marks.BIOSUUID = uuid.NewString()
	b.config.Uuid = b.marks.BIOSUUID
	b.config.InstanceUuid = instanceUUID(b.datacenter.ref, b.req.Marks.Name)
	// The CSI driver finds volumes by their UUIDs.
	b.config.Flags = &types.VirtualMachineFlagInfo{DiskUuidEnabled: new(true)}
	// cloud-init would prefer a vApp's data to guestinfo.
	b.config.VAppConfigRemoved = new(true)
	b.config.ExtraConfig = slices.Concat(b.config.ExtraConfig, dataOptions(b.req.Data), guestInfo(metadataKey, nil),
		[]types.BaseOptionValue{
			option(stampKey, ""),
			option(powerKey, ""),
			option(marksKey, backend.Encode(b.marks)),
			option(planKey, backend.Encode(b.plan)),
			option(progressKey, backend.Encode(progress{}.deliver(b.req.Data))),
		})
}

var (
	ownKeyPrefixes = []string{"lathe.", userDataKey, metadataKey, "guestinfo.ignition."}
	uuidKeys       = []string{"uuid.bios", "uuid.location", "vc.uuid"}
	// vCenter silently drops extra keys that have a setting of their own.
	keysWithFields = map[string]string{
		"numvcpus": "cpus", "cpuid.corespersocket": "cores_per_socket", "memsize": "memory_mib",
		"virtualhw.version": "hardware_version", "vhv.enable": "nested_virtualization", "displayname": "ref.name",
	}
)

func (b *builder) setExtraConfig() {
	seen := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(b.spec.GetExtraConfig())) {
		// VMX keys ignore case.
		lower := strings.ToLower(key)
		value := b.spec.GetExtraConfig()[key]
		field := fmt.Sprintf("extra_config[%q]", key)
		own := slices.ContainsFunc(ownKeyPrefixes, func(prefix string) bool { return strings.HasPrefix(lower, prefix) })
		switch {
		case own || slices.Contains(uuidKeys, lower):
			b.refuse(field, "is a key that Lathe writes")
		case keysWithFields[lower] != "":
			b.refuse(field, "would be ignored by vCenter; use %s", keysWithFields[lower])
		case b.req.Bounds.Configured && namesFile(lower, value):
			b.refuse(field, "could reach a file outside the VM, so a tenant may not set it")
		case isKeptFromTenant(b.req.Bounds, key, value):
			b.refuse(field, "could reach a device or network outside the VM, and the site does not list it in full under allow.extraConfig")
		case seen[lower] != "":
			b.refuse(field, "is the same key as %q", seen[lower])
		}
		seen[lower] = key
		b.config.ExtraConfig = append(b.config.ExtraConfig, option(key, value))
	}
}
