package imports

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/forklift"
)

const podNetwork = "Pod"

// choice is the VMs, networks and datastores that a spec names, as the inventory knows them.
type choice struct {
	vms        []forklift.VM
	networks   map[string]infrav1.NetworkMapping
	datastores []string

	mistakes []string
}

func (c *choice) refuse(format string, args ...any) {
	c.mistakes = append(c.mistakes, fmt.Sprintf(format, args...))
}

// resolve looks a spec's names up in the inventory. A condition.BlockedError has all of the spec's mistakes.
func resolve(inventory forklift.Inventory, spec infrav1.LatheImportSpec) (*choice, error) {
	c := &choice{networks: map[string]infrav1.NetworkMapping{}}
	names, err := inventory.Networks()
	if err != nil {
		return nil, err
	}
	given := c.readMappings(spec.Networks, names)
	for i, wanted := range spec.VMs {
		matches, err := find(inventory, wanted)
		if err != nil {
			return nil, err
		}
		switch path := fmt.Sprintf("spec.vms[%d]", i); {
		case len(matches) == 0:
			c.refuse("%s: the source has no VM %q", path, wanted.Name+wanted.ID)
		case len(matches) > 1:
			c.refuse("%s: %q is ambiguous, so give an id or a path: %s is %s, and %s is %s", path, wanted.Name, matches[0].ID, matches[0].Path, matches[1].ID, matches[1].Path)
		case slices.ContainsFunc(c.vms, func(vm forklift.VM) bool { return vm.ID == matches[0].ID }):
			c.refuse("%s: is %s again", path, matches[0].ID)
		default:
			c.add(matches[0], given, names)
		}
	}
	if len(c.mistakes) > 0 {
		return nil, condition.BlockedError{Condition: condition.InvalidSpec.Trouble("%s", strings.Join(c.mistakes, "; "))}
	}
	c.datastores = slices.Compact(slices.Sorted(slices.Values(c.datastores)))
	return c, nil
}

func find(inventory forklift.Inventory, wanted infrav1.VMChoice) ([]forklift.VM, error) {
	if wanted.ID == "" {
		// The service takes the end of any path for a match, even half a name.
		matches, err := inventory.VMs(wanted.Name)
		return slices.DeleteFunc(matches, func(vm forklift.VM) bool {
			return vm.Name != wanted.Name && !strings.HasSuffix("/"+vm.Path, "/"+strings.TrimPrefix(wanted.Name, "/"))
		}), err
	}
	vm, err := inventory.VM(wanted.ID)
	if errors.Is(err, forklift.ErrNotFound) || vm.IsTemplate {
		return nil, nil
	}
	return []forklift.VM{vm}, err
}

// readMappings gives each mapping to every network of its name, since each datacenter has its own "VM Network".
func (c *choice) readMappings(mappings []infrav1.NetworkMapping, names map[string]string) map[string]infrav1.NetworkMapping {
	given := map[string]infrav1.NetworkMapping{}
	for i, mapping := range mappings {
		ids := slices.DeleteFunc(slices.Sorted(maps.Keys(names)), func(id string) bool { return id != mapping.Source && names[id] != mapping.Source })
		if len(ids) == 0 {
			c.refuse("spec.networks[%d]: the source has no network %q", i, mapping.Source)
		}
		for _, id := range ids {
			if _, taken := given[id]; taken {
				c.refuse("spec.networks[%d]: maps %s again", i, id)
			}
			given[id] = mapping
		}
	}
	return given
}

func (c *choice) add(vm forklift.VM, given map[string]infrav1.NetworkMapping, names map[string]string) {
	c.vms = append(c.vms, vm)
	for _, disk := range vm.Disks {
		c.datastores = append(c.datastores, disk.Datastore.ID)
	}
	onPod := 0
	for _, nic := range vm.NICs {
		id := nic.Network.ID
		mapping, mapped := given[id]
		if !mapped && len(vm.NICs) > 1 {
			c.refuse("spec.networks: VM %s has %d NICs, so its network %q needs a mapping", vm.Name, len(vm.NICs), cmp.Or(names[id], id))
			continue
		}
		mapping.Type = cmp.Or(mapping.Type, podNetwork)
		c.networks[id] = mapping
		if mapping.Type == podNetwork {
			onPod++
		}
	}
	if onPod > 1 {
		c.refuse("spec.networks: VM %s would have %d NICs on the pod network, and can have one", vm.Name, onPod)
	}
}
