//go:build guests

package guests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	virt "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// lonePod has no controller, so it is gone for good once it is evicted. Only the worker node takes it.
const lonePod = `
apiVersion: v1
kind: Pod
metadata: {name: lone, namespace: default}
spec:
  terminationGracePeriodSeconds: 1
  containers: [{name: sleep, image: "lathe.test/busybox:1", command: [sleep, "3600"]}]
`

func TestHostDrain(t *testing.T) {
	scenario(t, func(l *lab) {
		c := l.fromTemplate("kubevirt", 1)
		machines := c.machines()
		worker := machines[slices.IndexFunc(machines, func(machine clusterv1.Machine) bool { return !isControlPlane(machine) })]
		controlPlane := machines[slices.IndexFunc(machines, isControlPlane)]
		before := c.nodeOf(worker)
		c.workload.apply(lonePod)
		c.workload.kubectl("wait", "pod/lone", "--for=condition=Ready", "--timeout=5m")
		_, err := l.inGuest(worker.Name, "echo kept >/var/marker")
		require.NoError(l, err)

		key := client.ObjectKeyFromObject(&worker)
		var old virt.VirtualMachineInstance
		require.NoError(l, l.KubeVirt.Client.Get(l.Context(), key, &old))
		require.NoError(l, l.KubeVirt.Evacuate(l.Context(), key.Namespace, key.Name))
		l.await("the worker node has a new instance, and its evacuation has ended", func() string {
			var instance virt.VirtualMachineInstance
			if err := l.KubeVirt.Client.Get(l.Context(), key, &instance); err != nil {
				return err.Error()
			}
			var infra infrav1.LatheMachine
			require.NoError(l, c.manager.Get(l.Context(), client.ObjectKey{Namespace: key.Namespace, Name: worker.Spec.InfrastructureRef.Name}, &infra))
			_, isEvacuating := infra.Annotations["lathe.cluster.x-k8s.io/evacuation"]
			return wait.Unless(instance.UID != old.UID && !isEvacuating, fmt.Sprint(infra.Status.Conditions))
		})
		// The Node stays Ready through a quick restart, so only the new pod's address shows that its kubelet is back.
		l.await("its Node has a new address", func() string {
			addresses := c.nodeOf(worker).Status.Addresses
			return wait.Unless(!slices.Equal(addresses, before.Status.Addresses), addresses)
		})
		c.awaitReady(2, newerVersion)
		after := c.nodeOf(worker)
		assert.Equal(l, before.UID, after.UID)
		assert.False(l, after.Spec.Unschedulable)
		assert.Contains(l, c.machineNames(), worker.Name)
		assert.Empty(l, strings.TrimSpace(c.workload.kubectl("get", "pod/lone", "--ignore-not-found")), "the pod was not evicted")
		l.awaitInGuest(worker.Name, "cat /var/marker", "kept\n")
		c.checkPodNetwork()

		require.NoError(l, l.KubeVirt.Evacuate(l.Context(), controlPlane.Namespace, controlPlane.Name))
		l.await("the only control-plane machine is replaced", func() string {
			names := c.machineNames()
			return wait.Unless(!slices.Contains(names, controlPlane.Name), names)
		})
		c.awaitReady(2, newerVersion)
		c.checkEtcd(1)
		c.delete("cluster")
	})
}

func (c *cluster) nodeOf(machine clusterv1.Machine) corev1.Node {
	var node corev1.Node
	require.NoError(c, c.workload.Get(c.Context(), client.ObjectKey{Name: machine.Status.NodeRef.Name}, &node))
	return node
}
