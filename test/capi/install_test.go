package capi

import (
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/clients"
	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/pki"
	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/kube"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/test/internal/peers"
	"github.com/cluster-api-lathe/lathe/test/internal/process"
)

// newHome is a management cluster of a test's own, whose workload clusters are still the sandbox's API server.
func newHome(t *testing.T, namespace string, besidesCore ...capi.Part) *installation {
	return newHomeWithPeers(t, namespace, nil, besidesCore...)
}

// newHomeWithPeers also has the CRDs of the old providers for some backends, before the garbage collector looks for kinds.
func newHomeWithPeers(t *testing.T, namespace string, backends []string, besidesCore ...capi.Part) *installation {
	plane := must(kube.Start())
	t.Cleanup(func() { assert.NoError(t, plane.Close()) })
	management := must(capi.Start(t.Context(), plane, append(besidesCore, capi.Core)...))
	t.Cleanup(management.Close)
	require.NoError(t, peers.Install(management, backends...))
	require.NoError(t, management.RunStandIn(box.KubeVirt.Kubeconfig))
	require.NoError(t, management.CollectGarbage(management.KubeconfigFile))
	home := install(management, namespace)
	t.Cleanup(home.close)
	return home
}

// installed is a lab whose three programs run with their shipped arguments alone.
type installed struct {
	*lab
	operator        *process.Process
	operatorLog     *proxy
	operatorMetrics string
	workerPod       pod
	controllerPod   pod
}

// TestAnInstallation runs alone, since a rotation in seconds cannot wait for a busy machine.
func TestAnInstallation(t *testing.T) {
	i := &installed{lab: bareLab(t, newHome(t, "lathe-elsewhere"))}
	i.operatorLog = newProxy(i.home.account("lathe-operator"), t.TempDir())
	t.Cleanup(i.operatorLog.Close)
	i.startOperator()
	i.workerPod = i.home.pod("lathe-workers", map[string]string{"--listen": i.address})
	i.worker, i.workerMetrics = i.start(i.workerPod), i.workerPod.addresses["--metrics-listen"]
	i.controllerPod = i.home.pod("lathe-controller", map[string]string{"--workers": i.address, "--webhook-listen": i.home.webhookAddress()})
	i.controller, i.metrics = i.start(i.controllerPod, "--kubeconfig", i.requests.kubeconfig), i.controllerPod.addresses["--metrics-listen"]
	require.NoError(t, capi.AwaitReady(t.Context(), i.controllerPod.addresses["--health-listen"]))
	i.worker.Await(serving)

	i.checkComponents()
	i.addTheFirstSite()
	i.checkMonitoring()
	i.rotateThreeTimes()
	// The next steps take the controller's rights away for moments. If it renewed its Lease in one of them, the
	// refusal would look like a right that the shipped role lacks.
	require.Zero(t, i.controller.Stop(terminate))
	i.repairEachObject()
	i.leaveANewerReleaseAlone()
}

func (i *installed) startOperator(args ...string) {
	if i.operator != nil {
		require.Zero(i, i.operator.Stop(terminate))
	}
	p := i.home.pod("lathe-operator", nil)
	i.operator, i.operatorMetrics = i.start(p, append(args, "--kubeconfig", i.operatorLog.kubeconfig)...), p.addresses["--metrics-listen"]
}

func (i *installed) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: i.home.namespace, Name: name}
}

func (i *installed) certificate(secretName string) *x509.Certificate {
	var secret corev1.Secret
	_ = i.home.Client.Get(i.Context(), i.key(secretName), &secret) // The caller waits for it.
	if bundle, _ := pki.ReadBundle(secret.Data[pki.CertFile]); len(bundle) > 0 {
		return bundle[0]
	}
	return &x509.Certificate{}
}

func (i *installed) operatorEvents() string {
	var (
		list  eventsv1.EventList
		lines []string
	)
	require.NoError(i, i.home.Client.List(i.Context(), &list, client.InNamespace(i.home.namespace)))
	for _, event := range list.Items {
		// The API server itself warns of a new Service if its cache has the Service before the IPAddress.
		if event.Reason == "ClusterIPNotAllocated" {
			continue
		}
		lines = append(lines, event.Type+" "+event.Reason+": "+event.Note)
	}
	return strings.Join(lines, "\n")
}

func (i *installed) checkComponents() {
	var (
		deployments appsv1.DeploymentList
		crd         apiextensions.CustomResourceDefinition
	)
	require.NoError(i, i.home.Client.List(i.Context(), &deployments, client.InNamespace(i.home.namespace)))
	require.Len(i, deployments.Items, 3)
	for _, deployment := range deployments.Items {
		spec := deployment.Spec.Template.Spec
		assert.Regexp(i, `^registry\.example\.com/lathe-\w+:`+version, spec.Containers[0].Image)
		pod := &corev1.Pod{Spec: spec}
		pod.Namespace, pod.Name = deployment.Namespace, deployment.Name
		assert.NoError(i, i.home.Client.Create(i.Context(), pod, client.DryRunAll), "the namespace admits only restricted pods")
	}
	require.NoError(i, i.home.Client.Get(i.Context(), client.ObjectKey{Name: "lathemachines." + infrav1.GroupVersion.Group}, &crd))
	assert.EqualValues(i, 1, crd.Generation, "clusterctl's substitutions have left the schema as it was")
	assert.NoError(i, i.certificate("lathe-workers-tls").VerifyHostname("lathe-workers."+i.home.namespace+".svc"))
	for account, rights := range map[string][]string{
		"lathe-workers":    {"get secrets", "list lathemachines"},
		"lathe-controller": {"update secrets/lathe-ca", "update validatingwebhookconfigurations/lathe", "create services"},
		"lathe-operator":   {"list lathemachines", "get secrets/lathe-sites", "update clusterroles/admin"},
	} {
		for _, right := range rights {
			answer, _ := i.run("sh", "-c", fmt.Sprintf("kubectl auth can-i %s -n %[2]s --as system:serviceaccount:%[2]s:%s 2>/dev/null", right, i.home.namespace, account))
			assert.Equal(i, "no\n", answer, "%s may %s", account, right)
		}
	}
}

// addTheFirstSite runs the manual's command.
func (i *installed) addTheFirstSite() {
	i.example("vsphere")
	i.awaitCluster("Unknown SiteUnknown: .*this worker has no sites")
	dir := filepath.Dir(i.write("lathe.yaml", fmt.Sprintf(
		"sites: {vsphere: {vsphere: {url: %q, username: lathe, passwordFile: lab.password, ca: %q}, tenants: [$]}}", box.VCenter.URL, box.VCenter.CA())))
	require.NoError(i, os.WriteFile(dir+"/lab.password", []byte(box.VCenter.Password()), 0o600))
	command := regexp.MustCompile("(?s)kubectl create secret generic lathe-sites.*?\n```").Find(must(os.ReadFile(root + "/docs/install.md")))
	output, code := i.run("sh", "-c", "cd "+dir+" && "+strings.ReplaceAll(strings.TrimSuffix(string(command), "```"), "lathe-system", i.home.namespace))
	require.Zero(i, code, output)
	i.awaitRunning(3)
	assert.Regexp(i, "vsphere +vsphere .*HEALTHY", i.lathe("site", "list"))
	assert.Regexp(i, `"msg":"audit","client":"lathe-controller",.*"call":"MachineService/Create",.*"outcome":"OK"`, i.worker.String())
	assert.Empty(i, i.operatorLog.matching(writes+`\S+/(services|serviceaccounts|\w*roles|\w*bindings|namespaces)/[^/]+$`), "a new installation needs no repair")

	reader := i.TempDir()
	i.lathe("certs", "admin", "--read-only", "-n", i.home.namespace, "--out", reader)
	output, code = i.run(filepath.Join(bin, "lathe"), "machine", "delete", "any", "--site", "vsphere", "--tls-dir", reader)
	assert.Equal(i, 6, code)
	assert.Contains(i, output, `client "reader:admin" may not write`)
}

func (i *installed) checkMonitoring() {
	// This gives the counter of errors a sample.
	i.run(filepath.Join(bin, "lathe"), "machine", "create", "none", "-f", i.write("spec.yaml", "vsphere: {template: none}"))
	scraped := scrape(i.metrics) + scrape(i.workerMetrics) + scrape(i.operatorMetrics)
	for _, file := range []string{"alerts.yaml", "dashboard.json"} {
		names := regexp.MustCompile(`\b(lathe|grpc_server)_\w+`).FindAllString(string(must(os.ReadFile(filepath.Join(release, file)))), -1)
		require.NotEmpty(i, names)
		for _, name := range names {
			assert.True(i, regexp.MustCompile(`(?m)^`+name+`[{ ]`).MatchString(scraped), "%s has %s, which no program reports", file, name)
		}
	}
}

func (i *installed) rotateThreeTimes() {
	dial := func() *clients.Client {
		return must(clients.New(i.address, clients.WithTLSDir(i.controllerPod.mounts["/etc/lathe/tls"]), clients.WithMaxAttempts(1)))
	}
	lasting, selector := dial(), &lathev1.Selector{Site: "vsphere", Tenant: i.name}
	defer func() { _ = lasting.Close() }()
	ctx, stop := context.WithCancel(i.Context())
	defer stop()
	var (
		watching sync.WaitGroup
		ended    error
	)
	stream := must(lasting.Machines.Watch(ctx, &lathev1.WatchMachinesRequest{Ref: selector}))
	watching.Go(func() {
		for ended == nil {
			_, ended = stream.Recv()
		}
	})

	first, signers := i.certificate("lathe-ca"), map[string]bool{}
	i.startOperator("--propagation=7s", "--ca-overlap=7s", "--ca-lifetime=45s", "--ca-renew-before=30s", "--leaf-lifetime=30s", "--leaf-renew-before=20s")
	wait.Steadily(i, "three rotations", func() string {
		// Only a new connection shows a certificate.
		fresh := dial()
		defer func() { _ = fresh.Close() }()
		for _, caller := range []*clients.Client{fresh, lasting} {
			_, err := caller.Machines.List(ctx, &lathev1.ListMachinesRequest{Ref: selector})
			require.NoError(i, err)
		}
		template := must(manifest.Read([]byte("{" + lathe + ", kind: LatheMachineTemplate, metadata: {name: a}, spec: {template: {spec: {" + vsphereVM + "}}}}")))[0]
		require.NoError(i, i.Create(ctx, template, client.DryRunAll), "the webhooks")

		files := must(pki.Open(i.workerPod.mounts["/etc/lathe/tls"], nil))
		if signer := files.Certificate().Leaf.Issuer.CommonName; signer != first.Subject.CommonName {
			signers[signer] = true
		}
		trusted, _ := pki.ReadBundle(must(pki.ReadFile(i.workerPod.mounts["/etc/lathe/tls"], pki.CAFile)))
		require.False(i, len(signers) > 1 && slices.ContainsFunc(trusted, first.Equal), "the first CA is retired after the overlap")
		return wait.Unless(len(signers) >= 3, signers)
	})
	stop()
	watching.Wait()
	assert.ErrorContains(i, ended, "Canceled")
	assert.NotContains(i, i.operatorEvents(), "Warning")
	assert.NotContains(i, i.kubectl("get", "events"), "WorkerUnreachable")

	// A brief CA that stayed in the bundle would expire during a later step, which expects the operator to write nothing.
	i.startOperator("--propagation=2s", "--ca-overlap=2s")
	isBrief := func(certificate *x509.Certificate) bool {
		return certificate.NotAfter.Sub(first.NotBefore).Hours() < 100
	}
	i.await("only lasting certificates", func() string {
		trusted, _ := pki.ReadBundle(must(pki.ReadFile(i.workerPod.mounts["/etc/lathe/tls"], pki.CAFile)))
		certificates := append(trusted, i.certificate("lathe-workers-tls"), i.certificate("lathe-ca"))
		return wait.Unless(!slices.ContainsFunc(certificates, isBrief), "a brief one")
	})
	i.startOperator("--propagation=2s")
	i.damageCertificates()
}

func (i *installed) damageCertificates() {
	for _, name := range []string{"lathe-controller-tls", "lathe-ca"} {
		secret := &corev1.Secret{}
		secret.Namespace, secret.Name = i.home.namespace, name
		before := i.certificate(name)
		require.NoError(i, i.home.Client.Patch(i.Context(), secret, i.mergePatch("stringData: {tls.key: '-----BEGIN PRIVATE KEY----- planted-marker'}")))
		i.await(name+" to be replaced", func() string {
			now, leaf := i.certificate(name), i.certificate("lathe-controller-tls")
			return wait.Unless(now.Raw != nil && !now.Equal(before) && leaf.CheckSignatureFrom(i.certificate("lathe-ca")) == nil, "not yet")
		})
	}
	i.awaitMatch("the operator's events", "(?s).*Warning CADamaged", i.operatorEvents)
	i.awaitMatch("the operator's events", "(?s).*Warning Issued: the certificate in Secret lathe-controller-tls was damaged", i.operatorEvents)
	i.hasNoSecret("the operator's events", i.operatorEvents())
}

// managed has the installed objects that the operator keeps.
func (i *installed) managed() (objects []*unstructured.Unstructured) {
	for _, object := range must(manifest.Read(must(os.ReadFile(filepath.Join(i.home.Dir, "components.yaml"))))) {
		if object.GetAnnotations()["lathe.cluster.x-k8s.io/revision"] != "" {
			objects = append(objects, object)
		}
	}
	require.Len(i, objects, 18)
	return objects
}

// substance is an object without what a repair may change.
func (i *installed) substance(of *unstructured.Unstructured) string {
	live := of.DeepCopy()
	if err := i.home.Client.Get(i.Context(), client.ObjectKeyFromObject(of), live); apierrors.IsNotFound(err) {
		return "missing"
	}
	kept := live.GetLabels()
	delete(kept, "theirs")
	live.Object["metadata"] = kept
	return regexp.MustCompile(`127\.\d+\.\d+\.\d+`).ReplaceAllString(fmt.Sprint(live.Object), "an address")
}

func (i *installed) repairEachObject() {
	edits := map[string]string{
		"Namespace": "metadata: {labels: {pod-security.kubernetes.io/enforce: null}}", "ServiceAccount": "automountServiceAccountToken: false",
		"Service": "spec: {selector: {other: x}, ports: [{port: 1}]}", "Role": "rules: []", "ClusterRole": "rules: []",
		"RoleBinding": "subjects: []", "ClusterRoleBinding": "subjects: []",
		"MutatingWebhookConfiguration": "webhooks: []", "ValidatingWebhookConfiguration": "webhooks: []",
	}
	for _, object := range i.managed() {
		what, before := object.GetKind()+" "+object.GetName(), i.substance(object)
		repaired := func() {
			i.await(what+" to be repaired", func() string { return wait.Unless(i.substance(object) == before, i.substance(object)) })
		}
		edited := object.DeepCopy()
		require.NoError(i, i.home.Client.Patch(i.Context(), edited, i.mergePatch("metadata: {labels: {theirs: a, cluster.x-k8s.io/provider: null}, annotations: {theirs: b}}")))
		require.NoError(i, i.home.Client.Patch(i.Context(), edited, i.mergePatch(edits[object.GetKind()])))
		repaired()
		require.NoError(i, i.home.Client.Get(i.Context(), client.ObjectKeyFromObject(object), edited))
		assert.Equal(i, "ab", edited.GetLabels()["theirs"]+edited.GetAnnotations()["theirs"], what)
		// The operator cannot outlive its own namespace or account.
		if object.GetKind() != "Namespace" && what != "ServiceAccount lathe-operator" {
			require.NoError(i, i.home.Client.Delete(i.Context(), object))
			repaired()
		}
	}

	require.Zero(i, i.operator.Stop(terminate))
	wanted := map[*unstructured.Unstructured]string{}
	for _, object := range i.managed() {
		field := map[string][]string{"Service lathe-workers": {"spec", "clusterIP"}, "ClusterRoleBinding lathe-system-controller": {"roleRef", "name"}}[object.GetKind()+" "+object.GetName()]
		if field != nil {
			wanted[object] = i.substance(object)
			other := object.DeepCopy()
			require.NoError(i, unstructured.SetNestedField(other.Object, map[string]string{"spec": "", "roleRef": "view"}[field[0]], field...))
			require.NoError(i, i.home.Client.Delete(i.Context(), object))
			require.NoError(i, i.home.Client.Create(i.Context(), other))
		}
	}
	i.startOperator()
	for object, before := range wanted {
		i.await(object.GetKind()+" to be replaced", func() string { return wait.Unless(i.substance(object) == before, i.substance(object)) })
	}
	assert.Empty(i, i.restartAndCountWrites(), "all is well")
}

// restartAndCountWrites returns the writes of an operator that has looked at everything once.
func (i *installed) restartAndCountWrites(args ...string) []string {
	const kept = writes + `\S+/(secrets|configmaps|services|serviceaccounts|\w*roles|\w*bindings|\w+configurations|namespaces)(/[^/]+)?$`
	require.Zero(i, i.operator.Stop(terminate))
	before := len(i.operatorLog.matching(kept))
	i.startOperator(args...)
	i.awaitFirstPass(args...)
	return i.operatorLog.matching(kept)[before:]
}

// awaitFirstPass waits until the operator, started with args, has looked at everything once and is idle.
func (i *installed) awaitFirstPass(args ...string) {
	operator := lab{T: i.T, metrics: i.operatorMetrics}
	i.await("the operator's first pass", func() string {
		passes := operator.metric(`controller_runtime_reconcile_total\{controller="certificates"`)
		return wait.Unless(passes > 0 && operator.metric(`(workqueue_depth|controller_runtime_active_workers)`) == 0 &&
			(len(args) > 0 || operator.metric(`controller_runtime_reconcile_total\{controller="repair"`) >= len(i.managed())), passes)
	})
}

func (i *installed) leaveANewerReleaseAlone() {
	const newer = `metadata: {annotations: {lathe.cluster.x-k8s.io/revision: "999"}}`
	service, account, namespace := &corev1.Service{}, &corev1.ServiceAccount{}, &corev1.Namespace{}
	service.Namespace, service.Name, account.Namespace, account.Name = i.home.namespace, "lathe-workers", i.home.namespace, "lathe-workers"
	namespace.Name = i.home.namespace

	require.Zero(i, i.operator.Stop(terminate))
	require.NoError(i, i.home.Client.Patch(i.Context(), service, i.mergePatch(newer+"\nspec: {publishNotReadyAddresses: true}")))
	assert.Empty(i, i.restartAndCountWrites())

	require.Zero(i, i.operator.Stop(terminate))
	require.NoError(i, i.home.Client.Delete(i.Context(), account))
	assert.Empty(i, i.restartAndCountWrites("--repair=false"))
	require.NoError(i, i.home.Client.Patch(i.Context(), namespace, i.mergePatch(newer)))
	assert.Empty(i, i.restartAndCountWrites(), "a newer release may have removed it")
}
