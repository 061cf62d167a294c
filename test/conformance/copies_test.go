package conformance

import (
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var copyCases = []testCase{
	{"3_only_ours/copies_are_reported", simulator, copiesAreReported},
	{"3_only_ours/copies_outlive_the_machine", simulator, copiesOutliveTheMachine},
	{"3_only_ours/restore_after_delete", simulator, restoreAfterDelete},
	{"3_only_ours/copy_of_a_cluster_part", simulator, copyOfAClusterPart},
}

func sameElements(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

func copiesAreReported(e *env) {
	ref := e.ref("a")
	original, handle := e.runToTheEnd(ref, true)
	events := e.watch(e.mine())
	copies := e.platform.Copy(original)
	requireUnchanged := e.requireUnchangedLater(copies...)

	listsAllCopies := func(machine *lathev1.Machine) bool {
		require.Equal(e, original, machine.GetLocation().GetId())
		require.Empty(e, machine.GetDuplicates(), "Lathe did not build the copies")
		return sameElements(copies, machine.GetCopies())
	}
	events.until(func(event *lathev1.WatchMachinesResponse) bool {
		require.Nil(e, event.GetRemoved())
		return event.GetMachine() != nil && listsAllCopies(event.GetMachine())
	})
	e.onOldAndNewWorker(func() {
		e.until("Get to list the copies", func() string {
			machine := e.await(ref, running).GetMachine()
			return wait.Unless(listsAllCopies(machine), machine)
		})
		e.awaitList(e.mine(), ref)
		assert.Equal(e, original, e.create(e.request(ref)).GetMachine().GetLocation().GetId())
		e.finish(&lathev1.BootstrapMachineRequest{Ref: ref, NodeJoined: true})
	})

	request := &lathev1.DeleteMachineRequest{Ref: ref, Handle: handle}
	answer, err := e.api.Delete(e.ctx, request)
	require.NoError(e, err)
	assert.ElementsMatch(e, copies, answer.GetCopies())
	e.deleteUntilGone(request)
	assert.Empty(e, e.platform.Describe(original))
	requireUnchanged()
}

// The machine is not confirmed, and the worker that deletes it has never seen it or its copies.
func copiesOutliveTheMachine(e *env) {
	ref := e.ref("a")
	original, handle := e.runToTheEnd(ref, false)
	e.api.stop()
	copies := e.platform.Copy(original)
	requireUnchanged := e.requireUnchangedLater(copies...)

	e.api = e.startWorker()
	e.delete(ref)
	assert.Empty(e, e.platform.Describe(original))
	requireUnchanged()
	e.onOldAndNewWorker(func() { e.requireNoMachine(ref, handle) })
	requireUnchanged()

	next, _ := e.runToTheEnd(ref, true)
	assert.NotContains(e, copies, next)
	e.delete(ref)
	assert.Empty(e, e.platform.Describe(next))
	requireUnchanged()
}

// requireNoMachine requires that no call finds a machine, with the handle or without.
func (e *env) requireNoMachine(ref *lathev1.Ref, handle string) {
	e.Helper()
	for _, handle := range []string{handle, ""} {
		_, err := e.get(ref, handle)
		e.refused(err, "MACHINE_NOT_FOUND")
		_, err = e.api.Bootstrap(e.ctx, &lathev1.BootstrapMachineRequest{Ref: ref, Handle: handle, Bootstrap: asBytes(e.data), NodeJoined: true})
		e.refused(err, "MACHINE_NOT_FOUND")
		e.assertGoneAtOnce(ref, handle)
	}
	e.awaitList(e.mine())
}

func restoreAfterDelete(e *env) {
	ref := e.ref("a")
	original, handle := e.runToTheEnd(ref, true)
	restore := e.platform.BackUp(original)
	e.delete(ref)
	restored := restore()
	requireUnchanged := e.requireUnchangedLater(restored)

	e.onOldAndNewWorker(func() { e.requireNoMachine(ref, handle) })
	if e.can.GetUniqueNames() {
		_, err := e.api.Create(e.ctx, e.request(ref))
		e.refused(err, "NAME_TAKEN")
	} else {
		next, _ := e.runToTheEnd(ref, true)
		assert.NotEqual(e, restored, next)
	}
	e.delete(ref)
	requireUnchanged()
}

// ensureWithParts makes the cluster, and returns its handle and the resources by which Lathe finds it. A platform
// without such resources must hold nothing for the cluster, so there is nothing to copy or to take the marks off.
func (e *env) ensureWithParts() (handle string, parts []string) {
	e.Helper()
	handle = e.ensure(e.fixture.Cluster, func() {}).GetHandle()
	parts = e.platform.ClusterParts(e.clusterRef().GetName())
	require.Equal(e, len(parts) == 0, len(e.platform.Leftovers()) == 0, "parts: %v", parts)
	return handle, parts
}

func copyOfAClusterPart(e *env) {
	handle, parts := e.ensureWithParts()
	endpoint := e.ensure(e.fixture.Cluster, func() {}).GetCluster().GetEndpoint()
	var copies []string
	for _, part := range parts {
		copies = append(copies, e.platform.CopyClusterPart(part))
	}
	requireUnchanged := e.requireUnchangedLater(copies...)
	ensured := e.ensure(e.fixture.Cluster, func() {}).GetCluster()
	assert.Equal(e, endpoint.String(), ensured.GetEndpoint().String())

	// Where names are unique, a copy has another name, and so cannot be taken for the cluster's own.
	if !e.can.GetUniqueNames() {
		assert.ElementsMatch(e, copies, ensured.GetCopies())
		got, err := e.api.clusters.Get(e.ctx, &lathev1.GetClusterRequest{Ref: e.clusterRef(), Handle: handle})
		require.NoError(e, err)
		assert.ElementsMatch(e, copies, got.GetCluster().GetCopies())
		e.requireDeleteWaitsFor(copies, parts)
		requireUnchanged()

		for _, id := range copies {
			e.platform.RemoveMarks(id)
		}
		requireUnchanged = e.requireUnchangedLater(copies...)
	}
	e.deleteCluster(func() {})
	for _, part := range parts {
		assert.Empty(e, e.platform.Describe(part))
	}
	requireUnchanged()
}

// requireDeleteWaitsFor requires that Delete names the copies, and removes nothing of the cluster.
func (e *env) requireDeleteWaitsFor(copies, parts []string) {
	e.Helper()
	requireUnchanged := e.requireUnchangedLater(parts...)
	answer, err := e.api.clusters.Delete(e.ctx, &lathev1.DeleteClusterRequest{Ref: e.clusterRef()})
	require.NoError(e, err)
	assert.False(e, answer.GetGone())
	assert.ElementsMatch(e, copies, answer.GetCluster().GetCopies())
	assert.Contains(e, answer.GetCluster().GetMessage(), copies[0])
	requireUnchanged()
}
