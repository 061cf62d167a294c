package commands

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/cluster-api-lathe/lathe/clients/cli/internal/starter"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// What a plan says where neither the site nor a flag can tell. Each comes with a note.
const (
	exampleVersion  = "v1.34.3"
	exampleEndpoint = "192.0.2.10"
	exampleImage    = "registry.example.com/nodes/ubuntu-2404"
)

const (
	nodeDiskGiB       = 40
	maxFailureDomains = 3
)

var (
	// versionInName finds a Kubernetes version in a name such as ubuntu-2404-kube-v1.34.3, and not in a date such as 2025.01.31.0.
	versionInName = regexp.MustCompile(`(?:^|[^0-9.])(1\.[2-9][0-9]\.(?:0|[1-9][0-9]{0,2}))(?:$|[^0-9])`)
	versionFlag   = regexp.MustCompile(`^v?(1\.[0-9]{1,3}\.[0-9]{1,3})([-+][-.+0-9A-Za-z]{1,40})?$`)
)

// drafter fills in a starter plan from a site's inventory and the flags.
type drafter struct {
	specBuilder
	inventory *lathev1.InventoryResponse
	plan      *starter.Plan
}

// kind returns the inventory of one kind, narrowed to some of the platform's types if any are given.
func (d *drafter) kind(kind lathev1.InventoryKind, types ...string) choices {
	gaps := slices.DeleteFunc(slices.Clone(d.inventory.GetGaps()), func(gap *lathev1.InventoryGap) bool { return gap.GetKind() != kind })
	all := choices{kind: kind, site: d.plan.Site, items: d.inventory.GetItems(), gaps: gaps}
	return all.only(func(item *lathev1.InventoryItem) bool {
		return item.GetKind() == kind && (len(types) == 0 || slices.Contains(types, item.GetType()))
	})
}

func listOf(c choices) (items []starter.Item) {
	for _, item := range c.items {
		items = append(items, starter.Item{Name: item.GetName(), DisplayName: item.GetDisplayName()})
	}
	return items
}

// offer returns a choice that is not set, whose comment has the first item.
func offer(c choices) starter.Choice {
	choice := starter.Choice{Listed: listOf(c)}
	if len(c.items) > 0 {
		choice.Value = c.items[0].GetName()
	}
	return choice
}

// choose is like offer, but sets the choice to the item that a flag names, if the flag was given.
func choose(c choices, flag string) (starter.Choice, *lathev1.InventoryItem, error) {
	if flag == "" {
		return offer(c), nil, nil
	}
	item, err := c.find(flag)
	return starter.Choice{Value: item.GetName(), IsSet: true, Listed: listOf(c)}, item, err
}

func (d *drafter) failureDomains(types ...string) (names []string) {
	domains := d.kind(lathev1.InventoryKind_INVENTORY_KIND_FAILURE_DOMAIN, types...).items
	for _, domain := range domains[:min(len(domains), maxFailureDomains)] {
		name := domain.GetName()
		if domain.GetType() == "AvailabilityDomain" {
			// With its full name, a group's zone label is the one that Oracle's cloud controller sets.
			name = domain.GetDisplayName()
		}
		names = append(names, name)
	}
	return names
}

// versionOf returns the Kubernetes version in an image's name, such as 1.34.3, or "".
func versionOf(image *lathev1.InventoryItem) string {
	if match := versionInName.FindStringSubmatch(image.GetDisplayName() + " " + image.GetName()); match != nil {
		return match[1]
	}
	return ""
}

// chooseImage returns the plan's image, and sets its version. wanted is the value of --version.
func (d *drafter) chooseImage(wanted string) (*lathev1.InventoryItem, error) {
	var release string
	if wanted != "" {
		match := versionFlag.FindStringSubmatch(wanted)
		if match == nil {
			return nil, invalid("--version: %q is not a version such as %s", wanted, exampleVersion)
		}
		release = match[1]
	}
	image, err := d.findImage(release)
	if err != nil {
		return nil, err
	}
	named := versionOf(image)
	switch {
	case wanted != "" && named != "" && named != release:
		return nil, invalid("--version is %s, but the name of the image says v%s", wanted, named)
	case wanted != "":
		d.plan.Version = "v" + strings.TrimPrefix(wanted, "v")
	case named != "":
		d.plan.Version = "v" + named
	default:
		d.plan.Version = exampleVersion
		d.plan.VersionNote = "the version is an example. It must be the one in the image, whose name has none (--version)."
	}
	return image, nil
}

// findImage returns the image of --image, or else that of a release of Kubernetes, which is the newest if it is "".
func (d *drafter) findImage(release string) (*lathev1.InventoryItem, error) {
	images := d.kind(imageKind)
	isKubeVirt := d.plan.Backend == "kubevirt"
	if isKubeVirt && containerImage.MatchString(d.image) {
		return &lathev1.InventoryItem{Name: d.image}, nil
	}
	if d.image != "" {
		return images.find(d.image)
	}
	named := images.only(func(image *lathev1.InventoryItem) bool {
		return versionOf(image) != "" && (release == "" || versionOf(image) == release)
	})
	if len(named.items) > 0 {
		return slices.MaxFunc(named.items, func(a, b *lathev1.InventoryItem) int {
			first, second := version.MustParseGeneric(versionOf(a)), version.MustParseGeneric(versionOf(b))
			return cmp.Or(cmp.Compare(first.Minor(), second.Minor()), cmp.Compare(first.Patch(), second.Patch()))
		}), nil
	}
	unnamed := images.only(func(image *lathev1.InventoryItem) bool { return versionOf(image) == "" })
	switch {
	case len(unnamed.items) > 0:
		d.plan.ImageNote = "the image is a guess. It must have kubeadm, the kubelet and containerd (--image)."
		// An Arm image would also need another shape.
		isX86 := func(image *lathev1.InventoryItem) bool {
			return !armImage.MatchString(image.GetName() + " " + image.GetDisplayName())
		}
		return unnamed.items[max(0, slices.IndexFunc(unnamed.items, isX86))], nil
	case isKubeVirt:
		d.plan.ImageNote = "the image is an example. It must be a container disk with kubeadm, the kubelet and containerd (--image)."
		return &lathev1.InventoryItem{Name: exampleImage}, nil
	default:
		return nil, images.refuse("it is required, since site %s has no image that fits", d.plan.Site)
	}
}

func (d *drafter) draftVSphere(context.Context, *lathev1.InventoryItem) (err error) {
	if d.size != "" {
		return invalid("--size: vSphere has no named sizes; edit cpus and memoryMiB in the plan")
	}
	if d.plan.Endpoint == "" {
		d.plan.Endpoint = exampleEndpoint
		d.plan.EndpointNote = "the endpoint is an example. It must be a free address on the machines' network, and cannot change later (--endpoint)."
	}
	d.plan.ComputeCluster = offer(d.kind(lathev1.InventoryKind_INVENTORY_KIND_FAILURE_DOMAIN, "ComputeCluster"))
	d.plan.FailureDomains = d.failureDomains("ComputeCluster")
	datastores := d.kind(lathev1.InventoryKind_INVENTORY_KIND_STORAGE, "Datastore", "DatastoreCluster")
	slices.SortStableFunc(datastores.items, func(a, b *lathev1.InventoryItem) int { return cmp.Compare(b.GetDiskGib(), a.GetDiskGib()) })
	d.plan.Storage = offer(datastores)
	d.plan.Network, _, err = choose(d.kind(networkKind), d.network)
	return err
}

func (d *drafter) draftOCI(ctx context.Context, image *lathev1.InventoryItem) error {
	shape, err := d.ociShape(ctx, image)
	if err != nil {
		return err
	}
	d.plan.Size = starter.Choice{Value: shape.GetName(), IsSet: true, Listed: listOf(d.kind(sizeKind))}
	d.plan.IsFlexible = strings.HasSuffix(shape.GetName(), ".Flex")
	d.plan.FailureDomains = d.failureDomains()
	subnets := d.kind(networkKind, "Subnet")
	d.plan.Network, _, err = choose(subnets, d.network)
	// The machines get no public address, and so would have no way out of a public subnet.
	if private := subnets.only(isPrivateSubnet).items; d.network == "" && len(private) > 0 {
		d.plan.Network.Value = private[0].GetName()
	}
	return err
}

func (d *drafter) draftKubeVirt(_ context.Context, image *lathev1.InventoryItem) (err error) {
	p := d.plan
	p.NetworkData = networkByName
	p.DiskGiB = max(nodeDiskGiB, image.GetDiskGib())
	switch {
	case containerImage.MatchString(image.GetName()):
		p.Image.Value = "docker://" + strings.TrimPrefix(image.GetName(), "docker://")
	case image.GetType() == "":
		return d.kind(imageKind).refuse("cannot tell whether %q is a DataSource or a PersistentVolumeClaim", d.image)
	default:
		p.ImageType = image.GetType()
		if namespace, name, inOther := strings.Cut(image.GetName(), "/"); inOther {
			p.ImageNamespace = namespace
			p.Image.Value = name
		}
	}
	p.Storage = offer(d.kind(lathev1.InventoryKind_INVENTORY_KIND_STORAGE))
	p.FailureDomains = d.failureDomains()
	if zones := d.kind(lathev1.InventoryKind_INVENTORY_KIND_FAILURE_DOMAIN).items; len(zones) > 0 {
		// The inventory describes a zone by its label.
		p.ZoneLabel = zones[0].GetDescription()
	}
	var size *lathev1.InventoryItem
	p.Size, size, err = choose(d.kind(sizeKind), d.size)
	if err != nil {
		return err
	}
	p.SizeType = cmp.Or(size.GetType(), "VirtualMachineClusterInstancetype")
	p.Network, _, err = choose(d.kind(networkKind), d.network)
	return err
}
