package vsphere

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"
	"golang.org/x/time/rate"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	// idleWait is how long vCenter may hold a poll, and pollGrace how much longer its answer may take.
	idleWait  = 30 * time.Second
	pollGrace = 30 * time.Second
	// Notes are events, which the property collector does not report, so the watch polls for those that it expects.
	noteInterval    = time.Second
	maxNoteSearches = 5
	// landingTime is how long a machine is still reported from its successful clone task, while the watch has not
	// yet seen the VM.
	landingTime = 10 * time.Second
	// pollsPerSecond limits the poll rate, so that a busy datacenter's changes arrive in batches. A quiet datacenter
	// stays under the limit, so its changes are not delayed.
	pollsPerSecond = 20
)

// watch holds the datacenter's state as one property collector has reported it, and passes changes to the sink.
type watch struct {
	datacenter *datacenter
	sink       backend.Sink
	notesRead  time.Time
	// succeeded has the tasks that the current set of updates shows to have succeeded.
	succeeded []moref

	mu  sync.Mutex
	vms map[moref]*vmSummary
	// machines has the VMs with the marks of each name, copies among them.
	machines map[string][]*vmSummary
	// withoutConfig has the VMs whose configuration the watch has never seen.
	withoutConfig []*vmSummary
	hosts         map[string]string
	reported      map[string][]backend.Machine
	// withoutVM has the machines that are reported from a clone task. changed has those whose report must be
	// recomputed.
	withoutVM, changed map[string]bool
}

func (d *datacenter) runWatch(ctx context.Context, sink backend.Sink) error {
	began := time.Now()
	collector, stop, err := d.createCollector(ctx)
	if err != nil {
		return err
	}
	defer stop()
	w := &watch{
		datacenter: d, sink: sink,
		vms: map[moref]*vmSummary{}, machines: map[string][]*vmSummary{}, hosts: map[string]string{},
		reported: map[string][]backend.Machine{}, withoutVM: map[string]bool{}, changed: map[string]bool{},
	}
	defer w.end()
	var version string
	var wait time.Duration
	pace := rate.NewLimiter(pollsPerSecond, pollsPerSecond)
	for live := false; ; live = true {
		if err := pace.Wait(ctx); err != nil {
			return err
		}
		version, err = w.poll(ctx, collector, version, wait)
		if err != nil {
			return err
		}
		// Only now are all pages applied, and a task's VM can be on a later page than the task.
		for _, ref := range w.succeeded {
			d.tasks.amend(ref, func(t *task) { t.endWatched = true })
		}
		w.succeeded = nil
		if !live {
			d.tasks.forget(func(t *task) bool { return t.seenAt.Before(began) })
		}
		expecting, err := w.readNotes(ctx)
		if err != nil {
			return err
		}
		if !live {
			w.snapshot()
		}
		wait = idleWait
		landing := w.flush()
		if landing || expecting {
			wait = noteInterval
		}
	}
}

func (d *datacenter) createCollector(ctx context.Context) (moref, func(), error) {
	vmsAndHosts, destroyView, err := d.createViews(ctx, []string{"VirtualMachine", "HostSystem"})
	if err != nil {
		return moref{}, nil, err
	}
	created, err := methods.CreatePropertyCollector(ctx, d, &types.CreatePropertyCollector{This: d.content.PropertyCollector})
	if err != nil {
		destroyView()
		return moref{}, nil, err
	}
	collector := created.Returnval
	stop := func() {
		ctx, cancel := cleanupContext(ctx)
		defer cancel()
		// The collector and the view are also destroyed with the session. So if this request fails, skip the view
		// rather than wait for an unresponsive vCenter a second time.
		_, err := methods.DestroyPropertyCollector(ctx, d, &types.DestroyPropertyCollector{This: collector})
		if err == nil {
			destroyView()
		}
	}
	for _, filter := range []types.PropertyFilterSpec{{
		ObjectSet: vmsAndHosts,
		PropSet:   []types.PropertySpec{{Type: "VirtualMachine", PathSet: summaryPaths}, {Type: "HostSystem", PathSet: []string{"name"}}},
	}, {
		ObjectSet: []types.ObjectSpec{through(*d.content.TaskManager, "recentTask")},
		PropSet:   []types.PropertySpec{taskProperties},
	}} {
		if _, err := methods.CreateFilter(ctx, d, &types.CreateFilter{This: collector, Spec: filter}); err != nil {
			stop()
			return moref{}, nil, err
		}
	}
	return collector, stop, nil
}

// poll applies the next set of updates, with all of its pages, and returns the version that follows.
func (w *watch) poll(ctx context.Context, collector moref, version string, wait time.Duration) (string, error) {
	for {
		limited, cancel := context.WithTimeout(ctx, wait+pollGrace)
		answer, err := methods.WaitForUpdatesEx(limited, w.datacenter, &types.WaitForUpdatesEx{
			This: collector, Version: version, Options: &types.WaitOptions{MaxWaitSeconds: new(int32(wait.Seconds()))},
		})
		cancel()
		switch {
		case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
			return "", fault.New(fault.SiteUnreachable, "vCenter stopped answering the watch")
		case isGone(err), isFault[*types.RequestCanceled](err):
			return "", fault.New(fault.SiteUnreachable, "the watch ended with its vCenter session: %v", err)
		case err != nil:
			return "", err
		case answer.Returnval == nil:
			return version, nil
		}
		if err := w.apply(answer.Returnval); err != nil {
			return "", err
		}
		version = answer.Returnval.Version
		wait = 0
		if truncated := answer.Returnval.Truncated; truncated == nil || !*truncated {
			return version, nil
		}
	}
}

func (w *watch) apply(updates *types.UpdateSet) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, filter := range updates.FilterSet {
		for _, update := range filter.ObjectSet {
			for _, missing := range update.MissingSet {
				if err := newVimError(missing.Fault); isFault[*types.NotAuthenticated](err) {
					return err
				}
			}
			values := make(map[string]any, len(update.ChangeSet))
			for _, change := range update.ChangeSet {
				values[change.Name] = change.Val
			}
			left := update.Kind == types.ObjectUpdateKindLeave
			switch {
			case update.Obj.Type == "Task":
				w.applyTask(update.Obj, values, left)
			case update.Obj.Type == "HostSystem":
				w.applyHost(update.Obj, text(values["name"]))
			case left:
				w.removeVM(update.Obj)
				w.datacenter.forgetDeadlines(update.Obj)
			default:
				w.applyVM(update.Obj, values)
			}
		}
	}
	return nil
}

func (w *watch) applyHost(ref moref, name string) {
	if w.hosts[ref.Value] == name {
		return
	}
	w.hosts[ref.Value] = name
	for machine, vms := range w.machines {
		if slices.ContainsFunc(vms, func(vm *vmSummary) bool { return vm.host == ref.Value }) {
			w.changed[machine] = true
		}
	}
}

func (w *watch) applyTask(ref moref, values map[string]any, left bool) {
	log := w.datacenter.tasks
	t, _ := log.get(ref)
	if left {
		log.forget(func(t *task) bool { return t.ref == ref })
	} else {
		t = log.record(ref, func(t *task) { t.setAll(values) })
	}
	if text(values["info.state"]) == string(types.TaskInfoStateSuccess) {
		w.succeeded = append(w.succeeded, ref)
	}
	if t.note != nil || w.machines[t.name] != nil {
		w.changed[t.name] = true
	}
	if vm := w.vms[t.entity]; vm != nil && t.kind.changesVM() {
		if name := w.datacenter.markedName(vm); name != "" {
			w.changed[name] = true
			if t.kind == destroyTask && t.state == types.TaskInfoStateSuccess {
				w.removeVM(vm.ref)
				w.datacenter.lastSeen.forgetVM(name, vm.ref)
			}
		}
	}
}

func (w *watch) applyVM(ref moref, values map[string]any) {
	vm := w.removeVM(ref)
	if vm == nil {
		vm = &vmSummary{ref: ref}
	}
	// When vCenter cannot read a VM's files, it reports all of config as unset. Keep the last known values, so that
	// the VM is still recognized as its machine.
	uuid, hasUUID := values["config.uuid"]
	unreadable := hasUUID && text(uuid) == ""
	for path, value := range values {
		if !unreadable || !strings.HasPrefix(path, "config.") {
			vm.set(path, value)
		}
	}
	vm.deriveProgress()
	w.vms[ref] = vm
	if !vm.hasConfig() {
		w.withoutConfig = append(w.withoutConfig, vm)
	}
	if _, hasChanged := values["runtime.connectionState"]; hasChanged && !vm.orphaned() {
		w.datacenter.orphanDeadlines.forget(ref)
	}
	if name := w.datacenter.markedName(vm); name != "" {
		w.machines[name] = append(w.machines[name], vm)
		w.changed[name] = true
	}
	if name := w.datacenter.machineName(vm); name != "" {
		w.datacenter.lastSeen.add(name, vm.lookupHint())
	}
}

func (w *watch) removeVM(ref moref) *vmSummary {
	vm := w.vms[ref]
	if vm == nil {
		return nil
	}
	delete(w.vms, ref)
	w.withoutConfig = slices.DeleteFunc(w.withoutConfig, func(other *vmSummary) bool { return other == vm })
	if name := w.datacenter.markedName(vm); name != "" {
		w.changed[name] = true
		w.machines[name] = slices.DeleteFunc(w.machines[name], func(other *vmSummary) bool { return other == vm })
		if len(w.machines[name]) == 0 {
			delete(w.machines, name)
		}
	}
	return vm
}

// readNotes polls for the notes of new clones, which are logged just after their tasks start, and for the notes that
// say a failed clone's machine was deleted. It reports whether it needs to poll again.
func (w *watch) readNotes(ctx context.Context) (bool, error) {
	log := w.datacenter.tasks
	expected := log.matching(func(t *task) bool {
		if t.note != nil {
			return failedClone(t)
		}
		return (runningClone(t) || failedClone(t)) && t.noteSearches < maxNoteSearches
	})
	if len(expected) == 0 || time.Since(w.notesRead) < noteInterval {
		return len(expected) > 0, nil
	}
	w.notesRead = time.Now()
	for _, clone := range expected {
		log.amend(clone.ref, func(t *task) { t.noteSearches++ })
	}
	return true, w.datacenter.readNotes(ctx, expected)
}

// describe returns the reports for one machine name: one for each VM, or one from the clone task if there is no VM,
// then one for each rival clone and each copy.
func (w *watch) describe(name string) []backend.Machine {
	d := w.datacenter
	delete(w.withoutVM, name)
	clone, cloned := d.currentClone(name)
	var machines []backend.Machine
	originals, copies := sortOut(w.machines[name], lookupHint{})
	for _, vm := range originals {
		if vm.template {
			continue
		}
		tasks := d.tasks.matching(func(t *task) bool { return t.entity == vm.ref })
		machines = append(machines, report(vm, w.hosts[vm.host], tasks, cloned && !clone.ended()))
	}
	switch {
	case !cloned:
	case len(machines) > 0:
		d.tasks.amend(clone.ref, func(t *task) { t.dismissed = t.dismissed || t.ended() })
	case listed(&clone):
		w.withoutVM[name] = true
		machines = append(machines, reportClone(clone))
	}
	if len(machines) == 0 {
		return nil
	}
	for _, rival := range rivalsAmong(d.runningClones(name), machines) {
		machines = append(machines, reportClone(rival))
	}
	return append(machines, copies...)
}

// listed reports whether a clone is worth reporting while its machine has no VM.
func listed(t *task) bool {
	landing := t.state == types.TaskInfoStateSuccess && !t.dismissed && time.Since(t.endedAt) < landingTime
	return t.note != nil && (runningClone(t) || failedClone(t) || landing)
}

func (w *watch) snapshot() {
	w.mu.Lock()
	defer w.mu.Unlock()
	// Dismiss the clones that succeeded before the watch began: their VMs are in the first update set, or were deleted.
	log := w.datacenter.tasks
	for _, clone := range log.matching(func(t *task) bool { return t.kind == cloneTask }) {
		log.amend(clone.ref, func(t *task) { t.dismissed = t.dismissed || t.state == types.TaskInfoStateSuccess })
		w.changed[clone.name] = true
	}
	all := map[string][]backend.Machine{}
	for name := range w.changed {
		if machines := w.describe(name); len(machines) > 0 {
			all[name] = machines
			w.reported[name] = machines
		}
	}
	clear(w.changed)
	w.sink.Snapshot(all)
	w.datacenter.watch.Store(w)
}

// flush sends the changed reports to the sink. landing means that some machine is still reported from a successful
// clone task, because the watch has not seen its VM yet.
func (w *watch) flush() (landing bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A clone's report can change without a watch update: through a direct read of its task, or when landingTime ends.
	shown := map[string]bool{}
	for _, clone := range w.datacenter.tasks.matching(listed) {
		shown[clone.name] = true
		landing = landing || clone.state == types.TaskInfoStateSuccess
		if clone.ended() || w.reported[clone.name] == nil {
			w.changed[clone.name] = true
		}
	}
	for name := range w.withoutVM {
		if !shown[name] {
			w.changed[name] = true
		}
	}
	for name := range w.changed {
		w.update(name)
	}
	clear(w.changed)
	return landing
}

// publish sends the report of a machine whose clone this lathe-server has just started or dismissed.
func (w *watch) publish(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sink != nil {
		w.update(name)
	}
}

func (w *watch) update(name string) {
	machines := w.describe(name)
	if reflect.DeepEqual(machines, w.reported[name]) {
		return
	}
	w.reported[name] = machines
	if len(machines) == 0 {
		delete(w.reported, name)
	}
	w.sink.Update(name, machines)
}

func (w *watch) end() {
	w.datacenter.watch.CompareAndSwap(w, nil)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sink = nil
}
