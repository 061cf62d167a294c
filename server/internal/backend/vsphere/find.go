package vsphere

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const (
	unreadableRetry = 30 * time.Second
	maxLastSeen     = 50_000
)

func (d *datacenter) find(ctx context.Context, name, encodedHint string) (backend.FindResult, error) {
	var given lookupHint
	if encodedHint != "" {
		if err := json.Unmarshal([]byte(encodedHint), &given); err != nil {
			return backend.FindResult{}, fault.Invalid(fault.InvalidHandle, "handle", "is not from a vSphere site")
		}
	}
	hints := d.lastSeen.of(name)
	if given.VM != "" {
		hints = append(hints, given)
	}
	// If a hint says that the VM should exist, look for it first: finding it makes the task scan unnecessary.
	if len(hints) > 0 && !d.isCloning(name) {
		found, _, err := d.findVMs(ctx, name, hints)
		if err != nil || len(found) > 0 {
			return backend.FindResult{Machines: found}, err
		}
	}

	// Read tasks before VMs, so that a clone that ends between the two reads is seen twice rather than missed.
	scanned, err := d.scans.Fresh(ctx, func() (scan, error) { return d.scanTasks(ctx) })
	if err != nil {
		return backend.FindResult{}, err
	}
	if err := d.followTask(ctx, given.Task); err != nil {
		return backend.FindResult{}, err
	}
	unnamedClones := d.tasks.matching(func(t *task) bool { return runningClone(t) && untraced(t) })
	clone, cloned, err := d.findClone(ctx, name)
	if err != nil {
		return backend.FindResult{}, err
	}
	found, folderReadable, err := d.findVMs(ctx, name, hints)
	switch {
	case err != nil || len(found) > 0:
		return backend.FindResult{Machines: found}, err
	case cloned && !clone.ended():
		return backend.FindResult{Machines: []backend.Found{foundClone{datacenter: d, clone: clone}}}, nil
	case !folderReadable && scanned.unreadable != nil:
		return backend.FindResult{}, scanned.unreadable
	case len(unnamedClones) > 0:
		why := fmt.Sprintf("vCenter has not yet said which VM %s is cloning, so %s may be on its way", unnamedClones[0].ref.Value, name)
		return backend.FindResult{Unconfirmed: why}, nil
	case cloned && failedClone(&clone):
		return backend.FindResult{Machines: []backend.Found{foundClone{datacenter: d, clone: clone}}}, nil
	}
	d.lastSeen.forget(name)
	return backend.FindResult{}, nil
}

// followTask reads a lookup hint's task if vCenter no longer lists it as recent.
func (d *datacenter) followTask(ctx context.Context, id string) error {
	ref := moref{Type: "Task", Value: id}
	if _, known := d.tasks.get(ref); known || id == "" {
		return nil
	}
	if _, err := d.readTasks(ctx, ref); err != nil {
		return err
	}
	return d.traceClones(ctx, func(t *task) bool { return t.ref == ref })
}

// findClone returns the current clone task for name, after applying the notes that other lathe-servers have logged.
func (d *datacenter) findClone(ctx context.Context, name string) (clone task, ok bool, err error) {
	clone, ok = d.currentClone(name)
	if !ok {
		return clone, false, nil
	}
	needsNotes := failedClone(&clone) || (!clone.ended() && clone.note == nil)
	if !needsNotes {
		return clone, true, nil
	}
	if err := d.readNotes(ctx, []task{clone}); err != nil {
		return task{}, false, err
	}
	if clone.failed() {
		// Trace later clones too: one that succeeded supersedes this failure, even if its VM has since been deleted.
		if err := d.traceClones(ctx, func(t *task) bool { return compareAge(t.ref, clone.ref) > 0 }); err != nil {
			return task{}, false, err
		}
	}
	clone, ok = d.currentClone(name)
	return clone, ok, nil
}

// findVMs looks for a machine's VMs by their UUID and by lookup hints. It also says whether a lookup hint's folder
// could be read.
func (d *datacenter) findVMs(ctx context.Context, name string, hints []lookupHint) ([]backend.Found, bool, error) {
	refs, err := d.findByUUID(ctx, instanceUUID(d.ref, name))
	if err != nil {
		return nil, false, err
	}
	var folders []moref
	for _, t := range hints {
		vm := moref{Type: "VirtualMachine", Value: t.VM}
		folder := moref{Type: "Folder", Value: t.Folder}
		if slices.Contains(refs, vm) {
			continue
		}
		refs = append(refs, vm)
		if t.Folder != "" && !slices.Contains(folders, folder) {
			folders = append(folders, folder)
		}
	}
	vms, readable, err := d.readVMs(ctx, refs, folders)
	if err != nil {
		return nil, false, err
	}
	var found []backend.Found
	for _, vm := range vms {
		ours, err := d.isNamed(vm, name)
		if err != nil {
			return nil, false, err
		}
		if ours {
			d.lastSeen.add(name, vm.lookupHint())
			found = append(found, &foundVM{datacenter: d, vm: vm, cloning: d.isCloning(name)})
		}
	}
	return found, len(readable) > 0, nil
}

func (d *datacenter) findByUUID(ctx context.Context, instanceUUID string) ([]moref, error) {
	found, err := methods.FindAllByUuid(ctx, d, &types.FindAllByUuid{
		This: *d.content.SearchIndex, Uuid: instanceUUID, VmSearch: true, InstanceUuid: new(true),
	})
	if err != nil {
		return nil, err
	}
	return found.Returnval, nil
}

// foundClone is a machine that has a clone task and no VM.
type foundClone struct {
	datacenter *datacenter
	clone      task
}

func (f foundClone) Report() backend.Machine { return reportClone(f.clone) }

func (f foundClone) Advance(context.Context, backend.Goal) (backend.Machine, error) {
	return f.Report(), nil
}

func (f foundClone) Delete(ctx context.Context) (*backend.Machine, error) {
	m := f.Report()
	if m.Status == backend.StatusFailedAndGone {
		f.datacenter.leaveNote(ctx, f.clone.ref, note{Marks: m.Marks, Dismissed: true})
		return nil, nil
	}
	m.SetStatus(backend.StatusDeleting, backend.ReasonWaitingForCreate, "waiting for the clone to end")
	return &m, nil
}

// lastSeen remembers the VM and folder IDs at which each machine was last seen. If the site's user loses permission
// to read a VM, the VM vanishes from searches and from the watch as if it were deleted. Only reading it by its ID
// tells the two cases apart.
type lastSeen struct {
	mu    sync.Mutex
	hints map[string][]lookupHint
}

func (s *lastSeen) of(name string) []lookupHint {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.hints[name])
}

func (s *lastSeen) add(name string, seen lookupHint) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hints == nil {
		s.hints = map[string][]lookupHint{}
	}
	for other := range s.hints {
		if len(s.hints) < maxLastSeen {
			break
		}
		delete(s.hints, other)
	}
	s.hints[name] = append(slices.DeleteFunc(s.hints[name], func(t lookupHint) bool { return t.VM == seen.VM }), seen)
}

// destroyed forgets one VM.
func (s *lastSeen) destroyed(name string, vm moref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	left := slices.DeleteFunc(s.hints[name], func(t lookupHint) bool { return t.VM == vm.Value })
	if len(left) > 0 {
		s.hints[name] = left
	} else {
		delete(s.hints, name)
	}
}

func (s *lastSeen) forget(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.hints, name)
}
