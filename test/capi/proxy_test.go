package capi

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"
	"slices"
	"sync"

	"k8s.io/client-go/rest"
)

const writes = "^(POST|PUT|PATCH|DELETE) "

// proxy stands between a program and the API server, and lends it a ServiceAccount.
type proxy struct {
	server     *httptest.Server
	kubeconfig string

	mu sync.Mutex
	// lines has each request as "PATCH /path?query", and again with "403 " before it if it was forbidden.
	lines []string
}

func newProxy(account *rest.Config, dir string) *proxy {
	p, forward := &proxy{}, httputil.NewSingleHostReverseProxy(must(url.Parse(account.Host)))
	forward.Transport, forward.FlushInterval = must(rest.TransportFor(account)), -1
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	forward.ModifyResponse = func(answer *http.Response) error {
		if answer.StatusCode == http.StatusForbidden {
			p.note("403 ", answer.Request)
		}
		return nil
	}
	p.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.note("", r)
		forward.ServeHTTP(w, r)
	}))
	file := must(os.CreateTemp(dir, "kubeconfig-"))
	must(fmt.Fprintf(file, "{current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {server: %q}}]}", p.server.URL))
	check(file.Close())
	p.kubeconfig = file.Name()
	return p
}

func (p *proxy) Close() {
	p.server.CloseClientConnections()
	p.server.Close()
}

func (p *proxy) note(prefix string, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lines = append(p.lines, prefix+r.Method+" "+r.URL.RequestURI())
}

func (p *proxy) matching(pattern string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	matches := regexp.MustCompile(pattern).MatchString
	return slices.DeleteFunc(slices.Clone(p.lines), func(line string) bool { return !matches(line) })
}
