package machine

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/cluster-api/util"

	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// createRequest returns the parts of a Create that come from the LatheMachine and its owners.
func createRequest(o *observed) (*lathev1.CreateMachineRequest, error) {
	spec, err := target.MachineSpec(o.object.Spec)
	if err != nil {
		return nil, fmt.Errorf("spec: %w", err)
	}
	if _, err := target.MachineName(o.object); err != nil {
		return nil, fmt.Errorf("spec: %w", err)
	}
	spec.FailureDomain = o.machine.Spec.FailureDomain
	if util.IsControlPlaneMachine(o.machine) {
		spec.Role = "ControlPlane"
	}

	cluster := &lathev1.ClusterInfo{Name: target.Name(o.cluster.Name), InfrastructureKind: o.cluster.Spec.InfrastructureRef.Kind}
	if o.latheCluster != nil && o.latheCluster.Spec.Binding != nil {
		cluster.Name = o.latheCluster.Spec.Binding.Name
	}
	if clusterSpecApplies(o) {
		cluster.Spec, err = target.ClusterSpec(o.latheCluster.Spec)
		if err != nil {
			return nil, fmt.Errorf("LatheCluster %s: %w", o.latheCluster.Name, err)
		}
		cluster.WorkerGroup = target.WorkerGroup(o.machine)
	}
	return &lathev1.CreateMachineRequest{Spec: spec, Cluster: cluster}, nil
}

// clusterSpecApplies is true if the LatheCluster's failure domains, networks and load balancer are where this machine
// goes, which is so at the same site and scope.
func clusterSpecApplies(o *observed) bool {
	if o.latheCluster == nil {
		return false
	}
	cluster := o.latheCluster.Spec
	site, _ := o.wantedSite()
	if o.site.Scope != cluster.Scope || !equality.Semantic.DeepEqual(*site, cluster.Site) {
		return false
	}
	// Lathe makes nothing for an externally managed LatheCluster, which has no binding. Only a block of its own applies.
	return cluster.Binding != nil || len(cluster.Blocks) > 0
}
