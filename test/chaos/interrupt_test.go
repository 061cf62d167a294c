package chaos

import (
	"context"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// inflictNow inflicts a fault once no other is under way.
func (r *run) inflictNow(f fault) {
	r.faulting.Lock()
	defer r.faulting.Unlock()
	r.inflictLocked(f)
}

// inflictLocked first lets the controller start. It exits if the API server goes away before that, and no kubelet
// would start it again.
func (r *run) inflictLocked(f fault) {
	hasStarted := r.until("the controller to start", func(context.Context) string {
		return wait.Unless(strings.Contains(r.controller.String(), "Starting workers"), r.controller.Tail(1))
	})
	if !hasStarted {
		return
	}
	r.count(f.name)
	if r.telling.Load() == 0 {
		r.count("faults that met no story")
	}
	f.inflict()
}

// interrupt has the controller killed soon after a step of a plan or an import has begun, since the run's own faults are
// too few to hit each step. The seed and the step's name fix the moment, unless another fault is under way then.
func (s story) interrupt(step string, within time.Duration) {
	before := s.counted(killedControllers)
	random := rand.New(rand.NewPCG(s.seed, uint64(crc32.ChecksumIEEE([]byte(s.name+step)))))
	time.Sleep(time.Duration(random.Int64N(int64(within))))
	s.faulting.Lock()
	defer s.faulting.Unlock()
	if s.counted(killedControllers) > before {
		return
	}
	s.inflictLocked(kill(killedControllers, s.controller))
}
