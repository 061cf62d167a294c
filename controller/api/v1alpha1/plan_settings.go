package v1alpha1

import "k8s.io/apimachinery/pkg/runtime"

// Proxy is an HTTP proxy that needs no login.
type Proxy struct {
	// url is the proxy for both HTTP and HTTPS, such as http://proxy.example.com:3128.
	// +required
	// +kubebuilder:validation:MaxLength=512
	URL string `json:"url"`

	// noProxy has the host names, .domains, addresses and ranges that are reached directly. The plan adds the cluster's
	// own ranges, names and endpoint.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=253
	NoProxy []string `json:"noProxy,omitempty"`
}

// RegistryMirror is a registry from which containerd pulls other registries' images.
type RegistryMirror struct {
	// url is the mirror, such as https://harbor.example.com. A path, such as a Harbor project, goes before each image's name.
	// +required
	// +kubebuilder:validation:MaxLength=512
	URL string `json:"url"`

	// registries are those that it mirrors, such as registry.k8s.io or docker.io. Default: all.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=253
	Registries []string `json:"registries,omitempty"`

	// ca has certificates in PEM that are trusted for this mirror. Default: the image's, and spec.trustedCAs.
	// +optional
	// +kubebuilder:validation:MaxLength=10000
	CA string `json:"ca,omitempty"`

	// secretName is a Secret in this namespace with the keys username and password. A new password rolls no machine, and
	// reaches only those that are made later. Default: no login.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	SecretName string `json:"secretName,omitempty"`
}

// OIDC is an OpenID Connect provider whose ID tokens the API server accepts.
type OIDC struct {
	// issuerURL is the tokens' iss claim, which starts with https://.
	// +required
	// +kubebuilder:validation:MaxLength=512
	IssuerURL string `json:"issuerURL"`

	// clientID is what a token's aud claim must have.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	ClientID string `json:"clientID"`

	// usernameClaim is the claim with the user's name. Default: sub.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	UsernameClaim string `json:"usernameClaim,omitempty"`

	// usernamePrefix goes before each user's name, and may be empty. Default: "oidc:".
	// +optional
	// +kubebuilder:validation:MaxLength=256
	UsernamePrefix *string `json:"usernamePrefix,omitempty"`

	// groupsClaim is the claim with the user's groups. Default: groups.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	GroupsClaim string `json:"groupsClaim,omitempty"`

	// groupsPrefix goes before each group's name. If it is empty, the provider can put a user in system:masters.
	// Default: "oidc:".
	// +optional
	// +kubebuilder:validation:MaxLength=256
	GroupsPrefix *string `json:"groupsPrefix,omitempty"`

	// requiredClaims are claims that a token must have, with these values. Default: none.
	// +optional
	// +kubebuilder:validation:MaxProperties=16
	RequiredClaims map[string]string `json:"requiredClaims,omitempty"`

	// ca has the only certificates, in PEM, that are trusted for the issuer. Default: the image's, and spec.trustedCAs.
	// +optional
	// +kubebuilder:validation:MaxLength=6000
	CA string `json:"ca,omitempty"`
}

// Audit says what the API servers write to /var/log/kubernetes/audit/audit.log, and how much of it they keep.
type Audit struct {
	// policy is a Policy of audit.k8s.io/v1, whose apiVersion and kind may be left out. It can take 7,000 bytes as JSON.
	// Default: the metadata of every request.
	// +optional
	// +kubebuilder:pruning:PreserveUnknownFields
	Policy *runtime.RawExtension `json:"policy,omitempty"`

	// maxAgeDays is how long a rotated file is kept. Default: 30.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=3650
	MaxAgeDays int32 `json:"maxAgeDays,omitempty"`

	// maxBackups is how many rotated files are kept. Default: 10.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	MaxBackups int32 `json:"maxBackups,omitempty"`

	// maxSizeMiB is the size at which the file is rotated. Default: 100.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10240
	MaxSizeMiB int32 `json:"maxSizeMiB,omitempty"`
}
