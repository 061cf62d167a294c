package plan

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

const (
	nodeStartupTimeoutSeconds int32 = 1800
	nodeUnknownTimeoutSeconds int32 = 300
	// minNodeStartupTimeoutSeconds is Cluster API's limit.
	minNodeStartupTimeoutSeconds = 30
)

// These select a cluster's machines by their role.
var (
	controlPlaneNodes = metav1.LabelSelectorRequirement{Key: clusterv1.MachineControlPlaneLabel, Operator: metav1.LabelSelectorOpExists}
	workerNodes       = metav1.LabelSelectorRequirement{Key: clusterv1.MachineControlPlaneLabel, Operator: metav1.LabelSelectorOpDoesNotExist}
)

// workerHealthCheck is a MachineHealthCheck for worker nodes.
type workerHealthCheck struct {
	object *unstructured.Unstructured
	// group is empty for the check that the groups without one of their own share.
	group string
	// hasOwnLimit is true if the plan gives the limit on unhealthy machines.
	hasOwnLimit bool
}

// healthChecks adds the MachineHealthChecks: a shared one for worker nodes, one for the control plane, and one for each
// group that asks for it. By default the control plane's has no limit on unhealthy machines, because the
// KubeadmControlPlane protects etcd's quorum itself.
func (r renderer) healthChecks() {
	if r.spec.Remediation != nil {
		template := infrav1.LatheRemediationTemplateSpec{Template: infrav1.RemediationTemplate{Spec: *r.spec.Remediation}}
		r.ControlPlane = append(r.ControlPlane, r.object(RemediationTemplate, r.plan.Name, &infrav1.LatheRemediationTemplate{Spec: template}))
	}

	// The shared check is applied first, so that it lets go of a machine before another check selects it. It has the name
	// under which an older cluster has one check for all machines.
	shared := r.healthCheck(r.plan.Name, workerNodes, infrav1.HealthCheck{})
	r.workerHealthChecks = []workerHealthCheck{{object: shared}}
	given := ptr.Deref(r.spec.ControlPlane.HealthCheck, infrav1.HealthCheck{})
	r.checkHealthCheck("spec.controlPlane.healthCheck", given)
	r.ControlPlane = append(r.ControlPlane, shared, r.healthCheck(ControlPlaneName(r.plan.Name), controlPlaneNodes, given))

	for _, g := range r.workerGroups {
		if g.HealthCheck == nil {
			continue
		}
		r.checkHealthCheck(g.path+".healthCheck", *g.HealthCheck)
		own := r.healthCheck(r.plan.Name+"-"+g.Name, workerNodes, *g.HealthCheck)
		r.ControlPlane = append(r.ControlPlane, own)
		r.workerHealthChecks = append(r.workerHealthChecks,
			workerHealthCheck{object: own, group: g.Name, hasOwnLimit: g.HealthCheck.UnhealthyLessThanOrEqualTo != nil})
	}
	if err := r.fitHealthChecks(nil); err != nil {
		r.addFinding("spec.workers", "%v", err)
	}
}

func (r renderer) checkHealthCheck(path string, given infrav1.HealthCheck) {
	if timeout := ptr.Deref(given.NodeStartupTimeoutSeconds, 0); timeout != 0 && timeout < minNodeStartupTimeoutSeconds {
		r.addFinding(path+".nodeStartupTimeoutSeconds", "must be at least %d, or 0 for no timeout", minNodeStartupTimeoutSeconds)
	}
	statuses := []corev1.ConditionStatus{corev1.ConditionTrue, corev1.ConditionFalse, corev1.ConditionUnknown}
	for i, unhealthy := range given.UnhealthyNodeConditions {
		field := fmt.Sprintf("%s.unhealthyNodeConditions[%d].status", path, i)
		if !slices.Contains(statuses, unhealthy.Status) {
			r.addFinding(field, "must be one of %q", statuses)
		}
		if unhealthy.Type == corev1.NodeReady && unhealthy.Status == corev1.ConditionTrue {
			r.addFinding(field, "would replace every healthy machine")
		}
	}
	r.checkCountOrPercent(path+".unhealthyLessThanOrEqualTo", given.UnhealthyLessThanOrEqualTo)
}

// healthCheck selects the cluster's machines of one role. By default it ignores Ready=False, because every Node reports
// that until the CNI is installed.
func (r renderer) healthCheck(name string, role metav1.LabelSelectorRequirement, given infrav1.HealthCheck) *unstructured.Unstructured {
	unhealthy := given.UnhealthyNodeConditions
	if len(unhealthy) == 0 {
		unhealthy = []clusterv1.UnhealthyNodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, TimeoutSeconds: new(nodeUnknownTimeoutSeconds)},
		}
	}
	return r.object(MachineHealthCheck, name, &clusterv1.MachineHealthCheck{Spec: clusterv1.MachineHealthCheckSpec{
		ClusterName: r.plan.Name,
		Selector: metav1.LabelSelector{
			MatchLabels:      map[string]string{clusterv1.ClusterNameLabel: r.plan.Name},
			MatchExpressions: []metav1.LabelSelectorRequirement{role},
		},
		Checks: clusterv1.MachineHealthCheckChecks{
			NodeStartupTimeoutSeconds: cmp.Or(given.NodeStartupTimeoutSeconds, new(nodeStartupTimeoutSeconds)),
			UnhealthyNodeConditions:   unhealthy,
		},
		Remediation: clusterv1.MachineHealthCheckRemediation{
			TriggerIf:   clusterv1.MachineHealthCheckRemediationTriggerIf{UnhealthyLessThanOrEqualTo: given.UnhealthyLessThanOrEqualTo},
			TemplateRef: r.remediationTemplateRef(),
		},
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

// fitHealthChecks divides the MachineDeployments, planned and live, among the worker nodes' checks, and sets the limits
// that the plan does not give.
func (o *Objects) fitHealthChecks(live []clusterv1.MachineDeployment) error {
	// These are by workerHealthCheck.group.
	names := map[string][]string{}
	plannedCounts, liveCounts := map[string]int32{}, map[string]int32{}
	for _, g := range o.workerGroups {
		check := o.checkFor(g.Name)
		for _, d := range g.deployments {
			names[check] = append(names[check], d.name)
			plannedCounts[check] += d.count
		}
	}
	for _, d := range live {
		check := o.checkFor(GroupOf(&d))
		names[check] = append(names[check], d.Name)
		liveCounts[check] += ptr.Deref(d.Spec.Replicas, 0)
	}

	var taken []string
	for _, check := range o.workerHealthChecks {
		count, isLive := liveCounts[check.group]
		if !isLive {
			count = plannedCounts[check.group]
		}
		if err := check.setDefaultLimit(count); err != nil {
			return err
		}
		if check.group == "" {
			continue
		}
		if err := check.selectDeployments(metav1.LabelSelectorOpIn, names[check.group]); err != nil {
			return err
		}
		taken = append(taken, names[check.group]...)
	}
	if len(taken) == 0 {
		return nil
	}
	return o.workerHealthChecks[0].selectDeployments(metav1.LabelSelectorOpNotIn, taken)
}

// checkFor returns the workerHealthCheck.group of the check that selects a group's machines.
func (o *Objects) checkFor(group string) string {
	if slices.ContainsFunc(o.workerHealthChecks, func(check workerHealthCheck) bool { return check.group == group }) {
		return group
	}
	return ""
}

// selectDeployments has the check select the worker nodes that are in, or not in, the MachineDeployments with these names.
func (c workerHealthCheck) selectDeployments(operator metav1.LabelSelectorOperator, names []string) error {
	deployments := metav1.LabelSelectorRequirement{Key: clusterv1.MachineDeploymentNameLabel, Operator: operator, Values: sets.List(sets.New(names...))}
	selector, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&metav1.LabelSelector{
		MatchExpressions: []metav1.LabelSelectorRequirement{workerNodes, deployments},
	})
	if err != nil {
		return err
	}
	return unstructured.SetNestedField(c.object.Object, selector["matchExpressions"], "spec", "selector", "matchExpressions")
}

// setDefaultLimit limits remediation to half of the check's machines, and to no fewer than one. Cluster API rounds a
// percentage down, so 50% would never replace a lone worker.
func (c workerHealthCheck) setDefaultLimit(count int32) error {
	if c.hasOwnLimit {
		return nil
	}
	limit := []string{"spec", "remediation", "triggerIf", "unhealthyLessThanOrEqualTo"}
	if count < 2 {
		return unstructured.SetNestedField(c.object.Object, int64(1), limit...)
	}
	return unstructured.SetNestedField(c.object.Object, "50%", limit...)
}
