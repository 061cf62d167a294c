package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

// releasePlots are those that may meet a program of the last release. The others need an RPC that it lacks, or a
// safeguard that came later, or make a cluster, for which docs/oci.md asks to finish the upgrade first.
var releasePlots = []plot{plain, held, raced, abandoned, envied, managed}

// upgrade is the first part of a run, in which the last release's programs are replaced one by one while they work. The
// platforms lose, delay and throttle requests meanwhile, and give stale answers.
type upgrade struct {
	*run
	random *rand.Rand
	// stories has all that are being told. told counts those that have begun, and lives their lifecycles.
	stories     sync.WaitGroup
	told, lives int
	// made has the survivors that the release has yet to make. done is closed once all programs are today's.
	made sync.WaitGroup
	done chan struct{}
}

// upgradeFrom starts the release's programs, and returns once they are today's and their machines are gone. Before each
// program is replaced, so many stories begin. It returns the number of lifecycles.
func (r *run) upgradeFrom(release *rig.Rig, random *rand.Rand, storiesPerStep int) (lives int) {
	u := &upgrade{run: r, random: random, done: make(chan struct{})}
	r.startWorkers(release)
	r.startControllerOf(release)
	r.createManagedClusters()
	defer r.meddle()()
	u.makeSurvivors()

	// Pods roll in any order.
	steps := []func(){u.replaceController}
	for i := range r.workers {
		steps = append(steps, func() { u.replaceWorker(i) })
	}
	random.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
	for _, replace := range steps {
		u.keepBusy(storiesPerStep)
		if r.ctx.Err() != nil {
			break
		}
		replace()
		r.count("upgraded programs")
	}
	close(u.done)
	u.stories.Wait()
	return u.lives
}

func (u *upgrade) newStory(where *platform, what plot) story {
	s := u.run.newStory(where, what, u.told)
	s.name = fmt.Sprintf("%s-up-%s-%d", u.name, what, u.told)
	u.told++
	u.lives += s.lives()
	return s
}

// keepBusy begins stories, and waits until each worker, old or new, has received a Create.
func (u *upgrade) keepBusy(stories int) {
	const creates = `grpc_server_started_total\{grpc_method="Create"`
	before := map[*rig.Program]float64{}
	for _, worker := range u.workers {
		before[worker] = worker.Metric(creates)
	}
	// The first story is one that calls every worker.
	what := raced
	for range stories {
		where := u.platforms[u.random.IntN(len(u.platforms))]
		u.stories.Go(u.newStory(where, what).tell)
		what = releasePlots[u.random.IntN(len(releasePlots))]
	}
	for _, worker := range u.workers {
		u.until("a Create on "+worker.Address, func(context.Context) string {
			return wait.Unless(worker.Metric(creates) > before[worker], "none")
		})
	}
}

// replaceWorker ends the old one as a rolling update does, or kills it, as the end of its grace period does.
func (u *upgrade) replaceWorker(i int) {
	signals := []os.Signal{syscall.SIGTERM, os.Kill}
	u.workers[i].Stop(signals[u.random.IntN(len(signals))])
	u.workers[i] = u.Worker(u.workers[i].Address)
}

// replaceController kills the old one, which can take half a minute to stop by itself while it is busy.
func (u *upgrade) replaceController() {
	u.controller.Stop(os.Kill)
	u.startController()
}

// survivor is a story in two parts: the release makes something, and today's programs take it over and delete it.
type survivor func(s story, awaitUpgrade func())

// makeSurvivors returns once the release has made them all.
func (u *upgrade) makeSurvivors() {
	for _, where := range u.platforms {
		u.beginSurvivor(u.newStory(where, plain), story.surviveRunning)
		u.beginSurvivor(u.newStory(where, held), story.surviveUnconfirmed)
		u.beginSurvivor(u.newStory(where, clustered), story.surviveInCluster)
		u.beginSurvivor(u.newStory(where, managed), story.surviveManaged)
	}
	u.made.Wait()
}

func (u *upgrade) beginSurvivor(s story, tell survivor) {
	u.made.Add(1)
	made := sync.OnceFunc(u.made.Done)
	u.stories.Go(func() {
		// After a violation, the story may end early.
		defer made()
		tell(s, func() {
			made()
			<-u.done
		})
	})
}
