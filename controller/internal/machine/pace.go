package machine

import (
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
)

// Each write of a status makes Cluster API write the Machine's too. So the more machines are on their way, the longer
// a step has to last before it is shown. Trouble, its end, and readiness are never held back.
const (
	patiencePerMachine = 250 * time.Millisecond
	maxPatience        = time.Minute
	// The crowd may thin out during a wait, so it is looked at again this soon.
	crowdRecheck = 5 * time.Second
)

// underway has the machines that are making progress and have not run yet.
type underway struct {
	mu       sync.Mutex
	machines map[client.ObjectKey]bool
}

func (u *underway) set(key client.ObjectKey, is bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if delete(u.machines, key); is {
		u.machines[key] = true
	}
}

func (u *underway) patience() time.Duration {
	u.mu.Lock()
	defer u.mu.Unlock()
	return min(time.Duration(len(u.machines))*patiencePerMachine, maxPatience)
}

// defersConfirmation leaves the API servers to the machines that are still on their way. Nobody waits for the
// confirmation of a worker that is ready, which costs a write at the site and several here. The wait does not end with
// the crowd, since all would then call at once.
func (p *pass) defersConfirmation() bool {
	if p.memory.confirmAt.IsZero() {
		p.memory.confirmAt = time.Now().Add(p.underway.patience())
	}
	return p.bootstrapped.IsTrue() && !isControlPlane(p.machine) && p.Wait(time.Until(p.memory.confirmAt))
}

// holdsBack is true while a step is too young to be worth a write.
func (p *pass) holdsBack(ready condition.Condition) bool {
	m, first := p.memory, len(p.Object.Status.Conditions) == 0
	progress := ready.Status != metav1.ConditionTrue && ready.Status != metav1.ConditionUnknown && !ready.Warning && !p.hasRun() && p.Object.DeletionTimestamp == nil
	p.underway.set(p.key(), progress)
	if ready.IsSet() && ready.Reason != m.reason {
		m.reason, m.reasonSince = ready.Reason, time.Now()
	}
	if first && !ready.IsTrue() && !ready.Warning && p.Settling() {
		return true
	}
	if progress && (first || m.showsProgress) && p.Wait(min(p.underway.patience()-time.Since(m.reasonSince), crowdRecheck)) {
		return true
	}
	if ready.IsSet() {
		m.showsProgress = progress
	}
	return false
}
