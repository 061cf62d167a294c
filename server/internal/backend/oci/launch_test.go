package oci

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cluster-api-lathe/lathe/clients"
	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// createUnanswered leaves an instance named "a" that no worker knows of and no list shows.
func (l *lab) createUnanswered() (catchUp func()) {
	catchUp = l.sim.LagLists()
	l.sim.LoseNextAnswer("LaunchInstance")
	workertest.Refused(l.t, l.create("a", spec("")), fault.SiteUnreachable)
	l.only("a")
	return catchUp
}

func TestLostAnswerLaggingListAndAnotherWorkerMakeOneInstance(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		l.createUnanswered()
		m, _ := l.another().run("a", spec(""))
		assert.Equal(t, l.only("a").Text("id"), m.GetLocation().GetId())
	})
}

func TestDeleteAfterALostAnswerLeavesNone(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		catchUp := l.createUnanswered()
		other, request := l.another(), &lathev1.DeleteMachineRequest{Ref: workertest.Ref("a"), NotAfter: timestamppb.Now()}
		gone := func() bool {
			answer, err := other.Machines.Delete(t.Context(), request)
			require.NoError(t, err)
			return answer.GetGone()
		}
		other.Clock.Skip(Driver.SettleTime / 2)
		require.False(t, gone())
		catchUp()
		other.Clock.Skip(Driver.SettleTime)
		wait.For(t, "gone", func() string { return wait.Unless(gone(), "not yet") })
		assert.Empty(t, l.sim.Leftovers())
	})
}

func TestAnotherSpecWhileTheListLagsMakesNoSecondInstance(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		catchUp := l.createUnanswered()
		other := l.another()
		workertest.Refused(t, other.create("a", spec("preemptible: true")), fault.BackendBusy)
		catchUp()
		workertest.Refused(t, other.create("a", spec("preemptible: true")), fault.SpecMismatch)
		l.only("a")
	})
}

func TestTheWaitForOneTokensInstanceDoesNotCountForTheNext(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	other := l.another()
	catchUp := l.createUnanswered()
	workertest.Refused(t, other.create("a", spec("preemptible: true")), fault.BackendBusy)
	catchUp()
	other.DeleteUntilGone("a")
	l.DeleteUntilGone("a")
	other.Clock.Skip(Driver.SettleTime)

	l.createUnanswered()
	workertest.Refused(t, other.create("a", spec("preemptible: true")), fault.BackendBusy)
	l.only("a")
}

func TestANameCanBeUsedAgainAtOnce(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		for i, more := range []string{"", "", "preemptible: true", ""} {
			worker := l.another()
			worker.run("a", spec(more))
			l.only("a")
			worker.DeleteUntilGone("a")
			require.Equal(t, i+1, l.sim.Calls()["LaunchInstance"], "a listed namesake says which tokens are spent")
		}

		// Without the namesakes, the tokens have to be tried, and one that was used for another spec waited out.
		l.sim.Purge()
		worker := l.another()
		wait.For(t, "a token that is free", func() string {
			err := worker.create("a", spec(""))
			if err != nil {
				workertest.Refused(t, err, fault.BackendBusy)
				worker.Clock.Skip(Driver.SettleTime)
			}
			return wait.Unless(err == nil, err)
		})
		l.only("a")
	})
}

func TestARefusedLaunchCanBeCorrected(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		err := l.create("a", "oci: {image: ocid1.image.oc1..none, shape: VM.Standard.E5.Flex, vnic: {subnet: nodes}}")
		assert.Contains(t, workertest.Refused(t, err, fault.InvalidSpec)["spec.oci"], "NotAuthorizedOrNotFound")
		if err := l.create("a", spec("")); err != nil {
			workertest.Refused(t, err, fault.BackendBusy)
			l.Clock.Skip(Driver.SettleTime + time.Second)
		}
		l.run("a", spec(""))
	})
}

func TestNoCapacityTriesTheOtherFaultDomains(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		l.sim.SetFull("FAULT-DOMAIN-1", "FAULT-DOMAIN-2", "FAULT-DOMAIN-3")
		err := l.create("a", spec(""))
		workertest.Refused(t, err, fault.NoCapacity)
		require.ErrorContains(t, err, "Out of host capacity")

		l.sim.SetFull("FAULT-DOMAIN-1", "FAULT-DOMAIN-2")
		workertest.Refused(t, l.create("b", spec("faultDomains: [FAULT-DOMAIN-2, FAULT-DOMAIN-1]")), fault.NoCapacity)
		workertest.Refused(t, l.create("c", "failureDomain: FAULT-DOMAIN-2\n"+spec("")), fault.NoCapacity)

		l.sim.LagLists()
		for _, worker := range []*lab{l, l.another()} {
			require.NoError(t, worker.create("a", spec("")))
		}
		assert.Equal(t, "FAULT-DOMAIN-3", l.only("a").Text("faultDomain"))
		assert.Len(t, l.sim.Live("instances", ""), 1)
	})
}

func TestALateFailureIsExplainedAndTriedElsewhere(t *testing.T) {
	bothWays(t, func(t *testing.T, l *lab) {
		domains := spec("faultDomains: [FAULT-DOMAIN-2, FAULT-DOMAIN-3]")
		l.sim.FailNextLate("LaunchInstance", "Out of host capacity.")
		require.NoError(t, l.create("a", domains))
		wait.For(t, "the end", func() string { return wait.Unless(len(l.sim.Live("instances", "a")) == 0, "it") })
		other := l.another()
		for _, worker := range []*lab{l, other} {
			m := worker.Await("a", backend.ReasonLaunchFailed)
			assert.Equal(t, backend.Failed, m.GetState())
			assert.Contains(t, m.GetMessage(), "Out of host capacity.")
			assert.Contains(t, m.GetLocation().GetTask(), "ocid1.workrequest")
			assert.Empty(t, m.GetProviderId())
		}
		other.run("a", domains)
		assert.Equal(t, "FAULT-DOMAIN-3", l.only("a").Text("faultDomain"))
	})
}

func TestLimitsAndThrottling(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	for _, code := range []string{"LimitExceeded", "QuotaExceeded"} {
		l.sim.RefuseNext("LaunchInstance", 400, code, "standard-e5-core-count")
		err := l.create("a", spec(""))
		workertest.Refused(t, err, fault.QuotaExceeded)
		require.ErrorContains(t, err, "standard-e5-core-count")
		assert.Equal(t, 5*time.Minute, clients.RetryDelay(err))
	}
	for _, quiet := range []time.Duration{2 * time.Second, 4 * time.Second, 8 * time.Second} {
		l.sim.RefuseNext("LaunchInstance", 429, "TooManyRequests", "slow down")
		err := l.create("a", spec(""))
		workertest.Refused(t, err, fault.BackendThrottled)
		assert.Equal(t, quiet, clients.RetryDelay(err))
		if quiet > 4*time.Second {
			workertest.Refused(t, l.create("a", spec("")), fault.BackendThrottled)
		}
		l.Clock.Skip(quiet)
	}
	assert.Equal(t, 5, l.sim.Calls()["LaunchInstance"], "neither the SDK nor a throttled call sends more")
}

// Otherwise a busy site that gets a rare 429 would end up launching nothing for a minute each time.
func TestThePauseDoesNotGrowWhileOCITakesSomeLaunches(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	for _, name := range []string{"a", "b", "c"} {
		l.sim.RefuseNext("LaunchInstance", 429, "TooManyRequests", "slow down")
		err := l.create(name, spec(""))
		workertest.Refused(t, err, fault.BackendThrottled)
		require.Equal(t, 2*time.Second, clients.RetryDelay(err))
		l.Clock.Skip(2 * time.Second)
		require.NoError(t, l.create(name, spec("")))
	}
}

func TestAThrottledLaunchPausesNoDeleteOrRead(t *testing.T) {
	l := newLab(t, sim.Unverified{})
	l.run("old", sizedSpec)
	// Let the pause grow until it outlasts the test.
	var pause time.Duration
	for pause < time.Minute {
		l.Clock.Skip(pause)
		l.sim.RefuseNext("LaunchInstance", 429, "TooManyRequests", "slow down")
		err := l.create("new", spec(""))
		workertest.Refused(t, err, fault.BackendThrottled)
		require.Greater(t, clients.RetryDelay(err), pause)
		pause = clients.RetryDelay(err)
	}

	_, err := l.Get("new")
	workertest.Refused(t, err, fault.MachineNotFound)
	l.DeleteUntilGone("old")
	workertest.Refused(t, l.create("new", spec("")), fault.BackendThrottled)
	assert.Empty(t, l.sim.Leftovers())
}

func BenchmarkCallsPerMachine(b *testing.B) {
	const machines = 200
	for _, atOnce := range []int{1, 16} {
		b.Run(fmt.Sprint(atOnce, "-at-once"), func(b *testing.B) {
			for b.Loop() {
				l := startCloud(b, sim.Options{BootTime: time.Minute}).another(func(site *lathev1.OCISite) { site.PollInterval = nil })
				var creates errgroup.Group
				creates.SetLimit(atOnce)
				for i := range machines {
					request := l.request(fmt.Sprint("m", i), spec(""))
					creates.Go(func() error { return l.send(request) })
				}
				require.NoError(b, creates.Wait())
				for i := range machines {
					l.Await(fmt.Sprint("m", i), backend.ReasonRunning)
				}
				total := 0
				for _, calls := range l.sim.Calls() {
					total += calls
				}
				b.ReportMetric(float64(total)/machines, "calls/machine")
				b.Log(l.sim.Calls())
			}
		})
	}
}

func TestNumberedFailureDomains(t *testing.T) {
	t.Parallel()
	for field, want := range map[string]string{"availabilityDomain": "Uocm:PHX-AD-2", "faultDomain": "FAULT-DOMAIN-2"} {
		l := startCloud(t, sim.Options{OneDomain: field == "faultDomain"}).another()
		m, _ := l.run("a", "failureDomain: '2'\n"+spec(""))
		assert.Equal(t, want, l.only("a").Text(field))
		assert.Equal(t, "2", m.GetFailureDomain())
	}
}
