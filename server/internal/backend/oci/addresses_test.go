package oci

import (
	"io"
	"net/http"
	"path"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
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
	overtaken, addressesListed := make(chan struct{}), make(chan struct{})
	noteSurvey := sync.OnceFunc(func() { close(addressesListed) })
	l.sim.Meddle(func(w http.ResponseWriter, r *http.Request, simulator http.Handler) {
		switch resource := path.Base(r.URL.Path); {
		case r.Method == http.MethodPut:
			marking.Store(true)
			await(t, overtaken)
		case marking.Load() && resource == "instances":
			// The first list may have begun before the write. The second did not, and the third shows that the
			// worker has read the second. The third is held, so that it cannot put the worker right.
			count := listsSinceMarking.Add(1)
			if count == 3 {
				close(overtaken)
				await(t, addressesListed)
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

// One worker is about to write a confirmation while the VNIC is still missing, and another finishes the machine first.
func TestAMachineThatAnotherWorkerHasJustFinishedHasEveryAddress(t *testing.T) {
	t.Parallel()
	// A slow watch leaves it to the call to read the addresses.
	l := startCloud(t, sim.Options{}).another(func(site *lathev1.OCISite) { site.PollInterval = durationpb.New(10 * time.Minute) })
	var writes atomic.Int32
	finished := make(chan struct{})
	l.sim.Meddle(func(w http.ResponseWriter, r *http.Request, simulator http.Handler) {
		switch {
		case r.Method == http.MethodPost && path.Base(r.URL.Path) == "vnicAttachments" && writes.Load() == 0:
			w.WriteHeader(http.StatusConflict)
			_, _ = io.WriteString(w, `{"code": "IncorrectState", "message": "The instance is busy."}`)
			return
		case r.Method == http.MethodPut:
			count := writes.Add(1)
			if count == 1 {
				await(t, finished)
			}
		}
		simulator.ServeHTTP(w, r)
	})
	require.NoError(t, l.create("a", spec("secondaryVnics: [{subnet: private}]")))
	l.Await("a", backend.ReasonRunning)

	var answer *lathev1.BootstrapMachineResponse
	var confirmation errgroup.Group
	confirmation.Go(func() (err error) {
		answer, err = l.Machines.Bootstrap(t.Context(), &lathev1.BootstrapMachineRequest{Ref: workertest.Ref("a"), NodeJoined: true})
		return err
	})
	wait.For(t, "the confirmation's write", func() string { return wait.Unless(writes.Load() > 0, "none") })
	l.another().finish("a")
	close(finished)

	require.NoError(t, confirmation.Wait())
	assert.Len(t, workertest.InternalIPs(answer.GetMachine()), 2)
}

// await holds a request until an event, or the end of the test.
func await(t *testing.T, event <-chan struct{}) {
	select {
	case <-event:
	case <-t.Context().Done():
	}
}

func TestAMovedInstanceKeepsItsAddressesWhileListsShowItInItsOldCompartment(t *testing.T) {
	t.Parallel()
	l := startCloud(t, sim.Options{}).another()
	made, _ := l.run("a", spec(""))
	catchUp := l.sim.FreezeLists()
	defer catchUp()
	l.sim.Move(made.GetLocation().GetId(), l.sim.OtherCompartment)
	l.assertKeepsAddresses(made)
}

func TestAnInstanceKeepsItsAddressesWhileNoListHasThem(t *testing.T) {
	t.Parallel()
	l := startCloud(t, sim.Options{}).another()
	made, _ := l.run("a", spec(""))
	restore := l.sim.Deny("ListPrivateIps")
	defer restore()
	l.assertKeepsAddresses(made)
}

// assertKeepsAddresses has the worker read the addresses of machine "a" again, and compares them with those it was made with.
func (l *lab) assertKeepsAddresses(made *lathev1.Machine) {
	l.Clock.Skip(addressLife + time.Second)
	// The first poll may have begun before the addresses grew old, and the third shows that the second has ended.
	polls := l.sim.Calls()["ListInstances"] + 3
	wait.For(l.t, "three polls", func() string { return wait.Unless(l.sim.Calls()["ListInstances"] >= polls, "fewer") })
	m, err := l.Get("a")
	require.NoError(l.t, err)
	assert.Equal(l.t, backend.Running, m.GetState())
	assert.Equal(l.t, workertest.InternalIPs(made), workertest.InternalIPs(m))
}
