package backend

// Reason says why a machine, or its bootstrap, is in its state. Callers match on these words, so a
// released one never changes. docs/troubleshooting.md explains each.
type Reason string

// Reasons that any backend can give.
const (
	ReasonConfiguring       Reason = "CONFIGURING"
	ReasonConfigureFailed   Reason = "CONFIGURE_FAILED"
	ReasonWaitingForData    Reason = "WAITING_FOR_DATA"
	ReasonStarting          Reason = "STARTING"
	ReasonStartFailed       Reason = "START_FAILED"
	ReasonWaitingForAddress Reason = "WAITING_FOR_ADDRESS"
	ReasonRunning           Reason = "RUNNING"
	ReasonPoweredOff        Reason = "POWERED_OFF"
	ReasonPaused            Reason = "PAUSED"
	ReasonHostUnreachable   Reason = "HOST_UNREACHABLE"
	ReasonShuttingDown      Reason = "SHUTTING_DOWN"
	ReasonRemoving          Reason = "REMOVING"
	ReasonRemoveFailed      Reason = "REMOVE_FAILED"
	ReasonWaitingForCreate  Reason = "WAITING_FOR_CREATE"
	ReasonDelivered         Reason = "DELIVERED"
	ReasonConfirmed         Reason = "CONFIRMED"
	ReasonChecking          Reason = "CHECKING"
	ReasonCheckFailed       Reason = "CHECK_FAILED"
)

// Reasons of a cluster, which also has REMOVING and WAITING_FOR_CREATE.
const (
	ReasonReady              Reason = "READY"
	ReasonBuildingNetwork    Reason = "BUILDING_NETWORK"
	ReasonWaitingForEndpoint Reason = "WAITING_FOR_ENDPOINT"
	ReasonEndpointFailed     Reason = "ENDPOINT_FAILED"
)

// Reasons on KubeVirt.
const (
	ReasonImportingDisks  Reason = "IMPORTING_DISKS"
	ReasonDiskFailed      Reason = "DISK_FAILED"
	ReasonUnschedulable   Reason = "UNSCHEDULABLE"
	ReasonImagePullFailed Reason = "IMAGE_PULL_FAILED"
	ReasonQuotaExceeded   Reason = "QUOTA_EXCEEDED"
	ReasonCrashLoop       Reason = "CRASH_LOOP"
	ReasonEvacuating      Reason = "EVACUATING"
	ReasonEnded           Reason = "ENDED"
	ReasonDeclaredDead    Reason = "DECLARED_DEAD"
)

// Reasons on vSphere.
const (
	ReasonCloning     Reason = "CLONING"
	ReasonCloneFailed Reason = "CLONE_FAILED"
)

// Reasons on Oracle Cloud.
const (
	ReasonLaunching       Reason = "LAUNCHING"
	ReasonLaunchFailed    Reason = "LAUNCH_FAILED"
	ReasonTerminated      Reason = "TERMINATED"
	ReasonUnknownState    Reason = "UNKNOWN_STATE"
	ReasonJoiningEndpoint Reason = "JOINING_ENDPOINT"
	ReasonJoinFailed      Reason = "JOIN_FAILED"
)
