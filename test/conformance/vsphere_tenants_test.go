package conformance

import (
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// References has none to a cluster, since no field of a spec can name its DRS rules or VM groups.
func (p *vsphere) References(machine, _ string) (references []reference) {
	add := func(field string, spec *lathev1.VSphereMachine) {
		references = append(references, reference{
			Machine: &lathev1.MachineSpec{Backend: &lathev1.MachineSpec_Vsphere{Vsphere: spec}}, Field: "spec.vsphere." + field,
		})
	}
	const copied, unmarked = "copied", "unmarked"
	for _, name := range []string{copied, unmarked} {
		require.NoError(p.t, p.sim.Copy(machine, name, false))
	}
	require.NoError(p.t, p.sim.RemoveKeys(unmarked, "lathe.marks", "lathe.plan", "lathe.progress"))
	p.t.Cleanup(func() {
		p.Remove(copied)
		p.Remove(unmarked)
	})

	vm := p.sim.VMs(machine)[0]
	for _, template := range []string{machine, vm.ID, vm.Config.InstanceUuid, copied, unmarked} {
		add("template", &lathev1.VSphereMachine{Template: template})
	}
	for key, value := range map[string]string{"scsi0:1.fileName": "../theirs/theirs.vmdk", "Serial0.FileName": vm.Config.Files.VmPathName} {
		add(`extra_config["`+key+`"]`, &lathev1.VSphereMachine{Template: vcenter.Template, ExtraConfig: map[string]string{key: value}})
	}
	return references
}
