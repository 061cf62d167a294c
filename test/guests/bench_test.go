//go:build guests

package guests

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

const (
	// sampleInterval is how often the benchmark looks at who is being waited for, and nodeInterval how often it lists Nodes.
	sampleInterval = 20 * time.Millisecond
	nodeInterval   = 200 * time.Millisecond
)

// BenchmarkRealGuests builds a plan's cluster on all three backends. It adds up the time during which Lathe owes a step
// and no guest is on its way to a ready Node. What a simulator takes to build a VM counts as Lathe's.
func BenchmarkRealGuests(b *testing.B) {
	const name, machines, workerGroups = "mixed", 4, 3
	scenarioAlone(b, func(l *lab) {
		var background sync.WaitGroup
		defer background.Wait()
		ctx, cancel := context.WithTimeout(l.Context(), patience)
		defer cancel()
		build := l.watchBuild(ctx, &background, name)
		// The first read fills the cache.
		build.now()

		l.management.kubectl("apply", "-f", "testdata/"+name+".yaml")
		began := time.Now()
		last := began
		waited := map[string]time.Duration{}
		var alone, withoutGuests time.Duration
		for state := build.now(); state.finishedNodes() < machines; state = build.now() {
			require.NoError(l, ctx.Err(), "the cluster was not built in time")
			time.Sleep(sampleInterval)
			now := time.Now()
			if step := state.owedByLathe(workerGroups); step != "" && !state.isAGuestBusy() {
				waited[step] += now.Sub(last)
				alone += now.Sub(last)
			}
			if !state.isAGuestBusy() {
				withoutGuests += now.Sub(last)
			}
			last = now
		}
		l.report("no guest was busy for %v, of which these were waits for Lathe alone: %v", withoutGuests, waited)
		total := last.Sub(began)
		share := 100 * alone.Seconds() / total.Seconds()
		met := "yes"
		if share >= 5 {
			met = "**no**"
		}
		fmt.Printf("| a plan on real guests, to its last Node Ready: waiting for Lathe alone | %.1f s of %.0f s: %.1f%% | under 5%% | %s |\n",
			alone.Seconds(), total.Seconds(), share, met)
	})
}

// buildWatcher follows the only cluster of a sandbox.
type buildWatcher struct {
	*lab
	cached cache.Cache

	mu    sync.Mutex
	nodes []corev1.Node
}

func (l *lab) watchBuild(ctx context.Context, background *sync.WaitGroup, clusterName string) *buildWatcher {
	cached, err := cache.New(l.Management.Config, cache.Options{Scheme: l.Management.Client.Scheme(), DefaultUnsafeDisableDeepCopy: new(true)})
	require.NoError(l, err)
	w := &buildWatcher{lab: l, cached: cached}
	background.Go(func() { _ = cached.Start(ctx) }) // A cache that has not started fails the first List.
	require.True(l, cached.WaitForCacheSync(ctx))
	background.Go(func() { w.pollNodes(ctx, clusterName) })
	return w
}

// pollNodes ignores errors, since the workload cluster's API is not there for much of the build.
func (w *buildWatcher) pollNodes(ctx context.Context, clusterName string) {
	var workload *api
	for ; ctx.Err() == nil; time.Sleep(nodeInterval) {
		if workload == nil {
			kubeconfig, err := w.WorkloadKubeconfig(ctx, client.ObjectKey{Namespace: "default", Name: clusterName})
			if err != nil {
				continue
			}
			workload = w.connect(kubeconfig)
		}
		var nodes corev1.NodeList
		if err := workload.List(ctx, &nodes); err != nil {
			continue
		}
		w.mu.Lock()
		w.nodes = nodes.Items
		w.mu.Unlock()
	}
}

// buildState is how far a cluster has come at one moment.
type buildState struct {
	plans         infrav1.LatheClusterPlanList
	latheClusters infrav1.LatheClusterList
	latheMachines infrav1.LatheMachineList
	controlPlanes controlplanev1.KubeadmControlPlaneList
	deployments   clusterv1.MachineDeploymentList
	machines      clusterv1.MachineList
	// guests has the names of the machines that have been switched on.
	guests []string
	nodes  []corev1.Node
}

func (w *buildWatcher) now() *buildState {
	s := &buildState{guests: w.Guests.Disks()}
	for _, list := range []client.ObjectList{&s.plans, &s.latheClusters, &s.latheMachines, &s.controlPlanes, &s.deployments, &s.machines} {
		require.NoError(w, w.cached.List(w.Context(), list))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	s.nodes = w.nodes
	return s
}

// owedByLathe names a step that Lathe could take now and has not finished, or returns "".
func (s *buildState) owedByLathe(workerGroups int) string {
	if len(s.plans.Items) == 0 || !meta.IsStatusConditionTrue(s.plans.Items[0].Status.Conditions, "AddonsApplied") {
		return "applying the plan"
	}
	for _, infra := range s.latheClusters.Items {
		isOwned := util.HasOwner(infra.OwnerReferences, clusterv1.GroupVersion.String(), []string{"Cluster"})
		if isOwned && !ptr.Deref(infra.Status.Initialization.Provisioned, false) {
			return "provisioning the cluster"
		}
	}
	for _, controlPlane := range s.controlPlanes.Items {
		if meta.IsStatusConditionTrue(controlPlane.Status.Conditions, clusterv1.AvailableCondition) && len(s.deployments.Items) < workerGroups {
			return "applying the workers"
		}
	}
	for _, infra := range s.latheMachines.Items {
		if step := s.owedTo(infra); step != "" {
			return step
		}
	}
	return ""
}

func (s *buildState) owedTo(infra infrav1.LatheMachine) string {
	hasData := slices.ContainsFunc(s.machines.Items, func(machine clusterv1.Machine) bool {
		return machine.Spec.InfrastructureRef.Name == infra.Name && machine.Spec.Bootstrap.DataSecretName != nil
	})
	isOn := infra.Spec.Binding != nil && slices.Contains(s.guests, infra.Spec.Binding.Name)
	switch {
	case hasData && !isOn:
		return "starting a VM"
	case !isOn:
		return ""
	case !ptr.Deref(infra.Status.Initialization.Provisioned, false):
		return "reporting a machine ready"
	case !slices.ContainsFunc(s.nodes, func(node corev1.Node) bool { return node.Spec.ProviderID == infra.Spec.ProviderID }):
		return "setting a Node's provider ID"
	}
	return ""
}

// isAGuestBusy reports whether a guest is on and has no ready Node yet.
func (s *buildState) isAGuestBusy() bool {
	ready := 0
	for _, node := range s.nodes {
		if nodeReady(node) == corev1.ConditionTrue {
			ready++
		}
	}
	return ready < len(s.guests)
}

// finishedNodes counts the Nodes that are ready and have a provider ID.
func (s *buildState) finishedNodes() (count int) {
	for _, node := range s.nodes {
		if nodeReady(node) == corev1.ConditionTrue && node.Spec.ProviderID != "" {
			count++
		}
	}
	return count
}
