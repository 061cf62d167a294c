// Package remediation reconciles LatheRemediations, which are Cluster API's requests for external remediation.
//
// A MachineHealthCheck creates a request for an unhealthy Machine, and deletes it once the Machine is healthy. It never
// reads the request's status, and never gives up on it. So while a request exists, this package goes through these
// actions:
//
//  1. BeginAttempt stores an attempt, with its request id, in the spec. A control-plane machine first waits until etcd
//     can spare it (controlplane.go).
//  2. Power asks a lathe-server for the reboot, and is repeated with the same id until that has ended.
//  3. RecordAttempt stores how it ended. The Machine then has strategy.timeoutSeconds to pass its health check.
//  4. After the last attempt, or if no reboot can help, Replace hands the Machine to its owner.
//
// After a cure, a second small controller makes sure that a control plane notices it (cured.go).
//
// Each reconcile reads what is there (observe.go), decides in a pure function (decide.go), then patches the status
// and performs at most one action (apply.go).
package remediation

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/sites"
	"github.com/cluster-api-lathe/lathe/controller/internal/undecodable"
)

// installPollInterval is the time between two looks for the CRD.
const installPollInterval = 5 * time.Second

type reconciler struct {
	env   objects.Env
	sites *sites.Source
	// actions keeps each Power call under its request id, and the other actions under their names.
	actions objects.Runner[string, *powerAnswer]
	// turn is held from the last look at a control plane until an attempt on one of its machines is stored.
	turn sync.Mutex
}

// Add registers the reconciler, to start once LatheRemediations can be read. An upgrade may start the controller before
// it installs their CRD and the rights to them, and a watch that cannot start would stop the whole manager.
func Add(mgr manager.Manager, env objects.Env) error {
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		if !awaitInstallation(log.IntoContext(ctx, mgr.GetLogger()), env) {
			return nil
		}
		if err := addController(mgr, env); err != nil && ctx.Err() == nil {
			return fmt.Errorf("adding the controller for LatheRemediations: %w", err)
		}
		return nil
	}))
}

// awaitInstallation returns false if ctx ends first.
func awaitInstallation(ctx context.Context, env objects.Env) bool {
	var isLogged bool
	err := wait.PollUntilContextCancel(ctx, installPollInterval, true, func(ctx context.Context) (bool, error) {
		err := env.APIReader.List(ctx, &infrav1.LatheRemediationList{}, client.InNamespace(env.Namespace), client.Limit(1))
		if err != nil && !isLogged {
			log.FromContext(ctx).Info("Remediation waits for its CRDs and role, which are in this release's manifests", "cause", err.Error())
			isLogged = true
		}
		return err == nil, nil
	})
	return err == nil
}

func addController(mgr manager.Manager, env objects.Env) error {
	r := &reconciler{env: env, sites: env.Sites.NewSource()}
	r.actions.Limiter = r.sites.Limiter
	r.actions.Clock = env.Clock
	err := builder.ControllerManagedBy(mgr).For(&infrav1.LatheRemediation{}).
		WithOptions(objects.ControllerOptions()).
		Watches(&clusterv1.Machine{}, handler.EnqueueRequestsFromMapFunc(r.ofMachine)).
		Watches(&infrav1.LatheMachine{}, handler.EnqueueRequestsFromMapFunc(r.ofLatheMachine)).
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(r.ofCluster), objects.WhenClusterChanges()).
		WatchesRawSource(r.sites).
		Complete(r)
	if err != nil {
		return err
	}
	if err := addCureController(mgr, env); err != nil {
		return err
	}
	return undecodable.AddReporters(mgr, env.WatchFilter, &infrav1.LatheRemediation{})
}

// ofMachine relies on a request having its Machine's name.
func (r *reconciler) ofMachine(ctx context.Context, machine client.Object) []reconcile.Request {
	return r.ifRequested(ctx, client.ObjectKeyFromObject(machine))
}

func (r *reconciler) ofLatheMachine(ctx context.Context, latheMachine client.Object) []reconcile.Request {
	owner := machineOwner(latheMachine)
	if owner == nil {
		return nil
	}
	return r.ifRequested(ctx, client.ObjectKey{Namespace: latheMachine.GetNamespace(), Name: owner.Name})
}

// ifRequested spares the queue the events of all healthy machines.
func (r *reconciler) ifRequested(ctx context.Context, key client.ObjectKey) []reconcile.Request {
	request, err := objects.Find[infrav1.LatheRemediation](ctx, r.env.Client, key.Namespace, key.Name)
	if request == nil && err == nil {
		return nil
	}
	return []reconcile.Request{{NamespacedName: key}}
}

func (r *reconciler) ofCluster(ctx context.Context, cluster client.Object) []reconcile.Request {
	var list infrav1.LatheRemediationList
	inCluster := client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.GetName()}
	if err := r.env.Client.List(ctx, &list, client.InNamespace(cluster.GetNamespace()), inCluster); err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "Could not read the cache")
	}
	var requests []reconcile.Request
	for i := range list.Items {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&list.Items[i])})
	}
	return requests
}

func (r *reconciler) Reconcile(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
	request, err := objects.Find[infrav1.LatheRemediation](ctx, r.env.Client, key.Namespace, key.Name)
	if err != nil {
		return reconcile.Result{}, err
	}
	if request == nil || request.DeletionTimestamp != nil || !r.matchesWatchFilter(ctx, request) {
		r.sites.Unsubscribe(key.NamespacedName)
		r.actions.Forget(key.NamespacedName)
		return reconcile.Result{}, nil
	}
	o, err := r.observe(ctx, request)
	if err != nil {
		return reconcile.Result{}, err
	}
	return r.apply(ctx, o, decide(o))
}

// matchesWatchFilter also goes by the Machine's label, which Cluster API does not copy to a request. An event on the
// Machine brings another reconcile, should it be unreadable now.
func (r *reconciler) matchesWatchFilter(ctx context.Context, request *infrav1.LatheRemediation) bool {
	if r.env.MatchesWatchFilter(request) {
		return true
	}
	machine, _ := objects.Find[clusterv1.Machine](ctx, r.env.Client, request.Namespace, request.Name)
	return machine != nil && r.env.MatchesWatchFilter(machine)
}
