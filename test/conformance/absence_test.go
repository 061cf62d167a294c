package conformance

import (
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var absenceCases = []testCase{
	{"4_absence/never_made", anySite, neverMade},
	{"4_absence/removed_by_someone_else", simulator, removedBySomeoneElse},
	{"4_absence/running_build", simulator, runningBuild},
	{"4_absence/outage", simulator, outage},
	{"4_absence/lost_permission", simulator, lostPermission},
	{"4_absence/site_changed", simulator, siteChanged},
}

var leakCases = []testCase{
	{"5_no_leaks/create_after_not_after", anySite, createAfterNotAfter},
	{"5_no_leaks/gone_waits_for_not_after", anySite, goneWaitsForNotAfter},
	{"5_no_leaks/queued_create_expires", simulator, queuedCreateExpires},
	{"5_no_leaks/delete_after_a_lost_answer", simulator, deleteAfterLostAnswer},
	{"5_no_leaks/delete_during_the_build", simulator, deleteDuringBuild},
}

func neverMade(e *env) {
	ref := e.ref("a")
	e.requireAbsent(ref)
	_, err := e.api.Bootstrap(e.ctx, &lathev1.BootstrapMachineRequest{Ref: ref, Bootstrap: asBytes(e.data)})
	e.refused(err, "MACHINE_NOT_FOUND")
	answer, err := e.api.Delete(e.ctx, &lathev1.DeleteMachineRequest{Ref: ref})
	require.NoError(e, err)
	assert.True(e, answer.GetGone())
}

func removedBySomeoneElse(e *env) {
	ref := e.ref("a")
	handle := e.run(ref).GetHandle()
	e.platform.Remove(ref.GetName())
	// Some platforms go on listing a machine that was ended, which is then reported as failed.
	e.until("Get to see the removal", func() string {
		answer, err := e.get(ref, handle)
		if err != nil {
			e.refused(err, "MACHINE_NOT_FOUND")
			return ""
		}
		return wait.Unless(answer.GetMachine().GetState() == failed, answer)
	})
	e.deleteUntilGone(&lathev1.DeleteMachineRequest{Ref: ref, Handle: handle})
	e.requireAbsent(ref)
}

func runningBuild(e *env) {
	ref := e.ref("a")
	maker, other := e.api, e.startWorker()
	e.undo(e.platform.SlowBuilds())
	handle := e.create(e.request(ref)).GetHandle()

	// The other worker's cache cannot have the machine yet.
	for _, e.api = range []*worker{other, maker} {
		for _, handle := range []string{handle, ""} {
			answer, err := e.get(ref, handle)
			require.NoError(e, err)
			assert.Equal(e, provisioning, answer.GetMachine().GetState())
		}
	}
}

// neverAbsent requires that neither Get nor Delete says that an existing machine is absent.
func (e *env) neverAbsent(ref *lathev1.Ref, handle string) {
	e.Helper()
	for _, handle := range []string{handle, ""} {
		_, err := e.get(ref, handle)
		assert.NotEqual(e, "MACHINE_NOT_FOUND", detailsOf(err).reason)
		answer, err := e.api.Delete(e.ctx, &lathev1.DeleteMachineRequest{Ref: ref, Handle: handle})
		assert.Error(e, err, "Delete answered: %v", answer)
		assert.NotEqual(e, "MACHINE_NOT_FOUND", detailsOf(err).reason)
	}
}

func outage(e *env) {
	ref := e.ref("a")
	handle := e.run(ref).GetHandle()
	restore := e.undo(e.platform.Outage())
	e.neverAbsent(ref, handle)

	// A worker that starts during the outage has no cache, and must not take that for an empty site.
	e.replaceWorker()
	e.neverAbsent(ref, handle)
	_, err := e.get(ref, "")
	assert.Positive(e, e.refused(err, "SITE_UNREACHABLE").retry)
	_, err = e.api.List(e.ctx, &lathev1.ListMachinesRequest{Ref: e.mine()})
	e.refused(err, "SITE_UNREACHABLE")

	restore()
	e.await(ref, running)
}

func lostPermission(e *env) {
	ref := e.ref("a")
	handle := e.run(ref).GetHandle()
	restore := e.undo(e.platform.Forbid())
	e.neverAbsent(ref, handle)
	e.replaceWorker()
	e.neverAbsent(ref, handle)
	restore()
	assert.True(e, e.only(ref).On)
}

func siteChanged(e *env) {
	ref := e.ref("a")
	handle := e.run(ref).GetHandle()
	endpoint := e.findSite(e.site).GetEndpoint()
	elsewhere := e.platform.Elsewhere()
	e.writeConfig(config{Sites: map[string]site{e.site: siteOn(elsewhere)}})
	e.until("the site to point elsewhere", func() string {
		s := e.findSite(e.site)
		return wait.Unless(s.GetEndpoint() != endpoint && s.GetHealth().GetState() == healthy, s)
	})
	e.allRefused(e.everyCall(ref, handle), "SITE_CHANGED")
	assert.Empty(e, elsewhere.Leftovers())
	assert.True(e, e.only(ref).On)
}

func createAfterNotAfter(e *env) {
	request := e.request(e.ref("a"))
	request.NotAfter = timestamppb.New(time.Now().Add(-time.Hour))
	_, err := e.api.Create(e.ctx, request)
	e.refused(err, "CREATE_EXPIRED")
	e.requireAbsent(request.GetRef())
}

func goneWaitsForNotAfter(e *env) {
	ref := e.ref("a")
	answer, err := e.api.Delete(e.ctx, &lathev1.DeleteMachineRequest{Ref: ref, NotAfter: timestamppb.New(time.Now().Add(time.Hour))})
	require.NoError(e, err)
	assert.False(e, answer.GetGone())
	assert.Positive(e, answer.GetRetryAfter().AsDuration())

	notAfter := time.Now().Add(300 * time.Millisecond)
	if e.platform == nil {
		// Neither the site's settle time nor the worker's clock is known.
		notAfter = time.Now().Add(-2 * time.Hour)
	}
	e.deleteUntilGone(&lathev1.DeleteMachineRequest{Ref: ref, NotAfter: timestamppb.New(notAfter)})
	assert.GreaterOrEqual(e, time.Since(notAfter), e.fixture.SettleTime)
}

func queuedCreateExpires(e *env) {
	release := e.blockCreates()
	request := e.request(e.ref("late"))
	notAfter := time.Now().Add(300 * time.Millisecond)
	request.NotAfter = timestamppb.New(notAfter)
	late := e.createInBackground(request)

	// The caller gives up, and hears that nothing is left. That must stay true.
	e.deleteUntilGone(&lathev1.DeleteMachineRequest{Ref: request.GetRef(), NotAfter: request.GetNotAfter()})
	release()
	e.refused(<-late, "CREATE_EXPIRED")
	e.requireAbsent(request.GetRef())
}

// deleteWhileBuilding deletes a machine whose build ends only after the first Delete. A platform that can
// call a build off may answer gone at once, so what counts is that nothing is there afterwards.
func (e *env) deleteWhileBuilding(request *lathev1.DeleteMachineRequest, release func()) {
	e.Helper()
	answer, err := e.api.Delete(e.ctx, request)
	require.NoError(e, err)
	release()
	if !answer.GetGone() {
		e.deleteUntilGone(request)
	}
	// A later build has ended once this one would have.
	later := e.ref("later")
	e.run(later)
	e.delete(later)
	assert.Empty(e, e.platform.Leftovers())
	e.requireAbsent(request.GetRef())
}

func deleteAfterLostAnswer(e *env) {
	release := e.undo(e.platform.SlowBuilds())
	request := e.request(e.ref("a"))
	e.createUnanswered(request)
	// That worker has stopped, so it starts nothing later than now.
	notAfter := time.Now()
	e.until("the settle time to pass, so that only the build can hold up Delete", func() string {
		return wait.Unless(time.Since(notAfter) > e.fixture.SettleTime, notAfter)
	})
	e.deleteWhileBuilding(&lathev1.DeleteMachineRequest{Ref: request.GetRef(), NotAfter: timestamppb.New(notAfter)}, release)
}

func deleteDuringBuild(e *env) {
	ref := e.ref("a")
	release := e.undo(e.platform.SlowBuilds())
	handle := e.create(e.request(ref)).GetHandle()
	e.deleteWhileBuilding(&lathev1.DeleteMachineRequest{Ref: ref, Handle: handle}, release)
}
