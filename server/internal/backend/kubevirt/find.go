package kubevirt

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// get returns nil if the API server says that there is no such object.
func get[T any, P object[T]](ctx context.Context, s *site, kind resource, key backend.Key) (P, error) {
	raw, err := s.objects.Resource(kind).Namespace(key.Scope).Get(ctx, key.Name, metav1.GetOptions{})
	if isAbsent(err, key.Name) {
		return nil, nil
	}
	if err != nil {
		return nil, classify(err)
	}
	return convert[T, P](raw)
}

func partsOf(name string) metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: machineLabel + "=" + name}
}

// lacksDataVolumes reports whether an error from listing DataVolumes means that CDI is not installed, or that the site
// may not read them. Reports on disks then rely on the VM's status alone.
func lacksDataVolumes(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) }

func (s *site) Find(ctx context.Context, key backend.Key, lookupHint string) (backend.FindResult, error) {
	vm, err := get[virtualMachine](ctx, s, vms, key)
	if err != nil {
		return backend.FindResult{}, err
	}
	var copies []backend.Machine
	if vm != nil {
		if _, ours := marksOf(vm); ours {
			found := &foundVM{site: s}
			if err := found.complete(ctx, vm); err != nil {
				return backend.FindResult{}, err
			}
			return backend.FindResult{Machines: []backend.Found{found}}, nil
		}
		copies = asCopy(vm, key.Name)
		if err := checkMarksIntact(vm, lookupHint); err != nil {
			return backend.FindResult{}, err
		}
	}
	if lookupHint != "" {
		// The hint shows that the VM once existed. Refresh the platform's identity before reporting absence, since the
		// address may now lead to another Kubernetes cluster.
		_, err = s.identify(ctx)
	}
	return backend.FindResult{Copies: copies}, err
}

// foundVM is one of Lathe's VMs.
type foundVM struct {
	site *site
	parts
}

func (f *foundVM) key() backend.Key { return backend.Key{Scope: f.vm.Namespace, Name: f.vm.Name} }

func (f *foundVM) Report() backend.Machine { return f.report() }

// complete sets the VM, and reads its instance and DataVolumes if they can affect its report.
func (f *foundVM) complete(ctx context.Context, vm *virtualMachine) (err error) {
	f.parts = parts{vm: vm}
	if done, _ := decode[progress](&vm.ObjectMeta, progressKey); done.Started || vm.Status.Created {
		f.instance, err = get[instance](ctx, f.site, instances, f.key())
		if err != nil {
			return err
		}
	}
	scheduled := f.instance != nil && f.instance.Status.NodeName != ""
	if len(vm.Spec.DataVolumeTemplates) == 0 || scheduled {
		return nil
	}
	list, err := f.site.objects.Resource(dataVolumes).Namespace(vm.Namespace).List(ctx, partsOf(vm.Name))
	if lacksDataVolumes(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading the VM's data volumes: %w", classify(err))
	}
	for i := range list.Items {
		disk, err := convert[dataVolume](&list.Items[i])
		if err != nil {
			return err
		}
		f.disks = append(f.disks, disk)
	}
	return nil
}

// reread reads the VM and its objects again, and reports whether the VM still exists with the same UID.
func (f *foundVM) reread(ctx context.Context) (bool, error) {
	vm, err := get[virtualMachine](ctx, f.site, vms, f.key())
	if err != nil || vm == nil || vm.UID != f.vm.UID {
		return false, err
	}
	if _, ours := marksOf(vm); !ours {
		return false, checkMarksIntact(vm, string(vm.UID))
	}
	return true, f.complete(ctx, vm)
}
