package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// LatheCluster is the infrastructure that a Cluster's machines share: a site, an endpoint and failure domains.
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=cluster-api,shortName=lc
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="!has(self.spec.binding) || self.spec.binding.object == self.metadata.name",message="spec.binding belongs to another object: remove it from a copy"
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.metadata.labels.cluster\.x-k8s\.io/cluster-name`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Since",type=date,JSONPath=`.status.since`
// +kubebuilder:printcolumn:name="Endpoint",type=string,JSONPath=`.spec.controlPlaneEndpoint.host`
// +kubebuilder:printcolumn:name="Paused",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Paused")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type LatheCluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec LatheClusterSpec `json:"spec"`
	// +optional
	Status LatheClusterStatus `json:"status,omitempty,omitzero"`
}

// LatheClusterList is a list of LatheClusters.
// +kubebuilder:object:root=true
type LatheClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []LatheCluster `json:"items"`
}

// LatheClusterSpec says what a cluster's machines share.
// +kubebuilder:title=lathe.v1.ClusterSpec
type LatheClusterSpec struct {
	// site is where the cluster's infrastructure is created, and each machine that has no site of its own. It may
	// change to another name or other credentials for the same platform.
	// +required
	Site Site `json:"site"`

	// scope is a namespace or compartment that the site lists. It cannot change. Default: the site's own.
	// +optional
	// +kubebuilder:validation:MaxLength=255
	// +kubebuilder:validation:Pattern=`^[-._a-zA-Z0-9]*$`
	Scope string `json:"scope,omitempty"`

	// Blocks has at most one block of lathe.v1.ClusterSpec.
	Blocks Blocks `json:"-"`

	// controlPlaneEndpoint is where the cluster's API is served. With no host here or in the Cluster, Lathe makes an
	// endpoint where the backend can, and writes it here, unless waitForEndpoint is true. Default port: 6443.
	// +optional
	ControlPlaneEndpoint clusterv1.APIEndpoint `json:"controlPlaneEndpoint,omitempty,omitzero"`

	// waitForEndpoint is for a hosted control plane, such as Kamaji's or k0smotron's. Lathe then makes no Service or load
	// balancer, and provisions the cluster once controlPlaneEndpoint has a host, here or in the Cluster. Default: false.
	// +optional
	WaitForEndpoint bool `json:"waitForEndpoint,omitempty"`

	// binding is written by the controller before it builds anything.
	// +optional
	Binding *ClusterBinding `json:"binding,omitempty"`
}

// ClusterBinding records which infrastructure at a site belongs to a LatheCluster.
type ClusterBinding struct {
	Binding `json:",inline"`

	// madeEndpointPort is the port that was asked for, and is set only if Lathe made controlPlaneEndpoint.
	// +optional
	MadeEndpointPort *int32 `json:"madeEndpointPort,omitempty"`
}

// LatheClusterStatus has the conditions Ready and Paused.
type LatheClusterStatus struct {
	Progress `json:",inline"`

	// initialization tells Cluster API that the infrastructure has been provisioned, so that machines can be created.
	// +optional
	Initialization Initialization `json:"initialization,omitempty,omitzero"`

	// failureDomains are those that machines can be put in.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=100
	FailureDomains []clusterv1.FailureDomain `json:"failureDomains,omitempty"`

	// resourceIDs has the platform's ids that software in the cluster needs, such as its cloud controller manager. The
	// backend chooses the keys.
	// +optional
	ResourceIDs map[string]string `json:"resourceIDs,omitempty"`

	// siteSettings has what such software needs to reach the platform, except for credentials. The backend chooses the
	// keys.
	// +optional
	SiteSettings map[string]string `json:"siteSettings,omitempty"`
}
