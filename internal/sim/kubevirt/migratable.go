package kubevirt

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	virt "kubevirt.io/api/core/v1"
)

// setMigratable writes the LiveMigratable condition of a running instance, which cluster-api-provider-kubevirt waits for.
// Of the rules in calculateLiveMigrationCondition in KubeVirt's pkg/virt-handler/vm.go, it has only that on a bridge to
// the pod network (VerifyVMIMigratable in pkg/network/vmispec).
func (p *scope) setMigratable() {
	if !p.instance.IsRunning() || hasCondition(p.instance, virt.VirtualMachineInstanceIsMigratable) {
		return
	}
	migratable := virt.VirtualMachineInstanceCondition{Type: virt.VirtualMachineInstanceIsMigratable, Status: corev1.ConditionTrue}
	_, isAllowed := p.instance.Annotations[virt.AllowPodBridgeNetworkLiveMigrationAnnotation]
	if bridgesPodNetwork(p.instance.Spec) && !isAllowed {
		migratable.Status = corev1.ConditionFalse
		migratable.Reason = virt.VirtualMachineInstanceReasonInterfaceNotMigratable
		migratable.Message = "the instance is bridged to the pod network"
	}
	p.instance.Status.Conditions = append(p.instance.Status.Conditions, migratable)
}

func bridgesPodNetwork(spec virt.VirtualMachineInstanceSpec) bool {
	pod := slices.IndexFunc(spec.Networks, func(network virt.Network) bool { return network.Pod != nil })
	return pod >= 0 && slices.ContainsFunc(spec.Domain.Devices.Interfaces, func(card virt.Interface) bool {
		return card.Name == spec.Networks[pod].Name && card.Bridge != nil
	})
}
