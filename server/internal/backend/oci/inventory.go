package oci

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// inventoryLister is the state of one call of Inventory.
type inventoryLister struct {
	*compartment
	backend.InventoryRequest
	// openVCNs says, for each VCN that has been read, whether the tenant may use what is in it.
	openVCNs map[string]bool
}

// inventoryLists has the lists that make up each kind, with the policy that each needs.
var inventoryLists = []struct {
	kind         lathev1.InventoryKind
	what, policy string
	read         func(*inventoryLister, context.Context) ([]*lathev1.InventoryItem, error)
}{
	{lathev1.InventoryKind_INVENTORY_KIND_IMAGE, "images", "inspect instance-images", (*inventoryLister).images},
	{lathev1.InventoryKind_INVENTORY_KIND_SIZE, "shapes", "inspect instances", (*inventoryLister).shapes},
	{lathev1.InventoryKind_INVENTORY_KIND_NETWORK, "subnets", "inspect subnets", (*inventoryLister).subnets},
	{lathev1.InventoryKind_INVENTORY_KIND_NETWORK, "security groups", "inspect network-security-groups", (*inventoryLister).securityGroups},
	{lathev1.InventoryKind_INVENTORY_KIND_STORAGE, "block volumes", "inspect volume-family", (*inventoryLister).volumes},
	{lathev1.InventoryKind_INVENTORY_KIND_FAILURE_DOMAIN, "availability domains", "inspect compartments", (*inventoryLister).domains},
}

func (s *site) Inventory(ctx context.Context, req backend.InventoryRequest) (backend.Inventory, error) {
	l := &inventoryLister{compartment: s.compartment(req.Scope), InventoryRequest: req, openVCNs: map[string]bool{}}
	var inventory backend.Inventory
	for _, source := range inventoryLists {
		if source.kind != req.Kind {
			continue
		}
		items, err := source.read(l, ctx)
		switch {
		case fault.Is(err, fault.BackendForbidden):
			gap := fmt.Sprintf("The site may not list the compartment's %s, which needs `%s`.", source.what, source.policy)
			inventory.Gaps = append(inventory.Gaps, gap)
		case err != nil:
			return backend.Inventory{}, err
		default:
			inventory.Items = append(inventory.Items, items...)
		}
	}
	return inventory, nil
}

// distinct drops the later items of each name. Pages shift while things are made, and OCI lists a shape once for each
// availability domain.
func distinct(items []*lathev1.InventoryItem) []*lathev1.InventoryItem {
	seen := map[string]bool{}
	var kept []*lathev1.InventoryItem
	for _, item := range items {
		if !seen[item.GetName()] {
			kept = append(kept, item)
		}
		seen[item.GetName()] = true
	}
	return kept
}

// spell takes items that are named by OCID, and returns those that an allow-list admits. It names each by its display
// name if a spec could: the name is no other item's, and the list has it.
func (l *inventoryLister) spell(allowList string, items []*lathev1.InventoryItem) []*lathev1.InventoryItem {
	items = distinct(items)
	uses := map[string]int{}
	for _, item := range items {
		uses[item.GetDisplayName()]++
	}
	var allowed []*lathev1.InventoryItem
	for _, item := range items {
		name := item.GetDisplayName()
		resolves := name != "" && uses[name] == 1 && !strings.HasPrefix(name, "ocid1.")
		if resolves && l.Bounds.Allows(allowList, name) {
			item.Name = name
			item.DisplayName = ""
		}
		if l.Bounds.Allows(allowList, item.GetName()) {
			allowed = append(allowed, item)
		}
	}
	return allowed
}

func (l *inventoryLister) images(ctx context.Context) ([]*lathev1.InventoryItem, error) {
	images, err := list[core.Image](ctx, l.client, l.compute.ListImages,
		core.ListImagesRequest{CompartmentId: &l.id, LifecycleState: core.ImageLifecycleStateAvailable})
	var items []*lathev1.InventoryItem
	for _, image := range images {
		items = append(items, &lathev1.InventoryItem{
			Type: "Image", Field: "oci.image", Name: value(image.Id), DisplayName: value(image.DisplayName),
			Description: strings.TrimSpace(value(image.OperatingSystem) + " " + value(image.OperatingSystemVersion)),
			DiskGib:     (value(image.SizeInMBs) + 1023) / 1024,
		})
	}
	return l.spell("templates", items), err
}

func (l *inventoryLister) shapes(ctx context.Context) ([]*lathev1.InventoryItem, error) {
	shapes, err := list[core.Shape](ctx, l.client, l.compute.ListShapes, core.ListShapesRequest{CompartmentId: &l.id})
	var items []*lathev1.InventoryItem
	for _, shape := range shapes {
		name := value(shape.Shape)
		if len(l.Bounds.CheckOptional("instanceTypes", name, "shape")) > 0 {
			continue
		}
		item := &lathev1.InventoryItem{Type: "Shape", Field: "oci.shape", Name: name, Description: describeShape(shape)}
		if !isFlexible(shape) {
			size := guestSize(name, value(shape.Ocpus), value(shape.MemoryInGBs), nil)
			item.Cpus = size.CPUs
			item.MemoryMib = size.MemoryMiB
		}
		items = append(items, item)
	}
	return distinct(items), err
}

func describeShape(shape core.Shape) string {
	facts := []string{architectureOf(value(shape.Shape))}
	if isFlexible(shape) {
		facts = append(facts, fmt.Sprintf("%g to %g OCPUs", value(shape.OcpuOptions.Min), value(shape.OcpuOptions.Max)))
	}
	if gpus := value(shape.Gpus); gpus > 0 {
		facts = append(facts, fmt.Sprintf("%d GPU", gpus))
	}
	return joinFacts(append(facts, value(shape.ProcessorDescription))...)
}

func joinFacts(facts ...string) string {
	return strings.Join(slices.DeleteFunc(facts, func(fact string) bool { return fact == "" }), ", ")
}

func (l *inventoryLister) subnets(ctx context.Context) ([]*lathev1.InventoryItem, error) {
	subnets, err := list[core.Subnet](ctx, l.client, l.network.ListSubnets,
		core.ListSubnetsRequest{CompartmentId: &l.id, LifecycleState: core.SubnetLifecycleStateAvailable})
	if err != nil {
		return nil, err
	}
	var items []*lathev1.InventoryItem
	for _, subnet := range subnets {
		open, err := l.isOpen(ctx, subnet.FreeformTags, subnet.VcnId)
		if err != nil {
			return nil, err
		}
		if !open {
			continue
		}
		access := "public"
		if value(subnet.ProhibitPublicIpOnVnic) {
			access = "private"
		}
		items = append(items, &lathev1.InventoryItem{
			Type: "Subnet", Field: "oci.vnic.subnet", Name: value(subnet.Id), DisplayName: value(subnet.DisplayName),
			Description: joinFacts(value(subnet.CidrBlock), access, value(subnet.AvailabilityDomain)),
		})
	}
	return l.spell("subnets", items), nil
}

func (l *inventoryLister) securityGroups(ctx context.Context) ([]*lathev1.InventoryItem, error) {
	groups, err := list[core.NetworkSecurityGroup](ctx, l.client, l.network.ListNetworkSecurityGroups,
		core.ListNetworkSecurityGroupsRequest{CompartmentId: &l.id, LifecycleState: core.NetworkSecurityGroupLifecycleStateAvailable})
	if err != nil {
		return nil, err
	}
	var items []*lathev1.InventoryItem
	for _, group := range groups {
		open, err := l.isOpen(ctx, group.FreeformTags, group.VcnId)
		if err != nil {
			return nil, err
		}
		if open {
			items = append(items, &lathev1.InventoryItem{
				Type: "NetworkSecurityGroup", Field: "oci.vnic.networkSecurityGroups", Name: value(group.Id), DisplayName: value(group.DisplayName),
			})
		}
	}
	return l.spell("securityGroups", items), nil
}

// isOpen is networkAdmits for a subnet or security group from a list. It reads each VCN once.
func (l *inventoryLister) isOpen(ctx context.Context, tags map[string]string, vcnID *string) (bool, error) {
	if o, tagged := originOf(tags); tagged || l.Tenant == "" {
		return o.IsOpenTo(l.Tenant), nil
	}
	if open, known := l.openVCNs[value(vcnID)]; known {
		return open, nil
	}
	open, err := l.vcnAdmits(ctx, vcnID, l.Tenant)
	if err != nil {
		return false, err
	}
	l.openVCNs[value(vcnID)] = open
	return open, nil
}

func (l *inventoryLister) volumes(ctx context.Context) ([]*lathev1.InventoryItem, error) {
	volumes, err := list[core.Volume](ctx, l.client, l.storage.ListVolumes,
		core.ListVolumesRequest{CompartmentId: &l.id, LifecycleState: core.VolumeLifecycleStateAvailable})
	if err != nil {
		return nil, err
	}
	volumes = slices.DeleteFunc(volumes, func(v core.Volume) bool { return !l.Bounds.Allows("storage", value(v.Id)) })
	volumes, err = l.volumesOpenTo(ctx, l.Tenant, volumes)
	var items []*lathev1.InventoryItem
	for _, v := range volumes {
		items = append(items, &lathev1.InventoryItem{
			Type: "Volume", Field: "oci.volumes.volumeId", Name: value(v.Id), DisplayName: value(v.DisplayName),
			Description: value(v.AvailabilityDomain), DiskGib: value(v.SizeInGBs),
		})
	}
	return distinct(items), err
}

func (l *inventoryLister) domains(ctx context.Context) ([]*lathev1.InventoryItem, error) {
	available, err := l.readAvailabilityDomains(ctx)
	var items []*lathev1.InventoryItem
	for _, domain := range failureDomainsIn(available) {
		item := &lathev1.InventoryItem{Type: "AvailabilityDomain", Field: "failureDomain", Name: domain.GetName()}
		if slices.Contains(allFaultDomains, domain.GetName()) {
			item.Type = "FaultDomain"
			item.Description = "in " + domain.GetAttributes()[domainAttribute]
		} else {
			item.DisplayName = domain.GetAttributes()[domainAttribute]
		}
		items = append(items, item)
	}
	return items, err
}
