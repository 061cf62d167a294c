package vcenter

import (
	"maps"
	"sync"
	"sync/atomic"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

// faults has the injected faults. The maps are keyed by the wire name of a method, such as "CloneVM_Task".
type faults struct {
	calls       map[string]int
	denied      map[string]bool
	stalls      map[string]*stall
	losses      map[string]*atomic.Bool
	heldTasks   map[string]chan struct{}
	failedTasks map[string]*types.LocalizedMethodFault
	// failingTasks is like failedTasks, for every task of a method and not only the next.
	failingTasks map[string]*types.LocalizedMethodFault
	// failsTask is the function that FailTasksIf was given.
	failsTask func(method, newVM string) bool
	vmsHidden bool
	revoked   []string
}

type stall struct {
	reached  atomic.Bool
	released chan struct{}
}

func newFaults() faults {
	return faults{
		calls: map[string]int{}, denied: map[string]bool{}, stalls: map[string]*stall{}, losses: map[string]*atomic.Bool{},
		heldTasks: map[string]chan struct{}{}, failedTasks: map[string]*types.LocalizedMethodFault{},
		failingTasks: map[string]*types.LocalizedMethodFault{},
	}
}

func (v *VCenter) intercept(method string) types.BaseMethodFault {
	v.calls[method]++
	if s := v.stalls[method]; s != nil {
		delete(v.stalls, method)
		s.reached.Store(true)
		// A call that was delayed still takes effect, even if its caller has gone.
		v.unlocked(func() {
			select {
			case <-s.released:
			case <-v.closing:
			}
		})
	}
	if lost := v.losses[method]; lost != nil {
		delete(v.losses, method)
		lost.Store(true)
		v.serving.loseAnswer = true
	}
	if v.denied[method] {
		return noPermission(v.datacenter.Self)
	}
	return nil
}

func noPermission(object moref) types.BaseMethodFault {
	return &types.NoPermission{Object: &object, PrivilegeId: "System.Read"}
}

// Calls counts the requests so far by SOAP method. Those to the REST API count as "REST".
func (v *VCenter) Calls() (calls map[string]int) {
	v.locked(func() { calls = maps.Clone(v.calls) })
	return calls
}

// undo returns a function that runs work under the lock, once.
func (v *VCenter) undo(work func()) func() { return sync.OnceFunc(func() { v.locked(work) }) }

// Deny answers a method with NoPermission.
func (v *VCenter) Deny(method string) (restore func()) {
	v.locked(func() { v.denied[method] = true })
	return v.undo(func() { delete(v.denied, method) })
}

// StallNextCall keeps the next call of a method waiting before it takes effect.
func (v *VCenter) StallNextCall(method string) (reached func() bool, release func()) {
	s := &stall{released: make(chan struct{})}
	v.locked(func() { v.stalls[method] = s })
	return s.reached.Load, v.undo(func() { close(s.released) })
}

// LoseNextAnswer lets the next call of a method take effect, and then cuts its connection.
func (v *VCenter) LoseNextAnswer(method string) (lost func() bool) {
	flag := &atomic.Bool{}
	v.locked(func() { v.losses[method] = flag })
	return flag.Load
}

// KeepAnswers cancels every LoseNextAnswer that is still pending.
func (v *VCenter) KeepAnswers() { v.locked(func() { clear(v.losses) }) }

// HoldTasks keeps the tasks that a method starts running, and without effect, until release.
func (v *VCenter) HoldTasks(method string) (release func()) {
	released := make(chan struct{})
	v.locked(func() { v.heldTasks[method] = released })
	return v.undo(func() {
		delete(v.heldTasks, method)
		close(released)
	})
}

// FailNextTask has the next task that a method starts end in a fault.
func (v *VCenter) FailNextTask(method, message string, fault types.BaseMethodFault) {
	v.locked(func() { v.failedTasks[method] = &types.LocalizedMethodFault{Fault: fault, LocalizedMessage: message} })
}

// FailTasks has every task that a method starts end in a fault, until restore.
func (v *VCenter) FailTasks(method, message string, fault types.BaseMethodFault) (restore func()) {
	v.locked(func() { v.failingTasks[method] = &types.LocalizedMethodFault{Fault: fault, LocalizedMessage: message} })
	return v.undo(func() { delete(v.failingTasks, method) })
}

// FailTasksIf has each task for which fails returns true end in a system error, without effect. newVM is the name that a
// clone has reserved, or "". fails must not call the VCenter.
func (v *VCenter) FailTasksIf(fails func(method, newVM string) bool) {
	v.locked(func() { v.failsTask = fails })
}

// chosenFault asks the function of FailTasksIf about a task that is about to do its work.
func (v *VCenter) chosenFault(task *mo.Task) types.BaseMethodFault {
	newVM := ""
	if placeholder := v.placeholders[task.Self]; placeholder != nil {
		newVM = placeholder.Name
	}
	if v.failsTask == nil || !v.failsTask(task.Info.Name, newVM) {
		return nil
	}
	return &types.SystemError{Reason: "the host did not complete the operation"}
}

// HideVMs takes away every right on the datacenter's VM folder and all that is in it.
func (v *VCenter) HideVMs() (restore func()) {
	set := func(hidden bool) {
		v.vmsHidden = hidden
		v.changes.regroup()
	}
	v.locked(func() { set(true) })
	return v.undo(func() { set(false) })
}

func (v *VCenter) isHidden(ref moref) bool {
	if v.isInHiddenDatacenter(ref) {
		return true
	}
	return v.vmsHidden && (ref.Type == "VirtualMachine" || ref == v.datacenter.VmFolder)
}
