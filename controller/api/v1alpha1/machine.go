package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
)

// LatheMachine is the machine behind one Cluster API Machine.
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=cluster-api,shortName=lm
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="!has(self.spec.binding) || self.spec.binding.object == self.metadata.name",message="spec.binding belongs to another object: remove it and spec.providerID from a copy"
// +kubebuilder:validation:XValidation:rule="!has(self.spec.adoptedAddressClaims) || has(self.spec.providerID)",message="spec.adoptedAddressClaims is only for a machine with a providerID"
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.metadata.labels.cluster\.x-k8s\.io/cluster-name`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Since",type=date,JSONPath=`.status.since`
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.status.addresses[?(@.type=="InternalIP")].address`
// +kubebuilder:printcolumn:name="Paused",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Paused")].status`
// +kubebuilder:printcolumn:name="Failure domain",type=string,priority=1,JSONPath=`.status.failureDomain`
// +kubebuilder:printcolumn:name="Provider ID",type=string,priority=1,JSONPath=`.spec.providerID`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type LatheMachine struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec LatheMachineSpec `json:"spec"`
	// +optional
	Status LatheMachineStatus `json:"status,omitempty,omitzero"`
}

// LatheMachineList is a list of LatheMachines.
// +kubebuilder:object:root=true
type LatheMachineList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []LatheMachine `json:"items"`
}

// LatheMachineSpec says what to build. Once the machine exists, only its site and restartPolicy can change.
// +kubebuilder:title=lathe.v1.MachineSpec
type LatheMachineSpec struct {
	// site is the machine's own site, with which it can join any cluster. Default: its LatheCluster's.
	// +optional
	Site *Site `json:"site,omitempty"`

	// scope is a namespace or compartment that the site lists. Default: the LatheCluster's scope if the machine
	// uses the LatheCluster's site, and otherwise the site's default.
	// +optional
	// +kubebuilder:validation:MaxLength=255
	// +kubebuilder:validation:Pattern=`^[-._a-zA-Z0-9]*$`
	Scope string `json:"scope,omitempty"`

	// nameTemplate is a Go template for the machine's name at the site, which is also its host name. .machine.name is
	// the LatheMachine's name, whose last five characters the result must contain. It can use if, comparisons, len,
	// slice, and Sprig's trunc and trimSuffix. Default: the LatheMachine's name.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	NameTemplate string `json:"nameTemplate,omitempty"`

	// Blocks has one block of lathe.v1.MachineSpec.
	Blocks Blocks `json:"-"`

	// staticAddresses are addresses to give the machine. Default: none, so DHCP.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	StaticAddresses []StaticAddress `json:"staticAddresses,omitempty"`

	// addressesFromPools claims one more static address from each of these IPAM pools.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	AddressesFromPools []PoolAddress `json:"addressesFromPools,omitempty"`

	// adoptedAddressClaims is written by lathe adopt. It names the IPAddressClaims that the machine came with, which
	// stand in for those of addressesFromPools, and are deleted with the machine.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=253
	AdoptedAddressClaims []string `json:"adoptedAddressClaims,omitempty"`

	// build says when to build. Early, the default, builds and holds the machine while it waits for its bootstrap
	// data, where the backend can. WithData builds nothing until then.
	// +optional
	Build BuildPolicy `json:"build,omitempty"`

	// sshCheck makes Bootstrapped wait until the guest says over SSH that it has finished, or its Node joins.
	// Default: no check.
	// +optional
	SSHCheck *SSHCheck `json:"sshCheck,omitempty"`

	// keepBootstrapData leaves all of the bootstrap data on the platform after the Node has joined, for a guest that
	// needs it at every boot. Default: false, so the data is erased where the backend allows.
	// +optional
	KeepBootstrapData bool `json:"keepBootstrapData,omitempty"`

	// restartPolicy says whether a machine that is found switched off is started again. UnlessStopped starts it, unless
	// it was stopped through Lathe's Power call. Default: Never.
	// +optional
	RestartPolicy RestartPolicy `json:"restartPolicy,omitempty"`

	// providerID is written by the controller. A machine that has one is never created again.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	ProviderID string `json:"providerID,omitempty"`

	// binding is written by the controller before it builds anything.
	// +optional
	Binding *Binding `json:"binding,omitempty"`
}

// BuildPolicy says when a machine is built.
// +kubebuilder:validation:Enum=Early;WithData
type BuildPolicy string

// The build policies.
const (
	BuildEarly    BuildPolicy = "Early"
	BuildWithData BuildPolicy = "WithData"
)

// RestartPolicy says whether a machine that is switched off is started again.
// +kubebuilder:validation:Enum=Never;UnlessStopped
type RestartPolicy string

// The restart policies.
const (
	RestartNever         RestartPolicy = "Never"
	RestartUnlessStopped RestartPolicy = "UnlessStopped"
)

// StaticAddress is one IPv4 or IPv6 address on one network interface.
type StaticAddress struct {
	// interface is the interface's position in the backend's block. Default: 0.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9
	Interface *int32 `json:"interface,omitempty"`

	// address has its prefix length, as in 192.0.2.10/24.
	// +required
	// +kubebuilder:validation:MaxLength=49
	Address string `json:"address"`

	// gateway is the default gateway. Default: none.
	// +optional
	// +kubebuilder:validation:MaxLength=45
	Gateway string `json:"gateway,omitempty"`
}

// PoolAddress is one address from an IPAM pool.
type PoolAddress struct {
	// interface is the interface's position in the backend's block. Default: 0.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=9
	Interface *int32 `json:"interface,omitempty"`

	// poolRef is the pool.
	// +required
	PoolRef ipamv1.IPPoolReference `json:"poolRef"`
}

// SSHCheck adds a login to the bootstrap data, which can only read whether bootstrap has finished.
type SSHCheck struct {
	// port is where the guest's sshd listens. Default: 22.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port,omitempty"`

	// timeoutSeconds is how long the guest may take once it is on. Default: 1200.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=86400
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`
}

// LatheMachineStatus has the conditions Ready, Provisioned, Bootstrapped and Paused.
type LatheMachineStatus struct {
	Progress `json:",inline"`

	// initialization says whether the machine has ever been on with an address.
	// +optional
	Initialization Initialization `json:"initialization,omitempty,omitzero"`

	// addresses are the machine's last known addresses.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	Addresses []clusterv1.MachineAddress `json:"addresses,omitempty"`

	// noAddressSince is when the platform stopped reporting an address for a machine that is on and has had one.
	// +optional
	NoAddressSince metav1.Time `json:"noAddressSince,omitempty,omitzero"`

	// failureDomain is the one that the machine is in.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	FailureDomain string `json:"failureDomain,omitempty"`

	// needsAttention is true while the Ready condition reports a problem, and not an ordinary step.
	// +optional
	NeedsAttention bool `json:"needsAttention,omitempty"`

	// failure is set once the machine will not recover, and is never cleared.
	// +optional
	Failure *Failure `json:"failure,omitempty"`
}

// Failure says why a machine will not recover.
type Failure struct {
	// reason is the Ready condition's reason.
	// +required
	// +kubebuilder:validation:MaxLength=256
	Reason string `json:"reason"`

	// message is the backend's error message.
	// +required
	// +kubebuilder:validation:MaxLength=4096
	Message string `json:"message"`

	// replace is true unless a replacement would fail the same way.
	// +optional
	Replace bool `json:"replace,omitempty"`
}
