package oci

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// anotherThatHasListed starts a worker whose watch has just listed the compartment, and then rests until a call wakes it.
func (l *lab) anotherThatHasListed() *lab {
	other := l.another(func(site *lathev1.OCISite) { site.PollInterval = durationpb.New(10 * time.Minute) })
	other.AwaitHealth(lathev1.HealthState_HEALTH_STATE_HEALTHY)
	return other
}

func TestABurstOfCreatesGoesByTheWatchsLists(t *testing.T) {
	t.Parallel()
	began := time.Now()
	l := startCloud(t, sim.Options{}).anotherThatHasListed()
	for i := range 40 {
		require.NoError(t, l.create(fmt.Sprint("m", i), spec("")))
	}
	calls := l.sim.Calls()
	polls := 1 + int(time.Since(began)/busyPoll)
	// On a slow host the watch falls behind, and a Create lists in its place.
	assert.LessOrEqual(t, calls["ListInstances"], 2*polls)
	assert.Equal(t, 40, calls["LaunchInstance"])
	assert.Zero(t, calls["GetInstance"])
}

func TestCreateListsWhenTheLastListIsOld(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	other := l.anotherThatHasListed()
	l.run("a", spec(""))
	other.Clock.Skip(2 * busyPoll)
	require.NoError(t, other.create("a", spec("")))
	assert.Equal(t, 1, l.sim.Calls()["LaunchInstance"])
}

func TestCreateAnswersAboutAMachineThatIsYoungerThanTheLastList(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		other := l.anotherThatHasListed()
		for _, name := range []string{"same", "changed"} {
			require.NoError(t, l.create(name, spec("")))
		}
		require.NoError(t, other.create("same", spec("")))
		workertest.Refused(t, other.create("changed", spec("preemptible: true")), fault.SpecMismatch)

		// The refusal has led to a new list, which this machine is younger than too.
		require.NoError(t, l.create("late", spec("")))
		late := l.request("late", spec(""))
		late.NotAfter = timestamppb.New(time.Now().Add(-time.Minute))
		require.NoError(t, other.send(late))
		assert.Len(t, l.sim.Live("instances", ""), 3)
	})
}

func TestCreateDoesNotAnswerWithAnInstanceThatCameAndWentSinceTheLastList(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		for name, more := range map[string]string{"same": "", "changed": "preemptible: true"} {
			other := l.anotherThatHasListed()
			l.run(name, spec(""))
			l.DeleteUntilGone(name)
			answer, err := other.Machines.Create(t.Context(), l.request(name, spec(more)))
			require.NoError(t, err)
			assert.Equal(t, l.only(name).Text("id"), answer.GetMachine().GetLocation().GetId())
		}
	})
}

func TestCreateFindsAMachineThatAnotherWorkerHasJustAdopted(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	machine, _ := l.run("a", spec(""))
	_, err := l.Machines.Release(t.Context(), &lathev1.ReleaseMachineRequest{Ref: workertest.Ref("a")})
	require.NoError(t, err)

	adopter, other := l.anotherThatHasListed(), l.anotherThatHasListed()
	_, err = adopter.Machines.Adopt(t.Context(), &lathev1.AdoptMachineRequest{Ref: workertest.Ref("b"), ProviderId: machine.GetProviderId()})
	require.NoError(t, err)
	workertest.Refused(t, other.create("b", spec("")), fault.SpecMismatch)
	assert.Len(t, l.sim.Live("instances", ""), 1)
}
