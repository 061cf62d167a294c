//go:build guests

package guests

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

func TestRemediation(t *testing.T) {
	scenario(t, func(l *lab) {
		c := l.fromTemplate("vsphere", 3)
		machines := c.machines()
		worker := machines[slices.IndexFunc(machines, func(machine clusterv1.Machine) bool { return !isControlPlane(machine) })]
		first := machines[slices.IndexFunc(machines, isControlPlane)]

		c.checkRebootCures(worker, first)

		// The second is killed before the first is replaced, so that the health checks' five minutes overlap.
		for _, machine := range []clusterv1.Machine{worker, first} {
			require.NoError(l, l.VCenter.PowerOff(machine.Name))
			l.await(machine.Name+" is switched off, and missed", func() string {
				var node corev1.Node
				err := c.workload.Get(l.Context(), client.ObjectKey{Name: machine.Status.NodeRef.Name}, &node)
				isMissed := apierrors.IsNotFound(err) || nodeReady(node) == corev1.ConditionUnknown
				return wait.Unless(isMissed, fmt.Sprint(nodeReady(node), err))
			})
		}
		for _, machine := range []clusterv1.Machine{worker, first} {
			l.await(machine.Name+" is removed", func() string {
				names := c.machineNames()
				return wait.Unless(!slices.Contains(names, machine.Name), names)
			})
		}
		c.awaitReady(4, newerVersion)

		assert.ElementsMatch(l, c.machineNames(), l.Guests.Disks())
		for _, machine := range machines {
			if machine.Name != worker.Name && machine.Name != first.Name {
				assert.Contains(l, c.machineNames(), machine.Name, "a healthy machine was replaced")
			}
		}
		c.checkEtcd(3)
		c.checkPodNetwork()
		c.delete("cluster")
	})
}

const remediationTemplate = `
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LatheRemediationTemplate
metadata: {name: reboot}
spec: {template: {spec: {strategy: {type: Reboot}}}}
`

// checkRebootCures freezes the kubelets of some machines, while the health checks name a remediation template. One
// reboot must cure each, with no machine replaced.
func (c *cluster) checkRebootCures(hung ...clusterv1.Machine) {
	names := c.machineNames()
	nodes := c.workload.kubectl("get", "nodes", "-o", "custom-columns=:metadata.name,:metadata.uid")
	c.manager.apply(remediationTemplate)
	restore := c.useRemediationTemplate("reboot")

	wantBoots := map[string]int{}
	for _, name := range names {
		wantBoots[name] = c.VCenter.Boots(name)
	}
	for _, machine := range hung {
		_, err := c.inGuest(machine.Name, "systemctl kill --signal=STOP kubelet")
		require.NoError(c, err)
		wantBoots[machine.Name]++
	}
	for _, machine := range hung {
		c.await(machine.Name+" is rebooted for its hung kubelet", func() string {
			return wait.Unless(c.VCenter.Boots(machine.Name) >= wantBoots[machine.Name], c.manager.kubectl("get", "latheremediations"))
		})
	}
	c.awaitHeartbeats(hung)
	c.await("the remediations have ended", func() string { return c.manager.kubectl("get", "latheremediations", "--no-headers") })
	cured := time.Now()
	c.awaitReady(len(names), newerVersion)
	assert.Less(c, time.Since(cured), 5*time.Minute, "the control plane noticed the cure only at its resync")

	assert.ElementsMatch(c, names, c.machineNames())
	assert.Equal(c, nodes, c.workload.kubectl("get", "nodes", "-o", "custom-columns=:metadata.name,:metadata.uid"))
	for name, boots := range wantBoots {
		assert.Equal(c, boots, c.VCenter.Boots(name), "the boots of %s", name)
	}
	restore()
}

// useRemediationTemplate makes every health check name a template, and act after one minute, until restore.
func (c *cluster) useRemediationTemplate(name string) (restore func()) {
	var checks clusterv1.MachineHealthCheckList
	require.NoError(c, c.manager.List(c.Context(), &checks))
	var undo []func()
	for _, original := range checks.Items {
		changed := original.DeepCopy()
		changed.Spec.Remediation.TemplateRef = clusterv1.MachineHealthCheckRemediationTemplateReference{
			APIVersion: infrav1.GroupVersion.String(), Kind: "LatheRemediationTemplate", Name: name,
		}
		changed.Spec.Checks.UnhealthyNodeConditions = []clusterv1.UnhealthyNodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, TimeoutSeconds: new(int32(60))},
		}
		// Patch overwrites its object with the answer, so it gets copies.
		require.NoError(c, c.manager.Patch(c.Context(), changed.DeepCopy(), client.MergeFrom(&original)))
		undo = append(undo, func() {
			require.NoError(c, c.manager.Patch(c.Context(), original.DeepCopy(), client.MergeFrom(changed)))
		})
	}
	return func() {
		for _, each := range undo {
			each()
		}
	}
}

// checkEtcd asks etcd itself for its members, which must be the control plane's Nodes.
func (c *cluster) checkEtcd(count int) {
	c.Helper()
	var want []string
	for _, machine := range c.machines() {
		if isControlPlane(machine) {
			want = append(want, machine.Status.NodeRef.Name)
		}
	}
	require.Len(c, want, count)
	answer, err := c.inGuest(want[0], "cd /etc/kubernetes/pki/etcd && curl --silent --fail --cacert ca.crt "+
		"--cert healthcheck-client.crt --key healthcheck-client.key -d {} https://127.0.0.1:2379/v3/cluster/member/list")
	require.NoError(c, err)
	var list struct {
		Members []struct {
			Name      string
			IsLearner bool
		}
	}
	require.NoError(c, json.Unmarshal([]byte(answer), &list))
	var got []string
	for _, member := range list.Members {
		assert.False(c, member.IsLearner, member.Name)
		got = append(got, member.Name)
	}
	assert.ElementsMatch(c, want, got)
	c.report("etcd has %d members", len(got))
}
