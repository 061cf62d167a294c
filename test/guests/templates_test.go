//go:build guests

package guests

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fromTemplate makes a cluster with one worker node as the manual says to, and waits until it is ready.
func (l *lab) fromTemplate(flavor string, controlPlanes int) *cluster {
	const name = "prod"
	site, _, _ := strings.Cut(flavor, "-")
	image := "ubuntu-2404"
	if site == "kubevirt" {
		image = "registry.example.com/ubuntu-2404:" + newerVersion
	}
	manifest := l.management.clusterctl([]string{"LATHE_SITE=" + site, "LATHE_IMAGE=" + image, "LATHE_ENDPOINT=192.0.2.10"}, nil,
		"generate", "cluster", name, "--infrastructure", "lathe:"+releaseVersion, "--flavor", flavor, "--target-namespace", "default",
		"--kubernetes-version", newerVersion, "--control-plane-machine-count", strconv.Itoa(controlPlanes), "--worker-machine-count", "1")
	c := l.create(name, manifest)
	c.applyPodNetwork()
	stop := c.callAPI()
	c.awaitReady(controlPlanes+1, newerVersion)
	assert.Zero(l, stop().dropped, "the endpoint led to a machine whose API server had yet to start")
	return c
}

// applyPodNetwork returns once the API has answered.
func (c *cluster) applyPodNetwork() {
	// The sandbox writes the manifest of its CNI beside the worker's config.
	podNetwork, err := os.ReadFile(filepath.Join(filepath.Dir(c.Config), "pod-network.yaml"))
	require.NoError(c, err)
	c.workload.apply(string(podNetwork))
	c.report("the API answers")
}

func TestSmallestCluster(t *testing.T) {
	scenario(t, func(l *lab) {
		c := l.fromTemplate("vsphere", 1)
		c.checkPodNetwork()
		c.delete("cluster")
	})
}

func TestTemplates(t *testing.T) {
	t.Parallel()
	for _, flavor := range []string{"vsphere", "vsphere-class", "oci", "kubevirt"} {
		t.Run(flavor, func(t *testing.T) {
			scenario(t, func(l *lab) {
				c := l.fromTemplate(flavor, 3)
				c.checkPodNetwork()
				c.delete("cluster")
			})
		})
	}
}
