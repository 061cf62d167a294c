package vsphere

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// While a clone runs there is at most a placeholder for its VM, without marks, and its task names only the template.
// This file works out which machine each clone task is for, which it calls tracing the clone. It uses vCenter's own
// clone events, and notes: user events that Lathe logs in vCenter when it starts a clone.

// maxEvents is the most that vCenter returns for one query.
const maxEvents = 1000

// scan is the outcome of bringing the task log up to date.
type scan struct {
	// unreadable says why the datacenter's VM folder could not be read.
	unreadable error
}

func runningClone(t *task) bool { return t.kind == cloneTask && !t.ended() }

// cameSecond reports whether t failed only because another clone of the same name came first.
func cameSecond(t *task) bool { return isFault[*types.DuplicateName](t.err) }

// failedClone reports whether t is a failed clone that should still be reported.
func failedClone(t *task) bool {
	return t.kind == cloneTask && t.failed() && !t.dismissed && !cameSecond(t)
}

// untraced reports whether t is a clone whose destination name is unknown and may still be found.
func untraced(t *task) bool { return t.kind == cloneTask && t.name == "" && !t.traced }

// mayHaveStarted reports whether the site's user may have started t. Other users' clones need not have events that this
// one can read, so waiting for them all to be traced would let a stranger's clone hold up every deletion.
func (d *datacenter) mayHaveStarted(t *task) bool {
	if t.automatic {
		return false
	}
	own := d.site.session.Load().login.user
	return t.user == "" || own == "" || strings.EqualFold(withoutDomain(t.user), withoutDomain(own))
}

// withoutDomain returns "lathe" for both `VSPHERE.LOCAL\lathe` and "lathe@vsphere.local".
func withoutDomain(user string) string {
	name, _, _ := strings.Cut(user, "@")
	return name[strings.LastIndex(name, `\`)+1:]
}

// scanTasks brings the task log up to date, so that it holds every clone that vCenter has accepted so far.
func (d *datacenter) scanTasks(ctx context.Context) (scan, error) {
	began := time.Now()
	manager := *d.content.TaskManager
	refs := append(d.vmFolders(), manager)
	for _, clone := range d.tasks.matching(runningClone) {
		refs = append(refs, clone.ref)
	}
	objects, err := d.read(ctx, objectSpecs(refs...), taskProperties,
		types.PropertySpec{Type: manager.Type, PathSet: []string{"recentTask"}},
		types.PropertySpec{Type: "Folder", PathSet: []string{"name"}})
	if err != nil {
		return scan{}, err
	}
	if _, err := d.recordTasks(objects); err != nil {
		return scan{}, err
	}
	recent := mustExist(objects, manager)
	if recent.err != nil {
		return scan{}, fmt.Errorf("reading vCenter's recent tasks: %w", recent.err)
	}
	var unknown []moref
	for _, ref := range as[types.ArrayOfManagedObjectReference](recent.values["recentTask"]).ManagedObjectReference {
		known := d.tasks.amend(ref, func(t *task) { t.seenAt = time.Now() })
		if !known {
			unknown = append(unknown, ref)
		}
	}
	if _, err := d.readTasks(ctx, unknown...); err != nil {
		return scan{}, err
	}
	d.tasks.forget(func(t *task) bool { return t.seenAt.Before(began) })
	result := scan{}
	for _, folder := range d.vmFolders() {
		if err := mustExist(objects, folder).err; err != nil {
			result.unreadable = fmt.Errorf("reading the datacenter's VM folder: %w", err)
		}
	}
	return result, d.traceClones(ctx, func(t *task) bool { return runningClone(t) || failedClone(t) })
}

func mustExist(objects []properties, ref moref) properties {
	i := slices.IndexFunc(objects, func(read properties) bool { return read.ref == ref })
	if i < 0 {
		return properties{err: fault.New(fault.SiteMisconfigured, "vCenter no longer has %s", ref)}
	}
	return objects[i]
}

// traceClones finds the destination names of the chosen clones. One query for notes usually finds them all;
// for each clone that is left, it reads the task's event chain.
func (d *datacenter) traceClones(ctx context.Context, chosen func(*task) bool) error {
	wanted := func(t *task) bool { return untraced(t) && chosen(t) }
	if err := d.readNotes(ctx, d.tasks.matching(wanted)); err != nil {
		return err
	}
	for _, clone := range d.tasks.matching(wanted) {
		var events []types.BaseEvent
		if clone.chain != 0 {
			var err error
			events, err = d.queryEvents(ctx, types.EventFilterSpec{EventChainId: clone.chain})
			if err != nil {
				return err
			}
		}
		name, elsewhere := d.destination(events)
		d.tasks.amend(clone.ref, func(t *task) {
			if t.name == "" {
				t.name = name
				t.traced = elsewhere || clone.ended()
			}
		})
	}
	return nil
}

// destination returns the name of the VM that a clone creates, from the clone's events. elsewhere means that the VM
// is in none of the site's datacenters, so the clone is not for a machine here.
func (d *datacenter) destination(events []types.BaseEvent) (name string, elsewhere bool) {
	for _, event := range events {
		switch typed := event.(type) {
		case *types.VmBeingClonedEvent:
			name = typed.DestName
		case *types.VmBeingClonedNoFolderEvent:
			name = typed.DestName
		case *types.VmBeingDeployedEvent:
			if typed.Vm != nil {
				name = typed.Vm.Name
			}
		}
		if name != "" {
			if place := event.GetEvent().Datacenter; place != nil && !hasDatacenter(d.all, place.Datacenter) {
				return "", true
			}
			return name, false
		}
	}
	return "", false
}

// queryEvents returns the events that match filter, or none if the user may not read events. Clones then stay
// untraced, and while one of its own runs, Find cannot confirm that a machine is absent.
func (d *datacenter) queryEvents(ctx context.Context, filter types.EventFilterSpec) ([]types.BaseEvent, error) {
	filter.MaxCount = maxEvents
	events, err := methods.QueryEvents(ctx, d, &types.QueryEvents{This: *d.content.EventManager, Filter: filter})
	if fault.Is(err, fault.BackendForbidden) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading vCenter's events: %w", err)
	}
	return events.Returnval, nil
}

// readNotes reads the notes logged since the oldest of the clones was queued, and applies each to its task.
func (d *datacenter) readNotes(ctx context.Context, clones []task) error {
	i := slices.IndexFunc(clones, func(t task) bool { return !t.queued.IsZero() })
	if i < 0 {
		return nil
	}
	events, err := d.queryEvents(ctx, types.EventFilterSpec{
		EventTypeId: []string{"GeneralUserEvent"},
		Time:        &types.EventFilterSpecByTime{BeginTime: new(clones[i].queued.Add(-time.Second))},
	})
	for _, event := range events {
		logged, ok := event.(*types.GeneralUserEvent)
		if !ok {
			continue
		}
		encoded, ok := strings.CutPrefix(logged.Message, notePrefix)
		if !ok {
			continue
		}
		var left note
		decodeErr := json.Unmarshal([]byte(encoded), &left)
		if decodeErr == nil && left.Datacenter == d.ref.Value {
			d.tasks.amend(moref{Type: "Task", Value: left.Task}, left.applyTo)
		}
	}
	return err
}

func (n note) applyTo(t *task) {
	switch {
	case n.Dismissed:
		t.dismissed = true
	case t.note == nil && (t.name == "" || t.name == n.Marks.Name):
		t.name = n.Marks.Name
		t.note = &n
	}
}

// leaveNote records a note on a clone task and publishes it to this lathe-server's watch. It also logs the note as
// a vCenter user event, if vCenter allows that, so that other lathe-servers can read it.
func (d *datacenter) leaveNote(ctx context.Context, clone moref, left note) task {
	left.Version = formatVersion
	left.Datacenter = d.ref.Value
	left.Task = clone.Value
	noted := d.tasks.record(clone, func(t *task) {
		t.kind = cloneTask
		left.applyTo(t)
	})
	if running := d.watch.Load(); running != nil {
		running.publish(left.Marks.Name)
	}
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	_, err := methods.LogUserEvent(ctx, d, &types.LogUserEvent{
		This: *d.content.EventManager, Entity: d.ref, Msg: notePrefix + backend.Encode(left),
	})
	if err != nil {
		d.site.Log.Debug("could not leave a note about a clone", "task", clone.Value, "error", err)
	}
	return noted
}

// currentClone returns the clone task that determines a machine's state: the oldest running clone of that name,
// or else the latest.
func (d *datacenter) currentClone(name string) (task, bool) {
	clones := d.tasks.matching(func(t *task) bool {
		return t.kind == cloneTask && t.name == name && !cameSecond(t)
	})
	if len(clones) == 0 {
		return task{}, false
	}
	if i := slices.IndexFunc(clones, func(t task) bool { return !t.ended() }); i >= 0 {
		return clones[i], true
	}
	return clones[len(clones)-1], true
}

func (d *datacenter) isCloning(name string) bool {
	clone, ok := d.currentClone(name)
	return ok && !clone.ended()
}
