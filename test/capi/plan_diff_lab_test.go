package capi

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/plan"
	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// edit has merge patches for the spec of diffedPlan, for its control plane, and for its group a.
type edit struct{ spec, controlPlane, a string }

const (
	diffedPlan = `
site: {name: vsphere}
version: v1.33.0
images: {v1.33.0: {os: ubuntu-2404}, v1.34.0: {os: ubuntu-2404}, v1.35.0: {os: ubuntu-2404}}
endpoint: {host: 192.0.2.30}
vsphere: {failureDomains: [{name: x, computeCluster: DC0_C0}, {name: z, computeCluster: DC0_C0}]}
cni: {none: true}
controlPlane:
  replicas: 3
  machine: {vsphere: {template: $(os)}}
  # Cluster API lets none of these three be removed as a whole, so they are here for an edit to be undone.
  kubeadm:
    clusterConfiguration: {imageRepository: registry.k8s.io}
    initConfiguration: {timeouts: {controlPlaneComponentHealthCheckSeconds: 240}}
    joinConfiguration: {timeouts: {controlPlaneComponentHealthCheckSeconds: 240}}`
	diffedGroupA = "{name: a, replicas: 2, machine: {vsphere: {template: $(os)}}}"
	diffedGroupB = "{name: b, replicas: 1, machine: {vsphere: {template: $(os)}}}"
)

// writePlan writes diffedPlan with some edits, and returns the file's path.
func (l *lab) writePlan(edits ...edit) string {
	merge := func(document []byte, change string) []byte {
		return must(jsonpatch.MergePatch(document, must(yaml.YAMLToJSON([]byte("{"+change+"}")))))
	}
	a := must(yaml.YAMLToJSON([]byte(diffedGroupA)))
	for _, e := range edits {
		a = merge(a, e.a)
	}
	spec := merge(must(yaml.YAMLToJSON([]byte(diffedPlan))), fmt.Sprintf("workers: [%s, %s]", a, diffedGroupB))
	for _, e := range edits {
		spec = merge(merge(spec, e.spec), "controlPlane: {"+e.controlPlane+"}")
	}
	return l.write("plan.yaml", fmt.Sprintf("%s\nkind: LatheClusterPlan\nmetadata: {name: $}\nspec: %s", lathe, spec))
}

func (l *lab) applyFile(file string) {
	l.Helper()
	require.Regexp(l, `(created|configured|unchanged)\n$`, l.kubectl("apply", "-f", file))
}

// planDiff is the part of `lathe plan diff -o json` that the tests read.
type planDiff struct {
	Exists   bool
	Refusals []infrav1.Finding
	Notes    []string
	Groups   []struct {
		Name                 string
		NewReplicas, Deletes int
		DeletesAmong         []string
	}
	Machines []struct {
		Name, Group, Action string
		UnderWay            bool
	}
}

// diff runs `lathe plan diff`, and checks that it has changed no spec.
func (l *lab) diff(file string) (diff planDiff) {
	l.Helper()
	generations := func() (all []string) {
		kinds := []schema.GroupVersionKind{
			infrav1.GroupVersion.WithKind("LatheClusterPlan"), plan.KubeadmControlPlane, plan.MachineDeployment, plan.MachineTemplate, plan.ConfigTemplate,
		}
		for _, object := range l.all(kinds...) {
			all = append(all, fmt.Sprint(object.GetKind(), " ", object.GetName(), " ", object.GetGeneration()))
		}
		return all
	}
	before := generations()
	output, code := l.run(filepath.Join(bin, "lathe"), "plan", "diff", "-f", file, "-n", l.name, "-o", "json")
	require.NoError(l, json.NewDecoder(strings.NewReader(output)).Decode(&diff), output)
	assert.Equal(l, len(diff.Refusals) > 0, code == 2, output)
	// The controller may have deleted an unused template meanwhile.
	assert.Subset(l, before, generations())
	l.hasNoSecret("the diff", output)
	return diff
}

// summary reads as "Replace a, Replace a, Delete 1 of b". The control plane's machines are "first" and "joined".
func (l *lab) summary(diff planDiff) string {
	group := func(name string) string {
		// A spread group's MachineDeployments end in a hash.
		words := strings.Split(name, "-")[1:]
		return strings.Join(words[:min(len(words), 2)], "-")
	}
	var parts []string
	for _, machine := range diff.Machines {
		name := group(machine.Group)
		if machine.Name == l.expand("$-joined") {
			name = "joined"
		} else if name == "control-plane" {
			name = "first"
		}
		if machine.UnderWay {
			name += " under way"
		}
		parts = append(parts, machine.Action+" "+name)
	}
	for _, g := range diff.Groups {
		if g.Deletes > 0 {
			parts = append(parts, fmt.Sprintf("Delete %d of %s", g.Deletes, group(g.Name)))
		}
	}
	slices.Sort(parts)
	return strings.Join(parts, ", ")
}

// machinesByRole returns the names of the control plane's machines, and those of the others.
func (l *lab) machinesByRole() (controlPlane, workers []string) {
	var machines clusterv1.MachineList
	require.NoError(l, l.List(l.Context(), &machines))
	for _, machine := range machines.Items {
		if metav1.HasLabel(machine.ObjectMeta, clusterv1.MachineControlPlaneLabel) {
			controlPlane = append(controlPlane, machine.Name)
		} else {
			workers = append(workers, machine.Name)
		}
	}
	return controlPlane, workers
}

// addJoinedMachine adds $-joined to the control plane, with the objects that its manager makes for a machine that joins.
// The manager would do so itself only with a healthy etcd.
func (l *lab) addJoinedMachine() {
	names, _ := l.machinesByRole()
	first := find[clusterv1.Machine](l, names[0])
	plane := find[controlplanev1.KubeadmControlPlane](l, "$-control-plane")
	name := metav1.ObjectMeta{Name: l.expand("$-joined"), Labels: first.Labels}

	config := &bootstrapv1.KubeadmConfig{ObjectMeta: name, Spec: find[bootstrapv1.KubeadmConfig](l, first.Spec.Bootstrap.ConfigRef.Name).Spec}
	config.Spec.InitConfiguration = bootstrapv1.InitConfiguration{}
	config.Spec.JoinConfiguration = plane.Spec.KubeadmConfigSpec.JoinConfiguration
	config.Spec.JoinConfiguration.ControlPlane = &bootstrapv1.JoinControlPlane{}

	template := find[infrav1.LatheMachineTemplate](l, plane.Spec.MachineTemplate.Spec.InfrastructureRef.Name)
	infra := &infrav1.LatheMachine{ObjectMeta: name, Spec: template.Spec.Template.Spec}
	infra.Annotations = maps.Clone(find[infrav1.LatheMachine](l, first.Spec.InfrastructureRef.Name).Annotations)
	maps.DeleteFunc(infra.Annotations, func(key, _ string) bool { return !strings.Contains(key, "cloned-from") })

	machine := &clusterv1.Machine{ObjectMeta: name, Spec: first.Spec}
	machine.OwnerReferences = first.OwnerReferences
	machine.Spec.ProviderID = ""
	machine.Spec.InfrastructureRef.Name = name.Name
	machine.Spec.Bootstrap.ConfigRef.Name = name.Name
	machine.Spec.Bootstrap.DataSecretName = nil
	for _, object := range []client.Object{config, infra, machine} {
		require.NoError(l, l.Create(l.Context(), object))
	}
}

// awaitRollouts waits until the plan is ready, and each MachineDeployment has just the machines of its newest MachineSet.
// It returns how many those are, by the MachineDeployment's name.
func (l *lab) awaitRollouts() (counts map[string]int) {
	l.Helper()
	l.awaitPlan("Ready", "True")
	l.await("the worker groups' rollouts", func() string {
		var (
			deployments clusterv1.MachineDeploymentList
			sets        clusterv1.MachineSetList
			machines    clusterv1.MachineList
		)
		require.NoError(l, l.List(l.Context(), &deployments))
		require.NoError(l, l.List(l.Context(), &machines, client.HasLabels{clusterv1.MachineDeploymentNameLabel}))
		require.NoError(l, l.List(l.Context(), &sets))
		isNewest := map[string]bool{}
		for _, set := range sets.Items {
			isNewest[set.Name] = slices.ContainsFunc(deployments.Items, func(d clusterv1.MachineDeployment) bool {
				hasRevision := set.Annotations[clusterv1.RevisionAnnotation] == d.Annotations[clusterv1.RevisionAnnotation]
				return metav1.IsControlledBy(&set, &d) && d.DeletionTimestamp == nil && hasRevision
			})
		}
		counts = map[string]int{}
		for _, machine := range machines.Items {
			if machine.DeletionTimestamp != nil || !isNewest[machine.Labels[clusterv1.MachineSetNameLabel]] {
				return machine.Name + " has yet to go"
			}
			counts[machine.Labels[clusterv1.MachineDeploymentNameLabel]]++
		}
		for _, d := range deployments.Items {
			if d.Status.ObservedGeneration != d.Generation || counts[d.Name] != int(*d.Spec.Replicas) {
				return fmt.Sprintf("%s has %d machines", d.Name, counts[d.Name])
			}
		}
		return ""
	})
	return counts
}

// outdatedByRealManager returns the control-plane machines that the real KubeadmControlPlane manager would replace.
func (l *lab) outdatedByRealManager() (outdated []string) {
	l.Helper()
	names, _ := l.machinesByRole()
	// With the old verdicts gone, any that appears is about the latest spec.
	for _, name := range names {
		l.await("the old verdict on "+name+" to go", func() string {
			machine := find[clusterv1.Machine](l, name)
			meta.RemoveStatusCondition(&machine.Status.Conditions, clusterv1.MachineUpToDateCondition)
			err := l.Status().Update(l.Context(), machine)
			return wait.Unless(err == nil, err)
		})
	}
	patch[controlplanev1.KubeadmControlPlane](l, "$-control-plane", "metadata: {annotations: {"+capi.RealManagerKey+": ''}}")
	for _, name := range names {
		var verdict *metav1.Condition
		l.await("the verdict on "+name, func() string {
			verdict = meta.FindStatusCondition(find[clusterv1.Machine](l, name).Status.Conditions, clusterv1.MachineUpToDateCondition)
			return wait.Unless(verdict != nil, "none")
		})
		if verdict.Reason == clusterv1.MachineNotUpToDateReason {
			outdated = append(outdated, name)
		}
	}
	patch[controlplanev1.KubeadmControlPlane](l, "$-control-plane", "metadata: {annotations: {"+capi.RealManagerKey+": null}}")
	l.await("the stand-in to take over", func() string {
		paused := condition(find[controlplanev1.KubeadmControlPlane](l, "$-control-plane").Status.Conditions, clusterv1.PausedCondition)
		return wait.Unless(strings.HasPrefix(paused, "True"), paused)
	})
	return outdated
}

// checkDiff makes an edit, and checks that Cluster API does to the machines just what a diff has said.
func (l *lab) checkDiff(diff planDiff, makeEdit func()) {
	l.Helper()
	controlPlane, workers := l.machinesByRole()
	makeEdit()
	counts := l.awaitRollouts()
	_, left := l.machinesByRole()
	gone := slices.DeleteFunc(workers, func(name string) bool { return slices.Contains(left, name) })

	for _, group := range diff.Groups[1:] {
		assert.Equal(l, group.NewReplicas, counts[group.Name], "the machines of %s", group.Name)
		count := len(gone)
		gone = slices.DeleteFunc(gone, func(name string) bool { return slices.Contains(group.DeletesAmong, name) })
		assert.Equal(l, group.Deletes, count-len(gone), "the machines that Cluster API chose to delete from %s", group.Name)
	}
	var named []string
	for _, machine := range diff.Machines {
		if machine.Action != "Keep" {
			named = append(named, machine.Name)
		}
	}
	require.Len(l, controlPlane, 2)
	assert.ElementsMatch(l, named, append(gone, l.outdatedByRealManager()...))
}
