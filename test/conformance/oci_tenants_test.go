package conformance

import (
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func (p *oracleCloud) References(machine, cluster string) (references []reference) {
	idOf := func(kind, name string) string {
		found := p.sim.Live(kind, name)
		require.Len(p.t, found, 1)
		return found[0].Text("id")
	}
	inMachine := func(field string, edit func(*lathev1.OCIMachine)) {
		spec := p.Fixture().Spec
		edit(spec.GetOci())
		references = append(references, reference{Machine: spec, Field: "spec.oci." + field})
	}
	inCluster := func(field string, edit func(*lathev1.OCICluster)) {
		spec := p.Fixture().OwnNetwork
		spec.Endpoint = &lathev1.Endpoint{Host: "192.0.2.1"}
		edit(spec.GetOci())
		references = append(references, reference{Cluster: spec, Field: "spec.oci." + field})
	}

	for _, id := range []string{idOf("bootVolumes", machine), idOf("volumes", machine+"-lathe-volume-0")} {
		inMachine("volumes[0].volume_id", func(m *lathev1.OCIMachine) { m.Volumes = []*lathev1.OCIVolume{{VolumeId: id}} })
	}
	workers := cluster + "-workers"
	for _, subnet := range []string{workers, idOf("subnets", workers)} {
		inMachine("vnic.subnet", func(m *lathev1.OCIMachine) { m.Vnic.Subnet = subnet })
		inMachine("secondary_vnics[0].subnet", func(m *lathev1.OCIMachine) { m.SecondaryVnics = []*lathev1.OCIVnic{{Subnet: subnet}} })
		inCluster("subnets.control_plane.subnet", func(c *lathev1.OCICluster) { c.Subnets.ControlPlane.Subnet = subnet })
	}
	group := idOf("networkSecurityGroups", workers)
	inMachine("vnic.network_security_groups[0]", func(m *lathev1.OCIMachine) { m.Vnic.NetworkSecurityGroups = []string{group} })
	balancer := idOf(oci.Network, cluster+"-endpoint")
	inMachine("load_balancer.id", func(m *lathev1.OCIMachine) { m.LoadBalancer = &lathev1.OCILoadBalancerMember{Id: balancer} })
	inCluster("load_balancer.id", func(c *lathev1.OCICluster) { c.LoadBalancer = &lathev1.OCIClusterLoadBalancer{Id: balancer} })
	return references
}
