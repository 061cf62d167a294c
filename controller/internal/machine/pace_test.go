package machine

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
)

// paced is one machine in a crowd of so many that are on their way.
type paced struct {
	reconciler reconciler
	memory     memory
	object     infrav1.LatheMachine
	owner      clusterv1.Machine
}

func inCrowd(size int) *paced {
	m := &paced{}
	m.reconciler.underway.machines = map[client.ObjectKey]bool{}
	for i := range size - 1 {
		m.reconciler.underway.set(client.ObjectKey{Name: fmt.Sprint(i)}, true)
	}
	return m
}

// until reconciles whenever it is asked to, and returns for how long a step waited.
func (m *paced) until(t *testing.T, waits func(*pass) bool) time.Duration {
	for began := time.Now(); ; {
		p := &pass{Edit: &objects.Edit[*infrav1.LatheMachine]{Object: &m.object}, reconciler: &m.reconciler, memory: &m.memory, machine: &m.owner}
		if !waits(p) {
			return time.Since(began)
		}
		result, err := p.Result(nil)
		require.NoError(t, err)
		require.NotZero(t, result.RequeueAfter, "nothing would end the wait")
		time.Sleep(result.RequeueAfter)
	}
}

// delay returns how long it took until the verdict was shown.
func (m *paced) delay(t *testing.T, ready condition.Condition) time.Duration {
	defer objects.SetReady(&m.object, &m.object.Status.Progress, ready, false)
	return m.until(t, func(p *pass) bool { return p.holdsBack(ready) })
}

func TestStepsAreShownLaterInACrowd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for size, want := range map[int]time.Duration{1: 250 * time.Millisecond, 40: 10 * time.Second, 1000: time.Minute} {
			assert.Equal(t, want, inCrowd(size).delay(t, condition.Creating.Waiting("")), size)
		}
	})
}

func TestTroubleItsEndAndReadinessAreShownAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := inCrowd(1000)
		assert.Zero(t, m.delay(t, condition.InvalidSpec.Trouble("")))
		assert.Zero(t, m.delay(t, condition.Creating.Waiting("")))
		assert.Equal(t, time.Minute, m.delay(t, condition.WaitingForBootstrapData.Waiting("")))
		assert.Zero(t, m.delay(t, condition.WorkerUnreachable.Trouble("").AsUnknown()))
		assert.Zero(t, m.delay(t, condition.Ready.Good("")))
		assert.Len(t, m.reconciler.underway.machines, 999)
	})
}

func TestOnlyAReadyWorkersConfirmationGivesWayToACrowd(t *testing.T) {
	once := func(bootstrapped condition.Condition) func(*pass) bool {
		return func(p *pass) bool {
			p.bootstrapped = bootstrapped
			return p.defersConfirmation()
		}
	}
	ready, checking := once(condition.Ready.Good("")), once(condition.Creating.Waiting(""))
	synctest.Test(t, func(t *testing.T) {
		for size, want := range map[int]time.Duration{1: 0, 41: 10 * time.Second, 1000: time.Minute} {
			assert.Equal(t, want, inCrowd(size).until(t, ready), size)
		}
		assert.Zero(t, inCrowd(1000).until(t, checking))

		m := inCrowd(1000)
		m.owner.Labels = map[string]string{clusterv1.MachineControlPlaneLabel: ""}
		assert.Zero(t, m.until(t, ready))

		m = inCrowd(1000)
		time.AfterFunc(time.Second, func() {
			for i := range 1000 {
				m.reconciler.underway.set(client.ObjectKey{Name: fmt.Sprint(i)}, false)
			}
		})
		assert.Equal(t, time.Minute, m.until(t, ready), "the crowd's end does not release all at once")
	})
}
