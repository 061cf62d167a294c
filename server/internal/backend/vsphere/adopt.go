package vsphere

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// Adopting a VM is one reconfiguration, which writes only Lathe's own extraConfig keys. The VM keeps its instance UUID,
// so it is found as a candidate: see candidates.go.

const providerIDPrefix = "vsphere://"

var errVMChanged = errors.New("the VM has changed since it was read")

// adoption is one call of Adopt.
type adoption struct {
	datacenter *datacenter
	req        backend.AdoptRequest
	biosUUID   string
}

func (d *datacenter) adopt(ctx context.Context, req backend.AdoptRequest) (backend.Adoption, error) {
	biosUUID, err := parseProviderID(req.ProviderID)
	if err != nil {
		return backend.Adoption{}, err
	}
	a := adoption{datacenter: d, req: req, biosUUID: biosUUID}
	for range maxRounds {
		found, err := a.round(ctx)
		if errors.Is(err, errVMChanged) {
			continue
		}
		if err != nil {
			return backend.Adoption{}, err
		}
		return backend.Adoption{Machine: found.Report(), OwnResources: found.vm.describeOwnDisks()}, nil
	}
	return backend.Adoption{}, errContended
}

// parseProviderID returns the BIOS UUID in lower case.
func parseProviderID(providerID string) (string, error) {
	given, hasPrefix := strings.CutPrefix(strings.ToLower(providerID), providerIDPrefix)
	parsed, err := uuid.Parse(given)
	if !hasPrefix || err != nil || parsed.String() != given {
		return "", fault.Invalid(fault.InvalidRequest, "provider_id",
			"must be %s and the VM's BIOS UUID, such as %s4217c5a1-0c3e-7b52-9d41-5f2a8e6b1c07", providerIDPrefix, providerIDPrefix)
	}
	return given, nil
}

// round reads the VM, checks it, and marks it unless it has the marks already. It returns errVMChanged if it must be repeated.
func (a adoption) round(ctx context.Context) (*foundVM, error) {
	vm, place, err := a.findVM(ctx)
	if err != nil {
		return nil, err
	}
	if vm.marks != nil {
		return a.checkMarked(ctx, vm)
	}
	if err := a.checkUnmarked(ctx, vm, place); err != nil {
		return nil, err
	}
	keys := a.setKeys(vm, place)
	if a.req.ValidateOnly {
		return &foundVM{datacenter: a.datacenter, vm: vm}, nil
	}
	if err := a.datacenter.writeKeys(ctx, vm, keys); err != nil {
		return nil, err
	}
	return a.settleName(ctx, vm)
}

// findVM returns the VM that has the BIOS UUID, and the inventory of its datacenter.
func (a adoption) findVM(ctx context.Context) (*vmDetail, *inventory, error) {
	d := a.datacenter
	answer, err := methods.FindAllByUuid(ctx, d, &types.FindAllByUuid{
		This: *d.content.SearchIndex, Uuid: a.biosUUID, VmSearch: true, InstanceUuid: new(false),
	})
	if err != nil {
		return nil, nil, fmt.Errorf("searching for the VM: %w", err)
	}
	vms, _, err := d.readVMs(ctx, answer.Returnval, nil)
	if err != nil {
		return nil, nil, err
	}
	known, err := a.inventoryFor(ctx, vms)
	if err != nil {
		return nil, nil, err
	}
	inSite := filter(vms, func(vm *vmDetail) bool { return known.holding(vm.ref) != nil })
	// A copy that was made after the adoption must not make a repeated call fail.
	adopted := filter(inSite, func(vm *vmDetail) bool { return d.machineName(&vm.vmSummary) == a.req.Marks.Name })
	switch {
	case len(adopted) > 0:
		return adopted[0], known.holding(adopted[0].ref), nil
	case len(inSite) == 1:
		return inSite[0], known.holding(inSite[0].ref), nil
	case len(inSite) > 1:
		return nil, nil, a.refuse("%s and %s both have that BIOS UUID; give one of them another, or remove it", inSite[0].ref.Value, inSite[1].ref.Value)
	case len(vms) > 0 && a.req.Marks.Tenant == "":
		return nil, nil, fault.New(fault.MachineNotFound,
			"%s is %s, which is in none of the site's datacenters; add its datacenter to other_datacenters", a.req.ProviderID, vms[0].ref.Value)
	default:
		return nil, nil, fault.New(fault.MachineNotFound,
			"the site's user can read no VM with the BIOS UUID %s in the site's datacenters", a.biosUUID)
	}
}

// inventoryFor returns the cached inventory if that has the VMs and their pools, and otherwise a fresh one. Allow-lists
// are always checked against a fresh one.
func (a adoption) inventoryFor(ctx context.Context, vms []*vmDetail) (*inventory, error) {
	if a.req.Bounds.HasLists() {
		return a.datacenter.currentInventory(ctx, true)
	}
	known, err := a.datacenter.currentInventory(ctx, false)
	if err != nil {
		return nil, err
	}
	isStale := slices.ContainsFunc(vms, func(vm *vmDetail) bool { return known.lookUp(vm.ref) == nil || known.lookUp(vm.pool) == nil })
	if isStale {
		return a.datacenter.currentInventory(ctx, true)
	}
	return known, nil
}

// setKeys gives vm, in memory, the state of an adopted machine. It returns the extraConfig entries that store that state.
func (a adoption) setKeys(vm *vmDetail, place *inventory) []types.BaseOptionValue {
	b := &builder{
		datacenter: a.datacenter, inventory: place, spec: a.req.Spec.GetVsphere(),
		req: backend.CreateRequest{Marks: a.req.Marks, Spec: a.req.Spec, Cluster: a.req.Cluster},
	}
	b.request.Spec.Location.Pool = &vm.pool
	// The VM joins no module now. The next VM that Lathe makes for its group adds it. It gets no host group, because that
	// rule is mandatory and could move it.
	b.setAffinity()
	b.markFromRequest()
	b.marks.BIOSUUID = vm.biosUUID
	b.marks.FailureDomain = a.req.Spec.GetFailureDomain()
	b.marks.Disks = vm.adoptableSlots()
	b.marks.KeepData = true
	b.marks.NonPersistentRoot = hasNonPersistentRoot(vm.devices)
	b.marks.Adopted = adoptedVM{InstanceUUID: vm.instanceUUID, Name: vm.name}

	vm.marks = &b.marks
	vm.stamp = stamp{VM: vm.ref.Value, VMXPath: vm.vmxPath}
	vm.progress = progress{}.adopted()
	vm.storedDisks = ""
	return append(recordDisks(vm),
		option(marksKey, backend.Encode(vm.marks)),
		option(stampKey, backend.Encode(vm.stamp)),
		option(progressKey, backend.Encode(vm.progress)),
		option(planKey, backend.Encode(a.addressPlan())),
		option(powerKey, ""))
}

// addressPlan returns a plan with only what tells the VM's own addresses from a virtual IP. It is never applied.
func (a adoption) addressPlan() plan {
	var all ethernet
	for _, static := range a.req.Spec.GetStaticAddresses() {
		all.Addresses = append(all.Addresses, static.GetAddress())
	}
	for _, card := range a.req.Spec.GetVsphere().GetInterfaces() {
		all.DHCP6 = all.DHCP6 || card.GetDhcp6()
	}
	return plan{Interfaces: []ethernet{all}}
}

// settleName reads the marked VM back. If another lathe-server has given the name to another VM since it was checked, it
// takes the marks off again. Each of the two looks after its own write, so at least one of them sees the other.
func (a adoption) settleName(ctx context.Context, vm *vmDetail) (*foundVM, error) {
	search, err := a.datacenter.searchAfresh(ctx, a.req.Marks.Name, vm.lookupHint())
	if err != nil {
		return nil, err
	}
	own := search.machine(vm.ref)
	if own == nil {
		return nil, fault.New(fault.BackendBusy, "%s was released or removed while it was being adopted", vm.ref.Value)
	}
	// A clone that has not been prepared is no rival: the next call removes it as a duplicate.
	hasRival := slices.ContainsFunc(search.Machines, func(other backend.Found) bool {
		m := other.Report()
		return m.ID != vm.ref.Value && !m.IsDisposable()
	})
	if !hasRival {
		return own, nil
	}
	if err := own.Release(ctx); err != nil {
		return nil, fmt.Errorf("unmarking %s, since another VM has taken the name: %w", vm.ref.Value, err)
	}
	return nil, a.nameTaken()
}

// writeKeys sets extraConfig keys and nothing else. It returns errVMChanged if the VM is no longer as it was read.
func (d *datacenter) writeKeys(ctx context.Context, vm *vmDetail, keys []types.BaseOptionValue) error {
	f := &foundVM{datacenter: d, vm: vm}
	if running, isBusy := runningTask(vm.tasks); isBusy {
		last, err := d.await(ctx, running.ref)
		switch {
		case err != nil:
			return err
		case !last.ended():
			return fault.New(fault.BackendBusy, "a task is running on %s", vm.ref.Value)
		default:
			return errVMChanged
		}
	}
	started, err := methods.ReconfigVM_Task(ctx, d, &types.ReconfigVM_Task{
		This: vm.ref, Spec: types.VirtualMachineConfigSpec{ChangeVersion: vm.changeVersion, ExtraConfig: keys},
	})
	if err == nil {
		err = f.finish(ctx, started.Returnval)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errStillRunning):
		return fault.New(fault.BackendBusy, "vCenter is still reconfiguring %s", vm.ref.Value)
	case lostRace(err), isGone(err):
		return errVMChanged
	default:
		return fmt.Errorf("reconfiguring %s: %w", vm.ref.Value, err)
	}
}
