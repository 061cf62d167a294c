package v1alpha1

import (
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// HealthCheck has the settings of a MachineHealthCheck.
type HealthCheck struct {
	// nodeStartupTimeoutSeconds is how long a machine may be without a Node. It is at least 30, or 0 for no timeout.
	// Default: 1800.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=604800
	NodeStartupTimeoutSeconds *int32 `json:"nodeStartupTimeoutSeconds,omitempty"`

	// unhealthyNodeConditions make a machine unhealthy once its Node has had one of them for its timeout. They take the
	// place of the default, which is Ready=Unknown for 300 seconds.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	UnhealthyNodeConditions []clusterv1.UnhealthyNodeCondition `json:"unhealthyNodeConditions,omitempty"`

	// unhealthyLessThanOrEqualTo stops replacements while more of the check's machines than this are unhealthy. It is a
	// number up to 10000, or a percentage, which is rounded down. Default: no limit for the control plane, and for a
	// group half of its machines but at least one.
	// +optional
	UnhealthyLessThanOrEqualTo *intstr.IntOrString `json:"unhealthyLessThanOrEqualTo,omitempty"`
}

// ControlPlaneRollout has the rollout settings of a KubeadmControlPlane.
type ControlPlaneRollout struct {
	// maxSurge is 1 to add a machine before an old one is deleted, or 0 to delete first, which needs at least 3 replicas.
	// A change rolls no machine. Default: 1.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1
	MaxSurge *int32 `json:"maxSurge,omitempty"`

	// before replaces machines ahead of an event.
	// +optional
	Before RolloutBefore `json:"before,omitempty,omitzero"`
}

// RolloutBefore says which events a control-plane machine is replaced ahead of.
type RolloutBefore struct {
	// certificatesExpiryDays replaces a machine whose certificates expire within this many days. It must be less than
	// their validity, which is 365 days by default. A change rolls only such machines. Default: they are not renewed.
	// +optional
	// +kubebuilder:validation:Minimum=7
	// +kubebuilder:validation:Maximum=1094
	CertificatesExpiryDays int32 `json:"certificatesExpiryDays,omitempty"`
}

// WorkerRollout has the rolling-update settings of a MachineDeployment. They cannot both be 0.
type WorkerRollout struct {
	// maxSurge is how many machines there may be above replicas. It is a number up to 10000, or a percentage, which is
	// rounded up. Default: 1.
	// +optional
	MaxSurge *intstr.IntOrString `json:"maxSurge,omitempty"`

	// maxUnavailable is how many of replicas may be unavailable. It is a number up to 10000, or a percentage, which is
	// rounded down. Default: 0.
	// +optional
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`
}

// Deletion has the timeouts of a Machine's deletion. They also reach machines that are already being deleted.
type Deletion struct {
	// nodeDrainTimeoutSeconds is how long the Node may take to drain. Default: 0, which is no limit.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=604800
	NodeDrainTimeoutSeconds *int32 `json:"nodeDrainTimeoutSeconds,omitempty"`

	// nodeVolumeDetachTimeoutSeconds is how long the Node's volumes may take to detach. Default: 0, which is no limit.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=604800
	NodeVolumeDetachTimeoutSeconds *int32 `json:"nodeVolumeDetachTimeoutSeconds,omitempty"`
}
