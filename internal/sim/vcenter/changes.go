package vcenter

import (
	"sync"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// changeLog records when each object of the inventory last changed, for property collectors. govmomi calls it from
// its own goroutines too.
type changeLog struct {
	mu    sync.Mutex
	clock int64
	// touched has the value of clock, which counts changes, at each object's last change.
	touched map[moref]int64
	// regrouped is its value when an object was last added or removed.
	regrouped int64
	// next is closed at the next change.
	next chan struct{}

	// innerTasks are those that govmomi starts when this package calls it. No client sees them.
	innerTasks []*simulator.Task
	running    sync.WaitGroup
}

func newChangeLog() *changeLog {
	return &changeLog{touched: map[moref]int64{}, next: make(chan struct{})}
}

func (*changeLog) Reference() moref { return moref{Type: "ChangeLog", Value: "changes"} }

func (l *changeLog) PutObject(_ *simulator.Context, object mo.Reference) {
	inner, ok := object.(*simulator.Task)
	if !ok {
		l.regroup()
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.innerTasks = append(l.innerTasks, inner)
	l.running.Add(1)
}

func (l *changeLog) UpdateObject(_ *simulator.Context, object mo.Reference, _ []types.PropertyChange) {
	if inner, ok := object.(*mo.Task); !ok {
		l.touch(object.Reference())
	} else if inner.Info.CompleteTime != nil {
		l.running.Done()
	}
}

func (l *changeLog) RemoveObject(_ *simulator.Context, ref moref) {
	l.note(func() {
		delete(l.touched, ref)
		l.regrouped = l.clock
	})
}

func (l *changeLog) touch(ref moref) { l.note(func() { l.touched[ref] = l.clock }) }

func (l *changeLog) regroup() { l.note(func() { l.regrouped = l.clock }) }

func (l *changeLog) note(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.clock++
	change()
	close(l.next)
	l.next = make(chan struct{})
}

// since returns what has changed after the clock had a value, its value now, and a channel that closes at the next change.
func (l *changeLog) since(then int64) (touched map[moref]bool, regrouped bool, now int64, next <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	touched = map[moref]bool{}
	for ref, at := range l.touched {
		if at > then {
			touched[ref] = true
		}
	}
	return touched, l.regrouped > then, l.clock, l.next
}

// settle takes govmomi's answer to a call, waits for the tasks that the call started, and returns the
// outcome of the first.
func (v *VCenter) settle(answer soap.HasFault) (result moref, fault types.BaseMethodFault) {
	tasks := v.changes.takeInnerTasks()
	ctx, fault := v.admin(), faultOf(answer)
	for i, inner := range tasks {
		ctx.WithLock(inner, func() {
			if i > 0 {
				return
			}
			result, _ = inner.Info.Result.(moref)
			if inner.Info.Error != nil {
				fault = inner.Info.Error.Fault
			}
		})
		v.objects.Remove(ctx, inner.Self)
	}
	return result, fault
}

// finishOtherTasks waits for the tasks of a call that this package has left to govmomi, such as RemoveSnapshot_Task.
// They would otherwise run outside v.mu, and the next settle would take them for its own.
func (v *VCenter) finishOtherTasks() {
	ctx := v.admin()
	for _, inner := range v.changes.takeInnerTasks() {
		ctx.WithLock(inner, func() { v.changes.touch(*inner.Info.Entity) })
	}
}

// takeInnerTasks waits until the inner tasks have ended, and returns them, oldest first.
func (l *changeLog) takeInnerTasks() []*simulator.Task {
	l.running.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	tasks := l.innerTasks
	l.innerTasks = nil
	return tasks
}
