//go:build guests

package guests

import (
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/pki"
	"github.com/cluster-api-lathe/lathe/internal/sim/containers"
)

// These are outside the company's network. Only the proxy knows their names.
const (
	outsideRegistry = "registry.outside.test"
	outsideIssuer   = "login.outside.test"
)

// The password has what Jinja, YAML, TOML, sed and a shell would each change.
const (
	mirrorUser     = "robot$nodes"
	mirrorPassword = `{{ v1 }} "a|b" 'c' \d &e #f: $(g)`
)

// company is the servers of a closed network, all inside the sandbox. The mirror and the proxy are on the guests' link.
// The others are on the sandbox's loopback, which no guest can reach.
type company struct {
	mirror, proxy *httptest.Server
	issuer        *issuer
	// mirrorCA has signed the mirror's certificate, and outsideCA that of the others.
	mirrorCA, outsideCA *pki.Pair

	mu sync.Mutex
	// asked is the set of hosts that the proxy was asked for.
	asked map[string]bool
}

func (l *lab) startCompany() *company {
	c := &company{issuer: l.newIssuer("https://" + outsideIssuer), asked: map[string]bool{}}
	gateway := containers.Gateway.Addr().String()

	mirrored := l.registry("project/team/mirrored")
	c.mirror, c.mirrorCA = l.serveTLS(gateway, []string{gateway}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		if user != mirrorUser || password != mirrorPassword {
			w.Header().Set("WWW-Authenticate", `Basic realm="mirror"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		mirrored.ServeHTTP(w, r)
	}))

	routes := http.NewServeMux()
	routes.Handle(outsideRegistry+"/", l.registry("team/outside"))
	routes.Handle(outsideIssuer+"/", c.issuer)
	outside, ca := l.serveTLS("127.0.0.1", []string{outsideRegistry, outsideIssuer}, routes)
	c.outsideCA = ca

	c.proxy = l.newServer(gateway, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.tunnel(w, r, outside.Listener.Addr().String())
	}))
	c.proxy.Start()
	return c
}

func (l *lab) newServer(address string, handler http.Handler) *httptest.Server {
	listener, err := net.Listen("tcp", address+":0")
	require.NoError(l, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}}
	l.Cleanup(server.Close)
	return server
}

// serveTLS starts a server with a CA of its own.
func (l *lab) serveTLS(address string, hosts []string, handler http.Handler) (*httptest.Server, *pki.Pair) {
	ca, err := pki.NewCA(time.Now(), 24*time.Hour)
	require.NoError(l, err)
	pair, err := ca.Issue(pki.Subject{Name: hosts[0], Hosts: hosts}, time.Now(), 24*time.Hour)
	require.NoError(l, err)
	server := l.newServer(address, handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair.Certificate}, MinVersion: tls.VersionTLS12}
	server.StartTLS()
	return server, ca
}

// tunnel is the proxy. It connects a client to the outside server, and to nothing else.
func (c *company) tunnel(w http.ResponseWriter, r *http.Request, outside string) {
	c.mu.Lock()
	c.asked[r.URL.Hostname()] = true
	c.mu.Unlock()
	if r.Method != http.MethodConnect || !slices.Contains([]string{outsideRegistry, outsideIssuer}, r.URL.Hostname()) {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	server, err := net.Dial("tcp", outside)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		_ = server.Close()
		return
	}
	// A tunnel that breaks shows as its client's error.
	_, _ = fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(server, buffered)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
	_ = client.Close()
}

func (c *company) hostsAskedOfProxy() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.asked))
}
