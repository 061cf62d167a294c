package vsphere

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

const unreadableRetry = 30 * time.Second

func parseLookupHint(encoded string) (lookupHint, error) {
	var hint lookupHint
	if encoded == "" {
		return hint, nil
	}
	if err := json.Unmarshal([]byte(encoded), &hint); err != nil {
		return lookupHint{}, fault.Invalid(fault.InvalidHandle, "handle", "is not from a vSphere site")
	}
	return hint, nil
}

// vmInHint returns the id of the VM in a lookup hint, or "" if it has none.
func vmInHint(encoded string) string {
	// A hint that cannot be read names no VM. Find refuses it.
	hint, _ := parseLookupHint(encoded)
	return hint.VM
}

func (d *datacenter) find(ctx context.Context, name, encodedHint string) (backend.FindResult, error) {
	given, err := parseLookupHint(encodedHint)
	if err != nil {
		return backend.FindResult{}, err
	}
	hints := d.lastSeen.of(name)
	// A running watch has seen every VM but the newest, so the one in the caller's hint has otherwise most likely gone.
	shouldExist := len(hints) > 0 || (given.VM != "" && d.watch.Load() == nil)
	if given.VM != "" {
		hints = append(hints, given)
	}
	// If the VM should exist, look for it first: finding it makes the task scan unnecessary.
	if shouldExist && !d.isCloning(name) {
		search, err := d.findVMs(ctx, name, given, hints)
		if err != nil || len(search.Machines) > 0 {
			return search.FindResult, err
		}
	}
	return d.findAfterScan(ctx, name, given, func() (vmSearch, error) { return d.findVMs(ctx, name, given, hints) })
}

// findRace needs no search by instance UUID: the VM of a clone that has just ended is among the candidates.
func (d *datacenter) findRace(ctx context.Context, name string) (backend.FindResult, error) {
	return d.findAfterScan(ctx, name, lookupHint{}, func() (vmSearch, error) {
		return d.findVMsAmong(ctx, nil, name, lookupHint{}, d.lastSeen.of(name))
	})
}

// findAfterScan finds a name's clones, and then its VMs with findVMs.
func (d *datacenter) findAfterScan(
	ctx context.Context, name string, given lookupHint, findVMs func() (vmSearch, error),
) (backend.FindResult, error) {
	// Read tasks before VMs, so that a clone that ends between the two reads is seen twice rather than missed.
	scanned, err := d.scans.Fresh(ctx, func() (scan, error) { return d.scanTasks(ctx) })
	if err != nil {
		return backend.FindResult{}, err
	}
	if err := d.followTask(ctx, given.Task); err != nil {
		return backend.FindResult{}, err
	}
	unnamedClones := d.tasks.matching(func(t *task) bool { return runningClone(t) && untraced(t) && d.mayHaveStarted(t) })
	if err := d.awaitRivalsNotes(ctx, name); err != nil {
		return backend.FindResult{}, err
	}
	clone, cloned, err := d.findClone(ctx, name)
	if err != nil {
		return backend.FindResult{}, err
	}
	running := d.runningClones(name)
	search, err := findVMs()
	if err != nil {
		return backend.FindResult{}, err
	}
	result := search.FindResult
	switch {
	case len(result.Machines) > 0:
	case cloned && !clone.ended():
		result.Machines = []backend.Found{foundClone{datacenter: d, clone: clone}}
	case search.outOfReach != nil:
		return backend.FindResult{}, search.outOfReach
	case !search.folderReadable && scanned.unreadable != nil:
		return backend.FindResult{}, scanned.unreadable
	case search.placeholder != "":
		return backend.FindResult{Unconfirmed: describePlaceholder(search.placeholder)}, nil
	case len(unnamedClones) > 0:
		why := fmt.Sprintf("vCenter has not yet said which VM %s is cloning, so %s may be on its way", unnamedClones[0].ref.Value, name)
		return backend.FindResult{Unconfirmed: why}, nil
	case cloned && failedClone(&clone):
		result.Machines = []backend.Found{foundClone{datacenter: d, clone: clone}}
	default:
		d.lastSeen.forget(name)
		return result, nil
	}
	var reports []backend.Machine
	for _, found := range result.Machines {
		reports = append(reports, found.Report())
	}
	for _, rival := range rivalsAmong(running, reports) {
		result.Machines = append(result.Machines, foundClone{datacenter: d, clone: rival})
	}
	return result, nil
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

// vmSearch is what findVMs has found.
type vmSearch struct {
	backend.FindResult
	// outOfReach says what has happened to a VM that was the machine, or may be, and is still there.
	outOfReach error
	// unmarked has the VMs that were the machine, and no longer have its marks.
	unmarked []moref
	// placeholder is the id of a VM that has the machine's name, and that a clone has not finished.
	placeholder string
	// folderReadable means that a lookup hint's folder could be read.
	folderReadable bool
}

// machine returns the machine or duplicate that is a given VM, or nil.
func (s vmSearch) machine(ref moref) *foundVM {
	for _, found := range s.Machines {
		if vm, isVM := found.(*foundVM); isVM && vm.vm.ref == ref {
			return vm
		}
	}
	return nil
}

// searchAfresh is findVMs after a scan of the tasks, so that it also finds the VMs that have only just got the name.
func (d *datacenter) searchAfresh(ctx context.Context, name string, given lookupHint) (vmSearch, error) {
	if _, err := d.scans.Fresh(ctx, func() (scan, error) { return d.scanTasks(ctx) }); err != nil {
		return vmSearch{}, err
	}
	hints := d.lastSeen.of(name)
	if given.VM != "" {
		hints = append(hints, given)
	}
	return d.findVMs(ctx, name, given, hints)
}

// findVMs looks for a machine's VMs by their instance UUID, among the candidates, and by lookup hints, of which given is
// the caller's.
func (d *datacenter) findVMs(ctx context.Context, name string, given lookupHint, hints []lookupHint) (vmSearch, error) {
	withUUID, err := d.findByUUID(ctx, instanceUUID(d.ref, name))
	if err != nil {
		return vmSearch{}, err
	}
	return d.findVMsAmong(ctx, withUUID, name, given, hints)
}

// findVMsAmong is findVMs once the VMs with the instance UUID are known.
func (d *datacenter) findVMsAmong(ctx context.Context, withUUID []moref, name string, given lookupHint, hints []lookupHint) (vmSearch, error) {
	candidates, err := d.findCandidates(ctx, name)
	if err != nil {
		return vmSearch{}, err
	}
	refs := slices.Clone(withUUID)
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
	refs = append(refs, candidates...)
	slices.SortFunc(refs, compareAge)
	vms, readable, err := d.readVMs(ctx, slices.Compact(refs), folders)
	if err != nil {
		return vmSearch{}, err
	}
	search := vmSearch{folderReadable: len(readable) > 0}
	var marked []*vmSummary
	details := map[moref]*vmDetail{}
	for _, vm := range vms {
		isOnlyCandidate := !slices.Contains(withUUID, vm.ref) && !wasSeen(&vm.vmSummary, hints)
		if isOnlyCandidate && !vm.hasConfig() {
			// The VM may be anyone's, so it matters only if no other VM is the machine.
			switch {
			case vm.name != name:
			case vm.isPlaceholder():
				search.placeholder = vm.ref.Value
			default:
				search.outOfReach = unreadableNamesake(&vm.vmSummary)
			}
			continue
		}
		if err := d.checkReadable(vm, name); err != nil {
			return vmSearch{}, err
		}
		details[vm.ref] = vm
		if d.markedName(&vm.vmSummary) == name {
			marked = append(marked, &vm.vmSummary)
		} else if d.hasLostMarks(&vm.vmSummary, name, given, hints) {
			search.outOfReach = backend.MarksRemoved("VM " + vm.ref.Value)
			search.unmarked = append(search.unmarked, vm.ref)
		}
	}
	originals, copies := sortOut(marked, given)
	search.Copies = copies
	for _, vm := range originals {
		if vm.template {
			search.outOfReach = markedAsTemplate(vm)
			continue
		}
		d.lastSeen.add(name, vm.lookupHint())
		search.Machines = append(search.Machines, &foundVM{datacenter: d, vm: details[vm.ref], cloning: d.isCloning(name)})
	}
	return search, nil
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
