package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Site is a place where machines are made: one that lathe-server knows by name, or one with credentials of its own.
// +kubebuilder:title=lathe.v1.InlineSite
// +kubebuilder:validation:XValidation:rule="has(self.name) != has(self.secretName)",message="set exactly one of name and secretName"
type Site struct {
	// name is a site in lathe-server's config, which must list this namespace under its tenants.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name,omitempty"`

	// secretName is a Secret in this namespace with the credentials. The backend's block here has the rest of the
	// site, and overrides a key of the same name in the Secret.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	SecretName string `json:"secretName,omitempty"`

	// Blocks has at most one block of lathe.v1.InlineSite.
	Blocks Blocks `json:"-"`
}

// Binding records which resource at a site belongs to an object. It is in the spec, not the status, so that it
// survives clusterctl move and a restore from backup.
type Binding struct {
	// object is the name of the object that this was written for, so that a renamed copy cannot delete the original's
	// machine.
	// +required
	// +kubebuilder:validation:MaxLength=253
	Object string `json:"object"`

	// site is the site that was last in use. Calls go to it if the spec names none, and to delete what a failed
	// request may have left there before the spec's site changed.
	// +required
	Site Site `json:"site"`

	// name is the machine's or cluster's name at the site.
	// +required
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`

	// owner is the cluster's id at the site. The tenant is always this object's namespace.
	// +required
	// +kubebuilder:validation:MaxLength=128
	Owner string `json:"owner"`

	// scope is the namespace or compartment, unless it is the site's default.
	// +optional
	// +kubebuilder:validation:MaxLength=255
	Scope string `json:"scope,omitempty"`

	// handle is lathe-server's opaque ID for the machine or cluster. The controller sends it back with each call.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	Handle string `json:"handle,omitempty"`

	// notAfter is the latest time at which a request that has been sent may still start building. Deletion waits
	// until then, so that a late request leaks nothing.
	// +optional
	NotAfter metav1.Time `json:"notAfter,omitempty,omitzero"`
}

// Initialization is the part of a status that Cluster API's contract uses to wait for infrastructure.
type Initialization struct {
	// provisioned turns true once, and stays so.
	// +optional
	Provisioned *bool `json:"provisioned,omitempty"`
}

// Progress is the part of a status that has the conditions.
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
