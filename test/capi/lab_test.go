package capi

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/process"
)

// bootstrapData has a marker, as the simulators' credentials are one.
const bootstrapData = "#cloud-config\n# planted-marker\n"

// lab is one test's namespace, worker and controller. They run as their shipped Deployments say, with a few more flags.
type lab struct {
	*testing.T
	client.Client
	home *installation
	// name is the namespace's. It also starts the name of whatever the test builds, since the simulators are shared.
	name string
	// kubeVirt is what the site of that name stands for.
	kubeVirt *kubevirt.Cluster

	worker, controller              *process.Process
	address, metrics, workerMetrics string
	configFile                      string
	requests                        *proxy
	adminDir                        func() string
}

var labs atomic.Int32

// newLab starts a parallel test.
func newLab(t *testing.T, controllerArgs ...string) *lab {
	t.Parallel()
	return startLab(t, controllerArgs...)
}

func startLab(t *testing.T, controllerArgs ...string) *lab {
	l := bareLab(t, shared)
	l.configure(func(map[string]map[string]any) {})
	l.startWorker()
	l.startController(controllerArgs...)
	return l
}

func bareLab(t *testing.T, home *installation) *lab {
	l := &lab{T: t, name: fmt.Sprintf("t%02d", labs.Add(1)), address: must(loopback.FreeAddress()), configFile: filepath.Join(t.TempDir(), "lathe.yaml")}
	l.kubeVirt = box.KubeVirt
	l.enter(home)
	l.adminDir = adminDirOf(t, home)
	return l
}

// adminDirOf issues an administrator's certificate for an installation's workers, when it is first needed.
func adminDirOf(t *testing.T, home *installation) func() string {
	return sync.OnceValue(func() string {
		dir := t.TempDir()
		must(output(nil, filepath.Join(bin, "lathe"), "certs", "admin", "--kubeconfig", home.KubeconfigFile, "-n", home.namespace, "--out", dir))
		return dir
	})
}

// enter makes the namespace in a management cluster.
func (l *lab) enter(home *installation) {
	l.home, l.Client = home, client.WithFieldValidation(client.NewNamespacedClient(home.Client, l.name), "Strict")
	require.NoError(l, home.Client.Create(l.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: l.name}}))
	requests := newProxy(home.account("lathe-controller"), l.TempDir())
	l.requests = requests
	l.Cleanup(func() {
		requests.Close()
		// A namespace that is being deleted takes no events.
		assert.Empty(l, requests.matching(`^403 (GET|PATCH|PUT|DELETE|POST \S+(secrets|claims)\b)`), "the shipped role lacks a right")
		l.hasNoSecret("events and statuses", l.kubectl("get", "events,latheclusters,lathemachines,lathemachinetemplates,latheclusterplans,latheremediations,latheimportsources,latheimports", "-o", "jsonpath={..message} {..status}"))
		if l.Failed() {
			l.Log(l.kubectl("get", "cluster-api"))
		}
		l.pauseClusters(home)
	})
}

// pauseClusters stops Cluster API's shared managers from working on what a test has left, which would slow every later test.
func (l *lab) pauseClusters(home *installation) {
	// The test's own context has ended.
	ctx := context.Background()
	var clusters clusterv1.ClusterList
	require.NoError(l, home.Client.List(ctx, &clusters, client.InNamespace(l.name)))
	for _, cluster := range clusters.Items {
		err := home.Client.Patch(ctx, &cluster, l.mergePatch("spec: {paused: true}"))
		if client.IgnoreNotFound(err) != nil {
			// A test may leave a Cluster that its webhook no longer accepts.
			l.Log("left running:", err)
		}
	}
}

// hasNoSecret looks for each marker, as it is and as it travels.
func (l *lab) hasNoSecret(where, text string) {
	for _, secret := range []string{
		"planted-marker", base64.StdEncoding.EncodeToString([]byte(bootstrapData))[:36], box.VCenter.Password(), strings.Split(oci.Key(), "\n")[2],
		base64.StdEncoding.EncodeToString(box.KubeVirt.Config.KeyData)[100:160], "PRIVATE KEY",
	} {
		assert.False(l, strings.Contains(text, secret), "%s have the secret %s", where, secret)
	}
}

// configure gives the worker the sandbox's sites, after an edit.
func (l *lab) configure(edit func(sites map[string]map[string]any)) {
	var config struct {
		Sites       map[string]map[string]any `json:"sites"`
		InlineSites map[string]any            `json:"inlineSites"`
	}
	require.NoError(l, yaml.UnmarshalStrict(must(os.ReadFile(box.Config)), &config))
	edit(config.Sites)
	require.NoError(l, os.WriteFile(l.configFile+".new", must(yaml.Marshal(config)), 0o600))
	require.NoError(l, os.Rename(l.configFile+".new", l.configFile))
}

// start runs a pod with all the logs and traces that it has, and reads those and its metrics when the test ends.
func (l *lab) start(p pod, args ...string) *process.Process {
	env := append([]string{"OTEL_TRACES_EXPORTER=console", "OTEL_BSP_SCHEDULE_DELAY=100"}, loopback.Fence...)
	started := process.Start(l.T, env, p.program, append(append(p.args, "--log-level=debug"), args...)...)
	l.Cleanup(func() {
		l.hasNoSecret("metrics", scrape(p.addresses["--metrics-listen"]))
		l.hasNoSecret("logs and traces", started.String())
		assert.Empty(l, regexp.MustCompile(`(?s)(DATA RACE|panic[: ]).{0,1000}`).FindString(started.String()))
	})
	return started
}

const serving = `"msg":"serving"`

func (l *lab) startWorker() {
	p := shared.pod("lathe-workers", map[string]string{"--listen": l.address})
	l.worker, l.workerMetrics = l.start(p, "--config", l.configFile), p.addresses["--metrics-listen"]
	l.worker.Await(serving)
}

func (l *lab) startController(args ...string) {
	p := shared.pod("lathe-controller", map[string]string{"--workers": l.address})
	l.metrics = p.addresses["--metrics-listen"]
	l.controller = l.start(p, append([]string{
		"--kubeconfig", l.requests.kubeconfig, "--namespace", l.name, "--leader-elect=false", "--outage-grace", "3s", "--call-timeout", "15s",
	}, args...)...)
}

func (l *lab) restartController(args ...string) {
	l.controller.Stop(syscall.SIGKILL)
	l.startController(args...)
}

// scrape is empty for a program that is not running.
func scrape(address string) string {
	metrics, _ := process.Scrape(address)
	return string(metrics)
}

// metric adds up the controller's samples whose name and labels match.
func (l *lab) metric(pattern string) int { return int(process.Metrics(scrape(l.metrics)).Sum(pattern)) }

// calls counts the controller's calls of a kind, such as CreateMachine.
func (l *lab) calls(request string) int {
	return l.metric(`lathe_controller_calls_total\{\S*request="` + request + `"`)
}

func (l *lab) await(what string, check func() string) {
	l.Helper()
	start := time.Now()
	wait.Within(l, 2*wait.Patience, what, check)
	if waited := time.Since(start); waited > 10*time.Second {
		l.Logf("waited %.0fs for %s", waited.Seconds(), what)
	}
}

// run returns a program's output and exit code.
func (l *lab) run(program string, args ...string) (string, int) {
	return process.Run(l.T, []string{
		"KUBECONFIG=" + l.home.KubeconfigFile, "LATHE_SERVER=" + l.address, "LATHE_TLS_DIR=" + l.adminDir(),
		"PATH=" + strings.Join([]string{bin, filepath.Join(l.home.Tools, "bin"), filepath.Dir(must(l.home.Program("kubectl"))), os.Getenv("PATH")}, ":"),
	}, program, args...)
}

func (l *lab) lathe(args ...string) string {
	l.Helper()
	output, code := l.run(filepath.Join(bin, "lathe"), args...)
	require.Zero(l, code, output)
	return output
}

func (l *lab) kubectl(args ...string) string {
	output, _ := process.Run(l.T, nil, must(l.home.Program("kubectl")), append(args,
		"--namespace", l.name, "--kubeconfig", l.home.KubeconfigFile, "--cache-dir", filepath.Join(l.home.Dir, "cache"))...)
	return output
}

func (l *lab) write(name, text string) string {
	path := filepath.Join(l.TempDir(), name)
	require.NoError(l, os.WriteFile(path, []byte(l.expand(text)), 0o600))
	return path
}
