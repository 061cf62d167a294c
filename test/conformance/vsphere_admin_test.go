package conformance

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
)

func (p *vsphere) vm(id string) vcenter.VM {
	vms := p.sim.VMs(vcenter.ByID(id))
	require.Len(p.t, vms, 1)
	return vms[0]
}

func (p *vsphere) Describe(id string) string {
	vms := p.sim.VMs(vcenter.ByID(id))
	if len(vms) == 0 {
		return ""
	}
	// The change version stands for the rest of the config.
	vm := vms[0]
	described, err := json.Marshal([]any{vm.Name, vm.Folder, vm.On, vm.Config.ChangeVersion})
	require.NoError(p.t, err)
	return string(described)
}

func (p *vsphere) CurrentRun(string) string {
	calls := p.sim.Calls()
	return fmt.Sprint(calls["PowerOffVM_Task"] + calls["ShutdownGuest"] + calls["ResetVM_Task"] + calls["RebootGuest"])
}

// clone returns the id of a new copy, which is off.
func (p *vsphere) clone(id, name string, sameUUIDs bool, folder ...string) string {
	require.NoError(p.t, p.sim.Copy(vcenter.ByID(id), name, sameUUIDs, folder...))
	namesakes := p.sim.VMs(name)
	return namesakes[len(namesakes)-1].ID
}

// runUntilTheEnd switches a VM on, and removes it when the case ends.
func (p *vsphere) runUntilTheEnd(id string) {
	require.NoError(p.t, p.sim.PowerOn(vcenter.ByID(id)))
	p.t.Cleanup(func() {
		if p.Describe(id) != "" {
			p.Remove(vcenter.ByID(id))
		}
	})
}

func (p *vsphere) Copy(id string) []string {
	name := p.vm(id).Name
	ids := []string{
		p.clone(id, name+"-restored", true),
		p.clone(id, name+"-clone", false),
		p.clone(id, name, true, "restores"),
		p.clone(id, name, false, "clones"),
	}
	for _, id := range ids {
		p.runUntilTheEnd(id)
	}
	return ids
}

func (p *vsphere) BackUp(id string) func() string {
	saved := p.clone(id, p.vm(id).Name, true, "backups")
	path, err := p.sim.Unregister(vcenter.ByID(saved))
	require.NoError(p.t, err)
	return func() string {
		restored, err := p.sim.Register(path)
		require.NoError(p.t, err)
		p.runUntilTheEnd(restored)
		return restored
	}
}

// setKeys sets extraConfig keys. An empty value removes its key.
func (p *vsphere) setKeys(id string, keys map[string]string) {
	var spec types.VirtualMachineConfigSpec
	for key, value := range keys {
		spec.ExtraConfig = append(spec.ExtraConfig, &types.OptionValue{Key: key, Value: value})
	}
	require.NoError(p.t, p.sim.Reconfigure(vcenter.ByID(id), spec))
}

func (p *vsphere) RemoveMarks(id string) func() {
	saved, removed := map[string]string{}, map[string]string{}
	for key, value := range p.vm(id).ExtraConfig() {
		if strings.HasPrefix(key, "lathe.") {
			saved[key], removed[key] = value, ""
		}
	}
	p.setKeys(id, removed)
	return func() { p.setKeys(id, saved) }
}

func (p *vsphere) ChangeOwner(id, from, to string) {
	marks := p.vm(id).ExtraConfig()["lathe.marks"]
	p.setKeys(id, map[string]string{"lathe.marks": strings.Replace(marks, `"`+from+`"`, `"`+to+`"`, 1)})
}

func (p *vsphere) Progress(id string) string { return p.vm(id).ExtraConfig()["lathe.progress"] }

func (p *vsphere) SetProgress(id, value string) {
	p.setKeys(id, map[string]string{"lathe.progress": value})
}

// ClusterParts returns nothing, because vCenter holds only DRS rules for a cluster, and those only for its machines.
func (*vsphere) ClusterParts(string) []string { return nil }

func (p *vsphere) CopyClusterPart(id string) string {
	p.t.Fatalf("a cluster on vSphere has no part %s", id)
	return ""
}
