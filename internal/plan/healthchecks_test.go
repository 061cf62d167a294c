package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

var (
	workerLabels       = labels.Set{clusterv1.ClusterNameLabel: "plan-vsphere"}
	controlPlaneLabels = labels.Set{clusterv1.ClusterNameLabel: "plan-vsphere", clusterv1.MachineControlPlaneLabel: ""}
)

// healthCheckFor requires that exactly one check selects a machine with these labels, and returns it.
func healthCheckFor(t *testing.T, objects *Objects, machine labels.Set) clusterv1.MachineHealthCheck {
	var matching []clusterv1.MachineHealthCheck
	for _, object := range objects.All() {
		if object.GroupVersionKind() != MachineHealthCheck {
			continue
		}
		var check clusterv1.MachineHealthCheck
		require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &check))
		selector, err := metav1.LabelSelectorAsSelector(&check.Spec.Selector)
		require.NoError(t, err)
		if selector.Matches(machine) {
			matching = append(matching, check)
		}
	}
	require.Len(t, matching, 1)
	return matching[0]
}

func TestEachMachineHasOneHealthCheck(t *testing.T) {
	objects := render(t, "vsphere")
	controlPlane := healthCheckFor(t, objects, controlPlaneLabels)
	workers := healthCheckFor(t, objects, workerLabels)

	assert.Zero(t, controlPlane.Spec.Remediation, "the control plane has no limit")
	assert.Equal(t, "plan-vsphere", workers.Name, "it must overwrite an older cluster's check for all machines")
	want := clusterv1.MachineHealthCheckChecks{
		NodeStartupTimeoutSeconds: new(int32(1800)),
		UnhealthyNodeConditions: []clusterv1.UnhealthyNodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, TimeoutSeconds: new(int32(300))},
		},
	}
	assert.Equal(t, want, controlPlane.Spec.Checks)
	assert.Equal(t, want, workers.Spec.Checks)
}

func TestTheWorkerLimitIsHalfButAtLeastOne(t *testing.T) {
	for _, test := range []struct {
		size           string
		machines, want int
	}{
		{"replicas: 1", 1, 1},
		{"replicas: 2", 2, 1},
		{"replicas: 3", 3, 1},
		{"replicas: 10", 10, 5},
		{"autoscale: {min: 0, max: 10}", 1, 1},
		{"autoscale: {min: 2, max: 10}", 10, 5},
	} {
		t.Run(test.size, func(t *testing.T) {
			check := healthCheckFor(t, render(t, "vsphere", "replicas: 2", test.size), workerLabels)
			limit := check.Spec.Remediation.TriggerIf.UnhealthyLessThanOrEqualTo

			// This is how Cluster API's getMaxUnhealthy reads the limit.
			allowed, err := intstr.GetScaledValueFromIntOrPercent(limit, test.machines, false)

			require.NoError(t, err)
			assert.Equal(t, test.want, allowed)
		})
	}
}

func TestRemediationAddsATemplateAndChangesOnlyTheHealthChecks(t *testing.T) {
	plain := render(t, "vsphere")
	objects := render(t, "vsphere", "  workers:", "  remediation: {strategy: {retryLimit: 2}}\n  workers:")

	template := objects.Find(RemediationTemplate)
	assert.Equal(t, map[string]any{"template": map[string]any{"spec": map[string]any{"strategy": map[string]any{"retryLimit": int64(2)}}}}, template.Object["spec"])
	want := clusterv1.MachineHealthCheckRemediationTemplateReference{APIVersion: template.GetAPIVersion(), Kind: template.GetKind(), Name: template.GetName()}
	assert.Equal(t, want, healthCheckFor(t, objects, controlPlaneLabels).Spec.Remediation.TemplateRef)
	workers := healthCheckFor(t, objects, workerLabels).Spec.Remediation
	assert.Equal(t, want, workers.TemplateRef)
	assert.Equal(t, healthCheckFor(t, plain, workerLabels).Spec.Remediation.TriggerIf, workers.TriggerIf)

	require.Len(t, objects.All(), len(plain.All())+1)
	for _, object := range plain.All() {
		if object.GroupVersionKind() != MachineHealthCheck {
			assert.Contains(t, objects.All(), object)
		}
	}
}
