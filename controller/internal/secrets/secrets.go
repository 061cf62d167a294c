// Package secrets keeps a Secret with credentials for as long as anything names it, and has it cached and moved meanwhile.
package secrets

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

const (
	usedAsCredentials = "credentials"
	moveLabel         = "clusterctl.cluster.x-k8s.io/move"
	// ourMove tells the label that this package set from a user's own. clusterctl reads only the key.
	ourMove = "lathe"
)

type reconciler struct {
	objects.Env
	// absent paces the search for a Secret that does not exist, which no watch on labelled Secrets would show.
	absent workqueue.TypedRateLimiter[reconcile.Request]
}

// Add registers the reconciler.
func Add(runner manager.Manager, env objects.Env) error {
	named := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, user client.Object) (requests []reconcile.Request) {
		for _, name := range objects.Secrets(user) {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKey{Namespace: user.GetNamespace(), Name: name}})
		}
		return requests
	})
	b := builder.ControllerManagedBy(runner).Named("sitesecret").For(&corev1.Secret{})
	for kind := range objects.SecretUsers() {
		b = b.Watches(kind, named, objects.WhenChanged(objects.Secrets))
	}
	return b.Complete(reconciler{env, workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](100*time.Millisecond, 15*time.Second)})
}

func (r reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	secret, err := objects.Find[corev1.Secret](ctx, r.Client, request.Namespace, request.Name)
	used, moves := r.seemsUsed(ctx, request)
	if err == nil && secret == nil && used {
		secret, err = objects.Find[corev1.Secret](ctx, r.Live, request.Namespace, request.Name)
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	// A Secret on its way out takes no new finalizer, so it is as good as absent.
	if used && (secret == nil || secret.DeletionTimestamp != nil && !controllerutil.ContainsFinalizer(secret, infrav1.Finalizer)) {
		return reconcile.Result{RequeueAfter: r.absent.When(request)}, nil
	}
	r.absent.Forget(request)
	switch {
	case used:
		err = r.hold(ctx, secret, moves)
	case secret != nil && secret.Labels[objects.CacheLabel] == usedAsCredentials:
		err = r.release(ctx, secret)
	}
	if apierrors.IsConflict(err) {
		return reconcile.Result{RequeueAfter: 100 * time.Millisecond}, nil
	}
	return reconcile.Result{}, client.IgnoreNotFound(err)
}

// seemsUsed also says whether a user is one that clusterctl moves, which an import's source is not.
func (r reconciler) seemsUsed(ctx context.Context, request reconcile.Request) (used, moves bool) {
	for kind, list := range objects.SecretUsers() {
		if len(r.Lookup(ctx, list, request.Namespace, objects.BySecret, request.Name)) > 0 {
			_, stays := kind.(*infrav1.LatheImportSource)
			used, moves = true, moves || !stays
		}
	}
	return used, moves
}

func (r reconciler) hold(ctx context.Context, secret *corev1.Secret, moves bool) error {
	base, labels := secret.DeepCopy(), map[string]string{objects.CacheLabel: usedAsCredentials}
	if moves {
		labels[moveLabel] = ourMove
	}
	changed := controllerutil.AddFinalizer(secret, infrav1.Finalizer)
	for label, value := range labels {
		if !metav1.HasLabel(secret.ObjectMeta, label) {
			metav1.SetMetaDataLabel(&secret.ObjectMeta, label, value)
			changed = true
		}
	}
	if !changed {
		return nil
	}
	return r.Client.Patch(ctx, secret, client.MergeFromWithOptions(base, client.MergeFromWithOptimisticLock{}))
}

// release asks the API server first, since the cache may lack a user that was made just now.
func (r reconciler) release(ctx context.Context, secret *corev1.Secret) error {
	for _, list := range objects.SecretUsers() {
		if err := r.Live.List(ctx, list, client.InNamespace(secret.Namespace)); err != nil {
			return err
		}
		users, err := meta.ExtractList(list)
		if err != nil || slices.ContainsFunc(users, func(user runtime.Object) bool {
			return slices.Contains(objects.Secrets(user.(client.Object)), secret.Name)
		}) {
			return err
		}
	}
	base := secret.DeepCopy()
	controllerutil.RemoveFinalizer(secret, infrav1.Finalizer)
	delete(secret.Labels, objects.CacheLabel)
	if secret.Labels[moveLabel] == ourMove {
		delete(secret.Labels, moveLabel)
	}
	return r.Client.Patch(ctx, secret, client.MergeFromWithOptions(base, client.MergeFromWithOptimisticLock{}))
}
