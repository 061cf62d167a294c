package plan

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	"sigs.k8s.io/cluster-api/bootstrap/kubeadm/pkg/cloudinit"

	"github.com/cluster-api-lathe/lathe/internal/pki"
	"github.com/cluster-api-lathe/lathe/internal/testutil/guesttest"
)

// additions are lines of YAML for the plan's spec, its control plane and its first group.
type additions struct{ spec, controlPlane, group string }

func (a additions) render(t *testing.T, backend string, secrets map[string]map[string][]byte) *Objects {
	indent := func(lines string, width int) string {
		margin := strings.Repeat(" ", width)
		return margin + strings.ReplaceAll(lines, "\n", "\n"+margin) + "\n"
	}
	plan, err := example(
		t, backend,
		"  controlPlane:\n", indent(a.spec, 2)+"  controlPlane:\n"+indent(a.controlPlane, 4),
		"    - name: general\n", "    - name: general\n"+indent(a.group, 6),
	)
	require.NoError(t, err)
	return Render(plan, secrets)
}

func fromObject[T any](t *testing.T, object *unstructured.Unstructured) (typed T) {
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed))
	return typed
}

func controlPlaneConfig(t *testing.T, objects *Objects) bootstrapv1.KubeadmConfigSpec {
	require.Empty(t, objects.Findings)
	return fromObject[controlplanev1.KubeadmControlPlane](t, objects.Find(KubeadmControlPlane)).Spec.KubeadmConfigSpec
}

func workerConfig(t *testing.T, objects *Objects) bootstrapv1.KubeadmConfigSpec {
	require.Empty(t, objects.Findings)
	return fromObject[bootstrapv1.KubeadmConfigTemplate](t, objects.Find(ConfigTemplate)).Spec.Template.Spec
}

func contents(config bootstrapv1.KubeadmConfigSpec) map[string]string {
	files := map[string]string{}
	for _, file := range config.Files {
		files[file.Path] = file.Content
	}
	return files
}

func newCA(t *testing.T) *pki.Pair {
	ca, err := pki.NewCA(time.Now(), time.Hour)
	require.NoError(t, err)
	return ca
}

func TestMistakesInSettingsAreNamedOnce(t *testing.T) {
	ca := newCA(t)
	certificate := string(ca.CertPEM)
	trusted := func(text string) additions { return additions{spec: "trustedCAs: " + strconv.Quote(text)} }
	mirror := func(fields string) additions { return additions{spec: "registryMirrors: [{" + fields + "}]"} }
	const (
		oidc      = "oidc: {issuerURL: 'https://id.example.com', clientID: k}"
		proxy     = "proxy: {url: 'http://proxy:3128'}"
		apiServer = "\nkubeadm: {clusterConfiguration: {apiServer: {%s}}}"
		sshKey    = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"
	)
	for _, c := range []struct {
		finding string
		additions
	}{
		{"spec.proxy.url: must be http:// or https://", additions{spec: "proxy: {url: 'proxy.example.com:3128'}"}},
		{"spec.proxy.url: must be http:// or https://", additions{spec: "proxy: {url: 'http://a$(b):3128'}"}},
		{"spec.proxy.url: can have no user name or password", additions{spec: "proxy: {url: 'http://me:hunter2@proxy'}"}},
		{"spec.proxy.url: can have no path", additions{spec: "proxy: {url: 'http://proxy/;reboot'}"}},
		{"spec.proxy.noProxy[1]: \"a, b\" is not one host", additions{spec: "proxy: {url: 'http://proxy', noProxy: ['*.a.b', 'a, b']}"}},
		{"spec.registryMirrors[0].url: must be https://", mirror("url: harbor.example.com")},
		{"spec.registryMirrors[0].url: can have no user name", mirror("url: 'https://me:hunter2@harbor'")},
		{"spec.registryMirrors[0].url: can have only letters", mirror(`url: 'https://harbor/a"b'`)},
		{"spec.registryMirrors[0].url: must start with https://", mirror("url: 'http://harbor', secretName: s")},
		{"spec.registryMirrors[1].url: is an earlier mirror's", mirror("url: 'https://harbor/a'}, {url: 'https://harbor/v2/a/'")},
		{"spec.registryMirrors[0].registries[0]: \"../../cron.d\" is not", mirror("url: 'https://harbor', registries: [../../cron.d]")},
		{"spec.registryMirrors[0].ca: must be whole certificates", mirror("url: 'https://harbor', ca: ca.crt")},
		{"spec.trustedCAs: has a private key", trusted(certificate + string(ca.KeyPEM))},
		{"spec.trustedCAs: must be whole certificates", trusted(certificate + certificate[:100])},
		{"spec.trustedCAs: must be whole certificates", trusted(strings.ReplaceAll(certificate, "\n", " "))},
		{"spec.trustedCAs: has 17 certificates", trusted(strings.Repeat(certificate, 17))},
		{"spec.ntpServers[0]: \"a: b\" is not", additions{spec: "ntpServers: ['a: b']"}},
		{"spec.ntpServers[0]: \"123\" is not", additions{spec: "ntpServers: ['123']"}},
		{"spec.sshKeys[0]: must be one public key", additions{spec: "sshKeys: ['" + sshKey + " {#me']"}},
		{`spec.kubelet: unknown field "maxpods"`, additions{spec: "kubelet: {maxpods: 5}"}},
		{"spec.workers[0].kubelet: json: cannot unmarshal string", additions{group: "kubelet: {maxPods: many}"}},
		{"spec.kubelet.maxPods: cannot be negative", additions{spec: "kubelet: {maxPods: -5}"}},
		{"spec.kubelet.systemReserved: takes text, so put", additions{spec: "kubelet: {systemReserved: {cpu: 1}}"}},
		{`spec.kubelet.systemReserved: "cpu" must be a quantity`, additions{spec: "kubelet: {systemReserved: {cpu: 5%, memory: 1Gi}}"}},
		{`spec.kubelet.evictionHard: "pid.available" must be`, additions{spec: "kubelet: {evictionHard: {pid.available: a, nodefs.available: 5%}}"}},
		{"spec.kubelet.kind: must be KubeletConfiguration", additions{spec: "kubelet: {kind: Policy}"}},
		{"spec.kubelet: takes 7020 bytes", additions{spec: "kubelet: {clusterDomain: " + strings.Repeat("a", 7000) + "}"}},
		{"spec.controlPlane.certSANs[0]: \"a b\" is not", additions{controlPlane: "certSANs: [a b]"}},
		{"spec.controlPlane.oidc.issuerURL: must be https://", additions{controlPlane: "oidc: {issuerURL: 'http://id', clientID: k}"}},
		{"spec.controlPlane.audit.policy.rules[0].level: Unsupported value", additions{controlPlane: "audit: {policy: {rules: [{level: All}]}}"}},
		{"spec.controlPlane.audit.policy.rules: needs at least one", additions{controlPlane: "audit: {policy: {}}"}},

		{
			"spec.proxy: conflicts with spec.workers[0].kubeadm.files[0]",
			additions{spec: proxy, group: "kubeadm: {files: [{path: " + proxyDropIn + ", content: a}]}"},
		},
		{
			"spec.registryMirrors: conflicts with spec.controlPlane.kubeadm.files[0]",
			additions{
				spec:         mirror("url: 'https://harbor', registries: [docker.io]").spec,
				controlPlane: "kubeadm: {files: [{path: /etc/containerd/certs.d/docker.io/hosts.toml, content: a}]}",
			},
		},
		{
			"spec.trustedCAs: conflicts with spec.workers[0].kubeadm.format",
			additions{spec: trusted(certificate).spec, group: "kubeadm: {format: ignition}"},
		},
		{
			"spec.ntpServers: conflicts with spec.workers[0].kubeadm.ntp",
			additions{spec: "ntpServers: [a]", group: "kubeadm: {ntp: {enabled: false}}"},
		},
		{
			"spec.kubelet.maxPods: conflicts with spec.workers[0].kubeadm.joinConfiguration.nodeRegistration.kubeletExtraArgs[0]",
			additions{
				spec:  "kubelet: {maxPods: 5}",
				group: "kubeadm: {joinConfiguration: {nodeRegistration: {kubeletExtraArgs: [{name: max-pods, value: '9'}]}}}",
			},
		},
		{
			"spec.kubelet.staticPodPath: conflicts with spec.controlPlane.kubeadm.initConfiguration.nodeRegistration.kubeletExtraArgs[0]",
			additions{
				spec:         "kubelet: {staticPodPath: /a}",
				controlPlane: "kubeadm: {initConfiguration: {nodeRegistration: {kubeletExtraArgs: [{name: pod-manifest-path, value: /b}]}}}",
			},
		},
		{
			"spec.workers[0].kubelet: conflicts with spec.workers[0].kubeadm.files[0]",
			additions{group: "kubelet: {maxPods: 5}\nkubeadm: {files: [{path: /p/kubeletconfiguration0+strategic.yaml, content: a}]}"},
		},
		{
			"spec.controlPlane.oidc: conflicts with " + apiServerPath + ".extraArgs[0]",
			additions{controlPlane: oidc + fmt.Sprintf(apiServer, "extraArgs: [{name: oidc-client-id, value: a}]")},
		},
		{
			"spec.proxy: conflicts with " + apiServerPath + ".extraEnvs[0]",
			additions{spec: proxy, controlPlane: oidc + fmt.Sprintf(apiServer, "extraEnvs: [{name: no_proxy, value: a}]")},
		},
		{
			"spec.controlPlane.audit: conflicts with " + apiServerPath + ".extraArgs[0]",
			additions{controlPlane: "audit: {}" + fmt.Sprintf(apiServer, "extraArgs: [{name: audit-log-path, value: '-'}]")},
		},
		{
			"spec.controlPlane.audit: conflicts with " + apiServerPath + ".extraVolumes[0]",
			additions{controlPlane: "audit: {}" + fmt.Sprintf(apiServer, "extraVolumes: [{name: a, hostPath: /a, mountPath: /var/log/kubernetes/audit/}]")},
		},
	} {
		findings := c.render(t, "vsphere", nil).Findings
		if assert.Len(t, findings, 1, c.finding) {
			assert.Contains(t, findings[0].Field+": "+findings[0].Message, c.finding)
			assert.NotContains(t, findings[0].Message, "hunter2")
		}
	}
}

func TestUsersTextReachesTheGuestUnchanged(t *testing.T) {
	const text = "{{ v1.local_hostname }} {% if %} {# $(a) `b` 'c' \"d\" \\e: #f é\u0085\n- g"
	quoted, err := json.Marshal(text)
	require.NoError(t, err)
	typed := strings.ReplaceAll(string(quoted), "\u0085", `\u0085`)
	config := controlPlaneConfig(t, additions{
		spec: "kubelet: {resolvConf: " + typed + "}",
		controlPlane: "oidc: {issuerURL: 'https://id.example.com', clientID: " + typed + "}\n" +
			"audit: {policy: {rules: [{level: None, users: [" + typed + "]}]}}",
	}.render(t, "oci", nil))

	data, err := cloudinit.NewNode(&cloudinit.NodeInput{BaseUserData: cloudinit.BaseUserData{AdditionalFiles: config.Files}})
	require.NoError(t, err)
	var read struct {
		Files []bootstrapv1.File `json:"write_files"`
	}
	require.NoError(t, json.Unmarshal([]byte(guesttest.Read(t, data).Config), &read))

	files := contents(bootstrapv1.KubeadmConfigSpec{Files: read.Files})
	for _, path := range []string{oidcFile, auditPolicyFile, defaultPatchDirectory + "/" + kubeletPatchName} {
		written, err := base64.StdEncoding.DecodeString(strings.TrimSpace(files[path]))
		require.NoError(t, err)
		assert.Contains(t, string(written), string(quoted), path)
	}
}

func TestHowACertificateWasSavedRollsNoMachine(t *testing.T) {
	certificate := string(newCA(t).CertPEM)
	templateName := func(text string) string {
		objects := additions{spec: "trustedCAs: " + strconv.Quote(text)}.render(t, "vsphere", nil)
		require.Empty(t, objects.Findings)
		return objects.Find(ConfigTemplate).GetName()
	}
	for _, saved := range []string{
		strings.ReplaceAll(certificate, "\n", "\r\n"),
		strings.TrimSpace(certificate),
		"Bag Attributes\nsubject=CN = Root\n" + certificate + "\n\n",
	} {
		assert.Equal(t, templateName(certificate), templateName(saved), saved)
	}
}

func TestTheProxySparesTheClusterItself(t *testing.T) {
	settings := additions{
		spec:         "proxy: {url: 'http://proxy:3128', noProxy: ['*.corp', 10.0.0.0/8]}\nnetwork: {pods: [100.64.0.0/16]}",
		controlPlane: "oidc: {issuerURL: 'https://id.example.com', clientID: k}\nexternalEtcd: ['https://etcd.example.com:2379']",
		group:        "kubeadm: {preKubeadmCommands: [before], postKubeadmCommands: [after]}",
	}
	objects := settings.render(t, "vsphere", nil)

	const direct = "localhost,127.0.0.1,::1,.svc,.cluster.local,169.254.169.254,100.64.0.0/16,10.96.0.0/12,192.0.2.13,.corp,10.0.0.0/8"
	worker := workerConfig(t, objects)
	assert.Contains(t, contents(worker)[proxyEnvFile], "\nno_proxy="+direct+"\n")
	assert.Equal(t, []string{"sh /etc/lathe/prepare.sh || exit 1", ". " + proxyProfile, "before", unsetProxy}, worker.PreKubeadmCommands)
	assert.Equal(t, []string{". " + proxyProfile, "after"}, worker.PostKubeadmCommands)
	assert.Contains(
		t,
		*controlPlaneConfig(t, objects).ClusterConfiguration.APIServer.ExtraEnvs,
		bootstrapv1.EnvVar{EnvVar: corev1.EnvVar{Name: "NO_PROXY", Value: direct + ",0.0.0.0/0,::/0,etcd.example.com"}},
	)
}

func TestAMachineAddsAnEndpointThatLatheMakesToNoProxy(t *testing.T) {
	files := contents(workerConfig(t, additions{spec: "proxy: {url: 'http://proxy:3128'}"}.render(t, "kubevirt", nil)))
	script, _, _ := strings.Cut(files[prepareScript], "systemctl")
	for line, host := range map[string]string{
		"controlPlaneEndpoint: 10.0.0.7:6443":              "10.0.0.7",
		"    apiServerEndpoint: api.example.com:443":       "api.example.com",
		"    apiServerEndpoint: '[2001:db8::1:6443]:6443'": "2001:db8::1:6443",
	} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(dir+"/kubeadm.yaml", []byte("kind: A\n"+line+"\ntoken: b\n"), 0o600))
		require.NoError(t, os.WriteFile(dir+"/proxy.env", []byte(files[proxyEnvFile]), 0o600))
		inDir := strings.NewReplacer("/run/kubeadm", dir, "/etc/lathe", dir, "/etc/kubeadm.yml", dir+"/absent").Replace(script)

		printed, err := exec.Command("sh", "-c", inDir+". "+dir+"/proxy.env; echo $NO_PROXY $no_proxy").CombinedOutput()

		require.NoError(t, err, string(printed))
		assert.Equal(t, 2, strings.Count(string(printed), ",10.95.0.0/16,"+host), string(printed))
	}
}

func TestKubeletSettingsJoinTheUsersPatches(t *testing.T) {
	objects := additions{
		spec:  "kubelet: {maxPods: 50, systemReserved: {cpu: 100m, memory: 1Gi}}",
		group: "kubelet: {kind: KubeletConfiguration, systemReserved: {cpu: '1'}}\nkubeadm: {joinConfiguration: {patches: {directory: /mine/}}}",
	}.render(t, "vsphere", nil)

	assert.JSONEq(t, `{"maxPods": 50, "systemReserved": {"cpu": "1", "memory": "1Gi"}}`, contents(workerConfig(t, objects))["/mine/"+kubeletPatchName])
	controlPlane := controlPlaneConfig(t, objects)
	assert.JSONEq(t, `{"maxPods": 50, "systemReserved": {"cpu": "100m", "memory": "1Gi"}}`, contents(controlPlane)["/etc/kubernetes/patches/"+kubeletPatchName])
	assert.Equal(t, "/etc/kubernetes/patches", controlPlane.InitConfiguration.Patches.Directory)
	assert.Equal(t, "/etc/kubernetes/patches", controlPlane.JoinConfiguration.Patches.Directory)
}

func TestASectionThatThePlanEmptiesKeepsADefault(t *testing.T) {
	live := fromObject[controlplanev1.KubeadmControlPlane](t, additions{controlPlane: "audit: {}"}.render(t, "oci", nil).Find(KubeadmControlPlane))
	keptWith := func(live controlplanev1.KubeadmControlPlane) bootstrapv1.KubeadmConfigSpec {
		objects := additions{}.render(t, "oci", nil)
		require.NoError(t, objects.KeepKubeadmSections(&live))
		return controlPlaneConfig(t, objects)
	}
	kept := keptWith(live)
	assert.Equal(t, "registry.k8s.io/coredns", kept.ClusterConfiguration.DNS.ImageRepository)
	assert.Zero(t, kept.InitConfiguration)

	live.Spec.KubeadmConfigSpec.ClusterConfiguration.ImageRepository = "registry.example.com"
	assert.Zero(t, keptWith(live).ClusterConfiguration, "a repository that was set by hand also serves CoreDNS")
}
