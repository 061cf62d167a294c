package vsphere

import (
	"bytes"
	"crypto/sha1" //nolint:gosec // vCenter shows SHA-1 thumbprints, so users have them.
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"strings"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// trust says which certificates a site accepts. Its zero value accepts what the system's roots do.
type trust struct {
	roots    *x509.CertPool
	rootsPEM []byte
	pin      []byte
	insecure bool
	// fallbackPin is the thumbprint of a certificate that is accepted even though the roots do not lead to it.
	fallbackPin []byte
}

func readTrust(site *lathev1.VSphereSite, source backend.Source, bad *fault.Fields) trust {
	var chosen []string
	result := trust{insecure: site.GetInsecure()}
	result.roots, result.rootsPEM = source.Roots(site.GetCa(), site.GetCaFile(), bad)
	if site.GetCa() != "" {
		chosen = append(chosen, "ca")
	} else if site.GetCaFile() != "" {
		chosen = append(chosen, "ca_file")
	}
	if site.GetThumbprint() != "" {
		chosen = append(chosen, "thumbprint")
		result.pin = readThumbprint("thumbprint", site.GetThumbprint(), bad)
	}
	if site.GetInsecure() {
		chosen = append(chosen, "insecure")
	}
	if len(chosen) > 1 {
		bad.Add(chosen[1], "cannot be set together with %s", chosen[0])
	}
	if site.GetFallbackThumbprint() != "" {
		result.fallbackPin = readThumbprint("fallback_thumbprint", site.GetFallbackThumbprint(), bad)
		if site.GetThumbprint() != "" || site.GetInsecure() {
			bad.Add("fallback_thumbprint", "cannot be set together with thumbprint or insecure")
		}
	}
	return result
}

func readThumbprint(field, text string, bad *fault.Fields) []byte {
	pin := parseThumbprint(text)
	if pin == nil {
		bad.Add(field, "must be a SHA-256 or SHA-1 fingerprint in hex")
	}
	return pin
}

// parseThumbprint returns nil if text is not a thumbprint.
func parseThumbprint(text string) []byte {
	pin, err := hex.DecodeString(strings.ReplaceAll(strings.TrimSpace(text), ":", ""))
	if err != nil || (len(pin) != sha256.Size && len(pin) != sha1.Size) {
		return nil
	}
	return pin
}

// tlsConfig returns the settings for connections to vCenter at host.
func (t trust) tlsConfig(host string) *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: t.roots, InsecureSkipVerify: t.insecure} //nolint:gosec // Only if the site asks.
	switch {
	case t.pin != nil:
		// The thumbprint replaces chain verification, so that no other certificate passes, even one from a trusted CA.
		config.InsecureSkipVerify = true
		config.VerifyConnection = t.checkPin
	case t.fallbackPin != nil:
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error { return t.checkChainOrPin(host, state.PeerCertificates) }
	}
	return config
}

func (t trust) checkPin(state tls.ConnectionState) error {
	if hasThumbprint(state.PeerCertificates[0], t.pin) {
		return nil
	}
	return &tls.CertificateVerificationError{
		UnverifiedCertificates: state.PeerCertificates,
		Err:                    errors.New("it does not have the site's thumbprint"),
	}
}

func (t trust) checkChainOrPin(host string, chain []*x509.Certificate) error {
	if hasThumbprint(chain[0], t.fallbackPin) {
		return nil
	}
	intermediates := x509.NewCertPool()
	for _, certificate := range chain[1:] {
		intermediates.AddCert(certificate)
	}
	if _, err := chain[0].Verify(x509.VerifyOptions{DNSName: host, Roots: t.roots, Intermediates: intermediates}); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

func hasThumbprint(certificate *x509.Certificate, pin []byte) bool {
	long, short := sha256.Sum256(certificate.Raw), sha1.Sum(certificate.Raw) //nolint:gosec // See the import.
	return bytes.Equal(pin, long[:]) || bytes.Equal(pin, short[:])
}
