package machine

import (
	"time"

	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
)

// decideNode adds to a decision what the machine's Node needs. That goes on while the site is out of reach.
func decideNode(o *observed, d *decision) {
	node := o.node.byName
	providerID := o.object.Spec.ProviderID
	switch {
	// Until the VM has run, a Node of its name is left over from another machine.
	case !hasRun(o, d.vm):
		return
	case o.node.err != nil:
		// Without a report, the conditions already say why there is none.
		if d.vm != nil {
			d.showProblem(o, condition.FromError(o.node.err))
		}
		d.alsoConsider(recheckSoon(o))
	case node == nil || node.Spec.ProviderID == providerID:
		// There is no Node yet, or it needs nothing.
	// Neither a cloud controller nor the kubelet has set a provider ID, and Cluster API finds a Node only by that.
	case node.Spec.ProviderID == "":
		last := o.attempts[setNodeProviderID]
		if last.Err != nil {
			d.bootstrapped = condition.FromError(last.Err)
		}
		d.alsoConsider(dueAction{action: setNodeProviderID, at: last.Next(minPause)})
	default:
		d.bootstrapped = condition.ProviderIDMismatch.Trouble(
			"Node %s has the provider ID %q, and the machine has %q", node.Name, node.Spec.ProviderID, providerID)
	}

	if o.node.missed != nil {
		d.alsoConsider(dueAction{action: promptNodeLookup, at: nodeLookupDueAt(o)})
	}
}

// nodeLookupDueAt returns when to make Cluster API look again for a Node that it has missed.
//
// Its Machine controller does not requeue when it finds no Node, and relies on a watch (reconcileNode). But it starts
// that watch only once the control plane is initialized (watchClusterNodes), which for a control plane of bare
// Machines takes a Machine with a Node. So a Node that gets its provider ID late, or reaches Cluster API's cache late,
// goes unnoticed. Cluster API does watch the LatheMachine, so any change to that brings another look.
func nodeLookupDueAt(o *observed) time.Time {
	first := backoff.Later(o.node.missed.CreationTimestamp.Time, o.object.Status.Since.Time)
	// An annotation that is absent or damaged gives the zero time.
	prompted, _ := time.Parse(time.RFC3339, o.object.Annotations[nodeLookupAnnotation])
	due := backoff.Long.Next(first, backoff.Later(first, prompted))
	return backoff.Later(due, o.attempts[promptNodeLookup].Next(minPause))
}

// hasJoined is true once a Node has the machine's provider ID. The controller often sees that before Cluster API does.
func hasJoined(o *observed) bool {
	node := o.node.byName
	if node != nil && node.Spec.ProviderID == o.object.Spec.ProviderID {
		return true
	}
	return hasNodeRef(o.machine)
}
