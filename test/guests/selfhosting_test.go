//go:build guests

package guests

import (
	"bufio"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/sim/containers"
	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
	"github.com/cluster-api-lathe/lathe/internal/sim/kube"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
)

// vCenterAddress is where the guests reach the simulated vCenter.
var vCenterAddress = netip.MustParseAddrPort("192.0.2.253:443")

const restrictedNamespace = `
apiVersion: v1
kind: Namespace
metadata:
  name: lathe-system
  labels: {pod-security.kubernetes.io/enforce: restricted}
`

func TestSelfHosting(t *testing.T) {
	if !containers.IsIsolated() {
		_, err := kube.Make("self-hosting")
		require.NoError(t, err)
	}
	scenario(t, func(l *lab) {
		c := l.fromPlan("small", 2, newerVersion)
		c.installLathe()
		original := l.vmIDs()

		c.moveTo(c.workload)
		c.manager.kubectl("patch", "latheclusterplan", c.name, "--type=json", "--patch", `[{op: replace, path: /spec/workers/0/replicas, value: 2}]`)
		c.awaitReady(3, newerVersion)
		c.awaitPlan()
		scaled := l.vmIDs()
		assert.Len(l, scaled, 3)
		assert.Subset(l, scaled, original)

		c.recordProviders()
		c.moveTo(l.management)
		c.awaitReady(3, newerVersion)
		c.awaitPlan()
		assert.Equal(l, scaled, l.vmIDs())
		assert.Len(l, l.VCenter.Clones(), 3, "a machine was replaced")
		c.delete("latheclusterplan")
	})
}

func (l *lab) vmIDs() []string {
	var ids []string
	for _, vm := range l.VCenter.VMs("") {
		ids = append(ids, vm.ID)
	}
	return ids
}

// installLathe makes the workload cluster a management cluster.
func (c *cluster) installLathe() {
	parts := c.tool("guest/self-hosting")
	c.importImages(filepath.Join(parts, "images/*.tar"), c.release("*.oci.tar"))
	c.workload.kubectl("apply", "--server-side", "-f", filepath.Join(parts, "cert-manager"))
	c.workload.kubectl("wait", "--for=condition=Established", "crds", "--all")
	c.workload.apply(restrictedNamespace)
	c.workload.kubectl("create", "secret", "generic", "lathe-sites", "--namespace=lathe-system", "--from-literal=lathe.yaml="+c.exposeVCenter())

	var providers []string
	for _, provider := range []struct{ name, kind, label string }{
		{"cluster-api", "CoreProvider", "cluster-api"},
		{"kubeadm", "BootstrapProvider", "bootstrap-kubeadm"},
		{"kubeadm", "ControlPlaneProvider", "control-plane-kubeadm"},
	} {
		file := filepath.Join(parts, provider.label, "latest/components.yaml")
		providers = append(providers, fmt.Sprintf("{name: %s, type: %s, url: '%s'}", provider.name, provider.kind, file))
	}
	c.workload.clusterctl(nil, providers, "init", "--infrastructure", "lathe", "--wait-providers", "--wait-provider-timeout", "420")
	c.report("clusterctl init has finished")

	level := c.workload.kubectl("get", "namespace", "lathe-system", "-o", `jsonpath={.metadata.labels.pod-security\.kubernetes\.io/enforce}`)
	assert.Equal(c, "restricted", level)
	assert.Empty(c, c.workload.kubectl("get", "certificates", "--namespace=lathe-system", "-o", "name"), "the operator issues Lathe's own")
	assert.Contains(c, c.workload.kubectl("get", "secrets", "--namespace=lathe-system", "-o", "name"), "lathe-workers-tls")
}

// importImages stands in for a registry: it gives each Node the images in the archives that match some patterns.
func (c *cluster) importImages(patterns ...string) {
	for _, pattern := range patterns {
		archives, err := filepath.Glob(pattern)
		require.NoError(c, err)
		require.NotEmpty(c, archives, pattern)
		for _, archive := range archives {
			for _, name := range c.machineNames() {
				c.importImage(name, archive)
			}
		}
	}
	c.report("the images are imported")
}

func (l *lab) importImage(machine, archive string) {
	file, err := os.Open(archive)
	require.NoError(l, err)
	defer func() { _ = file.Close() }()
	command, err := l.Guests.Command(machine, "ctr", "--namespace", "k8s.io", "images", "import", "-")
	require.NoError(l, err)
	// A guest gets a pipe, and no file of the host's.
	command.Stdin = bufio.NewReader(file)
	_, err = output(command)
	require.NoError(l, err)
}

// exposeVCenter lets the guests reach the simulator, and returns a worker's config for it.
func (l *lab) exposeVCenter() string {
	simulator, err := url.Parse(l.VCenter.URL)
	require.NoError(l, err)
	l.Guests.SetBalancers("vcenter", []guest.Balancer{{Address: vCenterAddress, Members: []guest.Member{{Address: netip.MustParseAddrPort(simulator.Host)}}}})
	// Its certificate is for loopback, so it is trusted by its thumbprint.
	certificate, _ := pem.Decode([]byte(l.VCenter.CA()))
	thumbprint := strings.ReplaceAll(fmt.Sprintf("% X", sha256.Sum256(certificate.Bytes)), " ", ":")
	return fmt.Sprintf(`
sites:
  vsphere:
    tenants: [default]
    vsphere: {url: "https://%s", datacenter: %s, username: %s, password: %q, thumbprint: %q}
`, vCenterAddress, vcenter.Datacenter, vcenter.Username, l.VCenter.Password(), thumbprint)
}

// recordProviders gives the sandbox's management cluster the list of providers that `clusterctl init` would have left
// there, and without which clusterctl moves nothing to it. The sandbox runs the same providers as processes.
func (c *cluster) recordProviders() {
	const manifest = `{{range .items}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: {{.metadata.namespace}} }}
---
apiVersion: {{.apiVersion}}
kind: Provider
metadata: {name: {{.metadata.name}}, namespace: {{.metadata.namespace}} }
providerName: {{.providerName}}
type: {{.type}}
version: {{.version}}
{{end}}`
	c.management.apply(c.workload.kubectl("get", "providers", "--all-namespaces", "-o", "go-template="+manifest))
}

// moveTo runs `clusterctl move`.
func (c *cluster) moveTo(target *api) {
	c.manager.clusterctl(nil, nil, "move", "--namespace", "default", "--to-kubeconfig", target.kubeconfig)
	assert.Empty(c, c.manager.kubectl("get", "latheclusterplans,clusters,machines,lathemachines", "-o", "name"))
	c.manager = target
	c.report("clusterctl move has finished")
}
