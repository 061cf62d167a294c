package sites

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cluster-api-lathe/lathe/internal/target"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func health(state lathev1.HealthState, reason string) *lathev1.WatchMachinesResponse {
	return &lathev1.WatchMachinesResponse{Event: &lathev1.WatchMachinesResponse_Health{Health: &lathev1.SiteHealth{State: state, Reason: reason}}}
}

func TestAStreamsLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const grace = 15 * time.Second
		hub := NewHub(t.Context(), Pools{}, Timing{Grace: grace})
		// The test plays the worker's part, so the stream is put in place without a Watch.
		lab := target.Target{Site: "lab"}
		s := hub.newStream(lab, target.Fingerprint(lab.Selector(), lab.Inline), func() {})
		hub.streams[s.key] = s
		source := hub.NewSource()
		drain := start(t, source.Limiter)
		a, b := object("team", 1), object("team", 2)
		look := func() Snapshot { return source.Subscribe(a, lab, "a") }
		source.Subscribe(b, lab, "b")
		assert.False(t, look().Live)

		healthy := health(lathev1.HealthState_HEALTH_STATE_HEALTHY, "")
		s.handle(healthy)
		s.handle(&lathev1.WatchMachinesResponse{Event: &lathev1.WatchMachinesResponse_Machine{Machine: &lathev1.Machine{Ref: &lathev1.Ref{Name: "a"}}}})
		assert.False(t, look().Live, "the snapshot is not whole")
		s.handle(&lathev1.WatchMachinesResponse{Event: &lathev1.WatchMachinesResponse_Synced_{Synced: &lathev1.WatchMachinesResponse_Synced{}}})
		live := look()
		assert.True(t, live.Live)
		assert.NotNil(t, live.Report.Machine)
		assert.Len(t, drain(), 2)

		s.handle(&lathev1.WatchMachinesResponse{Event: &lathev1.WatchMachinesResponse_Removed{Removed: &lathev1.Ref{Name: "a"}}})
		assert.Equal(t, []types.NamespacedName{a}, drain())
		assert.Nil(t, look().Report.Machine)
		assert.Equal(t, time.Now(), look().RemovedAt)

		s.handle(health(lathev1.HealthState_HEALTH_STATE_CONNECTING, "SITE_UNREACHABLE"))
		assert.False(t, look().Live)
		assert.False(t, look().Outage.IsSet(), "the grace period has not passed")
		time.Sleep(grace)
		synctest.Wait()
		assert.Equal(t, "SiteUnreachable", look().Outage.Reason)
		assert.Len(t, drain(), 2)

		s.handle(healthy)
		assert.False(t, look().Outage.IsSet())
		assert.True(t, look().LiveSince.After(live.LiveSince))

		source.Unsubscribe(a)
		assert.Len(t, hub.streams, 1)
		source.Unsubscribe(b)
		assert.Empty(t, hub.streams)
	})
}
