package capi

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// shippedNames returns what stands for the * in each file that matches a pattern below the repository's root.
func shippedNames(t *testing.T, pattern string) (names []string) {
	t.Helper()
	prefix, suffix, _ := strings.Cut(filepath.Join(root, pattern), "*")
	for _, path := range must(filepath.Glob(prefix + "*" + suffix)) {
		names = append(names, strings.TrimSuffix(strings.TrimPrefix(path, prefix), suffix))
	}
	require.NotEmpty(t, names, pattern)
	return names
}

// Validation does not show that a platform accepts a spec, so a new example needs a test that builds its machines, and
// then a place in this list. TestEachReleasedTemplateGivesACluster finds the templates by itself.
func TestATestBuildsEachShippedExample(t *testing.T) {
	t.Parallel()
	for pattern, built := range map[string][]string{
		"deploy/examples/*.yaml": {
			"vsphere", "oci", "kubevirt", "mixed", // TestExamples
			"plan-vsphere", "plan-oci", "plan-kubevirt", // TestPlanExamples
			"plan-production", // TestTheProductionPlan
			"class",           // TestAClusterClass
			"import",          // importExample
		},
		// TestGrpcurlFiles and TestTheClusterExample, in test/e2e, send these.
		"clients/grpcurl/*":               {"vsphere", "oci", "kubevirt"},
		"clients/grpcurl/vsphere/*.json":  {"create", "bootstrap", "get", "console", "power", "release", "adopt", "delete", "inventory"},
		"clients/grpcurl/kubevirt/*.json": {"create", "bootstrap", "get", "console", "power", "release", "adopt", "delete", "inventory"},
		"clients/grpcurl/oci/*.json":      {"create", "bootstrap", "get", "console", "power", "release", "adopt", "delete", "inventory", "cluster", "create-in-cluster"},
		// TestTheSandboxsPlanGivesACluster applies these.
		"sandbox/internal/testbed/manifests/*.yaml": {"plan", "pod-network"},
	} {
		assert.ElementsMatch(t, built, shippedNames(t, pattern), pattern)
	}
}

// poolKind tells validation of the in-cluster IPAM provider, which the management cluster lacks.
const poolKind = `
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: inclusterippools.ipam.cluster.x-k8s.io}
spec: {group: ipam.cluster.x-k8s.io, names: {kind: InClusterIPPool}}
`

func TestEachShippedExampleIsValid(t *testing.T) {
	l := newLab(t)
	for _, name := range shippedNames(t, "deploy/examples/*.yaml") {
		text := string(must(os.ReadFile(root + "/deploy/examples/" + name + ".yaml")))
		assert.Regexp(t, `Checked [1-9] Lathe object`, l.lathe("validate", "-f", l.write(name+".yaml", text+poolKind)), name)
	}
}

func TestTheSandboxsPlanGivesACluster(t *testing.T) {
	l := newLab(t)
	const manifests = root + "/sandbox/internal/testbed/manifests/"
	l.kubectl("create", "configmap", "pod-network", "--from-file", manifests+"pod-network.yaml")
	l.apply(strings.Replace(string(must(os.ReadFile(manifests+"plan.yaml"))), "name: demo", "name: $", 1))
	l.awaitPlan("CNIReady", "False WaitingForCNI: DaemonSet kube-system/pod-network has 0 of 0")
	podNetwork := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "pod-network"}}
	require.NoError(t, box.Management.Client.Status().Patch(t.Context(), podNetwork,
		l.mergePatch("status: {observedGeneration: 1, desiredNumberScheduled: 1, updatedNumberScheduled: 1, numberAvailable: 1}")))
	l.awaitPlan("Ready", "True")
	l.awaitRunning(3)
}
