//go:build guests

package guests

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

func TestReboot(t *testing.T) {
	scenario(t, func(l *lab) {
		c := l.fromPlan("mixed", 4, newerVersion)
		machines := c.machines()
		nodes := c.workload.kubectl("get", "nodes", "-o", "custom-columns=:metadata.name,:metadata.uid")
		l.await("the bootstrap data on vSphere is erased", func() string {
			for _, vm := range l.VCenter.VMs("") {
				require.Contains(l, string(l.VCenter.BootedWith(vm.Name)), "kubeadm")
				if strings.Contains(string(vm.GuestInfo("guestinfo.userdata")), "kubeadm") {
					return vm.Name + " still has its data"
				}
			}
			return ""
		})

		hostnames := map[string]string{}
		for _, machine := range machines {
			l.awaitBoots(machine.Name, "boot\n")
			var err error
			hostnames[machine.Name], err = l.inGuest(machine.Name, "hostname")
			require.NoError(l, err)
		}
		for _, machine := range machines {
			l.reboot(machine)
		}
		for _, machine := range machines {
			l.awaitBoots(machine.Name, "boot\nboot\n")
			l.awaitInGuest(machine.Name, "hostname", hostnames[machine.Name])
		}
		l.report("every guest has run its bootcmd again")

		c.awaitHeartbeats(machines)
		c.awaitReady(4, newerVersion)
		assert.Equal(l, nodes, c.workload.kubectl("get", "nodes", "-o", "custom-columns=:metadata.name,:metadata.uid"))
		c.checkPodNetwork()
		c.delete("latheclusterplan")
	})
}

func (l *lab) reboot(machine clusterv1.Machine) {
	platform, id, _ := strings.Cut(machine.Spec.ProviderID, "://")
	switch platform {
	case "vsphere":
		require.NoError(l, l.VCenter.Reboot(machine.Name))
	case "oci":
		require.NoError(l, l.OCI.Act(id, "SOFTRESET"))
	default:
		require.NoError(l, l.KubeVirt.SoftReboot(l.Context(), client.ObjectKeyFromObject(&machine)))
	}
}

// awaitHeartbeats waits until each machine's kubelet has renewed its lease. A Node is Ready for a while without one.
func (c *cluster) awaitHeartbeats(machines []clusterv1.Machine) {
	since := time.Now()
	c.await("every kubelet is back", func() string {
		for _, machine := range machines {
			var lease coordinationv1.Lease
			err := c.workload.Get(c.Context(), client.ObjectKey{Namespace: corev1.NamespaceNodeLease, Name: machine.Status.NodeRef.Name}, &lease)
			if seen := wait.Unless(err == nil && lease.Spec.RenewTime.After(since), fmt.Sprint(machine.Name, err)); seen != "" {
				return seen
			}
		}
		return ""
	})
}
