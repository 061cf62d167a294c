package capi

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// guestKey has the platform's id of a Node's guest.
const guestKey = "sim.lathe.cluster.x-k8s.io/guest"

type guest struct{ hostname, id string }

// Guests stand in for kubelets: each guest that boots registers a ready Node without a provider ID.
type Guests struct {
	// Labels, if set, returns the labels that a Node registers with.
	Labels func(hostname string) map[string]string

	booted workqueue.TypedRateLimitingInterface[guest]
}

// NewGuests returns guests that register nothing before Run.
func NewGuests() *Guests {
	return &Guests{booted: workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedItemBasedRateLimiter[guest]())}
}

// Booted has a Node registered for a guest. Pass it as a simulator's OnBoot option.
func (g *Guests) Booted(hostname, id string) {
	if hostname != "" {
		g.booted.Add(guest{hostname, id})
	}
}

// Run registers Nodes until ctx ends.
func (g *Guests) Run(ctx context.Context, workload client.Client) {
	defer context.AfterFunc(ctx, g.booted.ShutDown)()
	var running sync.WaitGroup
	for range 4 {
		running.Go(func() {
			for next, stopped := g.booted.Get(); !stopped; next, stopped = g.booted.Get() {
				if next.register(ctx, workload, g.Labels) != nil {
					g.booted.AddRateLimited(next)
				} else {
					g.booted.Forget(next)
				}
				g.booted.Done(next)
			}
		})
	}
	running.Wait()
}

func (g guest) register(ctx context.Context, workload client.Client, labels func(string) map[string]string) error {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: g.hostname, Annotations: map[string]string{guestKey: g.id}},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue},
			{Type: corev1.NodeMemoryPressure, Status: corev1.ConditionFalse},
			{Type: corev1.NodeDiskPressure, Status: corev1.ConditionFalse},
			{Type: corev1.NodePIDPressure, Status: corev1.ConditionFalse},
		}},
	}
	if labels != nil {
		node.Labels = labels(g.hostname)
	}
	for i := range node.Status.Conditions {
		node.Status.Conditions[i].LastTransitionTime = metav1.Now()
	}
	err := workload.Create(ctx, node)
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	// All clusters share one API server here, so an earlier guest's Node can outlive its cluster.
	var old corev1.Node
	if err := workload.Get(ctx, client.ObjectKeyFromObject(node), &old); err != nil || old.Annotations[guestKey] == "" || old.Annotations[guestKey] == g.id {
		return err
	}
	if err := workload.Delete(ctx, &old); err != nil {
		return err
	}
	return workload.Create(ctx, node)
}
