package oci

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// foundCluster holds the resources that are tagged with a cluster's name and have not been deleted, oldest first.
type foundCluster struct {
	*compartment
	name  string
	parts []part
	// copies has the OCIDs of resources that have the role and marks of an older one. They are not in parts.
	copies []string
	// unmarked has the resources that were read and are not tagged with the cluster's name.
	unmarked []part
	// groupsErr is why the security groups of a cluster without a VCN could not be listed.
	groupsErr error
}

func (s *site) Machines(ctx context.Context, scope string, owner backend.Owner) (names []string, err error) {
	listed, err := s.compartment(scope).listInstances(ctx)
	for name, instances := range listed {
		originals, _ := sortOut(instances, name)
		if slices.ContainsFunc(originals, func(i *instance) bool { return !i.terminated() && owner.Owns(i.marks) }) {
			names = append(names, name)
		}
	}
	return names, err
}

func (s *site) FindCluster(ctx context.Context, key backend.Key) (backend.FoundCluster, error) {
	return s.readCluster(ctx, key)
}

// readCluster reads the top-level resources, and then what is in the VCN if the cluster has one. A cluster without one
// may have security groups in the user's.
func (s *site) readCluster(ctx context.Context, key backend.Key) (*foundCluster, error) {
	f := &foundCluster{compartment: s.compartment(key.Scope), name: key.Name}
	err := f.read(ctx, vcns, networkBalancers, classicBalancers)
	if err != nil {
		return f, err
	}
	if f.find(vcns, networkRole).id == "" {
		err = f.read(ctx, securityGroups)
		// Ensure needs the right to list them only for a spec that has such groups.
		if isUnseen(err) {
			f.groupsErr = fault.New(fault.BackendForbidden, "cluster %q may have security groups, so let the site list those of its compartment: %v", f.name, err)
			return f, nil
		}
		return f, err
	}
	return f, f.read(ctx, internetGateways, natGateways, serviceGateways, routeTables, securityLists, securityGroups, subnets)
}

// mismatch says why the existing cluster conflicts with the wanted layout, or returns "" if it does not.
func (f *foundCluster) mismatch(wanted layout) string {
	if len(f.parts) == 0 || f.parts[0].marks().SpecHash == wanted.hash() {
		return cmp.Or(f.serviceMismatch(wanted), f.groupsMismatch(wanted))
	}
	return fmt.Sprintf("cluster %q exists with another endpoint, range, load balancer, list of subnets or groups, or free-form tags", f.name)
}

func (f *foundCluster) read(ctx context.Context, kinds ...*partKind) error {
	for _, kind := range kinds {
		all, err := kind.list(ctx, f.client, &f.id)
		if err != nil {
			return err
		}
		slices.SortFunc(all, olderFirst)
		for _, p := range all {
			p.kind = kind
			if err := f.add(p); err != nil {
				return err
			}
		}
	}
	slices.SortFunc(f.parts, olderFirst)
	return nil
}

func olderFirst(a, b part) int {
	return cmp.Or(a.created.Compare(b.created), strings.Compare(a.id, b.id))
}

// add takes in a listed resource, after the older ones of its kind.
func (f *foundCluster) add(p part) error {
	marks, _, isReadable := decodeMarks(f.name, p.tags[marksTag])
	// Equal requests share a retry token, so a second resource is someone's copy, or else comes from a request that differed
	// while lists lagged. The token's number is not compared, because release 2454263 always recorded 0.
	isCopy := slices.ContainsFunc(f.parts, func(older part) bool {
		return older.kind == p.kind && older.role() == p.role() && older.marks() == marks && !older.deleting()
	})
	switch {
	case p.gone():
	case p.tags[clusterTag] != f.name:
		f.unmarked = append(f.unmarked, p)
	case !isReadable:
		return fault.New(fault.BackendError, "Lathe's tags on %s are damaged", p.id)
	case isCopy:
		f.copies = append(f.copies, p.id)
	default:
		f.parts = append(f.parts, p)
	}
	return nil
}

func (f *foundCluster) Origin() backend.Origin {
	if len(f.parts) == 0 {
		return backend.Origin{}
	}
	return backend.Origin{UID: f.parts[0].id, Created: f.parts[0].created}
}

func (f *foundCluster) WithoutMarks(uid string) string {
	for _, p := range f.unmarked {
		if p.id == uid {
			return p.kind.noun + " " + p.id
		}
	}
	return ""
}

func (f *foundCluster) Unlisted() error { return f.groupsErr }

func (f *foundCluster) Copies() []string { return f.copies }

func (p part) marks() backend.Marks {
	marks, _, _ := decodeMarks(p.tags[clusterTag], p.tags[marksTag])
	return marks
}

// find returns the zero part if there is none.
func (f *foundCluster) find(kind *partKind, role string) part {
	for _, p := range f.parts {
		if p.kind == kind && p.role() == role {
			return p
		}
	}
	return part{}
}

func (f *foundCluster) keepOnly(owner backend.Owner) {
	f.parts = slices.DeleteFunc(f.parts, func(p part) bool { return !owner.Owns(p.marks()) })
}

func (f *foundCluster) Owner() (backend.Owner, bool) {
	if len(f.parts) == 0 {
		return backend.Owner{}, false
	}
	oldest := f.parts[0].marks()
	return backend.Owner{ID: oldest.Owner, Tenant: oldest.Tenant}, true
}

func (f *foundCluster) Ensure(ctx context.Context, req backend.ClusterRequest) (backend.Cluster, error) {
	f.keepOnly(req.Owner)
	domains, err := f.failureDomains(ctx)
	if err != nil {
		return backend.Cluster{}, err
	}
	if req.Spec.GetOci().GetNumberedFailureDomains() {
		for _, domain := range domains {
			domain.Name = domain.GetName()[strings.LastIndex(domain.GetName(), "-")+1:]
		}
	}
	if req.Spec == nil {
		return f.describe(ctx, domains), nil
	}
	wanted, err := f.layOut(ctx, req.Owner.Tenant, req.Spec)
	if err != nil {
		return backend.Cluster{}, err
	}
	if why := f.mismatch(wanted); why != "" {
		return backend.Cluster{}, fault.New(fault.SpecMismatch, "%s; put them back, or delete the cluster", why)
	}
	if len(wanted.groups) > 0 && f.groupsErr != nil {
		return backend.Cluster{}, f.groupsErr
	}
	wanted, bad := f.adapt(wanted)
	if len(bad) > 0 {
		return backend.Cluster{}, bad.Err(fault.InvalidSpec)
	}
	b := &clusterBuilder{foundCluster: f, ctx: ctx, req: req, layout: wanted, report: backend.Cluster{FailureDomains: domains}}
	b.makeAll()
	b.report.ResourceIDs = f.resourceIDs(wanted.ownVCN)
	b.report.SiteSettings = f.siteSettings()
	return b.report, b.err
}

func (c *compartment) failureDomains(ctx context.Context) ([]*lathev1.FailureDomain, error) {
	available, err := c.availabilityDomains(ctx)
	return failureDomainsIn(available), err
}

// domainAttribute is the attribute of a failure domain that has its availability domain's full name.
const domainAttribute = "availabilityDomain"

// failureDomainsIn returns the failure domains of a region with these availability domains.
func failureDomainsIn(available []string) (domains []*lathev1.FailureDomain) {
	add := func(name, domain string) {
		domains = append(domains, &lathev1.FailureDomain{Name: name, ControlPlane: true, Attributes: map[string]string{domainAttribute: domain}})
	}
	for _, domain := range available {
		if len(available) == 1 {
			for _, name := range allFaultDomains {
				add(name, domain)
			}
		} else {
			add(domain[strings.LastIndex(strings.ToUpper(domain), "-AD-")+1:], domain)
		}
	}
	return domains
}
