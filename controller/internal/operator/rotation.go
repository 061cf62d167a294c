package operator

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/cluster-api-lathe/lathe/internal/pki"
)

// rotation is the CAs, and how far their change has come. It decides, and writes nothing.
type rotation struct {
	pki.Keyring
	// trusted is since when the bundle with Next has been published, and switched since when no leaf is from Previous.
	trusted, switched time.Time
}

// advance takes the steps that are due. published is the bundle that pods have now.
func (r *rotation) advance(o Options, now time.Time, published pki.Bundle) (err error) {
	if r.Next != nil && !now.Before(r.Next.Leaf.NotAfter) {
		r.Next = nil
	}
	if r.Signing != nil && !now.Before(r.Signing.Leaf.NotAfter) {
		r.Signing = nil
	}
	if r.Signing == nil {
		// The key is lost, but what it signed goes on working while a new CA spreads.
		isNext := func(ca *x509.Certificate) bool { return r.Next != nil && ca.Equal(r.Next.Leaf) }
		r.Previous, r.switched = slices.DeleteFunc(slices.Clone(published), isNext), time.Time{}
	}
	if r.Previous = r.Previous.Unexpired(now); len(r.Previous) == 0 || reached(now, r.switched, o.Overlap) {
		r.Previous, r.switched = nil, time.Time{}
	}
	if r.Next == nil {
		r.trusted = time.Time{}
		if r.Signing == nil || r.Signing.Lifetime() != o.CA.Lifetime || reached(now, r.Signing.Leaf.NotAfter, -o.CA.RenewBefore) {
			if r.Next, err = pki.NewCA(now, o.CA.Lifetime); err != nil {
				return err
			}
		}
	}
	// With no other CA, nothing works that could be kept working.
	if r.Next != nil && (len(r.Bundle()) == 1 || reached(now, r.trusted, o.Propagation)) {
		r.Promote()
		r.trusted, r.switched = time.Time{}, time.Time{}
	}
	return nil
}

func reached(now, start time.Time, wait time.Duration) bool {
	return !start.IsZero() && !now.Before(start.Add(wait))
}

// settle starts the clocks, once the bundle and every leaf are as the keyring says.
func (r *rotation) settle(now time.Time) {
	if r.Next != nil && r.trusted.IsZero() {
		r.trusted = now
	}
	if r.Signing != nil && len(r.Previous) > 0 && r.switched.IsZero() {
		r.switched = now
	}
}

// deadlines has the times at which advance has something to do.
func (r *rotation) deadlines(o Options) (times []time.Time) {
	for _, ca := range r.Bundle() {
		times = append(times, ca.NotAfter)
	}
	if r.Next != nil {
		times = append(times, r.trusted.Add(o.Propagation))
	} else {
		times = append(times, r.Signing.Leaf.NotAfter.Add(-o.CA.RenewBefore))
	}
	if !r.switched.IsZero() {
		times = append(times, r.switched.Add(o.Overlap))
	}
	return times
}

// whyReissue is empty for a leaf that can stay.
func (r *rotation) whyReissue(o Options, now time.Time, subject pki.Subject, files map[string][]byte) (why string, current *pki.Pair) {
	current, err := pki.ReadPair(files[pki.CertFile], files[pki.KeyFile])
	switch {
	case len(files) == 0:
		return "was missing", nil
	case err != nil:
		return "was damaged", nil
	case r.Signing == nil && r.Previous.Signed(current.Leaf) && now.Before(current.Leaf.NotAfter):
		// Any new one would come from a CA that is not trusted everywhere yet.
		return "", current
	case !(pki.Bundle{r.signer().Leaf}).Signed(current.Leaf):
		return "was not from the current CA", current
	case !subject.Fits(current.Leaf):
		return "had the wrong names", current
	case current.Lifetime() != o.Leaf.Lifetime:
		return "had the wrong lifetime", current
	case reached(now, current.Leaf.NotAfter, -o.Leaf.RenewBefore):
		return "was due", current
	}
	return "", current
}

func (r *rotation) signer() *pki.Pair {
	if r.Signing == nil {
		return r.Next
	}
	return r.Signing
}
