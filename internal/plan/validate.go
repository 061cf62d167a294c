package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/fieldname"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// machineGroup describes the machines of the control plane, or of one group of worker nodes, with their images filled in.
type machineGroup struct {
	path, failureDomain string
	machine             infrav1.LatheMachineSpec
	controlPlane        bool
	count               int32
}

// Check is one Validate call, for the machines of a plan that are in one site and scope.
type Check struct {
	Site           infrav1.Site
	Scope, Backend string

	// path is the path, in the plan, of the field that holds the site.
	path string
	// paths has the path of each group of machines in the request.
	paths []string
	// blocks has the backends' blocks that are in the request.
	blocks  []infrav1.Blocks
	request *lathev1.ValidateRequest
}

// Checks returns a check for each site and scope, starting with the plan's own. existing is the plan's LatheCluster, or
// nil if it has none yet.
func (o *Objects) Checks(plan *infrav1.LatheClusterPlan, existing *infrav1.LatheCluster) ([]*Check, error) {
	spec := plan.Spec
	cluster, err := target.ClusterSpec(infrav1.LatheClusterSpec{Blocks: spec.Blocks, ControlPlaneEndpoint: spec.Endpoint})
	if err != nil {
		return nil, fmt.Errorf("spec: %w", err)
	}
	own := &lathev1.ValidateRequest{Ref: &lathev1.Selector{}, Cluster: cluster, ExistingCluster: spec.Made != nil}
	if existing != nil && existing.Spec.Binding != nil {
		own.Ref.Name = existing.Spec.Binding.Name
		own.Ref.Owner = existing.Spec.Binding.Owner
		own.ExistingCluster = true
	}
	checks := []*Check{
		{Site: spec.Site, Scope: spec.Scope, Backend: spec.ControlPlane.Machine.Blocks.Backend(), path: "spec", request: own},
	}
	checks[0].blocks = []infrav1.Blocks{spec.Blocks}
	for _, g := range o.groups {
		site := cmp.Or(g.machine.Site, &spec.Site)
		scope := g.machine.Scope
		if g.machine.Site == nil {
			scope = cmp.Or(scope, spec.Scope)
		}
		i := slices.IndexFunc(checks, func(c *Check) bool { return c.Scope == scope && equality.Semantic.DeepEqual(c.Site, *site) })
		if i < 0 {
			i = len(checks)
			checks = append(checks, &Check{
				Site:    *site,
				Scope:   scope,
				Backend: g.machine.Blocks.Backend(),
				path:    g.path + ".machine",
				request: &lathev1.ValidateRequest{Ref: &lathev1.Selector{}},
			})
		}
		if err := checks[i].add(g, own.GetExistingCluster()); err != nil {
			return nil, err
		}
	}
	return checks, nil
}

func (c *Check) add(g machineGroup, exists bool) error {
	spec, err := target.MachineSpec(g.machine)
	if err != nil {
		return fmt.Errorf("%s.machine: %w", g.path, err)
	}
	spec.FailureDomain = g.failureDomain
	if g.controlPlane {
		spec.Role = "ControlPlane"
	}
	if exists {
		// The site's usage already includes an existing cluster's machines, so they must not count against its capacity again.
		g.count = 0
	}
	c.paths = append(c.paths, g.path)
	c.blocks = append(c.blocks, g.machine.Blocks)
	c.request.Machines = append(c.request.Machines, &lathev1.MachineGroup{Spec: spec, Count: &g.count})
	return nil
}

// Request returns the check's Validate request, addressed to the given site.
func (c *Check) Request(where target.Target) *lathev1.ValidateRequest {
	c.request.Ref.Site = where.Site
	c.request.Ref.Scope = where.Scope
	c.request.Ref.Tenant = where.Tenant
	c.request.InlineSite = where.Inline
	return c.request
}

// SiteField returns the path of the check's site in the plan.
func (c *Check) SiteField() string { return c.path + ".site" }

// Names says where the plan has the fields of the check's request.
func (c *Check) Names() fieldname.Names {
	names := target.Names(c.blocks...)
	maps.Copy(names.Paths, map[string]string{
		"site":                  c.SiteField(),
		"inline_site":           c.SiteField(),
		"ref.site":              c.SiteField() + ".name",
		"ref.scope":             c.path + ".scope",
		"cluster":               "spec",
		"cluster.spec":          "spec",
		"cluster.spec.endpoint": "spec.endpoint",
		"machines":              "spec",
	})
	for i, path := range c.paths {
		group := fmt.Sprintf("machines[%d]", i)
		names.Paths[group] = path
		names.Paths[group+".count"] = path + ".replicas"
		names.Paths[group+".spec"] = path + ".machine"
		names.Paths[group+".spec.failure_domain"] = path + ".failureDomain"
	}
	return names
}

// Findings returns the findings of a Validate response, with their fields named as in the plan.
func (c *Check) Findings(answer *lathev1.ValidateResponse) (findings []infrav1.Finding) {
	names := c.Names()
	for _, f := range answer.GetFindings() {
		f = names.Finding(f)
		findings = append(findings, infrav1.Finding{
			Warning: f.GetSeverity() == lathev1.Severity_SEVERITY_WARNING,
			Field:   f.GetField(),
			Message: f.GetMessage(),
			Advice:  f.GetAdvice(),
		})
	}
	return findings
}
