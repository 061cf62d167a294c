package oci

import (
	"encoding/base64"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// runAsEarlierRelease makes the machine "a", with the progress tag of a release that did not stamp its instances.
func (l *lab) runAsEarlierRelease() (id, handle string) {
	l.t.Helper()
	machine, handle := l.run("a", spec(""))
	id = machine.GetLocation().GetId()
	l.sim.EditTags(id, func(tags map[string]string) { tags[progressTag] = `{"finished":true,"confirmed":true}` })
	return id, handle
}

// launchLike launches an instance with another's name, tags and metadata, and returns it once it runs.
func (l *lab) launchLike(id string) (copied sim.Doc) {
	copyID := l.sim.Launch(l.sim.Get(id))
	wait.For(l.t, "the copy to run", func() string {
		copied = l.sim.Get(copyID)
		return wait.Unless(copied.Text("lifecycleState") == "RUNNING", copied)
	})
	return copied
}

func (l *lab) awaitCopy(machineID, copyID string) {
	l.t.Helper()
	l.Until("a", "the copy listed", func(m *lathev1.Machine) bool {
		require.Equal(l.t, machineID, m.GetLocation().GetId())
		require.Empty(l.t, m.GetDuplicates())
		return slices.Equal(m.GetCopies(), []string{copyID})
	})
}

func TestACopyOfAnEarlierReleasesMachineIsLeftAlone(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		id, _ := l.runAsEarlierRelease()
		copied := l.launchLike(id)
		l.awaitCopy(id, copied.Text("id"))

		l.another().DeleteUntilGone("a")
		require.Equal(t, copied, l.only("a"))
		l.another().DeleteUntilGone("a")
		_, err := l.another().Get("a")
		workertest.Refused(t, err, fault.MachineNotFound)

		next, _ := l.run("a", spec(""))
		assert.NotEqual(t, copied.Text("id"), next.GetLocation().GetId())
		l.DeleteUntilGone("a")
		assert.Equal(t, copied, l.only("a"))
	})
}

func TestAHandleNeverNamesTheCopyOfAnInstanceThatIsNoLongerListed(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	id, handle := l.runAsEarlierRelease()
	copied := l.launchLike(id)
	l.sim.Terminate(id)
	wait.For(t, "the original to end", func() string { return wait.Unless(len(l.sim.Live("instances", "a")) == 1, "two") })
	l.sim.Purge()

	answer, err := l.another().Machines.Delete(t.Context(), &lathev1.DeleteMachineRequest{Ref: workertest.Ref("a"), Handle: handle})
	require.NoError(t, err)
	assert.True(t, answer.GetGone(), "%v", answer)
	assert.Equal(t, copied, l.only("a"))
}

// withoutUID returns a handle as an earlier release gave it out.
func withoutUID(t *testing.T, handle string) string {
	decoded, err := base64.RawURLEncoding.DecodeString(handle)
	require.NoError(t, err)
	stripped := regexp.MustCompile(`,"u":"[^"]*"`).ReplaceAll(decoded, nil)
	require.NotEqual(t, string(decoded), string(stripped))
	return base64.RawURLEncoding.EncodeToString(stripped)
}

// The watch sees only the site's compartment, so it takes the copy for the machine. An earlier release's handle has no
// UID, but the copy is younger than the time in it.
func TestGetWithAHandleDoesNotAnswerWithACopyFromTheWatch(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	id, handle := l.runAsEarlierRelease()
	copied := l.launchLike(id)
	l.sim.Move(id, l.sim.OtherCompartment)

	for _, handle := range []string{handle, withoutUID(t, handle)} {
		worker := l.another()
		worker.AwaitHealth(lathev1.HealthState_HEALTH_STATE_HEALTHY)
		worker.Until("a", "the copy", func(m *lathev1.Machine) bool { return m.GetLocation().GetId() == copied.Text("id") })
		answer, err := worker.Machines.Get(t.Context(), &lathev1.GetMachineRequest{Ref: workertest.Ref("a"), Handle: handle})
		require.NoError(t, err)
		assert.Equal(t, id, answer.GetMachine().GetLocation().GetId())
	}
}

func TestARenamedInstanceStaysTheMachine(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	id, _ := l.runAsEarlierRelease()
	copied := l.launchLike(id)
	l.sim.Set(id, "displayName", "renamed")
	other := l.another()
	other.awaitCopy(id, copied.Text("id"))

	other.DeleteUntilGone("a")
	assert.Empty(t, l.sim.Live("instances", "renamed"))
	assert.Equal(t, copied, l.only("a"))
}

func TestAnInstanceWithNothingOfLathesLeftIsNotGone(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		machine, handle := l.run("a", spec(""))
		id := machine.GetLocation().GetId()
		tags, metadata := l.sim.Get(id)["freeformTags"], l.sim.Get(id)["metadata"]
		l.sim.Set(id, "freeformTags", sim.Doc{})
		l.sim.Set(id, "metadata", sim.Doc{})

		_, err := l.another().Machines.Delete(t.Context(), &lathev1.DeleteMachineRequest{Ref: workertest.Ref("a"), Handle: handle})
		workertest.Refused(t, err, fault.MarksRemoved)
		l.sim.Set(id, "freeformTags", tags)
		l.sim.Set(id, "metadata", metadata)
	})
}

func TestAnEarlierTokenMeansACopyOnlyOnceListsMustHaveShownTheMachine(t *testing.T) {
	launched := func(token int, after time.Duration) *instance {
		return &instance{token: token, marks: backend.Marks{Created: time.Unix(0, 0).Add(after)}}
	}
	machine := []*instance{launched(1, 0)}
	assert.True(t, launched(0, time.Minute).isOriginal(machine), "capacity came back while the list lagged")
	assert.False(t, launched(0, time.Hour).isOriginal(machine))
	assert.False(t, launched(1, time.Minute).isOriginal(machine))
}
