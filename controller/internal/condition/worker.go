package condition

import (
	"cmp"
	"errors"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/fieldname"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const (
	severityUnspecified = lathev1.ReasonSeverity_REASON_SEVERITY_UNSPECIFIED
	severityProgress    = lathev1.ReasonSeverity_REASON_SEVERITY_PROGRESS
	severityTrouble     = lathev1.ReasonSeverity_REASON_SEVERITY_TROUBLE
	severityExternal    = lathev1.ReasonSeverity_REASON_SEVERITY_EXTERNAL
	severityUnknown     = lathev1.ReasonSeverity_REASON_SEVERITY_UNKNOWN
)

// fromWorker is the one mapping from a worker's words to a condition. It knows no reason: the worker says how grave
// each is. done is true of a thing that has reached its goal, such as a machine that is running.
func fromWorker(severity lathev1.ReasonSeverity, done bool, reason, message string) Condition {
	c := Condition{Reason: camelCase(reason), Message: Clip(message, maxMessageLength)}
	switch severity {
	case severityProgress:
		c.Status = metav1.ConditionFalse
		if done {
			c.Status = metav1.ConditionTrue
		}
	case severityTrouble, severityExternal:
		c.Status = metav1.ConditionFalse
		c.Warning = true
	default:
		// An outage is Unknown, not False, so that a health check does not replace a healthy machine. So is a severity
		// that this release does not know.
		c.Status = metav1.ConditionUnknown
		c.Warning = true
	}
	return c
}

// camelCase spells a worker's reason, such as NOT_OWNED, as a condition's.
func camelCase(reason string) string {
	isSeparator := func(r rune) bool { return !strings.ContainsRune("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789", r) }
	var out strings.Builder
	for word := range strings.FieldsFuncSeq(reason, isSeparator) {
		out.WriteString(word[:1] + strings.ToLower(word[1:]))
	}
	return cmp.Or(out.String(), "Unknown")
}

// FromMachine returns a machine's Provisioned condition.
func FromMachine(machine *lathev1.Machine) Condition {
	message := machine.GetMessage()
	if duplicates := machine.GetDuplicates(); len(duplicates) > 0 {
		message += "; duplicates, which go with it: " + strings.Join(duplicates, ", ")
	}
	message += describeCopies(machine.GetCopies())
	severity := cmp.Or(machine.GetSeverity(), severityOfState(machine.GetState()))
	running := machine.GetState() == lathev1.MachineState_MACHINE_STATE_RUNNING
	return fromWorker(severity, running, machine.GetReason(), message)
}

func describeCopies(ids []string) string {
	if len(ids) == 0 {
		return ""
	}
	return "; copies, which Lathe leaves alone: " + strings.Join(ids, ", ")
}

// severityOfState stands in for a worker of an earlier release, which sends no severity. That reports a machine on an
// unreachable host as stopped, so a stopped machine is Unknown.
func severityOfState(state lathev1.MachineState) lathev1.ReasonSeverity {
	switch state {
	case lathev1.MachineState_MACHINE_STATE_PROVISIONING, lathev1.MachineState_MACHINE_STATE_HELD,
		lathev1.MachineState_MACHINE_STATE_RUNNING, lathev1.MachineState_MACHINE_STATE_DELETING:
		return severityProgress
	case lathev1.MachineState_MACHINE_STATE_FAILED:
		return severityTrouble
	default:
		return severityUnknown
	}
}

// FromBootstrap returns a machine's Bootstrapped condition.
func FromBootstrap(bootstrap *lathev1.BootstrapStatus) Condition {
	severity := bootstrap.GetSeverity()
	// A worker of an earlier release sends no severity.
	if severity == severityUnspecified {
		severity = severityProgress
		if bootstrap.GetState() == lathev1.BootstrapState_BOOTSTRAP_STATE_FAILED {
			severity = severityTrouble
		}
	}
	succeeded := bootstrap.GetState() == lathev1.BootstrapState_BOOTSTRAP_STATE_SUCCEEDED
	return fromWorker(severity, succeeded, bootstrap.GetReason(), bootstrap.GetMessage())
}

// FromCluster returns a cluster's Ready condition.
func FromCluster(cluster *lathev1.Cluster) Condition {
	// A worker of an earlier release sends no severity.
	severity := cmp.Or(cluster.GetSeverity(), severityProgress)
	ready := cluster.GetState() == lathev1.ClusterState_CLUSTER_STATE_READY
	return fromWorker(severity, ready, cluster.GetReason(), cluster.GetMessage()+describeCopies(cluster.GetCopies()))
}

// FromHealth returns the condition of an object whose site is not healthy.
func FromHealth(health *lathev1.SiteHealth) Condition {
	if health.GetReason() == "" {
		message := cmp.Or(health.GetMessage(), "the worker is still connecting to the site")
		return WorkerUnreachable.Trouble("%s", message).AsUnknown()
	}
	return fromWorker(severityUnknown, false, health.GetReason(), health.GetMessage())
}

// PreviousSiteOutage explains an outage of a site that an object no longer names, and cannot leave yet.
func PreviousSiteOutage(outage Condition) Condition {
	const format = "the previous site, in spec.binding.site, must first confirm that it holds nothing for this object: %s; " +
		"if that site is gone for good, set the annotation %s to true"
	return Reason(outage.Reason).Trouble(format, outage.Message, infrav1.AbandonAnnotation).AsUnknown()
}

// FromError returns the condition for a failed action: a BlockedError's own, a gRPC error's, or else KubernetesError.
// It is unset for nil. A worker's message names each field as Lathe's objects do.
func FromError(err error) Condition {
	if err == nil {
		return Condition{}
	}
	return fromError(err, target.Names())
}

// FromMachineError is like FromError, for an action on the LatheMachine that has the given spec.
func FromMachineError(err error, spec infrav1.LatheMachineSpec) Condition {
	if err == nil {
		return Condition{}
	}
	return fromError(err, target.MachineNames(spec))
}

// FromClusterError is like FromError, for an action on the LatheCluster that has the given spec.
func FromClusterError(err error, spec infrav1.LatheClusterSpec) Condition {
	if err == nil {
		return Condition{}
	}
	return fromError(err, target.Names(spec.Blocks))
}

func fromError(err error, names fieldname.Names) Condition {
	if blocked, ok := errors.AsType[BlockedError](err); ok {
		return blocked.Condition
	}
	failure, isRPC := status.FromError(err)
	if !isRPC {
		return KubernetesError.Trouble("%v", err).AsUnknown()
	}
	for _, detail := range failure.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return fromWorker(clients.Severity(err), false, info.GetReason(), names.Text(failure.Message()))
		}
	}
	if failure.Code() == codes.DeadlineExceeded {
		return TimedOut.Trouble("the worker did not answer in time").AsUnknown()
	}
	return WorkerUnreachable.Trouble("%s", failure.Message()).AsUnknown()
}

// MayTakeEffect reports whether a call that failed may yet build something. That is so for every error of unknown
// severity, such as a timeout, since nobody can say what the platform has received.
func MayTakeEffect(err error) bool { return FromError(err).Status == metav1.ConditionUnknown }
