package liveplan

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// Phases has the types of a plan's conditions, in the order in which the controller goes through them.
var Phases = []string{
	infrav1.ValidCondition, "FailureDomainsApplied", "ControlPlaneApplied", "AddonsApplied", "ControlPlaneAvailable", "CNIReady", "WorkersReady",
}

// Status is how far a plan has come. Scripts read its JSON form, which docs/plan-commands.md describes.
type Status struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Version   string `json:"version"`
	// Ready and Invalid are about the plan's latest spec, and are both false until the controller has seen it.
	Ready    bool              `json:"ready"`
	Invalid  bool              `json:"invalid"`
	Paused   bool              `json:"paused"`
	Deleting bool              `json:"deleting"`
	Message  string            `json:"message"`
	Phases   []Phase           `json:"phases"`
	Groups   []GroupStatus     `json:"groups"`
	Machines []MachineStatus   `json:"machines"`
	Findings []infrav1.Finding `json:"findings"`
}

// Phase is one of a plan's conditions.
type Phase struct {
	Name    string                 `json:"name"`
	Status  metav1.ConditionStatus `json:"status"`
	Reason  string                 `json:"reason"`
	Message string                 `json:"message"`
	// Stale is true of a condition that is about an earlier spec.
	Stale bool `json:"stale,omitempty"`
}

// GroupStatus has the counts of the KubeadmControlPlane or of a MachineDeployment.
type GroupStatus struct {
	// Group is the worker group's name in the plan, or control-plane.
	Group string `json:"group"`
	// Name is the object's, and empty for a group that the plan has not made yet.
	Name          string `json:"name,omitempty"`
	FailureDomain string `json:"failureDomain,omitempty"`
	Desired       int32  `json:"desired"`
	Current       int32  `json:"current"`
	Ready         int32  `json:"ready"`
	UpToDate      int32  `json:"upToDate"`
}

// MachineStatus says whether a Machine is ready, and if not, why.
type MachineStatus struct {
	Name    string `json:"name"`
	Phase   string `json:"phase"`
	Ready   bool   `json:"ready"`
	Message string `json:"message,omitempty"`
}

// ReadStatus returns the status of a plan.
func ReadStatus(ctx context.Context, c client.Reader, key client.ObjectKey) (*Status, error) {
	live := &infrav1.LatheClusterPlan{}
	if err := c.Get(ctx, key, live); err != nil {
		return nil, err
	}
	s, err := readState(ctx, c, live)
	if err != nil {
		return nil, err
	}
	status := &Status{
		Namespace: live.Namespace, Name: live.Name, Version: live.Spec.Version,
		Paused: s.isPaused(), Deleting: live.DeletionTimestamp != nil, Message: "the controller has not seen its latest spec yet",
		Phases: []Phase{}, Groups: s.groupStatuses(), Machines: []MachineStatus{}, Findings: append([]infrav1.Finding{}, live.Status.Findings...),
	}
	ready := meta.FindStatusCondition(live.Status.Conditions, infrav1.ReadyCondition)
	if ready != nil && ready.ObservedGeneration == live.Generation {
		status.Ready = ready.Status == metav1.ConditionTrue && !status.Deleting
		status.Invalid = ready.Reason == "InvalidSpec"
		status.Message = ready.Message
	}
	for _, name := range Phases {
		if c := meta.FindStatusCondition(live.Status.Conditions, name); c != nil {
			// A phase that was never reached says nothing about any spec.
			stale := c.ObservedGeneration != live.Generation && c.Reason != "Pending"
			status.Phases = append(status.Phases, Phase{Name: name, Status: c.Status, Reason: c.Reason, Message: c.Message, Stale: stale})
		}
	}
	for i := range s.machines {
		status.Machines = append(status.Machines, s.machineStatus(&s.machines[i]))
	}
	return status, nil
}

func (s state) groupStatuses() []GroupStatus {
	controlPlane := GroupStatus{Group: "control-plane", Desired: cmp.Or(s.plan.Spec.ControlPlane.Replicas, 3)}
	if live := s.controlPlane; live != nil {
		controlPlane.Name = live.Name
		controlPlane.Desired = ptr.Deref(live.Spec.Replicas, 0)
		controlPlane.Current = ptr.Deref(live.Status.Replicas, 0)
		controlPlane.Ready = ptr.Deref(live.Status.ReadyReplicas, 0)
		controlPlane.UpToDate = ptr.Deref(live.Status.UpToDateReplicas, 0)
	}
	var workers []GroupStatus
	for _, live := range s.deployments {
		workers = append(workers, GroupStatus{
			Group:         plan.GroupOf(&live),
			Name:          live.Name,
			FailureDomain: live.Spec.Template.Spec.FailureDomain,
			Desired:       ptr.Deref(live.Spec.Replicas, 0),
			Current:       ptr.Deref(live.Status.Replicas, 0),
			Ready:         ptr.Deref(live.Status.ReadyReplicas, 0),
			UpToDate:      ptr.Deref(live.Status.UpToDateReplicas, 0),
		})
	}
	for _, wanted := range s.plan.Spec.Workers {
		if !slices.ContainsFunc(workers, func(made GroupStatus) bool { return made.Group == wanted.Name }) {
			desired := ptr.Deref(wanted.Replicas, ptr.Deref(wanted.Autoscale, infrav1.Bounds{}).Min)
			workers = append(workers, GroupStatus{Group: wanted.Name, Desired: desired})
		}
	}
	slices.SortFunc(workers, func(a, b GroupStatus) int { return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Name, b.Name)) })
	return append([]GroupStatus{controlPlane}, workers...)
}

// machineStatus gives the platform's own words for a machine that needs attention, and otherwise Cluster API's summary.
func (s state) machineStatus(machine *clusterv1.Machine) MachineStatus {
	status := MachineStatus{Name: machine.Name, Phase: machine.Status.Phase}
	isDeleting := machine.DeletionTimestamp != nil
	status.Ready = meta.IsStatusConditionTrue(machine.Status.Conditions, clusterv1.ReadyCondition) && !isDeleting
	if status.Ready {
		return status
	}
	if infra := s.latheMachines[machine.Spec.InfrastructureRef.Name]; infra != nil && infra.Status.NeedsAttention {
		ready := meta.FindStatusCondition(infra.Status.Conditions, infrav1.ReadyCondition)
		if ready != nil && ready.Status != metav1.ConditionTrue {
			status.Message = ready.Reason + ": " + ready.Message
			return status
		}
	}
	own := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.ReadyCondition)
	if isDeleting {
		own = meta.FindStatusCondition(machine.Status.Conditions, clusterv1.DeletingCondition)
	}
	status.Message = "Cluster API has not looked at it yet"
	if own != nil {
		status.Message = cmp.Or(asOneLine(own.Message), own.Reason)
	}
	return status
}

// asOneLine joins the items of a list in one of Cluster API's messages, which has a line for each.
func asOneLine(message string) string {
	var items []string
	for line := range strings.Lines(message) {
		items = append(items, strings.TrimPrefix(strings.TrimSpace(line), "* "))
	}
	return strings.ReplaceAll(strings.Join(items, "; "), ":; ", ": ")
}
