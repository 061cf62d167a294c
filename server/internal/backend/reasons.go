package backend

import lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"

// Reason says why a machine, or its bootstrap, is in its state. Callers match on these words, so a
// released one never changes. docs/troubleshooting.md explains each.
// Each is declared below together with its severity.
type Reason struct {
	word     string
	severity lathev1.ReasonSeverity
	// severityWhenDown replaces severity for a machine that is stopped or has failed.
	severityWhenDown lathev1.ReasonSeverity
}

// String returns the reason as callers see it, such as "CLONING".
func (r Reason) String() string { return r.word }

// IsZero reports whether no reason is given.
func (r Reason) IsZero() bool { return r == Reason{} }

// Severity says how grave the reason is for a cluster or for a machine's bootstrap.
func (r Reason) Severity() lathev1.ReasonSeverity { return r.severity }

// SeverityIn says how grave the reason is for a machine in a state.
func (r Reason) SeverityIn(state State) lathev1.ReasonSeverity {
	if state == Stopped || state == Failed {
		return r.severityWhenDown
	}
	return r.severity
}

func newReason(word string, severity lathev1.ReasonSeverity) Reason {
	return Reason{word: word, severity: severity, severityWhenDown: severity}
}

func progress(word string) Reason {
	return newReason(word, lathev1.ReasonSeverity_REASON_SEVERITY_PROGRESS)
}

func trouble(word string) Reason {
	return newReason(word, lathev1.ReasonSeverity_REASON_SEVERITY_TROUBLE)
}

func unknown(word string) Reason {
	return newReason(word, lathev1.ReasonSeverity_REASON_SEVERITY_UNKNOWN)
}

func external(word string) Reason {
	return newReason(word, lathev1.ReasonSeverity_REASON_SEVERITY_EXTERNAL)
}

// troubleWhenDown declares why a machine is stopped or has failed. An unfinished bootstrap repeats its machine's
// reason, and there it only means waiting, so that one fault is not reported twice.
func troubleWhenDown(word string) Reason {
	reason := progress(word)
	reason.severityWhenDown = lathev1.ReasonSeverity_REASON_SEVERITY_TROUBLE
	return reason
}

// Reasons that any backend can give.
var (
	ReasonConfiguring       = progress("CONFIGURING")
	ReasonConfigureFailed   = trouble("CONFIGURE_FAILED")
	ReasonWaitingForData    = progress("WAITING_FOR_DATA")
	ReasonStarting          = progress("STARTING")
	ReasonStartFailed       = trouble("START_FAILED")
	ReasonWaitingForAddress = progress("WAITING_FOR_ADDRESS")
	ReasonRunning           = progress("RUNNING")
	ReasonPoweredOff        = troubleWhenDown("POWERED_OFF")
	ReasonPaused            = troubleWhenDown("PAUSED")
	ReasonHostUnreachable   = unknown("HOST_UNREACHABLE")
	ReasonStopping          = progress("STOPPING")
	ReasonRebooting         = progress("REBOOTING")
	ReasonStoppedOnRequest  = troubleWhenDown("STOPPED_ON_REQUEST")
	ReasonShuttingDown      = progress("SHUTTING_DOWN")
	ReasonRemoving          = progress("REMOVING")
	ReasonRemoveFailed      = trouble("REMOVE_FAILED")
	ReasonRemovingDuplicate = progress("REMOVING_DUPLICATE")
	ReasonWaitingForCreate  = progress("WAITING_FOR_CREATE")
	ReasonDelivered         = progress("DELIVERED")
	ReasonConfirmed         = progress("CONFIRMED")
	ReasonChecking          = progress("CHECKING")
	ReasonCheckFailed       = trouble("CHECK_FAILED")
)

// Reasons of a cluster, which also has REMOVING, REMOVE_FAILED and WAITING_FOR_CREATE.
var (
	ReasonReady              = progress("READY")
	ReasonBuildingNetwork    = progress("BUILDING_NETWORK")
	ReasonWaitingForEndpoint = progress("WAITING_FOR_ENDPOINT")
	ReasonEndpointFailed     = trouble("ENDPOINT_FAILED")
)

// Reasons on KubeVirt.
var (
	ReasonImportingDisks  = progress("IMPORTING_DISKS")
	ReasonDiskFailed      = trouble("DISK_FAILED")
	ReasonUnschedulable   = trouble("UNSCHEDULABLE")
	ReasonImagePullFailed = trouble("IMAGE_PULL_FAILED")
	ReasonQuotaExceeded   = trouble("QUOTA_EXCEEDED")
	ReasonCrashLoop       = trouble("CRASH_LOOP")
	ReasonEvacuating      = external("EVACUATING")
	ReasonEnded           = troubleWhenDown("ENDED")
	ReasonDeclaredDead    = external("DECLARED_DEAD")
	ReasonRootDiskLost    = external("ROOT_DISK_LOST")
)

// Reasons on vSphere.
var (
	ReasonCloning     = progress("CLONING")
	ReasonCloneFailed = troubleWhenDown("CLONE_FAILED")
)

// Reasons on Oracle Cloud.
var (
	ReasonLaunching       = progress("LAUNCHING")
	ReasonLaunchFailed    = troubleWhenDown("LAUNCH_FAILED")
	ReasonTerminated      = external("TERMINATED")
	ReasonUnknownState    = unknown("UNKNOWN_STATE")
	ReasonJoiningEndpoint = progress("JOINING_ENDPOINT")
	ReasonJoinFailed      = trouble("JOIN_FAILED")
)
