package upgrade

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/test/internal/process"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// The exit codes of the lathe program.
const (
	exitNotFound = 3
	exitConflict = 4
)

// cli is an administrator who goes on using the release's lathe program, with the certificate and handles that the
// release gave out. The administrator has a machine and a cluster called cli-BACKEND on each backend.
type cli struct {
	*lab
	program string
	tlsDir  string
	// machines and clusters have the release's answers, by backend.
	machines map[string]*lathev1.CreateMachineResponse
	clusters map[string]*lathev1.EnsureClusterResponse
}

var clusterSpecs = map[string]string{"kubevirt": "{}", "oci": "{}", "vsphere": "endpoint: {host: 192.0.2.10}"}

func (l *lab) newCLI(release version) *cli {
	c := &cli{
		lab: l, program: filepath.Join(release.bin, "lathe"), tlsDir: l.TempDir(),
		machines: map[string]*lathev1.CreateMachineResponse{}, clusters: map[string]*lathev1.EnsureClusterResponse{},
	}
	c.succeed("certs", "admin", "--out", c.tlsDir)
	return c
}

func (c *cli) succeed(args ...string) string {
	c.Helper()
	return c.exit(0, args...)
}

// exit runs the program, requires an exit code, and returns the output.
func (c *cli) exit(wanted int, args ...string) string {
	c.Helper()
	env := []string{"KUBECONFIG=" + c.management.KubeconfigFile, "LATHE_SERVER=" + c.workerAddress, "LATHE_TLS_DIR=" + c.tlsDir}
	output, code := process.Run(c.T, env, c.program, args...)
	require.Equal(c, wanted, code, "lathe %v:\n%s", args, output)
	return output
}

func (c *cli) write(text string) string {
	path := filepath.Join(c.TempDir(), "file")
	require.NoError(c, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// command returns the arguments of a command about the backend's machine or cluster.
func command(noun, verb, backend string, flags ...string) []string {
	return slices.Concat([]string{noun, verb, "cli-" + backend, "--site", backend, "--owner", "by-hand"}, flags)
}

// createMachine makes the backend's machine, unless it exists, and returns the worker's answer once it runs.
func (c *cli) createMachine(backend string) *lathev1.CreateMachineResponse {
	c.Helper()
	create := command("machine", "create", backend, "-f", c.write(rig.Specs[backend]), "--bootstrap", c.write(rig.Data))
	c.succeed(append(create, "--wait", "--timeout", "90s")...)
	// Without --wait, no progress is mixed into the output.
	answer := &lathev1.CreateMachineResponse{}
	require.NoError(c, protojson.Unmarshal([]byte(c.succeed(append(create, "-o", "json")...)), answer))
	require.NotEmpty(c, answer.GetHandle())
	require.NotEmpty(c, answer.GetMachine().GetProviderId())
	return answer
}

// ensureCluster is createMachine for the backend's cluster.
func (c *cli) ensureCluster(backend string, flags ...string) *lathev1.EnsureClusterResponse {
	c.Helper()
	ensure := append(command("cluster", "ensure", backend, flags...), "-f", c.write(clusterSpecs[backend]))
	c.succeed(append(ensure, "--timeout", "90s")...)
	answer := &lathev1.EnsureClusterResponse{}
	require.NoError(c, protojson.Unmarshal([]byte(c.succeed(append(ensure, "--wait=false", "-o", "json")...)), answer))
	require.NotEmpty(c, answer.GetCluster().GetEndpoint().GetHost())
	return answer
}

func (c *cli) createAll() {
	for _, backend := range backends {
		c.clusters[backend] = c.ensureCluster(backend)
		c.machines[backend] = c.createMachine(backend)
	}
}

// requireRecognized checks that the worker knows the release's machines and clusters by their marks and handles.
func (c *cli) requireRecognized() {
	sites := c.succeed("site", "list")
	for _, backend := range backends {
		assert.Regexp(c, `(?m)^`+backend+` .* HEALTHY`, sites)

		// The same spec must still have the hash that the release marked the machine with, and another spec must not.
		made := c.machines[backend]
		providerID := made.GetMachine().GetProviderId()
		assert.Equal(c, providerID, c.createMachine(backend).GetMachine().GetProviderId())
		otherSpec := c.write("role: ControlPlane\n" + rig.Specs[backend])
		assert.Contains(c, c.exit(exitConflict, command("machine", "create", backend, "-f", otherSpec, "--bootstrap", c.write(rig.Data))...), "SPEC_MISMATCH")

		assert.Contains(c, c.succeed(command("machine", "get", backend, "--handle", made.GetHandle(), "-o", "json")...), providerID)
		assert.Contains(c, c.succeed("machine", "list", "--site", backend, "-o", "json"), providerID)
		c.succeed(command("machine", "bootstrap", backend, "--handle", made.GetHandle(), "--node-joined", "--wait", "--timeout", "90s")...)

		cluster := c.clusters[backend]
		again := c.ensureCluster(backend, "--handle", cluster.GetHandle())
		assert.Equal(c, cluster.GetCluster().GetEndpoint().GetHost(), again.GetCluster().GetEndpoint().GetHost())
	}
	assert.Contains(c, c.succeed("machine", "describe", steady+"/pooled-vsphere"), "RUNNING")
}

// deleteAll deletes with the release's handles.
func (c *cli) deleteAll() {
	for _, backend := range backends {
		handle := c.machines[backend].GetHandle()
		c.succeed(command("machine", "delete", backend, "--handle", handle, "--timeout", "90s")...)
		c.exit(exitNotFound, command("machine", "get", backend, "--handle", handle)...)
		c.succeed(command("cluster", "delete", backend, "--handle", c.clusters[backend].GetHandle(), "--timeout", "90s")...)
	}
}
