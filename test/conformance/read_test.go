package conformance

import (
	"context"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var readCases = []testCase{
	{"list/pages_and_filters", anySite, listPages},
	{"watch/snapshot_changes_removal", anySite, watchChanges},
	{"watch/health_through_an_outage", simulator, watchHealth},
	{"watch/reset_when_the_worker_stops", simulator, watchReset},
}

func (e *env) mine() *lathev1.Selector {
	return &lathev1.Selector{Site: e.site, Owner: e.owner}
}

// pages returns the names on each page of a List.
func (e *env) pages(selector *lathev1.Selector, size int32) [][]string {
	e.Helper()
	var pages [][]string
	request := &lathev1.ListMachinesRequest{Ref: selector, PageSize: size}
	for {
		answer, err := e.api.List(e.ctx, request)
		require.NoError(e, err)
		var names []string
		for _, machine := range answer.GetMachines() {
			names = append(names, machine.GetRef().GetName())
		}
		pages = append(pages, names)
		if answer.GetNextPageToken() == "" {
			return pages
		}
		require.NotEqual(e, request.GetPageToken(), answer.GetNextPageToken(), "the pages never end")
		request.PageToken = answer.GetNextPageToken()
	}
}

// awaitList waits, since a platform may list with a lag, until List gives exactly these machines.
func (e *env) awaitList(selector *lathev1.Selector, refs ...*lathev1.Ref) {
	e.Helper()
	var want []string
	for _, ref := range refs {
		want = append(want, ref.GetName())
	}
	e.until("List to show the case's machines", func() string {
		names := slices.Concat(e.pages(selector, 0)...)
		return wait.Unless(slices.Equal(names, want), names)
	})
}

func listPages(e *env) {
	a, b, c, other := e.ref("a"), e.ref("b"), e.ref("c"), e.ref("other")
	other.Owner += "-other"
	for _, ref := range []*lathev1.Ref{c, a, other, b} {
		e.create(e.request(ref))
	}
	e.awaitList(&lathev1.Selector{Site: e.site, Owner: other.GetOwner()}, other)
	e.awaitList(e.mine(), a, b, c)

	assert.Equal(e, [][]string{{a.GetName(), b.GetName()}, {c.GetName()}}, e.pages(e.mine(), 2))
	assert.Equal(e, [][]string{{b.GetName()}}, e.pages(&lathev1.Selector{Site: e.site, Name: b.GetName()}, 0))
	all := slices.Concat(e.pages(&lathev1.Selector{Site: e.site}, 0)...)
	assert.Subset(e, all, []string{a.GetName(), b.GetName(), c.GetName(), other.GetName()})
	assert.True(e, slices.IsSorted(all))

	_, err := e.api.List(e.ctx, &lathev1.ListMachinesRequest{Ref: e.mine(), PageSize: 1001})
	e.refused(err, "INVALID_REQUEST", "page_size")

	e.delete(b)
	e.awaitList(e.mine(), a, c)
}

// stream is an open Watch.
type stream struct {
	e      *env
	events grpc.ServerStreamingClient[lathev1.WatchMachinesResponse]
	cancel context.CancelFunc
	// snapshot has the machines that came before synced.
	snapshot map[string]*lathev1.WatchMachinesResponse
}

// watch opens a stream and reads it up to synced.
func (e *env) watch(selector *lathev1.Selector) *stream {
	e.Helper()
	ctx, cancel := context.WithCancel(e.ctx)
	e.Cleanup(cancel)
	events, err := e.api.Watch(ctx, &lathev1.WatchMachinesRequest{Ref: selector})
	require.NoError(e, err)
	s := &stream{e: e, events: events, cancel: cancel, snapshot: map[string]*lathev1.WatchMachinesResponse{}}
	require.NotNil(e, s.next().GetHealth(), "the site's health comes first")
	for event := s.next(); event.GetSynced() == nil; event = s.next() {
		if event.GetMachine() != nil {
			s.snapshot[event.GetMachine().GetRef().GetName()] = event
		}
	}
	return s
}

func (s *stream) receive() (*lathev1.WatchMachinesResponse, error) {
	timer := time.AfterFunc(s.e.timeout, s.cancel)
	defer timer.Stop()
	return s.events.Recv()
}

func (s *stream) next() *lathev1.WatchMachinesResponse {
	s.e.Helper()
	event, err := s.receive()
	require.NoError(s.e, err, "waiting for an event")
	s.e.inspectText("an event", event.String())
	s.e.inspectSeverities("an event", event)
	return event
}

// until reads events up to the first that done accepts.
func (s *stream) until(done func(*lathev1.WatchMachinesResponse) bool) *lathev1.WatchMachinesResponse {
	s.e.Helper()
	for {
		event := s.next()
		require.Nil(s.e, event.GetSynced(), "synced is sent once")
		if done(event) {
			return event
		}
	}
}

func watchChanges(e *env) {
	early, late, other := e.ref("early"), e.ref("late"), e.ref("other")
	other.Owner += "-other"
	e.create(e.request(early))
	e.awaitList(e.mine(), early)

	s := e.watch(e.mine())
	require.Len(e, s.snapshot, 1)
	require.Contains(e, s.snapshot, early.GetName())

	e.create(e.request(other))
	created := e.create(e.request(late)).GetMachine()
	event := s.until(func(event *lathev1.WatchMachinesResponse) bool {
		ref := event.GetMachine().GetRef()
		require.NotEqual(e, other.GetName(), ref.GetName(), "the selector leaves out other owners")
		return ref.GetName() == late.GetName() && event.GetMachine().GetState() == running
	})
	if created.GetState() != running {
		assert.True(e, older(created, event.GetMachine()), "answer %v\nevent %v", created, event.GetMachine())
	}

	require.NotEmpty(e, event.GetHandle())
	e.deleteUntilGone(&lathev1.DeleteMachineRequest{Ref: late, Handle: event.GetHandle()})
	removed := s.until(func(event *lathev1.WatchMachinesResponse) bool { return event.GetRemoved() != nil })
	assert.Equal(e, late.GetName(), removed.GetRemoved().GetName())
}

func watchHealth(e *env) {
	ref := e.ref("a")
	e.run(ref)
	e.awaitList(e.mine(), ref)
	s := e.watch(e.mine())
	becomes := func(state lathev1.HealthState) *lathev1.SiteHealth {
		return s.until(func(event *lathev1.WatchMachinesResponse) bool {
			require.Nil(e, event.GetRemoved(), "an outage removes no machine")
			return event.GetHealth().GetState() == state
		}).GetHealth()
	}

	restore := e.undo(e.platform.Outage())
	health := becomes(unhealthy)
	assert.Equal(e, "SITE_UNREACHABLE", health.GetReason())
	assert.NotEmpty(e, health.GetMessage())
	restore()
	becomes(healthy)

	e.platform.PowerOff(ref.GetName())
	s.until(func(event *lathev1.WatchMachinesResponse) bool { return event.GetMachine().GetState() == stopped })
}

func watchReset(e *env) {
	s := e.watch(e.mine())
	assert.Empty(e, s.snapshot)
	e.api.stop()
	for {
		if _, err := s.receive(); err != nil {
			e.inspectError("Watch", err)
			assert.Positive(e, e.refused(err, "STREAM_RESET").retry)
			return
		}
	}
}
