package manifestcheck

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/fieldname"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// maxGroups is the most groups of machines that one Validate call takes.
const maxGroups = 64

// batch is the machines of one cluster that are in one site and scope.
type batch struct {
	place
	// cluster is set if the place is the cluster's own, where its spec applies to the machines.
	cluster *cluster
	// lacksCluster is true if the file does not say what the machines' cluster has.
	lacksCluster bool
	groups       []*group
}

// batchKey identifies a batch.
type batchKey struct {
	cluster                *cluster
	site, scope, namespace string
}

// askSites has each site validate the clusters and machines that are at it.
func (c *checker) askSites(ctx context.Context) {
	for _, p := range c.plans {
		c.askAboutPlan(ctx, p)
	}
	var batches []*batch
	byKey := map[batchKey]*batch{}
	batchFor := func(at place, in *cluster) *batch {
		id := batchKey{cluster: in, site: manifest.Digest(at.site), scope: at.scope, namespace: at.holder.key.namespace}
		if byKey[id] == nil {
			byKey[id] = &batch{place: at, lacksCluster: in == nil || (in.spec == nil && !in.isForeign)}
			batches = append(batches, byKey[id])
		}
		return byKey[id]
	}
	for _, in := range c.clusters {
		if in.spec != nil && !in.isInPlan && in.knowsPlace() {
			batchFor(in.place(), in).cluster = in
		}
	}
	for _, g := range c.groups {
		if g.isInPlan() {
			continue
		}
		if at, found := c.placeOf(ctx, g); found {
			b := batchFor(at, g.cluster)
			b.backend = cmp.Or(b.backend, at.backend)
			b.groups = append(b.groups, g)
		}
	}
	for _, b := range batches {
		if len(b.groups) == 0 {
			c.askAbout(ctx, b, nil)
		}
		for groups := range slices.Chunk(b.groups, maxGroups) {
			c.askAbout(ctx, b, groups)
		}
	}
}

func (s source) knowsPlace() bool { return s.knows("site") && s.knows("scope") }

func (in *cluster) place() place {
	return place{site: in.spec.Site, scope: in.spec.Scope, backend: in.spec.Blocks.Backend(), holder: in.holder, field: in.fieldAt("site")}
}

// placeOf returns where a group's machines are made. If that cannot be told, a finding says why.
func (c *checker) placeOf(ctx context.Context, g *group) (at place, found bool) {
	at = place{scope: g.spec.Scope, backend: g.spec.Blocks.Backend(), holder: g.holder, field: g.fieldAt("site")}
	in := g.cluster
	switch {
	case !g.knowsPlace():
		return at, false
	case g.spec.Site != nil:
		at.site = *g.spec.Site
		return at, true
	case in != nil && in.spec != nil:
		at.site = in.spec.Site
		at.scope = cmp.Or(at.scope, in.spec.Scope)
		at.field = in.fieldAt("site")
		return at, in.knowsPlace()
	case in != nil && in.isForeign:
		c.fail(schemaCheck, at.field, "Name the site.", "is required, since the machines' cluster has no LatheCluster")
		return at, false
	case in != nil && in.object != nil:
		c.warn(referencesCheck, g.field(), "Correct that object, and validate again.",
			"was not checked at its site, since %s has a mistake", in.object.label())
		return at, false
	}

	c.report.UsedDefaultSite = true
	site, err := c.DefaultSite(ctx, at.backend)
	switch {
	case err != nil:
		c.report.Unasked = append(c.report.Unasked, SiteError{Field: at.field, Err: err})
	case site == "":
		c.warn(referencesCheck, g.field(), "Give --site, or add the LatheCluster to the file.", "was not checked at a site, since the file names none for it")
	default:
		c.warn(referencesCheck, g.field(), "Add the LatheCluster to the file to have them checked together.",
			"was checked at site %s without its LatheCluster, which is not in the file", site)
	}
	at.site.Name = site
	at.scope = cmp.Or(at.scope, c.Scope)
	return at, site != ""
}

// askAbout validates a batch's cluster with some of its groups.
func (c *checker) askAbout(ctx context.Context, b *batch, groups []*group) {
	request := &lathev1.ValidateRequest{ExistingCluster: true}
	var binding infrav1.Binding
	switch in := b.cluster; {
	case b.lacksCluster:
		// A cluster with every default stands in, so that a machine may rely on the network that Lathe makes for one.
		request.Cluster = &lathev1.ClusterSpec{}
	case in != nil && (!in.isExternal || len(in.spec.Blocks) > 0):
		var err error
		request.Cluster, err = target.ClusterSpec(*in.spec)
		if err != nil {
			c.failBlocks(in.source, in.spec.Blocks, err)
			return
		}
		// A hosted control plane may answer at its endpoint already, so that address need not be free.
		request.ExistingCluster = c.Existing || in.isExternal || in.spec.Binding != nil || in.spec.WaitForEndpoint
		if in.spec.Binding != nil {
			binding = in.spec.Binding.Binding
		}
	}
	var sent []*group
	for _, g := range groups {
		if machines := c.machinesOf(g, b); machines != nil {
			request.Machines = append(request.Machines, machines)
			sent = append(sent, g)
		}
	}
	response := c.ask(ctx, b.place, func(where target.Target) *lathev1.ValidateRequest {
		request.Ref = &lathev1.Selector{Site: where.Site, Scope: where.Scope, Tenant: where.Tenant, Name: binding.Name, Owner: binding.Owner}
		request.InlineSite = where.Inline
		return request
	})
	dropAddressFindings(response)
	c.addResponse(b, sent, response)
}

func (c *checker) failBlocks(from source, blocks infrav1.Blocks, err error) {
	if len(blocks) > 1 {
		names := strings.Join(slices.Sorted(maps.Keys(blocks)), " and ")
		c.fail(schemaCheck, from.field(), "Keep the block of the site's backend.", "has %s, and may have only one of them", names)
		return
	}
	c.fail(schemaCheck, from.field(), schemaAdvice, "%v", err)
}

// machinesOf returns a group's part of a request, or nil if it has a mistake that keeps it from being sent.
func (c *checker) machinesOf(g *group, b *batch) *lathev1.MachineGroup {
	spec, err := target.MachineSpec(g.spec)
	if err != nil {
		c.failBlocks(g.source, g.spec.Blocks, err)
		return nil
	}
	if !b.lacksCluster {
		spec.FailureDomain = g.failureDomain.text()
	}
	if g.controlPlane {
		spec.Role = "ControlPlane"
	}
	count := g.count
	// Machines that exist are in the site's usage already, and must not count against its capacity again.
	if c.Existing || g.spec.Binding != nil || (b.cluster != nil && b.cluster.spec.Binding != nil) {
		count = 0
	}
	return &lathev1.MachineGroup{Spec: spec, Count: &count}
}

// addResponse reports a site's findings by the fields in the file. It leaves out those about a value that the file does
// not give, and does not list their checks as passed.
func (c *checker) addResponse(b *batch, groups []*group, response *lathev1.ValidateResponse) {
	names := b.names(groups)
	sources := map[string]source{}
	for i, g := range groups {
		sources[fmt.Sprintf("machines[%d]", i)] = g.source
	}
	if b.cluster != nil {
		sources["cluster"] = b.cluster.source
	}
	var findings []*lathev1.Finding
	isUndecided := map[string]bool{}
	for _, finding := range response.GetFindings() {
		part, _, _ := strings.Cut(finding.GetField(), ".")
		named := names.Finding(finding)
		if b.cluster.isAboutVirtualIP(named) {
			continue
		}
		var isKnown bool
		named.Field, isKnown = sources[part].origin(named.GetField())
		if !isKnown || (part == "cluster" && b.lacksCluster) {
			isUndecided[finding.GetCheck()] = true
			continue
		}
		findings = append(findings, named)
	}
	for _, check := range response.GetChecks() {
		if !isUndecided[check] {
			c.ran(check)
		}
	}
	for _, finding := range findings {
		c.add(finding)
	}
	capacities := response.GetCapacities()
	for i, g := range groups[:min(len(groups), len(capacities))] {
		c.report.Sizes = append(c.report.Sizes, Size{Name: g.object.label(), Capacity: capacities[i]})
	}
}

// names says where the file has the fields of a request for a batch.
func (b *batch) names(groups []*group) fieldname.Names {
	paths := map[string]string{"site": b.field, "machines": b.field}
	var blocks []infrav1.Blocks
	if in := b.cluster; in != nil {
		blocks = append(blocks, in.spec.Blocks)
		paths["ref.name"] = in.field() + ".binding.name"
		for _, path := range []string{"cluster", "cluster.spec"} {
			paths[path] = in.field()
			paths[path+".endpoint"] = in.endpointField
		}
	}
	for i, g := range groups {
		blocks = append(blocks, g.spec.Blocks)
		path := fmt.Sprintf("machines[%d]", i)
		paths[path] = g.field()
		paths[path+".spec"] = g.field()
		if g.failureDomain.isSet() {
			paths[path+".spec.failure_domain"] = g.failureDomain.field()
		}
	}
	return fieldname.Names{Paths: paths, Written: target.Names(blocks...).Written}
}
