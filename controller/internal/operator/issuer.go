package operator

import (
	"context"
	"encoding/base64"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/cluster-api-lathe/lathe/internal/pki"
)

const (
	caSecretName = "lathe-ca"
	// trustConfigMapName has the bundle of CAs that every pod trusts.
	trustConfigMapName       = "lathe-trust"
	webhookConfigurationName = "lathe"
)

// certificatesRequest is the issuer's only request, since one reconcile looks after all certificates.
var certificatesRequest = reconcile.Request{NamespacedName: client.ObjectKey{Name: caSecretName}}

var expiryGauge = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
	Name: "lathe_certificate_expiry_timestamp_seconds",
	Help: "When the certificate in one of the operator's Secrets expires.",
}, []string{"secret"})

// issuer keeps the CA, the trust bundle and the leaf certificates current.
type issuer struct{ operator }

func (i issuer) setupWithManager(mgr manager.Manager) error {
	names := map[string]bool{caSecretName: true, trustConfigMapName: true, webhookConfigurationName: true}
	for _, leaf := range leafSpecs(i.Options) {
		names[leaf.secretName] = true
	}
	ifOurs := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, changed client.Object) []reconcile.Request {
		if !names[changed.GetName()] {
			return nil
		}
		return []reconcile.Request{certificatesRequest}
	})
	b := builder.ControllerManagedBy(mgr).Named("certificates").WithOptions(controllerOptions()).
		WatchesRawSource(atStart(certificatesRequest)).
		WatchesMetadata(&corev1.Secret{}, ifOurs).
		WatchesMetadata(&corev1.ConfigMap{}, ifOurs)
	for _, configuration := range i.manifests.webhookConfigurations() {
		b = b.WatchesMetadata(metadataOf(configuration.GroupVersionKind()), ifOurs)
	}
	return b.Complete(i)
}

func (i issuer) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	next, err := i.reconcileCertificates(ctx)
	if err != nil {
		i.reportFailure(ctx, "CertificatesFailed", err)
		return reconcile.Result{}, err
	}
	// A delay of zero would mean no requeue at all.
	return reconcile.Result{RequeueAfter: max(next.Sub(i.clock.Now()), time.Millisecond)}, nil
}

// reconcileCertificates returns when to reconcile again.
func (i issuer) reconcileCertificates(ctx context.Context) (time.Time, error) {
	now := i.clock.Now()
	observed, err := i.observe(ctx)
	if err != nil {
		return time.Time{}, err
	}
	decision, err := decideCertificates(i.Options, observed, now)
	if err != nil {
		return time.Time{}, err
	}
	if err := i.apply(ctx, observed, decision); err != nil {
		return time.Time{}, err
	}
	return decision.nextReconcile(i.Options, now), nil
}

func (i issuer) observe(ctx context.Context) (observedCertificates, error) {
	observed := observedCertificates{ca: &corev1.Secret{}, trust: &corev1.ConfigMap{}, leaves: map[string]*corev1.Secret{}}
	if err := i.getOrEmpty(ctx, caSecretName, observed.ca); err != nil {
		return observed, err
	}
	if err := i.getOrEmpty(ctx, trustConfigMapName, observed.trust); err != nil {
		return observed, err
	}
	for _, leaf := range leafSpecs(i.Options) {
		secret := &corev1.Secret{}
		if err := i.getOrEmpty(ctx, leaf.secretName, secret); err != nil {
			return observed, err
		}
		observed.leaves[leaf.secretName] = secret
	}
	return observed, nil
}

// apply writes in an order that is safe to interrupt: a CA is saved before it is trusted, and trusted before its
// certificates are used.
func (i issuer) apply(ctx context.Context, observed observedCertificates, decision *certificatesDecision) error {
	rotation := decision.rotation
	if _, err := i.createOrUpdate(ctx, observed.ca, func() { rotation.writeTo(observed.ca) }); err != nil {
		return err
	}
	if decision.caEvent != nil {
		i.reportAction(ctx, decision.caEvent)
	}
	if err := i.publishBundle(ctx, observed.trust, rotation.Bundle()); err != nil {
		return err
	}
	for _, leaf := range decision.leaves {
		if err := i.saveLeaf(ctx, observed.leaves[leaf.secretName], leaf); err != nil {
			return err
		}
	}
	expiryGauge.WithLabelValues(caSecretName).Set(float64(rotation.signer().Leaf.NotAfter.Unix()))

	// The webhooks come after the leaves, so that no certificate expires because a configuration cannot be written.
	for _, configuration := range i.manifests.webhookConfigurations() {
		if err := i.injectBundle(ctx, configuration, rotation.Bundle()); err != nil {
			return fmt.Errorf("%s %s: %w", configuration.GetKind(), configuration.GetName(), err)
		}
	}
	rotation.startTimers(i.clock.Now())
	_, err := i.createOrUpdate(ctx, observed.ca, func() { rotation.writeTo(observed.ca) })
	return err
}

func (i issuer) publishBundle(ctx context.Context, trust *corev1.ConfigMap, bundle pki.Bundle) error {
	written, err := i.createOrUpdate(ctx, trust, func() {
		trust.Data = labels.Merge(trust.Data, labels.Set{pki.CAFile: string(bundle.PEM())})
	})
	if err != nil {
		return err
	}
	if written {
		log.FromContext(ctx).Info("Published the trust bundle", "ConfigMap", trust.Name, "CAs", len(bundle))
	}
	return nil
}

func (i issuer) saveLeaf(ctx context.Context, secret *corev1.Secret, leaf leafDecision) error {
	if leaf.issuedEvent != nil {
		_, err := i.createOrUpdate(ctx, secret, func() {
			secret.Data = map[string][]byte{pki.CertFile: leaf.pair.CertPEM, pki.KeyFile: leaf.pair.KeyPEM}
		})
		if err != nil {
			return err
		}
		i.reportAction(ctx, leaf.issuedEvent)
	}
	expiryGauge.WithLabelValues(leaf.secretName).Set(float64(leaf.pair.Leaf.NotAfter.Unix()))
	return nil
}

// injectBundle sets a webhook configuration's caBundle. It skips one that is missing, whose creation causes another reconcile.
func (i issuer) injectBundle(ctx context.Context, configuration *unstructured.Unstructured, bundle pki.Bundle) error {
	live := &unstructured.Unstructured{}
	live.SetGroupVersionKind(configuration.GroupVersionKind())
	if err := i.live.Get(ctx, client.ObjectKeyFromObject(configuration), live); err != nil {
		return client.IgnoreNotFound(err)
	}
	injected := live.DeepCopy()
	setCABundle(injected, base64.StdEncoding.EncodeToString(bundle.PEM()))
	if equality.Semantic.DeepEqual(live, injected) {
		return nil
	}
	if err := i.client.Update(ctx, injected); err != nil {
		return client.IgnoreNotFound(err)
	}
	log.FromContext(ctx).Info("Injected the trust bundle", configuration.GetKind(), configuration.GetName())
	return nil
}

// getOrEmpty reads an object of the installation's namespace. One that does not exist is left with only its name.
func (i issuer) getOrEmpty(ctx context.Context, name string, into client.Object) error {
	into.SetNamespace(i.Namespace)
	into.SetName(name)
	if err := i.live.Get(ctx, client.ObjectKeyFromObject(into), into); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading %s: %w", name, err)
	}
	return nil
}

// createOrUpdate writes an object from getOrEmpty if it is new or mutate changes it. It fails with a conflict if
// someone else has written the object since it was read.
func (i issuer) createOrUpdate(ctx context.Context, object client.Object, mutate func()) (written bool, err error) {
	before := object.DeepCopyObject()
	mutate()
	switch {
	case object.GetUID() == "":
		object.SetLabels(labels.Merge(nil, i.manifests.labels))
		err = i.client.Create(ctx, object)
	case equality.Semantic.DeepEqual(before, object):
		return false, nil
	default:
		err = i.client.Update(ctx, object)
	}
	if err != nil {
		return false, fmt.Errorf("writing %s: %w", object.GetName(), err)
	}
	return true, nil
}
