package machine

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	"github.com/cluster-api-lathe/lathe/controller/internal/verdict"
)

// paced is one machine in a crowd of so many that are on their way.
type paced struct {
	reconciler reconciler
	memory     memory
	object     infrav1.LatheMachine
}

func inCrowd(size int) *paced {
	m := &paced{}
	m.reconciler.underway.machines = map[client.ObjectKey]bool{}
	for i := range size - 1 {
		m.reconciler.underway.set(client.ObjectKey{Name: fmt.Sprint(i)}, true)
	}
	return m
}

// delay reconciles whenever it is asked to, and returns how long it took until the verdict was shown.
func (m *paced) delay(ready verdict.Verdict) time.Duration {
	for began := time.Now(); ; {
		p := &pass{Edit: &objects.Edit[*infrav1.LatheMachine]{Object: &m.object}, reconciler: &m.reconciler, memory: &m.memory}
		if !p.holdsBack(ready) {
			objects.SetReady(&m.object, &m.object.Status.Progress, ready, false)
			return time.Since(began)
		}
		result, _ := p.Result(nil)
		if result.RequeueAfter == 0 {
			panic("a step is held back, and nothing would show it later")
		}
		time.Sleep(result.RequeueAfter)
	}
}

func TestStepsAreShownLaterInACrowd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for size, want := range map[int]time.Duration{1: 250 * time.Millisecond, 40: 10 * time.Second, 1000: time.Minute} {
			assert.Equal(t, want, inCrowd(size).delay(verdict.Creating.Waiting("")), size)
		}
	})
}

func TestTroubleItsEndAndReadinessAreShownAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := inCrowd(1000)
		assert.Zero(t, m.delay(verdict.InvalidSpec.Trouble("")))
		assert.Zero(t, m.delay(verdict.Creating.Waiting("")))
		assert.Equal(t, time.Minute, m.delay(verdict.WaitingForBootstrapData.Waiting("")))
		assert.Zero(t, m.delay(verdict.WorkerUnreachable.Trouble("").AsUnknown()))
		assert.Zero(t, m.delay(verdict.Ready.Good("")))
		assert.Len(t, m.reconciler.underway.machines, 999)
	})
}
