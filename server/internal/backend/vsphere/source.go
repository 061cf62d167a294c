package vsphere

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

var hardwarePaths = []string{
	"config.hardware.device", "config.hardware.numCPU", "config.hardware.numCoresPerSocket",
	"config.hardware.memoryMB", "config.version", "config.guestId",
}

// hardware is what a clone inherits. It is shared between calls, so its devices are copied before a change.
type hardware struct {
	devices                         object.VirtualDeviceList
	cpus, coresPerSocket, memoryMiB int32
	version, guestID                string
	origin                          backend.Provenance
}

func (d *datacenter) newHardware(read properties) hardware {
	return hardware{
		devices:        as[types.ArrayOfVirtualDevice](read.values["config.hardware.device"]).VirtualDevice,
		cpus:           as[int32](read.values["config.hardware.numCPU"]),
		coresPerSocket: as[int32](read.values["config.hardware.numCoresPerSocket"]),
		memoryMiB:      as[int32](read.values["config.hardware.memoryMB"]),
		version:        text(read.values["config.version"]),
		guestID:        text(read.values["config.guestId"]),
		origin:         d.originOf(read),
	}
}

// source is a template or VM that can be cloned.
type source struct {
	vmSummary
	hardware
	entity    *entity
	snapshots types.VirtualMachineSnapshotInfo
}

const linkedIfPossible = "LinkedIfPossible"

func (b *builder) linked(from *source) bool {
	switch b.spec.GetCloneMode() {
	case "":
		return b.spec.GetSnapshot() != ""
	case linkedIfPossible:
		return b.spec.GetSnapshot() != "" || from.snapshots.CurrentSnapshot != nil
	}
	return b.spec.GetCloneMode() == "Linked"
}

// chooseSource returns the template or VM to clone, with the hardware of the chosen snapshot. It returns nil if it has
// recorded an error in the template or snapshot field.
func (b *builder) chooseSource(ctx context.Context) (*source, error) {
	name := b.spec.GetTemplate()
	tenant := b.req.Marks.Tenant
	bounds := b.req.Bounds
	if bounds.HasLists() && !b.inventory.staysWithin(bounds, "templates", name) {
		b.refuseFromInventory("template", "%s", describeUnlisted("templates", name))
		return nil, nil
	}
	key := name
	if isPattern(name) {
		// What findSources returns for a pattern depends on the tenant. The "*" keeps this key apart from plain names.
		key = tenant + "*" + name
	}
	candidates, err := b.inventory.sources.Get(ctx, key, func() ([]*source, error) { return b.findSources(ctx, name) })
	if errors.Is(err, errTooManyMatches) {
		b.refuseFromInventory("template", "template %q is ambiguous: it matches more than %d VMs", name, maxTemplateCandidates)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	usable := usableSources(candidates, tenant)
	if len(usable) == 0 && isPattern(name) && bounds.HasLists() && !isListedByName(bounds, "templates", name) {
		// The pattern matches only other tenants' machines. It is refused like one that matches nothing, to hide their names.
		b.refuseFromInventory("template", "%s", describeUnlisted("templates", name))
		return nil, nil
	}
	// The datacenter comes first, but a tenant's machine must not hide a library item of its name from other callers.
	isInDatacenter := slices.ContainsFunc(usable, func(candidate *source) bool {
		return !candidate.isMachine() || candidate.marks.Tenant == tenant
	})
	if !isInDatacenter && name != "" {
		inLibrary, refused, err := b.librarySources(ctx, name)
		if refused || err != nil {
			return nil, err
		}
		candidates = slices.Concat(candidates, inLibrary)
	}
	var from source
	var matches []*entity
	for _, candidate := range b.inventory.nearestSources(name, usableSources(candidates, tenant)) {
		from = *candidate
		matches = append(matches, candidate.entity)
	}
	if len(matches) != 1 {
		b.refuseFromInventory("template", "%s", mismatchFor(tenant, "template", name, matches))
		return nil, nil
	}
	if from.biosUUID == "" {
		b.inventoryMayBeStale = true
		return nil, fault.New(fault.BackendError, "vCenter cannot read the configuration of template %q", name).After(unreadableRetry)
	}
	b.request.This = from.ref
	b.request.Spec.Location.DiskMoveType = string(types.VirtualMachineRelocateDiskMoveOptionsMoveAllDiskBackingsAndDisallowSharing)
	if b.linked(&from) {
		b.request.Spec.Location.DiskMoveType = string(types.VirtualMachineRelocateDiskMoveOptionsCreateNewChildDiskBacking)
	}
	b.request.Spec.Snapshot = b.chooseSnapshot(&from)
	if b.request.Spec.Snapshot != nil {
		from.hardware, err = b.readSnapshot(ctx, *b.request.Spec.Snapshot)
		if err != nil {
			return nil, err
		}
	}
	if !from.origin.IsOpenTo(tenant) {
		b.refuseFromInventory("snapshot", "the template's snapshot is of a machine that is not this tenant's")
		return nil, nil
	}
	return &from, nil
}

func (b *builder) findSources(ctx context.Context, name string) ([]*source, error) {
	var refs []moref
	for _, match := range b.inventory.templateCandidates(name) {
		refs = append(refs, match.ref)
	}
	if len(refs) == 0 && uuid.Validate(name) == nil {
		found, err := b.datacenter.findByUUID(ctx, strings.ToLower(name))
		if err != nil {
			return nil, err
		}
		refs = slices.DeleteFunc(found, func(ref moref) bool { return b.inventory.lookUp(ref) == nil })
	}
	if isPattern(name) && len(refs) > maxTemplateCandidates {
		usable, err := b.usableByMarks(ctx, refs)
		if err != nil {
			return nil, err
		}
		if len(usable) > maxTemplateCandidates {
			return nil, errTooManyMatches
		}
		refs = usable
	}
	return b.datacenter.readSources(ctx, b.inventory, refs)
}

// maxTemplateCandidates bounds the VMs whose hardware is read for one pattern.
const maxTemplateCandidates = 50

var errTooManyMatches = errors.New("the template's pattern matches too many VMs")

// usableByMarks leaves out the VMs whose marks keep the caller from cloning them, so that one tenant's machines do not
// count against another's pattern. It reads no hardware.
func (b *builder) usableByMarks(ctx context.Context, refs []moref) (usable []moref, err error) {
	objects, err := b.datacenter.read(ctx, objectSpecs(refs...), types.PropertySpec{Type: "VirtualMachine", PathSet: identityPaths})
	if err != nil {
		return nil, err
	}
	var sources []*source
	for _, read := range objects {
		sources = append(sources, &source{vmSummary: summarize(read), hardware: hardware{origin: b.datacenter.originOf(read)}})
	}
	for _, each := range usableSources(sources, b.req.Marks.Tenant) {
		usable = append(usable, each.ref)
	}
	return usable, nil
}

func (d *datacenter) readSources(ctx context.Context, known *inventory, refs []moref) ([]*source, error) {
	objects, err := d.read(ctx, objectSpecs(refs...), types.PropertySpec{
		Type:    "VirtualMachine",
		PathSet: slices.Concat(identityPaths, originPaths, hardwarePaths, []string{"snapshot"}),
	})
	if err != nil {
		return nil, err
	}
	var sources []*source
	for _, read := range objects {
		if read.err != nil {
			return nil, fmt.Errorf("reading the template: %w", read.err)
		}
		sources = append(sources, &source{
			vmSummary: summarize(read),
			hardware:  d.newHardware(read),
			entity:    known.lookUp(read.ref),
			snapshots: as[types.VirtualMachineSnapshotInfo](read.values["snapshot"]),
		})
	}
	return sources, nil
}

func (b *builder) chooseSnapshot(from *source) *moref {
	name := b.spec.GetSnapshot()
	info := from.snapshots
	if name == "" {
		if !b.linked(from) {
			return nil
		}
		if info.CurrentSnapshot == nil {
			b.refuseFromInventory("clone_mode", "a linked clone needs a snapshot, and the template has none")
		}
		return info.CurrentSnapshot
	}
	snapshots := tree{}
	var add func(string, []types.VirtualMachineSnapshotTree)
	add = func(parent string, children []types.VirtualMachineSnapshotTree) {
		for _, child := range children {
			path := parent + "/" + child.Name
			snapshots[child.Snapshot] = &entity{properties: properties{ref: child.Snapshot}, path: path}
			add(path, child.ChildSnapshotList)
		}
	}
	add("", info.RootSnapshotList)
	matches := snapshots.matchLiterally(name, "VirtualMachineSnapshot")
	if len(matches) != 1 {
		b.refuseFromInventory("snapshot", "%s", mismatch("snapshot", name, matches))
		return nil
	}
	return &matches[0].ref
}

func (b *builder) readSnapshot(ctx context.Context, ref moref) (hardware, error) {
	return b.inventory.configs.Get(ctx, ref.Value, func() (hardware, error) {
		paths := slices.Concat([]string{"config.instanceUuid", marksPath}, originPaths, hardwarePaths)
		objects, err := b.datacenter.read(ctx, objectSpecs(ref), types.PropertySpec{Type: ref.Type, PathSet: paths})
		if err != nil {
			return hardware{}, err
		}
		read := mustExist(objects, ref)
		if read.err != nil {
			b.inventoryMayBeStale = true
			return hardware{}, fmt.Errorf("reading the template's snapshot: %w", read.err)
		}
		return b.datacenter.newHardware(read), nil
	})
}
