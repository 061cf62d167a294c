package objects

// The machine reconciler shows with these that a VM leaves its host, and the remediation reconciler takes turns by them.
const (
	// EvacuationAnnotation has the progress of a LatheMachine's evacuation as JSON, from when it takes its turn until its
	// Node is back. It is not in the status, which a move loses.
	EvacuationAnnotation = "lathe.cluster.x-k8s.io/evacuation"
	// EvacuatingReason is the Provisioned condition's reason for a VM that runs, and must leave its host.
	EvacuatingReason = "Evacuating"
)
