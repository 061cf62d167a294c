package conformance

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var isolationCases = []testCase{
	{"9_isolation/another_site_is_down", simulator, anotherSiteDown},
	{"9_isolation/another_site_hangs", simulator, anotherSiteHangs},
	{"9_isolation/deletes_and_control_planes_skip_the_queue", simulator, skipTheQueue},
}

func anotherSiteDown(e *env) {
	other := e.platform.Elsewhere()
	restore := e.undo(other.Outage())
	c := e.usualConfig()
	c.Sites["other"] = siteOn(other)
	e.restartWith(c)

	assert.Equal(e, "SITE_UNREACHABLE", e.awaitSite("other", unhealthy).GetHealth().GetReason())
	e.run(e.ref("a"))
	e.awaitSite(e.site, healthy)
	restore()
	e.awaitSite("other", healthy)
}

func anotherSiteHangs(e *env) {
	other := e.platform.Elsewhere()
	c := e.usualConfig()
	c.Sites["other"] = siteOn(other)
	for name, s := range c.Sites {
		s.Limits.ConcurrentCreates = 1
		c.Sites[name] = s
	}
	e.restartWith(c)

	// The same name on both, so that a lock shared between sites would show.
	here := e.ref("a")
	there := e.request(changed(here, func(r *lathev1.Ref) { r.Site = "other" }))
	there.Spec = other.Fixture().Spec
	reached, release := other.StallCreate()
	release = e.undo(release)
	stalled := e.createInBackground(there)
	e.until("the create to hang", func() string { return wait.Unless(reached(), "no call") })

	e.run(here)
	require.Empty(e, stalled, "the other site's call was to hang until now")
	release()
	require.NoError(e, <-stalled)
	e.delete(there.GetRef())
	assert.Empty(e, other.Leftovers())
}

func (e *env) createInBackground(request *lathev1.CreateMachineRequest) <-chan error {
	api, done := e.api, make(chan error, 1)
	go func() {
		_, err := api.Create(e.ctx, request)
		done <- err
	}()
	return done
}

// blockCreates gives the case a worker with one place for creates and one in the queue, and fills the
// first with a call that hangs until release.
func (e *env) blockCreates() (release func()) {
	s := siteOn(e.platform)
	s.Limits.ConcurrentCreates, s.Limits.QueueLength = 1, 1
	e.restartWith(config{Sites: map[string]site{e.site: s}})
	reached, resume := e.platform.StallCreate()
	stalled := e.createInBackground(e.request(e.ref("stalled")))
	release = e.undo(func() {
		assert.Empty(e, stalled, "the call was to hang until now")
		resume()
		assert.NoError(e, <-stalled)
	})
	e.until("the create to hang", func() string { return wait.Unless(reached(), "no call") })
	return release
}

func skipTheQueue(e *env) {
	old := e.ref("old")
	e.run(old)
	release := e.blockCreates()

	// One of these two is refused, which shows that the other is waiting.
	first, second := e.createInBackground(e.request(e.ref("b"))), e.createInBackground(e.request(e.ref("c")))
	var err error
	queued := first
	select {
	case err = <-first:
		queued = second
	case err = <-second:
	}
	assert.Positive(e, e.refused(err, "QUEUE_FULL").retry)

	controlPlane := e.request(e.ref("control"))
	controlPlane.Spec.Role = "ControlPlane"
	e.create(controlPlane)
	e.await(controlPlane.GetRef(), running)
	e.delete(old)

	require.Empty(e, queued, "the queued call was to wait until now")
	release()
	require.NoError(e, <-queued)
}
