package vsphere

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// taskKind is a prefix of a task's descriptionId. A powerClaim stores it.
type taskKind string

const (
	otherTask       taskKind = "other"
	cloneTask       taskKind = "VirtualMachine.clone"
	reconfigureTask taskKind = "VirtualMachine.reconfig"
	upgradeTask     taskKind = "VirtualMachine.upgradeV"
	powerOnTask     taskKind = "VirtualMachine.powerOn"
	powerOffTask    taskKind = "VirtualMachine.powerOff"
	destroyTask     taskKind = "VirtualMachine.destroy"
	shutdownTask    taskKind = "VirtualMachine.shutdownGuest"

	// Lathe starts none of these, but the VM is busy while one runs.
	migrateTask        taskKind = "VirtualMachine.migrate"
	relocateTask       taskKind = "VirtualMachine.relocate"
	drsMoveTask        taskKind = "Drm.ExecuteVMotionLRO"
	storageDRSMoveTask taskKind = "Drm.ExecuteStorageVmotionLro"
)

var changingKinds = []taskKind{
	reconfigureTask, upgradeTask, powerOnTask, powerOffTask, destroyTask, migrateTask, relocateTask, drsMoveTask, storageDRSMoveTask,
}

func (k taskKind) changesVM() bool { return slices.Contains(changingKinds, k) }

func kindOf(descriptionID string) taskKind {
	for _, kind := range slices.Concat(changingKinds, []taskKind{cloneTask, shutdownTask}) {
		if strings.HasPrefix(descriptionID, string(kind)) {
			return kind
		}
	}
	return otherTask
}

var taskProperties = types.PropertySpec{Type: "Task", PathSet: []string{
	"info.descriptionId", "info.entity", "info.state", "info.error", "info.eventChainId", "info.queueTime", "info.completeTime",
	"info.reason",
}}

// task is what is known of one of vCenter's tasks.
type task struct {
	ref    moref
	kind   taskKind
	entity moref
	state  types.TaskInfoState
	err    error
	chain  int32
	// queued and completed are by vCenter's clock.
	queued, completed time.Time
	// user started the task, unless that is not known or it is automatic: started by a schedule, an alarm or vCenter.
	user      string
	automatic bool
	// seenAt is when vCenter last listed the task, and endedAt when it was first seen to have ended.
	seenAt, endedAt time.Time
	// endWatched means that the watch has seen the task succeed, and so has seen the VM that it made or changed.
	endWatched bool

	// The rest is about clones.

	// name is the name of the VM being created, once an event or a note has given it.
	name string
	note *note
	// traced means that looking for the name again would not help.
	traced bool
	// dismissed means that the clone's result need not be reported: the machine was deleted, or its VM has been seen.
	dismissed bool
	// noteSearches counts the watch's attempts to find the note.
	noteSearches int
}

func (t *task) ended() bool  { return t.state == types.TaskInfoStateSuccess || t.failed() }
func (t *task) failed() bool { return t.state == types.TaskInfoStateError }

func (t *task) setAll(values map[string]any) {
	for path, value := range values {
		switch path {
		case "info.descriptionId":
			t.kind = kindOf(text(value))
		case "info.entity":
			if entity, ok := value.(moref); ok {
				t.entity = entity
			}
		case "info.state":
			// Updates from the watch and from direct reads can arrive out of order, so an ended task keeps its state.
			if !t.ended() {
				t.state = types.TaskInfoState(text(value))
				t.endedAt = time.Now()
			}
		case "info.error":
			if localized, ok := value.(types.LocalizedMethodFault); ok {
				t.err = newVimError(localized)
			}
		case "info.eventChainId":
			t.chain = as[int32](value)
		case "info.queueTime":
			t.queued = as[time.Time](value)
		case "info.completeTime":
			if completed, ok := value.(time.Time); ok {
				t.completed = completed
			}
		case "info.reason":
			switch reason := value.(type) {
			case types.TaskReasonUser:
				t.user = reason.UserName
			case types.TaskReasonSchedule, types.TaskReasonAlarm, types.TaskReasonSystem:
				t.automatic = true
			}
		}
	}
	if t.failed() && t.err == nil {
		t.err = fault.New(fault.BackendError, "vCenter gave no reason")
	}
}

// taskLog has the recent tasks, as both the watch and direct reads find them.
type taskLog struct {
	mu    sync.Mutex
	tasks map[moref]*task
	// waiters are closed when their task ends.
	waiters map[chan struct{}]moref
}

func newTaskLog() *taskLog {
	return &taskLog{tasks: map[moref]*task{}, waiters: map[chan struct{}]moref{}}
}

// record changes a task, adding it if it is new, and returns the result.
func (l *taskLog) record(ref moref, change func(*task)) task {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.tasks[ref]
	if t == nil {
		t = &task{ref: ref}
		l.tasks[ref] = t
	}
	t.seenAt = time.Now()
	change(t)
	if t.ended() {
		for waiter, awaited := range l.waiters {
			if awaited == ref {
				close(waiter)
				delete(l.waiters, waiter)
			}
		}
	}
	return *t
}

// amend changes a task if it is known.
func (l *taskLog) amend(ref moref, change func(*task)) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	t, known := l.tasks[ref]
	if known {
		change(t)
	}
	return known
}

func (l *taskLog) get(ref moref) (found task, known bool) {
	known = l.amend(ref, func(t *task) { found = *t })
	return found, known
}

// matching returns tasks, oldest first.
func (l *taskLog) matching(match func(*task) bool) []task {
	l.mu.Lock()
	defer l.mu.Unlock()
	var matches []task
	for _, t := range l.tasks {
		if match(t) {
			matches = append(matches, *t)
		}
	}
	slices.SortFunc(matches, func(a, b task) int { return compareAge(a.ref, b.ref) })
	return matches
}

func (l *taskLog) forget(match func(*task) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ref, t := range l.tasks {
		if match(t) {
			delete(l.tasks, ref)
		}
	}
}

// whenEnded returns a channel that is closed when the task is next recorded as ended.
func (l *taskLog) whenEnded(ref moref) (ended <-chan struct{}, stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiter := make(chan struct{})
	l.waiters[waiter] = ref
	return waiter, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.waiters, waiter)
	}
}

// readTasks records the tasks as they are now, and returns those that still exist.
func (d *datacenter) readTasks(ctx context.Context, refs ...moref) ([]task, error) {
	objects, err := d.read(ctx, objectSpecs(refs...), taskProperties)
	if err != nil {
		return nil, err
	}
	return d.recordTasks(objects)
}

func (d *datacenter) recordTasks(objects []properties) ([]task, error) {
	var tasks []task
	for _, read := range objects {
		if read.ref.Type != "Task" {
			continue
		}
		if read.err != nil {
			return nil, fmt.Errorf("reading %s: %w", read.ref.Value, read.err)
		}
		tasks = append(tasks, d.tasks.record(read.ref, func(t *task) { t.setAll(read.values) }))
	}
	return tasks, nil
}

const (
	// maxTaskWait bounds the wait for a task that is normally short. One that outlasts it is reported as running.
	maxTaskWait   = 20 * time.Second
	firstTaskPoll = 25 * time.Millisecond
	maxTaskPoll   = 2 * time.Second
)

// await waits for a short task to end, and returns it as last seen, which may be still running. If the watch is
// running, it signals the end, and polling is only a slow fallback.
func (d *datacenter) await(ctx context.Context, ref moref) (task, error) {
	ended, stop := d.tasks.whenEnded(ref)
	defer stop()
	patience := maxTaskWait
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)*3/4)
	}
	giveUp := time.After(patience)
	poll := firstTaskPoll
	if d.watch.Load() != nil {
		poll = maxTaskPoll
	}
	for ; ; poll = min(2*poll, maxTaskPoll) {
		if known, _ := d.tasks.get(ref); known.ended() {
			return known, nil
		}
		select {
		case <-ctx.Done():
			return task{}, fmt.Errorf("waiting for %s: %w", ref.Value, ctx.Err())
		case <-giveUp:
			return task{ref: ref}, nil
		case <-ended:
			ended = nil
		case <-time.After(poll):
			read, err := d.readTasks(ctx, ref)
			if err != nil || len(read) == 0 {
				return task{ref: ref}, err
			}
			if read[0].ended() {
				return read[0], nil
			}
		}
	}
}
