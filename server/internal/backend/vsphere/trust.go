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
	pin      []byte
	insecure bool
}

func readTrust(site *lathev1.VSphereSite, source backend.Source, bad *fault.Fields) trust {
	var chosen []string
	result := trust{insecure: site.GetInsecure(), roots: source.Roots(site.GetCa(), site.GetCaFile(), bad)}
	if site.GetCa() != "" {
		chosen = append(chosen, "ca")
	} else if site.GetCaFile() != "" {
		chosen = append(chosen, "ca_file")
	}
	if site.GetThumbprint() != "" {
		chosen = append(chosen, "thumbprint")
		pin, err := hex.DecodeString(strings.ReplaceAll(strings.TrimSpace(site.GetThumbprint()), ":", ""))
		if err != nil || (len(pin) != sha256.Size && len(pin) != sha1.Size) {
			bad.Add("thumbprint", "must be a SHA-256 or SHA-1 fingerprint in hex")
		}
		result.pin = pin
	}
	if site.GetInsecure() {
		chosen = append(chosen, "insecure")
	}
	if len(chosen) > 1 {
		bad.Add(chosen[1], "cannot be set together with %s", chosen[0])
	}
	return result
}

func (t trust) tlsConfig() *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: t.roots, InsecureSkipVerify: t.insecure} //nolint:gosec // Only if the site asks.
	if t.pin != nil {
		// The thumbprint replaces chain verification, so that no other certificate passes, even one from a trusted CA.
		config.InsecureSkipVerify = true
		config.VerifyConnection = t.checkPin
	}
	return config
}

func (t trust) checkPin(state tls.ConnectionState) error {
	leaf := state.PeerCertificates[0].Raw
	long, short := sha256.Sum256(leaf), sha1.Sum(leaf) //nolint:gosec // See the import.
	if bytes.Equal(t.pin, long[:]) || bytes.Equal(t.pin, short[:]) {
		return nil
	}
	return &tls.CertificateVerificationError{
		UnverifiedCertificates: state.PeerCertificates,
		Err:                    errors.New("it does not have the site's thumbprint"),
	}
}
