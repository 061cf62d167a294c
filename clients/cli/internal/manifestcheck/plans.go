package manifestcheck

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/utils/ptr"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

const planAdvice = "Correct the plan."

// planned is a LatheClusterPlan, with the calls that the controller makes to validate it.
type planned struct {
	object *object
	checks []*plan.Check
	// hasOwnCluster means that the file also has the plan's LatheCluster, which checkAddresses covers in its place.
	hasOwnCluster bool
}

// addPlan reports a plan's own mistakes, and works out its calls to the sites.
func (c *checker) addPlan(o *object) {
	c.ran(planCheck)
	c.report.Plans = append(c.report.Plans, o.label())
	wanted := &infrav1.LatheClusterPlan{}
	if err := manifest.Decode(o.Object, wanted); err != nil {
		c.fail(planCheck, o.label(), planAdvice, "%v", err)
		return
	}
	if c.Existing {
		wanted.Spec.Made = cmp.Or(wanted.Spec.Made, &plan.Defaults)
	}
	rendered := plan.Render(wanted, nil)
	for _, finding := range rendered.Findings {
		c.fail(planCheck, o.label()+": "+finding.Field, planAdvice, "%s", finding.Message)
	}
	checks, err := rendered.Checks(wanted, nil)
	if err != nil {
		c.fail(planCheck, o.label(), planAdvice, "%v", err)
	}

	// A file that also has the plan's own objects, as kubectl get prints them, has one cluster and not two.
	made := o.key
	made.kind = "LatheCluster"
	own := c.byKey[made]
	hasOwnCluster := own != nil && own.GetLabels()[plan.Label] == o.key.name
	c.plans = append(c.plans, &planned{object: o, checks: checks, hasOwnCluster: hasOwnCluster})
	if !hasOwnCluster {
		c.addPlannedCluster(o, wanted.Spec)
	}
}

// addPlannedCluster adds a plan's cluster and machines, for the checks that span objects.
func (c *checker) addPlannedCluster(o *object, spec infrav1.LatheClusterPlanSpec) {
	added := &cluster{
		source:        source{object: o, path: "spec"},
		holder:        o,
		spec:          &infrav1.LatheClusterSpec{Site: spec.Site, Scope: spec.Scope, ControlPlaneEndpoint: spec.Endpoint},
		endpointField: o.label() + ": spec.endpoint",
		isInPlan:      true,
	}
	c.clusters = append(c.clusters, added)
	addGroup := func(holder node, machine infrav1.LatheMachineSpec, pool *infrav1.AddressPool, use usage) {
		use.holder = o
		use.cluster = added
		use.format = holder.at("kubeadm.format")
		g := &group{source: source{object: o, path: holder.at("machine").path}, usage: use, spec: machine}
		if pool != nil {
			g.spec.AddressesFromPools = plan.AddressesFromPool(*pool)
			written := holder.at("addressPool").field()
			pools := g.field() + ".addressesFromPools"
			g.patches = []patch{{field: pools, origin: written}, {field: pools + "[0].poolRef", origin: written}}
		}
		c.groups = append(c.groups, g)
	}
	plane := spec.ControlPlane
	addGroup(o.root().at("spec.controlPlane"), plane.Machine, plane.AddressPool, usage{most: cmp.Or(plane.Replicas, 3), controlPlane: true})
	for i, holder := range o.root().at("spec.workers").items() {
		workers := spec.Workers[i]
		most := max(ptr.Deref(workers.Replicas, 0), ptr.Deref(workers.Autoscale, infrav1.Bounds{}).Max)
		addGroup(holder, workers.Machine, workers.AddressPool, usage{most: most})
	}
}

// askAboutPlan makes the calls that the controller makes for a plan.
func (c *checker) askAboutPlan(ctx context.Context, p *planned) {
	for _, check := range p.checks {
		field := fmt.Sprintf("%s: %s", p.object.label(), check.SiteField())
		at := place{site: check.Site, scope: check.Scope, backend: check.Backend, holder: p.object, field: field}
		response := c.ask(ctx, at, check.Request)
		if !p.hasOwnCluster {
			dropAddressFindings(response)
		}
		for _, finding := range check.NamedFindings(response) {
			finding.Field = p.object.label() + ": " + finding.GetField()
			c.add(finding)
		}
		for _, name := range response.GetChecks() {
			c.ran(name)
		}
	}
}
