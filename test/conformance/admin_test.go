package conformance

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// administrator is the part of a platform that copies and edits what Lathe has made. An id is a machine's location.id,
// or comes from one of these methods. What the methods make is removed when the case ends.
type administrator interface {
	// Describe describes a machine or a part of a cluster so fully that any change shows. It returns "" if that is gone.
	Describe(id string) string
	// CurrentRun returns a value that changes when Lathe stops or restarts a machine.
	CurrentRun(id string) string

	// Copy makes one running copy of a machine, with its marks, in each way that the platform has.
	Copy(id string) (ids []string)
	// BackUp saves a machine. Once the machine has gone, restore makes it again under its own name, running.
	BackUp(id string) (restore func() (id string))

	// RemoveMarks takes all of Lathe's marks off a machine or a part of a cluster.
	RemoveMarks(id string) (restore func())
	// ChangeOwner rewrites the owner in a machine's marks.
	ChangeOwner(id, from, to string)
	// Progress returns what Lathe has stored of a machine's progress. SetProgress replaces it, or for "" removes it.
	Progress(id string) string
	SetProgress(id, value string)

	// ClusterParts returns the ids of the marked resources by which Lathe finds a cluster. A platform may have none.
	ClusterParts(name string) (ids []string)
	// CopyClusterPart makes a resource like one of those, with its marks.
	CopyClusterPart(id string) (copyID string)
}

// requireUnchangedLater returns a check that the platform still has these resources just as they are now.
func (e *env) requireUnchangedLater(ids ...string) (check func()) {
	e.Helper()
	before := map[string]string{}
	for _, id := range ids {
		before[id] = e.platform.Describe(id)
		require.NotEmpty(e, before[id], "the platform has no %s", id)
	}
	return func() {
		e.Helper()
		for _, id := range ids {
			after := e.platform.Describe(id)
			require.NotEmpty(e, after, "%s was removed", id)
			require.Equal(e, before[id], after, "%s was changed", id)
		}
	}
}

// runToTheEnd makes a machine and takes every step, after which Lathe has no reason to write to it. With confirm, that
// includes the word that its node has joined.
func (e *env) runToTheEnd(ref *lathev1.Ref, confirm bool) (id, handle string) {
	e.Helper()
	e.create(e.request(ref))
	machine := e.finish(&lathev1.BootstrapMachineRequest{Ref: ref})
	if confirm {
		machine = e.finish(&lathev1.BootstrapMachineRequest{Ref: ref, NodeJoined: true})
		require.True(e, machine.GetBootstrap().GetConfirmed())
	}
	return machine.GetLocation().GetId(), e.await(ref, running).GetHandle()
}

// awaitGetReason waits until Get fails with a reason, or for "" succeeds. Get follows the watch, which may lag.
func (e *env) awaitGetReason(ref *lathev1.Ref, handle, reason string) {
	e.Helper()
	e.until("Get to give "+reason, func() string {
		_, err := e.get(ref, handle)
		return wait.Unless(detailsOf(err).reason == reason, err)
	})
}

// onOldAndNewWorker runs check on the worker that has seen all that happened, and then on one that has seen nothing.
func (e *env) onOldAndNewWorker(check func()) {
	e.Helper()
	check()
	e.replaceWorker()
	check()
}

// assertGoneAtOnce makes one Delete, which must have nothing to wait for.
func (e *env) assertGoneAtOnce(ref *lathev1.Ref, handle string) {
	e.Helper()
	answer, err := e.api.Delete(e.ctx, &lathev1.DeleteMachineRequest{Ref: ref, Handle: handle})
	require.NoError(e, err)
	assert.True(e, answer.GetGone(), "%v", answer)
}
