package operator

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// deploymentPoll is how often an operator without a Deployment checks whether that has been applied again.
const deploymentPoll = 30 * time.Second

// repairer keeps each object of the manifests as it was released.
type repairer struct{ operator }

// requestFor puts an object's kind in place of its namespace, since the repairer has many kinds and one namespace.
func requestFor(kind, name string) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKey{Namespace: kind, Name: name}}
}

func (r repairer) setupWithManager(mgr manager.Manager) error {
	var requests []reconcile.Request
	kinds := map[schema.GroupVersionKind]bool{}
	for _, object := range r.manifests.objects {
		requests = append(requests, requestFor(object.GetKind(), object.GetName()))
		kinds[object.GroupVersionKind()] = true
	}
	b := builder.ControllerManagedBy(mgr).Named("repair").WithOptions(controllerOptions()).WatchesRawSource(atStart(requests...))
	for kind := range kinds {
		toRequest := func(_ context.Context, changed client.Object) []reconcile.Request {
			return []reconcile.Request{requestFor(kind.Kind, changed.GetName())}
		}
		b = b.WatchesMetadata(metadataOf(kind), handler.EnqueueRequestsFromMapFunc(toRequest))
	}
	return b.Complete(r)
}

func (r repairer) Reconcile(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
	kind, name := request.Namespace, request.Name
	if desired := r.manifests.find(kind, name); desired != nil {
		result, err = r.repair(ctx, desired)
	} else if isRenamed(kind, name) {
		err = r.deleteRenamed(ctx, kind, name)
	}
	if err != nil {
		err = fmt.Errorf("%s %s: %w", kind, name, err)
		r.reportFailure(ctx, "RepairFailed", err)
	}
	return result, err
}

func (r repairer) repair(ctx context.Context, desired *unstructured.Unstructured) (reconcile.Result, error) {
	observed, err := r.observe(ctx, desired)
	if err != nil {
		return reconcile.Result{}, err
	}
	decision := decideRepair(r.manifests, desired, observed)
	switch decision.action {
	case leaveAlone:
		return reconcile.Result{}, nil
	case waitForDeployment:
		log.FromContext(ctx).Info("Not repairing, because the operator's Deployment is gone or being deleted")
		return reconcile.Result{RequeueAfter: deploymentPoll}, nil
	case createObject:
		err = r.create(ctx, decision.object)
	case updateObject:
		err = r.client.Update(ctx, decision.object)
	case replaceObject:
		err = r.replace(ctx, observed.live, decision.object)
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	r.reportAction(ctx, decision.event)
	return reconcile.Result{}, nil
}

// observe stops reading once it finds an uninstall or an upgrade, which may have taken the operator's rights away.
func (r repairer) observe(ctx context.Context, desired *unstructured.Unstructured) (observed observedInstallation, err error) {
	observed.deployment, err = r.readDeployment(ctx)
	if err != nil {
		return observed, err
	}
	if observed.isBeingUninstalled() {
		return observed, nil
	}

	observed.namespace = &corev1.Namespace{}
	if err := r.live.Get(ctx, client.ObjectKey{Name: r.Namespace}, observed.namespace); err != nil {
		return observed, fmt.Errorf("reading the namespace: %w", err)
	}
	if isOffLimits(r.manifests, observed.namespace) {
		return observed, nil
	}

	live := &unstructured.Unstructured{}
	live.SetGroupVersionKind(desired.GroupVersionKind())
	err = r.live.Get(ctx, client.ObjectKeyFromObject(desired), live)
	if apierrors.IsNotFound(err) {
		// An uninstall may have deleted both the Deployment and this object since the first read.
		observed.deployment, err = r.readDeployment(ctx)
		return observed, err
	}
	if err != nil {
		return observed, fmt.Errorf("reading it: %w", err)
	}
	observed.live = live
	return observed, nil
}

// readDeployment returns nil if the operator's Deployment is gone.
func (r repairer) readDeployment(ctx context.Context) (*metav1.PartialObjectMetadata, error) {
	deployment := metadataOf(deploymentKind)
	err := r.live.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: deploymentName}, deployment)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the operator's Deployment: %w", err)
	}
	return deployment, nil
}

// create uses server-side apply, because RBAC can limit a PATCH to some names, and cannot limit a POST.
func (r repairer) create(ctx context.Context, object *unstructured.Unstructured) error {
	if err := r.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object.DeepCopy())); err != nil {
		return fmt.Errorf("creating it: %w", err)
	}
	return nil
}

func (r repairer) replace(ctx context.Context, live, replacement *unstructured.Unstructured) error {
	unchanged := client.Preconditions{UID: new(live.GetUID()), ResourceVersion: new(live.GetResourceVersion())}
	if err := r.client.Delete(ctx, live, unchanged); err != nil {
		return fmt.Errorf("deleting it: %w", err)
	}
	return r.create(ctx, replacement)
}
