package v1alpha1

// The types of condition, besides Cluster API's own Paused.
const (
	// ReadyCondition sums an object up. It is Unknown, never False, while a worker or site cannot be reached.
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
	// AbandonAnnotation lets a deleted LatheMachine or LatheCluster go without asking its site, which keeps whatever
	// it holds.
	AbandonAnnotation = "lathe.cluster.x-k8s.io/abandon"
	// DeleteOnFailureAnnotation, on a LatheMachine or its Machine, has the Machine deleted where it would be marked
	// for remediation.
	DeleteOnFailureAnnotation = "lathe.cluster.x-k8s.io/delete-on-failure"
)

// Finalizer holds an object until what was made for it is gone, and a Secret or address claim while it is in use.
const Finalizer = "lathe.cluster.x-k8s.io/cleanup"
