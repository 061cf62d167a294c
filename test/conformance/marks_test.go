package conformance

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var markCases = []testCase{
	{"3_only_ours/owner_rewritten", simulator, ownerRewritten},
	{"4_absence/marks_removed", simulator, marksRemoved},
	{"4_absence/cluster_marks_removed", simulator, clusterMarksRemoved},
	{"lifecycle/progress_removed", simulator, func(e *env) { progressCleared(e, "") }},
	{"lifecycle/progress_emptied", simulator, func(e *env) { progressCleared(e, "{}") }},
}

func ownerRewritten(e *env) {
	ref := e.ref("a")
	id, handle := e.runToTheEnd(ref, false)
	e.platform.ChangeOwner(id, e.owner, "stranger")
	e.Cleanup(func() { e.platform.ChangeOwner(id, "stranger", e.owner) })
	requireUnchanged := e.requireUnchangedLater(id)
	e.onOldAndNewWorker(func() {
		e.allRefused(e.everyChange(ref, handle), "NOT_OWNED")
		e.allRefused(e.everyChange(ref, ""), "NOT_OWNED")
	})
	requireUnchanged()
}

func marksRemoved(e *env) {
	ref := e.ref("a")
	id, handle := e.runToTheEnd(ref, false)
	restore := e.undo(e.platform.RemoveMarks(id))
	requireUnchanged := e.requireUnchangedLater(id)
	before := e.platform.Leftovers()

	e.onOldAndNewWorker(func() {
		e.allRefused(e.everyChange(ref, handle), "MARKS_REMOVED")
		e.awaitGetReason(ref, handle, "MARKS_REMOVED")
		// Without a handle, nothing may show whose the machine was, and then it is as any other namesake.
		if _, err := e.api.Delete(e.ctx, &lathev1.DeleteMachineRequest{Ref: ref}); err != nil {
			e.refused(err, "MARKS_REMOVED")
		}
		requireUnchanged()
		require.ElementsMatch(e, before, e.platform.Leftovers())
	})

	restore()
	e.awaitGetReason(ref, handle, "")
	machine := e.finish(&lathev1.BootstrapMachineRequest{Ref: ref, Handle: handle, NodeJoined: true})
	assert.Equal(e, id, machine.GetLocation().GetId())
	e.deleteUntilGone(&lathev1.DeleteMachineRequest{Ref: ref, Handle: handle})
	assert.Empty(e, e.platform.Leftovers())
}

func clusterMarksRemoved(e *env) {
	handle, parts := e.ensureWithParts()
	before := e.platform.Leftovers()
	// First only the oldest part loses its marks, and in the end all have.
	var restores []func()
	for _, part := range parts {
		restores = append(restores, e.undo(e.platform.RemoveMarks(part)))
		requireUnchanged := e.requireUnchangedLater(parts...)
		errs := map[string]error{}
		_, errs["Get"] = e.api.clusters.Get(e.ctx, &lathev1.GetClusterRequest{Ref: e.clusterRef(), Handle: handle})
		_, errs["Ensure"] = e.api.clusters.Ensure(e.ctx, &lathev1.EnsureClusterRequest{Ref: e.clusterRef(), Handle: handle, Spec: e.fixture.Cluster})
		_, errs["Delete"] = e.api.clusters.Delete(e.ctx, &lathev1.DeleteClusterRequest{Ref: e.clusterRef(), Handle: handle})
		e.allRefused(errs, "MARKS_REMOVED")
		requireUnchanged()
		require.Equal(e, before, e.platform.Leftovers())
	}
	for _, restore := range restores {
		restore()
	}
	got, err := e.api.clusters.Get(e.ctx, &lathev1.GetClusterRequest{Ref: e.clusterRef(), Handle: handle, Spec: e.fixture.Cluster})
	require.NoError(e, err)
	assert.Equal(e, ready, got.GetCluster().GetState())
	e.deleteCluster(func() {})
}

func progressCleared(e *env, value string) {
	for suffix, confirmed := range map[string]bool{"started": false, "confirmed": true} {
		ref := e.ref(suffix)
		id, handle := e.runToTheEnd(ref, confirmed)
		run, data := e.platform.CurrentRun(id), e.only(ref).Data
		otherData := asBytes([]byte("#cloud-config\n# other data\n"))
		requireUndisturbed := func(machine *lathev1.Machine) {
			e.Helper()
			require.Equal(e, run, e.platform.CurrentRun(id), "the machine was stopped")
			require.True(e, e.only(ref).On)
			require.Equal(e, string(data), string(e.only(ref).Data))
			require.Equal(e, running, machine.GetState(), "%v", machine)
		}

		for _, bootstrap := range []*lathev1.BootstrapData{nil, otherData} {
			e.platform.SetProgress(id, value)
			answer, err := e.api.Bootstrap(e.ctx, &lathev1.BootstrapMachineRequest{Ref: ref, Handle: handle, Bootstrap: bootstrap})
			require.NoError(e, err)
			requireUndisturbed(answer.GetMachine())
		}
		e.platform.SetProgress(id, value)
		e.replaceWorker()
		got, err := e.get(ref, handle)
		require.NoError(e, err)
		requireUndisturbed(got.GetMachine())
		create := e.request(ref)
		create.Bootstrap = otherData
		requireUndisturbed(e.create(create).GetMachine())

		e.platform.SetProgress(id, value)
		machine := e.finish(&lathev1.BootstrapMachineRequest{Ref: ref, Handle: handle, NodeJoined: true})
		assert.True(e, machine.GetBootstrap().GetConfirmed())
		assert.NotEqual(e, value, e.platform.Progress(id), "Bootstrap records the progress again")
		assert.Equal(e, run, e.platform.CurrentRun(id), "the machine was stopped")
	}
}
