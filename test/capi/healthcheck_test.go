package capi

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// awaitHealthChecks waits until one check selects the control plane with no limit, and one the worker nodes with this limit.
func (l *lab) awaitHealthChecks(workerLimit string) {
	l.Helper()
	want := []string{"control plane: limit none, timeout 300", "worker: limit " + workerLimit + ", timeout 300"}
	l.await(fmt.Sprint("the health checks ", want), func() string {
		seen := l.describeHealthChecks()
		return wait.Unless(slices.Equal(seen, want), seen)
	})
}

// describeHealthChecks has a line for each role that a check selects.
func (l *lab) describeHealthChecks() []string {
	var (
		checks   clusterv1.MachineHealthCheckList
		machines clusterv1.MachineList
		lines    []string
	)
	require.NoError(l, l.List(l.Context(), &checks))
	require.NoError(l, l.List(l.Context(), &machines))
	for _, check := range checks.Items {
		limit := "none"
		if value := check.Spec.Remediation.TriggerIf.UnhealthyLessThanOrEqualTo; value != nil {
			limit = value.String()
		}
		timeout := *check.Spec.Checks.UnhealthyNodeConditions[0].TimeoutSeconds
		for role := range selectedRoles(check, machines.Items) {
			lines = append(lines, fmt.Sprintf("%s: limit %s, timeout %d", role, limit, timeout))
		}
	}
	slices.Sort(lines)
	return lines
}

func selectedRoles(check clusterv1.MachineHealthCheck, machines []clusterv1.Machine) map[string]bool {
	selector := must(metav1.LabelSelectorAsSelector(&check.Spec.Selector))
	roles := map[string]bool{}
	for _, machine := range machines {
		if !selector.Matches(labels.Set(machine.Labels)) {
			continue
		}
		if metav1.HasLabel(machine.ObjectMeta, clusterv1.MachineControlPlaneLabel) {
			roles["control plane"] = true
		} else {
			roles["worker"] = true
		}
	}
	return roles
}

func TestAPlansHealthChecks(t *testing.T) {
	l := newLab(t)
	text, _, _ := strings.Cut(smallPlan, "  workers:")
	l.apply(text + "  workers: [{name: a, autoscale: {min: 1, max: 9}, machine: {vsphere: {template: $(os)}}}]")
	l.awaitPlan("Ready", "True")
	l.awaitRunning(2)
	l.awaitHealthChecks("1")

	// The first release made one check for all machines.
	l.controller.Stop(terminate)
	remove[clusterv1.MachineHealthCheck](l, "$-control-plane")
	patch[clusterv1.MachineHealthCheck](l, "$", `spec:
  selector: {matchExpressions: null}
  checks: {unhealthyNodeConditions: [{type: Ready, status: Unknown, timeoutSeconds: 600}]}
  remediation: {triggerIf: {unhealthyLessThanOrEqualTo: 50%}}`)
	l.startController()
	l.awaitHealthChecks("1")

	// The request for a replacement below then goes through a LatheRemediation.
	patch[infrav1.LatheClusterPlan](l, "$", "spec: {remediation: {}}")
	l.awaitPlan("Ready", "True")
	var lone string
	for _, name := range l.awaitRunning(2) {
		if strings.HasPrefix(name, l.expand("$-a-")) {
			lone = name
		}
	}
	patch[clusterv1.Machine](l, lone, "metadata: {annotations: {"+clusterv1.RemediateMachineAnnotation+": ''}}")
	awaitGone[clusterv1.Machine](l, lone)
	assert.NotContains(t, l.awaitRunning(2), lone)
	l.awaitEvents(lone, "Warning Replacing")

	patch[infrav1.LatheClusterPlan](l, "$", "spec: {remediation: null}")
	awaitGone[infrav1.LatheRemediationTemplate](l, "$")
	assert.Zero(t, find[clusterv1.MachineHealthCheck](l, "$").Spec.Remediation.TemplateRef)

	l.scale("$-a", 2)
	l.awaitHealthChecks("50%")
}
