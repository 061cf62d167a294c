// Package userdata works out what must stay of a machine's bootstrap data when the rest is erased.
//
// cloud-init reads its user data again at every boot, and replaces its stored configuration with what it finds.
// Erasing all of it would therefore stop bootcmd, and undo the host name.
package userdata

import (
	"bytes"
	"errors"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// These errors are shown in a machine's status, so none of them quotes the data.
var (
	errOpaque       = errors.New("its format is Opaque")
	errNoHeader     = errors.New("a part that is marked as Jinja lacks the template header")
	errUnrecognized = errors.New("its format is not known, and it has none of cloud-init's headers")
	errIndirect     = errors.New("it has an include, an archive, a JSON patch or a part handler")
	errBadMIME      = errors.New("its MIME structure cannot be read")
	errBadYAML      = errors.New("its cloud-config is not one YAML mapping")
	errInseparable  = errors.New("the keys of its cloud-config cannot be separated")
	errJinja        = errors.New("it has Jinja that can reach from one key to another")
	errAlways       = errors.New("its cloud-config sets a module to run at every boot")
)

// Remainder returns the part of data that a guest acts on at every boot, which is empty if there is none.
// An error means that no smaller data is known to boot the same way, so all of it must stay.
func Remainder(data backend.Data) ([]byte, error) {
	switch {
	case len(data.Content) == 0:
		return nil, nil
	case data.Format == backend.Ignition:
		// Ignition runs at the first boot only.
		return nil, nil
	case data.Format == backend.Opaque:
		return nil, errOpaque
	}
	reducer := reduce
	if IsGzip(data.Content) {
		reducer = reduceGzip
	}
	remainder, err := reducer(data.Content)
	// cloud-init ignores data without a header. The first release stored no format, so its data may be Opaque.
	if errors.Is(err, errUnrecognized) && data.Format == backend.CloudConfig {
		return nil, nil
	}
	return remainder, err
}

// reduceGzip compresses the remainder too, since it might not fit on the platform otherwise.
func reduceGzip(content []byte) ([]byte, error) {
	plain, err := Gunzip(content)
	if err != nil {
		return nil, err
	}
	remainder, err := reduce(plain)
	if err != nil {
		return nil, err
	}
	if len(remainder) == 0 {
		return nil, nil
	}
	return Gzip(remainder)
}

func reduce(content []byte) ([]byte, error) {
	if contentType := typeByHeader(content); contentType != "" {
		return reducePayload(contentType, content)
	}
	if isMIME(content) {
		return reduceMIME(content)
	}
	return nil, errUnrecognized
}

// reducePayload returns the remainder of one document: the whole data, or one part of a MIME message.
func reducePayload(contentType string, payload []byte) ([]byte, error) {
	switch contentType {
	case typeCloudConfig:
		return reduceCloudConfig(string(payload), false)
	case typeJinja:
		return reduceTemplate(payload)
	case typeScript, typeScriptPerInstance, typeScriptPerOnce:
		// cloud-init has saved the script in the guest, and does not run it again.
		return nil, nil
	case typeInclude, typeIncludeOnce, typeArchive, typeJSONPatch, typePartHandler:
		// These can bring in, or depend on, any other content.
		return nil, errIndirect
	default:
		// Boothooks and per-boot scripts run at every boot. The image may have a handler for any other type.
		return payload, nil
	}
}

// reduceTemplate returns the remainder of a Jinja template, as a template.
func reduceTemplate(payload []byte) ([]byte, error) {
	header, body, _ := bytes.Cut(payload, []byte("\n"))
	if typeByHeader(header) != typeJinja {
		return nil, errNoHeader
	}
	switch typeByHeader(body) {
	case typeScript:
		return nil, nil
	case typeBoothook:
		return payload, nil
	case typeCloudConfig:
		remainder, err := reduceCloudConfig(string(body), true)
		if err != nil {
			return nil, err
		}
		if len(remainder) == 0 {
			return nil, nil
		}
		return bytes.Join([][]byte{header, remainder}, []byte("\n")), nil
	default:
		return nil, errJinja
	}
}
