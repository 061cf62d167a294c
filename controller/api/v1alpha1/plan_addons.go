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

	// builtIn installs the platform's own driver, and writes its config from what the site reports. manifests are then
	// applied after it. helm is then only for vSphere's cloud controller, whose chart it adjusts. Default: false.
	// +optional
	BuiltIn bool `json:"builtIn,omitempty"`

	// images replaces images of a built-in driver, by the names driver, provisioner, attacher, resizer, registrar and
	// syncer. KubeVirt's CSI driver has no release, so it needs driver. Default: fixed versions.
	// +optional
	// +kubebuilder:validation:MaxProperties=8
	Images map[string]ContainerImage `json:"images,omitempty"`

	// credentials names a Secret for the driver. A built-in driver takes username and password from it on vSphere,
	// kubeconfig on KubeVirt, and tenancy, user, fingerprint, key and optionally passphrase on Oracle Cloud, where it
	// signs as its instance if there is no Secret. For any other driver, the whole Secret is copied into the cluster
	// under the same name. Default: none.
	// +optional
	Credentials *Credentials `json:"credentials,omitempty"`
}

// ContainerImage is an image's reference, with its registry and its tag or digest.
// +kubebuilder:validation:MaxLength=512
// +kubebuilder:validation:Pattern=`^[a-zA-Z0-9][-._:/@a-zA-Z0-9]*$`
type ContainerImage string

// Credentials is a Secret with a driver's credentials.
type Credentials struct {
	// secretName is a Secret in this namespace. It cannot be one with a site's credentials.
	// +required
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	SecretName string `json:"secretName"`

	// namespace is where the copy goes. A built-in driver takes none. Default: kube-system.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace,omitempty"`
}

// Chart is a Helm chart. For the CNI, one without a name is Cilium's, and for a built-in driver it is the driver's.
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
