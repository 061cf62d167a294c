package e2e

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/process"
)

func startSandbox(t *testing.T, env []string, args ...string) (p *process.Process, address string) {
	t.Helper()
	p = process.Start(t, env, filepath.Join(bin, "lathe-sandbox"), append(args, "--listen", "127.0.0.1:0", "--boot-time", "50ms")...)
	p.Await("(?m)^sandbox ready$")
	t.Cleanup(func() { p.Stop(syscall.SIGTERM) })
	return p, p.Await(`worker: (\S+)`)
}

func TestDemo(t *testing.T) {
	t.Parallel()
	demo := process.Start(t, nil, filepath.Join(bin, "lathe-sandbox"), "demo", "--boot-time", "50ms")
	require.Zero(t, demo.Wait())
	assert.Regexp(t, `(?s)node-1 +PROVISIONING.*node-1 +RUNNING.*node-3 +HELD.*node-3 +RUNNING.*node-4 +RUNNING.*node-3 +GONE.*node-4 +GONE`, demo.String())
	assert.NotContains(t, demo.String(), "level=", "no line of the log interrupts the story")
}

func grpcurl(t *testing.T, request, address, method string) string {
	t.Helper()
	command := exec.Command("grpcurl", "-plaintext", "-d", "@", address, method)
	command.Stdin = strings.NewReader(request)
	output, err := command.CombinedOutput()
	require.NotErrorIs(t, err, exec.ErrNotFound, "`make test` installs grpcurl")
	return string(output)
}

func TestTheREADMEsWalkThrough(t *testing.T) {
	t.Parallel()
	readme, err := os.ReadFile(root + "/README.md")
	require.NoError(t, err)
	script := regexp.MustCompile("grpcurl -plaintext[^`]*").Find(readme)
	_, address := startSandbox(t, nil)
	output, code := process.Run(t, []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "LATHE_SERVER=" + address},
		"sh", "-ec", strings.Replace(string(script), "127.0.0.1:7443", address, 1))
	require.Zero(t, code, output)
	assert.Regexp(t, `(?s)MACHINE_STATE_PROVISIONING.*node-1 +RUNNING.*node-1 +GONE`, output)
	assert.Contains(t, grpcurl(t, "{}", address, "grpc.health.v1.Health/Check"), `"SERVING"`)
}

// runGrpcurlFiles takes a machine through its life with one backend's example requests.
func runGrpcurlFiles(t *testing.T, backend, address string) {
	t.Helper()
	providerID := ""
	for _, step := range [][2]string{
		{"SiteService/Inventory", "ubuntu-2404"},
		{"MachineService/Create", `"handle"`},
		{"MachineService/Bootstrap", "BOOTSTRAP_STATE_SUCCEEDED"},
		{"MachineService/Get", "MACHINE_STATE_RUNNING"},
		{"MachineService/Console", `"(log|screenshot)": ".`},
		{"MachineService/Power", "POWER_STATE_DONE"},
		{"MachineService/Release", `"providerId"`},
		{"MachineService/Adopt", "MACHINE_STATE_RUNNING"},
		{"MachineService/Delete", `"gone": true`},
		{"MachineService/Get", "MACHINE_NOT_FOUND"},
	} {
		request, err := os.ReadFile(filepath.Join(root, "clients/grpcurl", backend, strings.ToLower(path.Base(step[0]))+".json"))
		require.NoError(t, err)
		wait.For(t, step[0]+" to answer "+step[1], func() string {
			answer := grpcurl(t, strings.Replace(string(request), "PROVIDER_ID", providerID, 1), address, "lathe.v1."+step[0])
			if found := regexp.MustCompile(`"providerId": "(.+)"`).FindStringSubmatch(answer); found != nil {
				providerID = found[1]
			}
			done := regexp.MustCompile(step[1]).MatchString(answer)
			require.True(t, done || !strings.Contains(answer, "ERROR"), answer)
			return wait.Unless(done, answer)
		})
	}
}

func TestGrpcurlFiles(t *testing.T) {
	t.Parallel()
	temp := t.TempDir()
	sandbox, address := startSandbox(t, []string{"TMPDIR=" + temp}, "--kubernetes")
	backends, err := os.ReadDir(root + "/clients/grpcurl")
	require.NoError(t, err)
	require.NotEmpty(t, backends)
	for _, backend := range backends {
		runGrpcurlFiles(t, backend.Name(), address)
	}
	// These are the commands that it prints, but for the one that never ends.
	for _, line := range regexp.MustCompile(`(?m)^  ((kubectl|lathe) .*)$`).FindAllStringSubmatch(sandbox.String(), -1) {
		command := strings.Replace(line[1], "get lathemachines --watch", "wait --for condition=Ready --timeout 3m lathemachine/mixed-control-plane", 1)
		output, code := process.Run(t, []string{"PATH=" + bin + ":" + os.Getenv("PATH")}, "sh", "-c", "cd "+root+" && "+sandbox.Await(`(export .*)`)+" && "+command)
		require.Zero(t, code, "%s: %s", command, output)
	}
	assert.Zero(t, sandbox.Stop(syscall.SIGTERM))
	left, err := os.ReadDir(temp)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestSandboxServesOtherWorkersAndLeavesNothing(t *testing.T) {
	t.Parallel()
	for _, signal := range []os.Signal{syscall.SIGINT, syscall.SIGTERM} {
		temp := t.TempDir()
		sandbox, _ := startSandbox(t, []string{"TMPDIR=" + temp}, "--dir", temp+"/dir")
		runGrpcurlFiles(t, "vsphere", startWorker(t, nil, "--config", temp+"/dir/lathe.yaml").address)
		assert.Zero(t, sandbox.Stop(signal))
		left, err := os.ReadDir(temp)
		require.NoError(t, err)
		assert.Empty(t, left)
	}
}

func TestSandboxKeepsAUsersConfig(t *testing.T) {
	t.Parallel()
	config := writeFile(t, t.TempDir()+"/lathe.yaml", "mine")
	sandbox := process.Start(t, nil, filepath.Join(bin, "lathe-sandbox"), "--listen", "127.0.0.1:0", "--dir", filepath.Dir(config))
	assert.Equal(t, 1, sandbox.Wait())
	content, err := os.ReadFile(config)
	require.NoError(t, err)
	assert.Equal(t, "mine", string(content))
}

func TestTheClusterExample(t *testing.T) {
	t.Parallel()
	_, address := startSandbox(t, nil)
	for _, step := range [][3]string{
		{"cluster", "ClusterService/Ensure", "CLUSTER_STATE_READY"},
		{"create-in-cluster", "MachineService/Create", "BOOTSTRAP_STATE_SUCCEEDED"},
		{"cluster", "ClusterService/Delete", "CLUSTER_IN_USE"},
	} {
		request, err := os.ReadFile(filepath.Join(root, "clients/grpcurl/oci", step[0]+".json"))
		require.NoError(t, err)
		wait.For(t, step[1]+" to answer "+step[2], func() string {
			answer := grpcurl(t, string(request), address, "lathe.v1."+step[1])
			return wait.Unless(strings.Contains(answer, step[2]), answer)
		})
	}
}
