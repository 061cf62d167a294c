package commands

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// maxChoices is how many names an error lists.
const maxChoices = 20

// specFlags holds the flags that make a spec. Zero values stand for flags that were not given.
type specFlags struct {
	image, size, network string
	cpus                 int32
	memory, disk         mebibytes
	containerDisk        bool
}

// specBuilder makes a spec from flags, for one site. Nothing that changes by itself, such as free space, may go into the
// spec: a repeated command would then be refused for having another spec.
type specBuilder struct {
	specFlags
	app   *app
	where *lathev1.Selector
}

func (a *app) buildSpec(ctx context.Context, where *lathev1.Selector, flags specFlags) (*lathev1.MachineSpec, error) {
	site, err := a.site(ctx, where.GetSite())
	if err != nil {
		return nil, err
	}
	if flags.containerDisk && (site.GetBackend() != "kubevirt" || !containerImage.MatchString(flags.image)) {
		return nil, invalid("--container-disk needs a KubeVirt site, and a container image with its registry as --image")
	}
	b := &specBuilder{specFlags: flags, app: a, where: where}
	switch site.GetBackend() {
	case "vsphere":
		return b.vsphere(ctx)
	case "oci":
		return b.oci(ctx)
	case "kubevirt":
		return b.kubevirt(ctx)
	default:
		return nil, invalid("--image: this program cannot write a spec for the backend %q; use --file", site.GetBackend())
	}
}

func (b *specBuilder) vsphere(ctx context.Context) (*lathev1.MachineSpec, error) {
	if b.size != "" {
		return nil, invalid("--size: vSphere has no named sizes; use --cpus and --memory")
	}
	diskGiB, err := wholeGiB("--disk", b.disk)
	if err != nil {
		return nil, err
	}
	template, err := b.resolve(ctx, imageKind, b.image)
	if err != nil {
		return nil, err
	}
	machine := &lathev1.VSphereMachine{Template: template.GetName(), Cpus: b.cpus, MemoryMib: int32(b.memory), DiskGib: diskGiB}
	if b.network != "" {
		network, err := b.resolve(ctx, networkKind, b.network)
		if err != nil {
			return nil, err
		}
		machine.Interfaces = []*lathev1.VSphereInterface{{Network: network.GetName()}}
	}
	return &lathev1.MachineSpec{Backend: &lathev1.MachineSpec_Vsphere{Vsphere: machine}}, nil
}

// choices is the inventory that one flag chooses from. The flag has the kind's name.
type choices struct {
	kind  lathev1.InventoryKind
	site  string
	items []*lathev1.InventoryItem
	gaps  []*lathev1.InventoryGap
}

func (b *specBuilder) choices(ctx context.Context, kind lathev1.InventoryKind) (choices, error) {
	inventory, err := b.app.inventory(ctx, b.where, kind)
	return choices{kind: kind, site: b.where.GetSite(), items: inventory.GetItems(), gaps: inventory.GetGaps()}, err
}

// resolve returns the item that the value of a flag names.
func (b *specBuilder) resolve(ctx context.Context, kind lathev1.InventoryKind, name string) (*lathev1.InventoryItem, error) {
	all, err := b.choices(ctx, kind)
	if err != nil {
		return nil, err
	}
	return all.find(name)
}

// platformID matches an OCID, and a path or an id in vCenter.
var platformID = regexp.MustCompile(`^(ocid1\.|/|(vm|network|dvportgroup)-[0-9]+$)`)

// find returns the one item with that name, or else with that display name or end of a path. TYPE:NAME tells apart
// namesakes of different types. An item without a type is not in the inventory, and is left for the worker to check.
func (c choices) find(name string) (*lathev1.InventoryItem, error) {
	for _, fits := range []func(*lathev1.InventoryItem) bool{
		func(item *lathev1.InventoryItem) bool { return item.GetName() == name || typedName(item) == name },
		func(item *lathev1.InventoryItem) bool {
			return strings.EqualFold(item.GetDisplayName(), name) || strings.EqualFold(path.Base(item.GetName()), name)
		},
	} {
		found := c.only(fits)
		if len(found.items) == 1 {
			return found.items[0], nil
		}
		if len(found.items) > 1 {
			return nil, found.refuse("%q is ambiguous", name)
		}
	}
	if len(c.gaps) > 0 || platformID.MatchString(name) {
		return &lathev1.InventoryItem{Kind: c.kind, Name: name}, nil
	}
	return nil, c.refuse("site %s has no %s %q", c.site, kindName(c.kind), name)
}

func typedName(item *lathev1.InventoryItem) string { return item.GetType() + ":" + item.GetName() }

// only returns the choices that fit.
func (c choices) only(fits func(*lathev1.InventoryItem) bool) choices {
	c.items = slices.DeleteFunc(slices.Clone(c.items), func(item *lathev1.InventoryItem) bool { return !fits(item) })
	return c
}

// refuse returns an error about the flag that lists its choices, one to a line.
func (c choices) refuse(format string, args ...any) error {
	ending := "; choose from:"
	if len(c.items) == 0 {
		ending = "; the site lists none"
	}
	lines := []string{"--" + kindName(c.kind) + ": " + fmt.Sprintf(format, args...) + ending}
	for _, item := range c.items[:min(len(c.items), maxChoices)] {
		name := item.GetName()
		if namesakes := c.only(func(other *lathev1.InventoryItem) bool { return other.GetName() == name }); len(namesakes.items) > 1 {
			name = typedName(item)
		}
		if about := describeItem(item); about != "" {
			name += "  (" + about + ")"
		}
		lines = append(lines, name)
	}
	if more := len(c.items) - maxChoices; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more, which 'lathe site inventory %ss' lists", more, kindName(c.kind)))
	}
	for _, gap := range c.gaps {
		lines = append(lines, "the list is incomplete: "+gap.GetMessage())
	}
	for i, line := range lines {
		lines[i] = sanitize(line)
	}
	return invalid("%s", strings.Join(lines, "\n"))
}
