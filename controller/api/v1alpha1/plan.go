package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	addonsv1 "sigs.k8s.io/cluster-api/api/addons/v1beta2"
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

// ControlPlane becomes a KubeadmControlPlane.
type ControlPlane struct {
	// replicas is odd unless etcd is external. Default: 3.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=15
	Replicas int32 `json:"replicas,omitempty"`

	// machine is the spec of each control-plane machine. They are at the plan's site.
	// +required
	Machine LatheMachineSpec `json:"machine"`

	// kubeadm is a KubeadmConfig's spec, such as files and clusterConfiguration, to which the plan adds its own.
	// +optional
	// +kubebuilder:pruning:PreserveUnknownFields
	Kubeadm *runtime.RawExtension `json:"kubeadm,omitempty"`

	// externalEtcd has the URLs of an etcd that you run. Cluster API reads its CA from Secret NAME-etcd, and a client
	// certificate from NAME-apiserver-etcd-client. Default: etcd runs on the control plane.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=512
	ExternalEtcd []string `json:"externalEtcd,omitempty"`

	// kubeVIPImage is the image of kube-vip, which serves the endpoint on vSphere. Default: spec.made.kubeVIPImage.
	// +optional
	// +kubebuilder:validation:MaxLength=512
	KubeVIPImage string `json:"kubeVIPImage,omitempty"`
}

// WorkerGroup becomes a MachineDeployment.
// +kubebuilder:validation:XValidation:rule="has(self.replicas) != has(self.autoscale)",message="set exactly one of replicas and autoscale"
type WorkerGroup struct {
	// name is appended to the plan's name to name the MachineDeployment.
	// +required
	// +kubebuilder:validation:MaxLength=20
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`

	// replicas is how many machines there are.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=10000
	Replicas *int32 `json:"replicas,omitempty"`

	// autoscale leaves the number of machines to the cluster autoscaler.
	// +optional
	Autoscale *Bounds `json:"autoscale,omitempty"`

	// failureDomain is one of the cluster's failure domains. Default: the backend's choice.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	FailureDomain string `json:"failureDomain,omitempty"`

	// labels are put on each Node.
	// +optional
	// +kubebuilder:validation:MaxProperties=64
	Labels map[string]string `json:"labels,omitempty"`

	// taints are put on each Node.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Taints []corev1.Taint `json:"taints,omitempty"`

	// machine is the spec of each of the group's machines. It may have a site of its own.
	// +required
	Machine LatheMachineSpec `json:"machine"`

	// kubeadm is a KubeadmConfig's spec, such as files and joinConfiguration, to which the plan adds its own.
	// +optional
	// +kubebuilder:pruning:PreserveUnknownFields
	Kubeadm *runtime.RawExtension `json:"kubeadm,omitempty"`
}

// Bounds are the sizes between which the cluster autoscaler keeps one group.
type Bounds struct {
	// +required
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=10000
	Min int32 `json:"min"`
	// +required
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10000
	Max int32 `json:"max"`
}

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
