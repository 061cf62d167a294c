package chaos

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// lateBy is how long the platform takes to see the request that builds an abandoned or a raced machine.
const lateBy = time.Second

// meddle puts a meddler before each platform, until stop.
func (r *run) meddle() (stop func()) {
	for i, p := range r.platforms {
		p.server.Meddle(r.meddler(p, rand.New(rand.NewPCG(r.seed, uint64(i+1)))))
	}
	return func() {
		for _, p := range r.platforms {
			p.server.Meddle(nil)
		}
	}
}

// meddler delays, throttles and loses some of a platform's requests, and cuts its watches.
func (r *run) meddler(p *platform, random *rand.Rand) loopback.Meddler {
	var mu sync.Mutex
	return func(w http.ResponseWriter, request *http.Request, simulator http.Handler) {
		mu.Lock()
		dice, share := random.IntN(1000), random.Float64()
		mu.Unlock()
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return
		}
		request.Body = io.NopCloser(bytes.NewReader(body))
		if p.isWatch(request, body) {
			w = laggingWriter{ResponseWriter: w, run: r, platform: p}
		}
		// A request that is on its way takes effect even if its sender has gone.
		arrive := func(delay time.Duration, w http.ResponseWriter) {
			time.Sleep(delay)
			ctx, cancel := context.WithTimeout(context.WithoutCancel(request.Context()), 5*time.Second)
			defer cancel()
			simulator.ServeHTTP(w, request.WithContext(ctx))
		}
		namesRace := bytes.Contains(body, []byte(raced)) || bytes.Contains(body, []byte(scattered))
		racing := namesRace && p.builds(request, body)
		if racing {
			r.count("raced builds on " + p.name)
		}
		switch {
		case p.expired.Load():
			r.count("refused logins")
			p.refuseLogin(w)
		case request.URL.Query().Has("watch"):
			ctx, cancel := context.WithTimeout(request.Context(), time.Second+time.Duration(share*float64(20*time.Second)))
			defer cancel()
			simulator.ServeHTTP(w, request.WithContext(ctx))
		case bytes.Contains(body, []byte(abandoned)) && p.builds(request, body):
			r.count("abandoned builds on " + p.name)
			arrive(lateBy, w)
		case r.calm && racing:
			arrive(lateBy, w)
		case r.calm:
			simulator.ServeHTTP(w, request)
		case dice < 15:
			r.count("lost answers")
			arrive(0, httptest.NewRecorder())
			panic(http.ErrAbortHandler)
		case dice < 17:
			r.count("throttles")
			p.throttle(w)
		case racing:
			// This gives the other workers time to find no machine, and to build one too.
			arrive(lateBy, w)
		case dice < 47:
			r.count("delays")
			arrive(time.Duration(share*float64(lateBy)), w)
		default:
			simulator.ServeHTTP(w, request)
		}
	}
}

// expireLogins ends a platform's sessions. One without sessions refuses all credentials for a moment, as it does a token
// that has yet to be renewed.
func (p *platform) expireLogins() {
	if p.endSessions != nil {
		p.endSessions()
		return
	}
	p.expired.Store(true)
	defer p.expired.Store(false)
	time.Sleep(300 * time.Millisecond)
}

// fault is due once so many lifecycles have begun.
type fault struct {
	due     int
	name    string
	inflict func()
}

// The names of the counts of kills.
const (
	killedWorkers     = "killed workers"
	killedControllers = "killed controllers"
)

// kill returns the fault that kills a program and starts it again.
func kill(name string, program *rig.Program) fault {
	return fault{name: name, inflict: func() {
		program.Stop(os.Kill)
		program.Start()
	}}
}

// planFaults has each kind at least once, and more of them in a longer run.
func (r *run) planFaults(random *rand.Rand, lives int) (faults []fault) {
	for round := 0; round*125 < lives; round++ {
		faults = append(faults, kill(killedWorkers, r.workers[1]), kill(killedWorkers, r.workers[2]), kill(killedControllers, r.controller))
		for _, p := range r.platforms {
			faults = append(faults, fault{name: "expired logins", inflict: p.expireLogins}, fault{name: "outages", inflict: func() {
				defer p.server.Outage()()
				time.Sleep(300 * time.Millisecond)
			}})
		}
	}
	faults = append(faults, fault{name: "API server restarts", inflict: func() { require.NoError(r, r.cluster.Restart()) }})
	faults = append(faults, fault{name: "CA rotations", inflict: r.rotateCertificates})
	random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	for i := range faults {
		faults[i].due = i * lives / len(faults)
	}
	return faults
}

func (r *run) inflict(faults []fault) {
	for _, next := range faults {
		// Without the pause, those that are due at the start would all come before any work.
		for waited := false; r.ctx.Err() == nil && (!waited || int(r.started.Load()) < next.due); waited = true {
			time.Sleep(300 * time.Millisecond)
		}
		if r.ctx.Err() == nil {
			r.inflictNow(next)
		}
	}
}

// requireEveryFault fails if a kind of fault that depends on Lathe's requests has never taken effect.
func (r *run) requireEveryFault(lives int) {
	if lives < shortRun {
		return
	}
	kinds := []string{"lost answers", "throttles", "delays"}
	if r.collectsGarbage {
		kinds = append(kinds, lostInventoryAnswers)
	}
	for _, p := range r.platforms {
		kinds = append(kinds, staleAnswers(p))
		for _, operation := range p.lateOperations(lives) {
			kinds = append(kinds, lateFailures(operation))
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, kind := range kinds {
		assert.Positive(r, r.counts[kind], "%s", kind)
	}
}
