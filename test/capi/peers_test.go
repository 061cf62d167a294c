package capi

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	virt "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/peers"
)

// startPeer runs the stand-in for a backend's other provider, and waits until it has built the cluster $.
func (l *lab) startPeer(backend string, cluster peers.Cluster) *peers.Provider {
	options := peers.Options{Management: l.home.Management, Namespace: l.name, VCenter: box.VCenter, KubeVirt: l.kubeVirt, OCI: box.OCI}
	provider := must(peers.Start(backend, options))
	l.Cleanup(provider.Stop)
	if cluster.AddressPool {
		l.Cleanup(peers.StartIPAM(options).Stop)
	}
	cluster.Name = l.name
	require.NoError(l, l.create([]byte(must(provider.Manifest(cluster)))))
	// The sandbox's control plane never has more than one machine.
	want := slices.Repeat([]string{"Running"}, 1+max(cluster.Workers, 1))
	l.await("the other provider's Machines to run", func() string {
		var machines clusterv1.MachineList
		require.NoError(l, l.List(l.Context(), &machines))
		var phases []string
		for _, machine := range machines.Items {
			phases = append(phases, machine.Status.Phase)
		}
		return wait.Unless(slices.Equal(phases, want), fmt.Sprint(phases, provider.Problems()))
	})
	return provider
}

// The tests of adoption prove nothing unless the stand-ins do the harm that their originals would.
func TestStandInsRebuildAndDestroy(t *testing.T) {
	t.Parallel()
	for backend, provoke := range map[string]func(l *lab, provider *peers.Provider, vm string){
		"vsphere": func(l *lab, provider *peers.Provider, vm string) {
			// The VSphereVM obeys neither its Machine's pause nor its VSphereMachine's.
			l.kubectl("annotate", "machines,vspheremachines", vm, clusterv1.PausedAnnotation+"=")
			require.NoError(l, box.VCenter.PowerOff(vm))
			provider.Sync(l.Context())
			assert.Contains(l, provider.Changes(), "started VM "+vm)
			l.kubectl("annotate", "machines,vspheremachines", vm, clusterv1.PausedAnnotation+"-")
		},
		"kubevirt": func(l *lab, provider *peers.Provider, vm string) {
			patch[clusterv1.Cluster](l, "$", "spec: {paused: true}")
			before := len(provider.Changes())
			require.NoError(l, client.NewNamespacedClient(box.KubeVirt.Client, l.name).Delete(l.Context(), named[virt.VirtualMachine](l, vm)))
			l.await("the VM to be built again despite the pause", func() string {
				return wait.Unless(slices.Equal(provider.Changes()[before:], []string{"created VM " + vm}), provider.Changes())
			})
			patch[clusterv1.Cluster](l, "$", "spec: {paused: false}")
		},
		"oci": func(l *lab, provider *peers.Provider, vm string) {
			box.OCI.Terminate(box.OCI.Live("instances", vm)[0].Text("id"))
			l.await("the instance to end", func() string { return wait.Unless(len(l.vms()) == 1, l.vms()) })
			provider.Sync(l.Context())
			assert.Len(l, l.vms(), 1, "an OCID keeps the instance from being launched again")
			l.kubectl("patch", "ocimachine", vm, "--type=merge", "--patch", "spec: {instanceId: null}")
			provider.Sync(l.Context())
			assert.Len(l, l.vms(), 2)
		},
	} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			l := bareLab(t, shared)
			provider := l.startPeer(backend, peers.Cluster{AddressPool: backend == "vsphere"})
			var workers clusterv1.MachineList
			require.NoError(t, l.List(t.Context(), &workers, client.HasLabels{clusterv1.MachineDeploymentNameLabel}))
			vm := workers.Items[0].Name
			provoke(l, provider, vm)

			l.deleteCluster()
			assert.Contains(t, provider.Changes(), "deleted VM "+vm)
			assert.Nil(t, find[corev1.Secret](l, "$"), "vSphere's credentials")
			assert.Nil(t, find[corev1.Service](l, "$-lb"))
			assert.Empty(t, box.OCI.Live("vcns", l.name))
		})
	}
}
