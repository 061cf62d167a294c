package vsphere

import (
	"context"
	"fmt"
	"slices"

	"github.com/vmware/govmomi/vim25/types"
)

// vCenter's search by instance UUID misses three kinds of VM that can be a machine: one that was adopted, one whose
// configuration vCenter cannot read, and one that it gave a new instance UUID because another VM had the same. This file
// finds those candidates.

// isCandidate reports whether a VM could be the machine called name, whatever its instance UUID.
func (d *datacenter) isCandidate(vm *vmSummary, name string) bool {
	if !vm.hasConfig() {
		return vm.name == name
	}
	return d.markedName(vm) == name && (vm.biosUUID == vm.marks.BIOSUUID || vm.stamp.VM == vm.ref.Value)
}

// findCandidates returns the VMs to read for a machine, besides those with its instance UUID. While the watch runs,
// that normally takes no request.
func (d *datacenter) findCandidates(ctx context.Context, name string) ([]moref, error) {
	running := d.watch.Load()
	if running == nil {
		return d.listCandidates(ctx, name)
	}
	// The watch can be behind, so add the VMs of the clones whose end it has not seen. Choose those clones first, so
	// that a VM is found twice rather than missed if the watch catches up now.
	unwatched := d.tasks.matching(func(t *task) bool {
		isUnwatched := t.kind == cloneTask && t.state == types.TaskInfoStateSuccess && !t.endWatched
		return isUnwatched && (t.name == name || (t.name == "" && d.mayHaveStarted(t)))
	})
	reconfigurations := d.tasks.matching(func(t *task) bool {
		return t.kind == reconfigureTask && t.state == types.TaskInfoStateSuccess && !t.endWatched
	})
	watched := running.candidates(name, reconfigurations)
	cloned, err := d.readCloneResults(ctx, unwatched)
	return append(watched, cloned...), err
}

// candidates also returns the VMs that may have been adopted by reconfigurations whose end the watch has not seen.
func (w *watch) candidates(name string, unwatched []task) []moref {
	w.mu.Lock()
	defer w.mu.Unlock()
	var refs []moref
	for _, vm := range slices.Concat(w.machines[name], w.withoutConfig) {
		if w.datacenter.isCandidate(vm, name) {
			refs = append(refs, vm.ref)
		}
	}
	counts := map[moref]int{}
	for _, reconfiguration := range unwatched {
		counts[reconfiguration.entity]++
	}
	for ref, count := range counts {
		// A machine takes two reconfigurations to get another name: one releases it, and one adopts it.
		isMachine := w.vms[ref] != nil && w.vms[ref].isMachine()
		if ref.Type == "VirtualMachine" && (!isMachine || count > 1) {
			refs = append(refs, ref)
		}
	}
	return refs
}

// listCandidates reads every VM in the site's datacenters. Calls that need that at the same time share one read.
func (d *datacenter) listCandidates(ctx context.Context, name string) ([]moref, error) {
	vms, err := d.candidateLists.Fresh(ctx, func() ([]vmSummary, error) {
		objects, err := d.retrieveEverywhere(ctx, []string{"VirtualMachine"},
			[]types.PropertySpec{{Type: "VirtualMachine", PathSet: identityPaths}})
		var vms []vmSummary
		for _, read := range objects {
			vms = append(vms, summarize(read))
		}
		return vms, err
	})
	if err != nil {
		return nil, fmt.Errorf("listing the datacenter's VMs: %w", err)
	}
	var refs []moref
	for i := range vms {
		if d.isCandidate(&vms[i], name) {
			refs = append(refs, vms[i].ref)
		}
	}
	return refs, nil
}

// readCloneResults returns the VMs that clones have made. The result is not among taskProperties, because that of
// another kind of task can be large.
func (d *datacenter) readCloneResults(ctx context.Context, clones []task) ([]moref, error) {
	var tasks, vms []moref
	for _, clone := range clones {
		tasks = append(tasks, clone.ref)
	}
	objects, err := d.read(ctx, objectSpecs(tasks...), types.PropertySpec{Type: "Task", PathSet: []string{"info.result"}})
	if err != nil {
		return nil, fmt.Errorf("reading the results of clones: %w", err)
	}
	for _, read := range objects {
		if vm := as[moref](read.values["info.result"]); vm.Type == "VirtualMachine" {
			vms = append(vms, vm)
		}
	}
	return vms, nil
}
