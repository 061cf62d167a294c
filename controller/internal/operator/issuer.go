package operator

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/cluster-api-lathe/lathe/internal/pki"
)

const (
	caSecret    = "lathe-ca"
	bundleMap   = "lathe-trust"
	trustedKey  = "lathe.cluster.x-k8s.io/next-trusted-since"
	switchedKey = "lathe.cluster.x-k8s.io/previous-unused-since"
)

var expiry = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
	Name: "lathe_certificate_expiry_timestamp_seconds", Help: "When the certificate in one of the operator's Secrets expires.",
}, []string{"secret"})

// issuer keeps the CA, the bundle and the leaves, all in one reconcile.
type issuer struct{ operator }

// leaves has whom each Secret's certificate is for.
func (i issuer) leaves() map[string]pki.Subject {
	// Loopback is for kubectl port-forward.
	workers := []string{"localhost", "127.0.0.1"}
	for _, service := range i.WorkerServices {
		workers = append(workers, service, service+"."+i.Namespace, service+"."+i.Namespace+".svc")
	}
	return map[string]pki.Subject{
		"lathe-workers-tls":    {Name: "lathe-workers", Hosts: workers},
		"lathe-webhooks-tls":   {Name: "lathe-webhooks", Hosts: []string{"lathe-webhooks." + i.Namespace + ".svc"}},
		"lathe-controller-tls": {Name: "lathe-controller"},
	}
}

func (i issuer) add(runner manager.Manager) error {
	all := []reconcile.Request{requestFor("", caSecret)}
	own := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, changed client.Object) []reconcile.Request {
		if _, leaf := i.leaves()[changed.GetName()]; leaf || slices.Contains([]string{caSecret, bundleMap, "lathe"}, changed.GetName()) {
			return all
		}
		return nil
	})
	b := builder.ControllerManagedBy(runner).Named("certificates").WithOptions(retrySoon()).
		WatchesMetadata(&corev1.Secret{}, own).WatchesMetadata(&corev1.ConfigMap{}, own).
		WatchesRawSource(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			queue.Add(all[0])
			return nil
		}))
	for _, object := range i.shipped.objects {
		if object.Object["webhooks"] != nil {
			b = b.WatchesMetadata(metadataOf(object.GroupVersionKind()), own)
		}
	}
	return b.Complete(i)
}

func (i issuer) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	began := time.Now()
	deadlines, err := i.keep(ctx, began)
	if err != nil {
		if deservesEvent(ctx, err) {
			i.tell(corev1.EventTypeWarning, "CertificatesFailed", "%v", err)
		}
		return reconcile.Result{}, err
	}
	// A timer does not count the time for which a host was suspended.
	next := began.Add(time.Hour)
	for _, deadline := range deadlines {
		if deadline.After(began) && deadline.Before(next) {
			next = deadline
		}
	}
	return reconcile.Result{RequeueAfter: max(time.Until(next), time.Millisecond)}, nil
}

// keep saves each step in the CA's Secret before it acts on it, and returns when to look again.
func (i issuer) keep(ctx context.Context, now time.Time) ([]time.Time, error) {
	secret, trust := &corev1.Secret{}, &corev1.ConfigMap{}
	if err := errors.Join(i.read(ctx, caSecret, secret), i.read(ctx, bundleMap, trust)); err != nil {
		return nil, err
	}
	published, _ := pki.ReadBundle([]byte(trust.Data[pki.CAFile]))
	keyring, damage := pki.ReadKeyring(secret.Data)
	r := &rotation{keyring, timeIn(secret, trustedKey), timeIn(secret, switchedKey)}
	if err := r.advance(i.Options, now, published); err != nil {
		return nil, err
	}
	if r.Next != nil && !slices.ContainsFunc(published, r.Next.Leaf.Equal) {
		r.trusted = time.Time{}
	}
	if err := i.saveRotation(ctx, secret, r); err != nil {
		return nil, err
	}
	i.announce(keyring, r.Keyring, damage, len(published) > 0)
	if err := i.publish(ctx, trust, r.Bundle().PEM()); err != nil {
		return nil, err
	}
	var deadlines []time.Time
	for name, subject := range i.leaves() {
		ends, err := i.keepLeaf(ctx, now, r, name, subject)
		if err != nil {
			return nil, err
		}
		deadlines = append(deadlines, ends.Add(-i.Leaf.RenewBefore), ends)
	}
	expiry.WithLabelValues(caSecret).Set(float64(r.signer().Leaf.NotAfter.Unix()))
	// Leaves come first, so that webhooks which cannot be written let none expire.
	if err := i.inject(ctx, r.Bundle().PEM()); err != nil {
		return nil, err
	}
	r.settle(time.Now())
	return append(deadlines, r.deadlines(i.Options)...), i.saveRotation(ctx, secret, r)
}

func (i issuer) announce(before, after pki.Keyring, damage error, installed bool) {
	switch {
	case damage != nil:
		i.tell(corev1.EventTypeWarning, "CADamaged", "Secret %s is damaged, so a new CA is being rolled out: %v", caSecret, damage)
	case before.Signing == nil && before.Next == nil && installed:
		i.tell(corev1.EventTypeWarning, "CADamaged", "Secret %s has lost its CA, so a new one is being rolled out", caSecret)
	case after.Next != before.Next && after.Next != nil:
		i.tell(corev1.EventTypeNormal, "CARotating", "%s is now trusted, and signs in %s", after.Next.Leaf.Subject.CommonName, i.Propagation)
	case after.Signing != before.Signing && after.Signing != nil:
		i.tell(corev1.EventTypeNormal, "CARotated", "%s now signs", after.Signing.Leaf.Subject.CommonName)
	}
}

func timeIn(secret *corev1.Secret, key string) time.Time {
	moment, _ := time.Parse(time.RFC3339Nano, secret.Annotations[key]) // Without it, that wait starts again.
	return moment
}

func (i issuer) saveRotation(ctx context.Context, secret *corev1.Secret, r *rotation) error {
	return i.save(ctx, secret, func() {
		secret.Data = r.Files()
		for key, moment := range map[string]time.Time{trustedKey: r.trusted, switchedKey: r.switched} {
			if delete(secret.Annotations, key); !moment.IsZero() {
				metav1.SetMetaDataAnnotation(&secret.ObjectMeta, key, moment.UTC().Format(time.RFC3339Nano))
			}
		}
	})
}

func (i issuer) publish(ctx context.Context, trust *corev1.ConfigMap, bundle []byte) error {
	return i.save(ctx, trust, func() { trust.Data = merged(trust.Data, map[string]string{pki.CAFile: string(bundle)}) })
}

func (i issuer) keepLeaf(ctx context.Context, now time.Time, r *rotation, name string, subject pki.Subject) (ends time.Time, err error) {
	secret := &corev1.Secret{}
	if err := i.read(ctx, name, secret); err != nil {
		return ends, err
	}
	why, leaf := r.whyReissue(i.Options, now, subject, secret.Data)
	if why != "" {
		kind := corev1.EventTypeNormal
		if leaf == nil && secret.UID != "" {
			kind = corev1.EventTypeWarning
		}
		if leaf, err = r.signer().Issue(subject, now, i.Leaf.Lifetime); err != nil {
			return ends, err
		}
		if err := i.save(ctx, secret, func() { secret.Data = map[string][]byte{pki.CertFile: leaf.CertPEM, pki.KeyFile: leaf.KeyPEM} }); err != nil {
			return ends, err
		}
		i.tell(kind, "Issued", "the certificate in Secret %s %s, and has been issued", name, why)
	}
	expiry.WithLabelValues(name).Set(float64(leaf.Leaf.NotAfter.Unix()))
	return leaf.Leaf.NotAfter, nil
}

// inject skips a configuration that is missing, whose arrival brings another reconcile.
func (i issuer) inject(ctx context.Context, bundle []byte) error {
	for _, shipped := range i.shipped.objects {
		if shipped.Object["webhooks"] == nil {
			continue
		}
		live := &unstructured.Unstructured{}
		live.SetGroupVersionKind(shipped.GroupVersionKind())
		err := i.live.Get(ctx, client.ObjectKeyFromObject(shipped), live)
		injected := live.DeepCopy()
		if setBundle(injected, base64.StdEncoding.EncodeToString(bundle)); err == nil && !equality.Semantic.DeepEqual(live, injected) {
			err = i.client.Update(ctx, injected)
		}
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("%s %s: %w", shipped.GetKind(), shipped.GetName(), err)
		}
	}
	return nil
}

// read leaves an object that is not there with only its name.
func (i issuer) read(ctx context.Context, name string, into client.Object) error {
	into.SetNamespace(i.Namespace)
	into.SetName(name)
	return client.IgnoreNotFound(i.live.Get(ctx, client.ObjectKeyFromObject(into), into))
}

// save writes what an edit changes. It fails if anything else has written since the object was read.
func (i issuer) save(ctx context.Context, object client.Object, edit func()) (err error) {
	before := object.DeepCopyObject()
	edit()
	switch {
	case object.GetUID() == "":
		object.SetLabels(merged(nil, i.shipped.labels))
		err = i.client.Create(ctx, object)
	case !equality.Semantic.DeepEqual(before, object):
		err = i.client.Update(ctx, object)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", object.GetName(), err)
	}
	return nil
}
