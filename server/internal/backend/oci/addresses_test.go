package oci

import (
	"net/http"
	"path"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// A list of the watch's overtakes the write that marks the machine as finished. The worker's newest read of the
// instance is then one from before that write.
func TestAFinishedMachineHasEveryAddressThoughAListOvertookItsMark(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	var marking atomic.Bool
	var listsSinceMarking atomic.Int32
	overtaken, surveyed := make(chan struct{}), make(chan struct{})
	noteSurvey := sync.OnceFunc(func() { close(surveyed) })
	await := func(event <-chan struct{}) {
		select {
		case <-event:
		case <-t.Context().Done():
		}
	}
	l.sim.Meddle(func(w http.ResponseWriter, r *http.Request, simulator http.Handler) {
		switch resource := path.Base(r.URL.Path); {
		case r.Method == http.MethodPut:
			marking.Store(true)
			await(overtaken)
		case marking.Load() && resource == "instances":
			// The first list may have begun before the write. The second did not, and the third shows that the
			// worker has read the second. It is held, so that it cannot put the worker right.
			count := listsSinceMarking.Add(1)
			if count == 3 {
				close(overtaken)
				await(surveyed)
			}
		case marking.Load() && resource == "vnicAttachments":
			noteSurvey()
		}
		simulator.ServeHTTP(w, r)
	})

	require.NoError(t, l.create("a", spec("secondaryVnics: [{subnet: private}]")))
	m := l.Until("a", "finished", func(m *lathev1.Machine) bool { return m.GetState() == backend.Running && m.GetNext() == nil })
	assert.Len(t, workertest.InternalIPs(m), 2)
}
