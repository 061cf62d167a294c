// Package pki makes Lathe's certificates, and reloads the ones in use. Its errors never contain a key.
package pki

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"slices"
	"time"
)

// The names of a certificate, its key and the CAs to trust, in a directory or a Secret.
const (
	CertFile = "tls.crt"
	KeyFile  = "tls.key"
	CAFile   = "ca.crt"
)

// backdate is how long before its issue a certificate is valid, for peers whose clocks are behind the issuer's.
const backdate = 5 * time.Minute

// Pair is a certificate with its key.
type Pair struct {
	tls.Certificate
	CertPEM, KeyPEM []byte
}

// ReadPair parses a certificate and its key. It fails if they do not belong together.
func ReadPair(certPEM, keyPEM []byte) (*Pair, error) {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, errors.New("the certificate or key is missing or damaged, or they do not belong together")
	}
	return &Pair{Certificate: pair, CertPEM: certPEM, KeyPEM: keyPEM}, nil
}

// Lifetime returns the lifetime that the certificate was issued with.
func (p *Pair) Lifetime() time.Duration { return p.Leaf.NotAfter.Sub(p.Leaf.NotBefore) - backdate }

// Subject is whom a certificate is for: a server if it has hosts, and otherwise a client.
type Subject struct {
	Name  string
	Hosts []string
}

func (s Subject) template() *x509.Certificate {
	leaf := &x509.Certificate{
		Subject:     pkix.Name{CommonName: s.Name},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, host := range s.Hosts {
		leaf.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
		if ip := net.ParseIP(host); ip != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, ip)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, host)
		}
	}
	return leaf
}

// Fits reports whether a certificate has exactly the subject's name, hosts and key usage.
func (s Subject) Fits(leaf *x509.Certificate) bool {
	want := s.template()
	return leaf.Subject.CommonName == s.Name && slices.Equal(leaf.ExtKeyUsage, want.ExtKeyUsage) &&
		slices.Equal(leaf.DNSNames, want.DNSNames) && slices.EqualFunc(leaf.IPAddresses, want.IPAddresses, net.IP.Equal)
}

// NewCA makes a CA that can sign only leaves.
func NewCA(now time.Time, lifetime time.Duration) (*Pair, error) {
	return sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "Lathe CA " + rand.Text()[:8]},
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
		MaxPathLenZero:        true,
	}, nil, now, lifetime)
}

// Issue makes a new key, and a certificate for it that the CA p signs.
func (p *Pair) Issue(subject Subject, now time.Time, lifetime time.Duration) (*Pair, error) {
	return sign(subject.template(), p, now, lifetime)
}

// sign makes a new key and a certificate from the template. The certificate is self-signed if ca is nil.
func sign(template *x509.Certificate, ca *Pair, now time.Time, lifetime time.Duration) (*Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	now = now.Truncate(time.Second)
	template.NotBefore = now.Add(-backdate)
	template.NotAfter = now.Add(lifetime)
	if ca == nil {
		ca = &Pair{Certificate: tls.Certificate{Leaf: template, PrivateKey: key}}
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})
	return ReadPair(certPEM, keyPEM)
}

// Bundle is a list of CAs to trust.
type Bundle []*x509.Certificate

// ReadBundle returns the certificates in PEM text. whole is false if there are none, or if any block cannot be parsed.
func ReadBundle(text []byte) (bundle Bundle, whole bool) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			bundle = append(bundle, certificate)
		}
	}
	return bundle, len(bundle) > 0 && len(bundle) == bytes.Count(text, []byte("-----BEGIN"))
}

// PEM encodes the bundle as the content of a file.
func (b Bundle) PEM() (text []byte) {
	for _, certificate := range b {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})...)
	}
	return text
}

// Unexpired returns a copy of the bundle without the CAs that have expired.
func (b Bundle) Unexpired(now time.Time) Bundle {
	return slices.DeleteFunc(slices.Clone(b), func(ca *x509.Certificate) bool { return !now.Before(ca.NotAfter) })
}

// Signed reports whether one of the bundle's CAs signed the certificate.
func (b Bundle) Signed(leaf *x509.Certificate) bool {
	return slices.ContainsFunc(b, func(ca *x509.Certificate) bool { return leaf.CheckSignatureFrom(ca) == nil })
}
