package plan

import (
	"encoding/pem"
	"fmt"
	"strings"

	certutil "k8s.io/client-go/util/cert"
)

const maxTrustedCAs = 16

// trustStep adds the CAs to the system's trust store, in Red Hat's way or in Debian's.
const trustStep = `if command -v update-ca-trust >/dev/null; then
  cp /etc/lathe/trusted/*.crt /etc/pki/ca-trust/source/anchors/
  update-ca-trust extract
else
  cp /etc/lathe/trusted/*.crt /usr/local/share/ca-certificates/
  update-ca-certificates
fi
`

// addTrustedCAs writes a file for each certificate, since update-ca-certificates links only the first of a file.
func (r renderer) addTrustedCAs(settings *guestSettings) {
	const field = "spec.trustedCAs"
	certificates := r.readCertificates(field, r.spec.TrustedCAs)
	if len(certificates) == 0 {
		return
	}
	if len(certificates) > maxTrustedCAs {
		r.addFinding(field, "has %d certificates, and can have at most %d", len(certificates), maxTrustedCAs)
	}
	for i, certificate := range certificates {
		settings.files = append(settings.files, r.file(field, fmt.Sprintf("/etc/lathe/trusted/lathe-%d.crt", i), certificate))
	}
	settings.steps = append(settings.steps, trustStep)
}

// readCertificates returns each certificate of a text in plain PEM, so that line ends and comments roll no machine.
func (r renderer) readCertificates(field, text string) []string {
	if text == "" {
		return nil
	}
	if strings.Contains(text, "PRIVATE KEY-----") {
		r.addFinding(field, "has a private key, and must have only certificates")
		return nil
	}
	// The parser passes over a block that it cannot read, so the blocks are counted.
	parsed, err := certutil.ParseCertsPEM([]byte(text))
	blocks := max(strings.Count(text, "-----BEGIN"), strings.Count(text, "-----END"))
	if err != nil || len(parsed) != blocks {
		r.addFinding(field, "must be whole certificates in PEM, each line as it was; in YAML, write them after `|`")
		return nil
	}
	var certificates []string
	for _, certificate := range parsed {
		block := &pem.Block{Type: certutil.CertificateBlockType, Bytes: certificate.Raw}
		certificates = append(certificates, string(pem.EncodeToMemory(block)))
	}
	return certificates
}
