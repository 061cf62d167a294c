package operator

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/pki"
)

const day = 24 * time.Hour

var usual = Options{Namespace: "a", CA: Term{90 * day, 30 * day}, Leaf: Term{14 * day, 7 * day}, Propagation: 10 * time.Minute, Overlap: day}

// world takes the operator's steps on a clock that jumps from one deadline to the next.
type world struct {
	*testing.T
	rotation
	now       time.Time
	published pki.Bundle
	// since is when each CA was published.
	since map[string]time.Time
	leaf  map[string][]byte
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), since: map[string]time.Time{}}
	require.Equal(t, "was missing", w.step())
	return w
}

var subject = pki.Subject{Name: "a", Hosts: []string{"a.b", "127.0.0.1"}}

func (w *world) step() (why string) {
	require.NoError(w, w.advance(usual, w.now, w.published))
	w.published = w.Bundle()
	for _, ca := range w.published {
		if w.since[ca.Subject.CommonName].IsZero() {
			w.since[ca.Subject.CommonName] = w.now
		}
	}
	why, leaf := w.whyReissue(usual, w.now, subject, w.leaf)
	if leaf != nil {
		require.True(w, w.published.Signed(leaf.Leaf) && w.now.Before(leaf.Leaf.NotAfter), "the leaf that pods have still works")
	}
	if why != "" {
		next, err := w.signer().Issue(subject, w.now, usual.Leaf.Lifetime)
		require.NoError(w, err)
		require.True(w, leaf == nil || w.now.Sub(w.since[next.Leaf.Issuer.CommonName]) >= usual.Propagation, "its CA has reached every pod")
		leaf, w.leaf = next, map[string][]byte{pki.CertFile: next.CertPEM, pki.KeyFile: next.KeyPEM}
	}
	w.settle(w.now)
	// As after a restart.
	w.Keyring, _ = pki.ReadKeyring(w.Files())
	deadlines := append(w.deadlines(usual), leaf.Leaf.NotAfter.Add(-usual.Leaf.RenewBefore))
	w.now = slices.MinFunc(slices.DeleteFunc(deadlines, func(t time.Time) bool { return !t.After(w.now) }), time.Time.Compare)
	return why
}

func TestAYearOfRotations(t *testing.T) {
	w, reasons := newWorld(t), map[string]int{}
	for end := w.now.Add(365 * day); w.now.Before(end); {
		reasons[w.step()]++
		assert.LessOrEqual(t, len(w.published), 2)
	}
	assert.Equal(t, map[string]int{"was due": 49, "was not from the current CA": 6, "": 12}, reasons)
}

func TestALostKeyIsReplacedInStages(t *testing.T) {
	for _, whileRotating := range []bool{false, true} {
		w := newWorld(t)
		for whileRotating && w.Next == nil {
			w.step()
		}
		w.Signing = nil
		if !whileRotating {
			assert.Empty(t, w.step(), "the leaf stays while the new CA spreads")
		}
		assert.Equal(t, "was not from the current CA", w.step())
		assert.Len(t, w.published, 2)
	}
}

func TestWhyALeafIsReissued(t *testing.T) {
	w := newWorld(t)
	start := w.now.Add(-7 * day)
	shorter := usual
	shorter.Leaf.Lifetime -= time.Second
	why := func(o Options, subject pki.Subject, files map[string][]byte) string {
		why, _ := w.whyReissue(o, start, subject, files)
		return why
	}
	assert.Empty(t, why(usual, subject, w.leaf))
	assert.Equal(t, "had the wrong lifetime", why(shorter, subject, w.leaf))
	assert.Equal(t, "had the wrong names", why(usual, pki.Subject{Name: "a", Hosts: []string{"a.b"}}, w.leaf))
	assert.Equal(t, "was damaged", why(usual, subject, map[string][]byte{pki.CertFile: w.leaf[pki.CertFile], pki.KeyFile: w.Signing.KeyPEM}))
}

func TestTimesMustFitTogether(t *testing.T) {
	assert.NoError(t, usual.Check())
	for flag, edit := range map[string]func(*Options){
		"--leaf-lifetime must exceed": func(o *Options) { o.Leaf.RenewBefore = o.Leaf.Lifetime },
		"--ca-lifetime must exceed":   func(o *Options) { o.CA.RenewBefore = o.CA.Lifetime },
		"--ca-renew-before must":      func(o *Options) { o.CA.RenewBefore = time.Hour },
		"--ca-overlap must":           func(o *Options) { o.Overlap = 0 },
		"longer than --ca-lifetime":   func(o *Options) { o.Leaf.Lifetime = 100 * day },
		"--worker-services":           func(o *Options) { o.WorkerServices = []string{"*"} },
	} {
		o := usual
		edit(&o)
		assert.ErrorContains(t, o.Check(), flag)
	}
}
