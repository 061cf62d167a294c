package upgrade

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"sync/atomic"

	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// trap catches some of a worker's requests to a platform, and never answers them.
type trap struct {
	// pattern is matched against a request's method, path and body, with spaces between them.
	pattern *regexp.Regexp
	// takesEffect says whether the platform carries the request out.
	takesEffect bool
	caught      atomic.Bool
}

// loseRequest is a trap for requests that never reach the platform.
func loseRequest(pattern string) *trap {
	return &trap{pattern: regexp.MustCompile("(?s)" + pattern)}
}

// loseAnswer is a trap for requests that the platform carries out.
func loseAnswer(pattern string) *trap {
	return &trap{pattern: regexp.MustCompile("(?s)" + pattern), takesEffect: true}
}

// setTraps puts the traps before every platform, until remove is called.
func (l *lab) setTraps(traps []*trap) (remove func()) {
	meddler := func(w http.ResponseWriter, request *http.Request, platform http.Handler) {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return // The worker has gone.
		}
		request.Body = io.NopCloser(bytes.NewReader(body))
		text := request.Method + " " + request.URL.Path + " " + string(body)
		index := slices.IndexFunc(traps, func(t *trap) bool { return t.pattern.MatchString(text) })
		if index < 0 {
			platform.ServeHTTP(w, request)
			return
		}
		if traps[index].takesEffect {
			platform.ServeHTTP(httptest.NewRecorder(), request)
		}
		traps[index].caught.Store(true)
		<-request.Context().Done()
		panic(http.ErrAbortHandler)
	}
	meddleWithAll := func(meddler loopback.Meddler) {
		l.kubevirtAccess.Meddle(meddler)
		l.oci.Meddle(meddler)
		l.vcenter.Meddle(meddler)
	}
	meddleWithAll(meddler)
	return func() { meddleWithAll(nil) }
}

func (l *lab) awaitCaught(traps []*trap) {
	l.Helper()
	for _, t := range traps {
		wait.For(l, "a request like "+t.pattern.String(), func() string { return wait.Unless(t.caught.Load(), l.worker.Tail(3)) })
	}
}
