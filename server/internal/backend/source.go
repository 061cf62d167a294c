package backend

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Source is where a site's block came from.
type Source struct {
	// Inline is true for a site that a request carried. It may not run a program, read a file or use the
	// worker's own identity.
	Inline bool
	// ReadFile reads a file that the block names, and has it watched for changes. It is the only way in
	// which a backend reads one. For an inline site it always fails.
	ReadFile func(path string) ([]byte, error)
}

var byteOrderMark = []byte("\ufeff")

// Text returns the text in the file that a field names, or nil once it has added the problem to bad.
func (s Source) Text(field, path string, bad *fault.Fields) []byte {
	content, err := s.ReadFile(path)
	switch {
	case err != nil && s.Inline:
		bad.Add(field, "%v", err)
	case err != nil:
		bad.Add(field, "cannot be read: %v", err)
	default:
		return append([]byte{}, bytes.TrimPrefix(content, byteOrderMark)...)
	}
	return nil
}

// TextOrFile reads a setting that can be given as text in field, or as a path in field+"_file". It returns the content,
// and the name of the field that was set.
func (s Source) TextOrFile(field, text, path string, bad *fault.Fields) ([]byte, string) {
	switch {
	case text != "" && path != "":
		bad.Add(field+"_file", "cannot be set together with %s", field)
	case text != "":
		return []byte(text), field
	case path != "":
		return s.Text(field+"_file", path, bad), field + "_file"
	}
	return nil, field
}

// Roots returns the CA certificates in a site's ca or ca_file, as a pool and in PEM. The PEM has nothing else from the
// file, which may also hold a private key. A nil pool means the system's roots.
func (s Source) Roots(ca, caFile string, bad *fault.Fields) (*x509.CertPool, []byte) {
	text, field := s.TextOrFile("ca", ca, caFile, bad)
	if text == nil {
		return nil, nil
	}
	roots := x509.NewCertPool()
	var certificates []byte
	for block, rest := pem.Decode(bytes.TrimPrefix(text, byteOrderMark)); block != nil; block, rest = pem.Decode(rest) {
		encoded := pem.EncodeToMemory(block)
		isCertificate := roots.AppendCertsFromPEM(encoded)
		if isCertificate {
			certificates = append(certificates, encoded...)
		}
	}
	if certificates == nil {
		bad.Add(field, "holds no PEM certificate")
	}
	return roots, certificates
}
