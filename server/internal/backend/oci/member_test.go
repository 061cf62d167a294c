package oci

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/workertest"
)

// onBothKinds gives a test a load balancer, and the spec of a machine that joins it.
func onBothKinds(t *testing.T, test func(t *testing.T, l *lab, balancer, spec string)) {
	t.Parallel()
	for _, kind := range []string{sim.Network, sim.Classic} {
		t.Run(kind, func(t *testing.T) {
			bothWays(t, func(t *testing.T, l *lab) {
				balancer := l.sim.AddBalancer(kind)
				test(t, l, balancer, "role: ControlPlane\n"+spec("loadBalancer: {id: "+balancer+"}"))
			})
		})
	}
}

func TestMachinesJoinAndLeave(t *testing.T) {
	onBothKinds(t, func(t *testing.T, l *lab, balancer, spec string) {
		for i := range 3 {
			require.NoError(t, l.create(fmt.Sprint("m", i), spec))
		}
		other := l.another()
		for i := range 3 {
			other.finish(fmt.Sprint("m", i))
		}
		assert.Equal(t, []string{"10.1.0.2:6443", "10.1.0.3:6443", "10.1.0.4:6443"}, l.sim.Backends(balancer))

		l.sim.FailNextLate("DeleteBackend", "no")
		l.DeleteUntilGone("m1")
		assert.Equal(t, []string{"10.1.0.2:6443", "10.1.0.4:6443"}, l.sim.Backends(balancer))
		l.kill("m0")
		l.another().DeleteUntilGone("m0")
		assert.Equal(t, []string{"10.1.0.4:6443"}, l.sim.Backends(balancer))
	})
}

func TestTheHandleOutlivesOCIsMemoryOfTheInstance(t *testing.T) {
	onBothKinds(t, func(t *testing.T, l *lab, _, spec string) {
		_, handle := l.run("a", spec)
		l.kill("a")
		l.sim.Purge()
		other := l.another()
		wait.For(t, "gone", func() string {
			answer, err := other.Machines.Delete(t.Context(), &lathev1.DeleteMachineRequest{Ref: workertest.Ref("a"), Handle: handle})
			require.NoError(t, err)
			return wait.Unless(answer.GetGone(), answer)
		})
		assert.Empty(t, l.sim.Leftovers())
	})
}

func TestAFailedJoinIsReportedAndIssuedAgain(t *testing.T) {
	onBothKinds(t, func(t *testing.T, l *lab, balancer, spec string) {
		unlock := l.sim.FailLate("CreateBackend", "the backend set is locked")
		require.NoError(t, l.create("a", spec))
		wait.For(t, "the failure", func() string {
			status := l.Bootstrap("a", nil).GetBootstrap()
			return wait.Unless(status.GetReason() == backend.ReasonJoinFailed.String() && strings.Contains(status.GetMessage(), "is locked"), status)
		})
		unlock()
		l.finish("a")
		assert.Len(t, l.sim.Backends(balancer), 1)
	})
}

func TestAnAddressThatWasGivenToAnotherMachineStaysAMember(t *testing.T) {
	onBothKinds(t, func(t *testing.T, l *lab, balancer, spec string) {
		l.run("old", spec)
		l.kill("old")
		l.run("new", spec)
		l.DeleteUntilGone("old")
		assert.Equal(t, []string{"10.1.0.2:6443"}, l.sim.Backends(balancer))
		l.DeleteUntilGone("new")
		assert.Empty(t, l.sim.Leftovers())
	})
}

func TestALoadBalancerInTroubleDelaysGoneButNotTermination(t *testing.T) {
	onBothKinds(t, func(t *testing.T, l *lab, balancer, spec string) {
		l.run("a", spec)
		var restores []func()
		for _, operation := range []string{"GetLoadBalancer", "GetNetworkLoadBalancer"} {
			restores = append(restores, l.sim.Deny(operation))
		}
		wait.For(t, "Delete to have only the load balancer left", func() string {
			answer, err := l.Machines.Delete(t.Context(), &lathev1.DeleteMachineRequest{Ref: workertest.Ref("a")})
			require.False(t, answer.GetGone())
			return wait.Unless(err != nil, answer)
		})
		assert.Empty(t, l.sim.Live("instances", "a"))

		for _, restore := range restores {
			restore()
		}
		l.sim.Set(balancer, "lifecycleState", "DELETED")
		l.sim.Purge()
		l.DeleteUntilGone("a")
	})
}
