package objects

import (
	"context"
	"errors"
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

// The indexes of the kinds that name credentials.
const (
	ByCluster = "cluster"
	BySecret  = "secret"
)

// SecretUsers has an empty object and list of each kind that names credentials.
func SecretUsers() map[client.Object]client.ObjectList {
	return map[client.Object]client.ObjectList{
		&infrav1.LatheCluster{}:         &infrav1.LatheClusterList{},
		&infrav1.LatheMachine{}:         &infrav1.LatheMachineList{},
		&infrav1.LatheMachineTemplate{}: &infrav1.LatheMachineTemplateList{},
		&infrav1.LatheClusterPlan{}:     &infrav1.LatheClusterPlanList{},
		&infrav1.LatheImportSource{}:    &infrav1.LatheImportSourceList{},
	}
}

// AddIndexes comes before any reconciler.
func AddIndexes(ctx context.Context, indexer client.FieldIndexer) (err error) {
	for kind := range SecretUsers() {
		err = errors.Join(err, indexer.IndexField(ctx, kind, BySecret, Secrets),
			indexer.IndexField(ctx, kind, ByCluster, func(object client.Object) []string { return []string{ClusterName(object)} }))
	}
	return err
}

// ClusterName returns the name of the Cluster that an object belongs to, or "".
func ClusterName(object client.Object) string {
	if name := OwnerName(object, "Cluster"); name != "" {
		return name
	}
	return object.GetLabels()[clusterv1.ClusterNameLabel]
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
		if add(&object.Spec.Site); object.Spec.Binding != nil {
			add(&object.Spec.Binding.Site)
		}
	case *infrav1.LatheMachine:
		if add(object.Spec.Site); object.Spec.Binding != nil {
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

// Lookup returns requests for the cached objects of a list's kind that have a value in an index.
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
		log.FromContext(ctx).Error(err, "could not read the cache")
	}
	return requests
}

// InCluster leads from a Cluster, or an object of one, to that cluster's objects of a kind.
func (e Env) InCluster(kind client.ObjectList) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, object client.Object) []reconcile.Request {
		name := ClusterName(object)
		if _, itself := object.(*clusterv1.Cluster); itself {
			name = object.GetName()
		}
		if name == "" {
			return nil
		}
		return e.Lookup(ctx, kind, object.GetNamespace(), ByCluster, name)
	})
}

// UsingSecret leads from a Secret to the objects of a kind that name it, or whose cluster does.
func (e Env) UsingSecret(kind client.ObjectList) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, secret client.Object) []reconcile.Request {
		requests := e.Lookup(ctx, kind, secret.GetNamespace(), BySecret, secret.GetName())
		for _, found := range e.Lookup(ctx, &infrav1.LatheClusterList{}, secret.GetNamespace(), BySecret, secret.GetName()) {
			if infra, _ := Find[infrav1.LatheCluster](ctx, e.Client, found.Namespace, found.Name); infra != nil && ClusterName(infra) != "" {
				requests = append(requests, e.Lookup(ctx, kind, found.Namespace, ByCluster, ClusterName(infra))...)
			}
		}
		return requests
	})
}
