// Package machine reconciles LatheMachines.
//
// Each reconcile reads what is there (observe.go), decides in a pure function (decide.go), then patches the status
// and performs at most one action (apply.go). Read those three in that order, with actions.go beside them.
//
// The words used here:
//
//   - A worker is a lathe-server process, never a worker node. It makes every call to a platform such as vCenter.
//   - A site is one place where a worker makes VMs, and a scope is a namespace or compartment within it.
//   - The worker tags each VM with an owner id, which is its cluster's, and a tenant, which is its namespace here.
//   - A report is a worker's description of a VM. It comes as the answer to a call, or as an event of a Watch stream.
//   - A handle is the worker's opaque note of where a VM is, which each later call hands back.
//
// A machine's life is a series of actions:
//
//  1. Before anything is made, the finalizer and spec.binding are stored: the site, name and owner id that later calls
//     use. Create does that itself, unless SaveBinding has to do it earlier for the next step.
//  2. ClaimAddresses makes the IPAddressClaims, if the spec asks for any.
//  3. Create asks a worker for the VM, and stores the handle. The worker goes on building by itself, and
//     AdvanceBootstrap prompts another if that one has stopped. SaveBinding stores the provider ID once the VM exists.
//  4. DeliverData sends the bootstrap data, unless Create had it. Until then the VM is held: built, but off. The
//     worker then starts it, and calls it running once it has an address.
//  5. SetNodeProviderID lets Cluster API match the Node with its Machine.
//  6. ConfirmJoin tells the worker that the Node has joined, so that it erases the bootstrap data.
//  7. Delete is repeated until the worker says that the VM is gone. RemoveFinalizer then frees the addresses.
//
// A VM that is missing from the stream is looked for with Get. One that fails or vanishes after it has a provider ID is
// never created again, and MarkForRemediation asks for its Machine to be replaced. decide_evacuation.go has the
// actions that take a VM off a host that is being drained, and decide_power.go those that start one that is off.
package machine

import (
	"context"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/nodes"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
)

type reconciler struct {
	objects.Env
	controller  controller.Controller
	sites       *sites.Source
	workloads   *nodes.Clusters
	dataSecrets *dataSecrets
	actions     objects.Runner[action, answer]
	// controlPlaneTurn is held while a control-plane machine takes its turn to leave a host.
	controlPlaneTurn sync.Mutex
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	object, err := objects.Find[infrav1.LatheMachine](ctx, r.Client, request.Namespace, request.Name)
	if err != nil {
		return reconcile.Result{}, err
	}
	if object == nil || !r.MatchesWatchFilter(object) {
		r.sites.Unsubscribe(request.NamespacedName)
		r.workloads.Release(request.NamespacedName)
		r.dataSecrets.forget(request.NamespacedName)
		r.actions.Forget(request.NamespacedName)
		return reconcile.Result{}, nil
	}

	observed, err := r.observe(ctx, object)
	if err != nil {
		return reconcile.Result{}, err
	}
	decision := decide(observed)
	return r.apply(ctx, observed, decision)
}
