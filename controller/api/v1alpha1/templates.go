package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// LatheMachineTemplate is what a MachineDeployment or control plane makes LatheMachines from.
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=cluster-api,shortName=lmt
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Valid",type=string,JSONPath=`.status.conditions[?(@.type=="Valid")].status`
// +kubebuilder:printcolumn:name="CPUs",type=string,JSONPath=`.status.capacity.cpu`
// +kubebuilder:printcolumn:name="Memory",type=string,JSONPath=`.status.capacity.memory`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Valid")].message`
type LatheMachineTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec LatheMachineTemplateSpec `json:"spec"`
	// +optional
	Status LatheMachineTemplateStatus `json:"status,omitempty,omitzero"`
}

// LatheMachineTemplateList is a list of LatheMachineTemplates.
// +kubebuilder:object:root=true
type LatheMachineTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []LatheMachineTemplate `json:"items"`
}

// LatheMachineTemplateSpec holds the template.
type LatheMachineTemplateSpec struct {
	// +required
	Template MachineTemplate `json:"template"`
}

// MachineTemplate has the metadata and spec of the LatheMachines that are created from a template.
type MachineTemplate struct {
	// +optional
	ObjectMeta clusterv1.ObjectMeta `json:"metadata,omitempty,omitzero"`
	// spec is immutable, except for its site and restartPolicy.
	// +required
	Spec LatheMachineSpec `json:"spec"`
}

// LatheMachineTemplateStatus says whether the site accepts the template, and has what the cluster autoscaler needs
// to scale from zero.
type LatheMachineTemplateStatus struct {
	// conditions has Valid.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// capacity is one machine's CPUs, memory and GPUs.
	// +optional
	Capacity corev1.ResourceList `json:"capacity,omitempty"`

	// nodeInfo is what kind of Node a machine becomes.
	// +optional
	NodeInfo NodeInfo `json:"nodeInfo,omitempty,omitzero"`
}

// NodeInfo is what kind of Node a machine becomes.
type NodeInfo struct {
	// architecture is the CPU's.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Architecture string `json:"architecture,omitempty"`

	// operatingSystem is always linux.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	OperatingSystem string `json:"operatingSystem,omitempty"`
}

// LatheClusterTemplate is what a ClusterClass makes LatheClusters from.
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=cluster-api,shortName=lct
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
type LatheClusterTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec LatheClusterTemplateSpec `json:"spec"`
}

// LatheClusterTemplateList is a list of LatheClusterTemplates.
// +kubebuilder:object:root=true
type LatheClusterTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []LatheClusterTemplate `json:"items"`
}

// LatheClusterTemplateSpec holds the template.
type LatheClusterTemplateSpec struct {
	// +required
	Template ClusterTemplate `json:"template"`
}

// ClusterTemplate has the metadata and spec of the LatheClusters that are created from a template.
type ClusterTemplate struct {
	// +optional
	ObjectMeta clusterv1.ObjectMeta `json:"metadata,omitempty,omitzero"`
	// +required
	Spec LatheClusterSpec `json:"spec"`
}
