// Package hosted recognizes the control-plane providers that run a control plane as pods, and write its endpoint into
// the infrastructure cluster themselves.
package hosted

import "strings"

// Provider is the name of such a provider, or "" for any other.
type Provider string

// The providers.
const (
	Kamaji    Provider = "Kamaji"
	K0smotron Provider = "k0smotron"
)

// OfKind returns the provider of a control plane's kind, or of its template's.
func OfKind(kind string) Provider {
	switch strings.TrimSuffix(kind, "Template") {
	case "KamajiControlPlane":
		return Kamaji
	case "K0smotronControlPlane":
		return K0smotron
	}
	return ""
}

// OfManager returns the provider that a value of the annotation cluster.x-k8s.io/managed-by names.
func OfManager(value string) Provider {
	switch strings.ToLower(value) {
	case "kamaji":
		return Kamaji
	case "k0smotron":
		return K0smotron
	}
	return ""
}
