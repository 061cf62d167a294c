package operator

import (
	"crypto/x509"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cluster-api-lathe/lathe/internal/pki"
)

// The annotations of the CA's Secret that keep a rotation's timers across restarts.
const (
	nextTrustedAnnotation    = "lathe.cluster.x-k8s.io/next-trusted-since"
	previousUnusedAnnotation = "lathe.cluster.x-k8s.io/previous-unused-since"
)

// rotation is the state of the CAs. A CA is replaced in three steps, so that no TLS handshake fails meanwhile:
//
//  1. A new CA, Next, is added to the trust bundle.
//  2. After Options.Propagation every pod trusts it. It becomes Signing, and the leaf certificates are issued again.
//  3. After Options.Overlap no pod uses a certificate of the old CA, Previous, which leaves the bundle.
type rotation struct {
	pki.Keyring
	// nextTrustedSince is when the bundle with Next was published. It is zero until then.
	nextTrustedSince time.Time
	// previousUnusedSince is when the last leaf certificate from Previous was replaced. It is zero until then.
	previousUnusedSince time.Time
}

// readRotation returns all that it can read of the CA's Secret, and says what it cannot.
func readRotation(secret *corev1.Secret) (r *rotation, damage error) {
	r = &rotation{}
	r.Keyring, damage = pki.ReadKeyring(secret.Data)
	// A time that is missing or damaged is zero, so its wait starts again.
	r.nextTrustedSince, _ = time.Parse(time.RFC3339Nano, secret.Annotations[nextTrustedAnnotation])
	r.previousUnusedSince, _ = time.Parse(time.RFC3339Nano, secret.Annotations[previousUnusedAnnotation])
	return r, damage
}

func (r *rotation) writeTo(secret *corev1.Secret) {
	secret.Data = r.Files()
	timers := map[string]time.Time{nextTrustedAnnotation: r.nextTrustedSince, previousUnusedAnnotation: r.previousUnusedSince}
	for annotation, since := range timers {
		if since.IsZero() {
			delete(secret.Annotations, annotation)
		} else {
			metav1.SetMetaDataAnnotation(&secret.ObjectMeta, annotation, since.UTC().Format(time.RFC3339Nano))
		}
	}
}

// advance takes the steps that are due. published is the trust bundle that pods have now.
func (r *rotation) advance(o Options, now time.Time, published pki.Bundle) error {
	r.dropUnusable(o, now, published)

	if r.Next == nil {
		r.nextTrustedSince = time.Time{}
		isCurrent := r.Signing != nil && r.Signing.Lifetime() == o.CA.Lifetime && !isDue(r.Signing, o.CA, now)
		if isCurrent {
			return nil
		}
		next, err := pki.NewCA(now, o.CA.Lifetime)
		if err != nil {
			return err
		}
		r.Next = next
	}

	// The only CA signs at once, since no working certificate could be harmed by that.
	isOnlyCA := len(r.Bundle()) == 1
	if isOnlyCA || hasElapsed(r.nextTrustedSince, o.Propagation, now) {
		r.Promote()
		r.nextTrustedSince = time.Time{}
		r.previousUnusedSince = time.Time{}
	} else if !slices.ContainsFunc(published, r.Next.Leaf.Equal) {
		// Pods do not have the new CA, so the wait for them starts again.
		r.nextTrustedSince = time.Time{}
	}
	return nil
}

// dropUnusable forgets the CAs that have expired, and the previous ones once the overlap has ended.
func (r *rotation) dropUnusable(o Options, now time.Time, published pki.Bundle) {
	if r.Next != nil && !now.Before(r.Next.Leaf.NotAfter) {
		r.Next = nil
	}
	if r.Signing != nil && !now.Before(r.Signing.Leaf.NotAfter) {
		r.Signing = nil
	}
	if r.Signing == nil {
		// The key is lost. The published CAs stay trusted, so that their certificates work until a new CA has reached every pod.
		isNext := func(ca *x509.Certificate) bool { return r.Next != nil && ca.Equal(r.Next.Leaf) }
		r.Previous = slices.DeleteFunc(slices.Clone(published), isNext)
		r.previousUnusedSince = time.Time{}
	}
	r.Previous = r.Previous.Unexpired(now)
	if len(r.Previous) == 0 || hasElapsed(r.previousUnusedSince, o.Overlap, now) {
		r.Previous = nil
		r.previousUnusedSince = time.Time{}
	}
}

// startTimers starts the wait for the next step. Call it only once the bundle and every leaf certificate are written.
func (r *rotation) startTimers(now time.Time) {
	if r.Next != nil && r.nextTrustedSince.IsZero() {
		r.nextTrustedSince = now
	}
	if r.Signing != nil && len(r.Previous) > 0 && r.previousUnusedSince.IsZero() {
		r.previousUnusedSince = now
	}
}

// deadlines returns the times at which advance has something to do.
func (r *rotation) deadlines(o Options) []time.Time {
	var times []time.Time
	for _, ca := range r.Bundle() {
		times = append(times, ca.NotAfter)
	}
	if r.Next != nil {
		times = append(times, r.nextTrustedSince.Add(o.Propagation))
	} else {
		times = append(times, renewalTime(r.Signing, o.CA))
	}
	if !r.previousUnusedSince.IsZero() {
		times = append(times, r.previousUnusedSince.Add(o.Overlap))
	}
	return times
}

// signer returns the CA that issues leaf certificates. That is Next only if the signing key has been lost.
func (r *rotation) signer() *pki.Pair {
	if r.Signing == nil {
		return r.Next
	}
	return r.Signing
}

// hasElapsed is false for a timer that has not been started.
func hasElapsed(since time.Time, wait time.Duration, now time.Time) bool {
	return !since.IsZero() && !now.Before(since.Add(wait))
}

func renewalTime(pair *pki.Pair, validity Validity) time.Time {
	return pair.Leaf.NotAfter.Add(-validity.RenewBefore)
}

func isDue(pair *pki.Pair, validity Validity, now time.Time) bool {
	return !now.Before(renewalTime(pair, validity))
}
