package oci

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/cluster-api-lathe/lathe/internal/sitesettings"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// describe reports on a cluster without its spec. The cluster is ready if the resource that is created last is usable:
// the load balancer if Lathe creates one, or else the worker nodes' subnet, or else the newest security group.
func (f *foundCluster) describe(ctx context.Context, domains []*lathev1.FailureDomain) backend.Cluster {
	report := backend.Cluster{FailureDomains: domains, ResourceIDs: f.resourceIDs(""), SiteSettings: f.siteSettings()}
	last := f.find(subnets, workerRole)
	if newest := f.parts[len(f.parts)-1]; newest.kind == securityGroups && f.find(vcns, networkRole).id == "" {
		last = newest
	}
	if port := storedPort(f.parts[0]); port != 0 {
		last = f.find(networkBalancers, endpointRole)
		if last.id == "" {
			last = f.find(classicBalancers, endpointRole)
		}
		if last.address != "" {
			report.Endpoint = &lathev1.Endpoint{Host: last.address, Port: port}
		}
	}
	switch i := slices.IndexFunc(f.parts, part.deleting); {
	case i >= 0:
		report.Reason = backend.ReasonRemoving
		report.Message = "removing " + f.parts[i].String()
	case last.broken():
		report.Reason = backend.ReasonEndpointFailed
		report.Message = f.describeFailure(ctx, last, nextAfterFailure(last))
	case !last.usable():
		report.Reason = backend.ReasonBuildingNetwork
		report.Message = "not all has been made; call Ensure, or Delete"
	}
	return report
}

func (f *foundCluster) siteSettings() map[string]string {
	return map[string]string{sitesettings.Region: f.region}
}

// resourceIDs returns the OCIDs for the cluster's report. Users' scripts rely on the keys, which docs/oci.md lists.
// ownVCN is that of the user's own subnets, if there are any.
func (f *foundCluster) resourceIDs(ownVCN string) map[string]string {
	ids := map[string]string{"compartment": f.id, "vcn": cmp.Or(f.find(vcns, networkRole).id, ownVCN)}
	for role, prefix := range map[string]string{controlPlaneRole: "controlPlane", workerRole: "worker", serviceRole: "service"} {
		ids[prefix+"Subnet"] = f.find(subnets, role).id
		ids[prefix+"SecurityGroup"] = f.find(securityGroups, role).id
	}
	maps.DeleteFunc(ids, func(_, id string) bool { return id == "" })
	return ids
}
