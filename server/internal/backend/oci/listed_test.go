package oci

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// listedCluster has a subnet and a group with the name of the simulator's own, "nodes".
const listedCluster = `oci:
  loadBalancer: {name: api}
  network:
    name: mine
    ipv6: true
    subnets:
      - {name: front, role: Endpoint, cidr: 10.0.0.8/29, public: true, defaultSecurityList: true}
      - {name: open, role: Worker, cidr: 10.0.64.0/20, public: true, ipv6Block: 0a}
      - {name: nodes, role: Worker, cidr: 10.0.80.0/20}
      - {name: lbs, role: Service, cidr: 10.0.1.0/24}
      - name: masters
        role: ControlPlane
        cidr: 10.0.0.0/29
        securityList: {name: walls, ingress: [{peer: 10.0.0.0/16, port: 22}], egress: [{peer: 0.0.0.0/0, protocol: UDP, stateless: true}]}
  securityGroups:
    - {name: api, role: Endpoint, ingress: [{peer: 192.0.2.0/24, port: 6443}], egress: [{peer: masters, port: 6443}]}
    - {name: masters, role: ControlPlane, ingress: [{peer: api, port: 6443}, {peer: "::/0", protocol: "58", icmpType: 2}]}
    - {name: all, role: Worker, ingress: [{peer: masters, protocol: "4"}]}
    - {name: nodes, role: Worker}`

const groupsInOwnVCN = `oci:
  subnets: {endpoint: {subnet: nodes}, controlPlane: {subnet: nodes, networkSecurityGroups: [nodes]}}
  securityGroups:
    - {name: api, role: Endpoint, ingress: [{peer: 0.0.0.0/0, port: 6443}]}
    - {name: masters, role: ControlPlane, ingress: [{peer: api, port: 6443}]}`

// launchedVnic makes a machine of a cluster, and returns the VNIC that its launch asked for.
func (l *lab) launchedVnic(name, role, vnic, cluster string) sim.Doc {
	l.t.Helper()
	require.NoError(l.t, l.join(name, "role: "+role+"\noci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, vnic: {"+vnic+"}}", cluster))
	l.finish(name)
	launches := l.sim.Bodies("LaunchInstance")
	return launches[len(launches)-1].At("createVnicDetails")
}

func TestAListedNetworkIsMadeAsWritten(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	ids := l.EnsureUntilReady(listedCluster).GetResourceIds()
	parts := l.clusterParts()
	id := func(key string) string { return parts[key].Text("id") }
	assert.Equal(t, l.idOf("vcns", "mine"), ids["vcn"])
	assert.Equal(t, l.idOf("subnets", "open"), ids["workerSubnet"])
	assert.Equal(t, l.idOf("subnets", "lbs"), ids["serviceSubnet"])
	assert.Equal(t, lathev1.ClusterState_CLUSTER_STATE_READY, l.getCluster().GetState())

	whole := parts["vcns network"].Texts("ipv6CidrBlocks")[0]
	assert.Equal(t, strings.Replace(whole, "00::/56", "0a::/64", 1), parts["subnets workers"].Text("ipv6CidrBlock"))
	assert.Equal(t, id("routeTables public"), parts["subnets workers"].Text("routeTableId"))
	assert.Equal(t, "::/0", parts["routeTables public"].Items("routeRules")[1].Text("destination"))
	assert.Equal(t, id("routeTables nodes"), parts["subnets workers/nodes"].Text("routeTableId"))
	assert.Equal(t, "true", parts["subnets workers/nodes"].Text("prohibitInternetIngress"))
	assert.Empty(t, parts["subnets endpoint"].Texts("securityListIds"))

	walls := l.part("securityLists", "walls")
	assert.Equal(t, []string{walls.Text("id")}, parts["subnets control-plane"].Texts("securityListIds"))
	assert.Equal(t, "22", walls.Items("ingressSecurityRules")[0].At("tcpOptions").At("destinationPortRange").Text("max"))
	assert.Equal(t, "true", walls.Items("egressSecurityRules")[0].Text("isStateless"))
	assert.Equal(t, []string{"6 192.0.2.0/24 6443-6443"}, l.ingress("api"))
	assert.Equal(t, []string{"6 api 6443-6443", "58 ::/02"}, l.ingress("masters"))
	assert.Equal(t, []string{"4 masters"}, l.ingress("all"))
	assert.Equal(t, []string{id("networkSecurityGroups endpoint")}, l.part(sim.Network, "api").Texts("networkSecurityGroupIds"))

	byRole := l.launchedVnic("a", "Worker", "publicIp: true, ipv6: true", listedCluster)
	assert.Equal(t, id("subnets workers"), byRole.Text("subnetId"))
	assert.Equal(t, []string{id("networkSecurityGroups workers"), id("networkSecurityGroups workers/nodes")}, byRole.Texts("nsgIds"))
	byName := l.launchedVnic("b", "Worker", "subnet: nodes, networkSecurityGroups: [nodes]", listedCluster)
	assert.Equal(t, id("subnets workers/nodes"), byName.Text("subnetId"))
	assert.Equal(t, []string{id("networkSecurityGroups workers/nodes")}, byName.Texts("nsgIds"))
	problems := workertest.Refused(t, l.join("c", "oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, vnic: {subnet: nodes, publicIp: true, ipv6: true}}", listedCluster), fault.InvalidSpec)
	assert.ElementsMatch(t, []string{specPath + "vnic.public_ip", specPath + "vnic.ipv6"}, slices.Collect(maps.Keys(problems)))

	l.EnsureUntilReady(strings.Replace(listedCluster, "icmpType: 2", "icmpType: 3", 1))
	assert.Equal(t, []string{"6 api 6443-6443", "58 ::/03"}, l.ingress("masters"))
	for _, edit := range [][2]string{{"10.0.80.0", "10.0.96.0"}, {"port: 22", "port: 23"}, {"name: all", "name: every"}, {"{name: api}", "{}"}} {
		_, err := l.Ensure(strings.Replace(listedCluster, edit[0], edit[1], 1))
		workertest.Refused(t, err, fault.SpecMismatch)
	}

	l.DeleteUntilGone("a")
	l.DeleteUntilGone("b")
	l.DeleteClusterUntil("")
	assert.Empty(t, l.sim.Leftovers())
}

func TestGroupsInTheUsersVCNComeAndGoWithTheCluster(t *testing.T) {
	t.Parallel()
	policy := documentedPolicy(t, "machines", "any cluster", "a cluster's network load balancer", "a cluster's `securityGroups`")
	l := startCloud(t, sim.Options{Policy: policy}).another()
	// The first of each name is in the site's compartment.
	own := l.sim.Live("networkSecurityGroups", sim.Group)[0]
	l.EnsureUntilReady(groupsInOwnVCN)
	assert.Equal(t, own.Text("vcnId"), l.part("networkSecurityGroups", "masters").Text("vcnId"))
	assert.Equal(t, []string{"6 api 6443-6443"}, l.ingress("masters"))
	assert.Equal(t, []string{l.idOf("networkSecurityGroups", "api")}, l.part(sim.Network, "c-endpoint").Texts("networkSecurityGroupIds"))
	vnic := l.launchedVnic("a", "ControlPlane", "", groupsInOwnVCN)
	assert.Equal(t, []string{own.Text("id"), l.idOf("networkSecurityGroups", "masters")}, vnic.Texts("nsgIds"))

	vcn := l.sim.Add("vcns", "AVAILABLE", sim.Doc{"cidrBlock": "10.9.0.0/16"})
	elsewhere := l.sim.Add("subnets", "AVAILABLE", sim.Doc{"vcnId": vcn, "cidrBlock": "10.9.0.0/24"})
	_, err := l.Ensure(strings.Replace(groupsInOwnVCN, "subnet: nodes, networkSecurityGroups: [nodes]", "subnet: "+elsewhere, 1))
	workertest.Refused(t, err, fault.SpecMismatch)

	l.DeleteUntilGone("a")
	l.DeleteClusterUntil("")
	assert.Empty(t, l.clusterParts())
	assert.Equal(t, own, l.sim.Live("networkSecurityGroups", sim.Group)[0])
	assert.Len(t, l.sim.Live("subnets", sim.Subnet), 2)
	assert.Empty(t, l.sim.Forbidden())
}

func TestAClusterOfGroupsAloneIsReadyWithoutItsSpec(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	const cluster = "{endpoint: {host: a.example}, oci: {subnets: {controlPlane: {subnet: nodes}}, securityGroups: [{name: g, role: Worker}]}}"
	problems := l.withConfig("allow: {subnets: [nodes]}").As("team-a").RefusedCluster(cluster)
	assert.Contains(t, problems[specPath+"security_groups"], "under allow.fields")

	l.EnsureUntilReady(cluster)
	assert.Equal(t, lathev1.ClusterState_CLUSTER_STATE_READY, l.getCluster().GetState())
	l.DeleteClusterUntil("")
	assert.Empty(t, l.sim.Leftovers())
}

// handleOf returns the handle that a caller has once the cluster is ready.
func (l *lab) handleOf(cluster string) string {
	l.t.Helper()
	l.EnsureUntilReady(cluster)
	answer, err := l.Clusters.Get(l.t.Context(), &lathev1.GetClusterRequest{Ref: workertest.Ref(workertest.ClusterName)})
	require.NoError(l.t, err)
	return answer.GetHandle()
}

func (l *lab) deleteCluster(handle string) (*lathev1.DeleteClusterResponse, error) {
	return l.Clusters.Delete(l.t.Context(), &lathev1.DeleteClusterRequest{Ref: workertest.Ref(workertest.ClusterName), Handle: handle})
}

func TestAClusterIsNotGoneWhileItsGroupsCannotBeListed(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	handle := l.handleOf(groupsInOwnVCN)
	restore := l.sim.Deny("ListNetworkSecurityGroups")
	for _, given := range []string{handle, ""} {
		_, err := l.deleteCluster(given)
		workertest.Refused(t, err, fault.BackendForbidden)
		assert.ErrorContains(t, err, "may have security groups")
	}
	_, err := l.Clusters.Get(t.Context(), &lathev1.GetClusterRequest{Ref: workertest.Ref(workertest.ClusterName), Handle: handle})
	workertest.Refused(t, err, fault.BackendForbidden)

	restore()
	l.DeleteClusterUntil("")
	assert.Empty(t, l.sim.Leftovers())
}

func TestAClusterWithoutGroupsIsReadyThoughNoneCanBeListed(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	l.sim.Deny("ListNetworkSecurityGroups")
	l.handleOf("oci: {subnets: {endpoint: {subnet: nodes}, controlPlane: {subnet: nodes}}}")
	assert.Equal(t, lathev1.ClusterState_CLUSTER_STATE_READY, l.getCluster().GetState())
}

func TestAClusterIsNotGoneWhileOneOfItsGroupsIsInUse(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	handle := l.handleOf(groupsInOwnVCN)
	bastion := l.sim.Add("vnics", "AVAILABLE", sim.Doc{"nsgIds": []any{l.idOf("networkSecurityGroups", "masters")}})
	l.DeleteClusterUntil("which is in use")
	answer, err := l.deleteCluster(handle)
	require.NoError(t, err)
	assert.Contains(t, answer.GetCluster().GetMessage(), "which is in use")
	assert.Equal(t, "AVAILABLE", l.part("networkSecurityGroups", "api").Text("lifecycleState"), "the handle names this group")

	l.sim.Set(bastion, "lifecycleState", "TERMINATED")
	l.DeleteClusterUntil("")
	assert.Empty(t, l.sim.Leftovers())
}

func TestALoadBalancerTakesAReservedAddressAndAHealthCheck(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	withAddress := func(lifetime string) string {
		id := l.sim.Add("publicIps", "AVAILABLE", sim.Doc{"displayName": lifetime, "lifetime": lifetime, "ipAddress": "203.0.113.7"})
		return "oci: {loadBalancer: {reservedIpId: " + id + ", healthCheck: {protocol: TCP, port: 7443, retries: 5}}}"
	}
	_, err := l.Ensure(withAddress("EPHEMERAL"))
	assert.Contains(t, workertest.Refused(t, err, fault.InvalidSpec)[specPath+"load_balancer.reserved_ip_id"], "not a reserved")

	assert.Equal(t, "203.0.113.7", l.EnsureUntilReady(withAddress("RESERVED")).GetEndpoint().GetHost())
	check := l.part(sim.Network, "c-endpoint").At("backendSets").At(apiSet).At("healthChecker")
	assert.Equal(t, []string{"TCP", "7443", "5", ""}, []string{check.Text("protocol"), check.Text("port"), check.Text("retries"), check.Text("urlPath")})
	l.DeleteClusterUntil("")
	l.part("publicIps", "RESERVED")
}

func TestABadListedNetworkIsRefusedByField(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	for _, c := range []struct{ old, next, field string }{
		{"role: ControlPlane\n", "role: Worker\n", "network.subnets"},
		{"10.0.80.0/20", "10.0.64.0/24", "network.subnets[2].cidr"},
		{"10.0.80.0/20", "10.1.0.0/24", "network.subnets[2].cidr"},
		{"name: lbs", "name: open", "network.subnets[3].name"},
		{"name: lbs", "name: lbs, dnsLabel: lbs", "network.subnets[3].dns_label"},
		{"name: lbs", "name: lbs, ipv6Block: 0A", "network.subnets[3].ipv6_block"},
		{"ipv6: true", "ipv6: false", "network.subnets[1].ipv6_block"},
		{"peer: 10.0.0.0/16", "peer: api", "network.subnets[4].security_list.ingress[0].peer"},
		{"peer: api", "peer: ocid1.networksecuritygroup.a", "security_groups[1].ingress[0].peer"},
		{"name: all", "name: 0.0.0.0/0", "security_groups[2].name"},
		{`protocol: "4"`, `protocol: "4", port: 1`, "security_groups[2].ingress[0].port"},
		{`protocol: "58"`, "protocol: UDP", "security_groups[1].ingress[1].icmp_type"},
		{"icmpType", "icmpCode", "security_groups[1].ingress[1].icmp_code"},
		{"{name: api}", "{}\n  apiSources: [10.0.0.0/8]", "api_sources"},
		{"{name: api}", "{type: Classic, healthCheck: {}}", "load_balancer.health_check"},
		{"{name: api}", "{private: true, reservedIpId: ocid1.publicip.a}", "load_balancer.reserved_ip_id"},
		{"{name: api}", "{reservedIpId: ocid1.publicip.a}", "load_balancer.reserved_ip_id"},
	} {
		_, err := l.Ensure(strings.Replace(listedCluster, c.old, c.next, 1))
		assert.Equal(t, []string{specPath + c.field}, slices.Collect(maps.Keys(workertest.Refused(t, err, fault.InvalidSpec))), c.next)
	}
	assert.Empty(t, l.sim.Leftovers())
}
