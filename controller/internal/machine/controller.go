// Package machine reconciles LatheMachines.
//
// Each reconcile reads what is there (observe.go), decides in a pure function (decide*.go), then patches the status
// and performs at most one action (apply.go). A machine's life is a series of such actions:
//
//  1. SaveBinding stores the finalizer and spec.binding: the site, name and owner id that later calls use.
//  2. ClaimAddresses makes the IPAddressClaims, if the spec asks for any.
//  3. Create asks a worker (a lathe-server) for the VM. Its answer gives the handle, the worker's note of where the
//     VM is. From then on, the worker's Watch stream reports on the VM, and SaveBinding stores its provider ID.
//  4. DeliverData sends the bootstrap data, unless Create had it, and the worker starts the VM.
//  5. SetNodeProviderID lets Cluster API match the Node with its Machine.
//  6. ConfirmJoin tells the worker that the Node has joined, so that it erases the bootstrap data.
//  7. Delete is repeated until the worker says that the VM is gone. RemoveFinalizer then frees the addresses.
//
// A VM that fails or vanishes after it has a provider ID is never created again. Its Machine is marked for remediation.
package machine

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/backoff"
	"github.com/cluster-api-lathe/lathe/controller/internal/nodes"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
)

type reconciler struct {
	objects.Env
	controller controller.Controller
	sites      *sites.Source
	workloads  *nodes.Clusters
	history    backoff.History[action, answer]
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	object, err := objects.Find[infrav1.LatheMachine](ctx, r.Client, request.Namespace, request.Name)
	if err != nil {
		return reconcile.Result{}, err
	}
	if object == nil || !r.Watches(object) {
		r.sites.Unsubscribe(request.NamespacedName)
		r.workloads.Release(request.NamespacedName)
		r.history.Forget(request.NamespacedName)
		return reconcile.Result{}, nil
	}

	observed, err := r.observe(ctx, object)
	if err != nil {
		return reconcile.Result{}, err
	}
	decision := decide(observed)
	return r.apply(ctx, observed, decision)
}
