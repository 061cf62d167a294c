package operator

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/cluster-api-lathe/lathe/internal/pki"
)

// leafSpec says whom the certificate in a Secret is for.
type leafSpec struct {
	secretName string
	subject    pki.Subject
}

func leafSpecs(o Options) []leafSpec {
	// The loopback names are for kubectl port-forward.
	workerHosts := []string{"localhost", "127.0.0.1"}
	for _, service := range o.WorkerServices {
		workerHosts = append(workerHosts, service, service+"."+o.Namespace, service+"."+o.Namespace+".svc")
	}
	//nolint:gosec // These are the names of Secrets, and not credentials.
	return []leafSpec{
		{secretName: "lathe-workers-tls", subject: pki.Subject{Name: "lathe-workers", Hosts: workerHosts}},
		{secretName: "lathe-webhooks-tls", subject: pki.Subject{Name: "lathe-webhooks", Hosts: []string{"lathe-webhooks." + o.Namespace + ".svc"}}},
		{secretName: "lathe-controller-tls", subject: pki.Subject{Name: "lathe-controller"}},
	}
}

// observedCertificates is what the issuer has read. An object that does not exist is empty, and has no UID.
type observedCertificates struct {
	ca    *corev1.Secret
	trust *corev1.ConfigMap
	// leaves has each leaf certificate's Secret by name.
	leaves map[string]*corev1.Secret
}

// certificatesDecision is what the Secrets and the trust bundle should hold.
type certificatesDecision struct {
	rotation *rotation
	// caEvent is nil unless the CA is damaged, or its rotation has taken a step.
	caEvent *event
	leaves  []leafDecision
}

// leafDecision has the certificate that a Secret should hold.
type leafDecision struct {
	secretName string
	pair       *pki.Pair
	// issuedEvent is nil if the Secret has this certificate already.
	issuedEvent *event
}

// decideCertificates takes the CA rotation's next step if one is due, and issues the leaf certificates that need
// replacing. It reads no clock and writes nothing. Only the keys that it generates are random.
func decideCertificates(o Options, observed observedCertificates, now time.Time) (*certificatesDecision, error) {
	published, _ := pki.ReadBundle([]byte(observed.trust.Data[pki.CAFile])) // A damaged bundle is published again.
	r, damage := readRotation(observed.ca)
	before := r.Keyring
	if err := r.advance(o, now, published); err != nil {
		return nil, fmt.Errorf("making a CA: %w", err)
	}

	decision := &certificatesDecision{rotation: r}
	isLost := before.Signing == nil && before.Next == nil && len(published) > 0
	switch {
	case damage != nil:
		decision.caEvent = warning("CADamaged", "Secret %s is damaged, so a new CA is being rolled out: %v", caSecretName, damage)
	case isLost:
		decision.caEvent = warning("CADamaged", "Secret %s has lost its CA, so a new one is being rolled out", caSecretName)
	case r.Next != nil && r.Next != before.Next:
		decision.caEvent = normal("CARotating", "%s is now trusted, and signs in %s", r.Next.Leaf.Subject.CommonName, o.Propagation)
	case r.Signing != nil && r.Signing != before.Signing:
		decision.caEvent = normal("CARotated", "%s now signs", r.Signing.Leaf.Subject.CommonName)
	}

	for _, spec := range leafSpecs(o) {
		leaf, err := decideLeaf(o, r, spec, observed.leaves[spec.secretName], now)
		if err != nil {
			return nil, fmt.Errorf("issuing the certificate for Secret %s: %w", spec.secretName, err)
		}
		decision.leaves = append(decision.leaves, leaf)
	}
	return decision, nil
}

func decideLeaf(o Options, r *rotation, spec leafSpec, secret *corev1.Secret, now time.Time) (leafDecision, error) {
	var why string
	current, err := pki.ReadPair(secret.Data[pki.CertFile], secret.Data[pki.KeyFile])
	switch {
	case len(secret.Data) == 0:
		why = "was missing"
	case err != nil:
		why = "was damaged"
	default:
		why = whyReissue(o, r, spec.subject, current, now)
	}
	if why == "" {
		return leafDecision{secretName: spec.secretName, pair: current}, nil
	}

	issued, err := r.signer().Issue(spec.subject, now, o.Leaf.Lifetime)
	if err != nil {
		return leafDecision{}, err
	}
	issuedEvent := normal("Issued", "the certificate in Secret %s %s, and has been issued", spec.secretName, why)
	secretExists := secret.UID != ""
	if secretExists && current == nil {
		issuedEvent.eventType = corev1.EventTypeWarning
	}
	return leafDecision{secretName: spec.secretName, pair: issued, issuedEvent: issuedEvent}, nil
}

// whyReissue says what is wrong with a leaf certificate, or returns "" if it can stay.
func whyReissue(o Options, r *rotation, subject pki.Subject, current *pki.Pair, now time.Time) string {
	signer := pki.Bundle{r.signer().Leaf}
	switch {
	case r.Signing == nil && r.Previous.Signed(current.Leaf) && now.Before(current.Leaf.NotAfter):
		// The CA's key is lost. This certificate still works, and a new one would come from a CA that not every pod trusts yet.
		return ""
	case !signer.Signed(current.Leaf):
		return "was not from the current CA"
	case !subject.Fits(current.Leaf):
		return "had the wrong names"
	case current.Lifetime() != o.Leaf.Lifetime:
		return "had the wrong lifetime"
	case isDue(current, o.Leaf, now):
		return "was due"
	}
	return ""
}

// nextReconcile returns the first time after now at which there may be something to do. That is at most an hour away,
// since a timer does not count the time for which its host is suspended.
func (d *certificatesDecision) nextReconcile(o Options, now time.Time) time.Time {
	deadlines := d.rotation.deadlines(o)
	for _, leaf := range d.leaves {
		deadlines = append(deadlines, renewalTime(leaf.pair, o.Leaf), leaf.pair.Leaf.NotAfter)
	}
	next := now.Add(time.Hour)
	for _, deadline := range deadlines {
		if deadline.After(now) && deadline.Before(next) {
			next = deadline
		}
	}
	return next
}
