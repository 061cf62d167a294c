package chaos

import (
	"hash/crc32"
	"math/rand/v2"
	"os"
	"strings"
	"time"
)

const killedControllers = "killed controllers"

// inflictNow counts a fault and inflicts it, once no other is under way.
func (r *run) inflictNow(f fault) {
	r.faulting.Lock()
	defer r.faulting.Unlock()
	r.count(f.name)
	f.inflict()
}

// interrupt makes sure that the controller is killed soon after a step of a plan or an import has begun. The run's own
// faults are too few to hit each step. The seed and the step's name fix the moment.
func (s story) interrupt(step string, within time.Duration) {
	before := s.counted(killedControllers)
	random := rand.New(rand.NewPCG(s.seed, uint64(crc32.ChecksumIEEE([]byte(s.name+step)))))
	time.Sleep(time.Duration(random.Int64N(int64(within))))
	if s.ctx.Err() != nil || s.counted(killedControllers) > before {
		return
	}
	s.inflictNow(fault{name: killedControllers, inflict: func() {
		s.controller.Stop(os.Kill)
		s.controller.Start()
	}})
}

// retryFailedStarts stands in for the kubelet until the run ends. A controller exits if the API server goes away while
// it is starting. One that exits after it has begun to reconcile stays down, and so fails the run.
func (r *run) retryFailedStarts() {
	for ; r.ctx.Err() == nil; time.Sleep(300 * time.Millisecond) {
		r.faulting.Lock()
		if r.controller.HasExited() && !strings.Contains(r.controller.String(), "Starting workers") {
			r.count("failed starts of the controller")
			r.controller.Start()
		}
		r.faulting.Unlock()
	}
}
