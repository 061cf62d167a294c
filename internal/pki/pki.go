// Package pki makes Lathe's certificates, and keeps the ones in use current. No error of it quotes a key.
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

// backdate allows for a clock that is behind the issuer's.
const backdate = 5 * time.Minute

// Pair is a certificate with its key.
type Pair struct {
	tls.Certificate
	CertPEM, KeyPEM []byte
}

// ReadPair refuses a key that is not the certificate's.
func ReadPair(certPEM, keyPEM []byte) (*Pair, error) {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, errors.New("the certificate or key is missing or damaged, or they do not belong together")
	}
	return &Pair{pair, certPEM, keyPEM}, nil
}

// Lifetime is the one that the certificate was issued with.
func (p *Pair) Lifetime() time.Duration { return p.Leaf.NotAfter.Sub(p.Leaf.NotBefore) - backdate }

// Subject is whom a certificate is for: a server if it has hosts, and otherwise a client.
type Subject struct {
	Name  string
	Hosts []string
}

func (s Subject) template() *x509.Certificate {
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: s.Name}, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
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

// Fits is true of a certificate with just these names and this use.
func (s Subject) Fits(leaf *x509.Certificate) bool {
	want := s.template()
	return leaf.Subject.CommonName == s.Name && slices.Equal(leaf.ExtKeyUsage, want.ExtKeyUsage) &&
		slices.Equal(leaf.DNSNames, want.DNSNames) && slices.EqualFunc(leaf.IPAddresses, want.IPAddresses, net.IP.Equal)
}

// NewCA makes a CA that can sign only leaves.
func NewCA(now time.Time, lifetime time.Duration) (*Pair, error) {
	return sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Lathe CA " + rand.Text()[:8]}, KeyUsage: x509.KeyUsageCertSign,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}, nil, now, lifetime)
}

// Issue has a CA sign a new key.
func (p *Pair) Issue(subject Subject, now time.Time, lifetime time.Duration) (*Pair, error) {
	return sign(subject.template(), p, now, lifetime)
}

func sign(template *x509.Certificate, ca *Pair, now time.Time, lifetime time.Duration) (*Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	now = now.Truncate(time.Second)
	template.NotBefore, template.NotAfter = now.Add(-backdate), now.Add(lifetime)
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
	return ReadPair(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
}

// Bundle is some CAs to trust.
type Bundle []*x509.Certificate

// ReadBundle returns every certificate that can be read, and whether that was all.
func ReadBundle(text []byte) (bundle Bundle, whole bool) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			bundle = append(bundle, certificate)
		}
	}
	return bundle, len(bundle) > 0 && len(bundle) == bytes.Count(text, []byte("-----BEGIN"))
}

// PEM is the bundle as a file.
func (b Bundle) PEM() (text []byte) {
	for _, certificate := range b {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})...)
	}
	return text
}

// Unexpired drops the CAs that have expired.
func (b Bundle) Unexpired(now time.Time) Bundle {
	return slices.DeleteFunc(slices.Clone(b), func(ca *x509.Certificate) bool { return !now.Before(ca.NotAfter) })
}

// Signed is true of a leaf from one of the CAs.
func (b Bundle) Signed(leaf *x509.Certificate) bool {
	return slices.ContainsFunc(b, func(ca *x509.Certificate) bool { return leaf.CheckSignatureFrom(ca) == nil })
}
