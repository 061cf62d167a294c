package convert

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

// coreObject returns a document of one of Cluster API's kinds, whose group the conversion does not look at.
func coreObject(kind, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: cluster.x-k8s.io/v1beta2, kind: %s, metadata: {name: a, namespace: ns}, spec: %s}\n", kind, spec)
}

func refToOld(kind string) string {
	return "{apiGroup: infrastructure.cluster.x-k8s.io, kind: " + kind + ", name: a}"
}

func clusterWith(infrastructure, controlPlane string) string {
	return coreObject("Cluster", "{infrastructureRef: "+refToOld(infrastructure)+", controlPlaneRef: {kind: "+controlPlane+", name: a}}")
}

func managedKubevirtCluster(manager, spec string) string {
	return "---\n{apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: KubevirtCluster, " +
		"metadata: {name: a, namespace: ns, annotations: {cluster.x-k8s.io/managed-by: " + manager + "}}, spec: " + spec + "}\n"
}

func TestAHostedControlPlaneGivesTheEndpoint(t *testing.T) {
	const (
		service  = "{controlPlaneServiceTemplate: {spec: {type: LoadBalancer}}}"
		onVirt   = "site: {name: lab}, scope: ns"
		kamaji   = "DynamicInfrastructureClusterPatch=true, the flag --dynamic-infrastructure-clusters=LatheCluster, and RBAC"
		endpoint = "controlPlaneEndpoint: {host: api.example.com, port: 443}"
	)
	class := coreObject("ClusterClass", "{infrastructure: {templateRef: "+refToOld("KubevirtClusterTemplate")+"}, "+
		"controlPlane: {templateRef: {kind: K0smotronControlPlaneTemplate, name: a}}}")
	for name, test := range map[string]struct{ input, spec, note string }{
		"the annotation":    {managedKubevirtCluster("kamaji", service), onVirt, kamaji},
		"another value":     {managedKubevirtCluster("me", "{}") + clusterWith("KubevirtCluster", "KamajiControlPlane"), onVirt, "is dropped"},
		"a known endpoint":  {managedKubevirtCluster("k0smotron", "{"+endpoint+"}"), onVirt + ", " + endpoint, "is k0smotron's"},
		"the kind":          {old("v1alpha1", "KubevirtCluster", "a", service) + clusterWith("KubevirtCluster", "KamajiControlPlane"), onVirt, kamaji},
		"a class":           {old("v1alpha1", "KubevirtClusterTemplate", "a", "{template: {spec: "+service+"}}") + class, onVirt, "is k0smotron's"},
		"a class's manager": {old("v1alpha1", "KubevirtClusterTemplate", "a", "{template: {metadata: {annotations: {cluster.x-k8s.io/managed-by: kamaji}}}}"), onVirt, kamaji},
		"vSphere": {
			old("v1beta2", "VSphereCluster", "a", "{server: s}") + clusterWith("VSphereCluster", "KamajiControlPlane"),
			"site: {name: lab}, vsphere: {disableAntiAffinity: true}", kamaji,
		},
		"OCI": {
			old("v1beta2", "OCICluster", "a", "{networkSpec: {apiServerLoadBalancer: {loadBalancerType: lb}}}") + clusterWith("OCICluster", "K0smotronControlPlane"),
			"site: {name: lab}, oci: {serviceSubnet: {private: false}}", "is k0smotron's",
		},
	} {
		t.Run(name, func(t *testing.T) {
			result := mustConvert(t, test.input, Options{Site: "lab"})
			assertSpecs(t, result, "{waitForEndpoint: true, "+test.spec+"}")
			assert.NotContains(t, result.Text, "managed-by")
			assert.Contains(t, fmt.Sprint(result.Notes), test.note)
		})
	}
}

func TestOtherClustersDoNotWaitForAnEndpoint(t *testing.T) {
	result := mustConvert(t, old("v1alpha1", "KubevirtCluster", "a", "{}")+clusterWith("KubevirtCluster", "K0sControlPlane"), Options{Site: "lab"})
	assertSpecs(t, result, "{site: {name: lab}, scope: ns}")

	result = mustConvert(t, managedKubevirtCluster("terraform", "{controlPlaneEndpoint: {host: h, port: 443}}"), Options{Site: "lab"})
	assertSpecs(t, result, "{site: {name: lab}, scope: ns, controlPlaneEndpoint: {host: h, port: 443}}")
	assert.Contains(t, result.Text, "managed-by: terraform")
	assert.Contains(t, fmt.Sprint(result.Notes), "its manager must now set status.initialization.provisioned")

	result = mustConvert(t, managedKubevirtCluster("kamaji", "{}")+clusterWith("KubevirtCluster", "KubeadmControlPlane"), Options{})
	assert.Contains(t, fmt.Sprint(result.Losses), "makes no endpoint for the KubeadmControlPlane of Cluster ns/a")
}
