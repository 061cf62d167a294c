package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// group is the control plane's or a worker group's machines, with their images in place.
type group struct {
	path, failureDomain string
	machine             infrav1.LatheMachineSpec
	controlPlane        bool
	count               int32
}

// Check is what one site must validate.
type Check struct {
	Site           infrav1.Site
	Scope, Backend string

	// path is that of the field that holds the site, and paths has each group's.
	path    string
	paths   []string
	request *lathev1.ValidateRequest
}

// Checks has one for each site and scope, the plan's own first. existing is the plan's LatheCluster, if it has one.
func (o *Objects) Checks(plan *infrav1.LatheClusterPlan, existing *infrav1.LatheCluster) ([]*Check, error) {
	spec := plan.Spec
	cluster, err := target.ClusterSpec(infrav1.LatheClusterSpec{Blocks: spec.Blocks, ControlPlaneEndpoint: spec.Endpoint})
	if err != nil {
		return nil, fmt.Errorf("spec: %w", err)
	}
	own := &lathev1.ValidateRequest{Ref: &lathev1.Selector{}, Cluster: cluster, ExistingCluster: spec.Made != nil}
	if existing != nil && existing.Spec.Binding != nil {
		own.Ref.Name, own.Ref.Owner, own.ExistingCluster = existing.Spec.Binding.Name, existing.Spec.Binding.Owner, true
	}
	checks := []*Check{{Site: spec.Site, Scope: spec.Scope, Backend: spec.ControlPlane.Machine.Blocks.Backend(), path: "spec", request: own}}
	for _, g := range o.groups {
		site, scope := cmp.Or(g.machine.Site, &spec.Site), g.machine.Scope
		if g.machine.Site == nil {
			scope = cmp.Or(scope, spec.Scope)
		}
		i := slices.IndexFunc(checks, func(c *Check) bool { return c.Scope == scope && equality.Semantic.DeepEqual(c.Site, *site) })
		if i < 0 {
			i = len(checks)
			checks = append(checks, &Check{
				Site: *site, Scope: scope, Backend: g.machine.Blocks.Backend(), path: g.path + ".machine", request: &lathev1.ValidateRequest{Ref: &lathev1.Selector{}},
			})
		}
		if err := checks[i].add(g, own.GetExistingCluster()); err != nil {
			return nil, err
		}
	}
	return checks, nil
}

func (c *Check) add(g group, exists bool) error {
	spec, err := target.MachineSpec(g.machine)
	if err != nil {
		return fmt.Errorf("%s.machine: %w", g.path, err)
	}
	if spec.FailureDomain = g.failureDomain; g.controlPlane {
		spec.Role = "ControlPlane"
	}
	if exists {
		// Its machines would count twice against the site's room.
		g.count = 0
	}
	c.paths, c.request.Machines = append(c.paths, g.path), append(c.request.Machines, &lathev1.MachineGroup{Spec: spec, Count: &g.count})
	return nil
}

// Request is the call for the check's site.
func (c *Check) Request(where target.Target) *lathev1.ValidateRequest {
	c.request.Ref.Site, c.request.Ref.Scope, c.request.Ref.Tenant, c.request.InlineSite = where.Site, where.Scope, where.Tenant, where.Inline
	return c.request
}

// SiteField is the path of the check's site in the plan.
func (c *Check) SiteField() string { return c.path + ".site" }

// Field turns a finding's path into the plan's.
func (c *Check) Field(field string) string {
	field = target.FieldPath(field)
	for i, path := range c.paths {
		if rest, found := strings.CutPrefix(field, fmt.Sprintf("machines[%d].spec", i)); found && rest == ".failureDomain" {
			return path + rest
		} else if found {
			return path + ".machine" + rest
		}
	}
	if strings.HasPrefix(field, "site") {
		return c.path + "." + field
	}
	if rest, found := strings.CutPrefix(field, "cluster"); found {
		return "spec" + rest
	}
	return "spec"
}

// Findings has an answer's, with the plan's paths.
func (c *Check) Findings(answer *lathev1.ValidateResponse) (findings []infrav1.Finding) {
	for _, f := range answer.GetFindings() {
		findings = append(findings, infrav1.Finding{
			Warning: f.GetSeverity() == lathev1.Severity_SEVERITY_WARNING, Field: c.Field(f.GetField()), Message: f.GetMessage(), Advice: f.GetAdvice(),
		})
	}
	return findings
}
