package convert

import (
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// noteVMDifferences says where a VM of this template fares otherwise than under the old provider, with no field to show it.
func (c *conversion) noteVMDifferences(vm field) {
	c.addNoteOnce("VMs lack the labels name, kubevirt.io/vm and capk.cluster.x-k8s.io/*, their data volumes and Secrets have other names, " +
		"their addresses are InternalIP and not also ExternalIP, and the label that marks one as failed is lathe.cluster.x-k8s.io/dead")

	instance := vm.at("spec.template.spec")
	switch {
	case losesRootDisk(instance):
		c.source.addNote("a restart wipes its root disk, so Lathe replaces the machine when its host is drained, and reports it as failed " +
			"after any other restart; the old provider let it bootstrap again")
	case c.role == controlPlaneRole && instance.at("evictionStrategy").peek() == "External":
		c.source.addNote("when its host is drained, Lathe replaces a control-plane machine that is the only one, or that comes back with " +
			"another address; the old provider only restarted it")
	}
	if probe := instance.at("readinessProbe"); probe.hasValue() {
		probe.addNote("still keeps the VM out of Services, but the machine is Ready without it, where the old provider waited")
	}
	for _, selected := range oldLabelsIn(instance.at("affinity"), instance.at("topologySpreadConstraints")) {
		selected.reportLoss("selects by a label that the old provider puts on each VM and Lathe does not; " +
			"use cluster.x-k8s.io/cluster-name, cluster.x-k8s.io/role or a label of your own")
	}
}

// losesRootDisk reports whether the disk that an instance boots from ends with that instance.
func losesRootDisk(instance field) bool {
	disks := slices.DeleteFunc(instance.at("domain.devices.disks").items(), func(disk field) bool { return disk.at("cdrom").present() })
	// KubeVirt gives each volume a disk if the template declares none.
	candidates := slices.Concat(filter(disks, "bootOrder", "1"), disks, instance.at("volumes").items())
	if len(candidates) == 0 {
		return false
	}
	isTemporary := func(volume field) bool {
		return volume.at("containerDisk").present() || volume.at("ephemeral").present() || volume.at("emptyDisk").present()
	}
	return slices.ContainsFunc(filter(instance.at("volumes").items(), "name", candidates[0].at("name").peek()), isTemporary)
}

// oldVMLabels are the labels that only the old provider sets. It also sets "name", which other pods may well have too.
var oldVMLabels = []string{"kubevirt.io/vm", "capk.cluster.x-k8s.io/kubevirt-machine-name", "capk.cluster.x-k8s.io/kubevirt-machine-namespace"}

// oldLabelsIn returns the keys and values at or below the fields that name one of oldVMLabels.
func oldLabelsIn(fields ...field) (found []field) {
	for _, f := range fields {
		isKey := f.key != nil && slices.Contains(oldVMLabels, f.key.Value)
		if isKey || slices.Contains(oldVMLabels, f.peek()) {
			found = append(found, f)
		}
		found = append(found, oldLabelsIn(f.children()...)...)
	}
	return found
}

// noteExtraResource says of an object that the old provider deleted with its cluster that Lathe does not.
func (cv *converter) noteExtraResource(o *object) {
	labels := o.root.at("metadata.labels")
	isExtra := labels.child("capk.cluster.x-k8s.io/template-kind").peek() == "extra-resource" && labels.child(clusterv1.ClusterNameLabel).hasValue()
	isSwept := slices.Contains([]string{"ConfigMap", "ServiceAccount", "Deployment", "Role", "RoleBinding"}, o.kind)
	if isExtra && isSwept {
		o.addNote("the old provider deleted this with the cluster, and Lathe does not; delete it yourself then")
	}
}
