// Package operator keeps an installation of Lathe working. It has two reconcilers: the issuer rotates the certificates,
// and the repairer undoes drift in the objects of deploy/managed. Each one reads what is there, has a function without
// side effects decide what to do (certificates.go and drift.go), and then does it.
package operator

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
)

// deploymentName is that of the operator's own Deployment.
const deploymentName = "lathe-operator"

var deploymentKind = appsv1.SchemeGroupVersion.WithKind("Deployment")

// operator is what both reconcilers work with.
type operator struct {
	Options
	client client.Client
	// live reads from the API server, not from the cache.
	live      client.Reader
	events    events.EventRecorder
	clock     clock.PassiveClock
	manifests *manifests
}

// Add registers the reconcilers that the options ask for.
func Add(mgr manager.Manager, options Options) error {
	embedded, err := readManifests(options)
	if err != nil {
		return fmt.Errorf("reading the embedded manifests: %w", err)
	}
	o := operator{
		Options:   options,
		client:    client.WithFieldOwner(mgr.GetClient(), "lathe-operator"),
		live:      mgr.GetAPIReader(),
		events:    mgr.GetEventRecorder("lathe-operator"),
		clock:     clock.RealClock{},
		manifests: embedded,
	}
	if options.Repair {
		if err := (repairer{operator: o}).setupWithManager(mgr); err != nil {
			return fmt.Errorf("adding the repairer: %w", err)
		}
	}
	if !options.CertManager {
		if err := (issuer{operator: o}).setupWithManager(mgr); err != nil {
			return fmt.Errorf("adding the issuer: %w", err)
		}
	}
	return nil
}

// controllerOptions caps the back-off at 30 seconds. The default grows to a quarter of an hour.
func controllerOptions() controller.Options {
	return controller.Options{RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, 30*time.Second)}
}

// atStart queues requests when a controller starts, since an object that is missing causes no watch event.
func atStart(requests ...reconcile.Request) source.Source {
	return source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		for _, request := range requests {
			queue.Add(request)
		}
		return nil
	})
}

// metadataOf returns an empty object with which to read or watch only the metadata of a kind.
func metadataOf(kind schema.GroupVersionKind) *metav1.PartialObjectMetadata {
	object := &metav1.PartialObjectMetadata{}
	object.SetGroupVersionKind(kind)
	return object
}

// event is a Kubernetes event to record.
type event struct{ eventType, reason, message string }

func normal(reason, format string, args ...any) *event {
	return &event{eventType: corev1.EventTypeNormal, reason: reason, message: fmt.Sprintf(format, args...)}
}

func warning(reason, format string, args ...any) *event {
	return &event{eventType: corev1.EventTypeWarning, reason: reason, message: fmt.Sprintf(format, args...)}
}

// reportAction logs something that the operator has done, and records it as an event.
func (o operator) reportAction(ctx context.Context, done *event) {
	log.FromContext(ctx).Info(done.message, "reason", done.reason)
	o.record(done)
}

// reportFailure records a Warning event for an error that controller-runtime is about to log. It leaves out a
// conflict, which the retry settles, and a request that the operator's shutdown has cut short.
func (o operator) reportFailure(ctx context.Context, reason string, err error) {
	if apierrors.IsConflict(err) || ctx.Err() != nil {
		return
	}
	o.record(warning(reason, "%v", err))
}

// record puts an event on the operator's Deployment, which is where people look for it.
func (o operator) record(e *event) {
	// These are the API server's limits on an event's action and note.
	const maxAction, maxNote = 128, 1024
	deployment := metadataOf(deploymentKind)
	deployment.Namespace = o.Namespace
	deployment.Name = deploymentName
	// The recorder merges events that differ only in their note, so the message is the action too.
	o.events.Eventf(deployment, nil, e.eventType, e.reason, condition.Clip(e.message, maxAction), "%s", condition.Clip(e.message, maxNote))
}
