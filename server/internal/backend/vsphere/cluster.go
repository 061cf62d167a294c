package vsphere

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// foundCluster is a workload cluster. vCenter holds nothing for it except the DRS rules, groups and cluster modules
// that were created for its machines.
type foundCluster struct {
	datacenter *datacenter
	inventory  *inventory
	name       string
}

// Owner always reports no owner. Rule names include a digest of the owner, so two owners never share a rule.
func (foundCluster) Owner() (backend.Owner, bool) { return backend.Owner{}, false }

// Origin is always zero. An old handle cannot harm a later cluster's rules, since they are removed only once their
// owner has no machines, and each machine makes the rules that it needs.
func (foundCluster) Origin() backend.Origin { return backend.Origin{} }

func (foundCluster) WithoutMarks(string) string { return "" }

func (foundCluster) Copies() []string { return nil }

func (f foundCluster) Ensure(_ context.Context, req backend.ClusterRequest) (backend.Cluster, error) {
	domains, bad := f.inventory.checkCluster(req.Owner.Tenant, req.Bounds, req.Spec)
	report := backend.Cluster{Endpoint: backend.OwnEndpoint(req.Spec), SiteSettings: f.siteSettings(domains)}
	for _, d := range domains {
		attributes := map[string]string{"computeCluster": d.compute.path}
		if d.GetHostGroup() != "" {
			attributes["hostGroup"] = d.GetHostGroup()
		}
		report.FailureDomains = append(report.FailureDomains,
			&lathev1.FailureDomain{Name: d.GetName(), ControlPlane: takesControlPlane(d.VSphereFailureDomain), Attributes: attributes})
	}
	return report, bad.Err(fault.InvalidSpec)
}

// checkCluster returns the failure domains that fit the inventory.
func (inv *inventory) checkCluster(tenant string, bounds backend.Bounds, spec *lathev1.ClusterSpec) (domains []domain, bad fault.Fields) {
	if backend.OwnEndpoint(spec) == nil {
		bad.Add(backend.ClusterPath+"endpoint.host", "is required: on vSphere the endpoint is a virtual IP of your own")
	}
	declared := spec.GetVsphere().GetFailureDomains()
	for i := range declared {
		d, problems := inv.resolveDomain(tenant, bounds, domainsPath, declared, i)
		bad = append(bad, problems...)
		if len(problems) == 0 {
			domains = append(domains, d)
		}
	}
	return domains, bad
}

// Delete removes the cluster's modules, DRS rules and groups. Rules refer to groups, so the groups are removed by a
// later call, once no rules are left.
func (f foundCluster) Delete(ctx context.Context, owner backend.Owner) (left string, err error) {
	prefix := rulePrefix(f.name, owner)
	for _, compute := range f.inventory.matchEverywhere("", clusterKind) {
		if isFault[*types.NoPermission](compute.err) {
			// vCenter may list a compute cluster to a user who has rights only on a pool in it. Such a user cannot have made
			// a rule there, since every role that can edit a cluster can read it.
			f.datacenter.site.Log.Info("skipping a compute cluster whose DRS rules the user cannot read", "cluster", f.name, "computeCluster", compute.path)
			continue
		}
		if compute.err != nil {
			return "", fmt.Errorf("reading the rules of %s: %w", compute.path, compute.err)
		}
		var changes types.ClusterConfigSpecEx
		for _, rule := range configOf(compute).Rule {
			if strings.HasPrefix(rule.GetClusterRuleInfo().Name, prefix) {
				changes.RulesSpec = append(changes.RulesSpec, ruleRemoval(rule))
			}
		}
		for _, group := range configOf(compute).Group {
			if name := group.GetClusterGroupInfo().Name; strings.HasPrefix(name, prefix) && len(changes.RulesSpec) == 0 {
				changes.GroupSpec = append(changes.GroupSpec, groupRemoval(name))
			}
		}
		for _, record := range moduleRecords(compute, clusterRecordPrefix(prefix)) {
			if err := f.datacenter.site.deleteModule(ctx, record.module); err != nil {
				return "", err
			}
			changes.GroupSpec = append(changes.GroupSpec, groupRemoval(record.name))
		}
		if len(changes.RulesSpec)+len(changes.GroupSpec) == 0 {
			continue
		}
		left = "removing the DRS rules and groups in " + compute.path
		err := f.datacenter.reconfigureCluster(ctx, compute.ref, changes)
		if isFault[*types.InvalidArgument](err) {
			// Another lathe-server may have removed them first.
			left = failure(left, err)
		} else if err != nil {
			return "", fmt.Errorf("%s: %w", left, err)
		}
	}
	return left, nil
}

// machinesOf returns the names of the owner's machines. It reads clone tasks before VMs, so that a clone that ends
// between the two reads is not missed.
func (d *datacenter) machinesOf(ctx context.Context, owner backend.Owner) (names []string, err error) {
	scanned, err := d.scans.Fresh(ctx, func() (scan, error) { return d.scanTasks(ctx) })
	if err != nil {
		return nil, err
	}
	if scanned.unreadable != nil {
		return nil, scanned.unreadable
	}
	unnoted := slices.DeleteFunc(d.tasks.matching(runningClone), func(clone task) bool { return clone.note != nil })
	if err := d.readNotes(ctx, unnoted); err != nil {
		return nil, err
	}
	for _, clone := range d.tasks.matching(runningClone) {
		if clone.note != nil && owner.Owns(clone.note.Marks) {
			names = append(names, clone.note.Marks.Name)
		}
	}
	vms, err := d.listMachineVMs(ctx)
	for _, vm := range vms {
		if owner.Owns(vm.marks.Marks) {
			names = append(names, vm.marks.Name)
		}
	}
	return names, err
}
