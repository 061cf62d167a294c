package conformance

import (
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var handleCases = []testCase{
	{"2_one_machine/old_handle", simulator, oldHandle},
	{"2_one_machine/old_handle_with_not_after", simulator, oldHandleWithNotAfter},
	{"2_one_machine/old_cluster_handle", simulator, oldClusterHandle},
}

// handlesOfADeletedMachine makes and deletes a machine. It returns the handles that the machine had during its build,
// while it ran, in a Watch, and while it was being deleted.
func (e *env) handlesOfADeletedMachine(ref *lathev1.Ref) []string {
	e.Helper()
	release := e.undo(e.platform.SlowBuilds())
	handles := []string{e.create(e.request(ref)).GetHandle()}
	release()
	_, handle := e.runToTheEnd(ref, false)
	e.awaitList(e.mine(), ref)
	handles = append(handles, handle, e.watch(e.mine()).snapshot[ref.GetName()].GetHandle())
	e.until("the first machine to be gone", func() string {
		answer, err := e.api.Delete(e.ctx, &lathev1.DeleteMachineRequest{Ref: ref, Handle: handle})
		if err != nil {
			return e.waitable(err)
		}
		if !answer.GetGone() {
			handle = answer.GetHandle()
		}
		return wait.Unless(answer.GetGone(), answer)
	})
	return append(handles, handle)
}

func oldHandle(e *env) {
	ref := e.ref("a")
	oldHandles := e.handlesOfADeletedMachine(ref)

	// A held machine would show it if Bootstrap gave it the first machine's data.
	var second string
	if e.can.GetHeldMachines() {
		e.create(e.earliestRequest(ref))
		second = e.await(ref, held).GetMachine().GetLocation().GetId()
	} else {
		second, _ = e.runToTheEnd(ref, false)
	}
	requireUnchanged := e.requireUnchangedLater(second)
	e.onOldAndNewWorker(func() {
		for _, handle := range oldHandles {
			e.assertGoneAtOnce(ref, handle)
			requireUnchanged()
			_, err := e.get(ref, handle)
			e.refused(err, "MACHINE_NOT_FOUND")
			_, err = e.api.Bootstrap(e.ctx, &lathev1.BootstrapMachineRequest{Ref: ref, Handle: handle, Bootstrap: asBytes(e.data), NodeJoined: true})
			e.refused(err, "MACHINE_NOT_FOUND")
		}
		e.awaitList(e.mine(), ref)
		requireUnchanged()
	})

	// Create goes by the name, and its handle names the machine that has the name now.
	request := e.earliestRequest(ref)
	request.Handle = oldHandles[1]
	answer := e.create(request)
	assert.Equal(e, second, answer.GetMachine().GetLocation().GetId())
	e.deleteUntilGone(&lathev1.DeleteMachineRequest{Ref: ref, Handle: answer.GetHandle()})
	assert.Empty(e, e.platform.Leftovers())
}

// A caller that still has the first machine's handle may have made the second, with a Create that went unanswered.
func oldHandleWithNotAfter(e *env) {
	ref := e.ref("a")
	handle := e.handlesOfADeletedMachine(ref)[1]
	second, _ := e.runToTheEnd(ref, false)

	requireUnchanged := e.requireUnchangedLater(second)
	e.deleteUntilGone(&lathev1.DeleteMachineRequest{Ref: ref, Handle: handle, NotAfter: timestamppb.New(time.Now().Add(-time.Hour))})
	requireUnchanged()

	e.deleteUntilGone(&lathev1.DeleteMachineRequest{Ref: ref, Handle: handle, NotAfter: timestamppb.Now()})
	assert.Empty(e, e.platform.Leftovers())
}

func oldClusterHandle(e *env) {
	first, err := e.api.clusters.Ensure(e.ctx, &lathev1.EnsureClusterRequest{Ref: e.clusterRef(), Spec: e.fixture.Cluster})
	require.NoError(e, err)
	whenReady, _ := e.ensureWithParts()
	e.deleteCluster(func() {})

	newHandle, parts := e.ensureWithParts()
	if len(parts) == 0 {
		// All that the platform holds for a cluster is made for its machines, which protect it.
		e.runControlPlane()
		before := e.platform.Leftovers()
		_, err := e.api.clusters.Delete(e.ctx, &lathev1.DeleteClusterRequest{Ref: e.clusterRef(), Handle: whenReady})
		e.refused(err, "CLUSTER_IN_USE")
		assert.Equal(e, before, e.platform.Leftovers())
		e.deleteAll()
		e.deleteCluster(func() {})
		return
	}

	requireUnchanged := e.requireUnchangedLater(parts...)
	e.onOldAndNewWorker(func() {
		for _, handle := range []string{first.GetHandle(), whenReady} {
			answer, err := e.api.clusters.Delete(e.ctx, &lathev1.DeleteClusterRequest{Ref: e.clusterRef(), Handle: handle})
			require.NoError(e, err)
			requireUnchanged()
			assert.True(e, answer.GetGone(), "%v", answer)
			_, err = e.api.clusters.Get(e.ctx, &lathev1.GetClusterRequest{Ref: e.clusterRef(), Handle: handle})
			e.refused(err, "CLUSTER_NOT_FOUND")
		}
	})

	// Ensure goes by the name.
	again, err := e.api.clusters.Ensure(e.ctx, &lathev1.EnsureClusterRequest{Ref: e.clusterRef(), Spec: e.fixture.Cluster, Handle: whenReady})
	require.NoError(e, err)
	for _, handle := range []string{newHandle, again.GetHandle()} {
		_, err = e.api.clusters.Get(e.ctx, &lathev1.GetClusterRequest{Ref: e.clusterRef(), Handle: handle})
		require.NoError(e, err)
	}

	// With a not_after, the second cluster may be the caller's own, from an Ensure that went unanswered.
	request := &lathev1.DeleteClusterRequest{Ref: e.clusterRef(), Handle: whenReady, NotAfter: timestamppb.Now()}
	e.until("the second cluster to be gone", func() string {
		answer, err := e.api.clusters.Delete(e.ctx, request)
		if err != nil {
			return e.waitable(err)
		}
		return wait.Unless(answer.GetGone(), answer)
	})
	assert.Empty(e, e.platform.Leftovers())
}

// Three workers get one name at once: with two specs, and for two owners.
func racingSpecsAndOwners(e *env) {
	ref := &lathev1.Ref{Site: e.site, Name: e.owner + "-a", Owner: e.owner}
	stranger := changed(ref, func(r *lathev1.Ref) { r.Owner += "-other" })
	requests := []*lathev1.CreateMachineRequest{e.request(ref), e.otherSpec(ref), e.request(stranger)}
	workers := []*worker{e.api, e.startWorker(), e.startWorker()}
	var group sync.WaitGroup
	for i, request := range requests {
		// Any answer is right here, since a worker may not know yet that it has lost.
		group.Go(func() { _, _ = workers[i].Create(e.ctx, request) })
	}
	group.Wait()

	// Once the machine runs, the race is over.
	var winner *lathev1.Ref
	var reasons []string
	e.until("the machine to run", func() string {
		answer, _ := e.get(ref, "") // An error is a reason to wait too.
		winner, reasons = answer.GetMachine().GetRef(), nil
		for i, request := range requests {
			_, err := workers[i].Create(e.ctx, request)
			reasons = append(reasons, detailsOf(err).reason)
		}
		return wait.Unless(answer.GetMachine().GetState() == running, answer)
	})
	want := []string{"", "NOT_OWNED", "SPEC_MISMATCH"}
	if winner.GetOwner() == stranger.GetOwner() {
		want = []string{"", "NOT_OWNED", "NOT_OWNED"}
	}
	slices.Sort(reasons)
	assert.Equal(e, want, reasons)
	e.only(ref)
	e.delete(winner)
}
