package machine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

// byNodeKey indexes a machine by what its Node may be found by: its names and its provider ID.
const byNodeKey = "nodeKey"

// hasJoined is true once Cluster API has found a Node with the provider ID.
func hasJoined(machine *clusterv1.Machine) bool { return machine.Status.NodeRef.IsDefined() }

// awaitsNode is also true after the Node was deleted, since a kubelet then registers anew.
func awaitsNode(machine *clusterv1.Machine) bool {
	ready := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineNodeReadyCondition)
	return !hasJoined(machine) || ready != nil && ready.Reason == clusterv1.MachineNodeDeletedReason
}

// nodeNames has what a kubelet on the machine may call its Node.
func nodeNames(binding *infrav1.Binding, addresses []clusterv1.MachineAddress) []string {
	if binding == nil {
		return nil
	}
	names := []string{binding.Name}
	for _, address := range addresses {
		// A guest reports its own host name, which may still be its template's.
		name := strings.ToLower(address.Address)
		if strings.HasPrefix(name, binding.Name+".") && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func indexNodeKeys(object client.Object) []string {
	machine := object.(*infrav1.LatheMachine)
	keys := nodeNames(machine.Spec.Binding, machine.Status.Addresses)
	if id := machine.Spec.ProviderID; id != "" {
		keys = append(keys, id)
	}
	return keys
}

func (r *reconciler) nodeWatcher(namespace string) clustercache.Watcher {
	return clustercache.NewWatcher(clustercache.WatcherOptions{
		Name: "lathemachine-nodes", Watcher: r.controller, Kind: &corev1.Node{},
		EventHandler: handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, node client.Object) []reconcile.Request {
			list := &infrav1.LatheMachineList{}
			byName := r.env.Lookup(ctx, list, namespace, byNodeKey, node.GetName())
			byProviderID := r.env.Lookup(ctx, list, namespace, byNodeKey, node.(*corev1.Node).Spec.ProviderID)
			return slices.Concat(byName, byProviderID)
		}),
	})
}

// tendNode finds the machine's Node, which needs its provider ID unless a cloud controller or the kubelet has set it.
func (p *pass) tendNode(ctx context.Context) error {
	id := p.Object.Spec.ProviderID
	if id == "" || p.failure != nil || !awaitsNode(p.machine) || p.machine.DeletionTimestamp != nil {
		p.workloads.Release(p.key())
		return nil
	}
	cluster := client.ObjectKeyFromObject(p.cluster)
	p.workloads.Want(p.key(), cluster)
	workload, err := p.workloads.Connect(ctx, cluster, p.nodeWatcher(cluster.Namespace))
	// A Node from before the machine ran is not the machine's.
	if workload == nil || err != nil || !p.hasRun() {
		return err
	}
	if err := p.findNodeByName(ctx, workload); err != nil {
		return err
	}
	return p.promptNodeLookup(ctx, workload)
}

// findNodeByName looks at the Node that is named after the machine, if there is one.
func (p *pass) findNodeByName(ctx context.Context, workload client.Client) error {
	id := p.Object.Spec.ProviderID
	for _, name := range nodeNames(p.Object.Spec.Binding, p.addresses()) {
		node, err := objects.Find[corev1.Node](ctx, workload, "", name)
		switch {
		case err != nil:
			return fmt.Errorf("reading Node %s: %w", name, err)
		case node == nil:
			continue
		case node.Spec.ProviderID == id:
			p.noteNode(node)
		case node.Spec.ProviderID == "" && node.UID != p.memory.node:
			p.unclaimed = &unclaimedNode{node, workload}
			if refusal := p.memory.claimRefusal; refusal != nil {
				p.bootstrapped = condition.KubernetesError.Trouble("%v", refusal).AsUnknown()
			}
		case node.Spec.ProviderID != "":
			p.bootstrapped = condition.ProviderIDMismatch.Trouble("Node %s has the provider ID %q, and the machine has %q", name, node.Spec.ProviderID, id)
		}
		return nil
	}
	return nil
}

// unclaimedNode has no provider ID.
type unclaimedNode struct {
	node     *corev1.Node
	workload client.Client
}

// claimNode sets the provider ID, which the API server allows only once. The next pass shows a refusal.
func (p *pass) claimNode(ctx context.Context) error {
	if p.unclaimed == nil {
		return nil
	}
	node, base := p.unclaimed.node, p.unclaimed.node.DeepCopy()
	node.Spec.ProviderID = p.Object.Spec.ProviderID
	if err := p.unclaimed.workload.Patch(ctx, node, client.MergeFrom(base)); err != nil {
		p.memory.claimRefusal = fmt.Errorf("setting the provider ID of Node %s: %w", base.Name, err)
		return p.memory.claimRefusal
	}
	p.noteNode(node)
	return nil
}

// noteNode has the next pass confirm the bootstrap, without waiting for Cluster API to find the Node.
func (p *pass) noteNode(node *corev1.Node) {
	if p.memory.node != node.UID {
		p.memory.node, p.memory.claimRefusal = node.UID, nil
		p.Wait(time.Millisecond)
	}
}
