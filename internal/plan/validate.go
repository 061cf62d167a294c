package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/api/equality"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/fieldname"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// machineGroup describes the machines of the control plane, or of one group of worker nodes, with their images filled in.
type machineGroup struct {
	path         string
	machine      infrav1.LatheMachineSpec
	controlPlane bool
	placements   []placement
	// addressPool is nil unless the machine's addressesFromPools came from it.
	addressPool *infrav1.AddressPool
}

// Check is one Validate call, for the machines of a plan that are in one site and scope.
type Check struct {
	Site           infrav1.Site
	Scope, Backend string

	// path is the path, in the plan, of the field that holds the site.
	path string
	// paths maps the paths of the request's groups of machines, and of some of their fields, to those in the plan.
	paths map[string]string
	// standIns has the paths, in the request, of the addresses that stand in for those from a pool.
	standIns []string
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
	if g.controlPlane {
		spec.Role = "ControlPlane"
	}
	if g.addressPool != nil {
		spec.StaticAddresses = append(spec.StaticAddresses, &lathev1.StaticAddress{Interface: g.addressPool.Interface, Address: standInAddress})
	}
	c.blocks = append(c.blocks, g.machine.Blocks)
	for _, p := range g.placements {
		c.addPaths(g, p)
		placed := proto.CloneOf(spec)
		placed.FailureDomain = p.failureDomain
		if exists {
			// The site's usage already includes an existing cluster's machines, so they must not count against its capacity again.
			p.count = 0
		}
		c.request.Machines = append(c.request.Machines, &lathev1.MachineGroup{Spec: placed, Count: &p.count})
	}
	return nil
}

// addPaths records where the plan has the fields of the request's next group of machines.
func (c *Check) addPaths(g machineGroup, p placement) {
	if c.paths == nil {
		c.paths = map[string]string{}
	}
	group := fmt.Sprintf("machines[%d]", len(c.request.GetMachines()))
	c.paths[group] = g.path
	c.paths[group+".count"] = g.path + ".replicas"
	c.paths[group+".spec"] = g.path + ".machine"
	c.paths[group+".spec.failure_domain"] = g.path + "." + cmp.Or(p.field, "failureDomain")
	if g.addressPool == nil {
		return
	}
	addresses := group + ".spec.static_addresses"
	standIn := fmt.Sprintf("%s[%d]", addresses, len(g.machine.StaticAddresses))
	c.paths[standIn] = g.path + ".addressPool"
	if len(g.machine.StaticAddresses) == 0 {
		c.paths[addresses] = g.path + ".addressPool"
	}
	c.standIns = append(c.standIns, standIn+".address", standIn+".gateway")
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

// names says where the plan has the fields of the check's request.
func (c *Check) names() fieldname.Names {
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
	maps.Copy(names.Paths, c.paths)
	return names
}

// NamedFindings returns the findings of a Validate response, with their fields named as in the plan. It has each once,
// though a site repeats a spread group's mistake for each failure domain, and none about a stand-in address.
func (c *Check) NamedFindings(answer *lathev1.ValidateResponse) (findings []*lathev1.Finding) {
	names := c.names()
	for _, finding := range answer.GetFindings() {
		named := names.Finding(finding)
		isRepeated := slices.ContainsFunc(findings, func(earlier *lathev1.Finding) bool { return proto.Equal(earlier, named) })
		if !isRepeated && !slices.Contains(c.standIns, finding.GetField()) {
			findings = append(findings, named)
		}
	}
	return findings
}

// Findings is like NamedFindings, for a plan's status.
func (c *Check) Findings(answer *lathev1.ValidateResponse) (findings []infrav1.Finding) {
	for _, f := range c.NamedFindings(answer) {
		findings = append(findings, infrav1.Finding{
			Warning: f.GetSeverity() == lathev1.Severity_SEVERITY_WARNING,
			Field:   f.GetField(),
			Message: f.GetMessage(),
			Advice:  f.GetAdvice(),
		})
	}
	return findings
}
