package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/sim/loopback"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

const (
	// patience bounds each step, and calmPatience each step of a calm run. What takes longer is stuck.
	patience     = 4 * time.Minute
	calmPatience = 20 * time.Second
	// settleTime covers the longest that a request is held up on its way, as a site's must.
	settleTime = 4 * time.Second
	atOnce     = 64
)

// run is one seed's workers, controller and platforms.
type run struct {
	*rig.Rig
	*stage
	// name is the namespace's, and starts every machine's.
	name      string
	seed      uint64
	platforms []*platform
	// calm means that there are no faults, and no controller.
	calm bool
	// workers[0] is never killed, so whatever it leaks adds up.
	workers    []*rig.Program
	controller *rig.Program
	// relays carry the controller's connections to the workers.
	relays []*loopback.Relay
	// client balances its calls over all workers. direct has a client for each of them.
	client *clients.Client
	direct []*clients.Client

	// ctx ends at the first violation.
	ctx     context.Context
	abort   context.CancelFunc
	started atomic.Int64
	// telling counts the stories that have begun and not ended.
	telling atomic.Int64

	// faulting is held while a fault is inflicted, since stories inflict some too.
	faulting sync.Mutex

	mu         sync.Mutex
	violations []string
	counts     map[string]int
	protected  []*protection
	// foreign has the machines that the administrator made.
	foreign []vm
}

func (s *stage) newRun(t *testing.T, name string, seed uint64) *run {
	r := &run{stage: s, name: name, seed: seed, counts: map[string]int{}}
	r.ctx, r.abort = context.WithCancel(t.Context())
	return r
}

func (r *run) count(what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[what]++
}

func (r *run) counted(what string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counts[what]
}

func (r *run) violate(kind, format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.violations = append(r.violations, kind+": "+fmt.Sprintf(format, args...))
	r.abort()
}

// until repeats a step until it has nothing to say. It reports false if the run is over.
func (r *run) until(what string, step func(context.Context) string) bool {
	limit := patience
	if r.calm {
		limit = calmPatience
	}
	for began := time.Now(); r.ctx.Err() == nil; time.Sleep(min(300*time.Millisecond+time.Since(began)/4, 2*time.Second)) {
		ctx, cancel := context.WithTimeout(r.ctx, 10*time.Second)
		left := step(ctx)
		cancel()
		if left == "" {
			return r.ctx.Err() == nil
		}
		if time.Since(began) > limit {
			r.violate("stuck", "%s: %s", what, left)
		}
	}
	return false
}

// inOrder takes steps until one reports false, which means that the run is over.
func inOrder(steps ...func() bool) bool {
	for _, step := range steps {
		goesOn := step()
		if !goesOn {
			return false
		}
	}
	return true
}

// playWithFaults returns the violations of an upgrade from a release, and of so many lifecycles after it.
func (r *run) playWithFaults(release *rig.Rig, lives int) []string {
	random := rand.New(rand.NewPCG(r.seed, 0))
	var background sync.WaitGroup
	background.Go(r.serveAddresses)
	defer background.Wait()
	defer r.abort()

	stopLagging := r.lagPlatforms()
	upgradeLives := r.upgradeFrom(release, random, 1+lives/60)
	baseline := r.baseline()
	stories, faults := r.plan(random, lives), r.planFaults(random, lives)
	long := r.longStories(lives)
	defer r.meddleWithForklift()()
	r.failPlatformsLate(lives)
	r.play(withLongStories(stories, long), faults)
	stopLagging()
	r.checkPlatforms()
	r.checkGrowth(baseline)
	if r.ctx.Err() == nil {
		require.Equal(r, upgradeLives+lives, r.counts["lifecycles"])
		r.requireEveryFault(lives)
		r.requireStories(lives, long)
	}
	return r.report()
}

// playCalmly returns the violations of a few plots on the run's only platform.
func (r *run) playCalmly(only []plot) []string {
	r.calm = true
	var stories []story
	for i, what := range only {
		stories = append(stories, r.newStory(r.platforms[0], what, i))
	}
	r.play(stories, nil)
	r.checkPlatforms()
	return r.report()
}

func (r *run) play(stories []story, faults []fault) {
	defer r.meddle()()
	var told errgroup.Group
	told.SetLimit(atOnce)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, story := range stories {
			told.Go(func() error {
				r.started.Add(int64(story.lives()))
				r.telling.Add(1)
				defer r.telling.Add(-1)
				story.tell()
				return nil
			})
		}
		_ = told.Wait() // Stories report through violate.
	}()
	r.inflict(faults)
	<-done
	if !r.calm {
		r.deleteManagedClusters()
	}
	if r.ctx.Err() == nil {
		r.requireRacedBuilds(stories)
	}
}

// report logs what the run has done, and returns its violations.
func (r *run) report() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Logf("%d violations: %v", len(r.violations), r.counts)
	return r.violations
}

// requireRacedBuilds fails if the meddler did not recognise the builds of raced machines, and so could not delay them.
func (r *run) requireRacedBuilds(stories []story) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, story := range stories {
		if story.plot.isRace() {
			require.Contains(r, r.counts, "raced builds on "+story.platform.name)
		}
	}
}

// The names of the counts that requireStories reads. Each is kept for each platform.
const (
	powerRequests    = "power requests"
	controllerStarts = "starts by the controller"
	handOvers        = "hand-overs"
	foreignAdoptions = "adoptions of foreign machines"
	finishedPlans    = "plans"
	finishedImports  = "imports"
)

// requireStories fails if a plan or an import did not reach its end, or if a platform has had no power request or adoption.
func (r *run) requireStories(lives int, long []story) {
	wanted := map[string]int{}
	for _, s := range long {
		what := finishedImports
		if s.plot.isPlan() {
			what = finishedPlans
		}
		wanted[what+" on "+s.platform.name]++
	}
	for what, want := range wanted {
		require.Equal(r, want, r.counted(what), what)
	}
	if lives < shortRun {
		return
	}
	for _, p := range r.platforms {
		for _, what := range []string{powerRequests, controllerStarts, handOvers, foreignAdoptions} {
			require.NotZero(r, r.counted(what+" on "+p.name), "%s on %s", what, p.name)
		}
	}
}

var growthMetrics = []string{"go_goroutines", "process_open_fds"}

// The controller watches the kinds that plans and imports make only from their first use, and logs each such watch.
var lateWatch = regexp.MustCompile(`"Starting EventSource","controller":"\w+".*"source":\{"Type":\{[^}]*\}`)

// goroutinesPerWatch is what client-go and controller-runtime start for an informer with one handler.
const goroutinesPerWatch = 11

// usage has each of growthMetrics, once idle connections have been closed. It leaves out one late watch of each kind.
func (r *run) usage(program *rig.Program) (values []float64) {
	for _, p := range r.platforms {
		p.server.CloseIdle()
	}
	for _, metric := range growthMetrics {
		values = append(values, program.Metric(metric))
	}
	watches := sets.New(lateWatch.FindAllString(program.String(), -1)...)
	values[0] -= float64(goroutinesPerWatch * watches.Len())
	return values
}

func (r *run) baseline() map[*rig.Program][]float64 {
	r.createManagedClusters()
	r.until("the controller's first calls", func(context.Context) string {
		return wait.Unless(int(r.controller.Metric("lathe_controller_calls_total")) >= len(r.platforms), "too few")
	})
	return map[*rig.Program][]float64{r.workers[0]: r.usage(r.workers[0]), r.controller: r.usage(r.controller)}
}

// checkPlatforms requires that what is not Lathe's is as it was, and that nothing else is left.
func (r *run) checkPlatforms() {
	r.inspectAll()
	r.removeForeign()
	if r.ctx.Err() != nil {
		return
	}
	for _, p := range r.platforms {
		if left, err := p.leftovers(); len(left) > 0 || err != nil {
			r.violate("leak", "%s still has %v (%v)", p.name, left, err)
		}
	}
}

func (r *run) checkGrowth(baseline map[*rig.Program][]float64) {
	// This leaves room for connections between the programs, and for timers.
	const slack = 12
	for program, before := range baseline {
		began := time.Now()
		r.until("the programs to rest", func(context.Context) string {
			now := r.usage(program)
			if time.Since(began) > time.Minute {
				r.violate("growth", "%v were %v, and are %v", growthMetrics, before, now)
			}
			return wait.Unless(slices.EqualFunc(now, before, func(now, before float64) bool { return now <= before+slack }), now)
		})
	}
}
