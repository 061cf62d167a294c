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

	// kubelet has fields of a KubeletConfiguration, which are merged over those of spec.kubelet. A change rolls the group.
	// +optional
	// +kubebuilder:pruning:PreserveUnknownFields
	Kubelet *runtime.RawExtension `json:"kubelet,omitempty"`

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
