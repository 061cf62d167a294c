package kubevirt

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// remove deletes the object that was read, with its UID as a precondition. Dependents are deleted in the background
// afterwards, so a guest keeps its Secret and disks while it shuts down.
func (s *site) remove(ctx context.Context, kind resource, object metav1.Object) error {
	_, err := s.removeIf(ctx, kind, object, metav1.Preconditions{UID: new(object.GetUID())})
	return err
}

// removeIf does nothing to an object that has gone or does not meet the preconditions. It then returns false.
func (s *site) removeIf(ctx context.Context, kind resource, object metav1.Object, preconditions metav1.Preconditions) (accepted bool, _ error) {
	err := s.headers.Resource(kind).Namespace(object.GetNamespace()).Delete(ctx, object.GetName(), metav1.DeleteOptions{
		Preconditions: &preconditions, PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
	if isAbsent(err, object.GetName()) || apierrors.IsConflict(err) {
		return false, nil
	}
	return err == nil, err
}

// Delete has the VM's resourceVersion as a precondition, so that a request that arrives after a Release does nothing.
func (f *foundVM) Delete(ctx context.Context) (*backend.Machine, error) {
	marked := f.vm.Annotations[marksKey]
	for range maxConflicts {
		if f.vm.DeletionTimestamp != nil {
			return new(f.Report()), nil
		}
		unchanged := metav1.Preconditions{UID: new(f.vm.UID), ResourceVersion: new(f.vm.ResourceVersion)}
		accepted, err := f.site.removeIf(ctx, vms, f.vm, unchanged)
		if err != nil {
			return nil, classify(err)
		}
		if accepted {
			return f.reportAfterDeletion(), nil
		}
		if there, err := f.reread(ctx); err != nil || !there {
			return nil, err
		}
		if f.vm.Annotations[marksKey] != marked {
			break
		}
	}
	return nil, fault.New(fault.BackendBusy, "something else is changing the VM")
}

// reportAfterDeletion returns what is left of a VM that was deleted as it had been read, or nil. Only its finalizers
// can have kept it.
func (f *foundVM) reportAfterDeletion() *backend.Machine {
	if len(f.vm.Finalizers) == 0 {
		return nil
	}
	f.vm.DeletionTimestamp = new(metav1.NewTime(f.site.Clock.Now()))
	return new(f.Report())
}

// Sweep deletes a deleted VM's instance, DataVolumes and Secret. It does not rely on Kubernetes' garbage collector,
// which may lag, and which skips orphaned objects.
func (s *site) Sweep(ctx context.Context, key backend.Key, owner backend.Owner, _ string) (string, error) {
	leftovers, err := s.leftovers(ctx, key, owner, []resource{instances, dataVolumes, secrets})
	if err != nil || len(leftovers) == 0 {
		return "", err
	}
	// Another worker may have made the machine again since it was found absent.
	vm, err := get[virtualMachine](ctx, s, vms, key)
	if err != nil {
		return "", err
	}
	if vm != nil {
		if marked, ours := marksOf(vm); ours && owner.Owns(marked.Marks) {
			return "the machine has been made again", nil
		}
		leftovers, err = withoutThoseOf(vm, leftovers)
		if err != nil {
			return "", err
		}
	}
	var kinds []resource
	for _, one := range leftovers {
		kinds = append(kinds, one.kind)
		// If the site may not delete the object, leave it to the garbage collector.
		if err := s.remove(ctx, one.kind, one); err != nil && !apierrors.IsForbidden(err) {
			return "", classify(err)
		}
	}
	leftovers, err = s.leftovers(ctx, key, owner, slices.Compact(kinds))
	if err == nil && vm != nil {
		leftovers, err = withoutThoseOf(vm, leftovers)
	}
	if err != nil || len(leftovers) == 0 {
		return "", err
	}
	var names []string
	for _, one := range leftovers {
		names = append(names, one.kind.Resource+"/"+one.Name)
	}
	return "the VM is gone, but not yet " + strings.Join(names, ", "), nil
}

// withoutThoseOf leaves out the objects of a VM that has a machine's name, and is not that machine. It fails if they
// show that the VM was the machine until it lost its marks.
func withoutThoseOf(vm *virtualMachine, leftovers []leftover) ([]leftover, error) {
	_, hasMarks := vm.Annotations[marksKey]
	var others []leftover
	for _, one := range leftovers {
		isControlled := metav1.IsControlledBy(one, vm)
		// A restore may have dropped the owner references of the VM's objects.
		wasRestoredWithIt := isRestored(vm) && metav1.GetControllerOf(one) == nil
		switch {
		case isControlled && !hasMarks && !isRestored(vm):
			return nil, backend.MarksRemoved("VM " + idOf(vm))
		case !isControlled && !wasRestoredWithIt:
			others = append(others, one)
		}
	}
	return others, nil
}

type leftover struct {
	kind resource
	*metav1.ObjectMeta
}

func (s *site) leftovers(ctx context.Context, key backend.Key, owner backend.Owner, kinds []resource) ([]leftover, error) {
	var all []leftover
	for _, kind := range kinds {
		options := partsOf(key.Name)
		if kind == instances {
			// An instance has its VM's name, which spares the API server a look at all the others.
			options.FieldSelector = "metadata.name=" + key.Name
		}
		list, err := s.headers.Resource(kind).Namespace(key.Scope).List(ctx, options)
		if kind == dataVolumes && lacksDataVolumes(err) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("looking for what the VM has left: %w", classify(err))
		}
		for i := range list.Items {
			object := &list.Items[i].ObjectMeta
			// A copy of the VM under another name passes the same marks on to its own objects, so check the controller
			// too.
			controller := metav1.GetControllerOf(object)
			ofThisVM := controller == nil || controller.Name == key.Name
			marked, ok := decode[marks](object, marksKey)
			if ok && marked.Name == key.Name && owner.Owns(marked.Marks) && ofThisVM {
				all = append(all, leftover{kind, object})
			}
		}
	}
	return all, nil
}
