package conformance

import (
	"fmt"
	"slices"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var adoptCases = []testCase{
	{"adopt/every_call_works_and_delete_leaves_nothing", simulator, adoptedMachinesLife},
	{"adopt/refusals", simulator, adoptRefusals},
	{"adopt/one_of_racing_owners_wins", simulator, racingAdopters},
	{"adopt/release_leaves_the_machine", simulator, releaseLeavesTheMachine},
	{"adopt/own_machine_is_released_and_taken_back", simulator, releaseOwnMachine},
}

// foreignMachine has the platform's own provider make a machine with a ref's name, and returns the request that adopts it.
func (e *env) foreignMachine(ref *lathev1.Ref) *lathev1.AdoptMachineRequest {
	providerID := e.platform.AddFromOwnProvider(ref.GetName(), e.data)
	return &lathev1.AdoptMachineRequest{Ref: ref, ProviderId: providerID}
}

func (e *env) adopt(request *lathev1.AdoptMachineRequest) (answer *lathev1.AdoptMachineResponse) {
	e.Helper()
	e.until("the adoption of "+request.GetProviderId(), func() string {
		var err error
		answer, err = e.api.Adopt(e.ctx, request)
		if err != nil {
			return e.waitable(err)
		}
		return ""
	})
	return answer
}

// release returns the provider ID in the answer.
func (e *env) release(ref *lathev1.Ref, handle string) string {
	e.Helper()
	answer, err := e.api.Release(e.ctx, &lathev1.ReleaseMachineRequest{Ref: ref, Handle: handle})
	require.NoError(e, err)
	return answer.GetProviderId()
}

// requireUndisturbedLater returns a check that a machine's guest has run on, with the data that it has now.
func (e *env) requireUndisturbedLater(ref *lathev1.Ref) (check func()) {
	before := e.only(ref)
	run, boots := e.platform.CurrentRun(before.ID), e.platform.Boots(ref.GetName())
	return func() {
		e.Helper()
		require.Equal(e, before, e.only(ref))
		require.Equal(e, run, e.platform.CurrentRun(before.ID), "the machine was stopped")
		require.Equal(e, boots, e.platform.Boots(ref.GetName()))
	}
}

func adoptedMachinesLife(e *env) {
	ref := e.ref("a")
	request := e.foreignMachine(ref)
	request.Spec = e.spec
	id := e.only(ref).ID
	require.Equal(e, e.data, e.only(ref).Data)
	requireUndisturbed := e.requireUndisturbedLater(ref)

	requireUnchanged := e.requireUnchangedLater(id)
	trial := e.adopt(changed(request, func(r *lathev1.AdoptMachineRequest) { r.ValidateOnly = true }))
	assert.NotEmpty(e, trial.GetOwnResources())
	assert.Nil(e, trial.GetMachine())
	requireUnchanged()
	e.requireAbsent(ref)

	adopted := e.adopt(request)
	assert.Equal(e, trial.GetOwnResources(), adopted.GetOwnResources())
	assert.Equal(e, request.GetProviderId(), adopted.GetMachine().GetProviderId())
	assert.True(e, adopted.GetMachine().GetBootstrap().GetConfirmed())
	assert.Regexp(e, `msg=audit .*call=MachineService/Adopt .*outcome=OK provider_id=\S+ validate_only=false`, e.api.log.String())

	requireUnchanged = e.requireUnchangedLater(id)
	e.onOldAndNewWorker(func() {
		// No call has a handle, and the first is the one that could do harm if it found nothing.
		assert.Equal(e, id, e.create(e.request(ref)).GetMachine().GetLocation().GetId())
		_, err := e.api.Create(e.ctx, e.otherSpec(ref))
		e.refused(err, "SPEC_MISMATCH")
		assert.Equal(e, id, e.adopt(request).GetMachine().GetLocation().GetId())
		assert.NotEmpty(e, e.await(ref, running).GetMachine().GetAddresses())
		e.finish(&lathev1.BootstrapMachineRequest{Ref: ref, Bootstrap: asBytes([]byte("#cloud-config\n# other\n")), NodeJoined: true})
		e.awaitList(&lathev1.Selector{Site: e.site, Owner: e.owner}, ref)
	})
	requireUnchanged()
	requireUndisturbed()

	e.console(ref)
	assert.Equal(e, powerDone, e.power(powerRequest(ref, stop, "stop")))
	e.await(ref, stopped)
	assert.Equal(e, powerDone, e.power(powerRequest(ref, start, "start")))
	e.await(ref, running)
	assert.Equal(e, e.data, e.only(ref).Data)

	e.deleteUntilGone(&lathev1.DeleteMachineRequest{Ref: ref, Handle: adopted.GetHandle()})
	assert.Empty(e, e.platform.Leftovers())
	_, err := e.api.Adopt(e.ctx, request)
	e.refused(err, "MACHINE_NOT_FOUND")
	assert.NotEqual(e, adopted.GetHandle(), e.run(ref).GetHandle(), "the name is free again")
}

func adoptRefusals(e *env) {
	ours, theirs, off := e.ref("ours"), e.ref("theirs"), e.ref("off")
	ownID, _ := e.runToTheEnd(ours, true)
	ownProviderID := e.await(ours, running).GetMachine().GetProviderId()
	foreign := e.foreignMachine(theirs)
	switchedOff := e.foreignMachine(off)
	e.platform.PowerOff(off.GetName())
	requireUnchanged := e.requireUnchangedLater(ownID, e.only(theirs).ID)

	asStranger := changed(ours, func(r *lathev1.Ref) { r.Owner = "stranger" })
	for reason, request := range map[string]*lathev1.AdoptMachineRequest{
		"INVALID_REQUEST": {Ref: theirs, ProviderId: "aws:///i-0123"},
		"NOT_OWNED":       {Ref: asStranger, ProviderId: ownProviderID, Spec: e.spec},
		"SPEC_MISMATCH":   {Ref: ours, ProviderId: ownProviderID},
		"NAME_TAKEN":      {Ref: ours, ProviderId: foreign.GetProviderId()},
		"ADOPT_REFUSED":   switchedOff,
	} {
		for _, validateOnly := range []bool{true, false} {
			request.ValidateOnly = validateOnly
			_, err := e.api.Adopt(e.ctx, request)
			assert.Equal(e, reason, detailsOf(err).reason, "%v", err)
		}
	}
	// Under a free name, only the marks on the machine itself tell that it is someone else's.
	renamed := changed(asStranger, func(r *lathev1.Ref) { r.Name = e.owner + "-free" })
	_, err := e.api.Adopt(e.ctx, &lathev1.AdoptMachineRequest{Ref: renamed, ProviderId: ownProviderID})
	assert.Contains(e, []string{"NOT_OWNED", "ADOPT_REFUSED"}, detailsOf(err).reason, "%v", err)

	_, err = e.api.Release(e.ctx, &lathev1.ReleaseMachineRequest{Ref: asStranger})
	e.refused(err, "NOT_OWNED")
	assert.Empty(e, e.release(theirs, ""))
	requireUnchanged()

	building := e.ref("building")
	finishBuilds := e.undo(e.platform.SlowBuilds())
	e.create(e.earliestRequest(building))
	_, err = e.api.Release(e.ctx, &lathev1.ReleaseMachineRequest{Ref: building})
	e.refused(err, "RELEASE_REFUSED")
	finishBuilds()
}

func racingAdopters(e *env) {
	request := e.foreignMachine(e.ref("a"))
	refs := make([]*lathev1.Ref, 3)
	errs := make([]error, len(refs))
	workers := []*worker{e.api, e.startWorker(), e.startWorker()}
	var racing sync.WaitGroup
	for i, through := range workers {
		refs[i] = changed(request.GetRef(), func(r *lathev1.Ref) { r.Owner = fmt.Sprint(e.owner, "-", i) })
		racing.Go(func() {
			_, errs[i] = through.Adopt(e.ctx, &lathev1.AdoptMachineRequest{Ref: refs[i], ProviderId: request.GetProviderId()})
		})
	}
	racing.Wait()

	winner := slices.Index(errs, nil)
	require.GreaterOrEqual(e, winner, 0, "%v", errs)
	for i, err := range errs {
		if i != winner {
			assert.Contains(e, []string{"NOT_OWNED", "BACKEND_BUSY"}, detailsOf(err).reason, "%v", err)
		}
	}
	e.delete(refs[winner])
}

// requireLeftAlone checks that no call finds or changes a released machine, with its last handle or without.
func (e *env) requireLeftAlone(ref *lathev1.Ref, handle string) {
	e.Helper()
	requireUnchanged := e.requireUnchangedLater(e.only(ref).ID)
	before := e.platform.Leftovers()
	e.onOldAndNewWorker(func() {
		// A caller that knew the machine is never told that it is gone.
		for sent, absent := range map[string][]string{handle: {"MARKS_REMOVED"}, "": {"MARKS_REMOVED", "MACHINE_NOT_FOUND"}} {
			assert.Empty(e, e.release(ref, sent))
			_, err := e.get(ref, sent)
			assert.Contains(e, absent, detailsOf(err).reason, "Get: %v", err)
			_, err = e.api.Power(e.ctx, &lathev1.PowerMachineRequest{Ref: ref, Handle: sent, Action: stop, RequestId: "late", Force: true})
			assert.Contains(e, absent, detailsOf(err).reason, "Power: %v", err)
			if _, err := e.api.Delete(e.ctx, &lathev1.DeleteMachineRequest{Ref: ref, Handle: sent}); err != nil {
				e.refused(err, "MARKS_REMOVED")
			}
		}
		e.awaitList(&lathev1.Selector{Site: e.site, Owner: e.owner})
	})
	requireUnchanged()
	require.ElementsMatch(e, before, e.platform.Leftovers())
}

func releaseLeavesTheMachine(e *env) {
	ref := e.ref("a")
	request := e.foreignMachine(ref)
	requireUndisturbed := e.requireUndisturbedLater(ref)
	handle := e.adopt(request).GetHandle()

	assert.Equal(e, request.GetProviderId(), e.release(ref, handle))
	e.requireLeftAlone(ref, handle)
	requireUndisturbed()

	e.adopt(request)
	e.await(ref, running)
	requireUndisturbed()
}

func releaseOwnMachine(e *env) {
	ref := e.ref("a")
	_, handle := e.runToTheEnd(ref, true)
	requireUndisturbed := e.requireUndisturbedLater(ref)

	providerID := e.release(ref, handle)
	e.requireLeftAlone(ref, handle)

	newOwner := changed(ref, func(r *lathev1.Ref) { r.Owner = "new-owner" })
	e.adopt(&lathev1.AdoptMachineRequest{Ref: newOwner, ProviderId: providerID})
	e.until("the new owner's machine", func() string {
		got, err := e.get(newOwner, "")
		return wait.Unless(got.GetMachine().GetState() == running, fmt.Sprint(got, err))
	})
	e.allRefused(e.everyChange(ref, ""), "NOT_OWNED")
	requireUndisturbed()
	e.delete(newOwner)
	assert.Empty(e, e.platform.Leftovers())
}
