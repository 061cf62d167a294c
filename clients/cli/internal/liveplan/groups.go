package liveplan

import (
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// The reasons that the control plane and the worker groups share.
const (
	machineReason = "its machine spec or image changes"
	kubeadmReason = "its kubeadm configuration changes"
	restartReason = "it is older than the rollout that spec.rollout.after asks for"
)

func versionReason(from, to string) string {
	return fmt.Sprintf("its version changes from %s to %s", from, to)
}

// isRestarted reports whether a rollout.after, as `clusterctl alpha rollout restart` sets it, is due for an object.
func (d *differ) isRestarted(created, after metav1.Time) bool {
	return created.Before(&after) && after.Time.Before(d.now)
}

// verdict is what a KubeadmControlPlane or a MachineDeployment makes of the machines that it has now.
type verdict struct {
	// group is the worker group's name in the plan, and empty for the control plane.
	group    string
	replicas int32
	// current has the names of the machines that match its spec, and outdated has the reasons of the others, by name.
	current  []string
	outdated map[string][]string
}

// verdicts has a verdict for the control plane and for each MachineDeployment, by name.
type verdicts map[string]verdict

// judge leaves out the machines that are being deleted, since no edit changes that.
func (d *differ) judge(name string, replicas int32, whyReplaced func(*clusterv1.Machine) ([]string, error)) (verdict, error) {
	v := verdict{replicas: replicas, outdated: map[string][]string{}}
	for _, machine := range d.machinesOf(name) {
		if machine.DeletionTimestamp != nil {
			continue
		}
		reasons, err := whyReplaced(machine)
		if err != nil {
			return v, err
		}
		if len(reasons) > 0 {
			v.outdated[machine.Name] = reasons
		} else {
			v.current = append(v.current, machine.Name)
		}
	}
	return v, nil
}

// judgeAll returns the verdicts of a control plane, which may be nil, and of MachineDeployments.
func (d *differ) judgeAll(controlPlane *controlplanev1.KubeadmControlPlane, deployments []clusterv1.MachineDeployment) (all verdicts, err error) {
	all = verdicts{}
	if controlPlane != nil {
		all[controlPlane.Name], err = d.judge(controlPlane.Name, ptr.Deref(controlPlane.Spec.Replicas, 0), func(m *clusterv1.Machine) ([]string, error) {
			return d.whyControlPlaneReplaces(controlPlane.Spec, m)
		})
		if err != nil {
			return nil, err
		}
	}
	for _, deployment := range deployments {
		v, err := d.judge(deployment.Name, ptr.Deref(deployment.Spec.Replicas, 0), func(m *clusterv1.Machine) ([]string, error) {
			return d.whyDeploymentReplaces(deployment.Spec, m), nil
		})
		if err != nil {
			return nil, err
		}
		v.group = plan.GroupOf(&deployment)
		all[deployment.Name] = v
	}
	return all, nil
}

// grows reports whether a worker group has a MachineDeployment that is to get more machines than it has.
func (all verdicts) grows(group string) bool {
	for _, v := range all {
		if v.group == group && int(v.replicas) > len(v.current)+len(v.outdated) {
			return true
		}
	}
	return false
}

// judgeRendered returns the verdicts that a plan's objects reach once they are applied. The live objects give the fields
// that a plan leaves to others.
func (d *differ) judgeRendered(objects []*unstructured.Unstructured) (verdicts, error) {
	var (
		controlPlane controlplanev1.KubeadmControlPlane
		deployments  []clusterv1.MachineDeployment
	)
	liveDeployments := byName(d.deployments)
	for _, object := range objects {
		switch object.GroupVersionKind() {
		case plan.KubeadmControlPlane:
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &controlPlane); err != nil {
				return nil, err
			}
			if d.controlPlane != nil {
				controlPlane.Spec.Rollout.After = d.controlPlane.Spec.Rollout.After
			}
		case plan.MachineDeployment:
			var deployment clusterv1.MachineDeployment
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &deployment); err != nil {
				return nil, err
			}
			live := liveDeployments[deployment.Name]
			if live != nil {
				deployment.Spec.Rollout.After = live.Spec.Rollout.After
			}
			if deployment.Spec.Replicas == nil {
				deployment.Spec.Replicas = new(autoscaledReplicas(&deployment, live))
			}
			deployments = append(deployments, deployment)
		}
	}
	return d.judgeAll(&controlPlane, deployments)
}

// addGroups adds to a diff what becomes of each group and its machines. before has the verdicts without the edit.
func (d *differ) addGroups(diff *Diff, before, after verdicts) {
	controlPlane := plan.ControlPlaneName(diff.Name)
	workers := maps.Clone(after)
	delete(workers, controlPlane)
	for _, deployment := range d.deployments {
		workers[deployment.Name] = after[deployment.Name]
	}
	for _, name := range slices.Concat([]string{controlPlane}, slices.Sorted(maps.Keys(workers))) {
		d.addGroup(diff, name, before, after)
	}
}

func (d *differ) addGroup(diff *Diff, name string, before, after verdicts) {
	old, existed := before[name]
	next, stays := after[name]
	group := GroupChange{Name: name, OldReplicas: old.replicas, NewReplicas: next.replicas, Added: !existed && stays, Removed: !stays}

	// Cluster API removes outdated machines first. It chooses among the others only if those are still too many.
	surplus := len(next.current) - int(next.replicas)
	if surplus > 0 && next.replicas > 0 {
		group.Deletes = surplus
		group.DeletesAmong = next.current
	}
	diff.Groups = append(diff.Groups, group)

	live := byName(d.deployments)[name]
	isMoved := !stays && live != nil && after.grows(plan.GroupOf(live))
	for _, machine := range d.machinesOf(name) {
		wasGoing := len(old.outdated[machine.Name]) > 0 || old.replicas == 0
		change := MachineChange{Name: machine.Name, Group: name, Action: Replace, Reasons: next.outdated[machine.Name], UnderWay: wasGoing}
		switch {
		case machine.DeletionTimestamp != nil:
			continue
		case isMoved:
			change.Reasons = []string{"its group's failure domains change"}
		case !stays:
			change.Action = Delete
			change.Reasons = []string{"the plan no longer has its MachineDeployment"}
		case next.replicas == 0:
			change.Action = Delete
			change.Reasons = []string{"its group is scaled to 0"}
		case len(change.Reasons) > 0 && surplus >= 0:
			change.Action = Delete
			change.Reasons = append(change.Reasons, "its group has enough machines that are up to date")
		case len(change.Reasons) > 0:
		case wasGoing:
			change = MachineChange{Name: machine.Name, Group: name, Action: Keep, Reasons: []string{"it would go without the edit"}}
		default:
			continue
		}
		diff.Machines = append(diff.Machines, change)
	}
}
