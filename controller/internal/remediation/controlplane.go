package remediation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/collections"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

// etcd runs on after its kubelet hangs, and nothing shows from outside whether a member votes. So a machine that is on
// is taken to vote, and a peer is counted on only if everything says that it is well. A quorum that is already lost
// looks like a broken network, and gets no exception.

// nodeMonitorTime is how long a Node can stay Ready after its kubelet has stopped: 50 seconds by default, and a margin.
const nodeMonitorTime = time.Minute

// maxCallTime is a lathe-server's limit on one call.
const maxCallTime = 2 * time.Minute

// stoppingReason is the Provisioned condition's reason for a VM that runs, and has been asked to shut down.
const stoppingReason = "Stopping"

// peer is another machine of the same control plane. latheMachine and request are nil if it has none.
type peer struct {
	machine      *clusterv1.Machine
	latheMachine *infrav1.LatheMachine
	request      *infrav1.LatheRemediation
}

// holdForControlPlane returns what to do in place of a reboot that the control plane cannot afford now.
func holdForControlPlane(o *observed) (d decision, isHeld bool) {
	if !util.IsControlPlaneMachine(o.machine) {
		return decision{}, false
	}
	recheck := o.now.Add(recheckInterval)
	var doubts []string
	for _, other := range o.peers {
		if other.isRestarting(o.now) || other.isLeavingHost(o.machine, o.now) {
			waiting := condition.WaitingForTurn.Waiting("control-plane machines restart one at a time, and it is the turn of %s", other.machine.Name)
			return decision{ready: waiting, at: recheck}, true
		}
		if doubt := other.doubt(o.now); doubt != "" {
			doubts = append(doubts, other.machine.Name+" "+doubt)
		}
	}

	members := len(o.peers) + 1
	majority := members/2 + 1
	healthy := len(o.peers) - len(doubts)
	var why string
	switch {
	case healthy >= majority, hasExternalEtcd(o):
		return decision{}, false
	// Waiting would never end. The owner takes the member out of etcd first, which leaves the other one a majority.
	case members == 2 && healthy == 1:
		return decideReplace(o, "a reboot would cost an etcd of two members its quorum"), true
	case members == 1 && hasNeverJoined(o.machine):
		return decideReplace(o, "the control plane's first machine has not come up"), true
	case members == 1:
		why = "this is its only member; if the cluster's API may be down for a while, use `lathe machine reboot`"
	default:
		why = fmt.Sprintf("it needs %d of its %d members, and would be left with %d: %s", majority, members, healthy, strings.Join(doubts, ", "))
	}
	return decision{ready: condition.WaitingForQuorum.Trouble("a reboot could cost etcd its quorum, since %s", why), at: recheck}, true
}

// isRestarting is true from when a reboot is decided until the machine has had its time to come back.
func (p peer) isRestarting(now time.Time) bool {
	if provisioned := p.provisioned(); provisioned != nil && provisioned.Reason == string(condition.Rebooting) {
		return true
	}
	if p.request == nil || p.request.Spec.Attempt == nil || p.isLeaving() {
		return false
	}
	attempt := p.request.Spec.Attempt
	return attempt.Outcome == "" || now.Before(attempt.Finished.Add(timeout(p.request)))
}

// isLeavingHost is true while the peer restarts for a host's drain, or could at any moment. A drain does not restart it
// while this machine fails its health check, but waits for the cure. Waiting for the drain then would block both.
func (p peer) isLeavingHost(machine *clusterv1.Machine, now time.Time) bool {
	if p.latheMachine == nil || !metav1.HasAnnotation(p.latheMachine.ObjectMeta, objects.EvacuationAnnotation) {
		return false
	}
	provisioned := p.provisioned()
	hasYetToRestart := provisioned != nil && provisioned.Reason == objects.EvacuatingReason
	// The drain may have called Power just before it could see that this machine is unhealthy.
	hasLongFailed := func(conditionType string) bool {
		found := meta.FindStatusCondition(machine.Status.Conditions, conditionType)
		return found != nil && found.Status != metav1.ConditionTrue && !now.Before(found.LastTransitionTime.Add(maxCallTime))
	}
	isDrainHeldUp := hasLongFailed(clusterv1.MachineHealthCheckSucceededCondition) || hasLongFailed(clusterv1.MachineNodeReadyCondition)
	return !hasYetToRestart || !isDrainHeldUp
}

// doubt says why the peer's etcd member cannot be counted on. It is empty if it can.
func (p peer) doubt(now time.Time) string {
	conditions := p.machine.Status.Conditions
	switch {
	case p.isLeaving():
		return "is being removed"
	case !meta.IsStatusConditionTrue(conditions, clusterv1.MachineNodeReadyCondition):
		return "has no Ready Node"
	// Only a KubeadmControlPlane sets these two. The first says that etcd lists the member, even if it is dead.
	case isSetAndNotTrue(conditions, controlplanev1.KubeadmControlPlaneMachineEtcdMemberHealthyCondition),
		isSetAndNotTrue(conditions, controlplanev1.KubeadmControlPlaneMachineEtcdPodHealthyCondition):
		return "has no healthy etcd"
	}

	// The platform knows before the Node shows it. A VM whose host waits to be drained still runs.
	provisioned := p.provisioned()
	switch {
	case provisioned == nil:
		return ""
	case provisioned.Status == metav1.ConditionFalse && provisioned.Reason != objects.EvacuatingReason, provisioned.Reason == stoppingReason:
		return "is at " + provisioned.Reason
	case provisioned.Status == metav1.ConditionTrue && now.Before(provisioned.LastTransitionTime.Add(nodeMonitorTime)):
		return "has only just been seen running"
	default:
		return ""
	}
}

func (p peer) isLeaving() bool {
	return p.machine.DeletionTimestamp != nil || annotations.HasRemediateMachine(p.machine) || collections.IsUnhealthyAndOwnerRemediated(p.machine)
}

func (p peer) provisioned() *metav1.Condition {
	if p.latheMachine == nil {
		return nil
	}
	return meta.FindStatusCondition(p.latheMachine.Status.Conditions, infrav1.ProvisionedCondition)
}

func isSetAndNotTrue(conditions []metav1.Condition, conditionType string) bool {
	found := meta.FindStatusCondition(conditions, conditionType)
	return found != nil && found.Status != metav1.ConditionTrue
}

// hasExternalEtcd is true if a KubeadmControlPlane reports on the machine's API server, and on no etcd pod in the whole
// control plane. It sets the pods' conditions together. Any other control plane is taken to run etcd.
func hasExternalEtcd(o *observed) bool {
	has := func(machine *clusterv1.Machine, conditionType string) bool {
		return meta.FindStatusCondition(machine.Status.Conditions, conditionType) != nil
	}
	const etcdPod = controlplanev1.KubeadmControlPlaneMachineEtcdPodHealthyCondition
	if !has(o.machine, controlplanev1.KubeadmControlPlaneMachineAPIServerPodHealthyCondition) || has(o.machine, etcdPod) {
		return false
	}
	return !slices.ContainsFunc(o.peers, func(other peer) bool { return has(other.machine, etcdPod) })
}

// hasNeverJoined takes the health check's word. A Machine's nodeRef is also missing for a while after clusterctl move.
func hasNeverJoined(machine *clusterv1.Machine) bool {
	check := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineHealthCheckSucceededCondition)
	return check != nil && check.Reason == clusterv1.MachineHealthCheckNodeStartupTimeoutReason && !machine.Status.NodeRef.IsDefined()
}
