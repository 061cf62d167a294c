//go:build guests

package guests

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

var joinToken = regexp.MustCompile(`token: [a-z0-9]{6}\.[a-z0-9]{16}`)

func TestConsole(t *testing.T) {
	scenario(t, func(l *lab) {
		const name = "broken"
		c := l.fromTemplate("oci", 1)

		// The machine differs from the worker node that has joined only in its token.
		data := c.workerData()
		require.True(l, joinToken.Match(data), "the bootstrap data has no join token")
		data = joinToken.ReplaceAll(data, []byte("token: mistyped"))
		subnet := l.management.kubectl("get", "lathecluster", c.name, "-o", "jsonpath={.status.resourceIDs.workerSubnet}")
		spec := "oci: {image: ubuntu-2404, shape: VM.Standard.E5.Flex, vnic: {subnet: " + subnet + "}}"
		l.lathe("machine", "create", name, "--site", "oci", "--wait",
			"-f", l.writeTemp("spec.yaml", []byte(spec)), "--bootstrap", l.writeTemp("user-data", data))

		var console string
		l.await("the console shows that cloud-init has failed", func() string {
			console = l.lathe("machine", "console", name, "--site", "oci")
			return wait.Unless(strings.Contains(console, "Failed to run module scripts-user"), console[max(0, len(console)-2000):])
		})
		reason := regexp.MustCompile(`.*"mistyped".*`).FindString(console)
		assert.Contains(l, reason, "the bootstrap token is invalid")
		l.report("it says why: %s", reason)
		assert.Equal(l, 2, strings.Count(c.workload.kubectl("get", "nodes", "-o", "name"), "node/"), "the machine has joined")
		assert.Zero(l, l.OCI.Captures())

		// A reboot keeps the disk, and the console goes on.
		_, err := l.inGuest(name, "echo kept >/var/mark")
		require.NoError(l, err)
		l.lathe("machine", "reboot", name, "--site", "oci", "--wait")
		l.awaitInGuest(name, "cat /var/mark", "kept\n")
		l.await("the console shows the second boot", func() string {
			console = l.lathe("machine", "console", name, "--site", "oci")
			boots := strings.Count(console, "running 'init-local'")
			return wait.Unless(boots == 2, boots)
		})

		l.lathe("machine", "delete", name, "--site", "oci")
		c.delete("cluster")
	})
}

// workerData returns the bootstrap data of one of the cluster's worker nodes.
func (c *cluster) workerData() []byte {
	machines := c.machines()
	worker := machines[slices.IndexFunc(machines, func(machine clusterv1.Machine) bool { return !isControlPlane(machine) })]
	var secret corev1.Secret
	key := client.ObjectKey{Namespace: worker.Namespace, Name: *worker.Spec.Bootstrap.DataSecretName}
	require.NoError(c, c.manager.Get(c.Context(), key, &secret))
	return secret.Data["value"]
}
