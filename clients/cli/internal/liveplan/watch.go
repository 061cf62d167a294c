package liveplan

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// rewatchDelay is the pause before a watch that has ended or failed is started again.
const rewatchDelay = time.Second

// Watch returns a channel that has a value whenever a plan's status may have changed, until stop is called.
func Watch(ctx context.Context, c client.WithWatch, key client.ObjectKey) (changed <-chan struct{}, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	signals := make(chan struct{}, 1)
	signal := func() {
		select {
		case signals <- struct{}{}:
		default:
		}
	}
	var running sync.WaitGroup
	follow := func(list client.ObjectList, selector client.ListOption) {
		// A watch starts with an event for each object, so a change between two watches is not missed. Its end is
		// signalled too, for a deletion in that gap and for an error, which the next read then reports.
		watchOnce := func(ctx context.Context) {
			defer signal()
			events, err := c.Watch(ctx, list, client.InNamespace(key.Namespace), selector)
			if err != nil {
				return
			}
			defer events.Stop()
			signal()
			for range events.ResultChan() {
				signal()
			}
		}
		running.Go(func() { wait.UntilWithContext(ctx, watchOnce, rewatchDelay) })
	}
	follow(&infrav1.LatheClusterPlanList{}, client.MatchingFields{"metadata.name": key.Name})
	for _, list := range []client.ObjectList{
		&controlplanev1.KubeadmControlPlaneList{}, &clusterv1.MachineDeploymentList{}, &clusterv1.MachineList{}, &infrav1.LatheMachineList{},
	} {
		follow(list, client.MatchingLabels{clusterv1.ClusterNameLabel: key.Name})
	}
	return signals, func() {
		cancel()
		running.Wait()
	}
}
