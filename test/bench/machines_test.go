package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/manifest"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

const (
	// Each cluster has a namespace of its own name.
	mainCluster  = "fleet"
	otherCluster = "other"

	// Every cluster has a hosted control plane, which is up from the start. Until a cluster's control plane is
	// initialized, Cluster API reports none of its Machines ready.
	controlPlaneGroup = "controlplane.cluster.x-k8s.io"
	controlPlaneKind  = "HostedControlPlane"

	// userRequests is how many requests the fleet's user makes at once.
	userRequests = 8
)

// submitCluster makes a namespace with one cluster.
func (f *fleet) submitCluster(name string) error {
	kubeconfig, err := f.workloads.kubeconfig(name)
	if err != nil {
		return err
	}
	spec := "site: {name: " + f.backend + "}, controlPlaneEndpoint: {host: 192.0.2.10, port: 6443}"
	if f.backend == "oci" {
		spec += ", oci: {subnets: {controlPlane: {subnet: nodes}, workers: {subnet: nodes}}}"
	}
	objects := strings.NewReplacer(
		"NAME", name, "PROVIDER", f.provider, "SPEC", spec, "KUBECONFIG", strconv.Quote(string(kubeconfig)),
		"INFRASTRUCTURE", infrav1.GroupVersion.Group, "GROUP", controlPlaneGroup, "KIND", controlPlaneKind,
	).Replace(`---
{apiVersion: v1, kind: Namespace, metadata: {name: NAME}}
---
{apiVersion: v1, kind: Secret, metadata: {name: NAME-kubeconfig, labels: {cluster.x-k8s.io/cluster-name: NAME}}, stringData: {value: KUBECONFIG}}
---
{apiVersion: GROUP/v1alpha1, kind: KIND, metadata: {name: NAME}, spec: {},
  status: {externalManagedControlPlane: true, initialization: {controlPlaneInitialized: true}}}
---
{apiVersion: INFRASTRUCTURE/v1alpha1, kind: PROVIDERCluster, metadata: {name: NAME}, spec: {SPEC}}
---
{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: NAME}, spec: {
  controlPlaneRef: {apiGroup: GROUP, kind: KIND, name: NAME},
  infrastructureRef: {apiGroup: INFRASTRUCTURE, kind: PROVIDERCluster, name: NAME}}}`)
	return f.management.Create(f.Context(), name, objects)
}

// addCluster returns once a new cluster is ready for machines.
func (f *fleet) addCluster(name string) {
	require.NoError(f, f.submitCluster(name))
	wait.For(f, "cluster "+name, func() string {
		var cluster clusterv1.Cluster
		require.NoError(f, f.management.Client.Get(f.Context(), client.ObjectKey{Namespace: name, Name: name}, &cluster))
		isTrue := func(kind string) bool { return meta.IsStatusConditionTrue(cluster.Status.Conditions, kind) }
		isReady := isTrue(clusterv1.ClusterInfrastructureReadyCondition) && isTrue(clusterv1.ClusterControlPlaneInitializedCondition) &&
			isTrue(clusterv1.ClusterRemoteConnectionProbeCondition)
		return wait.Unless(isReady, cluster.Status.Conditions)
	})
}

// submitMachine makes a Machine that is not drained when it is deleted. Its Node has no pods, and Cluster API's limit on
// requests to a workload cluster would make the drains take longer than anything that a provider does.
func (f *fleet) submitMachine(cluster, name, spec string) error {
	objects, err := manifest.Read([]byte("---\n" + strings.Join(rig.MachineObjects(f.provider, cluster, name, spec), "\n---\n")))
	if err != nil {
		return err
	}
	f.workloads.clusters.Store(name, cluster)
	f.timeline.note(submitted, name)
	for _, object := range objects {
		object.SetNamespace(cluster)
		if object.GetKind() == "Machine" {
			object.SetAnnotations(map[string]string{clusterv1.ExcludeNodeDrainingAnnotation: "", clusterv1.ExcludeWaitForNodeVolumeDetachAnnotation: ""})
		}
		if err := f.management.Client.Create(f.Context(), object); err != nil {
			return err
		}
	}
	return nil
}

// submit makes plain machines.
func (f *fleet) submit(cluster string, names ...string) error {
	var group errgroup.Group
	group.SetLimit(userRequests)
	for _, name := range names {
		group.Go(func() error { return f.submitMachine(cluster, name, rig.Specs[f.backend]) })
	}
	return group.Wait()
}

// delete returns how long it took until the Machines were gone.
func (f *fleet) delete(cluster string, names []string) time.Duration {
	began := time.Now()
	each(f, len(names), userRequests, func(i int) error {
		return f.management.Client.Delete(f.Context(), &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: cluster, Name: names[i]}})
	})
	return f.await(gone, names...).Sub(began)
}

// await returns when the last of some machines reached a milestone.
func (f *fleet) await(reached milestone, names ...string) time.Time {
	return f.awaitSome(len(names), reached, names)
}

// awaitSome returns when so many of the machines had reached a milestone.
func (f *fleet) awaitSome(count int, reached milestone, names []string) time.Time {
	var times []time.Time
	wait.Within(f, 30*time.Minute, fmt.Sprintf("%d machines to be %s", count, reached), func() string {
		require.False(f, f.hasCrashed(), "the provider has exited")
		times = f.timeline.of(reached, names)
		return wait.Unless(len(times) >= count, len(times))
	})
	return times[count-1]
}

// awaitSettled returns once the machines are ready, and the provider has done all its work on them.
func (f *fleet) awaitSettled(names ...string) {
	f.await(ready, names...)
	f.await(provisioned, names...)
	if f.provider == lathe {
		f.await(confirmed, names...)
	}
}

// checkBuilt fails unless the Machines and the VMs are exactly those of some names, each with all that it needs.
func (f *fleet) checkBuilt(names []string) {
	want := slices.Sorted(slices.Values(names))
	require.Equal(f, want, slices.Sorted(slices.Values(f.platform.vms())), "the VMs")
	var machines clusterv1.MachineList
	require.NoError(f, f.management.Client.List(f.Context(), &machines))
	require.Len(f, machines.Items, len(names))
	for _, machine := range machines.Items {
		require.Equal(f, machine.Name, machine.Status.NodeRef.Name, "the Machine's Node")
		require.NotEmpty(f, machine.Status.Addresses, "the addresses of %s", machine.Name)
		require.Contains(f, string(f.platform.bootstrapData(machine.Name)), rig.Data, "the bootstrap data of %s", machine.Name)
	}
}

// checkEmpty fails if anything stays at the site. On KubeVirt, the garbage collector may still have work to do.
func (f *fleet) checkEmpty() {
	wait.For(f, "nothing to be left at the site", func() string {
		left := f.platform.leftovers()
		return wait.Unless(len(left) == 0, left)
	})
}
