package v1alpha1

import (
	"k8s.io/apimachinery/pkg/runtime"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
)

// Addon is something to install in the cluster, from a Helm chart or from manifests.
type Addon struct {
	// helm installs a chart through Cluster API's Helm add-on provider.
	// +optional
	Helm *Chart `json:"helm,omitempty"`

	// manifests are applied through a ClusterResourceSet, and again when they change.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Manifests []addonsv1.ResourceRef `json:"manifests,omitempty"`
}

// CNI is a cluster's pod network.
type CNI struct {
	Addon `json:",inline"`

	// none leaves the CNI to you.
	// +optional
	None bool `json:"none,omitempty"`

	// daemonSet is the NAMESPACE/NAME whose rollout tells that the CNI is ready. Default: Cilium's for its chart, and
	// otherwise every Node must be ready.
	// +optional
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:Pattern=`^[-a-z0-9]+/[-.a-z0-9]+$`
	DaemonSet string `json:"daemonSet,omitempty"`
}

// Driver is a platform's cloud controller manager or CSI driver.
type Driver struct {
	Addon `json:",inline"`

	// credentials copies a Secret into the cluster. Default: none.
	// +optional
	Credentials *Credentials `json:"credentials,omitempty"`
}

// Credentials is a Secret to copy into the cluster, under the same name.
type Credentials struct {
	// secretName is a Secret in this namespace. It cannot be one with a site's credentials.
	// +required
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	SecretName string `json:"secretName"`

	// namespace is where the copy goes. Default: kube-system.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace,omitempty"`
}

// Chart is a Helm chart. For the CNI, one without a name is Cilium's.
type Chart struct {
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	RepoURL string `json:"repoURL,omitempty"`
	// +optional
	// +kubebuilder:validation:MaxLength=53
	Name string `json:"name,omitempty"`
	// +optional
	// +kubebuilder:validation:MaxLength=64
	Version string `json:"version,omitempty"`

	// namespace is where the Helm release is installed. Default: kube-system.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Namespace string `json:"namespace,omitempty"`

	// values are the chart's values. For Cilium they override those that the plan sets.
	// +optional
	// +kubebuilder:pruning:PreserveUnknownFields
	Values *runtime.RawExtension `json:"values,omitempty"`
}
