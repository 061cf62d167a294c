package capi

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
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
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/cluster-api-lathe/lathe/internal/sim/capi"
	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
	"github.com/cluster-api-lathe/lathe/internal/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/process"
)

// lab is one test's namespace, worker and controller.
type lab struct {
	*testing.T
	client.Client
	management *capi.Management
	// name is the namespace's. It also starts the name of whatever the test builds, since the simulators are shared.
	name string

	worker, controller     *process.Process
	address, metrics       string
	configFile, kubeconfig string
	requests               *requestLog
}

var labs atomic.Int32

// newLab starts a parallel test.
func newLab(t *testing.T, controllerArgs ...string) *lab {
	t.Parallel()
	l := &lab{T: t, name: fmt.Sprintf("t%02d", labs.Add(1)), address: must(loopback.FreeAddress()), configFile: filepath.Join(t.TempDir(), "lathe.yaml")}
	l.configure(func(map[string]map[string]any) {})
	l.startWorker()
	l.enter(box.Management, controllerArgs...)
	return l
}

// enter makes the namespace in a management cluster, and starts a controller there.
func (l *lab) enter(management *capi.Management, controllerArgs ...string) {
	l.management, l.Client = management, client.WithFieldValidation(client.NewNamespacedClient(management.Client, l.name), "Strict")
	require.NoError(l, management.Client.Create(l.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: l.name}}))
	l.watchRequests()
	l.startController(controllerArgs...)
	l.Cleanup(func() {
		if l.Failed() {
			l.Log(l.kubectl("get", "cluster-api"))
		}
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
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

func (l *lab) startWorker() {
	l.worker = process.Start(l.T, nil, filepath.Join(bin, "lathe-server"), "--config", l.configFile, "--listen", l.address)
	l.worker.Await("msg=serving")
}

func (l *lab) startController(args ...string) {
	l.metrics = must(loopback.FreeAddress())
	started := process.Start(l.T, loopback.Fence, filepath.Join(bin, "lathe-controller"), append([]string{
		"--kubeconfig", l.kubeconfig, "--namespace", l.name, "--workers", l.address, "--metrics-listen", l.metrics,
		"--outage-grace", "3s", "--call-timeout", "15s", "--log-level", "warn",
	}, args...)...)
	l.controller = started
	l.Cleanup(func() { assert.NotRegexp(l, "DATA RACE|panic", started.String()) })
}

func (l *lab) restartController(args ...string) {
	l.controller.Stop(syscall.SIGKILL)
	l.startController(args...)
}

// requestLog has what a controller has asked of the API server, as "PATCH /path?query".
type requestLog struct {
	mu    sync.Mutex
	lines []string
}

func (r *requestLog) matching(pattern string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	matches := regexp.MustCompile(pattern).MatchString
	return slices.DeleteFunc(slices.Clone(r.lines), func(line string) bool { return !matches(line) })
}

const writes = "^(POST|PUT|PATCH|DELETE) "

// watchRequests puts a proxy between the controller and the API server.
func (l *lab) watchRequests() {
	log, config := &requestLog{}, l.management.Config
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(config.Host)))
	proxy.Transport, proxy.FlushInterval = must(rest.TransportFor(config)), -1
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		log.mu.Lock()
		log.lines = append(log.lines, r.Method+" "+r.URL.RequestURI())
		log.mu.Unlock()
		proxy.ServeHTTP(w, r)
	}))
	l.Cleanup(server.Close)
	l.requests, l.kubeconfig = log, filepath.Join(l.TempDir(), "kubeconfig")
	require.NoError(l, os.WriteFile(l.kubeconfig, fmt.Appendf(nil,
		"{current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {server: %q}}]}", server.URL), 0o600))
}

// metric adds up the controller's samples whose name and labels match.
func (l *lab) metric(pattern string) (sum int) {
	answer, err := http.Get("http://" + l.metrics + "/metrics")
	if err != nil {
		return 0
	}
	defer func() { _ = answer.Body.Close() }()
	for _, sample := range regexp.MustCompile(`(?m)^`+pattern+`\S* (\d+)$`).FindAllSubmatch(must(io.ReadAll(answer.Body)), -1) {
		sum += must(strconv.Atoi(string(sample[len(sample)-1])))
	}
	return sum
}

// calls counts the controller's calls of a kind, such as CreateMachine.
func (l *lab) calls(request string) int {
	return l.metric(`lathe_controller_calls_total\{\S*request="` + request + `"`)
}

func (l *lab) await(what string, check func() string) {
	l.Helper()
	start := time.Now()
	wait.Within(l, 2*wait.Patience, what, check)
	if waited := time.Since(start); waited > 5*time.Second {
		l.Logf("waited %.0fs for %s", waited.Seconds(), what)
	}
}

// run returns a program's output and exit code.
func (l *lab) run(program string, args ...string) (string, int) {
	env := append([]string{
		"KUBECONFIG=" + l.management.KubeconfigFile, "LATHE_SERVER=" + l.address, "HOME=" + l.TempDir(), "CLUSTERCTL_DISABLE_VERSIONCHECK=true",
		"PATH=" + strings.Join([]string{bin, filepath.Join(l.management.Tools, "bin"), os.Getenv("PATH")}, ":"),
	}, loopback.Fence...)
	return process.Run(l.T, env, program, args...)
}

func (l *lab) lathe(args ...string) string {
	l.Helper()
	output, code := l.run(filepath.Join(bin, "lathe"), args...)
	require.Zero(l, code, output)
	return output
}

func (l *lab) kubectl(args ...string) string {
	output, _ := l.run(must(l.management.Program("kubectl")), append(args, "--namespace", l.name)...)
	return output
}

func (l *lab) write(name, text string) string {
	path := filepath.Join(l.TempDir(), name)
	require.NoError(l, os.WriteFile(path, []byte(l.expand(text)), 0o600))
	return path
}
