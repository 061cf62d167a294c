package adopt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/addresses"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// checkAtSites asks the workers whether they could adopt each machine, and build new ones from each template.
func (r *run) checkAtSites(ctx context.Context, inv *inventory, j *journal, f *findings) {
	if err := r.validate(ctx, j, nil, nil, f); err != nil {
		f.refuse("the cluster's site: %v", err)
		if r.Site == "" {
			f.warn("--site names a site in the workers' config, to use in place of the old provider's credentials")
		}
		// Every other call would fail in the same way.
		return
	}
	if err := r.checkClusterAtSite(ctx, j, f); err != nil {
		f.refuse("%s: %v", describe(j.Cluster), err)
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

// checkClusterAtSite makes sure that Lathe would find the cluster ready without making anything, and would report each of
// its failure domains.
func (r *run) checkClusterAtSite(ctx context.Context, j *journal, f *findings) error {
	binding := &j.Cluster.Spec.Binding.Binding
	where, err := r.resolve(ctx, j, binding.Site, binding.Scope)
	if err != nil {
		return err
	}
	spec, err := target.ClusterSpec(j.Cluster.Spec)
	if err != nil {
		return err
	}
	response, err := call(ctx, r, r.Workers.Clusters.Get, &lathev1.GetClusterRequest{Ref: where.Ref(binding), InlineSite: where.Inline, Spec: spec})
	found := response.GetCluster()
	switch {
	case hasReason(err, lathev1.ErrorReason_ERROR_REASON_CLUSTER_NOT_FOUND):
		return errors.New("a worker would have to make a network or an endpoint for it, since the old cluster does not name all of its own")
	case err != nil:
		return err
	case found.GetRef().GetOwner() != binding.Owner:
		return fmt.Errorf("its site has another cluster called %s", binding.Name)
	case found.GetState() != lathev1.ClusterState_CLUSTER_STATE_READY:
		return fmt.Errorf("it would not be ready: %s", found.GetMessage())
	}
	for _, domain := range j.FailureDomains {
		isKept := slices.ContainsFunc(found.GetFailureDomains(), func(d *lathev1.FailureDomain) bool { return d.GetName() == domain.Name })
		if !isKept {
			f.refuse("%s: it would lack the failure domain %s", describe(j.Cluster), domain.Name)
		}
	}
	return nil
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
		for _, domain := range inv.failureDomainsOf(group) {
			spec.FailureDomain = domain
			if err := r.validate(ctx, j, template, spec, f); err != nil {
				return err
			}
		}
	}
	return nil
}

// validate adds a site's findings about the cluster, or else about a template and the spec that it gives a machine.
func (r *run) validate(ctx context.Context, j *journal, template *infrav1.LatheMachineTemplate, spec *lathev1.MachineSpec, f *findings) error {
	var subject client.Object = j.Cluster
	var own infrav1.LatheMachineSpec
	if template != nil {
		subject = template
		own = template.Spec.Template.Spec
	}
	site, scope := j.placeOf(own)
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
	names := target.Names(own.Blocks, j.Cluster.Spec.Blocks)
	names.Paths = map[string]string{"machines[0].spec": "spec.template.spec", "cluster": "spec", "cluster.endpoint": "spec.controlPlaneEndpoint"}
	for _, finding := range response.GetFindings() {
		// What a template's call finds about the cluster or the site has been reported. No address is new.
		isRepeat := spec != nil && (strings.HasPrefix(finding.GetField(), "cluster") || strings.HasPrefix(finding.GetField(), "site"))
		if isRepeat || finding.GetCheck() == addresses.Check {
			continue
		}
		add := f.warn
		if finding.GetSeverity() == lathev1.Severity_SEVERITY_ERROR {
			add = f.refuse
		}
		named := names.Finding(finding)
		add("%s: %s: %s", describe(subject), named.GetField(), strings.TrimSuffix(named.GetMessage()+". "+named.GetAdvice(), ". "))
	}
	return nil
}
