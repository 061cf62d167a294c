package upgrade

import (
	"maps"
	"os"
	"path/filepath"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// This file installs Lathe, and does the kubelet's part: it runs each Deployment's program with the Deployment's
// ServiceAccount and the operator's certificates.

// The operator's Secrets.
const (
	caSecret         = "lathe-ca"
	workersSecret    = "lathe-workers-tls"
	controllerSecret = "lathe-controller-tls"
	webhooksSecret   = "lathe-webhooks-tls"
)

// install applies a version's CRDs, roles, webhooks and Deployments.
func (l *lab) install(v version) {
	kubectl, err := l.management.Program("kubectl")
	require.NoError(l, err)
	run(l.T, kubectl, "--kubeconfig", l.management.KubeconfigFile, "--cache-dir", l.TempDir(),
		"apply", "--server-side", "--force-conflicts", "--kustomize", filepath.Join(v.source, "deploy/base"))
}

// startOperator returns once the operator has checked every certificate, which it shows by reporting the CA's expiry.
func (l *lab) startOperator(v version) {
	r := rig.New(l.T, v.bin, l.sites)
	l.operator = r.Launch("lathe-controller", "operator", "--kubeconfig", r.Write(l.kubeconfig(l.token("lathe-operator"))))
	wait.For(l, "the operator to check the certificates", func() string {
		expiry := l.operator.Metric(`lathe_certificate_expiry_timestamp_seconds\{secret="` + caSecret + `"`)
		return wait.Unless(expiry > 0, l.operator.Tail(1))
	})
}

// startWorker returns once the worker has read all its sites.
func (l *lab) startWorker(v version) {
	r := rig.New(l.T, v.bin, l.sites)
	if l.workerAddress == "" {
		l.workerAddress = r.FreeAddress()
	}
	l.worker = r.Launch("lathe-server",
		"--config", r.ConfigFile(), "--listen", l.workerAddress, "--tls-dir", l.mount(workersSecret), "--writers", "lathe-controller,admin:*")
	l.worker.Await(`"msg":"serving"`)
	l.worker.AwaitSites()
}

// startController returns once the controller serves its webhooks.
func (l *lab) startController(v version) {
	// A Service's address is on loopback here, so the controller can listen on it.
	var webhooks corev1.Service
	require.NoError(l, l.get(system, "lathe-webhooks", &webhooks))
	token := l.token("lathe-controller")
	inventoryFlags, err := l.forklift.Flags(l.TempDir(), token)
	require.NoError(l, err)

	r := rig.New(l.T, v.bin, l.sites)
	health := r.FreeAddress()
	l.controller = r.Launch("lathe-controller", append(inventoryFlags,
		"--kubeconfig", r.Write(l.kubeconfig(token)), "--health-listen", health,
		"--workers", l.workerAddress, "--tls-dir", l.mount(controllerSecret),
		"--webhook-listen", webhooks.Spec.ClusterIP+":9443", "--webhook-cert-dir", l.mount(webhooksSecret),
		"--vddk-image", "registry.example.com/vddk",
		// An unanswered Create holds a deletion up for this long.
		"--call-timeout", "15s",
	)...)
	require.NoError(l, capi.AwaitReady(l.Context(), health))
}

// terminate stops a program as a rolling update does.
func (l *lab) terminate(program *rig.Program) {
	l.Helper()
	require.Zero(l, program.Stop(syscall.SIGTERM))
}

func (l *lab) replaceWorker(v version) {
	l.terminate(l.worker)
	l.startWorker(v)
}

func (l *lab) token(serviceAccount string) string {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: system, Name: serviceAccount}}
	request := &authenticationv1.TokenRequest{}
	require.NoError(l, l.management.Client.SubResource("token").Create(l.Context(), account, request))
	return request.Status.Token
}

// kubeconfig is the administrator's, with a token in place of the administrator's credentials.
func (l *lab) kubeconfig(token string) []byte {
	config, err := clientcmd.Load(l.management.Kubeconfig)
	require.NoError(l, err)
	for user := range config.AuthInfos {
		config.AuthInfos[user] = &clientapi.AuthInfo{Token: token}
	}
	text, err := clientcmd.Write(*config)
	require.NoError(l, err)
	return text
}

// certificateFiles returns the files of one of the operator's Secrets, and the trust bundle.
func (l *lab) certificateFiles(secretName string) map[string]string {
	var (
		secret corev1.Secret
		trust  corev1.ConfigMap
	)
	require.NoError(l, l.get(system, secretName, &secret))
	require.NoError(l, l.get(system, "lathe-trust", &trust))
	files := maps.Clone(trust.Data)
	for name, content := range secret.Data {
		files[name] = string(content)
	}
	return files
}

// mount returns a folder like a pod's certificate volume.
func (l *lab) mount(secretName string) string {
	dir := l.TempDir()
	for name, content := range l.certificateFiles(secretName) {
		require.NoError(l, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

// upgradeOperator checks that the new operator keeps the release's CA and certificates, and can sign with that CA.
func (l *lab) upgradeOperator(v version) {
	before := map[string]map[string]string{}
	for _, name := range []string{caSecret, workersSecret, controllerSecret, webhooksSecret} {
		before[name] = l.certificateFiles(name)
	}
	l.terminate(l.operator)
	l.startOperator(v)
	for name, files := range before {
		assert.Equal(l, files, l.certificateFiles(name), "Secret %s and the trust bundle", name)
	}
	l.awaitGone("", "lathe-controller", &rbacv1.ClusterRole{})

	// Each later controller shows the new certificate to workers that have the release's.
	l.delete(system, controllerSecret, &corev1.Secret{})
	wait.For(l, "a new certificate for the controller", func() string {
		err := l.get(system, controllerSecret, &corev1.Secret{})
		require.NoError(l, client.IgnoreNotFound(err))
		return wait.Unless(err == nil, err)
	})
	assert.Equal(l, before[caSecret], l.certificateFiles(caSecret))
}
