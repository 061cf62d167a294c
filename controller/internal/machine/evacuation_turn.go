package machine

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

// peer is another control-plane machine of the same cluster.
type peer struct {
	machine *clusterv1.Machine
	// object is nil for another provider's machine.
	object *infrav1.LatheMachine
}

// checkControlPlaneTurn returns what a control-plane machine must wait for before it goes down, or "". It reads the API
// server, because the cache may not show yet that another machine has taken its turn.
func (r *reconciler) checkControlPlaneTurn(ctx context.Context, o *observed) (waitingFor string, err error) {
	var machines clusterv1.MachineList
	err = r.APIReader.List(ctx, &machines, client.InNamespace(o.machine.Namespace),
		client.MatchingLabels{clusterv1.ClusterNameLabel: o.cluster.Name}, client.HasLabels{clusterv1.MachineControlPlaneLabel})
	if err != nil {
		return "", fmt.Errorf("listing the control plane's Machines: %w", err)
	}
	var peers []peer
	for i, machine := range machines.Items {
		if machine.Name == o.machine.Name {
			continue
		}
		other := peer{machine: &machines.Items[i]}
		if ref := machine.Spec.InfrastructureRef; ref.APIGroup == infrav1.GroupVersion.Group && ref.Kind == "LatheMachine" {
			other.object, err = objects.Find[infrav1.LatheMachine](ctx, r.APIReader, machine.Namespace, ref.Name)
			if err != nil {
				return "", fmt.Errorf("reading LatheMachine %s: %w", ref.Name, err)
			}
		}
		peers = append(peers, other)
	}
	return decideTurn(o, peers), nil
}

// decideTurn lets a control-plane machine go down only while all the others are up, so that etcd keeps its quorum.
func decideTurn(o *observed, peers []peer) (waitingFor string) {
	for _, other := range peers {
		if other.object != nil && evacuationOf(other.object) != nil {
			return "control-plane Machine " + other.machine.Name + " to finish leaving its host"
		}
	}
	// Without a Node or a control plane provider, the machine is no member of etcd.
	if o.nodeName() == "" && !o.cluster.Spec.ControlPlaneRef.IsDefined() {
		return ""
	}
	for _, other := range peers {
		switch {
		case other.machine.DeletionTimestamp != nil:
			return "control-plane Machine " + other.machine.Name + " to be deleted"
		case !other.isUp():
			return "control-plane Machine " + other.machine.Name + " to be healthy"
		}
	}
	if len(peers)+1 < desiredControlPlaneReplicas(o.cluster) {
		return "the control plane to have all its Machines"
	}
	return ""
}

// desiredControlPlaneReplicas is zero while that is not known.
func desiredControlPlaneReplicas(cluster *clusterv1.Cluster) int {
	if cluster.Status.ControlPlane == nil {
		return 0
	}
	return int(ptr.Deref(cluster.Status.ControlPlane.DesiredReplicas, 0))
}

func (p peer) isUp() bool {
	// The platform knows of a VM that is down well before its Node shows that.
	if p.object != nil && isVMDown(p.object) {
		return false
	}
	conditions := p.machine.Status.Conditions
	// Such a machine may be rebooted or replaced at any moment.
	if meta.IsStatusConditionFalse(conditions, clusterv1.MachineHealthCheckSucceededCondition) {
		return false
	}
	etcd := meta.FindStatusCondition(conditions, controlplanev1.KubeadmControlPlaneMachineEtcdMemberHealthyCondition)
	if etcd != nil && etcd.Status != metav1.ConditionTrue {
		return false
	}
	return meta.IsStatusConditionTrue(conditions, clusterv1.MachineNodeReadyCondition)
}

// isVMDown is also true of a VM that still runs, and has been asked to stop or reboot.
func isVMDown(object *infrav1.LatheMachine) bool {
	provisioned := meta.FindStatusCondition(object.Status.Conditions, infrav1.ProvisionedCondition)
	switch {
	case provisioned == nil, provisioned.Reason == objects.EvacuatingReason:
		return false
	case provisioned.Reason == "Stopping", provisioned.Reason == "Rebooting":
		return true
	default:
		return provisioned.Status == metav1.ConditionFalse
	}
}
