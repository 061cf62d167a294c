package oci

import (
	"fmt"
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

var clusterKinds = []string{
	"vcns", "internetGateways", "natGateways", "serviceGateways", "routeTables", "securityLists", "networkSecurityGroups", "subnets",
	sim.Network, sim.Classic,
}

// clusterParts returns the resources that are tagged with the cluster's name, by "kind role".
func (l *lab) clusterParts() map[string]sim.Doc {
	parts := map[string]sim.Doc{}
	for _, kind := range clusterKinds {
		for _, doc := range l.sim.Live(kind, "") {
			if tags := doc.At("freeformTags"); tags.Text(clusterTag) == workertest.ClusterName {
				parts[kind+" "+tags.Text(partTag)] = doc
			}
		}
	}
	return parts
}

// nodePortRules are those that ingress shows for the Service subnet's range.
func nodePortRules(cidr string) []string {
	return []string{"6 " + cidr + " 30000-32767", "17 " + cidr + " 30000-32767", "6 " + cidr + " 10256-10256"}
}

func TestServicesHaveASubnetAndTheClusterReportsItsIDs(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	ids := l.EnsureUntilReady("{}").GetResourceIds()
	assert.Equal(t, map[string]string{
		"compartment": l.sim.Compartment, "vcn": l.idOf("vcns", "c-network"),
		"controlPlaneSubnet": l.idOf("subnets", "c-control-plane"), "controlPlaneSecurityGroup": l.idOf("networkSecurityGroups", "c-control-plane"),
		"workerSubnet": l.idOf("subnets", "c-workers"), "workerSecurityGroup": l.idOf("networkSecurityGroups", "c-workers"),
		"serviceSubnet": l.idOf("subnets", "c-services"), "serviceSecurityGroup": l.idOf("networkSecurityGroups", "c-services"),
	}, ids)
	assert.Equal(t, ids, l.getCluster().GetResourceIds())
	assert.Equal(t, map[string]string{"region": sim.Region}, l.EnsureUntilReady("{}").GetSiteSettings())
	assert.Equal(t, map[string]string{"region": sim.Region}, l.getCluster().GetSiteSettings())

	subnet := l.part("subnets", "c-services")
	assert.Equal(t, "10.0.0.64/27", subnet.Text("cidrBlock"))
	assert.Equal(t, l.idOf("routeTables", "c-public"), subnet.Text("routeTableId"))
	assert.Subset(t, l.ingress("c-workers"), nodePortRules("10.0.0.64/27"))
	assert.Equal(t, []string{"6 0.0.0.0/0 80-80", "6 0.0.0.0/0 443-443", "1 0.0.0.0/03"}, l.ingress("c-services"))
	var egress []string
	for _, rule := range l.part("networkSecurityGroups", "c-services").Items("rules") {
		if rule.Text("direction") == "EGRESS" {
			egress = append(egress, rule.Text("destination"))
		}
	}
	assert.Equal(t, slices.Repeat([]string{ids["workerSecurityGroup"]}, 3), egress)

	workers := l.ingress("c-workers")
	l.EnsureUntilReady("oci: {rules: [{role: Service, source: 192.0.2.0/24, port: 5432}]}")
	assert.Equal(t, []string{"1 0.0.0.0/03", "6 192.0.2.0/24 5432-5432"}, l.ingress("c-services"))
	assert.Equal(t, workers, l.ingress("c-workers"))

	// Another cluster's load balancer stands for the cloud controller's: it is public, and made from the reported ids.
	other, err := l.Clusters.Ensure(t.Context(), &lathev1.EnsureClusterRequest{
		Ref: &lathev1.Ref{Site: workertest.SiteName, Name: "other", Owner: "other"},
		Spec: l.Cluster(fmt.Sprintf("oci: {subnets: {endpoint: {subnet: %s, networkSecurityGroups: [%s]}, controlPlane: {subnet: %s}}}",
			ids["serviceSubnet"], ids["serviceSecurityGroup"], ids["workerSubnet"])).GetSpec(),
	})
	require.NoError(t, err)
	assert.Equal(t, false, l.part(sim.Network, "other-endpoint")["isPrivate"])
	assert.Equal(t, map[string]string{"compartment": l.sim.Compartment, "vcn": ids["vcn"]}, other.GetCluster().GetResourceIds())

	for _, changed := range []string{"disabled: true", "private: true", "cidr: 10.0.1.0/24"} {
		_, err = l.Ensure("oci: {serviceSubnet: {" + changed + "}}")
		workertest.Refused(t, err, fault.SpecMismatch)
	}
}

func TestAServiceSubnetCanBeLeftOutAndAddedLater(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	const private = "loadBalancer: {private: true}"
	assert.NotContains(t, l.EnsureUntilReady("oci: {"+private+", serviceSubnet: {disabled: true}}").GetResourceIds(), "serviceSubnet")
	assert.Empty(t, l.sim.Live("subnets", "c-services"))
	assert.Len(t, l.ingress("c-workers"), 3)

	l.EnsureUntilReady("oci: {" + private + ", serviceSubnet: {private: false, cidr: 10.0.1.0/24}}")
	assert.Equal(t, l.idOf("routeTables", "c-public"), l.part("subnets", "c-services").Text("routeTableId"))
	assert.Subset(t, l.ingress("c-workers"), nodePortRules("10.0.1.0/24"))
}

func TestClusterSpecsThatAreRefused(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	const own = "subnets: {endpoint: {subnet: nodes}, controlPlane: {subnet: nodes}}"
	var large []string
	for i := range 20 {
		large = append(large, fmt.Sprintf("a.k%d: %s", i, strings.Repeat("v", 256)))
	}
	for cluster, field := range map[string]string{
		"oci: {serviceSubnet: {cidr: 10.1.0.0/24}}":                                                       "service_subnet.cidr",
		"oci: {serviceSubnet: {cidr: 10.0.0.0/8}}":                                                        "service_subnet.cidr",
		"oci: {serviceSubnet: {cidr: 10.0.0.48/28}}":                                                      "service_subnet.cidr",
		"oci: {serviceSubnet: {cidr: 10.0.200.0/24}}":                                                     "service_subnet.cidr",
		"oci: {serviceSubnet: {cidr: 10.0.1.0/30}}":                                                       "service_subnet.cidr",
		"oci: {serviceSubnet: {disabled: true, private: false}}":                                          "service_subnet.disabled",
		"oci: {serviceSubnet: {disabled: true}, rules: [{role: Service, source: 10.0.0.0/8}]}":            "rules[0].role",
		"oci: {serviceSubnet: {}, " + own + "}":                                                           "service_subnet",
		"oci: {definedTags: {" + strings.Join(large, ", ") + "}}":                                         "defined_tags",
		"{endpoint: {host: a.b}, oci: {definedTags: {a.b: c}, subnets: {controlPlane: {subnet: nodes}}}}": "defined_tags",
	} {
		_, err := l.Ensure(cluster)
		problems := workertest.Refused(t, err, fault.InvalidSpec)
		assert.Equal(t, []string{"spec.oci." + field}, slices.Collect(maps.Keys(problems)), cluster)
	}
	assert.Empty(t, l.sim.Leftovers())
}

func TestEachSubnetHasItsOwnListAndNodesHaveAServiceGateway(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	l.EnsureUntilReady("{}")
	for _, name := range []string{"c-endpoint", "c-control-plane", "c-workers", "c-services"} {
		list := l.part("securityLists", name)
		assert.Equal(t, []string{list.Text("id")}, l.part("subnets", name).Texts("securityListIds"))
		assert.Empty(t, list.Items("ingressSecurityRules"))
	}
	for _, name := range []string{"c-control-plane", "c-workers"} {
		targets := map[string]string{}
		for _, route := range l.sim.Get(l.part("subnets", name).Text("routeTableId")).Items("routeRules") {
			targets[route.Text("destination")] = route.Text("networkEntityId")
		}
		assert.Equal(t, map[string]string{anywhere: l.idOf("natGateways", ""), sim.AllServices: l.idOf("serviceGateways", "")}, targets)
	}
}

func TestDeleteNamesTheLoadBalancersThatHoldTheServiceSubnet(t *testing.T) {
	l := newLab(t, sim.Unverified{SubnetDeleteFailsLate: true})
	subnet := l.EnsureUntilReady("{}").GetResourceIds()["serviceSubnet"]
	require.NotEmpty(t, subnet)
	classic := l.sim.Add(sim.Classic, "ACTIVE", sim.Doc{"displayName": "web", "subnetIds": []string{subnet}})
	network := l.sim.Add(sim.Network, "ACTIVE", sim.Doc{"displayName": "dns", "subnetId": subnet})
	for _, id := range []string{classic, network} {
		l.DeleteClusterUntil(id)
		assert.Equal(t, "ACTIVE", l.sim.Get(id).Text("lifecycleState"))
		l.sim.Set(id, "lifecycleState", "DELETED")
	}
	l.DeleteClusterUntil("")
	assert.Empty(t, l.sim.Leftovers())
}

func TestARequiredTagIsOnAllThatIsMade(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"Network", "Classic"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			l := startCloud(t, sim.Options{RequiredTag: "ops.cost"}).another()
			_, err := l.Ensure("{}")
			workertest.Refused(t, err, fault.InvalidSpec)
			assert.ErrorContains(t, err, "ops.cost")

			cluster := "oci: {loadBalancer: {type: " + kind + "}, definedTags: {ops.cost: a}}"
			l.EnsureUntilReady(cluster)
			assert.Len(t, l.clusterParts(), 19)
			for name, doc := range l.clusterParts() {
				assert.Equal(t, "a", doc.At("definedTags").At("ops").Text("cost"), name)
			}
		})
	}
	t.Run("secondary VNIC", func(t *testing.T) {
		t.Parallel()
		l := startCloud(t, sim.Options{RequiredTag: "ops.cost"}).another()
		l.run("a", spec("definedTags: {ops.cost: a}, secondaryVnics: [{subnet: private}], volumes: [{sizeGB: 50}]"))
		assert.Len(t, l.sim.Live("vnicAttachments", ""), 2)
	})
}

func TestDefinedTagsThatAreAddedLaterGoOnNewPartsOnly(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	l.EnsureUntilReady("oci: {serviceSubnet: {disabled: true}}")
	l.EnsureUntilReady("oci: {definedTags: {ops.cost: a}}")
	var tagged []string
	for name, doc := range l.clusterParts() {
		if doc.At("definedTags").At("ops").Text("cost") == "a" {
			tagged = append(tagged, name)
		}
	}
	assert.ElementsMatch(t, []string{"subnets services", "securityLists services", "networkSecurityGroups services"}, tagged)
}

func TestDeleteSaysWhatCanHoldASubnet(t *testing.T) {
	l := newLab(t, sim.Unverified{SubnetDeleteFailsLate: true})
	subnet := l.EnsureUntilReady("endpoint: {host: api.example.com}").GetResourceIds()["workerSubnet"]
	bastion := l.sim.Add("vnics", "AVAILABLE", sim.Doc{"subnetId": subnet})
	answer, err := l.Clusters.Delete(t.Context(), &lathev1.DeleteClusterRequest{Ref: workertest.Ref(workertest.ClusterName)})
	require.NoError(t, err)
	assert.Regexp(t, "subnet c-workers.*any VNIC or load balancer", answer.GetCluster().GetMessage())

	l.sim.Set(bastion, "lifecycleState", "TERMINATED")
	l.DeleteClusterUntil("")
}

func TestARegionWithoutALabelForAllServicesGetsNoServiceGateway(t *testing.T) {
	t.Parallel()
	l := startCloud(t, sim.Options{NoAllServices: true}).another()
	l.EnsureUntilReady("{}")
	assert.Empty(t, l.sim.Live("serviceGateways", ""))
	routes := l.part("routeTables", "c-nodes").Items("routeRules")
	require.Len(t, routes, 1)
	assert.Equal(t, l.idOf("natGateways", ""), routes[0].Text("networkEntityId"))
}

// beginFirstLayout leaves what release 2454263 had made of a cluster with an empty spec before its security groups.
func (l *lab) beginFirstLayout() (vcn string) {
	add := func(kind, role string, doc sim.Doc) string {
		doc["displayName"] = "c-" + role
		doc["freeformTags"] = sim.Doc{
			"lathe-cluster": "c", "lathe-part": role, "lathe-port": "6443", "lathe-marks": "1 Cluster 34ddf1e51095b3b33ccf0672a160082c 0 t o",
		}
		return l.sim.Add(kind, "AVAILABLE", doc)
	}
	vcn = add("vcns", "network", sim.Doc{"cidrBlock": "10.0.0.0/16"})
	add("natGateways", "private", sim.Doc{"vcnId": vcn, "natIp": "198.51.100.1"})
	add("internetGateways", "public", sim.Doc{"vcnId": vcn})
	add("securityLists", "private", sim.Doc{"vcnId": vcn})
	return vcn
}

func TestTodaysLayoutWinsWhenWorkersOfBothReleasesHaveBegun(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	vcn := l.beginFirstLayout()
	tags := l.sim.Tags(vcn)
	tags[partTag] = controlPlaneRole
	list := l.sim.Add("securityLists", "AVAILABLE", sim.Doc{"vcnId": vcn, "displayName": "c-control-plane", "freeformTags": tags})

	assert.Contains(t, l.EnsureUntilReady("{}").GetResourceIds(), "serviceSubnet")
	subnet := l.part("subnets", "c-control-plane")
	assert.Equal(t, []string{list}, subnet.Texts("securityListIds"))
	assert.Equal(t, l.idOf("routeTables", "c-nodes"), subnet.Text("routeTableId"))
}

func TestAClusterOfTheReleaseGainsOnlyWhatItAsksFor(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	vcn := l.beginFirstLayout()
	theirs := l.sim.Add("subnets", "AVAILABLE", sim.Doc{"vcnId": vcn, "displayName": "theirs", "cidrBlock": "10.0.0.64/26"})
	ids := l.EnsureUntilReady("{}").GetResourceIds()
	before := l.clusterParts()
	assert.ElementsMatch(t, []string{
		"vcns network", "natGateways private", "internetGateways public", "securityLists private", "routeTables private", "routeTables public",
		"networkSecurityGroups endpoint", "networkSecurityGroups control-plane", "networkSecurityGroups workers",
		"subnets endpoint", "subnets control-plane", "subnets workers", "networkLoadBalancers endpoint",
	}, slices.Collect(maps.Keys(before)))
	assert.Len(t, l.ingress("c-endpoint"), 1)
	assert.Len(t, l.ingress("c-workers"), 3)
	assert.Len(t, before["routeTables private"].Items("routeRules"), 1)
	assert.Equal(t, vcn, ids["vcn"])

	_, err := l.Ensure("oci: {serviceSubnet: {}}")
	problems := workertest.Refused(t, err, fault.InvalidSpec)
	assert.Contains(t, problems["spec.oci.service_subnet.cidr"], theirs)
	answer, err := l.Sites.Validate(t.Context(), &lathev1.ValidateRequest{
		Ref: &lathev1.Selector{Site: workertest.SiteName, Name: workertest.ClusterName}, Cluster: l.Cluster("oci: {serviceSubnet: {}}").GetSpec(),
	})
	require.NoError(t, err)
	require.Len(t, answer.GetFindings(), 1)
	assert.Equal(t, "cluster.oci.service_subnet.cidr", answer.GetFindings()[0].GetField())
	assert.Equal(t, before, l.clusterParts())

	l.EnsureUntilReady("oci: {serviceSubnet: {cidr: 10.0.0.16/28}}")
	after := l.clusterParts()
	assert.Len(t, after, len(before)+3)
	for name, doc := range before {
		if name == "networkSecurityGroups workers" {
			assert.Subset(t, after[name].Items("rules"), doc.Items("rules"))
		} else {
			assert.Equal(t, doc, after[name], name)
		}
	}
	assert.Subset(t, l.ingress("c-workers"), nodePortRules("10.0.0.16/28"))

	l.sim.Set(theirs, "lifecycleState", "TERMINATED")
	l.DeleteClusterUntil("")
	assert.Empty(t, l.clusterParts())
}
