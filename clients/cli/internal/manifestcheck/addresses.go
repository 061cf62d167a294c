package manifestcheck

import (
	"fmt"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/addresses"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

// checkAddresses compares the endpoints and static addresses of the whole file, which no one call to a worker has.
func (c *checker) checkAddresses() {
	var endpoints []*addresses.Endpoint
	endpointOf := map[*cluster]*addresses.Endpoint{}
	for _, in := range c.clusters {
		field, isKnown := in.origin(in.endpointField + ".host")
		if in.spec == nil || !isKnown || in.spec.ControlPlaneEndpoint.Host == "" {
			continue
		}
		c.ran(addresses.Check)
		endpoint := in.spec.ControlPlaneEndpoint
		endpointOf[in] = &addresses.Endpoint{Field: field, Host: endpoint.Host, Port: endpoint.Port, Site: manifest.Digest(in.spec.Site)}
		endpoints = append(endpoints, endpointOf[in])
	}

	controlPlanes := map[*cluster]int32{}
	for _, g := range c.groups {
		if g.controlPlane && !c.isCloneInFile(g) {
			controlPlanes[g.cluster] += g.most
		}
	}
	var all []*addresses.Machines
	for _, g := range c.groups {
		if c.isCloneInFile(g) {
			continue
		}
		site := infrav1.Site{Name: c.Site}
		if known := g.site(); known != nil {
			site = *known
		}
		machines := &addresses.Machines{Count: int(g.most), Site: manifest.Digest(site)}
		// A plan's endpoint is always a virtual IP or a load balancer.
		if g.controlPlane && controlPlanes[g.cluster] == 1 && !g.isInPlan() {
			machines.MayServe = endpointOf[g.cluster]
		}
		for i, static := range g.spec.StaticAddresses {
			if path := fmt.Sprintf("staticAddresses[%d].address", i); g.knows(path) {
				c.ran(addresses.Check)
				machines.Addresses = append(machines.Addresses, addresses.Static{Field: g.fieldAt(path), Address: static.Address})
			}
		}
		all = append(all, machines)
	}
	for _, finding := range addresses.Conflicts(endpoints, all) {
		c.add(finding)
	}
}

// isCloneInFile is true of a LatheMachine that was made from a template in the file, as in what kubectl get prints. It is
// one of that template's replicas, and must not count twice.
func (c *checker) isCloneInFile(g *group) bool {
	template := g.object.key
	template.kind = "LatheMachineTemplate"
	template.name = g.object.GetAnnotations()[clusterv1.TemplateClonedFromNameAnnotation]
	return g.object.key.kind == "LatheMachine" && c.byKey[template] != nil && c.byKey[template].isUsed
}

func (g *group) isInPlan() bool { return g.cluster != nil && g.cluster.isInPlan }

// site returns the machines' own site, or else their cluster's, or nil if the file has neither.
func (g *group) site() *infrav1.Site {
	if g.spec.Site == nil && g.cluster != nil && g.cluster.spec != nil {
		return &g.cluster.spec.Site
	}
	return g.spec.Site
}
