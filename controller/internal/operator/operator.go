// Package operator keeps an installation working: its certificates current, and its objects as they were shipped.
package operator

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/cluster-api-lathe/lathe/controller/internal/verdict"
)

// Term is how long a certificate is valid, and how long before its end it is replaced.
type Term struct{ Lifetime, RenewBefore time.Duration }

// Options are the operator's flags.
type Options struct {
	Namespace            string
	Repair, CertManager  bool
	WorkerServices       []string
	CA, Leaf             Term
	Propagation, Overlap time.Duration
}

// Check refuses times with which a call could fail, or rotation would never rest.
func (o Options) Check() (err error) {
	for _, rule := range []struct {
		holds bool
		text  string
	}{
		{o.Propagation >= time.Second, "--propagation must be at least 1s"},
		{o.Overlap >= o.Propagation, "--ca-overlap must be at least --propagation, or the old CA goes before its certificates do"},
		{o.CA.RenewBefore >= o.Propagation+o.Overlap, "--ca-renew-before must be at least --propagation and --ca-overlap together"},
		{o.CA.Lifetime-o.CA.RenewBefore > o.Propagation+o.Overlap, "--ca-lifetime must exceed --ca-renew-before by more than a rotation takes: --propagation and --ca-overlap"},
		{o.Leaf.RenewBefore > o.Propagation, "--leaf-renew-before must be longer than --propagation"},
		{o.Leaf.Lifetime-o.Leaf.RenewBefore > o.Propagation, "--leaf-lifetime must exceed --leaf-renew-before by more than --propagation"},
		{o.Leaf.Lifetime <= o.CA.Lifetime, "--leaf-lifetime must not be longer than --ca-lifetime"},
		{o.CA.Lifetime <= 20*365*24*time.Hour, "--ca-lifetime must be at most 20 years"},
		{o.CA.Lifetime%time.Second == 0 && o.Leaf.Lifetime%time.Second == 0, "--ca-lifetime and --leaf-lifetime must be whole seconds"},
	} {
		if !rule.holds {
			err = errors.Join(err, errors.New(rule.text))
		}
	}
	for _, name := range append([]string{o.Namespace}, o.WorkerServices...) {
		if len(validation.IsDNS1123Label(name)) > 0 {
			err = errors.Join(err, fmt.Errorf("--namespace or --worker-services: %q is not a DNS label", name))
		}
	}
	return err
}

// LimitCache keeps the watches to the installation's namespace. They are of metadata alone: all is read live.
func (o Options) LimitCache(settings *cache.Options) {
	settings.DefaultNamespaces = map[string]cache.Config{o.Namespace: {}}
	settings.ByObject = map[client.Object]cache.ByObject{&corev1.Namespace{}: {Field: fields.OneTermEqualSelector("metadata.name", o.Namespace)}}
}

// operator is what both reconcilers work with.
type operator struct {
	Options
	client  client.Client
	live    client.Reader
	events  events.EventRecorder
	shipped *shipment
}

// Add registers the reconcilers that the options ask for.
func Add(runner manager.Manager, options Options) error {
	shipped, err := readShipment(options)
	if err != nil {
		return err
	}
	o := operator{options, client.WithFieldOwner(runner.GetClient(), "lathe-operator"), runner.GetAPIReader(), runner.GetEventRecorder("lathe-operator"), shipped}
	if options.Repair {
		err = repairer{o}.add(runner)
	}
	if !options.CertManager {
		err = errors.Join(err, issuer{o}.add(runner))
	}
	return err
}

// retrySoon is in place of a back-off that grows to a quarter of an hour.
func retrySoon() controller.Options {
	return controller.Options{RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, 30*time.Second)}
}

// deservesEvent is false for a conflict, which the retry settles, and for a call that the operator's shutdown cut short.
func deservesEvent(ctx context.Context, err error) bool {
	return !apierrors.IsConflict(err) && ctx.Err() == nil
}

// tell makes an event on the operator's Deployment, which is where people look, and is never a Secret.
func (o operator) tell(kind, reason, format string, args ...any) {
	subject := &metav1.PartialObjectMetadata{
		TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"}, ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: deploymentName},
	}
	// Events that differ only in their text are counted as one, so the text goes in the action too.
	text := fmt.Sprintf(format, args...)
	o.events.Eventf(subject, nil, kind, reason, verdict.Clip(text, 128), "%s", verdict.Clip(text, 1024))
}
