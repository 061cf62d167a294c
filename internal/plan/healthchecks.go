package plan

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

const (
	nodeStartupTimeoutSeconds int32 = 1800
	nodeUnknownTimeoutSeconds int32 = 300
)

// healthChecks adds one MachineHealthCheck for the worker nodes and one for the control plane. The control plane's has
// no limit on unhealthy machines, because the KubeadmControlPlane protects etcd's quorum itself.
func (r renderer) healthChecks() {
	if r.spec.Remediation != nil {
		template := infrav1.LatheRemediationTemplateSpec{Template: infrav1.RemediationTemplate{Spec: *r.spec.Remediation}}
		r.ControlPlane = append(r.ControlPlane, r.object(RemediationTemplate, r.plan.Name, &infrav1.LatheRemediationTemplate{Spec: template}))
	}

	// An older cluster has one check for all machines, under the plan's name. The worker nodes' check takes that name and is
	// applied first, so that no machine is ever selected twice.
	r.workerHealthCheck = r.healthCheck(r.plan.Name, metav1.LabelSelectorOpDoesNotExist)
	controlPlane := r.healthCheck(ControlPlaneName(r.plan.Name), metav1.LabelSelectorOpExists)
	r.ControlPlane = append(r.ControlPlane, r.workerHealthCheck, controlPlane)

	if err := r.SetWorkerCount(r.minWorkerCount()); err != nil {
		r.addFinding("spec.workers", "%v", err)
	}
}

// healthCheck selects the cluster's machines by whether they have the control-plane label. It ignores Ready=False,
// because every Node reports that until the CNI is installed.
func (r renderer) healthCheck(name string, controlPlaneLabel metav1.LabelSelectorOperator) *unstructured.Unstructured {
	return r.object(MachineHealthCheck, name, &clusterv1.MachineHealthCheck{Spec: clusterv1.MachineHealthCheckSpec{
		ClusterName: r.plan.Name,
		Selector: metav1.LabelSelector{
			MatchLabels: map[string]string{clusterv1.ClusterNameLabel: r.plan.Name},
			MatchExpressions: []metav1.LabelSelectorRequirement{
				{Key: clusterv1.MachineControlPlaneLabel, Operator: controlPlaneLabel},
			},
		},
		Checks: clusterv1.MachineHealthCheckChecks{
			NodeStartupTimeoutSeconds: new(nodeStartupTimeoutSeconds),
			UnhealthyNodeConditions: []clusterv1.UnhealthyNodeCondition{
				{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, TimeoutSeconds: new(nodeUnknownTimeoutSeconds)},
			},
		},
		Remediation: clusterv1.MachineHealthCheckRemediation{TemplateRef: r.remediationTemplateRef()},
	}})
}

// remediationTemplateRef is empty unless the plan asks for reboots.
func (r renderer) remediationTemplateRef() clusterv1.MachineHealthCheckRemediationTemplateReference {
	if r.spec.Remediation == nil {
		return clusterv1.MachineHealthCheckRemediationTemplateReference{}
	}
	return clusterv1.MachineHealthCheckRemediationTemplateReference{
		APIVersion: RemediationTemplate.GroupVersion().String(),
		Kind:       RemediationTemplate.Kind,
		Name:       r.plan.Name,
	}
}

// minWorkerCount is the number of worker nodes with every autoscaled group at its minimum.
func (r renderer) minWorkerCount() int32 {
	var count int32
	for _, workers := range r.spec.Workers {
		if workers.Autoscale != nil {
			count += workers.Autoscale.Min
		} else {
			count += ptr.Deref(workers.Replicas, 0)
		}
	}
	return count
}

// SetWorkerCount limits remediation to half of the worker nodes, and to no fewer than one. Cluster API rounds a
// percentage down, so 50% would never replace a lone worker.
func (o *Objects) SetWorkerCount(count int32) error {
	limit := []string{"spec", "remediation", "triggerIf", "unhealthyLessThanOrEqualTo"}
	if count < 2 {
		return unstructured.SetNestedField(o.workerHealthCheck.Object, int64(1), limit...)
	}
	return unstructured.SetNestedField(o.workerHealthCheck.Object, "50%", limit...)
}
