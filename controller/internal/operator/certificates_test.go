package operator

import (
	"cmp"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/cluster-api-lathe/lathe/internal/pki"
)

const workersSecret = "lathe-workers-tls"

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// simulation stores each decision as the issuer would, on a clock that the test moves.
type simulation struct {
	*testing.T
	observedCertificates
	options Options
	now     time.Time
	// next is when the last decision asked to be reconciled again.
	next time.Time
	// deadline is when it next has something to do, which skips the hourly reconciles.
	deadline time.Time
	// publishedAt is when each CA, by name, was first in the bundle.
	publishedAt map[string]time.Time
}

// newSimulation starts with nothing stored.
func newSimulation(t *testing.T) *simulation {
	s := &simulation{T: t, options: usual, now: start, publishedAt: map[string]time.Time{}}
	s.observedCertificates = observedCertificates{ca: &corev1.Secret{}, trust: &corev1.ConfigMap{}, leaves: map[string]*corev1.Secret{}}
	for _, spec := range leafSpecs(usual) {
		s.leaves[spec.secretName] = &corev1.Secret{}
	}
	return s
}

func (s *simulation) bundle() pki.Bundle {
	bundle, _ := pki.ReadBundle([]byte(s.trust.Data[pki.CAFile]))
	return bundle
}

var issuedBecause = regexp.MustCompile(`Secret \S+ (.*), and has been issued`)

// reconcile checks that no step breaks a certificate in use. It returns the CA's event, and why the certificate of
// lathe-server was issued, each as "Type reason" or empty.
func (s *simulation) reconcile() (caEvent, leafEvent string) {
	decision, err := decideCertificates(s.options, s.observedCertificates, s.now)
	require.NoError(s, err)
	if e := decision.caEvent; e != nil {
		caEvent = e.eventType + " " + e.reason
	}
	bundle := decision.rotation.Bundle()
	s.trust.Data = map[string]string{pki.CAFile: string(bundle.PEM())}
	for _, ca := range bundle {
		if s.publishedAt[ca.Subject.CommonName].IsZero() {
			s.publishedAt[ca.Subject.CommonName] = s.now
		}
	}
	for _, leaf := range decision.leaves {
		secret := s.leaves[leaf.secretName]
		if inUse, _ := pki.ReadPair(secret.Data[pki.CertFile], secret.Data[pki.KeyFile]); inUse != nil {
			require.True(s, bundle.Signed(inUse.Leaf) && s.now.Before(inUse.Leaf.NotAfter), "the certificate that pods have still works")
			signer := leaf.pair.Leaf.Issuer.CommonName
			if signer != inUse.Leaf.Issuer.CommonName {
				require.GreaterOrEqual(s, s.now.Sub(s.publishedAt[signer]), s.options.Propagation, "the new CA has reached every pod")
			}
		}
		if e := leaf.issuedEvent; e != nil && leaf.secretName == workersSecret {
			leafEvent = e.eventType + " " + issuedBecause.FindStringSubmatch(e.message)[1]
		}
		secret.UID = "stored"
		secret.Data = map[string][]byte{pki.CertFile: leaf.pair.CertPEM, pki.KeyFile: leaf.pair.KeyPEM}
	}
	decision.rotation.startTimers(s.now)
	decision.rotation.writeTo(s.ca)
	s.next = decision.nextReconcile(s.options, s.now)
	deadlines := append(decision.rotation.deadlines(s.options), renewalTime(decision.leaves[0].pair, s.options.Leaf))
	s.deadline = slices.MinFunc(deadlines, time.Time.Compare)
	return caEvent, leafEvent
}

// startRotation has a new CA published, by asking for another lifetime.
func (s *simulation) startRotation() {
	s.options.CA.Lifetime += day
	s.reconcile()
}

func TestEachStateOfTheCertificates(t *testing.T) {
	const otherCA = "Normal was not from the current CA"
	for name, test := range map[string]struct {
		// arrange starts from a new installation's certificates.
		arrange            func(s *simulation)
		caEvent, leafEvent string
		trustedCAs         int
		// wait is how long until the next reconcile, if that is less than an hour.
		wait time.Duration
	}{
		"nothing is stored": {
			arrange: func(s *simulation) { *s = *newSimulation(s.T) },
			caEvent: "Normal CARotated", leafEvent: "Normal was missing", trustedCAs: 1,
		},
		"all is current": {arrange: func(*simulation) {}, trustedCAs: 1},
		"a leaf is almost due": {
			arrange:    func(s *simulation) { s.now = start.Add(7*day - time.Second) },
			trustedCAs: 1, wait: time.Second,
		},
		"a leaf is due": {
			arrange:   func(s *simulation) { s.now = start.Add(7 * day) },
			leafEvent: "Normal was due", trustedCAs: 1,
		},
		"a leaf's Secret is emptied": {
			arrange:   func(s *simulation) { s.leaves[workersSecret].Data = nil },
			leafEvent: "Warning was missing", trustedCAs: 1,
		},
		"a leaf has another's key": {
			arrange:   func(s *simulation) { s.leaves[workersSecret].Data[pki.KeyFile] = s.ca.Data[pki.KeyFile] },
			leafEvent: "Warning was damaged", trustedCAs: 1,
		},
		"there is another Service": {
			arrange:   func(s *simulation) { s.options.WorkerServices = []string{"more"} },
			leafEvent: "Normal had the wrong names", trustedCAs: 1,
		},
		"the leaf lifetime has changed": {
			arrange:   func(s *simulation) { s.options.Leaf.Lifetime -= time.Second },
			leafEvent: "Normal had the wrong lifetime", trustedCAs: 1,
		},
		"the CA lifetime has changed": {
			arrange: func(s *simulation) { s.options.CA.Lifetime += day },
			caEvent: "Normal CARotating", trustedCAs: 2, wait: usual.Propagation,
		},
		"the new CA has not reached every pod": {
			arrange: func(s *simulation) {
				s.startRotation()
				s.now = start.Add(usual.Propagation - time.Second)
			},
			trustedCAs: 2, wait: time.Second,
		},
		"the bundle is deleted during that wait": {
			arrange: func(s *simulation) {
				s.startRotation()
				s.now = start.Add(time.Minute)
				s.trust.Data = nil
			},
			trustedCAs: 2, wait: usual.Propagation,
		},
		"the new CA has reached every pod": {
			arrange: func(s *simulation) {
				s.startRotation()
				s.now = s.next
			},
			caEvent: "Normal CARotated", leafEvent: otherCA, trustedCAs: 2,
		},
		"the overlap has ended": {
			arrange: func(s *simulation) {
				s.startRotation()
				s.now = s.next
				s.reconcile()
				s.now = s.now.Add(usual.Overlap)
			},
			trustedCAs: 1,
		},
		"the CA is damaged": {
			arrange: func(s *simulation) { s.ca.Data[pki.KeyFile] = []byte("damaged") },
			caEvent: "Warning CADamaged", trustedCAs: 2, wait: usual.Propagation,
		},
		"the CA is lost": {
			arrange: func(s *simulation) { s.ca = &corev1.Secret{} },
			caEvent: "Warning CADamaged", trustedCAs: 2, wait: usual.Propagation,
		},
		"a lost CA's successor has reached every pod": {
			arrange: func(s *simulation) {
				s.ca = &corev1.Secret{}
				s.reconcile()
				s.now = s.next
			},
			caEvent: "Normal CARotated", leafEvent: otherCA, trustedCAs: 2,
		},
		"the signing key is lost during a rotation": {
			arrange: func(s *simulation) {
				s.startRotation()
				delete(s.ca.Data, pki.CertFile)
				delete(s.ca.Data, pki.KeyFile)
				s.now = s.next
			},
			caEvent: "Normal CARotated", leafEvent: otherCA, trustedCAs: 2,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSimulation(t)
			s.reconcile()
			test.arrange(s)
			caEvent, leafEvent := s.reconcile()
			assert.Equal(t, test.caEvent, caEvent)
			assert.Equal(t, test.leafEvent, leafEvent)
			assert.Len(t, s.bundle(), test.trustedCAs)
			assert.Equal(t, cmp.Or(test.wait, time.Hour), s.next.Sub(s.now))
		})
	}
}

func TestAYearOfRotations(t *testing.T) {
	s := newSimulation(t)
	s.reconcile()
	s.now = s.deadline
	issued := map[string]int{}
	for end := s.now.Add(365 * day); s.now.Before(end); s.now = s.deadline {
		_, why := s.reconcile()
		issued[why]++
		assert.LessOrEqual(t, len(s.bundle()), 2)
	}
	assert.Equal(t, map[string]int{"Normal was due": 49, "Normal was not from the current CA": 6, "": 12}, issued)
}
