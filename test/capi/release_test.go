package capi

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/manifest"
)

// kubeVIPLease matches kube-vip's lease timings in bootstrap data.
const kubeVIPLease = `(?s)vip_leaseduration, value: "15".*vip_renewdeadline, value: "10".*vip_retryperiod, value: "2"`

// generate makes a cluster of two machines from a released template. env has more of clusterctl's variables.
// It returns the manifests.
func (l *lab) generate(flavor string, env ...string) string {
	l.Helper()
	site, _, _ := strings.Cut(flavor, "-")
	image := "ubuntu-2404"
	if site == "kubevirt" {
		image = "example.com/node:1"
	}
	text := must(clusterctl(box.Management, append(env, "LATHE_SITE="+site, "LATHE_IMAGE="+image, "LATHE_ENDPOINT=192.0.2.20"),
		"generate", "cluster", l.name, "--infrastructure", "lathe:"+version, "--flavor", flavor, "--target-namespace", l.name,
		"--kubernetes-version", "v1.34.3", "--control-plane-machine-count", "1", "--worker-machine-count", "1"))
	require.NoError(l, l.create(text))
	return string(text)
}

func TestEachReleasedTemplateGivesACluster(t *testing.T) {
	for _, flavor := range shippedNames(t, "deploy/templates/cluster-template-*.yaml") {
		t.Run(flavor, func(t *testing.T) {
			l := newLab(t)
			site, _, _ := strings.Cut(flavor, "-")
			manifests := l.write("cluster.yaml", l.generate(flavor))
			assert.Regexp(t, `(?s)[24] CPUs.*Checked [23] Lathe objects`, l.lathe("validate", "-f", manifests))
			l.awaitRunning(2)
			l.awaitHealthChecks("1")
			if data := l.awaitKubeadmInit(); site == "vsphere" {
				assert.Regexp(t, `(?s)kube-vip.yaml.*value: "192.0.2.20".*super-admin.conf.*kubeadm init.*super-admin.conf`, data)
				assert.Regexp(t, kubeVIPLease, data)
				// A class that gains the SSH key's patch must not roll the clusters that have no key.
				assert.Equal(t, flavor == "vsphere", strings.Contains(data, "\nusers:"))
			}
		})
	}
}

func TestTheDefaultFlavorIsVSphere(t *testing.T) {
	t.Parallel()
	generate := func(args ...string) string {
		env := []string{"LATHE_SITE=lab", "LATHE_IMAGE=ubuntu-2404", "LATHE_ENDPOINT=192.0.2.20"}
		command := []string{"generate", "cluster", "prod", "--infrastructure", "lathe:" + version, "--target-namespace", "default", "--kubernetes-version", "v1.34.3"}
		text, err := clusterctl(box.Management, env, append(command, args...)...)
		require.NoError(t, err)
		return string(text)
	}
	assert.Equal(t, generate("--flavor", "vsphere"), generate())
}

// Some clusterctl commands parse image names without substituting variables first.
func TestClusterctlReadsTheImageNames(t *testing.T) {
	t.Parallel()
	components := string(must(os.ReadFile(release + "/infrastructure-components.yaml")))
	assert.Contains(t, components, "image: ghcr.io/cluster-api-lathe/lathe-server:"+version)
	for _, flag := range []string{"--describe", "--raw"} {
		text, err := clusterctl(box.Management, nil, "generate", "provider", "--infrastructure", "lathe:"+version, flag)
		require.NoError(t, err, flag)
		assert.Contains(t, string(text), "registry.example.com/lathe-server:"+version, flag)
		assert.Contains(t, string(text), "registry.example.com/lathe-controller:"+version, flag)
	}
}

func TestEachDeploymentToleratesTheControlPlane(t *testing.T) {
	t.Parallel()
	var deployments appsv1.DeploymentList
	require.NoError(t, shared.Client.List(t.Context(), &deployments, client.InNamespace(shared.namespace)))
	require.Len(t, deployments.Items, 3)
	want := corev1.Toleration{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule}
	for _, deployment := range deployments.Items {
		assert.Contains(t, deployment.Spec.Template.Spec.Tolerations, want, deployment.Name)
	}
}

func TestOverlays(t *testing.T) {
	t.Parallel()
	for overlay, wanted := range map[string][]string{
		"pool-per-backend": {"--backends=kubevirt", "--backends=oci", "--backends=vsphere", "secretName: lathe-sites-oci", "serviceAccountName: lathe-workers\n"},
		"cert-manager":     {"--certificates=cert-manager", "inject-ca-from: lathe-system/lathe-webhooks", "kind: Certificate"},
	} {
		text := must(output(nil, filepath.Join(shared.Tools, "bin/kustomize"), "build", root+"/deploy/overlays/"+overlay))
		for _, part := range wanted {
			assert.Equal(t, true, strings.Contains(string(text), part), "%s lacks %s", overlay, part)
		}
		assert.Equal(t, overlay != "cert-manager", strings.Contains(string(text), "name: lathe-trust\n"))
		assert.LessOrEqual(t, strings.Count(string(text), "--backends="), 3)
		for _, object := range must(manifest.Read(text)) {
			if object.GroupVersionKind().Group != "cert-manager.io" {
				assert.NoError(t, shared.Client.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(object), client.DryRunAll, client.FieldOwner("test"), client.ForceOwnership))
			}
		}
	}
}

func TestImagesAndChecksums(t *testing.T) {
	t.Parallel()
	must(output(nil, "sh", "-c", "cd "+release+" && sha256sum --check --quiet checksums.txt"))
	dir := t.TempDir()
	must(output(nil, "tar", "-xf", release+"/lathe-server.oci.tar", "-C", dir))
	type descriptor struct {
		Digest     string
		Entrypoint []string
		User       string
	}
	var blob struct {
		Manifests, Layers []descriptor
		Config            descriptor
		Architecture      string
	}
	path := func(d descriptor) string { return filepath.Join(dir, "blobs", strings.Replace(d.Digest, ":", "/", 1)) }
	read := func(path string) { require.NoError(t, json.Unmarshal(must(os.ReadFile(path)), &blob)) }
	read(dir + "/index.json")
	read(path(blob.Manifests[0]))
	read(path(blob.Manifests[0]))
	require.Len(t, blob.Layers, 1)
	must(output(nil, "tar", "-xzf", path(blob.Layers[0]), "-C", dir))
	read(path(blob.Config))
	assert.Equal(t, []string{runtime.GOARCH, "65532:65532"}, []string{blob.Architecture, blob.Config.User})
	assert.Contains(t, string(must(output(nil, dir+blob.Config.Entrypoint[0], "--version"))), version)
	assert.Greater(t, strings.Count(string(must(os.ReadFile(dir+"/etc/ssl/certs/ca-certificates.crt"))), "BEGIN CERTIFICATE"), 50)
}

func TestARemotePoolWithItsOwnCA(t *testing.T) {
	l := newLab(t)
	dir := t.TempDir()
	issue := func() {
		l.lathe("certs", "issue", "remote", "--hosts", "127.0.0.1", "--ca-dir", dir+"/ca", "--out", dir+"/worker")
		l.lathe("certs", "issue", "lathe-controller", "--ca-dir", dir+"/ca", "--out", dir+"/controller")
	}
	l.lathe("certs", "init", "--ca-dir", dir+"/ca")
	issue()
	p := shared.pod("lathe-workers", nil)
	startPool := func() func() {
		pool := l.start(p, "--config", l.configFile, "--tls-dir", dir+"/worker")
		pool.Await(serving)
		return func() { pool.Stop(terminate) }
	}
	stopPool, route := startPool(), []string{"--site-workers", "vsphere=" + p.addresses["--listen"]}
	l.restartController(route...)
	l.addCluster(onVSphere)
	l.awaitCluster("Unknown WorkerUnreachable: .*certificate signed by unknown authority")

	l.restartController(append(route, "--pool-tls-dir", "vsphere="+dir+"/controller")...)
	l.addMachine("$-remote", withData, vsphereVM)
	l.addMachine("$-near", withData, "site: {name: oci}, "+ociVM)
	l.awaitRunning(2)
	old := must(os.ReadFile(dir + "/controller/ca.crt"))
	for range 3 {
		l.lathe("certs", "rotate", "--ca-dir", dir+"/ca")
		issue()
	}
	assert.NotContains(t, string(must(os.ReadFile(dir+"/worker/ca.crt"))), string(old))
	// The controller has to connect again, and takes the new files without a restart.
	stopPool()
	startPool()
	l.deleteCluster()
}
