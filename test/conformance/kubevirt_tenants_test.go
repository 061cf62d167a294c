package conformance

import (
	"fmt"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/protofile"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func (p *kubeVirt) References(machine, _ string) []reference {
	vm := p.vm(machine)
	disk := vm.Spec.DataVolumeTemplates[0].Name
	volumes := vm.Spec.Template.Spec.Volumes
	secret := volumes[len(volumes)-1].CloudInitConfigDrive.UserDataSecretRef.Name
	const ownerLabel = "lathe.cluster.x-k8s.io/owner"

	// with takes more keys for the VM's spec, its instance's metadata and its instance's spec.
	with := func(field, spec, metadata, instance string) reference {
		machine := &lathev1.MachineSpec{}
		_, err := protofile.Decode("spec", fmt.Appendf(nil,
			`kubevirt: {virtualMachineTemplate: {spec: {template: {metadata: {%s}, spec: {domain: {devices: {}}, %s}}, %s}}}`,
			metadata, instance, spec), machine)
		require.NoError(p.t, err)
		return reference{Machine: machine, Field: "spec.kubevirt.virtual_machine_template.spec." + field}
	}
	return []reference{
		with("template.spec.volumes[0].secret.secretName", "", "", "volumes: [{name: v, secret: {secretName: "+secret+"}}]"),
		with("template.spec.volumes[0].dataVolume.name", "", "", "volumes: [{name: v, dataVolume: {name: "+disk+"}}]"),
		with("dataVolumeTemplates[0].spec.source.pvc.name",
			"dataVolumeTemplates: [{metadata: {name: v}, spec: {storage: {}, source: {pvc: {namespace: "+vm.Namespace+", name: "+disk+"}}}}]",
			"", "volumes: [{name: v, dataVolume: {name: v}}]"),
		// The cluster's Service selects this label.
		with(`template.metadata.labels["`+ownerLabel+`"]`, "", fmt.Sprintf("labels: {%s: %q}", ownerLabel, vm.Labels[ownerLabel]), ""),
	}
}
