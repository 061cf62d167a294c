package oci

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// requireDeleteRemovesNothing deletes the released machine "a" on this worker and a new one, with its handle and without.
func (l *lab) requireDeleteRemovesNothing(handle string) {
	l.t.Helper()
	for _, worker := range []*lab{l, l.another()} {
		for _, sent := range []string{handle, ""} {
			_, err := worker.Machines.Delete(l.t.Context(), &lathev1.DeleteMachineRequest{Ref: workertest.Ref("a"), Handle: sent})
			if err != nil {
				workertest.Refused(l.t, err, fault.MarksRemoved)
			}
		}
	}
	for _, operation := range []string{"TerminateInstance", "DeleteBackend", "DeleteVolume"} {
		require.Zero(l.t, l.sim.Calls()[operation], operation)
	}
}

func TestDeleteRemovesNothingOfAReleasedMachine(t *testing.T) {
	withEachBalancer(t, func(t *testing.T, o oldCluster) {
		id, request := o.launch(sim.CAPOCIMachine{Name: "a", ControlPlane: true, LaunchVolumes: []string{"etcd"}})
		handle := o.adopt(request).GetHandle()
		o.another().release()
		o.requireDeleteRemovesNothing(handle)
		o.terminate(id)
		o.requireDeleteRemovesNothing(handle)
		assert.Len(t, o.members(), 1)
	})
}

func TestARepeatedReleaseDoesNotBringBackWhatTheWatchStillShows(t *testing.T) {
	o := newOldCluster(t)
	_, request := o.launch(sim.CAPOCIMachine{Name: "a"})
	handle := o.adopt(request).GetHandle()
	slow := o.another(func(site *lathev1.OCISite) { site.PollInterval = durationpb.New(10 * time.Minute) })
	slow.AwaitHealth(lathev1.HealthState_HEALTH_STATE_HEALTHY)
	for range 2 {
		_, err := slow.Machines.Release(t.Context(), &lathev1.ReleaseMachineRequest{Ref: request.GetRef(), Handle: handle})
		require.NoError(t, err)
		_, err = slow.Get("a")
		workertest.Refused(t, err, fault.MachineNotFound)
	}
}

func TestLathesOwnMachineIsReleasedAndAdoptedUnderAnotherName(t *testing.T) {
	onBothKinds(t, func(t *testing.T, l *lab, balancer, _ string) {
		text := spec("volumes: [{sizeGB: 50}], secondaryVnics: [{subnet: private}], loadBalancer: {id: " + balancer + "}")
		made, handle := l.run("a", text)
		id := made.GetLocation().GetId()
		providerID := l.release()
		assert.Empty(t, l.sim.Tags(id))
		assert.Len(t, l.sim.Get(id).At("metadata"), 1)
		l.requireDeleteRemovesNothing(handle)

		adopted := l.adopt(&lathev1.AdoptMachineRequest{Ref: workertest.Ref("b"), ProviderId: providerID, Spec: workertest.Spec(t, text)})
		assert.Len(t, adopted.GetOwnResources(), 3)
		assert.Equal(t, workertest.InternalIPs(made), workertest.InternalIPs(adopted.GetMachine()))
		l.requireDeleteRemovesNothing(handle)

		l.terminate(id)
		l.DeleteUntilGone("b")
		assert.Empty(t, l.sim.Leftovers())
	})
}

func TestAReleasedNameMakesOneNewInstanceAndSparesTheOldMember(t *testing.T) {
	onBothKinds(t, func(t *testing.T, l *lab, balancer, spec string) {
		l.run("a", spec)
		l.DeleteUntilGone("a")
		old, _ := l.run("a", spec)
		l.release()
		released := l.sim.Get(old.GetLocation().GetId())
		// The first instance is still listed, and had the address that the released one has.
		l.DeleteUntilGone("a")
		require.Equal(t, []string{"10.1.0.2:6443"}, l.sim.Backends(balancer))

		catchUp := l.sim.LagLists()
		require.NoError(t, l.create("a", spec))
		require.NoError(t, l.another().create("a", spec))
		catchUp()
		l.finish("a")
		assert.Len(t, l.sim.Live("instances", "a"), 2)
		assert.Equal(t, []string{"10.1.0.2:6443", "10.1.0.3:6443"}, l.sim.Backends(balancer))

		l.DeleteUntilGone("a")
		assert.Equal(t, released, l.only("a"))
		assert.Equal(t, []string{"10.1.0.2:6443"}, l.sim.Backends(balancer))
	})
}

func TestCreateDoesNotAnswerWithTheInstanceThatAnotherNameHasAdopted(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		id := l.runA("")
		l.adopt(&lathev1.AdoptMachineRequest{Ref: workertest.Ref("b"), ProviderId: l.release()})
		next, _ := l.run("a", spec(""))
		assert.NotEqual(t, id, next.GetLocation().GetId())
		assert.Len(t, l.sim.Live("instances", ""), 2)
	})
}

func TestADeleteThatIsOvertakenByReleaseAndAdoptTerminatesNothing(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	l.runA("")
	finish := l.stallUpdate(func() error {
		_, err := l.Machines.Delete(t.Context(), &lathev1.DeleteMachineRequest{Ref: workertest.Ref("a")})
		return err
	})
	other := l.another()
	other.adopt(&lathev1.AdoptMachineRequest{Ref: &lathev1.Ref{Site: workertest.SiteName, Name: "a", Owner: "next"}, ProviderId: other.release()})
	workertest.Refused(t, finish(), fault.MarksRemoved)
	assert.Zero(t, l.sim.Calls()["TerminateInstance"])
}

func TestAReleaseThatIsOvertakenByDeleteKeepsTheMarks(t *testing.T) {
	t.Parallel()
	l := startCloud(t, sim.Options{}).another()
	id := l.runA("")
	finish := l.stallUpdate(func() error {
		_, err := l.Machines.Release(t.Context(), &lathev1.ReleaseMachineRequest{Ref: workertest.Ref("a")})
		return err
	})
	l.another().Delete("a")
	workertest.Refused(t, finish(), fault.MachineDeleting)
	assert.Equal(t, "a", l.sim.Tags(id)[machineTag])
}

// Nobody would finish the steps, not even after an Adopt, and a worker that is taking one would change a released instance.
func TestAMachineWithStepsLeftIsNotReleased(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	allow := l.sim.Deny("AttachVnic")
	require.NoError(t, l.create("a", spec("secondaryVnics: [{subnet: private}]")))
	l.Await("a", backend.ReasonRunning)
	_, err := l.Machines.Release(t.Context(), &lathev1.ReleaseMachineRequest{Ref: workertest.Ref("a")})
	workertest.Refused(t, err, fault.ReleaseRefused)
	assert.ErrorContains(t, err, "remain to be set up")

	allow()
	l.finish("a")
	assert.NotEmpty(t, l.release())
}

// Only the list tells a worker that has just started of the instance.
func TestALaggingListDoesNotBringBackAReleasedMachine(t *testing.T) {
	t.Parallel()
	l := startCloud(t, sim.Options{}).another()
	l.runA("")
	catchUp := l.sim.FreezeLists()
	defer catchUp()
	providerID := l.release()

	_, err := l.another().Machines.Adopt(t.Context(), &lathev1.AdoptMachineRequest{
		Ref: &lathev1.Ref{Site: workertest.SiteName, Name: "a", Owner: "next"}, ProviderId: providerID, ValidateOnly: true,
	})
	require.NoError(t, err)
	l.requireDeleteRemovesNothing("")
}

// A list that is still from before the release has yet to show the instance without marks, when a Create could miss it.
func TestAdoptionWaitsForAListThatIsFromAfterTheNamesRelease(t *testing.T) {
	t.Parallel()
	for _, adopted := range []string{"the released instance", "another instance"} {
		t.Run(adopted, func(t *testing.T) {
			t.Parallel()
			l := startCloud(t, sim.Options{}).another()
			l.run("b", spec(""))
			other, err := l.Machines.Release(t.Context(), &lathev1.ReleaseMachineRequest{Ref: workertest.Ref("b")})
			require.NoError(t, err)
			l.runA("")
			catchUp := l.sim.FreezeLists()
			request := &lathev1.AdoptMachineRequest{Ref: workertest.Ref("a"), ProviderId: l.release()}
			if adopted == "another instance" {
				request.ProviderId = other.GetProviderId()
			}

			next := l.another()
			require.ErrorContains(t, next.tryAdopt(request), "lists do not show that yet")
			catchUp()
			assert.Equal(t, request.GetProviderId(), next.adopt(request).GetMachine().GetProviderId())
		})
	}
}
