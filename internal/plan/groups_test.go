package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// groupsPlan returns a plan with more fields for its control plane, and with groups that are named g0, g1 and so on.
func groupsPlan(t *testing.T, controlPlane string, groups ...string) *infrav1.LatheClusterPlan {
	const machine = "machine: {vsphere: {template: $(os)}}"
	var workers []string
	for i, fields := range groups {
		workers = append(workers, fmt.Sprintf("{name: g%d, %s, %s}", i, machine, fields))
	}
	objects, err := manifest.Read(fmt.Appendf(nil, `
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheClusterPlan
metadata: {name: prod}
spec:
  site: {name: lab}
  version: v1.34.0
  images: {v1.34.0: {os: ubuntu}}
  endpoint: {host: 192.0.2.30}
  controlPlane: {%s, %s}
  workers: [%s]`, machine, controlPlane, strings.Join(workers, ", ")))
	require.NoError(t, err)
	plan := &infrav1.LatheClusterPlan{}
	require.NoError(t, manifest.Decode(objects[0], plan))
	return plan
}

func renderGroups(t *testing.T, controlPlane string, groups ...string) *Objects {
	objects := Render(groupsPlan(t, controlPlane, groups...), nil)
	require.Empty(t, objects.Findings)
	return objects
}

func allOfKind[T any](t *testing.T, objects *Objects, kind schema.GroupVersionKind) (all []T) {
	for _, object := range objects.All() {
		if object.GroupVersionKind() == kind {
			var typed T
			require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed))
			all = append(all, typed)
		}
	}
	return all
}

func deploymentsOf(t *testing.T, objects *Objects) []clusterv1.MachineDeployment {
	return allOfKind[clusterv1.MachineDeployment](t, objects, MachineDeployment)
}

// replicasOf has -1 for a MachineDeployment that leaves its replicas to the autoscaler.
func replicasOf(t *testing.T, objects *Objects) (counts []int32) {
	for _, d := range deploymentsOf(t, objects) {
		counts = append(counts, ptr.Deref(d.Spec.Replicas, -1))
	}
	return counts
}

// running returns the MachineDeployments as live ones, with these numbers of ready machines.
func running(t *testing.T, objects *Objects, ready ...int32) []clusterv1.MachineDeployment {
	live := deploymentsOf(t, objects)
	require.Len(t, live, len(ready))
	for i, count := range ready {
		live[i].Spec.Replicas = new(ptr.Deref(live[i].Spec.Replicas, count))
		live[i].Status.ReadyReplicas = &count
	}
	return live
}

func assertField(t *testing.T, object *unstructured.Unstructured, path, want string) {
	t.Helper()
	value, _, err := unstructured.NestedFieldNoCopy(object.Object, strings.Split(path, ".")...)
	require.NoError(t, err)
	text, err := yaml.Marshal(value)
	require.NoError(t, err)
	assert.YAMLEq(t, want, string(text), path)
}

func TestRolloutAndDeletionReachTheObjectsAndKeepTheTemplates(t *testing.T) {
	const deletion = "deletion: {nodeDrainTimeoutSeconds: 60, nodeVolumeDetachTimeoutSeconds: 0}, healthCheck: {}"
	const wantDeletion = "{nodeDrainTimeoutSeconds: 60, nodeVolumeDetachTimeoutSeconds: 0, nodeDeletionTimeoutSeconds: 1800}"
	objects := renderGroups(t, "rollout: {maxSurge: 0, before: {certificatesExpiryDays: 30}}, "+deletion,
		"replicas: 2, rollout: {maxSurge: 0, maxUnavailable: 25%}, "+deletion)

	plane, workers := objects.Find(KubeadmControlPlane), objects.Find(MachineDeployment)
	assertField(t, plane, "spec.rollout", "{before: {certificatesExpiryDays: 30}, strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0}}}")
	assertField(t, plane, "spec.machineTemplate.spec.deletion", wantDeletion)
	assertField(t, workers, "spec.rollout", "strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 25%}}")
	assertField(t, workers, "spec.template.spec.deletion", wantDeletion)
	plain := renderGroups(t, "", "replicas: 2")
	assert.Equal(t, plain.Find(MachineTemplate), objects.Find(MachineTemplate))
	assert.Equal(t, plain.Workers[:2], objects.Workers[:2])
}

func TestMistakesInAGroup(t *testing.T) {
	const zone = "topology.kubernetes.io/zone"
	const spread = "replicas: 1, failureDomains: [a, b], "
	for finding, fields := range map[string]string{
		"rollout.maxSurge can be 0 only if":                           "replicas: 1, rollout: {maxSurge: 0}",
		"rollout.maxSurge must be a number":                           "replicas: 1, rollout: {maxSurge: -1}",
		"rollout.maxUnavailable must be a number":                     "replicas: 1, rollout: {maxUnavailable: 101%}",
		"healthCheck.unhealthyLessThanOrEqualTo must be a number":     "replicas: 1, healthCheck: {unhealthyLessThanOrEqualTo: half}",
		"healthCheck.nodeStartupTimeoutSeconds must be at least 30":   "replicas: 1, healthCheck: {nodeStartupTimeoutSeconds: 29}",
		"healthCheck.unhealthyNodeConditions[0].status must be one":   "replicas: 1, healthCheck: {unhealthyNodeConditions: [{type: Ready, status: down, timeoutSeconds: 1}]}",
		"healthCheck.unhealthyNodeConditions[0].status would replace": "replicas: 1, healthCheck: {unhealthyNodeConditions: [{type: Ready, status: 'True', timeoutSeconds: 1}]}",
		"failureDomains[2] \"a\" is given twice":                      "replicas: 1, failureDomains: [a, b, a]",
		"autoscale.max must be at least 2":                            "autoscale: {min: 0, max: 1}, failureDomains: [a, b]",
		"failureDomains conflicts with spec.workers[0].failureDomain": spread + "failureDomain: a",
		"failureDomains conflicts with spec.workers[0].labels":        spread + "labels: {" + zone + ": a}",
		"failureDomains conflicts with node-labels":                   spread + "kubeadm: {joinConfiguration: {nodeRegistration: {kubeletExtraArgs: [{name: node-labels, value: '" + zone + "=a'}]}}}",
	} {
		assertOnlyFinding(t, groupsPlan(t, "", fields), "spec.workers[0]."+finding)
	}
	for finding, fields := range map[string]string{
		"rollout.maxSurge can be 0 only with at least 3":                                             "replicas: 1, rollout: {maxSurge: 0}",
		"rollout.before.certificatesExpiryDays must be less than the certificates' validity of 365":  "rollout: {before: {certificatesExpiryDays: 365}}",
		"rollout.before.certificatesExpiryDays must be less than the certificates' validity of 30 d": "rollout: {before: {certificatesExpiryDays: 30}}, kubeadm: {clusterConfiguration: {certificateValidityPeriodDays: 30}}",
		"healthCheck.nodeStartupTimeoutSeconds":                                                      "healthCheck: {nodeStartupTimeoutSeconds: 1}",
	} {
		assertOnlyFinding(t, groupsPlan(t, fields), "spec.controlPlane."+finding)
	}

	plan := groupsPlan(t, "addressPool: {name: a}")
	plan.Spec.ControlPlane.Machine.StaticAddresses = []infrav1.StaticAddress{{Interface: new(int32(1))}, {}}
	assertOnlyFinding(t, plan, "spec.controlPlane.addressPool conflicts with spec.controlPlane.machine.staticAddresses[1]")
	plan.Spec.ControlPlane.Machine.StaticAddresses = nil
	plan.Spec.ControlPlane.Machine.AddressesFromPools = make([]infrav1.PoolAddress, 1)
	assertOnlyFinding(t, plan, "spec.controlPlane.addressPool conflicts with spec.controlPlane.machine.addressesFromPools")

	plan = groupsPlan(t, "", spread, "replicas: 1")
	plan.Spec.Workers[1].Name = strings.TrimPrefix(deploymentsOf(t, Render(plan, nil))[0].Name, "prod-")
	assertOnlyFinding(t, plan, "spec.workers[1].name is taken")

	const wide = "replicas: 1, failureDomains: [a, b, c, d, e, f, g, h]"
	assertOnlyFinding(t, groupsPlan(t, "", wide, wide, wide, wide, wide, wide, wide, wide), "spec.workers makes 64 MachineDeployments")
}

func assertOnlyFinding(t *testing.T, plan *infrav1.LatheClusterPlan, want string) {
	t.Helper()
	findings := Render(plan, nil).Findings
	if assert.Len(t, findings, 1, want) {
		assert.Contains(t, findings[0].Field+" "+findings[0].Message, want)
	}
}

func TestASpreadSharesOutItsReplicas(t *testing.T) {
	for count, want := range [][]int32{{0, 0, 0}, {1, 0, 0}, {1, 1, 0}, {1, 1, 1}, {2, 1, 1}} {
		objects := renderGroups(t, "", fmt.Sprintf("replicas: %d, failureDomains: [a, b, c]", count))
		assert.Equal(t, want, replicasOf(t, objects))
		reordered := renderGroups(t, "", fmt.Sprintf("replicas: %d, failureDomains: [c, a, b]", count))
		assert.Equal(t, objects.All(), reordered.All())
	}
}

// A change to these names would replace users' machines.
func TestTheNamesOfASpread(t *testing.T) {
	long := strings.Repeat("x", 200)
	plan := groupsPlan(t, "", "replicas: 1, failureDomains: [a, A, 'Uocm:PHX-AD-1', 'ü', "+long+"1, "+long+"2]")
	assert.Equal(t, "prod-g0-phx-ad-1-635349", deploymentsOf(t, Render(plan, nil))[1].Name)

	plan.Name = strings.Repeat("p", 30)
	plan.Spec.Workers[0].Name = strings.Repeat("g", 20)
	names := map[string]bool{}
	for _, d := range deploymentsOf(t, Render(plan, nil)) {
		names[d.Name] = true
		assert.Empty(t, validation.IsDNS1123Label(d.Name+"-12345-12345"))
		assert.Empty(t, validation.IsValidLabelValue(zoneOf(d.Spec.Template.Spec.FailureDomain)))
		assert.Equal(t, plan.Spec.Workers[0].Name, GroupOf(&d))
	}
	assert.Len(t, names, 6)
	assert.Equal(t, "g0", GroupOf(renderGroups(t, "", "replicas: 1").Find(MachineDeployment)))
}

func TestAnAutoscaledSpreadDiffersOnlyInItsZone(t *testing.T) {
	objects := renderGroups(t, "", "autoscale: {min: 1, max: 5}, labels: {tier: web}, failureDomains: ['Uocm:PHX-AD-2', 'Uocm:PHX-AD-1']")
	deployments := deploymentsOf(t, objects)
	for i, bounds := range [][2]string{{"1", "3"}, {"0", "2"}} {
		nodeLabels := fmt.Sprintf("tier=web,topology.kubernetes.io/zone=PHX-AD-%d", i+1)
		assert.Equal(t, map[string]string{
			clusterv1.AutoscalerMinSizeAnnotation:              bounds[0],
			clusterv1.AutoscalerMaxSizeAnnotation:              bounds[1],
			"capacity.cluster-autoscaler.kubernetes.io/labels": nodeLabels,
		}, deployments[i].Annotations)
		machine := deployments[i].Spec.Template.Spec
		assert.Equal(t, fmt.Sprintf("Uocm:PHX-AD-%d", i+1), machine.FailureDomain)
		assert.Equal(t, deployments[0].Spec.Template.Spec.InfrastructureRef, machine.InfrastructureRef)
		assert.Equal(t, objects.Workers[i].GetName(), machine.Bootstrap.ConfigRef.Name)
		assertField(t, objects.Workers[i], "spec.template.spec.joinConfiguration.nodeRegistration.kubeletExtraArgs", "[{name: node-labels, value: '"+nodeLabels+"'}]")
	}
}

func adjusted(t *testing.T, live []clusterv1.MachineDeployment, groups ...string) *Objects {
	objects := renderGroups(t, "", groups...)
	require.NoError(t, objects.Adjust(live))
	return objects
}

func TestOldMachinesStayUntilASpreadIsReady(t *testing.T) {
	const spread = "replicas: 4, failureDomains: [a, b]"
	old := running(t, renderGroups(t, "", "replicas: 4, failureDomain: a", "replicas: 1"), 4, 1)
	next := renderGroups(t, "", spread)

	assert.Equal(t, []string{"prod-g0"}, adjusted(t, old, spread).Outgoing, "the dropped group g1 is not kept")
	assert.Equal(t, []string{"prod-g0"}, adjusted(t, append(running(t, next, 2, 1), old...), spread).Outgoing)
	assert.Empty(t, adjusted(t, append(running(t, next, 2, 2), old...), spread).Outgoing)
	assert.Len(t, adjusted(t, running(t, next, 2, 2), "replicas: 4").Outgoing, 2, "the way back")
	assert.Len(t, adjusted(t, running(t, next, 2, 2), "replicas: 4, failureDomains: [a]").Outgoing, 1, "a dropped domain")
}

func TestDomainsShrinkOnlyAsANewOneBecomesReady(t *testing.T) {
	const three = "replicas: 6, failureDomains: [a, b, c]"
	objects := adjusted(t, running(t, renderGroups(t, "", "replicas: 6, failureDomains: [a, b]"), 3, 3), three)
	assert.Equal(t, []int32{3, 3, 2}, replicasOf(t, objects))
	objects = adjusted(t, running(t, objects, 3, 3, 1), three)
	assert.Equal(t, []int32{3, 2, 2}, replicasOf(t, objects))
	objects = adjusted(t, running(t, objects, 3, 2, 2), three)
	assert.Equal(t, []int32{2, 2, 2}, replicasOf(t, objects))
	assert.Equal(t, []int32{1, 1, 1}, replicasOf(t, adjusted(t, running(t, objects, 2, 2, 2), "replicas: 3, failureDomains: [a, b, c]")))
}

func TestAnAutoscaledSpreadTakesOverTheOldSizeOnce(t *testing.T) {
	const spread = "autoscale: {min: 0, max: 20}, failureDomains: [a, b]"
	old := running(t, renderGroups(t, "", "autoscale: {min: 0, max: 20}"), 7)

	first := adjusted(t, old, spread)
	assert.Equal(t, []int32{4, 3}, replicasOf(t, first))
	second := adjusted(t, append(running(t, first, 4, 2), old...), spread)
	assert.Equal(t, []int32{-1, -1}, replicasOf(t, second))
	assert.Equal(t, []string{"prod-g0"}, second.Outgoing)
	assert.Empty(t, adjusted(t, append(running(t, first, 4, 3), old...), spread).Outgoing)

	settled := running(t, renderGroups(t, "", spread), 4, 3)
	assert.Equal(t, []int32{7}, replicasOf(t, adjusted(t, settled, "autoscale: {min: 0, max: 20}, failureDomains: [a]")))
	assert.Equal(t, []int32{5}, replicasOf(t, adjusted(t, settled, "autoscale: {min: 0, max: 5}, failureDomains: [a]")))
}

func TestAnAutoscaledGroupKeepsItsSizeThroughAnyMove(t *testing.T) {
	const bounds = "autoscale: {min: 0, max: 20}"
	old := running(t, renderGroups(t, "", bounds), 10)

	notReady := slices.Clone(old)
	notReady[0].Status = clusterv1.MachineDeploymentStatus{}
	first := adjusted(t, notReady, bounds+", failureDomains: [a, b]")
	assert.Equal(t, []int32{5, 5}, replicasOf(t, first), "machines that are not ready count too")
	assert.Equal(t, []string{"prod-g0"}, first.Outgoing)

	// Domain b has no room, and the user edits the plan again.
	midway := append(running(t, first, 5, 0), old...)
	for edit, want := range map[string][]int32{
		", failureDomains: [a]":    {10},
		", failureDomains: [a, c]": {-1, 5},
	} {
		next := adjusted(t, midway, bounds+edit)
		assert.Equal(t, want, replicasOf(t, next), edit)
		assert.Contains(t, next.Outgoing, "prod-g0", edit)
	}
	undone := adjusted(t, midway, bounds)
	assert.Equal(t, []int32{-1}, replicasOf(t, undone))
	assert.Empty(t, undone.Outgoing)

	settled := running(t, renderGroups(t, "", "autoscale: {min: 0, max: 12}, failureDomains: [a, b]"), 6, 6)
	wider := adjusted(t, settled, "autoscale: {min: 0, max: 12}, failureDomains: [a, c, d]")
	assert.Equal(t, []int32{-1, 4, 4}, replicasOf(t, wider), "a keeps its six")
}

func TestAGroupsOwnHealthCheck(t *testing.T) {
	const own = `{nodeStartupTimeoutSeconds: 0, unhealthyNodeConditions: [{type: Ready, status: "False", timeoutSeconds: 60}]}`
	old := running(t, renderGroups(t, "", "replicas: 4", "replicas: 1", "replicas: 1"), 4, 1, 1)
	objects := renderGroups(t, "healthCheck: {unhealthyLessThanOrEqualTo: 1}",
		"replicas: 4, failureDomains: [a, b], healthCheck: "+own, "replicas: 1, healthCheck: {unhealthyLessThanOrEqualTo: 40%}", "replicas: 1")
	require.NoError(t, objects.Adjust(old))

	limits := map[string]string{}
	for _, d := range append(deploymentsOf(t, objects), old...) {
		check := healthCheckFor(t, objects, d.Spec.Template.Labels)
		assert.Equal(t, map[string]string{"g0": "prod-g0", "g1": "prod-g1", "g2": "prod"}[GroupOf(&d)], check.Name)
		limits[check.Name] = check.Spec.Remediation.TriggerIf.UnhealthyLessThanOrEqualTo.String()
	}
	assert.Equal(t, map[string]string{"prod-g0": "50%", "prod-g1": "40%", "prod": "1"}, limits)
	assert.Equal(t, "prod", healthCheckFor(t, objects, labels.Set{clusterv1.ClusterNameLabel: "prod"}).Name, "a machine of no group")
	plane := healthCheckFor(t, objects, labels.Set{clusterv1.ClusterNameLabel: "prod", clusterv1.MachineControlPlaneLabel: ""})
	assert.Equal(t, 1, plane.Spec.Remediation.TriggerIf.UnhealthyLessThanOrEqualTo.IntValue())
	assertField(t, objects.ControlPlane[len(objects.ControlPlane)-2], "spec.checks", own)
	assert.Equal(t, "prod", objects.Find(MachineHealthCheck).GetName(), "the shared check lets go first")
}

func TestASiteIsAskedAboutEachDomainAndThePool(t *testing.T) {
	plan := groupsPlan(t, "", "replicas: 3, failureDomains: [b, a], addressPool: {name: nodes, interface: 1}")
	objects := Render(plan, nil)
	assertField(t, objects.Workers[2], "spec.template.spec.addressesFromPools",
		"[{interface: 1, poolRef: {apiGroup: ipam.cluster.x-k8s.io, kind: InClusterIPPool, name: nodes}}]")
	checks, err := objects.Checks(plan, nil)
	require.NoError(t, err)

	var asked []string
	for _, group := range checks[0].Request(target.Target{}).GetMachines()[1:] {
		spec := group.GetSpec()
		asked = append(asked, fmt.Sprintf("%d in %s on %d", group.GetCount(), spec.GetFailureDomain(), spec.GetStaticAddresses()[0].GetInterface()))
	}
	assert.Equal(t, []string{"2 in a on 1", "1 in b on 1"}, asked)

	answer := &lathev1.ValidateResponse{}
	for _, field := range []string{"failure_domain", "static_addresses[0].interface", "static_addresses[0].address"} {
		answer.Findings = append(answer.Findings, &lathev1.Finding{Field: "machines[1].spec." + field}, &lathev1.Finding{Field: "machines[2].spec." + field})
	}
	assert.Equal(t, []infrav1.Finding{
		{Field: "spec.workers[0].failureDomains[1]"}, {Field: "spec.workers[0].failureDomains[0]"}, {Field: "spec.workers[0].addressPool.interface"},
	}, checks[0].Findings(answer))
}
