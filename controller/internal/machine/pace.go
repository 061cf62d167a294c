package machine

import (
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/controller/internal/verdict"
)

// Each write of a status makes Cluster API write the Machine's too. So the more machines are on their way, the longer
// a step has to last before it is shown. Trouble, its end, and readiness are never held back.
const (
	patiencePerMachine = 250 * time.Millisecond
	maxPatience        = time.Minute
)

// underway has the machines that are making progress and have not run yet.
type underway struct {
	mu       sync.Mutex
	machines map[client.ObjectKey]bool
}

// set returns how many there now are.
func (u *underway) set(key client.ObjectKey, is bool) int {
	u.mu.Lock()
	defer u.mu.Unlock()
	if delete(u.machines, key); is {
		u.machines[key] = true
	}
	return len(u.machines)
}

// holdsBack is true while a step is too young to be worth a write.
func (p *pass) holdsBack(ready verdict.Verdict) bool {
	m, first := p.memory, len(p.Object.Status.Conditions) == 0
	progress := ready.Status != metav1.ConditionTrue && ready.Status != metav1.ConditionUnknown && !ready.Trouble && !p.hasRun() && p.Object.DeletionTimestamp == nil
	patience := min(time.Duration(p.underway.set(p.key(), progress))*patiencePerMachine, maxPatience)
	if ready.Given() && ready.Reason != m.reason {
		m.reason, m.reasonSince = ready.Reason, time.Now()
	}
	if first && !ready.True() && !ready.Trouble && p.Settling() {
		return true
	}
	// The crowd may thin out meanwhile, so it looks again soon.
	if progress && (first || m.showsProgress) && p.Wait(min(patience-time.Since(m.reasonSince), 5*time.Second)) {
		return true
	}
	if ready.Given() {
		m.showsProgress = progress
	}
	return false
}
