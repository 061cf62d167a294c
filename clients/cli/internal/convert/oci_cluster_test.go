package convert

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func convertOCICluster(t *testing.T, fields string) Result {
	return mustConvert(t, old("v1beta2", "OCICluster", "a", "{compartmentId: ocid1.c.a, "+fields+"}"), Options{})
}

func TestAnUnlistedServiceSubnetStaysPublic(t *testing.T) {
	const (
		site     = "{site: {name: oci}, scope: ocid1.c.a, "
		endpoint = "controlPlaneEndpoint: {host: a.example, port: 6443}"
	)
	assertSpecs(t, convertOCICluster(t, endpoint), site+endpoint+", oci: {serviceSubnet: {private: false}}}")
	assertSpecs(t, convertOCICluster(t, "networkSpec: {vcn: {subnets: [{role: control-plane-endpoint, type: private}]}}"),
		site+"oci: {loadBalancer: {type: Network, private: true}, serviceSubnet: {private: false}}}")
	assertSpecs(t, convertOCICluster(t, endpoint+", networkSpec: {vcn: {subnets: [{role: service-lb, type: private}]}}"),
		site+endpoint+", oci: {serviceSubnet: {private: true}}}")
}

func TestAServiceGroupWithoutRulesGetsANote(t *testing.T) {
	const note = "80 and 443 from anywhere"
	result := convertOCICluster(t, "networkSpec: {vcn: {networkSecurityGroup: {list: [{name: lb, role: service-lb}]}}}")
	assert.Contains(t, fmt.Sprint(result.Notes), note)
	assert.NotContains(t, fmt.Sprint(mustConvert(t, sample(t, "oci"), Options{}).Notes), note)
}

func TestAVariableForSeveralDefinedTagsIsALoss(t *testing.T) {
	for tags, path := range map[string]string{`"${TAGS}"`: "spec.definedTags", `{ops: "${TAGS}"}`: "spec.definedTags.ops"} {
		losses := convertOCICluster(t, "definedTags: "+tags).Losses
		if assert.Len(t, losses, 1, tags) {
			assert.Equal(t, path, losses[0].Path)
		}
	}
}

// ociFile returns a cluster, and a template that a MachineDeployment uses.
func ociFile(cluster, machine string) string {
	return old("v1beta2", "OCICluster", "a", "{compartmentId: ocid1.c.a, "+cluster+"}") +
		old("v1beta2", "OCIMachineTemplate", "md", "{template: {spec: {imageId: i, shape: s, "+machine+"}}}") +
		"---\n{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, metadata: {name: md, namespace: ns}, spec: {template: {spec: " +
		"{infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: OCIMachineTemplate, name: md}}}}}\n"
}

const (
	ociSiteAndScope = "{site: {name: oci}, scope: ocid1.c.a, "
	ociTemplate     = "oci: {image: i, shape: s, legacyImdsDisabled: false, "
	ownSubnets      = "subnets: [{id: e, role: control-plane-endpoint}, {id: c, role: control-plane}, {id: w, role: worker}]"
)

func TestANetworkThatSaysMoreIsListedWhole(t *testing.T) {
	assertSpecs(t, mustConvert(t, sample(t, "oci-network"), Options{}), `{site: {name: oci}, scope: OCI_COMPARTMENT_ID, oci: {
  loadBalancer: {type: Network, name: api, healthCheck: {protocol: HTTPS, path: /livez, retries: 5}},
  network: {name: CLUSTER_NAME-vcn, ipv6: true, subnets: [
    {name: inner, role: Worker, cidr: 10.0.64.0/20, defaultSecurityList: true},
    {name: edge, role: Worker, cidr: 10.0.9.0/24, public: true, ipv6Block: "01", defaultSecurityList: true},
    {name: masters, role: ControlPlane, cidr: 10.0.0.0/29, securityList: {name: walls,
      ingress: [{peer: 10.0.0.0/16, protocol: All}], egress: [{peer: 0.0.0.0/0, protocol: UDP, port: 53, stateless: true}]}},
    {name: control-plane-endpoint, role: Endpoint, cidr: 10.0.0.8/29, public: true, defaultSecurityList: true},
    {name: service-lb, role: Service, cidr: 10.0.0.32/27, public: true, defaultSecurityList: true}]},
  securityGroups: [
    {name: nodes, role: Worker, ingress: [{peer: web, protocol: "4"}, {peer: "::/0", protocol: "58", icmpType: 2, icmpCode: 0}]},
    {name: web, role: Worker, egress: [{peer: 0.0.0.0/0, protocol: TCP, port: 80, endPort: 443}]},
    {name: control-plane-endpoint, role: Endpoint, egress: [{peer: 10.0.0.0/29, protocol: TCP, port: 6443}],
      ingress: [{peer: 10.0.0.0/16, protocol: ICMP, icmpType: 3, icmpCode: 4}, {peer: 0.0.0.0/0, protocol: TCP, port: 6443}]},
    {name: service-lb, role: Service, egress: [{peer: 10.0.64.0/20, protocol: TCP, port: 30000, endPort: 32767}],
      ingress: [{peer: 10.0.0.0/16, protocol: ICMP, icmpType: 3, icmpCode: 4},
        {peer: 0.0.0.0/0, protocol: TCP, port: 80}, {peer: 0.0.0.0/0, protocol: TCP, port: 443}]}]}}`,
		`oci: {image: OCI_IMAGE_ID, shape: VM.Standard.E5.Flex, legacyImdsDisabled: false, volumes: [{name: data, sizeGB: 50, type: paravirtualized}],
  vnic: {subnet: edge, networkSecurityGroups: [web], publicIp: true, ipv6: true}}`)
}

func TestAVariableForASubnetsTypeIsALossAndOpensNothing(t *testing.T) {
	for _, more := range []string{"", "name: v, "} {
		result := convertOCICluster(t, "networkSpec: {vcn: {"+more+"subnets: [{role: service-lb, name: lb, type: ${TYPE}}]}}")
		if assert.Len(t, result.Losses, 1) {
			assert.Equal(t, "spec.networkSpec.vcn.subnets[0].type", result.Losses[0].Path)
		}
		assert.Regexp(t, `serviceSubnet:\s+private: true|cidr: 10.0.0.32/27\s+defaultSecurityList`, result.Text)
	}
}

func TestANetworkIsNoMoreOpenWithoutAWord(t *testing.T) {
	assert.Contains(t, fmt.Sprint(convertOCICluster(t, "region: r").Notes), "nodes reach each other on every port")

	// An endpoint's group without rules admits nobody, and Lathe's own admits all.
	const group = "networkSpec: {vcn: {networkSecurityGroup: {list: [{name: shut, role: control-plane-endpoint%s}]}}}"
	assert.Regexp(t, `name: shut\s+role: Endpoint\s+- name`, convertOCICluster(t, fmt.Sprintf(group, "")).Text)

	result := convertOCICluster(t, fmt.Sprintf(group,
		`, ingressRules: [{ingressRule: {protocol: "6", source: 192.0.2.0/24, tcpOptions: {sourcePortRange: {min: 1, max: 2}}}}]`))
	assert.Contains(t, fmt.Sprint(result.Losses), "no source ports")
	assert.NotContains(t, result.Text, "192.0.2.0/24")
}

func TestAPrivateEndpointStaysPrivateInAUsersNetwork(t *testing.T) {
	private := strings.Replace(ownSubnets, "id: e,", "id: e, type: private,", 1)
	assertSpecs(t, convertOCICluster(t, "networkSpec: {skipNetworkManagement: true, vcn: {"+private+"}}"), ociSiteAndScope+
		"oci: {loadBalancer: {type: Network, private: true}, subnets: {endpoint: {subnet: e}, controlPlane: {subnet: c}, workers: {subnet: w}}}}")
}

func TestAVariableForARulesPortsIsALossAndOpensNothing(t *testing.T) {
	for _, options := range []string{`tcpOptions: "${PORTS}"`, `tcpOptions: {destinationPortRange: "${PORTS}"}`, `icmpOptions: "${TYPE}"`} {
		result := convertOCICluster(t, "networkSpec: {vcn: {networkSecurityGroup: {list: [{name: g, role: worker, "+
			`ingressRules: [{ingressRule: {protocol: "6", source: 192.0.2.0/24, `+options+"}}]}]}}}")
		assert.Contains(t, fmt.Sprint(result.Losses), "only for one number", options)
		assert.NotContains(t, result.Text, "192.0.2.0/24", options)
	}
}

func TestGroupsAreMadeInAUsersNetworkUnlessSkipped(t *testing.T) {
	result := mustConvert(t, ociFile("networkSpec: {vcn: {id: v, skip: true, "+ownSubnets+"}}", "networkDetails: {subnetId: other}"), Options{})
	assert.Empty(t, result.Losses)
	assert.Regexp(t, `(?s)securityGroups:.*role: Endpoint.*role: ControlPlane.*role: Service.*role: Worker`, result.Text)
	assert.Regexp(t, `subnet: other\s+networkSecurityGroups:\s+- worker\n`, result.Text)

	result = convertOCICluster(t, "networkSpec: {vcn: {networkSecurityGroup: {skip: true}, "+ownSubnets+"}}")
	assert.Empty(t, result.Losses)
	assert.NotContains(t, result.Text, "securityGroups")
}

func TestAMachineGetsOnlyWhatTheOldProviderGaveIt(t *testing.T) {
	const cluster = "definedTags: {a: {b: c}}, networkSpec: {vcn: {" + ownSubnets + ", networkSecurityGroup: {list: [{id: g, name: n, role: worker}]}}}"
	result := mustConvert(t, ociFile(cluster, "networkDetails: {nsgIds: [x], nsgId: z, skipSourceDestCheck: true}, vnicAttachments: [{displayName: b}]"), Options{})
	assertSpecs(t, result, ociSiteAndScope+`oci: {definedTags: {a.b: c}, loadBalancer: {type: Network},
  subnets: {endpoint: {subnet: e}, controlPlane: {subnet: c}, workers: {subnet: w, networkSecurityGroups: [g]}}}}`,
		ociTemplate+`vnic: {subnet: w, networkSecurityGroups: [x], skipSourceDestCheck: true},
  secondaryVnics: [{subnet: w, networkSecurityGroups: [g], displayName: b, skipSourceDestCheck: true}]}`)
}

func TestTheLoadBalancerIsTheOneThatTheOldProviderMade(t *testing.T) {
	for fields, want := range map[string]string{
		"loadBalancerType: LB": "type: Network",
		"loadBalancerType: NLB, nlbSpec: {reservedIpIds: [ocid1.publicip.a, ocid1.publicip.b]}": "type: Network, reservedIpId: ocid1.publicip.a",
		"loadBalancerType: lb, nlbSpec: {reservedIpIds: [ocid1.publicip.a]}":                    "type: Classic",
	} {
		assertSpecs(t, convertOCICluster(t, "networkSpec: {apiServerLoadBalancer: {"+fields+"}}"), ociSiteAndScope+"oci: {loadBalancer: {"+want+"}}}")
	}

	skipping := strings.Replace(old("v1beta2", "OCICluster", "a", "{compartmentId: ocid1.c.a}"), "namespace: ns", "annotations: {"+skipBalancerAnnotation+": ''}", 1)
	assertSpecs(t, mustConvert(t, skipping, Options{}), ociSiteAndScope+"waitForEndpoint: true, oci: {serviceSubnet: {private: false}}}")

	result := mustConvert(t, old("v1beta2", "OCICluster", "a", "{compartmentId: ocid1.c.a}")+`---
{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: a}, spec: {clusterNetwork: {apiServerPort: 443},
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: OCICluster, name: a}}}`, Options{})
	assert.Contains(t, fmt.Sprint(result.Losses), "apiServerPort 443")
}

func TestAnExistingLoadBalancerWithMembersOnAnotherPortIsALoss(t *testing.T) {
	lossesWith := func(port string) []Message {
		return convertOCICluster(t, "controlPlaneEndpoint: {host: a.example, port: "+port+"}, "+
			"networkSpec: {apiServerLoadBalancer: {loadBalancerId: ocid1.loadbalancer.a}, vcn: {id: v, "+ownSubnets+"}}").Losses
	}
	assert.Empty(t, lossesWith("6443"))
	if losses := lossesWith("443"); assert.Len(t, losses, 1) {
		assert.Equal(t, "spec.controlPlaneEndpoint.port", losses[0].Path)
	}
}

func TestAPatchedNetworkIsListedInItsTemplate(t *testing.T) {
	const ref = "{apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: OCIClusterTemplate"
	patching := func(path string) Result {
		return mustConvert(t, "{apiVersion: cluster.x-k8s.io/v1beta2, kind: ClusterClass, metadata: {name: a}, spec: {infrastructure: {templateRef: "+ref+", name: a}}, "+
			"patches: [{name: a, definitions: [{selector: "+ref+"}, jsonPatches: [{op: add, path: /spec/template/spec/networkSpec/vcn/"+path+", value: a}]}]}]}}\n"+
			old("v1beta2", "OCIClusterTemplate", "a", "{template: {spec: {networkSpec: {vcn: {subnets: [{name: c, role: control-plane, type: private}]}}}}}"), Options{})
	}
	result := patching("subnets/0/cidr")
	assert.Empty(t, result.Losses)
	assert.Contains(t, result.Text, "path: /spec/template/spec/oci/network/subnets/0/cidr")
	assert.Regexp(t, `network:\s+subnets:\s+- name: c\n`, result.Text)
	assert.NotContains(t, patching("cidr").Text, "network:")
	assert.Contains(t, fmt.Sprint(patching("subnets/0/id").Losses), "give each such id a value")
}
