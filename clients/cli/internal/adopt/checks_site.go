package adopt

import (
	"context"
	"strings"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/addresses"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// checkAtSites asks the workers whether they could adopt each machine, and build new ones from each template.
func (r *run) checkAtSites(ctx context.Context, inv *inventory, j *journal, f *findings) {
	cluster := j.Cluster.Spec
	if err := r.validate(ctx, j, cluster.Site, cluster.Scope, nil, describe(j.Cluster), f); err != nil {
		f.refuse("the cluster's site: %v", err)
		if cluster.Site.Name == "" || r.Site == "" {
			f.warn("--site names a site in the workers' config, to use in place of the old provider's credentials")
		}
		// Every other call would fail in the same way.
		return
	}
	for _, template := range j.Templates {
		if err := r.checkTemplate(ctx, inv, j, template, f); err != nil {
			f.refuse("%s: %v", describe(template), err)
		}
	}
	for _, m := range j.Machines {
		if m.Object.Spec.ProviderID == "" {
			continue // checkMachines has reported it.
		}
		response, err := r.callAdopt(ctx, j, m, m.Object.Spec.Binding, true)
		if err != nil {
			f.refuse("Machine %s: %v", m.Machine, err)
		}
		m.ownResources = response.GetOwnResources()
	}
}

// checkTemplate validates a template as each group that makes machines from it would use it.
func (r *run) checkTemplate(ctx context.Context, inv *inventory, j *journal, template *infrav1.LatheMachineTemplate, f *findings) error {
	for _, group := range inv.groups() {
		ref, _ := j.toLathe(*referenceOf(group))
		if ref != latheReference(kindOf(template), template.Name) || inv.isRetired(group) {
			continue
		}
		spec, err := target.MachineSpec(template.Spec.Template.Spec)
		if err != nil {
			return err
		}
		if group == referrer(inv.controlPlane) {
			spec.Role = controlPlaneRole
		}
		site, scope := j.placeOf(template.Spec.Template.Spec)
		for _, domain := range inv.failureDomainsOf(group) {
			spec.FailureDomain = domain
			if err := r.validate(ctx, j, site, scope, spec, describe(template), f); err != nil {
				return err
			}
		}
	}
	return nil
}

// validate adds a site's findings about the cluster, or about a machine's spec if there is one.
func (r *run) validate(ctx context.Context, j *journal, site infrav1.Site, scope string, spec *lathev1.MachineSpec, subject string, f *findings) error {
	where, err := r.resolve(ctx, j, site, scope)
	if err != nil {
		return err
	}
	binding := j.Cluster.Spec.Binding
	request := &lathev1.ValidateRequest{Ref: where.Selector(), InlineSite: where.Inline, ExistingCluster: true}
	request.Ref.Name = binding.Name
	request.Ref.Owner = binding.Owner
	request.Cluster, err = j.clusterSpecAt(site, scope)
	if err != nil {
		return err
	}
	if spec != nil {
		request.Machines = []*lathev1.MachineGroup{{Spec: spec, Count: new(int32(0))}}
	}
	response, err := call(ctx, r, r.Workers.Sites.Validate, request)
	if err != nil {
		return err
	}
	for _, finding := range response.GetFindings() {
		field, isAboutMachine := strings.CutPrefix(finding.GetField(), "machines[0].")
		// What a template's call finds about the cluster has been reported. No address is new.
		if (spec != nil && strings.HasPrefix(field, "cluster") && !isAboutMachine) || finding.GetCheck() == addresses.Check {
			continue
		}
		add := f.warn
		if finding.GetSeverity() == lathev1.Severity_SEVERITY_ERROR {
			add = f.refuse
		}
		add("%s: %s: %s", subject, field, strings.TrimSuffix(finding.GetMessage()+". "+finding.GetAdvice(), ". "))
	}
	return nil
}
