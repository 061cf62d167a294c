package vsphere

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vapi/rest"
	"github.com/vmware/govmomi/vapi/tags"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// These tests open sites without a worker, so that an edit can be placed at an exact request.

// futurePassword has reached the config, and not yet vCenter.
const futurePassword = "next week's"

// rotation is a simulated vCenter, and a clock that stands still.
type rotation struct {
	t     *testing.T
	sim   *vcenter.VCenter
	clock *clockwork.FakeClock
}

func newRotation(t *testing.T) *rotation {
	t.Helper()
	t.Parallel()
	sim, err := vcenter.Start(vcenter.Options{})
	require.NoError(t, err)
	t.Cleanup(sim.Close)
	return &rotation{t: t, sim: sim, clock: clockwork.NewFakeClock()}
}

func (r *rotation) open(username, password string) *site {
	block := &lathev1.VSphereSite{Url: r.sim.URL, Username: username, Password: password, Ca: r.sim.CA()}
	target, err := configure(block, backend.Source{})
	require.NoError(r.t, err)
	return target.Open(backend.Env{Log: slog.New(slog.DiscardHandler), Clock: r.clock, Interceptor: unlimited{}}).(*site)
}

// beforeAnswer runs do once, when vCenter has acted on a request whose path or body has the text, and the
// client does not yet have the answer.
func (r *rotation) beforeAnswer(text string, do func()) {
	var once sync.Once
	r.sim.Meddle(func(w http.ResponseWriter, request *http.Request, simulator http.Handler) {
		body, _ := io.ReadAll(request.Body) // The simulator refuses one that was cut short.
		request.Body = io.NopCloser(bytes.NewReader(body))
		answer := httptest.NewRecorder()
		simulator.ServeHTTP(answer, request)
		if bytes.Contains(append(body, request.URL.Path...), []byte(text)) {
			once.Do(do)
		}
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	})
}

// editDuring replaces old while it connects, as a worker does: the new site takes over, and the old one's
// watch is cancelled before it is closed.
func (r *rotation) editDuring(method string, old *site) *site {
	edited := r.open(vcenter.Username, futurePassword)
	watch, stopWatch := context.WithCancel(r.t.Context())
	defer stopWatch()
	r.beforeAnswer("<"+method+" ", func() {
		edited.InheritSessions(old)
		stopWatch()
		if method == "Login" {
			r.awaitCancelledLogin()
		}
	})
	_, _ = old.Locate(watch) // It may finish before it notices the cancellation.
	require.Error(r.t, watch.Err(), "the site never called %s", method)
	old.Close(r.t.Context())
	return edited
}

// awaitCancelledLogin waits until a site has noticed that its login was cancelled, and has set a timer to give up.
func (r *rotation) awaitCancelledLogin() {
	ctx, cancel := context.WithTimeout(r.t.Context(), wait.Patience)
	defer cancel()
	err := r.clock.BlockUntilContext(ctx, 1)
	// A test that has ended has already said what went wrong.
	assert.NotErrorIs(r.t, err, context.DeadlineExceeded, "the site set no timer")
}

// useAndClose requires that a site works with no login but the first, and that closing it leaves no session.
func (r *rotation) useAndClose(s *site) {
	r.t.Helper()
	require.NoError(r.t, r.readInventory(s))
	assert.Equal(r.t, 1, r.sim.Calls()["Login"])
	s.Close(r.t.Context())
	assert.Zero(r.t, r.sim.Sessions())
}

func (r *rotation) readInventory(s *site) error {
	_, err := s.FindCluster(r.t.Context(), backend.Key{Name: "c"})
	return err
}

func (r *rotation) readTags(s *site) error {
	return s.withREST(r.t.Context(), func(client *rest.Client) error {
		_, err := tags.NewManager(client).ListCategories(r.t.Context())
		return err
	})
}

// unlimited is an interceptor with no rate limit.
type unlimited struct{}

func (unlimited) Do(ctx context.Context, _ string, request func(context.Context) error) error {
	return request(ctx)
}

func (unlimited) Poll(ctx context.Context, _ string, request func(context.Context) error) error {
	return request(ctx)
}

func TestEditDuringALoginKeepsThatLogin(t *testing.T) {
	for _, method := range []string{"Login", "CreateContainerView", "RetrievePropertiesEx", "DestroyView"} {
		t.Run(method, func(t *testing.T) {
			r := newRotation(t)
			first := r.open(vcenter.Username, r.sim.Password())
			edited := r.editDuring(method, first)
			r.useAndClose(edited)
		})
	}
}

func TestSecondEditWhileTheFirstConnectsKeepsTheLogin(t *testing.T) {
	for _, method := range []string{"CreateContainerView", "DestroyView"} {
		t.Run(method, func(t *testing.T) {
			r := newRotation(t)
			first, second := r.open(vcenter.Username, r.sim.Password()), r.open(vcenter.Username, "mistyped")
			require.NoError(t, r.readInventory(first))
			second.InheritSessions(first)
			first.Close(t.Context())
			third := r.editDuring(method, second)
			r.useAndClose(third)
		})
	}
}

func TestEditDuringARESTLoginKeepsThatLogin(t *testing.T) {
	r := newRotation(t)
	first, edited := r.open(vcenter.Username, r.sim.Password()), r.open(vcenter.Username, futurePassword)
	r.beforeAnswer("/cis/session", func() { edited.InheritSessions(first) })
	require.NoError(t, r.readTags(first))
	first.Close(t.Context())

	require.NoError(t, r.readTags(edited))
	edited.Close(t.Context())
	assert.Zero(t, r.sim.Sessions())
}

func TestEditedSiteThatNeverConnectedLogsOut(t *testing.T) {
	r := newRotation(t)
	first, edited := r.open(vcenter.Username, r.sim.Password()), r.open(vcenter.Username, futurePassword)
	require.NoError(t, r.readInventory(first))
	require.NoError(t, r.readTags(first))
	edited.InheritSessions(first)
	first.Close(t.Context())
	assert.Equal(t, 2, r.sim.Sessions())
	edited.Close(t.Context())
	assert.Zero(t, r.sim.Sessions())
}

func TestLoginThatEndedBeforeAnEditIsReplaced(t *testing.T) {
	r := newRotation(t)
	first, edited := r.open(vcenter.Username, r.sim.Password()), r.open(vcenter.Username, futurePassword)
	require.NoError(t, r.readInventory(first))
	require.NoError(t, r.readTags(first))
	r.sim.SetPassword(futurePassword)
	r.sim.ExpireSessions()
	edited.InheritSessions(first)
	first.Close(t.Context())

	require.NoError(t, r.readInventory(edited))
	require.NoError(t, r.readTags(edited))
	edited.Close(t.Context())
	assert.Zero(t, r.sim.Sessions())
}

func TestSiteThatFindsNoDatacenterLogsInAnewEachTime(t *testing.T) {
	r := newRotation(t)
	s := r.open(vcenter.Username, r.sim.Password())
	s.datacenter = "DC9"
	for range 2 {
		require.ErrorContains(t, r.readInventory(s), `"DC9" was not found`)
		assert.Zero(t, r.sim.Sessions())
	}
	assert.Equal(t, 2, r.sim.Calls()["Login"])
}

func TestMistypedDatacenterKeepsTheLoginForTheNextEdit(t *testing.T) {
	r := newRotation(t)
	first := r.open(vcenter.Username, r.sim.Password())
	require.NoError(t, r.readInventory(first))

	mistyped := r.open(vcenter.Username, futurePassword)
	mistyped.datacenter = "DC9"
	mistyped.InheritSessions(first)
	first.Close(t.Context())
	require.ErrorContains(t, r.readInventory(mistyped), `"DC9" was not found`)

	mended := r.open(vcenter.Username, futurePassword)
	mended.InheritSessions(mistyped)
	mistyped.Close(t.Context())
	r.useAndClose(mended)
}

// The old site stays open when the config has it under a second name, which was not edited.
func TestOldSiteThatOutlivesTheEditedOneKeepsItsLogin(t *testing.T) {
	r := newRotation(t)
	first, edited := r.open(vcenter.Username, r.sim.Password()), r.open(vcenter.Username, futurePassword)
	require.NoError(t, r.readInventory(first))
	edited.InheritSessions(first)
	require.NoError(t, r.readInventory(edited))
	edited.Close(t.Context())
	r.useAndClose(first)
}

func TestAnotherUserGetsNoLoginFromAnEdit(t *testing.T) {
	r := newRotation(t)
	first, edited := r.open(vcenter.Username, r.sim.Password()), r.open("guest", r.sim.Password())
	require.NoError(t, r.readInventory(first))
	edited.InheritSessions(first)
	require.ErrorContains(t, r.readInventory(edited), "refused the login of guest")
	first.Close(t.Context())
	assert.Zero(t, r.sim.Sessions())
}

func TestLoginThatIsLostAtOnceIsNotRepeated(t *testing.T) {
	r := newRotation(t)
	r.beforeAnswer("<Login ", r.sim.ExpireSessions)
	require.Error(t, r.readInventory(r.open(vcenter.Username, r.sim.Password())))
	assert.Equal(t, 1, r.sim.Calls()["Login"])
}

func TestCancelledRESTLoginLeavesNoSession(t *testing.T) {
	r := newRotation(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.beforeAnswer("/cis/session", func() {
		cancel()
		r.awaitCancelledLogin()
	})
	s := r.open(vcenter.Username, r.sim.Password())
	_, err := s.connectREST(ctx)
	require.NoError(t, err)
	s.Close(t.Context())
	assert.Zero(t, r.sim.Sessions())
}

func TestCancelledLoginDoesNotWaitForEver(t *testing.T) {
	r := newRotation(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.beforeAnswer("<Login ", func() {
		cancel()
		r.awaitCancelledLogin()
		r.clock.Advance(cleanupTimeout)
		select {
		case <-t.Context().Done():
		case <-time.After(wait.Patience):
			t.Error("the site was still waiting for the answer")
		}
	})
	_, err := r.open(vcenter.Username, r.sim.Password()).Locate(ctx)
	require.ErrorIs(t, err, context.Canceled)
}
