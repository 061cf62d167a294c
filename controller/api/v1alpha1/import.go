package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// LatheImport is one import of VMware VMs into KubeVirt, in this namespace. It runs once.
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=li
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 63",message="the name may have at most 63 characters"
// +kubebuilder:printcolumn:name="Source",type=string,JSONPath=`.spec.source`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type LatheImport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec LatheImportSpec `json:"spec"`
	// +optional
	Status LatheImportStatus `json:"status,omitempty,omitzero"`
}

// LatheImportList is a list of LatheImports.
// +kubebuilder:object:root=true
type LatheImportList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []LatheImport `json:"items"`
}

// LatheImportSpec says what to import. Once it has started, only cutover and powerOffSource can change.
// +kubebuilder:validation:XValidation:rule="self.powerOffSource || self.mode == 'Warm' && !has(self.cutover)",message="a cold import, and a warm one's cutover, power the source VMs off: set powerOffSource to allow that"
// +kubebuilder:validation:XValidation:rule="self.mode == 'Warm' || !has(self.cutover)",message="only a warm import has a cutover"
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.started) || has(self.started) && self.source == oldSelf.source && self.vms == oldSelf.vms && self.storageClass == oldSelf.storageClass && self.networks == oldSelf.networks && self.mode == oldSelf.mode",message="the import has started, so only cutover can change; make another"
type LatheImportSpec struct {
	// source is a LatheImportSource in this namespace.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Source string `json:"source"`

	// +required
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=100
	VMs []VMChoice `json:"vms"`

	// storageClass is the StorageClass of every imported disk.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	StorageClass string `json:"storageClass"`

	// networks maps the source's networks to KubeVirt's. A VM with one NIC needs no entry, and gets the pod network.
	// +optional
	// +listType=atomic
	// +kubebuilder:default={}
	// +kubebuilder:validation:MaxItems=64
	Networks []NetworkMapping `json:"networks,omitempty"`

	// mode is Cold, which copies a VM while it is off, or Warm, which copies it while it runs, until cutover.
	// +optional
	// +kubebuilder:default=Cold
	Mode ImportMode `json:"mode,omitempty"`

	// powerOffSource allows the source VMs to be powered off.
	// +optional
	// +kubebuilder:default=false
	PowerOffSource bool `json:"powerOffSource,omitempty"`

	// cutover is when a warm import powers the source VMs off, and copies the rest. Default: not yet.
	// +optional
	Cutover *metav1.Time `json:"cutover,omitempty"`

	// started is written by the controller when it starts the import. An import that has it is never started again.
	// +optional
	Started *metav1.Time `json:"started,omitempty"`
}

// ImportMode says whether a VM runs while it is copied.
// +kubebuilder:validation:Enum=Cold;Warm
type ImportMode string

// The modes.
const (
	ImportCold ImportMode = "Cold"
	ImportWarm ImportMode = "Warm"
)

// VMChoice names one VM of the source.
// +kubebuilder:validation:XValidation:rule="has(self.name) != has(self.id)",message="set exactly one of name and id"
type VMChoice struct {
	// name is the VM's name, or the end of its inventory path.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	Name string `json:"name,omitempty"`

	// id is the VM's managed object ID in vCenter, such as vm-42.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[-a-zA-Z0-9]+$`
	ID string `json:"id,omitempty"`
}

// NetworkMapping says what the NICs on one of the source's networks are connected to after the import.
// +kubebuilder:validation:XValidation:rule="(self.type == 'Multus') == has(self.name)",message="name goes with type Multus, and only with that"
type NetworkMapping struct {
	// source is the network's name or id in vCenter.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	Source string `json:"source"`

	// type is Pod, which only one NIC of a VM can have, Multus, or Ignored, which drops the NIC.
	// +required
	// +kubebuilder:validation:Enum=Pod;Multus;Ignored
	Type string `json:"type"`

	// name is a NetworkAttachmentDefinition in this namespace.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	Name string `json:"name,omitempty"`
}

// LatheImportStatus has the condition Ready, which turns true once every VM has been imported.
type LatheImportStatus struct {
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// finished turns true, and stays true, once the import has succeeded, failed or been cancelled.
	// +optional
	Finished bool `json:"finished,omitempty"`

	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=100
	VMs []ImportedVM `json:"vms,omitempty"`
}

// ImportedVM is the progress of one VM's import.
type ImportedVM struct {
	// +required
	ID string `json:"id"`
	// +optional
	Name string `json:"name,omitempty"`

	// phase is Forklift's phase for the VM, and at the end Succeeded, Failed or Canceled.
	// +required
	Phase string `json:"phase"`

	// +required
	Percent int32 `json:"percent"`

	// error is Forklift's error message.
	// +optional
	Error string `json:"error,omitempty"`

	// virtualMachine is the name of the resulting VirtualMachine, in this namespace.
	// +optional
	VirtualMachine string `json:"virtualMachine,omitempty"`
}
