package objects

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// The cache's indexes on each kind of SecretUsers. Machines have ByCluster too.
const (
	ByCluster = "cluster"
	BySecret  = "secret"
)

// SecretUsers returns an empty object and list of each kind that can name a Secret with credentials.
func SecretUsers() map[client.Object]client.ObjectList {
	return map[client.Object]client.ObjectList{
		&infrav1.LatheCluster{}:         &infrav1.LatheClusterList{},
		&infrav1.LatheMachine{}:         &infrav1.LatheMachineList{},
		&infrav1.LatheMachineTemplate{}: &infrav1.LatheMachineTemplateList{},
		&infrav1.LatheClusterPlan{}:     &infrav1.LatheClusterPlanList{},
		&infrav1.LatheImportSource{}:    &infrav1.LatheImportSourceList{},
	}
}

// AddIndexes must be called before any reconciler is added.
func AddIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	clusterNames := func(object client.Object) []string { return []string{ClusterName(object)} }
	for kind := range SecretUsers() {
		if err := indexer.IndexField(ctx, kind, BySecret, Secrets); err != nil {
			return fmt.Errorf("indexing %T by Secret: %w", kind, err)
		}
		if err := indexer.IndexField(ctx, kind, ByCluster, clusterNames); err != nil {
			return fmt.Errorf("indexing %T by cluster: %w", kind, err)
		}
	}
	if err := indexer.IndexField(ctx, &clusterv1.Machine{}, ByCluster, clusterNames); err != nil {
		return fmt.Errorf("indexing Machines by cluster: %w", err)
	}
	return nil
}

// Secrets returns the names of the Secrets with credentials that an object needs.
func Secrets(object client.Object) (names []string) {
	add := func(site *infrav1.Site) {
		if site != nil && site.SecretName != "" && !slices.Contains(names, site.SecretName) {
			names = append(names, site.SecretName)
		}
	}
	switch object := object.(type) {
	case *infrav1.LatheCluster:
		add(&object.Spec.Site)
		if object.Spec.Binding != nil {
			add(&object.Spec.Binding.Site)
		}
	case *infrav1.LatheMachine:
		add(object.Spec.Site)
		if object.Spec.Binding != nil {
			add(&object.Spec.Binding.Site)
		}
	case *infrav1.LatheMachineTemplate:
		add(object.Spec.Template.Spec.Site)
	case *infrav1.LatheImportSource:
		names = append(names, object.Spec.SecretName)
		for _, host := range object.Spec.Hosts {
			names = append(names, host.SecretName)
		}
	case *infrav1.LatheClusterPlan:
		names = plan.Secrets(object.Spec)
		for _, site := range plan.Sites(object.Spec) {
			add(site)
		}
	}
	return names
}

// Lookup returns a request for each cached object of a list's kind that has a value in an index.
func (e Env) Lookup(ctx context.Context, kind client.ObjectList, namespace, index, value string) (requests []reconcile.Request) {
	list := kind.DeepCopyObject().(client.ObjectList)
	err := e.Client.List(ctx, list, client.InNamespace(namespace), client.MatchingFields{index: value}, client.UnsafeDisableDeepCopy)
	if err == nil {
		err = meta.EachListItem(list, func(item runtime.Object) error {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(item.(client.Object))})
			return nil
		})
	}
	if err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "Could not read the cache")
	}
	return requests
}

// InCluster maps an event on a Cluster, or on an object of one, to that cluster's objects of a kind.
func (e Env) InCluster(kind client.ObjectList) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, object client.Object) []reconcile.Request {
		name := ClusterName(object)
		if _, isCluster := object.(*clusterv1.Cluster); isCluster {
			name = object.GetName()
		}
		if name == "" {
			return nil
		}
		return e.Lookup(ctx, kind, object.GetNamespace(), ByCluster, name)
	})
}

// UsingSecret maps an event on a Secret to the objects of a kind that name it, or whose LatheCluster does.
func (e Env) UsingSecret(kind client.ObjectList) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, secret client.Object) []reconcile.Request {
		namespace := secret.GetNamespace()
		requests := e.Lookup(ctx, kind, namespace, BySecret, secret.GetName())
		for _, user := range e.Lookup(ctx, &infrav1.LatheClusterList{}, namespace, BySecret, secret.GetName()) {
			latheCluster, _ := Find[infrav1.LatheCluster](ctx, e.Client, namespace, user.Name)
			if latheCluster != nil && ClusterName(latheCluster) != "" {
				requests = append(requests, e.Lookup(ctx, kind, namespace, ByCluster, ClusterName(latheCluster))...)
			}
		}
		return requests
	})
}
