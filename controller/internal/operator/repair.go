package operator

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// deploymentPoll is how often an operator without a Deployment checks whether that has been applied again.
const deploymentPoll = 30 * time.Second

// content has the fields that are kept as shipped, whole. The manifests spell out their defaults, so any difference is drift.
var content = []string{"rules", "aggregationRule", "subjects", "roleRef", "webhooks", "automountServiceAccountToken"}

// allocated has the fields of a Service's spec that the API server fills in.
var allocated = []string{"clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"}

// repairer reconciles the shipped objects. A request has an object's kind in place of its namespace.
type repairer struct{ operator }

func requestFor(kind, name string) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKey{Namespace: kind, Name: name}}
}

func (r repairer) add(runner manager.Manager) error {
	b := builder.ControllerManagedBy(runner).Named("repair").WithOptions(retrySoon()).
		WatchesRawSource(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			for _, object := range r.shipped.objects {
				queue.Add(requestFor(object.GetKind(), object.GetName()))
			}
			return nil
		}))
	watched := map[schema.GroupVersionKind]bool{}
	for _, object := range r.shipped.objects {
		if kind := object.GroupVersionKind(); !watched[kind] {
			watched[kind] = true
			b = b.WatchesMetadata(metadataOf(kind), handler.EnqueueRequestsFromMapFunc(func(_ context.Context, changed client.Object) []reconcile.Request {
				return []reconcile.Request{requestFor(kind.Kind, changed.GetName())}
			}))
		}
	}
	return b.Complete(r)
}

func metadataOf(kind schema.GroupVersionKind) *metav1.PartialObjectMetadata {
	object := &metav1.PartialObjectMetadata{}
	object.SetGroupVersionKind(kind)
	return object
}

func (r repairer) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	for _, shipped := range r.shipped.objects {
		if request == requestFor(shipped.GetKind(), shipped.GetName()) {
			return r.reconcileShipped(ctx, shipped)
		}
	}
	kind, name := request.Namespace, request.Name
	if !isRenamed(kind, name) {
		return reconcile.Result{}, nil
	}
	if err := r.deleteRenamed(ctx, kind, name); err != nil {
		return reconcile.Result{}, r.reportFailure(ctx, kind, name, err)
	}
	return reconcile.Result{}, nil
}

func (r repairer) reconcileShipped(ctx context.Context, shipped *unstructured.Unstructured) (reconcile.Result, error) {
	deployment, err := r.ownDeployment(ctx)
	if err != nil {
		return reconcile.Result{}, r.reportFailure(ctx, shipped.GetKind(), shipped.GetName(), err)
	}
	if deployment == nil {
		log.FromContext(ctx).Info("Not repairing, because the operator's Deployment is gone or being deleted")
		return reconcile.Result{RequeueAfter: deploymentPoll}, nil
	}
	done, err := r.repair(ctx, withClusterctlLabel(shipped, deployment))
	if err != nil {
		return reconcile.Result{}, r.reportFailure(ctx, shipped.GetKind(), shipped.GetName(), err)
	}
	if done != "" {
		r.tell(corev1.EventTypeWarning, "Repaired", "%s %s %s", shipped.GetKind(), shipped.GetName(), done)
	}
	return reconcile.Result{}, nil
}

// reportFailure records an event and returns the error.
func (r repairer) reportFailure(ctx context.Context, kind, name string, err error) error {
	if deservesEvent(ctx, err) {
		r.tell(corev1.EventTypeWarning, "RepairFailed", "%s %s: %v", kind, name, err)
	}
	return err
}

// repair says what it did, if anything.
func (r repairer) repair(ctx context.Context, want *unstructured.Unstructured) (string, error) {
	if superseded, err := r.superseded(ctx); superseded || err != nil {
		return "", err
	}
	live := &unstructured.Unstructured{}
	live.SetGroupVersionKind(want.GroupVersionKind())
	err := r.live.Get(ctx, client.ObjectKeyFromObject(want), live)
	if apierrors.IsNotFound(err) {
		return "was missing, and has been made again", r.create(ctx, want)
	}
	if err != nil || live.GetDeletionTimestamp() != nil || r.shipped.isOlderThan(live) {
		return "", err
	}
	mended := mend(live, want)
	if equality.Semantic.DeepEqual(live, mended) {
		return "", nil
	}
	if !needsReplacing(live, want) {
		return "had changed, and has been put back", r.client.Update(ctx, mended)
	}
	if err := r.client.Delete(ctx, live, client.Preconditions{UID: new(live.GetUID()), ResourceVersion: new(live.GetResourceVersion())}); err != nil {
		return "", err
	}
	again := want.DeepCopy()
	again.SetLabels(mended.GetLabels())
	again.SetAnnotations(mended.GetAnnotations())
	return "differed in a field that cannot change, and has been replaced", r.create(ctx, again)
}

// create applies the object, because a role can limit that to some names, which it cannot for a POST.
func (r repairer) create(ctx context.Context, object *unstructured.Unstructured) error {
	if err := r.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object.DeepCopy())); err != nil {
		return fmt.Errorf("creating it: %w", err)
	}
	return nil
}

// mend returns the live object as it should be. It keeps what others have added to the metadata.
func mend(live, want *unstructured.Unstructured) *unstructured.Unstructured {
	mended, shipped := live.DeepCopy(), want.DeepCopy().Object
	mended.SetLabels(merged(live.GetLabels(), want.GetLabels()))
	mended.SetAnnotations(merged(live.GetAnnotations(), want.GetAnnotations()))
	for _, key := range content {
		if mended.Object[key] = shipped[key]; shipped[key] == nil {
			delete(mended.Object, key)
		}
	}
	if want.GetKind() == "Service" {
		spec := shipped["spec"].(map[string]any)
		for _, key := range allocated {
			if value, found, _ := unstructured.NestedFieldCopy(live.Object, "spec", key); found && spec[key] == nil {
				spec[key] = value
			}
		}
		mended.Object["spec"] = spec
	}
	// The bundle is the issuer's to keep.
	for _, config := range clientConfigs(live) {
		if bundle := config["caBundle"]; bundle != nil {
			setBundle(mended, bundle.(string))
			break
		}
	}
	return mended
}

func needsReplacing(live, want *unstructured.Unstructured) bool {
	headless := func(service *unstructured.Unstructured) bool {
		address, _, _ := unstructured.NestedString(service.Object, "spec", "clusterIP")
		return address == corev1.ClusterIPNone
	}
	return headless(live) != headless(want) || !equality.Semantic.DeepEqual(live.Object["roleRef"], want.Object["roleRef"])
}

func clientConfigs(configuration *unstructured.Unstructured) (configs []map[string]any) {
	hooks, _ := configuration.Object["webhooks"].([]any)
	for _, hook := range hooks {
		configs = append(configs, hook.(map[string]any)["clientConfig"].(map[string]any))
	}
	return configs
}

func setBundle(configuration *unstructured.Unstructured, encoded string) {
	for _, config := range clientConfigs(configuration) {
		config["caBundle"] = encoded
	}
}
