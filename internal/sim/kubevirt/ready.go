package kubevirt

import (
	corev1 "k8s.io/api/core/v1"
	virt "kubevirt.io/api/core/v1"
)

// setReady writes the instance's Ready condition, as syncReadyConditionFromPod in KubeVirt's
// pkg/virt-controller/watch/vmi/lifecycle.go does. While the instance runs, that is a copy of its pod's.
func (p *scope) setReady() {
	status := &p.instance.Status
	ready := virt.VirtualMachineInstanceCondition{Type: virt.VirtualMachineInstanceReady, Status: corev1.ConditionFalse}
	switch {
	case p.instance.DeletionTimestamp != nil, p.instance.IsFinal(), p.instance.IsRunning() && p.trouble == HostLostLong:
		ready.Reason, ready.Message = virt.PodTerminatingReason, "virt-launcher pod is terminating"
	case !p.instance.IsRunning():
		ready.Reason, ready.Message = virt.GuestNotRunningReason, "Guest VM is not reported as running"
	case p.trouble == HostLost:
		// Kubernetes's node controller changes only the status of a pod's Ready condition (MarkPodsNotReady).
	case p.trouble == ProbeFails && p.instance.Spec.ReadinessProbe != nil:
		ready.Reason, ready.Message = "ContainersNotReady", "containers with unready status: [compute]"
	default:
		ready.Status = corev1.ConditionTrue
	}
	if i := conditionIndex(p.instance, ready.Type); i >= 0 {
		status.Conditions[i] = ready
		return
	}
	status.Conditions = append(status.Conditions, ready)
}

func isReady(instance *virt.VirtualMachineInstance) bool {
	i := conditionIndex(instance, virt.VirtualMachineInstanceReady)
	return i >= 0 && instance.Status.Conditions[i].Status == corev1.ConditionTrue
}
