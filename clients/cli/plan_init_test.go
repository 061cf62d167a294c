package cli_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
)

var commentedField = regexp.MustCompile(`(?m)^( *)#([a-z])`)

// initPlan runs `lathe plan init`, and checks that its plan is valid, also with every commented field in use.
func initPlan(t *testing.T, worker, flags string) result {
	t.Helper()
	got := lathe(t, "plan init "+flags+worker, "")
	require.Zero(t, got.code, got.stderr)
	require.Regexp(t, commentedField, got.stdout)
	for _, file := range []string{got.stdout, commentedField.ReplaceAllString(got.stdout, "$1$2")} {
		checked := lathe(t, "validate -f -"+worker, file)
		assert.Zero(t, checked.code, "%s%s\n%s", checked.stdout, checked.stderr, file)
	}
	assert.Equal(t, strings.Count(got.stdout, "# CHECK: "), strings.Count(got.stderr, "check the plan: "))
	return got
}

func TestPlanInitOnVSphere(t *testing.T) {
	s := newShell(t)
	worker := " --server " + s.Worker.Addr()
	got := initPlan(t, worker, "--site vsphere")
	assert.Regexp(t, `(?s)version is an example.*image is a guess.*endpoint is an example`, got.stderr)
	assert.Contains(t, got.stdout, "#resourcePool: DC0_C0", "the site has a default")

	for _, name := range []string{"kube-v1.33.10", "kube-v1.34.2", "kube-v1.34.10", "built-2025.01.35.0"} {
		require.NoError(t, s.VCenter.Copy("ubuntu-2404", name, false))
		require.NoError(t, s.VCenter.MarkAsTemplate(name))
	}
	// This worker has no inventory yet, so it sees the new templates.
	worker = startWorker(t, readText(t, s.Config))
	got = initPlan(t, worker, "prod --site vsphere --endpoint 192.0.2.50 --network DC0_DVPG0 --tenant team-a")
	assert.Empty(t, got.stderr)
	assert.Regexp(t, `(?s)name: prod, namespace: team-a.*v1.34.10: {os: kube-v1.34.10}.*192.0.2.50.*\n +interfaces: \[{network: DC0_DVPG0}`, got.stdout)
	assert.Contains(t, initPlan(t, worker, "--site vsphere --version 1.33.10").stdout, "v1.33.10: {os: kube-v1.33.10}")

	for flags, want := range map[string]string{
		"--version v1.33.10 --image kube-v1.34.2": "the name of the image says v1.34.2",
		"--version latest":                        `--version: "latest" is not a version`,
		"--image nope":                            `--image: site vsphere has no image "nope"`,
		"--endpoint api.example.com":              "spec.endpoint.host: must be a free IP address",
		"--size big":                              "--size: vSphere has no named sizes",
		"Prod":                                    "NAME must be a DNS label",
		"-o json":                                 "can only be YAML",
	} {
		got := lathe(t, "plan init --site vsphere "+flags+worker, "")
		assert.Equal(t, 2, got.code, flags)
		assert.Contains(t, got.stderr, want)
	}
}

func TestPlanInitChoosesWhatASiteLeavesOpen(t *testing.T) {
	s := newShell(t)
	require.NoError(t, s.VCenter.AddCluster("second"))
	worker := startWorker(t, readText(t, s.Config))
	got := lathe(t, "plan init --site vsphere"+worker, "")
	require.Zero(t, got.code, got.stderr)
	assert.Regexp(t, `\n +resourcePool: DC0_C0\n`, got.stdout)
	checked := lathe(t, "validate -f -"+worker, got.stdout)
	assert.Zero(t, checked.code, checked.stdout)

	spread := strings.NewReplacer("#vsphere:", "vsphere:", "#failureDomains:", "failureDomains:", "resourcePool:", "#").Replace(got.stdout)
	assert.Contains(t, spread, "failureDomains: [{name: zone-1, computeCluster: DC0_C0}]", "the second cluster lacks the datastore")
	checked = lathe(t, "validate -f -"+worker, spread)
	assert.Zero(t, checked.code, checked.stdout)
}

func TestPlanInitOnOCI(t *testing.T) {
	s := newShell(t)
	worker := " --server " + s.Worker.Addr()
	got := initPlan(t, worker, "--site oci --version v1.33.4")
	assert.Regexp(t, `(?s)v1.33.4: {os: ubuntu-2404}.*#oci: {subnets.*shape: VM.Standard.E5.Flex.*#failureDomains: \["Uocm:PHX-AD-1", "Uocm:PHX-AD-2", "Uocm:PHX-AD-3"]`, got.stdout)
	assert.NotContains(t, got.stderr, "version")
	assert.Contains(t, initPlan(t, worker, "--site oci --network nodes").stdout, "\n  oci: {subnets")
}

func TestPlanInitOnKubeVirt(t *testing.T) {
	if testing.Short() {
		t.Skip("needs an API server")
	}
	t.Parallel()
	cluster, err := kubevirt.Start(kubevirt.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Close()) })
	config := "sites: {edge: {tenants: ['*'], kubevirt: {namespace: default, kubeconfig: " + writeFile(t, string(cluster.Kubeconfig)) + "}}}"
	assert.Contains(t, initPlan(t, startWorker(t, config), "").stderr, "It must be a container disk")

	require.NoError(t, cluster.AddCatalogue(t.Context(), "default"))
	zone := metav1.ObjectMeta{Name: "host-1", Labels: map[string]string{corev1.LabelTopologyZone: "east"}}
	require.NoError(t, cluster.Client.Create(t.Context(), &corev1.Node{ObjectMeta: zone}))
	worker := startWorker(t, config)
	got := initPlan(t, worker, "")
	assert.Contains(t, got.stdout, "sourceRef: {kind: DataSource, name: $(os)}")
	assert.Contains(t, got.stdout, "#failureDomains: [east]")
	got = initPlan(t, worker, "--image registry.example.com/nodes:v1.33.4 --size u1.large --network lan")
	assert.Empty(t, got.stderr)
	assert.Regexp(t, `(?s)v1.33.4: {os: "docker://registry.example.com/nodes:v1.33.4"}.*name: u1.large.*networkName: lan`, got.stdout)
}
