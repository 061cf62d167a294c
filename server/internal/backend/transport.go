package backend

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"time"
)

// NewTransport returns an HTTP transport for a platform's API. A request fails if the response headers do not arrive
// within patience.
func NewTransport(trust *tls.Config, patience time.Duration) *http.Transport {
	return &http.Transport{
		DialContext:           (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig:       trust,
		TLSHandshakeTimeout:   10 * time.Second,
		ResponseHeaderTimeout: patience,
		IdleConnTimeout:       time.Minute,
		MaxIdleConnsPerHost:   64,
	}
}

// HostPort returns the host:port that is dialled for a URL, for Target.Hosts.
func HostPort(address *url.URL) string {
	if address.Scheme == "http" {
		return net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), "80"))
	}
	return net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), "443"))
}
