package manifestcheck

import (
	"github.com/cluster-api-lathe/lathe/clients/cli/internal/hosted"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const hostedCheck = "hosted-control-plane"

// checkHosted finds what would keep a cluster with a hosted control plane from coming up. kind is the control plane's,
// or its template's.
func (c *checker) checkHosted(in *cluster, kind node) {
	provider := hosted.OfKind(kind.text())
	if provider == "" || in.spec == nil || !in.knows("waitForEndpoint") || !in.knows("controlPlaneEndpoint") {
		return
	}
	c.ran(hostedCheck)
	switch {
	case in.isExternal && provider == hosted.Kamaji:
		c.warn(hostedCheck, in.object.label()+": metadata.annotations", "Remove it, and set waitForEndpoint to true.",
			"has cluster.x-k8s.io/managed-by, so Lathe does not mark the cluster provisioned, and neither does Kamaji")
	case !in.isExternal && !in.spec.WaitForEndpoint && in.spec.ControlPlaneEndpoint.Host == "":
		c.fail(hostedCheck, in.fieldAt("waitForEndpoint"), "Set it to true.",
			"is not set, so Lathe does not wait for the endpoint that %s writes", provider)
	}
}

// isAboutVirtualIP is true of a site's warning about the endpoint of a cluster with a hosted control plane. A site takes
// an endpoint for an address that the machines serve, and this one is not. The cluster may be nil.
func (in *cluster) isAboutVirtualIP(finding *lathev1.Finding) bool {
	if in == nil || !in.spec.WaitForEndpoint {
		return false
	}
	return finding.GetSeverity() == lathev1.Severity_SEVERITY_WARNING && isWithin(finding.GetField(), in.endpointField)
}
