package verdict

// The controller's own reasons. docs/troubleshooting.md explains each.
const (
	Ready                           Reason = "Ready"
	WaitingForOwner                 Reason = "WaitingForOwner"
	WaitingForClusterInfrastructure Reason = "WaitingForClusterInfrastructure"
	WaitingForControlPlane          Reason = "WaitingForControlPlane"
	WaitingForBootstrapData         Reason = "WaitingForBootstrapData"
	WaitingForIPAddress             Reason = "WaitingForIPAddress"
	WaitingForSecret                Reason = "WaitingForSecret"
	WaitingForMachines              Reason = "WaitingForMachines"
	Creating                        Reason = "Creating"
	Deleting                        Reason = "Deleting"
	NoSite                          Reason = "NoSite"
	InvalidSecret                   Reason = "InvalidSecret"
	InvalidSpec                     Reason = "InvalidSpec"
	NotOwned                        Reason = "NotOwned"
	WorkerUnreachable               Reason = "WorkerUnreachable"
	KubernetesError                 Reason = "KubernetesError"
	Vanished                        Reason = "Vanished"
	ProviderIDMismatch              Reason = "ProviderIDMismatch"
	Abandoned                       Reason = "Abandoned"
	Valid                           Reason = "Valid"

	Validating        Reason = "Validating"
	Pending           Reason = "Pending"
	Applied           Reason = "Applied"
	ProviderMissing   Reason = "ProviderMissing"
	ClusterAbsent     Reason = "ClusterAbsent"
	WaitingForCNI     Reason = "WaitingForCNI"
	WaitingForWorkers Reason = "WaitingForWorkers"
)
