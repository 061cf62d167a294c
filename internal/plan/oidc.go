package plan

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	semver "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/ptr"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
)

const (
	oidcField         = controlPlanePath + ".oidc"
	oidcDirectory     = "/etc/lathe/authentication"
	oidcFile          = oidcDirectory + "/config.json"
	defaultOIDCPrefix = "oidc:"
)

// These are the parts of the API server's AuthenticationConfiguration that a plan sets. Its own types could print
// another field after a library update, which would roll the control plane.
type (
	authenticationConfig struct {
		APIVersion string             `json:"apiVersion"`
		Kind       string             `json:"kind"`
		JWT        []jwtAuthenticator `json:"jwt"`
	}
	jwtAuthenticator struct {
		Issuer               jwtIssuer               `json:"issuer"`
		ClaimMappings        map[string]claimMapping `json:"claimMappings"`
		ClaimValidationRules []requiredClaim         `json:"claimValidationRules,omitempty"`
	}
	jwtIssuer struct {
		URL                  string   `json:"url"`
		Audiences            []string `json:"audiences"`
		CertificateAuthority string   `json:"certificateAuthority,omitempty"`
	}
	claimMapping struct {
		Claim  string `json:"claim"`
		Prefix string `json:"prefix"`
	}
	requiredClaim struct {
		Claim         string `json:"claim"`
		RequiredValue string `json:"requiredValue"`
	}
)

// addOIDC uses a config file and not the --oidc flags. Cluster API takes a flag only once, so only one required claim,
// and cloud-init and the kubelet would each expand parts of a flag's value.
func (r renderer) addOIDC(config *bootstrapv1.KubeadmConfigSpec) {
	if r.spec.ControlPlane.OIDC == nil {
		return
	}
	text, _ := json.Marshal(authenticationConfig{ // These always encode.
		APIVersion: r.authenticationAPIVersion(),
		Kind:       "AuthenticationConfiguration",
		JWT:        []jwtAuthenticator{r.jwtAuthenticator()},
	})
	r.addFiles(controlPlanePath, config, r.file(oidcField, oidcFile, string(text)))

	server := &config.ClusterConfiguration.APIServer
	r.refuseAPIServerFlags(oidcField, server, "authentication-config", "oidc-")
	server.ExtraArgs = append(server.ExtraArgs, bootstrapv1.Arg{Name: "authentication-config", Value: new(oidcFile)})
	r.mountInAPIServer(oidcField, server, "lathe-authentication", oidcDirectory, true)
	r.useProxyInAPIServer(&config.ClusterConfiguration)
}

func (r renderer) authenticationAPIVersion() string {
	version, err := semver.ParseSemantic(r.spec.Version)
	if err != nil || version.Minor() >= 34 {
		return "apiserver.config.k8s.io/v1"
	}
	// Before 1.31, kubeadm cannot give the API server a proxy.
	if version.Minor() < 31 {
		r.addFinding(oidcField, "needs Kubernetes 1.31 or later")
	}
	return "apiserver.config.k8s.io/v1beta1"
}

// jwtAuthenticator reports what would keep the API server from starting.
func (r renderer) jwtAuthenticator() jwtAuthenticator {
	wanted := r.spec.ControlPlane.OIDC
	if _, err := parseServerURL(wanted.IssuerURL, "https"); err != nil {
		r.addFinding(oidcField+".issuerURL", "%v", err)
	}
	authenticator := jwtAuthenticator{
		Issuer: jwtIssuer{
			URL:                  wanted.IssuerURL,
			Audiences:            []string{wanted.ClientID},
			CertificateAuthority: strings.Join(r.readCertificates(oidcField+".ca", wanted.CA), ""),
		},
		ClaimMappings: map[string]claimMapping{
			"username": {Claim: cmp.Or(wanted.UsernameClaim, "sub"), Prefix: ptr.Deref(wanted.UsernamePrefix, defaultOIDCPrefix)},
			"groups":   {Claim: cmp.Or(wanted.GroupsClaim, "groups"), Prefix: ptr.Deref(wanted.GroupsPrefix, defaultOIDCPrefix)},
		},
	}
	for _, claim := range slices.Sorted(maps.Keys(wanted.RequiredClaims)) {
		if claim == "" {
			r.addFinding(oidcField+".requiredClaims", "has a claim without a name")
		}
		rule := requiredClaim{Claim: claim, RequiredValue: wanted.RequiredClaims[claim]}
		authenticator.ClaimValidationRules = append(authenticator.ClaimValidationRules, rule)
	}
	return authenticator
}
