package capi

import (
	"fmt"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

func vsphereCredentials() map[string]string {
	return map[string]string{"username": vcenter.Username, "password": box.VCenter.Password() + "\n"}
}

func vsphereEndpoint() string {
	return fmt.Sprintf("vsphere: {url: %q, ca: %q}", box.VCenter.URL, box.VCenter.CA())
}

func (l *lab) addSiteSecret(name string, data map[string]string) {
	secret := named[corev1.Secret](l, name)
	secret.StringData = data
	require.NoError(l, l.Create(l.Context(), secret))
}

func TestOtherProvidersSecretsOutliveTheirMachines(t *testing.T) {
	l := newLab(t)
	l.addCluster("site: {secretName: kubevirt}")
	l.awaitCluster("False WaitingForSecret")
	l.addSiteSecret("kubevirt", map[string]string{"kubeconfig": string(box.KubeVirt.Kubeconfig), "namespace": "kube-node-lease"})
	l.addSiteSecret("vsphere", vsphereCredentials())
	l.addSiteSecret("oci", map[string]string{
		"tenancy": oci.Tenancy, "user": oci.User, "fingerprint": oci.Fingerprint, "key": oci.Key(), "passphrase": "", "region": oci.Region, "useInstancePrincipal": "false",
	})
	l.addMachine("$-kubevirt", withData, virtVM)
	l.addMachine("$-vsphere", withData, "site: {secretName: vsphere, "+vsphereEndpoint()+"}, "+vsphereVM)
	l.addMachine("$-oci", withData, fmt.Sprintf("site: {secretName: oci, oci: {compartmentId: %s, endpoints: {all: %q}, ca: %q, pollInterval: 0.25s}}, %s",
		box.OCI.Compartment, box.OCI.URL, box.OCI.CA(), ociVM))
	l.awaitRunning(3)
	assert.NoError(t, box.KubeVirt.Client.Get(t.Context(), client.ObjectKey{Namespace: "kube-node-lease", Name: l.expand("$-kubevirt")}, &virt.VirtualMachine{}))
	lists := l.requests.matching(`^GET \S+/secrets\?`)
	require.NotEmpty(t, lists)
	for _, list := range lists {
		assert.Contains(t, list, "labelSelector=lathe.cluster.x-k8s.io", "only the Secrets that it needs are cached")
	}

	l.worker.Stop(terminate)
	remove[corev1.Namespace](l, "$")
	l.await("the Secret's deletion", func() string { return wait.Unless(find[corev1.Secret](l, "vsphere").DeletionTimestamp != nil, "none") })
	l.startWorker()
	awaitGone[corev1.Namespace](l, "$")
	assert.Empty(t, l.vms())
}

func TestCredentialsRotateAndSitesAreRenamed(t *testing.T) {
	l := newLab(t)
	own := l.ownVCenter()
	l.addSiteSecret("login", map[string]string{"username": vcenter.Username, "password": own.Password()})
	l.addCluster("site: {name: vpshere}, controlPlaneEndpoint: {host: 192.0.2.10}")
	assert.Nil(t, l.awaitCluster(`Unknown SiteUnknown: there is no site "vpshere"`).Spec.Binding)
	patch[infrav1.LatheCluster](l, "$", fmt.Sprintf("spec: {site: {name: null, secretName: login, vsphere: {url: %q, ca: %q}}}", own.URL, own.CA()))
	l.addMachine("$-a", withData, vsphereVM)
	l.awaitReady("$-a", "True")

	own.SetPassword("rotated")
	own.ExpireSessions()
	l.awaitReady("$-a", "Unknown SiteLoginRefused")
	patch[corev1.Secret](l, "login", "stringData: {password: rotated}")
	l.awaitReady("$-a", "True")

	l.pointAt(own)
	patch[infrav1.LatheCluster](l, "$", "spec: {site: {name: vsphere, secretName: null, vsphere: null}}")
	l.await("the Secret to be let go", func() string {
		secret := find[corev1.Secret](l, "login")
		return wait.Unless(len(secret.Finalizers)+len(secret.Labels) == 0, secret.ObjectMeta)
	})
	assert.Equal(t, "vsphere", l.awaitReady("$-a", "True").Spec.Binding.Site.Name)
	l.deleteCluster()
	assert.Empty(t, own.VMs(""))
}

func TestAnExternallyManagedCluster(t *testing.T) {
	l := newLab(t)
	l.apply("{" + lathe + ", kind: LatheCluster, metadata: {name: $, annotations: {cluster.x-k8s.io/managed-by: terraform}}, " +
		"spec: {site: {name: oci}, controlPlaneEndpoint: {host: 192.0.2.10}}}")
	l.addBareCluster(ref("LatheCluster", "$"))
	require.NoError(t, l.Status().Patch(t.Context(), named[infrav1.LatheCluster](l, "$"), l.mergePatch("status: {initialization: {provisioned: true}}")))
	l.addMachine("$-a", withData, ociVM)
	l.awaitRunning(1)
	l.deleteCluster()
	assert.Empty(t, l.requests.matching(writes+`\S+/latheclusters/`))
	assert.Zero(t, l.calls(`\w+Cluster`))
}

// installForeignKind adds another provider's kind of cluster.
func installForeignKind(t *testing.T, kind, plural string) {
	var crd apiextensions.CustomResourceDefinition
	require.NoError(t, yaml.Unmarshal(fmt.Appendf(nil, `
metadata: {name: %[2]s.infrastructure.cluster.x-k8s.io, labels: {cluster.x-k8s.io/v1beta2: v1beta2}}
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names: {kind: %[1]s, plural: %[2]s}
  versions: [{name: v1beta2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`, kind, plural), &crd))
	require.NoError(t, box.Management.Install(&crd))
}

func TestAMachineInAnotherProvidersCluster(t *testing.T) {
	l := newLab(t)
	installForeignKind(t, "OCIManagedCluster", "ocimanagedclusters")
	l.apply("{apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: OCIManagedCluster, metadata: {name: $}, " +
		"spec: {controlPlaneEndpoint: {host: 192.0.2.10, port: 6443}}, status: {initialization: {provisioned: true}}}")
	l.addBareCluster(ref("OCIManagedCluster", "$"))
	l.addMachine("$-a", withData, ociVM)
	l.awaitReady("$-a", "False NoSite")
	patch[infrav1.LatheMachine](l, "$-a", "spec: {site: {name: oci}}")
	l.awaitRunning(1)
	assert.Regexp(t, `^ocid1\.instance`, l.node("$-a").Spec.ProviderID)
	l.deleteCluster()
}

func TestPoolsAndTheWatchFilter(t *testing.T) {
	l := newLab(t)
	pool := func(backend string) string {
		p := shared.pod("lathe-workers", nil)
		l.start(p, "--config", l.configFile, "--backends", backend).Await(serving)
		return p.addresses["--listen"]
	}
	args := []string{
		"--workers", pool("kubevirt"), "--backend-workers", "vsphere=" + pool("vsphere"), "--site-workers", "oci=" + pool("oci"),
		"--leader-elect",
	}
	l.restartController(args...)
	l.example("mixed")
	l.awaitRunning(4)

	// A second replica does nothing until the first has gone.
	leader := l.controller
	l.startController(args...)
	l.controller.Await("(?i)attempting to acquire")
	l.scale("$-oci", 2)
	l.awaitRunning(5)
	assert.Zero(t, l.calls(`\w+`))
	require.Zero(t, leader.Stop(terminate))
	l.deleteCluster()

	l.restartController("--watch-filter", "blue")
	l.addTemplate("other", "site: {name: vsphere}, "+vsphereVM)
	l.addTemplate("blue", "site: {name: vsphere}, "+vsphereVM)
	patch[infrav1.LatheMachineTemplate](l, "blue", "metadata: {labels: {cluster.x-k8s.io/watch-filter: blue}}")
	l.awaitTemplate("blue", "True")
	assert.Empty(t, find[infrav1.LatheMachineTemplate](l, "other").Status.Conditions)
}

func TestDescribeAndOrphans(t *testing.T) {
	l := newLab(t)
	l.addSiteSecret("login", vsphereCredentials())
	l.addCluster(onVSphere)
	l.addMachine("$-named", withData, vsphereVM)
	l.addMachine("$-inline", withData, "site: {secretName: login, "+vsphereEndpoint()+"}, "+vsphereVM)
	l.addMachine("$-waiting", noData, "build: WithData, "+vsphereVM)
	for _, name := range []string{"$-named", "$-inline"} {
		id := l.awaitMachine(name, "Bootstrapped", "True Confirmed").Spec.ProviderID
		output := l.lathe("machine", "describe", l.expand("$/"+name))
		assert.Regexp(t, `(?s)Step: +Ready, for \d+.*State: +RUNNING.*Id: +vm-\d+\n  Host: +DC0_C0_H\d\n  Task:`, output)
		assert.NotContains(t, output, box.VCenter.Password())
		answer, code := l.run("sh", "-c", regexp.MustCompile(`Ask again: +(.*)`).FindStringSubmatch(output)[1])
		require.Zero(t, code, answer)
		assert.Contains(t, answer, id)
	}
	l.awaitReady("$-waiting", "False WaitingForControlPlane")
	assert.Regexp(t, `(?s)Step: +WaitingForControlPlane.*nothing has been asked`, l.lathe("machine", "describe", l.expand("$/$-waiting")))

	l.controller.Stop(terminate)
	force[infrav1.LatheMachine](l, "$-inline")
	output := l.lathe("machine", "orphans", "--site", "vsphere")
	assert.Regexp(t, l.expand(`(?m)^vsphere +- +$ +$/\S+ +$-inline +RUNNING`), output)
	assert.NotContains(t, output, l.expand("$-named"))
	assert.Len(t, l.vms(), 2)

	l.worker.Stop(terminate)
	output, code := l.run(filepath.Join(bin, "lathe"), "machine", "describe", l.expand("$/$-named"))
	assert.Equal(t, 5, code)
	assert.Contains(t, output, "Provider ID:", "the object shows without a worker")
}

func TestSchemasAndWebhooks(t *testing.T) {
	l := newLab(t)
	for spec, complaint := range map[string]string{
		"":                                 "set exactly one of vsphere, kubevirt, oci",
		vsphereVM + ", " + ociVM:           "set exactly one of",
		"vsphere: {template: a, cpu: 2}":   `unknown field "spec.vsphere.cpu"`,
		"vsphere: {template: a, cpus: -1}": "spec.vsphere.cpus",
		"vsphere: {cloneMode: Instant}":    `spec.vsphere.cloneMode: Unsupported value`,
		"site: {}, " + vsphereVM:           "exactly one of name and secretName",
		"site: {name: a, vsphere: {url: b}}, " + vsphereVM:                       "only with secretName",
		"site: {secretName: a, vsphere: {password: b}}, " + vsphereVM:            `unknown field "spec.site.vsphere.password"`,
		"binding: {object: b, name: b, owner: c, site: {name: a}}, " + vsphereVM: "belongs to another object",
	} {
		assert.ErrorContains(t, l.tryApply("{"+lathe+", kind: LatheMachine, metadata: {name: a}, spec: {"+spec+"}}"), complaint)
	}

	l.addTemplate("a", "sshCheck: {}, "+vsphereVM)
	spec := find[infrav1.LatheMachineTemplate](l, "a").Spec.Template.Spec
	assert.Equal(t, []any{infrav1.BuildEarly, &infrav1.SSHCheck{Port: 22, TimeoutSeconds: 1200}}, []any{spec.Build, spec.SSHCheck})
	const change, trial = "spec: {template: {spec: {vsphere: {cpus: 4}}}}", "\nmetadata: {annotations: {topology.cluster.x-k8s.io/dry-run: ''}}"
	assert.ErrorContains(t, tryPatch[infrav1.LatheMachineTemplate](l, "a", change+trial), "spec.template.spec.vsphere: Forbidden")
	assert.Error(t, tryPatch[infrav1.LatheMachineTemplate](l, "a", change, client.DryRunAll))
	assert.NoError(t, tryPatch[infrav1.LatheMachineTemplate](l, "a", change+trial, client.DryRunAll))

	l.addCluster(onVSphere)
	l.addMachine("$-a", withData, vsphereVM)
	l.awaitReady("$-a", "True")
	for change, field := range map[string]string{
		"vsphere: {cpus: 4}": "vsphere", "providerID: other": "providerID", "binding: null": "binding", "binding: {owner: other}": "binding.owner",
	} {
		assert.ErrorContains(t, tryPatch[infrav1.LatheMachine](l, "$-a", "spec: {"+change+"}"), "spec."+field+": Forbidden")
	}
	for change, field := range map[string]string{"scope: a": "scope", "controlPlaneEndpoint: {port: 1}": "controlPlaneEndpoint", "binding: null": "binding"} {
		assert.ErrorContains(t, tryPatch[infrav1.LatheCluster](l, "$", "spec: {"+change+"}"), "spec."+field+": Forbidden")
	}
}
