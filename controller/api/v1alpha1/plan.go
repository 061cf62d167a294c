package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// LatheClusterPlan is a whole cluster: validated first, then its control plane, CNI and worker nodes in order.
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=cluster-api,shortName=lcp
// +kubebuilder:metadata:labels="clusterctl.cluster.x-k8s.io/move-hierarchy="
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z]([-a-z0-9]{0,28}[a-z0-9])?$')",message="the name must be a DNS label of at most 30 characters that starts with a letter"
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.spec.version`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Since",type=date,JSONPath=`.status.since`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type LatheClusterPlan struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec LatheClusterPlanSpec `json:"spec"`
	// +optional
	Status LatheClusterPlanStatus `json:"status,omitempty,omitzero"`
}

// LatheClusterPlanList is a list of LatheClusterPlans.
// +kubebuilder:object:root=true
type LatheClusterPlanList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []LatheClusterPlan `json:"items"`
}

// LatheClusterPlanSpec describes a cluster. Its backend's block is a LatheCluster's, and has the failure domains.
// +kubebuilder:title=lathe.v1.ClusterSpec
type LatheClusterPlanSpec struct {
	// site is where the control plane is, and every worker group without a site of its own.
	// +required
	Site Site `json:"site"`

	// scope is a namespace or compartment that the site lists. It cannot change. Default: the site's own.
	// +optional
	// +kubebuilder:validation:MaxLength=255
	// +kubebuilder:validation:Pattern=`^[-._a-zA-Z0-9]*$`
	Scope string `json:"scope,omitempty"`

	// Blocks has at most one block of lathe.v1.ClusterSpec.
	Blocks Blocks `json:"-"`

	// version is the Kubernetes version. It can rise by one minor version at a time.
	// +required
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^v[0-9]+\.[0-9]+\.[0-9]+([-+][-.+0-9A-Za-z]+)?$`
	Version string `json:"version"`

	// images names each version's images, since the kubelet is baked into them. In a machine's block, a value that is
	// just $(NAME) stands for the present version's image of that name.
	// +required
	// +kubebuilder:validation:MaxProperties=64
	Images map[string]Images `json:"images"`

	// endpoint is where the cluster's API is served. On vSphere it is a free IP address, which kube-vip takes. It
	// cannot change. Default: Lathe makes one.
	// +optional
	Endpoint clusterv1.APIEndpoint `json:"endpoint,omitempty,omitzero"`

	// network has the cluster's own address ranges. It cannot change.
	// +optional
	Network Network `json:"network,omitempty,omitzero"`

	// sshKeys are public keys that may log in to every machine as user lathe, with sudo.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=2048
	SSHKeys []string `json:"sshKeys,omitempty"`

	// proxy is the HTTP proxy through which the machines reach the outside. A change rolls every machine. Default: none.
	// +optional
	Proxy *Proxy `json:"proxy,omitempty"`

	// registryMirrors are tried in order, before an image's own registry. A change rolls every machine. Default: none.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	RegistryMirrors []RegistryMirror `json:"registryMirrors,omitempty"`

	// trustedCAs has up to 16 certificates in PEM, which every machine trusts besides its image's. A change rolls every
	// machine. Default: none.
	// +optional
	// +kubebuilder:validation:MaxLength=65536
	TrustedCAs string `json:"trustedCAs,omitempty"`

	// ntpServers are the host names or addresses of time servers. A change rolls every machine. Default: the image's.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:MaxLength=253
	NTPServers []string `json:"ntpServers,omitempty"`

	// kubelet has fields of a KubeletConfiguration, such as maxPods, for every machine. It can take 7,000 bytes as JSON.
	// Default: kubeadm's settings.
	// +optional
	// +kubebuilder:pruning:PreserveUnknownFields
	Kubelet *runtime.RawExtension `json:"kubelet,omitempty"`

	// +required
	ControlPlane ControlPlane `json:"controlPlane"`

	// workers are groups of worker nodes, each of which becomes a MachineDeployment. Removing a group deletes it.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=32
	Workers []WorkerGroup `json:"workers,omitempty"`

	// cni is the pod network. Default: Cilium's Helm chart.
	// +optional
	CNI CNI `json:"cni,omitempty,omitzero"`

	// cloudController installs a cloud controller manager, and makes the kubelets wait for it. A plan that spans
	// backends cannot have one. Default: none.
	// +optional
	CloudController *Driver `json:"cloudController,omitempty"`

	// csi is the platform's storage driver. Default: none.
	// +optional
	CSI *Driver `json:"csi,omitempty"`

	// remediation makes the health checks reboot an unhealthy machine before it is replaced. Adding, changing or
	// removing it rolls no machine. Default: none, so an unhealthy machine is replaced at once.
	// +optional
	Remediation *RemediationSettings `json:"remediation,omitempty"`

	// made is written by the controller once it has made the Cluster. A plan that has it never makes another.
	// +optional
	Made *Made `json:"made,omitempty"`
}

// Images has one version's templates, images or disks, under names of your choice.
// +kubebuilder:validation:MaxProperties=32
type Images map[string]string

// Network has a cluster's own address ranges.
type Network struct {
	// pods has one range, or one of each family. Default: 192.168.0.0/16, and on KubeVirt 10.243.0.0/16.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=2
	// +kubebuilder:validation:items:MaxLength=43
	Pods []string `json:"pods,omitempty"`

	// services has one range, or one of each family. Default: 10.96.0.0/12, and on KubeVirt 10.95.0.0/16.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=2
	// +kubebuilder:validation:items:MaxLength=43
	Services []string `json:"services,omitempty"`
}

// Made records the defaults that a cluster was created with, so that new defaults in a later release of Lathe
// replace no machine.
type Made struct {
	// +required
	// +kubebuilder:validation:MaxLength=64
	CiliumVersion string `json:"ciliumVersion"`
	// +required
	// +kubebuilder:validation:MaxLength=512
	KubeVIPImage string `json:"kubeVIPImage"`

	// kubeVIPLease has kube-vip's leader election timings. A change rolls a control plane on vSphere. Default: kube-vip's own.
	// +optional
	KubeVIPLease KubeVIPLease `json:"kubeVIPLease,omitempty,omitzero"`
}

// KubeVIPLease has the timings of kube-vip's leader election.
// +kubebuilder:validation:XValidation:rule="self.durationSeconds > self.renewDeadlineSeconds",message="durationSeconds must exceed renewDeadlineSeconds"
// +kubebuilder:validation:XValidation:rule="self.renewDeadlineSeconds * 5 > self.retryPeriodSeconds * 6",message="renewDeadlineSeconds must exceed 1.2 times retryPeriodSeconds"
type KubeVIPLease struct {
	// durationSeconds is how long the other machines wait before one takes the address over.
	// +required
	// +kubebuilder:validation:Minimum=1
	DurationSeconds int32 `json:"durationSeconds"`

	// renewDeadlineSeconds is how long the leader tries to renew its lease before it gives the address up.
	// +required
	// +kubebuilder:validation:Minimum=1
	RenewDeadlineSeconds int32 `json:"renewDeadlineSeconds"`

	// retryPeriodSeconds is the pause between tries.
	// +required
	// +kubebuilder:validation:Minimum=1
	RetryPeriodSeconds int32 `json:"retryPeriodSeconds"`
}

// LatheClusterPlanStatus has Ready, Paused, and a condition for each phase: Valid, FailureDomainsApplied,
// ControlPlaneApplied, AddonsApplied, ControlPlaneAvailable, CNIReady and WorkersReady.
type LatheClusterPlanStatus struct {
	Progress `json:",inline"`

	// findings are the first hundred errors and warnings from validation, errors first.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=100
	Findings []Finding `json:"findings,omitempty"`

	// validated is a digest of the last spec that was valid.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	Validated string `json:"validated,omitempty"`
}

// Finding is one error or warning from validation.
type Finding struct {
	// warning is true if building may work all the same.
	// +optional
	Warning bool `json:"warning,omitempty"`
	// +required
	Field string `json:"field"`
	// +required
	Message string `json:"message"`
	// +optional
	Advice string `json:"advice,omitempty"`
}
