package userdata

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/mail"
	"net/textproto"
	"slices"
	"strings"
)

const (
	// mimeWindow is how far into the data cloud-init looks for the MIME-Version header.
	mimeWindow = 4096
	maxNesting = 8

	transferEncoding = "Content-Transfer-Encoding"
)

// gzipTypes follows DECOMP_TYPES in cloud-init's user_data.py.
var gzipTypes = []string{
	"application/gzip", "application/gzip-compressed", "application/gzipped", "application/x-compress",
	"application/x-compressed", "application/x-gunzip", "application/x-gzip", "application/x-gzip-compressed",
}

// typesByHeader are the declared types that cloud-init overrides with what the payload's first line says.
var typesByHeader = []string{"text/plain", "text/x-not-multipart", typeScript}

// part is a MIME part, whose body still has its transfer encoding.
type part struct {
	header textproto.MIMEHeader
	body   []byte
}

func isMIME(content []byte) bool {
	start := content[:min(len(content), mimeWindow)]
	return bytes.Contains(bytes.ToLower(start), []byte("mime-version:"))
}

// reduceMIME returns a message with the remainder of each part. Like cloud-init, it flattens nested messages.
func reduceMIME(content []byte) ([]byte, error) {
	message, err := mail.ReadMessage(bytes.NewReader(content))
	if err != nil {
		return nil, errBadMIME
	}
	parts, err := readParts(textproto.MIMEHeader(message.Header), message.Body, 0)
	if err != nil {
		return nil, errBadMIME
	}
	var kept []part
	unzipBudget := maxUnzipped
	for i, p := range parts {
		payload, err := p.payload()
		if err != nil {
			return nil, err
		}
		unzipBudget -= len(payload)
		if unzipBudget < 0 {
			return nil, errBadMIME
		}
		remainder, err := reducePayload(p.effectiveType(payload), payload)
		if err != nil {
			return nil, err
		}
		if len(remainder) == 0 {
			continue
		}
		if !bytes.Equal(remainder, payload) {
			if err := p.setPayload(remainder); err != nil {
				return nil, err
			}
		}
		p.pinFilename(i + 1)
		kept = append(kept, p)
	}
	if len(kept) == 0 {
		return nil, nil
	}
	return writeParts(kept)
}

// readParts returns the parts that hold content, in order.
func readParts(header textproto.MIMEHeader, body io.Reader, depth int) ([]part, error) {
	mediaType := part{header: header}.declaredType()
	if depth > maxNesting || strings.HasPrefix(mediaType, "message/") {
		return nil, errBadMIME
	}
	if !strings.HasPrefix(mediaType, "multipart/") {
		content, err := io.ReadAll(body)
		return []part{{header: header, body: content}}, err
	}
	_, params, err := mime.ParseMediaType(header.Get("Content-Type"))
	if err != nil {
		return nil, err
	}
	var parts []part
	reader := multipart.NewReader(body, params["boundary"])
	for {
		next, err := reader.NextRawPart()
		// The reader wraps io.EOF for a message that was cut short, which is not its proper end.
		if errors.Is(err, io.EOF) && errors.Unwrap(err) == nil {
			return parts, nil
		}
		if err != nil {
			return nil, err
		}
		inner, err := readParts(next.Header, next, depth+1)
		if err != nil {
			return nil, err
		}
		parts = append(parts, inner...)
	}
}

func writeParts(parts []part) ([]byte, error) {
	var out bytes.Buffer
	writer := multipart.NewWriter(&out)
	fmt.Fprintf(&out, "MIME-Version: 1.0\r\nContent-Type: multipart/mixed; boundary=%s\r\n\r\n", writer.Boundary())
	for _, p := range parts {
		body, err := writer.CreatePart(p.header)
		if err != nil {
			return nil, err
		}
		if _, err := body.Write(p.body); err != nil {
			return nil, err
		}
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

func (p part) declaredType() string {
	mediaType, _, _ := strings.Cut(p.header.Get("Content-Type"), ";")
	if !strings.Contains(mediaType, "/") {
		return "text/plain"
	}
	return strings.ToLower(strings.TrimSpace(mediaType))
}

func (p part) isGzip() bool { return slices.Contains(gzipTypes, p.declaredType()) }

// effectiveType is the type under which cloud-init handles the part.
func (p part) effectiveType(payload []byte) string {
	declared := p.declaredType()
	if !p.isGzip() && !slices.Contains(typesByHeader, declared) {
		return declared
	}
	if byHeader := typeByHeader(payload); byHeader != "" {
		return byHeader
	}
	return declared
}

// payload returns the body without its transfer encoding and compression.
func (p part) payload() ([]byte, error) {
	var reader io.Reader = bytes.NewReader(p.body)
	switch strings.ToLower(p.header.Get(transferEncoding)) {
	case "", "7bit", "8bit", "binary":
	case "base64":
		reader = base64.NewDecoder(base64.StdEncoding, reader)
	case "quoted-printable":
		reader = quotedprintable.NewReader(reader)
	default:
		return nil, errBadMIME
	}
	payload, err := io.ReadAll(reader)
	if err != nil {
		return nil, errBadMIME
	}
	if p.isGzip() {
		return Gunzip(payload)
	}
	return payload, nil
}

// setPayload replaces the body. A part that was not encoded stays so, because cloud-init reads characters outside
// ASCII differently in one that is.
func (p *part) setPayload(payload []byte) error {
	encoding := strings.ToLower(p.header.Get(transferEncoding))
	if !p.isGzip() && encoding != "base64" && encoding != "quoted-printable" {
		p.body = payload
		return nil
	}
	if p.isGzip() {
		zipped, err := Gzip(payload)
		if err != nil {
			return err
		}
		payload = zipped
	}
	p.header.Set(transferEncoding, "base64")
	p.body = base64.StdEncoding.AppendEncode(nil, payload)
	return nil
}

// pinFilename gives an unnamed part the name that cloud-init derived from its position. Under a new name, a per-boot
// script would be saved a second time and run twice.
func (p *part) pinFilename(position int) {
	// A name is the filename parameter of one header, or the name parameter of the other.
	headers := strings.ToLower(p.header.Get("Content-Disposition") + p.header.Get("Content-Type"))
	if strings.Contains(headers, "name=") || strings.Contains(headers, "name*") {
		return
	}
	p.header.Set("Content-Disposition", fmt.Sprintf("attachment; filename=part-%03d", position))
}
