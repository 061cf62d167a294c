package remediation

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var (
	start   = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	longAgo = start.Add(-time.Hour)
)

const (
	firstID  = "remediation-uid-1"
	secondID = "remediation-uid-2"

	reboot     = lathev1.PowerAction_POWER_ACTION_REBOOT
	stop       = lathev1.PowerAction_POWER_ACTION_STOP
	inProgress = lathev1.PowerState_POWER_STATE_IN_PROGRESS
	done       = lathev1.PowerState_POWER_STATE_DONE
)

func set(list *[]metav1.Condition, conditionType string, status metav1.ConditionStatus, reason string) {
	meta.RemoveStatusCondition(list, conditionType)
	*list = append(*list, metav1.Condition{Type: conditionType, Status: status, Reason: reason, LastTransitionTime: metav1.NewTime(longAgo)})
}

// hungWorker is a new request for a running machine whose Node does not report.
func hungWorker() *observed {
	o := &observed{
		now:     start,
		request: &infrav1.LatheRemediation{ObjectMeta: metav1.ObjectMeta{Name: "m", UID: "uid", CreationTimestamp: metav1.NewTime(start)}},
		machine: &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Name: "m", OwnerReferences: []metav1.OwnerReference{{Controller: new(true)}}}},
		cluster: &clusterv1.Cluster{},
		latheMachine: &infrav1.LatheMachine{
			Spec: infrav1.LatheMachineSpec{ProviderID: "vsphere://1", Binding: &infrav1.Binding{Name: "m", Owner: "c", Handle: "h"}},
		},
		site: sites.Snapshot{Live: true, LiveSince: longAgo, Report: sites.Report{Machine: &lathev1.Machine{
			Ref:        &lathev1.Ref{Name: "m", Owner: "c"},
			ProviderId: "vsphere://1",
			State:      lathev1.MachineState_MACHINE_STATE_RUNNING,
		}}},
		history: map[string]backoff.Attempt[*powerAnswer]{},
	}
	set(&o.machine.Status.Conditions, clusterv1.MachineHealthCheckSucceededCondition, "False", "UnhealthyNode")
	set(&o.machine.Status.Conditions, clusterv1.MachineNodeReadyCondition, "Unknown", "NodeReadyUnknown")
	return o
}

// hungControlPlane is like hungWorker in a control plane of this size, whose other machines are well.
func hungControlPlane(replicas int) *observed {
	o := hungWorker()
	o.machine.Labels = map[string]string{clusterv1.MachineControlPlaneLabel: ""}
	for i := range replicas - 1 {
		other := peer{machine: &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("peer-", i)}}, latheMachine: &infrav1.LatheMachine{}}
		for _, conditionType := range []string{
			clusterv1.MachineNodeReadyCondition,
			controlplanev1.KubeadmControlPlaneMachineEtcdMemberHealthyCondition,
			controlplanev1.KubeadmControlPlaneMachineEtcdPodHealthyCondition,
		} {
			set(&other.machine.Status.Conditions, conditionType, "True", "Good")
		}
		set(&other.latheMachine.Status.Conditions, infrav1.ProvisionedCondition, "True", "Running")
		o.peers = append(o.peers, other)
	}
	return o
}

func (p peer) hang() {
	set(&p.machine.Status.Conditions, clusterv1.MachineNodeReadyCondition, "Unknown", "NodeReadyUnknown")
}

func (o *observed) switchOff() {
	o.site.Report.Machine.State = lathev1.MachineState_MACHINE_STATE_STOPPED
	o.site.Report.Machine.Reason = "POWERED_OFF"
}

func (o *observed) reportPower(id string, action lathev1.PowerAction, state lathev1.PowerState) {
	o.site.Report.Machine.Power = &lathev1.PowerStatus{RequestId: id, Action: action, State: state}
}

func (o *observed) failPower(t *testing.T, reason, severity string) {
	info := &errdetails.ErrorInfo{Domain: "lathe.cluster.x-k8s.io", Reason: reason, Metadata: map[string]string{"severity": severity}}
	failure, err := status.New(codes.FailedPrecondition, "the platform says no").WithDetails(info)
	require.NoError(t, err)
	o.history[powerKey(o.request.Spec.Attempt.RequestID)] = backoff.Attempt[*powerAnswer]{Err: failure.Err(), Started: o.now, Ended: o.now, Since: o.now}
}

// step decides, requires an action, and stores the condition and the attempt as apply would.
func (o *observed) step(t *testing.T, want action) decision {
	t.Helper()
	d := decide(o)
	require.Equal(t, want, d.action, d.ready.Message)
	objects.SetReadyCondition(o.request, &o.request.Status.Progress, d.ready, o.now)
	if d.attempt != nil {
		o.request.Spec.Attempt = d.attempt
	}
	return d
}

// runAttempt takes one attempt to its end, and the clock past its timeout. It returns the call that was made.
func (o *observed) runAttempt(t *testing.T, end lathev1.PowerState) *lathev1.PowerMachineRequest {
	t.Helper()
	o.step(t, beginAttempt)
	call := o.step(t, callPower).power
	o.reportPower(call.GetRequestId(), call.GetAction(), end)
	o.step(t, recordAttempt)
	o.now = o.step(t, "").at
	return call
}
