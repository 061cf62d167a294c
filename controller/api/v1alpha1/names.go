package v1alpha1

// The condition types. Objects also have Cluster API's Paused condition.
const (
	// ReadyCondition summarises an object. While lathe-server or the site cannot be reached it is Unknown, not False,
	// so that a health check does not replace a healthy machine.
	ReadyCondition = "Ready"
	// ProvisionedCondition is true while a machine is on and has an address.
	ProvisionedCondition = "Provisioned"
	// BootstrappedCondition is true once a machine has started with its data, and no step remains.
	BootstrappedCondition = "Bootstrapped"
	// ValidCondition says whether a site would build a spec.
	ValidCondition = "Valid"
)

// Annotations that users set. Each takes effect with the value "true".
const (
	// AbandonAnnotation removes the finalizer of a deleted LatheMachine or LatheCluster without calling its site.
	// Whatever was created there is left behind.
	AbandonAnnotation = "lathe.cluster.x-k8s.io/abandon"
	// DeleteOnFailureAnnotation, on a LatheMachine or its Machine, makes the controller delete a failed Machine
	// instead of marking it for remediation.
	DeleteOnFailureAnnotation = "lathe.cluster.x-k8s.io/delete-on-failure"
	// ReplaceOnHostDrainAnnotation, on a LatheMachine, its Machine or its Cluster, has a machine that must leave its
	// host replaced instead of restarted. It is for a control-plane machine whose address would not survive.
	ReplaceOnHostDrainAnnotation = "lathe.cluster.x-k8s.io/replace-on-host-drain"
)

// HostDrainTimeoutAnnotation is how long the Node of a machine that must leave its host may take to drain. Set it on a
// LatheMachine, its Machine or its Cluster, as a duration from 0s to 24h. Default: 10m.
const HostDrainTimeoutAnnotation = "lathe.cluster.x-k8s.io/host-drain-timeout"

// Finalizer keeps an object until its infrastructure is deleted, and a Secret or IPAddressClaim while it is in use.
const Finalizer = "lathe.cluster.x-k8s.io/cleanup"
