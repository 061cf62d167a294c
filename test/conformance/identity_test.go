package conformance

import (
	"context"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var statelessCases = []testCase{
	{"1_no_state/each_call_on_a_new_worker", simulator, eachCallOnANewWorker},
	{"1_no_state/worker_stops_during_the_build", simulator, workerStopsDuringBuild},
}

var oneMachineCases = []testCase{
	{"2_one_machine/repeated_and_parallel", anySite, repeatedCreates},
	{"2_one_machine/spec_mismatch", anySite, specMismatch},
	{"2_one_machine/across_workers", simulator, createsAcrossWorkers},
	{"2_one_machine/lost_answer", simulator, lostAnswer},
	{"2_one_machine/racing_specs_and_owners", simulator, racingSpecsAndOwners},
}

var ownershipCases = []testCase{
	{"3_only_ours/other_owner", anySite, otherOwner},
	{"3_only_ours/foreign_namesake", simulator, foreignNamesake},
}

func (e *env) replaceWorker() {
	e.api.stop()
	e.api = e.startWorker()
}

// otherSpec asks for the same ref with a spec that differs in a field that every backend has.
func (e *env) otherSpec(ref *lathev1.Ref) *lathev1.CreateMachineRequest {
	request := e.request(ref)
	request.Spec.Role = "ControlPlane"
	if e.spec.GetRole() == "ControlPlane" {
		request.Spec.Role = "Worker"
	}
	return request
}

func eachCallOnANewWorker(e *env) {
	ref := e.ref("a")
	handle := e.create(e.earliestRequest(ref)).GetHandle()

	e.replaceWorker()
	first := e.finish(&lathev1.BootstrapMachineRequest{Ref: ref, Handle: handle, Bootstrap: asBytes(e.data)})

	e.replaceWorker()
	second := e.await(ref, running).GetMachine()
	assert.Equal(e, first.GetProviderId(), second.GetProviderId())
	assert.Equal(e, first.GetCreatedAt().AsTime(), second.GetCreatedAt().AsTime())
	assert.Equal(e, first.GetStage(), second.GetStage())
	assert.Equal(e, e.owner, second.GetRef().GetOwner())
	_, err := e.api.Create(e.ctx, e.otherSpec(ref))
	e.refused(err, "SPEC_MISMATCH")

	e.replaceWorker()
	_, err = e.api.Delete(e.ctx, &lathev1.DeleteMachineRequest{Ref: ref, Handle: handle})
	require.NoError(e, err)

	e.replaceWorker()
	e.delete(ref)
	assert.Empty(e, e.platform.Leftovers())
}

func workerStopsDuringBuild(e *env) {
	ref := e.ref("a")
	release := e.undo(e.platform.SlowBuilds())
	e.create(e.request(ref))
	e.replaceWorker()
	release()

	// This call has no data, so the platform must have kept it.
	e.finish(&lathev1.BootstrapMachineRequest{Ref: ref})
	assert.Equal(e, e.data, e.only(ref).Data)
}

// createAtOnce sends one request many times over, spread over the workers.
func (e *env) createAtOnce(request *lathev1.CreateMachineRequest, workers ...*worker) {
	e.Helper()
	var group errgroup.Group
	for i := range 12 {
		group.Go(func() error {
			_, err := workers[i%len(workers)].Create(e.ctx, request)
			return err
		})
	}
	require.NoError(e, group.Wait())
}

func repeatedCreates(e *env) {
	ref := e.ref("a")
	e.createAtOnce(e.request(ref), e.api)
	first := e.await(ref, running).GetMachine()
	again := e.create(e.request(ref)).GetMachine()
	assert.Equal(e, first.GetProviderId(), again.GetProviderId())
	assert.Empty(e, again.GetDuplicates())
	e.awaitList(e.mine(), ref)
	if e.platform != nil {
		assert.Equal(e, again.GetLocation().GetId(), e.only(ref).ID)
	}
}

func specMismatch(e *env) {
	ref := e.ref("a")
	before := e.run(ref).GetMachine()
	_, err := e.api.Create(e.ctx, e.otherSpec(ref))
	e.refused(err, "SPEC_MISMATCH")
	after := e.await(ref, running).GetMachine()
	assert.Equal(e, before.GetRole(), after.GetRole())
	assert.Equal(e, before.GetProviderId(), after.GetProviderId())
}

func createsAcrossWorkers(e *env) {
	ref := e.ref("a")
	e.createAtOnce(e.request(ref), e.api, e.startWorker(), e.startWorker())
	e.finish(&lathev1.BootstrapMachineRequest{Ref: ref})
	e.only(ref)
}

// createUnanswered sends a Create whose work the platform accepts, though the worker never hears so.
// It ends that worker too, and starts another.
func (e *env) createUnanswered(request *lathev1.CreateMachineRequest) {
	e.Helper()
	lost := e.platform.LoseCreateAnswer()
	ctx, cancel := context.WithTimeout(e.ctx, e.timeout)
	defer cancel()
	// A worker may recover within the call, or report that it does not know.
	if _, err := e.api.Create(ctx, request); err != nil {
		e.waitable(err)
	}
	require.True(e, lost(), "the platform lost no answer")
	e.replaceWorker()
}

func lostAnswer(e *env) {
	ref := e.ref("a")
	release := e.undo(e.platform.SlowBuilds())
	e.createUnanswered(e.request(ref))
	handle := e.create(e.request(ref)).GetHandle()
	release()
	e.finish(&lathev1.BootstrapMachineRequest{Ref: ref, Handle: handle})
	e.only(ref)
}

func otherOwner(e *env) {
	ref := e.ref("a")
	e.run(ref)
	for _, owner := range []string{"", e.owner + "-other"} {
		other := changed(ref, func(r *lathev1.Ref) { r.Owner = owner })
		e.allRefused(e.everyChange(other, ""), "NOT_OWNED")
		machine := e.await(other, running).GetMachine()
		assert.Equal(e, e.owner, machine.GetRef().GetOwner(), "Get reads a machine of any owner")
		assert.False(e, machine.GetBootstrap().GetConfirmed())
	}
}

func foreignNamesake(e *env) {
	ref := e.ref("a")
	snapshot := e.platform.AddForeign(ref.GetName())
	before := snapshot()

	e.requireAbsent(ref)
	_, err := e.api.Bootstrap(e.ctx, &lathev1.BootstrapMachineRequest{Ref: ref, Bootstrap: asBytes(e.data)})
	e.refused(err, "MACHINE_NOT_FOUND")
	e.awaitList(&lathev1.Selector{Site: e.site})
	if e.can.GetUniqueNames() {
		_, err := e.api.Create(e.ctx, e.request(ref))
		e.refused(err, "NAME_TAKEN")
	} else {
		assert.Empty(e, e.run(ref).GetMachine().GetDuplicates())
	}
	e.delete(ref)
	assert.Equal(e, before, snapshot())
}
