package kubevirt

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

func (f *foundVM) Release(ctx context.Context) error {
	return retryIfChanged(func() error { return f.tryRelease(ctx) })
}

// tryRelease undoes the writes of an adoption in reverse order. The templates go first, so that nothing new gets marks.
func (f *foundVM) tryRelease(ctx context.Context) error {
	vm, err := f.site.readWhole(ctx, vms, f.key())
	if err != nil {
		return err
	}
	switch {
	case vm == nil || vm.GetUID() != f.vm.UID || vm.GetAnnotations()[marksKey] != f.vm.Annotations[marksKey]:
		// Another call has deleted or released the machine.
		return nil
	case vm.GetDeletionTimestamp() != nil:
		return fault.New(fault.MachineDeleting, "VM %s is being deleted", idOf(f.vm))
	case vm.GetAnnotations()[powerKey] != f.vm.Annotations[powerKey]:
		return fault.New(fault.BackendBusy, "a power request has just changed the VM")
	}
	dependents, err := f.markedDependents(ctx, vm)
	if err != nil {
		return err
	}
	if err := f.site.requireEditRights(ctx, f.vm.Namespace, append(dependents, vm)); err != nil {
		return err
	}
	if err := f.site.edit(ctx, vm, stopWatching); err != nil {
		return err
	}
	// KubeVirt may have made an instance from the marked template meanwhile.
	dependents, err = f.markedDependents(ctx, vm)
	if err != nil {
		return err
	}
	for _, one := range dependents {
		if err := f.site.edit(ctx, one, f.unmarkDependent); err != nil {
			return err
		}
	}
	return f.site.edit(ctx, vm, func(vm *editable) { unmark(vm.tree()) })
}

// stopWatching takes a VM and its later objects out of the watches. Find still leads to it.
func stopWatching(vm *editable) {
	removeEntries(vm.tree(), "labels", machineLabel)
	for _, template := range templatesOf(vm.tree()) {
		unmark(template)
	}
}

func unmark(holder tree) {
	removeEntries(holder, "labels", machineLabel, ownerLabel)
	removeEntries(holder, "annotations", storedAnnotations...)
}

// unmarkDependent leaves the VM the owner of what it owned before it was adopted, and of what Lathe made for it.
func (f *foundVM) unmarkDependent(object *editable) {
	if _, wasOwnerless := object.GetAnnotations()[ownerAddedKey]; wasOwnerless {
		others := slices.DeleteFunc(object.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.UID == f.vm.UID })
		if len(others) == 0 {
			others = nil
		}
		object.SetOwnerReferences(others)
	}
	unmark(object.tree())
}

// markedDependents returns the VM's instance, Secrets, data volumes and claims, if they have Lathe's marks.
func (f *foundVM) markedDependents(ctx context.Context, vm *editable) ([]*editable, error) {
	disks := vm.tree().at("spec").items("dataVolumeTemplates")
	var found []*editable
	for _, kind := range []resource{instances, secrets, dataVolumes} {
		list, err := f.site.listMetadata(ctx, kind, f.vm.Namespace, partsOf(f.vm.Name))
		if kind == dataVolumes && len(disks) == 0 && lacksDataVolumes(err) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("looking for the VM's objects: %w", classify(err))
		}
		found = append(found, slices.DeleteFunc(list, func(one *editable) bool { return !f.isDependent(one) })...)
	}
	// CDI gives a new claim the labels and annotations of its data volume.
	for _, disk := range disks {
		claim, err := f.site.readMetadata(ctx, claims, backend.Key{Scope: f.vm.Namespace, Name: nameOf(disk)})
		if err != nil {
			return nil, fmt.Errorf("looking for the VM's claims: %w", err)
		}
		if claim != nil && claim.GetLabels()[machineLabel] == f.vm.Name {
			found = append(found, claim)
		}
	}
	return found, nil
}

// isDependent tells the VM's own objects from those of a copy, and of an earlier VM of the same name.
func (f *foundVM) isDependent(object *editable) bool {
	if controller := metav1.GetControllerOf(object); controller != nil {
		return controller.UID == f.vm.UID
	}
	return object.GetAnnotations()[marksKey] == f.vm.Annotations[marksKey]
}
