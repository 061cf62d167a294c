package commands

import (
	"context"
	"regexp"
	"slices"
	"strings"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// The flexible shapes that are tried, in order. The lists are fixed, so that a shape that OCI adds does not change the spec.
var (
	x86Shapes = []string{"VM.Standard.E5.Flex", "VM.Standard.E4.Flex", "VM.Standard.E6.Flex", "VM.Standard3.Flex"}
	armShapes = []string{"VM.Standard.A1.Flex", "VM.Standard.A2.Flex"}
)

var (
	// armImage goes by an image's name, as in Canonical-Ubuntu-24.04-aarch64, because OCI's images state no architecture.
	armImage = regexp.MustCompile(`(?i)(^|[^a-z])(aarch64|arm64|arm)($|[^a-z])`)
	// An OCPU is two of the guest's CPUs, except on these shapes.
	singleThreadedShape = regexp.MustCompile(`\.(A1|Ampere)\.`)
)

func (b *specBuilder) oci(ctx context.Context) (*lathev1.MachineSpec, error) {
	diskGB, err := wholeGiB("--disk", b.disk)
	if err != nil {
		return nil, err
	}
	image, err := b.resolve(ctx, imageKind, b.image)
	if err != nil {
		return nil, err
	}
	shape, err := b.ociShape(ctx, image)
	if err != nil {
		return nil, err
	}
	config, err := b.ociShapeConfig(shape)
	if err != nil {
		return nil, err
	}
	subnet, err := b.ociSubnet(ctx)
	if err != nil {
		return nil, err
	}
	machine := &lathev1.OCIMachine{
		Image:       image.GetName(),
		Shape:       shape.GetName(),
		ShapeConfig: config,
		Vnic:        &lathev1.OCIVnic{Subnet: subnet.GetName()},
	}
	if diskGB != 0 {
		machine.BootVolume = &lathev1.OCIBootVolume{SizeGb: diskGB}
	}
	return &lathev1.MachineSpec{Backend: &lathev1.MachineSpec_Oci{Oci: machine}}, nil
}

// ociShape returns the shape of --size, or else a flexible one for the image's architecture.
func (b *specBuilder) ociShape(ctx context.Context, image *lathev1.InventoryItem) (*lathev1.InventoryItem, error) {
	shapes, err := b.choices(ctx, sizeKind)
	if err != nil {
		return nil, err
	}
	if b.size != "" {
		return shapes.find(b.size)
	}
	preferred := x86Shapes
	if armImage.MatchString(image.GetName() + " " + image.GetDisplayName()) {
		preferred = armShapes
	}
	for _, name := range preferred {
		if i := slices.IndexFunc(shapes.items, func(shape *lathev1.InventoryItem) bool { return shape.GetName() == name }); i >= 0 {
			return shapes.items[i], nil
		}
	}
	return nil, shapes.refuse("it is required, since site %s has none of %s", shapes.site, strings.Join(preferred, ", "))
}

// ociShapeConfig turns --cpus and --memory into the size of a flexible shape. It returns nil if neither is given.
func (b *specBuilder) ociShapeConfig(shape *lathev1.InventoryItem) (*lathev1.OCIShapeConfig, error) {
	if b.cpus == 0 && b.memory == 0 {
		return nil, nil
	}
	if shape.GetCpus() != 0 {
		return nil, fixedSizeError(shape)
	}
	memoryGB, err := wholeGiB("--memory", b.memory)
	if err != nil {
		return nil, err
	}
	if singleThreadedShape.MatchString(shape.GetName()) {
		return &lathev1.OCIShapeConfig{Ocpus: b.cpus, MemoryGb: memoryGB}, nil
	}
	if b.cpus%2 != 0 {
		return nil, invalid("--cpus must be even on %s, where an OCPU is two CPUs", sanitize(shape.GetName()))
	}
	return &lathev1.OCIShapeConfig{Ocpus: b.cpus / 2, MemoryGb: memoryGB}, nil
}

func fixedSizeError(size *lathev1.InventoryItem) error {
	return invalid("--cpus and --memory cannot be used with --size %s, which fixes both", sanitize(size.GetName()))
}

// isAttachable reports whether a network is one that --network takes. OCI's inventory also has VCNs and security groups.
func isAttachable(network *lathev1.InventoryItem) bool {
	return !strings.HasPrefix(network.GetField(), "oci.") || network.GetType() == "Subnet"
}

// isPrivateSubnet reports whether a subnet forbids public addresses. The inventory says so among the facts of its description.
func isPrivateSubnet(subnet *lathev1.InventoryItem) bool {
	return slices.Contains(strings.Split(subnet.GetDescription(), ", "), "private")
}

// ociSubnet returns the subnet of --network, or else the only one, or else the only private one. The machine gets no public
// address, and so would have no way out of a public subnet, whose route is an internet gateway.
func (b *specBuilder) ociSubnet(ctx context.Context) (*lathev1.InventoryItem, error) {
	networks, err := b.choices(ctx, networkKind)
	if err != nil {
		return nil, err
	}
	subnets := networks.only(isAttachable)
	private := subnets.only(isPrivateSubnet).items
	switch {
	case b.network != "":
		return subnets.find(b.network)
	case len(subnets.items) == 1:
		return subnets.items[0], nil
	case len(private) == 1:
		b.app.notef("using subnet %q (%s), the only private one at site %s; --network chooses another",
			private[0].GetName(), describeItem(private[0]), subnets.site)
		return private[0], nil
	default:
		return nil, subnets.refuse("it is required, since site %s has %d subnets, of which %d are private",
			subnets.site, len(subnets.items), len(private))
	}
}
