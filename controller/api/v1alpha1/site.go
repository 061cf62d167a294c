package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Site is a place where machines are made: one that the workers know by name, or one with credentials of its own.
// +kubebuilder:title=lathe.v1.InlineSite
// +kubebuilder:validation:XValidation:rule="has(self.name) != has(self.secretName)",message="set exactly one of name and secretName"
type Site struct {
	// name is a site in the workers' config, which must list this namespace under its tenants.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name,omitempty"`

	// secretName is a Secret in this namespace with the credentials. The backend's block here has the rest of the
	// site, and outranks a key of the same name in the Secret.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	SecretName string `json:"secretName,omitempty"`

	// Blocks has at most one block of lathe.v1.InlineSite.
	Blocks Blocks `json:"-"`
}

// Binding is the controller's record of what it made. It is in the spec, so that it survives a move or a restore.
type Binding struct {
	// object is the name of the object that this was written for, so that a renamed copy cannot delete the original's
	// machine.
	// +required
	// +kubebuilder:validation:MaxLength=253
	Object string `json:"object"`

	// site is the site that calls go to.
	// +required
	Site Site `json:"site"`

	// name is the name at the site.
	// +required
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`

	// owner is the cluster's id at the site. The tenant is always this object's namespace.
	// +required
	// +kubebuilder:validation:MaxLength=128
	Owner string `json:"owner"`

	// scope is the namespace or compartment, unless it is the site's own.
	// +optional
	// +kubebuilder:validation:MaxLength=255
	Scope string `json:"scope,omitempty"`

	// handle is the worker's note of where the thing was made.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	Handle string `json:"handle,omitempty"`

	// notAfter is the latest time at which a request that was sent can start building.
	// +optional
	NotAfter metav1.Time `json:"notAfter,omitempty,omitzero"`
}

// Initialization is what Cluster API waits for.
type Initialization struct {
	// provisioned turns true once, and stays so.
	// +optional
	Provisioned *bool `json:"provisioned,omitempty"`
}

// Progress is the part of a status that says how things stand.
type Progress struct {
	// conditions are the object's conditions.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// since is when the Ready condition got its present reason.
	// +optional
	Since metav1.Time `json:"since,omitempty,omitzero"`
}
