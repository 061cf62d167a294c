package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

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

	// addressPool gives each machine a static address from an IPAM pool. A change rolls the control plane. Default: none, so DHCP.
	// +optional
	AddressPool *AddressPool `json:"addressPool,omitempty"`

	// healthCheck says when a control-plane machine is replaced. A change rolls no machine.
	// +optional
	HealthCheck *HealthCheck `json:"healthCheck,omitempty"`

	// rollout says how and when the control plane's machines are replaced.
	// +optional
	Rollout ControlPlaneRollout `json:"rollout,omitempty,omitzero"`

	// deletion limits how long a machine that is being deleted waits for its Node. A change rolls no machine.
	// +optional
	Deletion Deletion `json:"deletion,omitempty,omitzero"`

	// oidc lets people log in to the API server with an identity provider's tokens. A change rolls the control plane.
	// Default: none.
	// +optional
	OIDC *OIDC `json:"oidc,omitempty"`

	// audit makes each API server write an audit log. A change rolls the control plane. Default: none.
	// +optional
	Audit *Audit `json:"audit,omitempty"`

	// certSANs are more DNS names and IP addresses for the API server's certificate. A change rolls the control plane.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=253
	CertSANs []string `json:"certSANs,omitempty"`

	// kubelet has fields of a KubeletConfiguration, which are merged over those of spec.kubelet. A change rolls these machines.
	// +optional
	// +kubebuilder:pruning:PreserveUnknownFields
	Kubelet *runtime.RawExtension `json:"kubelet,omitempty"`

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

// WorkerGroup becomes a MachineDeployment, or one for each of its failureDomains.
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

	// failureDomains spreads the group, with a MachineDeployment in each of these. They share out replicas, or the bounds
	// of autoscale, and their Nodes get the label topology.kubernetes.io/zone. Their order does not matter. Adding or
	// removing the field replaces the group's machines. Default: the group is not spread.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=256
	FailureDomains []string `json:"failureDomains,omitempty"`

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

	// addressPool gives each machine a static address from an IPAM pool. A change rolls the group. Default: none, so DHCP.
	// +optional
	AddressPool *AddressPool `json:"addressPool,omitempty"`

	// healthCheck gives the group a MachineHealthCheck of its own. A change rolls no machine. Default: the group shares
	// one with the other groups that have none.
	// +optional
	HealthCheck *HealthCheck `json:"healthCheck,omitempty"`

	// rollout says how many machines of each MachineDeployment are replaced at a time. A change rolls no machine.
	// +optional
	Rollout WorkerRollout `json:"rollout,omitempty,omitzero"`

	// deletion limits how long a machine that is being deleted waits for its Node. A change rolls no machine.
	// +optional
	Deletion Deletion `json:"deletion,omitempty,omitzero"`

	// kubelet has fields of a KubeletConfiguration, which are merged over those of spec.kubelet. A change rolls the group.
	// +optional
	// +kubebuilder:pruning:PreserveUnknownFields
	Kubelet *runtime.RawExtension `json:"kubelet,omitempty"`

	// kubeadm is a KubeadmConfig's spec, such as files and joinConfiguration, to which the plan adds its own.
	// +optional
	// +kubebuilder:pruning:PreserveUnknownFields
	Kubeadm *runtime.RawExtension `json:"kubeadm,omitempty"`
}

// AddressPool is an IPAM pool in the plan's namespace. It becomes the machines' addressesFromPools.
type AddressPool struct {
	// apiGroup is the pool's API group. Default: ipam.cluster.x-k8s.io.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	APIGroup string `json:"apiGroup,omitempty"`

	// kind is the pool's kind. Default: InClusterIPPool.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$`
	Kind string `json:"kind,omitempty"`

	// name is the pool's name.
	// +required
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name"`

	// interface is the position, in the backend's block, of the interface that gets the address. Default: 0.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9
	Interface int32 `json:"interface,omitempty"`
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
