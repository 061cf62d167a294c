package plan

import (
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// isHost reports whether text is a DNS name or an IP address. Neither has a character that needs quoting in a shell.
func isHost(text string) bool {
	if address, err := netip.ParseAddr(text); err == nil {
		return address.Zone() == ""
	}
	return len(validation.IsDNS1123Subdomain(strings.ToLower(text))) == 0
}

// isHostAndPort is like isHost, but allows a port.
func isHostAndPort(text string) bool {
	parsed, err := url.Parse("//" + text)
	if err != nil || parsed.Host != text || !isHost(parsed.Hostname()) {
		return false
	}
	if parsed.Port() == "" {
		return !strings.HasSuffix(text, ":")
	}
	port, err := strconv.ParseUint(parsed.Port(), 10, 16)
	return err == nil && port > 0
}

// parseServerURL reads the URL of a server. Its error never repeats the text, which may have a password.
func parseServerURL(text string, schemes ...string) (*url.URL, error) {
	parsed, err := url.Parse(text)
	switch {
	case strings.Contains(text, "@"):
		return nil, errors.New("can have no user name or password, since a plan holds no secrets")
	case err != nil, !slices.Contains(schemes, parsed.Scheme), !isHostAndPort(parsed.Host):
		return nil, errors.New("must be " + strings.Join(schemes, ":// or ") + "://, and then a host name or address with an optional port")
	case strings.ContainsAny(text, "?#"):
		return nil, errors.New("can have no query or fragment")
	}
	return parsed, nil
}
