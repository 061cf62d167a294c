package machine

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

const (
	// nodeLookupAnnotation has the time at which Cluster API was last prompted to look for the machine's Node.
	nodeLookupAnnotation = "lathe.cluster.x-k8s.io/node-lookup"

	firstLookupDelay = 5 * time.Second
	maxLookups       = 6
)

// lookupBackoff spaces the prompts for one machine, with a delay that doubles, and ends them after maxLookups.
type lookupBackoff struct {
	count int
	// next is zero until the Node has been seen.
	next time.Time
}

// start begins the first delay, unless it has begun.
func (b *lookupBackoff) start(now time.Time) {
	if b.next.IsZero() {
		b.next = now.Add(firstLookupDelay)
	}
}

func (b *lookupBackoff) isDue(now time.Time) bool { return !b.isExhausted() && !now.Before(b.next) }

func (b *lookupBackoff) isExhausted() bool { return b.count >= maxLookups }

// record notes a prompt.
func (b *lookupBackoff) record(now time.Time) {
	b.count++
	b.next = now.Add(firstLookupDelay << b.count)
}

// promptNodeLookup makes Cluster API look again for a Node that it has missed.
//
// Its Machine controller does not requeue when it finds no Node, and relies on a watch (reconcileNode). But it starts
// that watch only once the control plane is initialized (watchClusterNodes), which for a control plane of bare
// Machines takes a Machine with a Node. So a Node that gets its provider ID late, or reaches Cluster API's cache late,
// goes unnoticed. Cluster API does watch the LatheMachine, so any change to that brings another look.
func (p *pass) promptNodeLookup(ctx context.Context, workload client.Reader) error {
	backoff := &p.memory.lookups
	if hasJoined(p.machine) || objects.HasControlPlane(p.cluster) || backoff.isExhausted() {
		return nil
	}
	exists, err := p.nodeExists(ctx, workload)
	if err != nil {
		return err
	}
	if !exists {
		return nil
	}

	now := time.Now()
	backoff.start(now)
	if backoff.isDue(now) {
		metav1.SetMetaDataAnnotation(&p.Object.ObjectMeta, nodeLookupAnnotation, now.UTC().Format(time.RFC3339))
		if err := p.Save(ctx); err != nil {
			return fmt.Errorf("prompting Cluster API to look for the Node: %w", err)
		}
		backoff.record(now)
		log.FromContext(ctx).Info("Prompted Cluster API to look for the Node again", "attempt", backoff.count, "maxAttempts", maxLookups)
	}
	if !backoff.isExhausted() {
		p.Wait(backoff.next.Sub(now))
	}
	return nil
}

// nodeExists reports whether a Node of any name has the machine's provider ID.
func (p *pass) nodeExists(ctx context.Context, workload client.Reader) (bool, error) {
	if p.memory.node != "" {
		return true, nil
	}
	var nodes corev1.NodeList
	if err := workload.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return false, fmt.Errorf("listing Nodes: %w", err)
	}
	hasID := func(node corev1.Node) bool { return node.Spec.ProviderID == p.Object.Spec.ProviderID }
	return slices.ContainsFunc(nodes.Items, hasID), nil
}
